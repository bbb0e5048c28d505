"""Estimate how common the positive class is among rows that have scores and no labels.

This module reads the two frames, and counts their rows by score. `mixture` does the statistics.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.roles import GroupOption, group_key, grouping, number_column
from imbalance_plugin.columns.row_weights import (
    WeightOption,
    weight_column,
    weight_for_other,
    weight_in_force,
)
from imbalance_plugin.describe.distribution import group_aliases
from imbalance_plugin.errors import ImbalanceError, SamplingBiasWarning, counted, listed, quoted
from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.metrics.calibration import binned_curve
from imbalance_plugin.metrics.calibrator import Calibrator
from imbalance_plugin.metrics.clusters import CLUSTER, effects_on_mean
from imbalance_plugin.metrics.curve import scored_rows
from imbalance_plugin.metrics.mixture import Mixture
from imbalance_plugin.metrics.predictions import Predictions, weight_unit
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.table.exact_sums import exact_sums, subtotal, subtotal_of_squares
from imbalance_plugin.table.names import Names, known_values, refuse_clash
from imbalance_plugin.table.table import FrameTable, other_frame

_COLUMNS = ("share", "share_low", "share_high")
_BINS = 40  # Enough that binning loses next to nothing of what the scores tell.
_FALSE_ALARMS = 0.002  # For each of the two tests of a shift: one sound call in 500 is refused.
_LEAST_BIAS = 0.01  # Groups whose scores differ are refused only if that moves a share by a point.


def estimate_shares(
    frame: Frame,
    target: str,
    score: str,
    *,
    fit_on: AnyFrame,
    positive: Any,
    weight: WeightOption,
    by: Names | None,
    group: GroupOption,
) -> Frame:
    schema, fit_on = frame.collect_schema(), other_frame("fit_on", fit_on)
    # The class shares of fit_on do not matter, so its weights need no judgement.
    its_schema = fit_on.collect_schema()
    its_weight = weight_for_other("fit_on", its_schema, weight)
    labelled_weight = weight_column(its_schema, its_weight, target)
    labelled = Predictions.of_fit_on(
        fit_on, target, score, positive=positive, weight=labelled_weight or False, group=group
    )
    scores = number_column(schema, "score", score)
    weight_column(schema, weight, target)
    new: Predictions = dataclasses.replace(
        labelled, schema=schema, weight_option=weight, groups=group_aliases(schema, by, target)
    )
    refuse_clash(new.groups.values(), _COLUMNS)
    return new.answer(frame, _shares, dict.fromkeys(_COLUMNS, pl.Float64), scores, fit_on, labelled)


def _shares(
    frame: AnyFrame, new: Predictions, scores: pl.Expr, fit_on: AnyFrame, labelled: Predictions
) -> pl.LazyFrame:
    known_groups = {alias: name for alias, name in new.groups.items() if name in labelled.schema}
    labelled = labelled.ready(fit_on)
    rows = scored_rows(fit_on, dataclasses.replace(labelled, groups=known_groups))
    rows = rows.filter(pl.col("weight") > 0)
    edges, mixture = _fit_mixture(rows, labelled)
    rows = rows.with_columns(value=mixture.values[_bins(edges, rows["score"]).to_numpy()])
    effects = _class_effects(rows, labelled.likeness)
    mixture = Mixture(
        mixture.positives / effects[True], mixture.negatives / effects[False], mixture.values
    )
    cluster = _cluster_of_new_rows(new, labelled)
    new = dataclasses.replace(new, cluster=cluster, likeness=labelled.likeness)
    keys, counts = _counts(frame, new, scores, edges, mixture.values)
    scored = counts.sum(axis=1) > 0
    figures = np.full((len(_COLUMNS), len(counts)), np.nan)
    figures[:, scored] = mixture.shares(counts[scored])
    if not mixture.separates_classes:
        new.caller.warn(
            "weak_scores",
            f"Column {new.score!r} does too little to tell the "
            f"{counted(int(mixture.positives.sum()), 'positive row')} of fit_on from its "
            f"{counted(int(mixture.negatives.sum()), 'negative row')}, so the share is very "
            "uncertain. Check that the score rises with the positive class; then label more "
            "rows, or use a better model.",
        )
    if known_groups and _groups_score_differently(rows, list(known_groups), effects, mixture):
        new.caller.refuse(
            "score_shift",
            f"In fit_on, rows of one class score differently from one group of "
            f"{listed(known_groups.values())} to the next, so a group's share may be far outside "
            "its interval. Estimate each group in its own call, with its own rows as fit_on=.",
        )
    misfit = np.zeros(len(counts), np.bool_)
    misfit[scored] = mixture.p_values(counts[scored]) * scored.sum() < _FALSE_ALARMS
    if misfit.any() and new.groups and "score_shift" not in new.caller.allowed:
        figures[:, misfit] = np.nan
        message = f"{_about_misfit(keys.filter(misfit), new)} Until then, their share is null."
        new.caller.warn("score_shift", message, SamplingBiasWarning)
    elif misfit.any():
        new.caller.refuse(
            "score_shift", _about_misfit(keys.filter(misfit) if new.groups else None, new)
        )
    columns = (pl.Series(*each, nan_to_null=True) for each in zip(_COLUMNS, figures, strict=True))
    return pl.DataFrame([*keys, *columns]).lazy()


def _cluster_of_new_rows(new: Predictions, labelled: Predictions) -> pl.Expr | None:
    """Cluster the new rows by the same columns as those of ``fit_on``, if they have them.

    Their own clusters cannot be inferred, because they have no labels.
    """
    group = labelled.group or ()
    if not group or any(name not in new.schema for name in group):
        return None
    if new.group:
        return group_key(new.schema, grouping(new.schema, "group", group, None))
    (name,) = group
    if name in new.groups.values() or new.schema[name] != labelled.schema[name]:
        return None
    return labelled.cluster


def _fit_mixture(rows: pl.DataFrame, labelled: Predictions) -> tuple[Floats, Mixture]:
    """Return the scores at which bins begin, and how each class is spread over the bins."""
    for kind, count in (
        ("positive row", rows["hit"].sum()),
        ("negative row", (~rows["hit"]).sum()),
    ):
        if count < 2:
            raise ImbalanceError(
                f"fit_on has {counted(int(count), kind)} with a score, too few to learn how that "
                "class scores. Label more rows: a few hundred of each class are best."
            )
    # Scale the weights of each class so that they add up to its effective sample size.
    relative = pl.col("weight") / pl.max("weight")
    size = effective_size(relative.sum(), relative.pow(2).sum())
    rows = rows.with_columns(weight=(relative / relative.sum() * size).over("hit"))
    # The warning `weak_scores` covers too few rows, so the calibrator's own would be a repeat.
    calibrator = Calibrator.fit(rows["score"], rows["hit"], None, warn=lambda *_: None)
    lines = binned_curve(rows, labelled, _BINS).collect(engine="in-memory").reverse()
    starts = np.flatnonzero(lines["bin"].is_first_distinct())
    scores, hits, misses = (lines[name].to_numpy() for name in ("score", "hits", "misses"))
    hits, misses = hits * weight_unit(rows), misses * weight_unit(rows)
    chances = calibrator.probabilities(scores) * (hits + misses)
    positives, negatives, expected = np.add.reduceat([hits, misses, chances], starts, axis=1)
    return scores[starts[1:]], Mixture(positives, negatives, expected / (positives + negatives))


def _class_effects(rows: pl.DataFrame, likeness: float) -> dict[bool, float]:
    """Return the design effect of clustered rows on the mean ``value`` of each class."""
    if CLUSTER not in rows:
        return {True: 1.0, False: 1.0}
    weight = pl.col("weight") / weight_unit(rows)
    lines = rows.lazy().with_columns(total=weight, squares=weight.pow(2))
    return dict(effects_on_mean(lines, ["hit"], likeness).rows())


def _groups_score_differently(
    rows: pl.DataFrame, groups: list[str], effects: dict[bool, float], mixture: Mixture
) -> bool:
    """Return whether a class's scores differ between the groups, by a Kruskal-Wallis test.

    They do if the model uses the columns of ``by`` as features.
    """
    from scipy import stats

    for hit, effect in effects.items():
        parts = [part["value"].to_numpy() for part in rows.filter(hit=hit).partition_by(groups)]
        if np.ptp([part.mean() for part in parts]) > _LEAST_BIAS * abs(mixture.gap) > 0 and (
            special.chdtrc(len(parts) - 1, stats.kruskal(*parts).statistic / effect) < _FALSE_ALARMS
        ):
            return True
    return False


def _counts(
    frame: AnyFrame, new: Predictions, scores: pl.Expr, edges: Floats, values: Floats
) -> tuple[pl.DataFrame, Floats]:
    """Return the groups and their counts in each bin, scaled to the effective sample size."""
    groups = {alias: known_values(new.schema, name) for alias, name in new.groups.items()}
    bins = scores.map_batches(functools.partial(_bins, edges), pl.Int64, is_elementwise=True)
    target = new.target if new.target in new.schema else None
    in_force = weight_in_force(FrameTable(frame), new.weight_option, target, new.caller)
    weights = pl.lit(1.0) if in_force is None else in_force.relative(new.schema)
    clusters = {} if new.cluster is None else {CLUSTER: new.cluster}
    rows = frame.lazy().select(**groups, **clusters, bin=bins, weight=weights)
    table = (
        exact_sums(rows, [*groups, *clusters, "bin"])
        .collect()
        .sort(*groups, *clusters, "bin", "power")
    )
    if nulls := int(table.filter(pl.col("bin").is_null())["rows"].sum()):
        new.caller.warn(
            "null_predictions",
            f"Column {new.score!r} is null in {counted(nulls)}, which the share leaves out.",
        )
    keys, table = pl.DataFrame(), table.with_columns(place=0)
    if groups:
        keys = table.select(list(groups)).unique().sort(list(groups), nulls_last=True)
        places = keys.with_row_index("place")
        table = table.drop("place").join(places, on=list(groups), nulls_equal=True)
    counts = np.zeros((keys.height if groups else 1, len(edges) + 1))
    table = table.drop_nulls("bin")
    unit = pl.max("power")
    lines = table.select(
        "place",
        "bin",
        total=subtotal() / unit,
        squares=subtotal_of_squares() * (pl.col("power") / unit) ** 2,
    )
    at, numbers, totals, squares = (each.to_numpy() for each in lines)
    np.add.at(counts, (at, numbers), totals)
    spreads = np.bincount(at, squares, len(counts))
    if clusters and len(at):
        lines = lines.with_columns(table[CLUSTER], value=values[numbers])
        place, effect = effects_on_mean(lines.lazy(), ["place"], new.likeness)
        spreads[place.to_numpy()] *= effect.to_numpy()
    sums = counts.sum(axis=1)
    sizes = effective_size(sums, np.where(spreads > 0, spreads, 1))
    return keys, counts * (sizes / np.where(sums > 0, sums, 1))[:, None]


def _bins(edges: Floats, scores: pl.Series) -> pl.Series:
    bins = pl.Series(np.searchsorted(edges, scores.to_numpy(), side="right"), dtype=pl.Int64)
    return bins.set(scores.is_null(), None)


def _about_misfit(keys: pl.DataFrame | None, new: Predictions) -> str:
    where = ""
    if keys is not None:
        names = keys.to_series() if keys.width == 1 else keys.rows()
        where = f" where {', '.join(map(quoted, new.groups.values()))} is {listed(names)}"
    return (
        f"The scores in {new.score!r}{where} are no mix of those of the two classes in fit_on. So "
        "a class has changed, or the model has, and an estimate may be far outside its interval. "
        "Pass recent rows that the model did not learn from as fit_on=."
    )
