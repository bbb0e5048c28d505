"""Days of payments that differ as real days do, and a gate with no options."""

import functools
import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl

import imbalance_plugin as imb

DAYS = 28


def day(number, rows=600):
    rng = np.random.default_rng([number, rows])
    rows = rng.poisson(rows * rng.lognormal(0, 0.03))
    start = datetime(2024, 1, 1) + timedelta(number)
    seconds = (rng.beta(4, 3, rows) * 86_400).astype("m8[s]")
    items = 1 + rng.poisson(rng.normal(3, 0.2), rows)
    return pl.DataFrame(
        {
            "payment_id": number * 10**6 + np.arange(rows),
            "paid_at": np.datetime64(start, "us") + seconds,
            "month": start.month,
            "country": rng.choice(
                ["FR", "DE", "PL", "MT"], rows, p=rng.dirichlet([90, 60, 40, 10])
            ),
            "items": items,
            "amount": (items * rng.lognormal(rng.normal(3, 0.08), 0.3, rows)).round(2),
            "age": rng.normal(45, 12, rows).round(1),
            "y": rng.random(rows) < rng.lognormal(-2.3, 0.2),
        }
    )


def days(first, stop, rows=600):
    return pl.concat(day(number, rows) for number in range(first, stop))


def stored(rows, **options):
    return reloaded(rows.imbalance.profile("y" if "y" in rows else None, **options))


def reloaded(profile):
    return imb.Profile.from_json(profile.to_json())


@functools.cache
def baseline():
    return stored(days(0, DAYS), time="paid_at")


def gate(rows, reference=None, **options):
    """Return the report, once it has proved to agree with what the gate did."""
    reports, stopped = [], False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", imb.ImbalanceWarning)
        try:
            rows.imbalance.check(
                "y" if "y" in rows.collect_schema() else None,
                reference=baseline() if reference is None else reference,
                on_report=reports.append,
                **options,
            ).lazy().collect()
        except imb.CheckError:
            stopped = True
    assert stopped != reports[0].passed
    return reports[0]


def told(report):
    """Give the severity, code and column of each finding that a gate would raise or warn of."""
    found = (each for each in report.findings if each.severity != "info" and not each.repeats)
    return [(each.severity, each.code, each.column) for each in found]
