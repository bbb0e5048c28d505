"""Infer the clusters that an interval must count: duplicates, and groups whose errors agree.

The search for related rows tests whether the classes of some column agree within groups. Here that
column is each row's *outcome*: its label, together with how the model fared on it. So a patient
counts as one cluster if its labels agree, and also if the model is too high on all of its rows.

Groupings can cross, as the routes and the days of flights do, and an interval can count only one.
A model gives like scores to a route because it has learned that route, which is no error. So the
grouping that counts is the one whose labels agree most, given what the model said.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.error_agreement import (
    IS_HIGH,
    IS_WRONG,
    PER_LABEL,
    DesignEffectCriterion,
)
from imbalance_plugin.related.agreement import STRONG_CORRELATION
from imbalance_plugin.related.duplicates import EqualRows, find_duplicates
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.search import find_groups
from imbalance_plugin.table.names import collected, column, known_values, unused_name
from imbalance_plugin.table.table import FrameTable

_SCORE_BANDS = 10  # Deciles, as in the goodness-of-fit test of Hosmer and Lemeshow.
# Judgements: a prediction equals the label twice as often as by chance, and in ten more rows.
_RIGHT_MORE_OFTEN, _FEWEST_RIGHT = 2, 10


def find_error_clusters(
    table: FrameTable,
    target: str,
    *,
    predicted: pl.Expr,
    is_wrong: pl.Expr,
    scores: pl.Expr | None,
    but: Collection[str],
    no_groups: Collection[str],
) -> RelatedGroups | None:
    """Return the related rows among some scored ones.

    ``but`` has the model's outputs. Neither those nor the columns in ``no_groups`` can be a group.
    """
    labels = RowLabels.of(table, target)
    duplicates = find_duplicates(table, labels)
    if duplicates is not None and _are_tied_scores(table.frame, target, duplicates, but):
        duplicates = None
    candidates = [name for name in table.schema if name not in (target, *but, *no_groups)]
    guesses = _other_predictions(table, labels, candidates)
    candidates = [name for name in candidates if name not in guesses]
    grouping = None
    if candidates:
        outcome = unused_name("outcome", table.schema)
        rows = _with_outcome(table, labels, is_wrong, scores, outcome)
        outcomes = RowLabels.of(rows, outcome)
        counted_once = duplicates.keys(table.schema) if duplicates else None
        criterion = DesignEffectCriterion(rows, outcomes, counted_once)
        others = set(table.schema).difference(candidates)
        grouping = find_groups(rows, outcomes, duplicates, but=others, criterion=criterion)
    if grouping and grouping.others:
        residuals = _residuals(table.schema, target, predicted, scores)
        rivals = (grouping, *grouping.others)
        grouping = max(rivals, key=lambda each: _clustered_variance(table, each, residuals))
    return RelatedGroups(grouping, duplicates) if grouping or duplicates else None


def likeness_of(found: RelatedGroups) -> float:
    """Return how alike an interval must take the rows of a cluster to be at worst, up to 1.

    An interval allows for a cluster on whose every row the model fails. If the rows hardly agree,
    that would make it far wider than that of single rows, so the allowance shrinks with them.
    """
    if found.grouping is None or found.duplicates is not None:
        return 1.0
    return min(1.0, found.grouping.correlation / STRONG_CORRELATION)


def _other_predictions(table: FrameTable, labels: RowLabels, names: Sequence[str]) -> list[str]:
    """Return the columns that often equal the label, as predictions that the call did not name do.

    Rows with the same prediction agree in their label without being one entity.
    """
    schema, (target,) = table.schema, labels.columns
    is_text = schema[target] in TEXT
    if not (is_text or schema[target].is_integer()):
        return []
    alike = [n for n in names if (schema[n] in TEXT if is_text else schema[n].is_integer())]
    if not alike:
        return []
    dtype = pl.String() if is_text else pl.Int128()
    known = labels.strata.keys.to_series().cast(dtype)
    shares = dict(zip(known, labels.strata.counts / labels.rows, strict=True))

    def is_mostly_labels(name: str) -> pl.Expr:
        """Patient 1 may well have the label 1 in all rows, but most ids are no label at all."""
        own = dtype if is_text else schema[name]
        classes = known.cast(own, strict=False).drop_nulls().implode()
        return column(name).cast(own).is_in(classes).mean() > 0.5

    def is_often_right(name: str) -> bool:
        rows = table.frame.lazy().group_by(label=column(target), value=column(name)).len().collect()
        cells = rows.cast({"label": dtype, "value": dtype}, strict=False).drop_nulls("value").rows()
        right = sum(count for label, value, count in cells if label == value)
        by_chance = sum(count * shares.get(value, 0) for _, value, count in cells)
        return bool(right > _RIGHT_MORE_OFTEN * by_chance + _FEWEST_RIGHT)

    marks = table.frame.select(
        is_mostly_labels(name).alias(str(at)) for at, name in enumerate(alike)
    )
    return list(filter(is_often_right, itertools.compress(alike, collected(marks).row(0))))


def _residuals(
    schema: pl.Schema, target: str, predicted: pl.Expr, scores: pl.Expr | None
) -> pl.Expr:
    """Return whether a row has the commonest label, less the share of rows with like outputs."""
    label = known_values(schema, target)
    is_commonest = (label == label.drop_nulls().mode().sort().first()).cast(pl.Float64)
    band = pl.lit(0) if scores is None else scores.rank("min") * _SCORE_BANDS // pl.len()
    return is_commonest - is_commonest.mean().over(predicted.alias("label"), band.alias("band"))


def _clustered_variance(table: FrameTable, grouping: Grouping, residuals: pl.Expr) -> float:
    """Return the variance of the residuals' sum, if these groups are the clusters."""
    rows = table.frame.lazy().select(group=grouping.keys(table), residual=residuals)
    sums = rows.group_by("group").agg(
        total=pl.sum("residual"), alone=pl.col("residual").pow(2).sum()
    )
    squares = pl.when(pl.col("group").is_null()).then("alone").otherwise(pl.col("total").pow(2))
    return float(sums.select(squares.sum()).collect().item())


