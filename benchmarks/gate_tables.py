"""The dated tables that `gate.py` replays, each with the columns that its breakages hit."""

from dataclasses import dataclass

import polars as pl
from corpus_tables import read
from public_tables import flights


@dataclass(frozen=True)
class Dated:
    """A table, and which of its columns play each part. A part that it lacks is None."""

    rows: pl.DataFrame
    time: str
    target: str | None
    amount: str
    other_amount: str | None
    text: str
    source: str
    key: str | None = None
    nullable: str | None = None
    clock_time: str | None = None

    def days(self):
        """Return the rows of each day, in order of time."""
        day = pl.col(self.time)
        day = day.dt.date() if self.rows.schema[self.time] == pl.Datetime else day
        rows = self.rows.sort(self.time, maintain_order=True).with_columns(day_=day)
        return rows.partition_by("day_", include_key=False)


def new_york_flights():
    parts = "air_time", "distance", "dest", "origin", "tailnum", "arr_delay", "time_hour"
    return Dated(flights(), "date", "disrupted", *parts)


def hotel_rates():
    rows = read("modeldata", "hotel_rates", try_parse_dates=True)
    parts = "avg_price_per_room", "lead_time", "customer_type", "market_segment", None, "country"
    return Dated(rows, "arrival_date", "is_repeated_guest", *parts)


def covid_testing():
    parts = "rec_ver_tat", "age", "clinic_name", "demo_group", "subject_id", "payor_group"
    return Dated(read("medicaldata", "covid_testing"), "pan_day", "result", *parts)


def birthdays():
    """Fourteen months of the twenty years, which run into a new year."""
    rows = read("mosaicData", "Birthdays", try_parse_dates=True)
    rows = rows.filter(
        pl.col("date").dt.date().is_between(pl.date(1985, 1, 1), pl.date(1986, 3, 1))
    )
    return Dated(rows, "date", None, "births", None, "state", "state")


def pizzaplace():
    rows = read("gt", "pizzaplace", try_parse_dates=True)
    return Dated(rows, "date", "type", "price", None, "name", "size", "id", None, "time")


def retail(path):
    """D. Chen's Online Retail (UCI), from a Parquet file with a Boolean column ``returned``."""
    parts = "UnitPrice", "Quantity", "Description", "Country", "InvoiceNo", "CustomerID"
    return Dated(pl.read_parquet(path), "InvoiceDate", "returned", *parts, "InvoiceDate")


TABLES = {
    "flights": new_york_flights,
    "hotel_rates": hotel_rates,
    "covid_testing": covid_testing,
    "birthdays": birthdays,
    "pizzaplace": pizzaplace,
}
