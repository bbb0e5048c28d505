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
from imbalance_plugin.audit.chance_copies import UNLIKELY, Chance, chance_copies
from imbalance_plugin.audit.identifiers import identifiers
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.embeddings import is_embedding
from imbalance_plugin.frames.features import is_measurable
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.subject import Subject

# The estimate of chance is rough, so a finding must stand if it is too low by this factor.
_MARGIN = 2
_FEW_PAIRS = 5


@dataclass(frozen=True)
class Duplicates:
    """For each sampled row, its hash and how many other rows equal it, by whether labels agree."""

    hashes: Array
    agreeing: Array
    conflicting: Array


def compared_columns(subject: Subject) -> tuple[str, ...]:
    """The features, less any identifier, which would make every row differ."""
    ids = subject.shared(identifiers)
    return tuple(name for name in subject.features if name not in ids)


def telling_columns(subject: Subject) -> tuple[str, ...]:
    """The columns that tell real rows apart: features, time, group, and lists or the like."""
    options = subject.options
    named = {*compared_columns(subject), *options.group, options.time}
    return tuple(
        name for name in subject.columns if name in named or _is_content(subject.schema[name])
    )


def ignored_columns(subject: Subject) -> list[str]:
    """The columns in which rows may differ and still count as equal."""
    telling = telling_columns(subject)
    return [name for name in subject.columns if name not in telling]


def row_code(subject: Subject, *, with_target: bool) -> str:
    """Write the expression for the columns that were compared, for a user to paste."""
    compared = {*telling_columns(subject), *([subject.target] if with_target else [])}
    others = ", ".join(repr(name) for name in subject.schema if name not in compared)
    return f"pl.struct(~pl.selectors.by_name({others}))" if others else "pl.struct(pl.all())"


def _is_content(dtype: pl.DataType) -> bool:
    """Tell the dtypes that ``features`` cannot name, so that leaving them out was no choice."""
    return not (is_measurable(dtype) or is_embedding(dtype))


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
    target = subject.options.target
    label = (pl.lit(0) if target is None else labels.values(subject.schema, target)).alias("label")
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

    sample, columns = subject.sample(), telling_columns(subject)
    if not compared_columns(subject):
        subject.skip("There are no features to compare rows by.")
        return
    found = subject.shared(duplicates, columns)
    # Of m equal rows, m - 1 are repeats. In a conflict, every row is in doubt.
    affected = found.conflicting > 0 if conflicting else found.agreeing / (found.agreeing + 1)
    sampled, sizes = np.bincount(sample.classes), subject.tally["count"].to_numpy()
    if not (np.bincount(sample.classes, affected) / sampled >= floor).any():
        subject.tested(np.ones(len(sizes)))
        return

    chance, places = subject.shared(_chance, conflicting)
    scale = (subject.labelled - sizes) / sampled.sum() if conflicting else sizes / sampled
    estimates = np.vstack([chance.by_values, chance.by_near_copies])[:, places]
    estimates *= scale[sample.classes]
    telling = (estimates[0] < UNLIKELY) & (estimates.max(axis=0) < 1)
    pairs = pl.DataFrame({"class": sample.classes, "place": places})
    once = pairs.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()

    def by_class(values: Array) -> Array:
        return np.bincount(sample.classes, np.where(telling, values, 0))

    observed = by_class(affected)
    with_copies = np.max([by_class(np.where(once, estimate, 0)) for estimate in estimates], axis=0)
    expected = with_copies if conflicting else with_copies / 2
    # One row of common values may be a default, so it is one case however often it occurs.
    cases = by_class(once & (affected > 0))
    if not conflicting:
        cases = np.maximum(cases, np.floor(by_class(affected * chance.measured[places])))
        with_copies *= 1 - sampled / sizes / 2  # A pair is one case, if both rows were sampled.
    p_values = special.pdtrc(np.maximum(cases - 1, 0), _MARGIN * with_copies)
    p_values[cases < 1] = 1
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
            "ignored_columns": ignored_columns(subject),
        }
        yield p_values[at], evidence


def only_copies_are_equal(subject: Subject) -> bool:
    """Tell whether rows that are equal in every column cannot be separate, real rows."""
    rows = subject.sample().rows
    distinct = rows.hash_rows().n_unique()
    if any(series(rows, name).n_unique() == distinct for name in subject.shared(identifiers)):
        return True
    if subject.options.group and not subject.options.time:
        return False  # One customer may well have done the same thing twice.
    chance, _ = subject.shared(_chance, False)
    pairs = max(chance.by_values.sum(), chance.by_near_copies.sum(axis=1).max()) / 2
    if pairs >= _FEW_PAIRS:
        return False
    in_the_table = pairs * chance.spare * (subject.labelled / rows.height) ** 2
    return bool(in_the_table < UNLIKELY)


def _chance(subject: Subject, across_classes: bool) -> tuple[Chance, Array]:
    """Return the chance of copies for the distinct rows, and each sampled row's place in those."""
    sample, columns = subject.sample(), telling_columns(subject)
    strata = np.zeros_like(sample.classes) if across_classes else sample.classes
    keys = subject.shared(duplicates, columns).hashes + strata.astype(np.uint64)
    _, first, places, times = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    values = [series(sample.rows, name).gather(first) for name in columns]
    values = [each.fill_nan(None) if each.dtype.is_float() else each for each in values]
    return chance_copies(values, strata[first], times), places
