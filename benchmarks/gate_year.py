"""Run the gate through a simulated year, to see whether ordinary operations make it blunt.

    python benchmarks/gate_year.py

The year has public holidays, a peak on the first of each month, weekends with other volumes and
amounts, three incidents that got into the baseline, a backfill, and an id that becomes text. Labels
come a week late, so every day is run again. The baseline goes through JSON after each change.
"""

import warnings
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
import polars as pl

import imbalance_plugin as imb

HOLIDAYS = [(1, 2), (1, 16), (2, 20), (5, 29), (6, 19), (7, 4), (9, 4), (11, 23), (12, 25)]
FIRST_DAYS, LABEL_DELAY, BACKFILLED, RETYPED = 28, 7, 230, 200

amount, row = pl.col("amount"), pl.int_range(pl.len())
INCIDENTS = {
    130: lambda rows: rows.with_columns(amount * 100),
    270: lambda rows: rows.with_columns(pl.when(row % 3 > 0).then("amount").otherwise(-amount)),
    300: lambda rows: pl.concat([rows, rows]),
}
PROBES = [
    *INCIDENTS.values(),
    lambda rows: rows.gather_every(2),
    lambda rows: rows.with_columns(amount * 1.25),
    lambda rows: rows.with_columns(amount.floor()),
    lambda rows: rows.with_columns(amount * (1 + 99 * (row % 50 == 0))),
    lambda rows: rows.with_columns(pl.when(row % 100 > 0).then("amount").otherwise(-1)),
    lambda rows: rows.with_columns(pl.when(row % 20 > 0).then("source").otherwise(pl.lit(""))),
    lambda rows: rows.with_columns(pl.when(row % 50 > 0).then("order_id")),
    lambda rows: rows.with_columns(currency=pl.lit("JPY")),
    lambda rows: rows.filter(pl.col("source") != "shop"),
]


@dataclass
class Month:
    nights: int = 0
    false_alarms: int = 0
    probes: list = field(default_factory=list)

    @property
    def stopped(self):
        return np.mean(self.probes)


def date_of(number):
    return date(2023, 1, 1) + timedelta(number)


def is_special(number):
    day = date_of(number)
    return day.day == 1 or (day.month, day.day) in HOLIDAYS or number in (*INCIDENTS, RETYPED)


def orders(number, rows):
    rng, day = np.random.default_rng(number), date_of(number)
    is_weekend, is_holiday = day.weekday() > 4, (day.month, day.day) in HOLIDAYS
    rows *= (0.6 if is_weekend else 1) * (0.1 if is_holiday else 1) * (3 if day.day == 1 else 1)
    rows = rng.poisson(rows * rng.lognormal(0, 0.04))
    made = pl.DataFrame(
        {
            "order_id": 10**8 + number * 10**5 + np.arange(rows),
            "amount": (rng.lognormal(rng.normal(3.5, 0.02), 0.5, rows) * (1 + is_weekend)).round(2),
            "source": rng.choice(["web", "app", "shop"], rows, p=[0.5, 0.3, 0.2]),
            "fraud": rng.random(rows) < 0.05,
        }
    ).with_columns(day=day, month=day.month, currency=pl.lit("EUR"))
    made = made.cast({"order_id": pl.String}) if number >= RETYPED else made
    return INCIDENTS.get(number, pl.DataFrame.clone)(made)


def stops(rows, baseline, **options):
    with warnings.catch_warnings(action="ignore", category=imb.ImbalanceWarning):
        try:
            rows.imbalance.check(
                "fraud" if "fraud" in rows else None, reference=baseline, **options
            )
        except imb.CheckError:
            return True
    return False


def updated(baseline, days):
    rows = pl.concat(days, how="vertical_relaxed")
    profile = rows.imbalance.profile("fraud" if "fraud" in rows else None, time="day")
    return imb.Profile.from_json((baseline.update(profile) if baseline else profile).to_json())


def replay_year(rows=2000, probed_months=range(2, 13), step=1):
    """Return the results by month. To save time, only one day in each ``step`` may be judged."""
    months = {}
    baseline = updated(None, [orders(number, rows) for number in range(FIRST_DAYS)])
    for first in range(FIRST_DAYS, 365, step):
        numbers = [n for n in range(first, min(first + step, 365)) if n != BACKFILLED]
        month = months.setdefault(date_of(first).month, Month())
        tonight = orders(first, rows).drop("fraud")
        if not is_special(first):
            month.nights += 1
            month.false_alarms += stops(tonight, baseline)
            if date_of(first).month in probed_months and first % 7 == 0:
                month.probes += [stops(probe(tonight), baseline) for probe in PROBES]
        if numbers:
            baseline = updated(baseline, [orders(n, rows).drop("fraud") for n in numbers])
        labelled = range(first - LABEL_DELAY, first - LABEL_DELAY + step)
        if BACKFILLED in labelled:
            month.false_alarms += stops(orders(BACKFILLED, rows), baseline)
        elif not is_special(labelled[0]) and not labelled[0] < RETYPED <= first + step:
            rerun = orders(labelled[0], rows)
            month.false_alarms += stops(rerun, baseline, period=date_of(labelled[0]))
        baseline = updated(baseline, [orders(n, rows) for n in labelled if n < 365])
    return months


if __name__ == "__main__":
    print("| Month | Ordinary nights | False alarms | Broken nights | Stopped |")
    print("|---|---|---|---|---|")
    for number, month in replay_year().items():
        share = f"{month.stopped:.0%}" if month.probes else ""
        print(
            f"| {number} | {month.nights} | {month.false_alarms} | {len(month.probes)} | {share} |"
        )
