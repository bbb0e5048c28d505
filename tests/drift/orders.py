"""Days of about 2,000 orders, and a baseline of eight weeks of them that went through JSON."""

import functools
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl

from tests.audit.nights import gate, reloaded, told

DAYS = 56
FIRST_DAY = date(2024, 1, 1)  # A Monday, as is the day after the baseline.

amount, source, at = pl.col("amount"), pl.col("source"), pl.col("at")
row = pl.int_range(pl.len())


@functools.cache
def day(number, rows=2000):
    rng = np.random.default_rng([number, rows])
    rows = rng.poisson(rows * rng.lognormal(0, 0.04))
    seconds = np.sort(rng.beta(4, 3, rows) * 86_400).astype("m8[s]")
    start = np.datetime64(datetime(2024, 1, 1) + timedelta(number), "us")
    return pl.DataFrame(
        {
            "order_id": 10**8 + number * 10**4 + np.arange(rows),
            "at": start + seconds,
            "amount": rng.lognormal(rng.normal(3.5, 0.02), 0.5, rows).round(2),
            "source": rng.choice(["web", "app", "shop"], rows, p=[0.5, 0.3, 0.2]),
            "y": rng.random(rows) < rng.lognormal(-3, 0.1),
        }
    )


def date_of(number):
    return FIRST_DAY + timedelta(number)


def profile(rows, target="y", **options):
    return rows.imbalance.profile(target, time="at", **options)


def baseline_of(make=day, numbers=range(DAYS), **options):
    return reloaded(profile(pl.concat(map(make, numbers)), **options))


baseline = functools.cache(baseline_of)


def verdict(rows, reference=None, **options):
    """Return the code and column of each error or warning that the gate tells of."""
    report = gate(rows, baseline() if reference is None else reference, **options)
    return [(code, column) for _, code, column in told(report)]


def first_finding(rows, reference=None, **options):
    report = gate(rows, baseline() if reference is None else reference, **options)
    assert not report.passed
    return report.findings[0]


def where(condition, name, value):
    """Return an expression that changes a column in some rows."""
    value = value if isinstance(value, pl.Expr) else pl.lit(value)
    return pl.when(condition).then(value).otherwise(name).alias(name)
