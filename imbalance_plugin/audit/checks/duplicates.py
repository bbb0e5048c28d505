"""Checks of rows with equal features, beyond what chance explains.

Each sampled row is looked up in the whole frame by a hash of its features, so memory is bounded
and a pair is found even if only one of its rows was sampled.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.judgement import violation_findings
from imbalance_plugin.audit.reference import SummaryCheck
from imbalance_plugin.columns.dtypes import is_measurable
from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.phrases import every_column_but, percent
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.chance_duplicates import (
    UNLIKELY,
    Chance,
    beyond_chance,
    chance_of_rows,
)
from imbalance_plugin.related.duplicates import LEAST_SHARE, is_compared, is_content, row_hash
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import column_code, count_rows, known_values, series
from imbalance_plugin.table.samples import GLANCED_ROWS

# A judgement: one row is worth a note if it makes up this share of the table, and this many rows.
_LARGE_SHARE, _MIN_REPEATS = 0.1, 20
# If chance is expected to give this many equal pairs, under 1% of tables have none.
_FEW_PAIRS = 5
# The estimate of chance is rough, so a message leaves it out if it explains less than this share.
_NEGLIGIBLE_CHANCE = 0.05


class NewDuplicates(SummaryCheck):
    """More rows repeat each other than in the reference."""

    floors: ClassVar = {"duplicate_rows": LEAST_SHARE}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        return violation_findings(subject, "duplicate_rows")


class DuplicateRows(Check):
    """More rows of a class repeat each other than chance explains."""

    needs = ("features",)
    needs_target = False
    floors: ClassVar = {"duplicate_rows": LEAST_SHARE}
    _stand_in = NewDuplicates

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if unusual := list(violation_findings(subject, "duplicate_rows")):
            yield from unusual
            return
        floor = subject.options.floors["duplicate_rows"]
        if found := unexplained_duplicates(subject, floor, conflicting=False):
            p_value, evidence = found
            yield Finding(
                column=subject.target,
                message=_message(subject, evidence, "repeat another row"),
                remedy=subject.shared(_remedy),
                rows=_repeats_an_earlier_row(subject),
                evidence=evidence,
                p_value=p_value,
            )
        if not subject.log.skipped:
            _note_the_commonest_row(subject)


def _repeats_an_earlier_row(subject: Subject) -> pl.Expr:
    target = [] if subject.options.target is None else [subject.target]
    columns = [*distinguishing_columns(subject), *target]
    return ~row_hash(subject.schema, columns).is_first_distinct()


def _message(subject: Subject, evidence: dict[str, Any], predicate: str) -> str:
    """Say how many rows of a class are affected, and how many of them chance does not explain."""
    label, affected = evidence["label"], evidence["count_with_chance"]
    size, excess = subject.counts[label], evidence["count_beyond_chance"]
    where = "In this frame" if label is None else f"In class {quoted(label)}"
    message = (
        f"{where}, {percent(affected / size)} of the rows ({affected:,}) {predicate} in "
        f"{every_column_but(evidence['ignored_columns'])}"
    )
    if affected - excess < _NEGLIGIBLE_CHANCE * affected:
        message += ", beyond what chance explains."
    else:
        message += (
            f". About {excess:,} of them ({percent(excess / size)} of the rows) are beyond what "
            "chance explains."
        )
    if (total := evidence["count_in_all_classes"]) > affected:
        message += f" Over all classes, {counted(total)} {predicate}, including chance matches."
    return message


def _remedy(subject: Subject) -> str:
    """Write the remedy. It offers to drop duplicates only if no real row would be lost."""
    cause = (
        "Copies on both sides of a split inflate scores. Look for a file loaded twice, a join "
        "that multiplied rows, or resampling before the split."
    )
    sample = subject.sample()
    hashes = subject.shared(duplicates, distinguishing_columns(subject)).hashes
    distinct = pl.DataFrame({"row": hashes, "class": sample.classes}).n_unique()
    if distinct == sample.rows.hash_rows().n_unique() and only_copies_are_equal(subject):
        return f"{cause} Drop the copies: .unique(maintain_order=True)."
    return (
        f"{cause} Fix the source, since dropping equal rows could drop real ones too. See them: "
        f".filter({row_code(subject, with_target=True)}.is_duplicated())."
    )


def _note_the_commonest_row(subject: Subject) -> None:
    hashes = subject.shared(duplicates, distinguishing_columns(subject)).hashes
    hashes = hashes[subject.sample().proportional]
    *_, second, first = 0, 0, *np.sort(np.unique(hashes, return_counts=True)[1])[-2:]
    if first >= max(_MIN_REPEATS, _LARGE_SHARE * len(hashes), 2 * second):
        subject.note(
            f"saw one row make up {percent(first / len(hashes))} of the table, which may be a "
            "default for missing data"
        )


class ConflictingLabels(Check):
    """Equal rows have different labels, more often than chance explains."""

    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"conflicting_labels": 0.01}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["conflicting_labels"]
        if found := unexplained_duplicates(subject, floor, conflicting=True):
            p_value, evidence = found
            yield Finding(
                column=subject.target,
                message=_message(subject, evidence, "equal a row of another class"),
                remedy="Look for rows that were labelled twice, and keep the label that you trust. "
                f"See them: .filter({column_code(subject.target)}.n_unique()"
                f".over({row_code(subject, with_target=False)}) > 1).",
                evidence=evidence,
                p_value=p_value,
            )


@dataclass(frozen=True)
class Duplicates:
    """For each sampled row, its hash, and its duplicates with the same label and with another."""

    hashes: Array
    agreeing: Array
    conflicting: Array


def compared_columns(subject: Subject) -> tuple[str, ...]:
    """Return the features and free text, without identifiers, which make every row differ."""
    ids = subject.identifiers
    choice, readings = subject.options.choice, subject.readings
    return tuple(
        name for name in choice.candidates if name not in ids and is_compared(readings[name])
    )


def distinguishing_columns(subject: Subject) -> tuple[str, ...]:
    """Return the columns that tell real rows apart: features, time, entities and nested columns.

    Two customers who buy the same thing at the same price are not duplicates of each other.
    """
    options = subject.options
    entities = (n for n in subject.identifiers if subject.readings[n].identifies == "entities")
    named = {*compared_columns(subject), *options.group, options.time, *entities}
    return tuple(
        name for name in subject.columns if name in named or is_content(subject.schema[name])
    )


def ignored_columns(subject: Subject) -> list[str]:
    """Return the columns in which rows may differ and still count as equal."""
    distinguishing = distinguishing_columns(subject)
    return [name for name in subject.columns if name not in distinguishing]


def row_code(subject: Subject, *, with_target: bool) -> str:
    """Write the expression for the columns that were compared, for a user to paste."""
    compared = {*distinguishing_columns(subject), *([subject.target] if with_target else [])}
    others = ", ".join(repr(name) for name in subject.schema if name not in compared)
    return f"pl.struct(~pl.selectors.by_name({others}))" if others else "pl.struct(pl.all())"


def rows_with_hashes(frame: AnyFrame, hashed: pl.Expr, wanted: pl.Series, *keys: pl.Expr) -> Any:
    """Count a frame's rows for each ``wanted`` hash and each value of the keys."""
    rows = frame.lazy().select(hashed, *keys).filter(pl.col("hash").is_in(wanted.implode()))
    return rows.group_by(pl.all()).agg(rows=pl.len().cast(pl.Int64)).collect()


