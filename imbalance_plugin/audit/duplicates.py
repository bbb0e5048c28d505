"""Find rows with equal features, and tell which of them chance does not explain.

Each sampled row is looked up in the whole frame by a hash of its features, so memory is bounded
and a pair is found even if only one of its rows was sampled.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.identifiers import identifiers
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import series
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.subject import Subject

# A row that expects this many equal rows by chance tells nothing by having one.
_LIKELY = 0.05
_MEASURED = 0.9
_PARENTS = 8
_ROWS_PER_LEVEL = 10


@dataclass(frozen=True)
class Duplicates:
    """For each sampled row, its hash and how many other rows equal it, by whether labels agree."""

    hashes: Array
    agreeing: Array
    conflicting: Array


def compared_columns(subject: Subject) -> tuple[str, ...]:
    """The features, less any identifier, which would make every row differ."""
    ids = subject.shared(identifiers)
    return tuple(name for name in subject.options.features if name not in ids)


def row_hash(schema: pl.Schema, columns: Sequence[str], like: pl.Schema | None = None) -> pl.Expr:
    """Hash some columns of each row, as if they had the dtypes in ``like``."""
    parts = [
        canonical(schema, name, (like or schema)[name]).alias(f"part{i}")
        for i, name in enumerate(columns)
    ]
    return pl.struct(parts).hash().alias("hash")


def canonical(schema: pl.Schema, name: str, dtype: pl.DataType) -> pl.Expr:
    """Select a column so that it matches one of another frame, which has this dtype."""
    wanted = pl.String() if dtype in (pl.Categorical, pl.Enum) else dtype
    return labels.values(schema, name).cast(wanted, strict=False)


def rows_with_hashes(frame: AnyFrame, hashed: pl.Expr, wanted: pl.Series, *keys: pl.Expr) -> Any:
    """Count a frame's rows for each ``wanted`` hash and each value of the keys."""
    rows = frame.lazy().select(hashed, *keys).filter(pl.col("hash").is_in(wanted.implode()))
    return rows.group_by(pl.all()).agg(rows=pl.len().cast(pl.Int64)).collect()


def duplicates(subject: Subject, columns: tuple[str, ...]) -> Duplicates:
    hashed = row_hash(subject.schema, columns)
    label = labels.values(subject.schema, subject.target).alias("label")
    sampled = subject.sample().rows.select(hashed, label)
    source = subject.sample().rows if sampled.height == subject.labelled else subject.frame
    found = rows_with_hashes(source, hashed, sampled["hash"], label).drop_nulls("label")
    counts = sampled.join(
        found.with_columns(every=pl.col("rows").sum().over("hash")),
        on=["hash", "label"],
        how="left",
        maintain_order="left",
    )
    same, every = (counts[name].fill_null(1).to_numpy() for name in ("rows", "every"))
    return Duplicates(sampled["hash"].to_numpy(), same - 1, every - same)


def unexplained_duplicates(
    subject: Subject, floor: float, *, conflicting: bool
) -> Iterator[tuple[float, dict[str, Any]]]:
    """Yield a p-value and evidence for each class with a floor's share of such rows."""
    from scipy import special

    sample, columns = subject.sample(), compared_columns(subject)
    if not columns:
        subject.skip("There are no features to compare rows by.")
        return
    found = subject.shared(duplicates, columns)
    # Of m equal rows, m - 1 are repeats. In a conflict, every row is in doubt.
    affected = found.conflicting > 0 if conflicting else found.agreeing / (found.agreeing + 1)
    sampled, sizes = np.bincount(sample.classes), subject.tally["count"].to_numpy()
    if not (np.bincount(sample.classes, affected) / sampled >= floor).any():
        subject.tested(np.ones(len(sizes)))
        return

    others = subject.labelled - sizes if conflicting else sizes - 1
    by_chance = subject.shared(_chances, columns) * others[sample.classes]
    telling = by_chance < _LIKELY
    observed = np.bincount(sample.classes, affected * telling)
    expected = np.bincount(sample.classes, by_chance * telling)
    distinct = pl.DataFrame({"class": sample.classes, "hash": found.hashes})
    distinct = distinct.filter(pl.Series(telling & (affected > 0))).unique()
    cases = np.bincount(distinct["class"].to_numpy(), minlength=len(sizes))
    p_values = np.where(cases > 0, special.pdtrc(np.maximum(cases - 1, 0), expected), 1)
    subject.tested(p_values)

    names, shares = list(subject.counts), Share(observed, sampled)
    for (at,) in stats.strongest_first((observed - expected) / sampled, floor, p_values):
        evidence = {
            "label": names[at],
            "count": round(shares.value[at] * sizes[at]),
            "share": shares.value[at],
            "share_interval": shares.interval()[at],
            "share_by_chance": expected[at] / sampled[at],
            "features": len(columns),
        }
        yield p_values[at], evidence


def _chances(subject: Subject, columns: tuple[str, ...]) -> Array:
    """Estimate for each sampled row the chance that one other row equals it.

    That is a product over the columns. They may depend on each other, as a country does on a
    city, so each gives its highest chance: alone, given the class, or given an earlier column.
    """
    sample = subject.sample()
    ranked = (series(sample.rows, name).hash().rank("dense") for name in columns)
    coded = sorted((rank.to_numpy().astype(np.int64) for rank in ranked), key=lambda c: -c.max())
    given = [np.zeros_like(sample.classes), sample.classes]
    parents = [(codes, _others_alike(codes)) for codes in given]
    found = subject.shared(duplicates, columns)
    distinct = len(np.unique(found.hashes))
    chance = np.ones(sample.rows.height)
    for codes in coded:
        alike, best = _others_alike(codes), np.zeros_like(chance)
        for parent, peers in parents:
            both = _others_alike(parent * (codes.max() + 1) + codes)
            np.maximum(best, both / np.maximum(peers, _ROWS_PER_LEVEL), out=best)
        if codes.max() >= max(_MEASURED * distinct, len(codes) / _ROWS_PER_LEVEL):
            # A measurement that only copies share must not pass for a common value.
            best[found.conflicting == 0] = 0
        # A value that the sample holds once is no rarer than one that it holds twice.
        chance *= np.maximum(best, 1 / len(codes))
        if len(parents) < _PARENTS and codes.max() * _ROWS_PER_LEVEL <= len(codes):
            parents.append((codes, alike))
    return chance


def _others_alike(codes: Array) -> Array:
    if codes.max() > 4 * len(codes):
        codes = pl.Series(codes).rank("dense").to_numpy()
    return np.asarray(np.bincount(codes)[codes] - 1)