def _are_tied_scores(
    frame: AnyFrame, target: str, duplicates: EqualRows, outputs: Collection[str]
) -> bool:
    """Return whether the rows are equal only because a model, such as a tree, repeats its scores.

    If the outputs are all that can be compared, only the labels tell: true duplicates share theirs.
    """
    if not set(duplicates.columns) <= set(outputs):
        return False
    schema = frame.collect_schema()
    rows = frame.lazy().select(key=duplicates.hashes(schema), label=known_values(schema, target))
    keys = rows.drop_nulls().unique().select(pl.col("key").is_duplicated().any())
    return bool(keys.collect().item())


def _with_outcome(
    table: FrameTable, labels: RowLabels, is_wrong: pl.Expr, scores: pl.Expr | None, name: str
) -> FrameTable:
    """Number the rows by label, by error, and by whether the score is above its class's median.

    The new column is null for a row that lacks its label or an output.
    """
    label = known_values(table.schema, labels.columns[0])
    classes, number = labels.strata.keys.to_series().drop_nulls(), pl.col(name)
    numbered: pl.Expr
    if classes.dtype.is_integer() or classes.dtype == pl.Boolean:  # A search is five times as fast.
        numbered = pl.when(label.is_not_null()).then(pl.lit(classes).search_sorted(label))
    else:
        numbered = label.replace_strict(classes, range(len(classes)), default=None)
    table = table.with_columns([numbered.cast(pl.Int32).alias(name)])
    outcome = PER_LABEL * number + IS_WRONG * is_wrong
    if scores is not None:
        rows = table.frame.lazy().select(label=number, score=scores)
        medians = rows.group_by("label").agg(pl.median("score")).collect(engine="in-memory")
        medians = medians.sort("label", nulls_last=True)
        outcome += IS_HIGH * (scores > pl.lit(medians["score"]).gather(number))
    return table.with_columns([outcome.alias(name)])