def possible_copies(frame: AnyFrame, rows: pl.DataFrame, columns: Sequence[str]) -> pl.LazyFrame:
    """Keep the rows of a frame that may equal one of ``rows`` in these columns, in any spelling.

    Only the column that varies most is compared, which is far faster than hashing them all.
    """
    if (name := _most_varied(rows, columns)) is None:
        return frame.lazy()
    hashed = row_hash(rows.schema, [name], ignore_spelling=True)
    return frame.lazy().filter(hashed.is_in(rows.select(hashed)["hash"].implode()))


def _most_varied(rows: pl.DataFrame, columns: Sequence[str]) -> str | None:
    first = rows.head(GLANCED_ROWS)
    scalars = [name for name in columns if is_measurable(rows.schema[name])]
    return max(scalars, key=lambda name: series(first, name).n_unique(), default=None)


def _may_have_other_copies(frame: AnyFrame, sample: pl.DataFrame, columns: Sequence[str]) -> bool:
    """Return whether a row outside a frame's sample may equal one inside it.

    A column whose values never repeat rules that out, and saves reading all the others.
    """
    name = _most_varied(sample, columns)
    if name is None or series(sample, name).n_unique() < sample.height:
        return True
    return count_rows(possible_copies(frame, sample, [name])) > sample.height


