"""When one source or one pair of levels is damaged, does the gate's first finding name it?

    python benchmarks/gate_slices.py

Each night has 3,000 payments whose mix and amounts differ from day to day, and whose amounts depend
on the source. The baseline is a saved profile of 28 days, or those days as a frame with no history.
The last column damages every row, where no slice should be named. The second table
damages days of real tables, against a profile of the 56 days before.
"""

import itertools
import os
import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl

import imbalance_plugin as imb

NIGHTS, DAYS = int(os.environ.get("NIGHTS", 4)), 28
SOURCES, COUNTRIES = ["web", "app", "shop", "phone"], ["FR", "DE", "PL"]
amount, product = pl.col("amount"), pl.col("product")

# The column that each damage hits, and what it becomes.
DAMAGES = {
    "cents": ("amount", amount * 100),
    "thousands": ("amount", amount / 1000),
    "sign": ("amount", -amount),
    "zeros": ("amount", pl.lit(0.0)),
    "nulls": ("amount", pl.lit(None)),
    "more nulls": ("age", pl.lit(None)),
    "placeholder": ("age", pl.lit(-999)),
    "upper case": ("product", product.str.to_uppercase()),
    "blank": ("product", pl.lit("")),
}


def day(number, rows=3000):
    rng = np.random.default_rng(number)
    source = rng.choice(4, rows, p=rng.dirichlet([400, 300, 200, 100]))
    seconds = rng.integers(86_400, size=rows).astype("m8[s]")
    age = np.where(rng.random(rows) < 0.05, np.nan, rng.integers(18, 80, rows))
    return pl.DataFrame(
        {
            "id": number * 10**6 + np.arange(rows),
            "paid_at": np.datetime64(datetime(2024, 1, 1) + timedelta(number), "us") + seconds,
            "source": np.array(SOURCES)[source],
            "country": rng.choice(COUNTRIES, rows, p=rng.dirichlet([500, 300, 200])),
            "product": rng.choice([f"item {i}" for i in range(12)], rows),
            "amount": rng.lognormal(rng.normal(3, 0.04) + 0.2 * source, 0.7).round(2),
            "age": pl.Series(age, nan_to_null=True).cast(pl.Int64),
            "fraud": rng.random(rows) < 0.03,
        }
    )


def damaged(rows, damage, where):
    name, values = DAMAGES[damage]
    return rows.with_columns(pl.when(where).then(values).otherwise(name).alias(name))


def first_finding(rows, reference, target="fraud"):
    reports = []
    with warnings.catch_warnings(action="ignore", category=imb.ImbalanceWarning):
        checked = rows.imbalance.check(
            target, reference=reference, fail_on=[], on_report=reports.append
        )
        checked.lazy().collect()
    told = (x for x in reports[0].findings if x.severity != "info" and not x.repeats)
    return next(told, None)


def names_it(rows, finding, where):
    if finding is None or finding.slice is None:
        return False
    return rows.select((pl.sql_expr(finding.slice).fill_null(False) == where).all()).item()


def scores(reference, damage):
    """Count the nights that were found at all, those that were named, and the wrong namings."""
    counts = np.zeros(5, int)
    for night in range(NIGHTS):
        rows = day(DAYS + night % 3)
        source = pl.col("source") == SOURCES[night % 4]
        for at, where in enumerate([source, source & (pl.col("country") == COUNTRIES[night % 3])]):
            finding = first_finding(broken := damaged(rows, damage, where), reference)
            counts[2 * at : 2 * at + 2] += finding is not None, names_it(broken, finding, where)
        finding = first_finding(damaged(rows, damage, pl.lit(True)), reference)
        counts[4] += finding is not None and finding.slice is not None
    return counts


def simulated():
    history = pl.concat(map(day, range(DAYS)))
    saved = imb.Profile.from_json(history.imbalance.profile("fraud", time="paid_at").to_json())
    print("| Baseline | Damage | Source: found | named | Pair: found | named | All rows: named |")
    print("|---|---|---|---|---|---|---|")
    for baseline, reference in {"profile": saved, "frame": history.sample(10_000, seed=0)}.items():
        total = 0
        for damage in DAMAGES:
            total += (counts := scores(reference, damage))
            print(f"| {baseline} | {damage} |", " | ".join(map(str, counts)), "|", flush=True)
        print(f"| {baseline} | all {NIGHTS * len(DAMAGES)} |", " | ".join(map(str, total)), "|")


def real():
    """Damage the second largest source, or its rows with the commonest level of another column."""
    import gate_tables

    print("| Table | Damaged nights | Found | Named |\n|---|---|---|---|")
    others = {"flights": "carrier", "covid_testing": "gender", "pizzaplace": "type"}
    for name, other in others.items():
        table = gate_tables.TABLES[name]()
        days, amount, text = table.days(), pl.col(table.amount), pl.col(table.text)
        baseline = pl.concat(days[14:70]).imbalance.profile(time=table.time)
        counts = np.zeros(3, int)
        for rows in days[70:73]:
            source = pl.col(table.source) == levels_by_size(rows[table.source])[1]
            pair = source & (pl.col(other) == levels_by_size(rows.filter(source)[other])[0])
            changes = amount * 100, -amount, pl.when(False).then(amount), text + " "
            for where, change in itertools.product([source, pair], changes):
                own = change.meta.root_names()[0]
                broken = rows.with_columns(pl.when(where).then(change).otherwise(own).alias(own))
                finding = first_finding(broken, baseline, None)
                counts += 1, finding is not None, names_it(broken, finding, where.fill_null(False))
        print(f"| {name} |", " | ".join(map(str, counts)), "|", flush=True)


def levels_by_size(values):
    counts = values.drop_nulls().alias("level").value_counts()
    return counts.sort("count", "level", descending=True)["level"]


if __name__ == "__main__":
    simulated()
    real()
