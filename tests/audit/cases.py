"""Tables and look-ups that the audit's tests share."""

import numpy as np
import polars as pl


def labelled(seed=0, **sizes):
    """A column ``y`` with these class sizes, in random order."""
    y = np.array(list(sizes)).repeat(list(sizes.values()))
    return pl.DataFrame({"y": np.random.default_rng(seed).permutation(y)})


def with_noise(table, columns=3, seed=1):
    values = np.random.default_rng(seed).normal(size=(columns, table.height))
    return table.with_columns(**{f"x{i}": column for i, column in enumerate(values)})


def cells(name, counts):
    """A shuffled table with ``(rare, common)`` rows for each value of a column."""
    rows = [
        (value, label)
        for value, (rare, common) in counts.items()
        for label in ["rare"] * rare + ["common"] * common
    ]
    return pl.DataFrame(rows, schema=[name, "y"], orient="row").sample(
        fraction=1, shuffle=True, seed=0
    )


def found(table, code, **options):
    """Audit ``y``, and return the findings of a check, which must have run."""
    report = table.imbalance.audit("y", **options)
    assert code not in report.skipped, report.skipped[code]
    return [finding for finding in report.findings if finding.code == code]


def codes(report):
    return [finding.code for finding in report.findings]
