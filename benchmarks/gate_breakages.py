"""Ways to break one night of any table of `gate_tables.py`.

Each takes a `Night`, and returns the broken rows with the codes or columns that name the cause.
It returns None if the table lacks the column that it needs.
"""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl
from gate_tables import Dated

TOO_MANY = ("row_count", "duplicate_rows", "broken_key")


@dataclass(frozen=True)
class Night:
    table: Dated
    rows: pl.DataFrame
    week_ago: pl.DataFrame

    def some(self, share):
        """Mark this share of the rows at random, and at least one."""
        places = np.random.default_rng(self.rows.height).permutation(self.rows.height)
        return pl.Series(places < max(1, round(share * self.rows.height)))

    def of_source(self, rank):
        """Select the rows of the commonest source, or with a ``rank`` of 1 the second."""
        counts = self.rows[self.table.source].value_counts(name="n")
        levels = counts.sort("n", self.table.source, descending=True)[self.table.source]
        return pl.col(self.table.source) == levels[min(rank, len(levels) - 1)]


def changed(part, change, where=1.0, *also):
    """Change the column that plays a part, in a share of the rows or in those of a function."""

    def plant(night):
        if (name := getattr(night.table, part)) is None:
            return None
        dtype = night.rows.schema[name]
        if (new := change(pl.col(name), dtype)) is None:
            return None
        is_hit = where(night) if callable(where) else night.some(where)
        rows = night.rows.with_columns(pl.when(is_hit).then(new).otherwise(name).alias(name))
        return rows, (name, *also)

    return plant


def times(factor):
    return lambda values, _: values * factor


def becomes(value):
    return lambda *_: pl.lit(value)


def moved(days):
    return lambda values, dtype: values + (timedelta(days) if dtype.is_temporal() else days)


def to_1970(values, dtype):
    return pl.lit(0).cast(dtype) if dtype.is_temporal() else None


def cut_short(values, dtype):
    return values // 100 if dtype.is_integer() else values.str.head(values.str.len_chars() // 2)


def keeping(share):
    return lambda night: (night.rows.filter(night.some(share)), ("row_count",))


def without_a_source(night):
    return night.rows.filter(~night.of_source(1)), (night.table.source, "row_count")


def without_the_end(night):
    rows, clock = night.rows, night.table.clock_time
    rows = rows.sort(clock, maintain_order=True) if clock else rows
    return rows.head(round(0.6 * rows.height)), ("row_count", clock, night.table.source)


def swapped(night):
    first, second = night.table.amount, night.table.other_amount
    return second and (night.rows.with_columns(**{first: second, second: first}), (first, second))


def with_a_default(night):
    if (name := night.table.nullable) is None:
        return None
    default = 0 if night.rows.schema[name].is_numeric() else "unknown"
    return night.rows.with_columns(pl.col(name).fill_null(default)), (name,)


def fanned_out(night):
    extra = night.rows.filter(night.some(0.1))
    return pl.concat([night.rows, extra, extra]), TOO_MANY


def with_a_wider_label(night):
    if (target := night.table.target) is None:
        return None
    rarest = night.table.rows[target].value_counts(sort=True)[target][-1]
    return changed("target", becomes(rarest), 0.15)(night)