def duplicates(subject: Subject, columns: tuple[str, ...]) -> Duplicates:
    hashed = row_hash(subject.schema, columns)
    target = subject.options.target
    label = (pl.lit(0) if target is None else known_values(subject.schema, target)).alias("label")
    rows = subject.sample().rows
    sampled = rows.select(hashed, label)
    source: AnyFrame = sampled
    if rows.height < subject.labelled and _may_have_other_copies(subject.frame, rows, columns):
        source = possible_copies(subject.frame, rows, columns).select(hashed, label)
    found = rows_with_hashes(source, pl.col("hash"), sampled["hash"], pl.col("label"))
    found = found.drop_nulls("label")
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
) -> tuple[float, dict[str, Any]] | None:
    """Return the p-value and evidence of the class with the clearest excess of duplicates, if any.

    A double load repeats rows of every class but is one cause, so only one class is reported.
    """
    sample, columns = subject.sample(), distinguishing_columns(subject)
    if not compared_columns(subject):
        subject.skip("There are no features to compare rows by.")
        return None
    found = subject.shared(duplicates, columns)
    # Of m equal rows, m - 1 are repeats. In a conflict, every row is in doubt.
    affected = found.conflicting > 0 if conflicting else found.agreeing / (found.agreeing + 1)
    sampled, sizes = np.bincount(sample.classes), subject.tally["count"].to_numpy()
    if not (np.bincount(sample.classes, affected) / sampled >= floor).any():
        subject.tested(np.ones(len(sizes)))
        return None

    chance, places = subject.shared(_chance, conflicting)
    scale = (subject.labelled - sizes) / sampled.sum() if conflicting else sizes / sampled
    observed, expected, p_values = beyond_chance(
        chance,
        places,
        sample.classes,
        affected,
        scale,
        both_sampled=None if conflicting else sampled / sizes,
    )
    subject.tested(p_values)

    excess = (observed - expected) / sampled
    if not (significant := stats.strongest_first(excess, floor, p_values)):
        return None
    (at,) = significant[0]
    shares = Share(observed, sampled)
    with_chance = np.round(np.bincount(sample.classes, affected) / sampled * sizes).astype(int)
    return p_values[at], {
        "label": list(subject.counts)[at],
        "count": round(shares.value[at] * sizes[at]),
        "share": shares.value[at],
        "share_interval": shares.interval()[at],
        "share_by_chance": expected[at] / sampled[at],
        "count_beyond_chance": round(excess[at] * sizes[at]),
        "count_with_chance": with_chance[at],
        "count_in_all_classes": with_chance.sum(),
        "features": len(columns),
        "ignored_columns": ignored_columns(subject),
    }


def only_copies_are_equal(subject: Subject) -> bool:
    """Return whether fully equal rows must be copies, and cannot be separate, real events."""
    rows = subject.sample().rows
    distinct = rows.hash_rows().n_unique()
    if any(series(rows, name).n_unique() == distinct for name in subject.identifiers):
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
    """Return the chance duplicates of the distinct rows, and each sampled row's index in them."""
    sample, columns = subject.sample(), distinguishing_columns(subject)
    strata = np.zeros_like(sample.classes) if across_classes else sample.classes
    keys = subject.shared(duplicates, columns).hashes + strata.astype(np.uint64)
    return chance_of_rows(sample.rows[list(columns)], keys, strata)
