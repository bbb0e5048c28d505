"""Tables to compare with a reference, and an audit of only that."""

import numpy as np
import polars as pl

import imbalance_plugin as imb

ROWS = 20_000
OF_REFERENCE = {"covariate_shift", "schema_mismatch", "segment_coverage", "prevalence_mismatch"}
OTHERS = [code for code in imb.checks()["name"] if code not in OF_REFERENCE]
x = pl.col("x")


def draw(seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "x": rng.normal(50, 10, rows),
            "items": rng.poisson(3, rows),
            "shop": rng.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2]),
            "y": rng.random(rows) < 0.3,
        }
    )


def with_outlier(table):
    return table.with_columns(table["x"].clone().scatter(0, 999_999_999))


def levels(seed, count, rows, prefix="a", skew=0.0):
    shares = np.arange(1, count + 1) ** -skew
    found = np.random.default_rng(seed).choice(count, rows, p=shares / shares.sum())
    return pl.DataFrame({"x": prefix + pl.Series(found).cast(pl.String)})


def audit(table, reference, **options):
    target = "y" if "y" in table else None
    return table.imbalance.audit(target, reference=reference, ignore=OTHERS, **options)