BREAKAGES = {
    "amounts times 1.609": changed("amount", times(1.609)),
    "amounts times 60": changed("amount", times(60)),
    "a source is missing": without_a_source,
    "half the rows are missing": keeping(0.5),
    "95% are missing": keeping(0.05),
    "an old day again": lambda night: (night.week_ago, ("stale_rows",)),
    "two columns swapped": swapped,
    "amounts shuffled": changed("amount", lambda values, _: values.shuffle(0)),
    "half the ids null": changed("key", becomes(None), 0.5),
    "a fifth of the labels null": changed("target", becomes(None), 0.2),
    "a time zone slip": changed(
        "clock_time", lambda x, dtype: x - timedelta(hours=5) if dtype == pl.Datetime else None
    ),
    "a text in another case": changed("text", lambda values, _: values.str.to_titlecase()),
    "2% of amounts times 100": changed("amount", times(100), 0.02),
    "10% of amounts times 100": changed("amount", times(100), 0.1),
    "one absurd amount": changed("amount", becomes(999_999_999), 0),
    "5% negative": changed("amount", times(-1), 0.05),
    "10% zero": changed("amount", times(0), 0.1),
    "all 20% higher": changed("amount", times(1.2)),
    "decimals lost": changed("amount", lambda values, _: values.floor()),
    "one source's amounts null": changed("amount", becomes(None), lambda x: x.of_source(1)),
    "one source's amounts times 100": changed("amount", times(100), lambda x: x.of_source(1)),
    "a text cut short": changed("text", cut_short),
    "a tenth of a text garbled": changed("text", lambda values, _: "Ã" + values.str.slice(1), 0.1),
    "a tenth of a text blank": changed("text", becomes(""), 0.1),
    "a tenth of a text padded": changed("text", lambda values, _: values + "  ", 0.1),
    "a default in place of nulls": with_a_default,
    "ids cut short": changed("key", cut_short),
    "a join triples a tenth": fanned_out,
    "a double load": lambda night: (pl.concat([night.rows, night.rows]), TOO_MANY),
    "the last 40% lost": without_the_end,
    "a wider label": with_a_wider_label,
    "all dates in the future": changed("time", moved(70_000)),
    "a few dates in the future": changed("time", moved(70_000), 0.02),
    "all dates in 1970": changed("time", to_1970),
    "a few dates in 1970": changed("time", to_1970, 0.02),
    "an empty extract": lambda night: (night.rows.clear(), ("empty",)),
}


def with_another_text(night):
    text, source = night.table.text, night.table.source
    return text != source and (night.rows.with_columns(pl.col(source).alias(text)), (text, source))


def with_a_header_row(night):
    """Files that were joined with their headers, and read without errors."""
    texts = [name for name, dtype in night.rows.schema.items() if dtype == pl.String]
    keep = {name: pl.col(name) for name in (night.table.time, night.table.target) if name}
    headers = night.rows.head(3).select(
        keep.get(name, pl.lit(name if name in texts else None, dtype).alias(name))
        for name, dtype in night.rows.schema.items()
    )
    return pl.concat([night.rows, headers]), (*night.rows.columns, "duplicate_rows")


def a_week_ago_under_this_date(night):
    time = night.table.time
    gap = night.rows[time].min() - night.week_ago[time].min()
    gap = timedelta(round(gap / timedelta(1))) if isinstance(gap, timedelta) else gap
    return night.week_ago.with_columns(pl.col(time) + gap), ("stale_rows",)


def one_source_twice(night):
    return pl.concat([night.rows, night.rows.filter(night.of_source(0))]), TOO_MANY


# These were invented after the gate was written, and nothing was tuned on them.
LATER_BREAKAGES = {
    "amounts capped at their median": changed("amount", lambda x, _: x.clip(None, x.median())),
    "amounts rounded to tens": changed("amount", lambda x, _: x // 10 * 10),
    "a third of amounts divided by 1,000": changed("amount", times(0.001), 1 / 3),
    "a fifth of amounts stuck at one value": changed("amount", lambda x, _: x.first(), 0.2),
    "3% of amounts are -999": changed("amount", becomes(-999), 0.03),
    "quotes around a text": changed("text", lambda x, _: pl.format('"{}"', x), 0.3),
    "a text replaced by another column": with_another_text,
    "three header rows": with_a_header_row,
    "last week's rows under today's date": a_week_ago_under_this_date,
    "one source loaded twice": one_source_twice,
}


def planted(night, breakages):
    """Yield the name, the rows and the causes of each breakage that changes this night."""
    for name, plant in breakages.items():
        if (found := plant(night)) and not found[0].equals(night.rows):
            yield name, *found
