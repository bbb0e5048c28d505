"""Weigh rows by their class, or to match a population, and say what the weights could not do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.labels import Use
from imbalance_plugin.columns.row_weights import RowWeights, weight_in_force
from imbalance_plugin.errors import Caller, ImbalanceError, SamplingBiasWarning, counted, listed
from imbalance_plugin.lazy import AnyFrame, Frame, step_name
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import are_categories, distance, uncovered
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.exact_sums import exact_sums, line_total
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import known_values, with_computed
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import FrameTable
from imbalance_plugin.weights.differences import no_shared_features, reference_summary
from imbalance_plugin.weights.fitting import Raked, RakedWeights, Raking
from imbalance_plugin.weights.matching import BEYOND_BY_CHANCE, Match, term_for
from imbalance_plugin.weights.raking import capped
from imbalance_plugin.weights.request import Margin, WeightRequest
from imbalance_plugin.weights.schemes import Scheme, Weighting

_CLOSE_ENOUGH = 1e-6
_UNMATCHED = 0.05
_LARGE_DESIGN_EFFECT = 2
_LEAST_UNCOVERED, _NEVER_CHANCE = 0.01, 0.25
_LEAST_DISTANCE, _LEAST_DISTANCE_IF_CAPPED = 0.05, 0.02
_KOLMOGOROV = 1.63  # Chance exceeds this many over the root of the rows once in a hundred.
_MOST_NAMED = 5


def class_weights(
    frame: AnyFrame, target: str, *, scheme: Scheme, beta: float | None
) -> dict[Any, float]:
    target = labels.label_column(frame.collect_schema(), target)
    weighting = Weighting.checked(scheme, beta)
    strata = Strata.of(frame, [target])
    labelled = _labelled(strata, Caller.find(), "rebalance")
    weights = _by_scheme(weighting, strata.counts[labelled])
    return dict(zip(strata.keys.to_series().drop_nulls(), weights.tolist(), strict=True))


def with_weights(frame: Frame, target: str | None, **options: Any) -> Frame:
    schema = frame.collect_schema()
    request = WeightRequest.checked(schema, target, **options)
    if isinstance(frame, pl.LazyFrame):
        result = pl.Schema({**schema, request.name: pl.Float64()})
        return row_step(step_name("with_weights", target), result, _weighed, frame, request)
    return _weighed(frame, request)


@dataclass(frozen=True)
class _ClassWeights:
    by_stratum: Floats
    start: RowWeights | None

    @property
    def columns(self) -> list[str]:
        return [self.start.column] if self.start else []

    def of(self, batch: pl.DataFrame, strata: Ints) -> Floats:
        return self.by_stratum[strata] * (self.start.of(batch) if self.start else 1)


def _fit(frame: AnyFrame, request: WeightRequest) -> tuple[Strata, _ClassWeights | RakedWeights]:
    """Count the strata, and fit what gives each row its weight."""
    classified, caller = request.with_classes(frame), request.caller
    columns = dict.fromkeys([request.classes, *(margin.column for margin in request.margins)])
    strata = Strata.of(classified, list(columns))
    balances = not (request.margins or request.reference or request.bins)
    labelled = _labelled(strata, caller, "rebalance" if balances else "score")
    if unlabelled := int(strata.counts[~labelled].sum()):
        caller.warn(
            "null_labels",
            f"Column {request.target!r} has no label in {counted(unlabelled)}, whose weight is "
            "null. Drop those rows before training.",
        )
        classified = classified.filter(
            known_values(classified.collect_schema(), request.classes).is_not_null()
        )
    # Balancing sets the classes' totals anew, so class weights can do no harm there.
    is_raked = bool(request.margins or request.reference)
    target = request.target if is_raked else None
    start = weight_in_force(FrameTable(classified), request.weight, target, caller)
    if request.reference is not None and labelled.any():
        return strata, _fit_to_reference(classified, request, strata, labelled, start)
    if request.margins:
        raking = Raking(strata, labelled, request.margins, request.max_weight, start)
        weights, outcome = raking.alone(classified)
        _check_outcome(outcome, request.max_weight, caller)
        return strata, weights
    by_class = np.full(len(strata), np.nan)
    by_class[labelled] = _by_scheme(request.weighting, strata.counts[labelled])
    if start is not None:
        by_class[labelled] /= _mean_weights(classified, strata, start)
    return strata, _ClassWeights(by_class, start)


def _mean_weights(rows: AnyFrame, strata: Strata, start: RowWeights) -> Floats:
    schema, target = rows.collect_schema(), strata.columns[0]
    lines = rows.lazy().select(label=known_values(schema, target), weight=start.relative(schema))
    classes = exact_sums(lines, ["label"]).collect().group_by("label")
    means = classes.agg(mean=line_total().sort().sum() / pl.sum("rows")).sort("label")
    if len(weightless := means.filter(mean=0)["label"]):
        raise ImbalanceError(
            f"Every row of class {listed(weightless)} has a {start.column!r} of 0, so the classes "
            "cannot be balanced. Filter those rows away, or pass weight=False."
        )
    return means["mean"].to_numpy()


def _weighed(frame: Frame, request: WeightRequest) -> Frame:
    fit = _fit(frame, request)
    columns = [name for each in fit for name in each.columns if name in frame.collect_schema()]
    weigh = functools.partial(_weights_of, request, *fit)
    return with_computed(frame, request.name, weigh, columns, pl.Float64())


def _weights_of(
    request: WeightRequest,
    strata: Strata,
    weights: _ClassWeights | RakedWeights,
    batch: pl.DataFrame,
) -> pl.Series:
    values = weights.of(batch, strata.codes(request.with_classes(batch)))
    return pl.Series(values, dtype=pl.Float64, nan_to_null=True)


def _fit_to_reference(
    rows: AnyFrame, request: WeightRequest, strata: Strata, labelled: Mask, start: RowWeights | None
) -> RakedWeights:
    reference, caller, max_weight = request.reference, request.caller, request.max_weight
    assert reference is not None
    theirs = reference_summary(reference, caller)
    margins = [*request.margins, *_class_margin(request, theirs, strata)]
    kinds = reference.plan_like(theirs, start).kinds
    plan = SummaryPlan(
        {name: kind for name, kind in kinds.items() if name not in strata.columns}, weights=start
    )
    if not (margins or plan.kinds):
        raise no_shared_features(reference)
    raking = Raking(strata, labelled, margins, max_weight, start)
    if plan.kinds:
        ours = summarize(rows, plan)
        _check_coverage(ours, theirs, caller)
        terms = [term_for(column, theirs.columns[name]) for name, column in ours.columns.items()]
        sample, match = raking.sample(rows, terms)
        _check_match(match, sample, ours, theirs, max_weight=max_weight, caller=caller)
        weights, outcome = raking.with_features(rows, match)
    else:
        weights, outcome = raking.alone(rows)
    _check_outcome(outcome, max_weight, caller)
    return weights


def _class_margin(request: WeightRequest, summary: Summary, strata: Strata) -> list[Margin]:
    """Return the reference's class shares, if it has any and the caller gave no others."""
    target = request.target
    if target is None or any(margin.column == target for margin in request.margins):
        return []
    if not (theirs := request.reference_classes(summary)):
        return []
    sizes = pl.DataFrame({"label": strata.keys.to_series(), "rows": strata.counts})
    ours = dict(sizes.drop_nulls().group_by("label", maintain_order=True).sum().iter_rows())
    if not (total := sum(theirs.get(label, 0) for label in ours)):
        raise ImbalanceError(
            f"Column {target!r} has the labels {listed(ours)} here, and {listed(theirs)} in "
            "the reference. Spell them alike in both."
        )
    _check_classes(target, ours, theirs, request.caller)
    return [Margin("reference", target, {label: theirs.get(label, 0) / total for label in ours})]


def _labelled(strata: Strata, caller: Caller, use: Use) -> Mask:
    """Tell which strata have a label, once the target has proved to hold classes."""
    target, keys = strata.columns[0], strata.keys.to_series()
    labelled = keys.is_not_null().to_numpy()
    labels.check_classes(target, keys, strata.counts, caller, use)
    return labelled


def _by_scheme(weighting: Weighting, counts: Ints) -> Floats:
    size = pl.col("size")
    weights = pl.DataFrame({"size": counts}).select(weighting.of_sizes(size, size > 0))
    return weights.to_series().to_numpy()


def _check_outcome(outcome: Raked, max_weight: float, caller: Caller) -> None:
    """Tell of known shares that were not met, and of a large design effect."""
    if (gap := max(outcome.gaps.values(), default=0)) > _CLOSE_ENOUGH:
        furthest = max(outcome.gaps, key=outcome.gaps.__getitem__)
        is_capped = outcome.weights.max() >= max_weight
        cause = (
            f"max_weight={max_weight:g} holds them back. Raise it, or accept the gap."
            if is_capped
            else "The sample lacks the combinations of levels that these shares call for. Merge "
            "small levels, or drop a margin."
        )
        _teller(caller, refuses=gap >= _UNMATCHED and not is_capped)(
            "raking_not_converged",
            f"The weights did not converge: a share of {furthest!r} is still off by {gap:.2g}. "
            + cause,
        )
    rows = round(outcome.counts.sum())
    effect = float((outcome.counts * outcome.weights**2).sum()) / rows  # Kish (1965).
    if effect > _LARGE_DESIGN_EFFECT:
        caller.warn(
            "design_effect",
            f"The weights have a design effect of {effect:.1f}, so these {counted(rows)} tell as "
            f"much as {rows / effect:,.0f} drawn fairly; the largest weight is "
            f"{outcome.weights.max():.3g}. Collect more of the rows that weigh most, merge levels, "
            "or accept some bias with max_weight=.",
            SamplingBiasWarning,
        )


def _check_coverage(ours: Summary, theirs: Summary, caller: Caller) -> None:
    """Warn of rows that only the reference has, and of those that only this frame has."""
    pairs = [(column, theirs.columns[name]) for name, column in ours.columns.items()]
    if lacking := {a.name: share for a, b in pairs if (share := _clearly_uncovered(a, b))}:
        _teller(caller, refuses=max(lacking.values()) >= _UNMATCHED)(
            "uncovered",
            "This frame has no rows in the levels or the range of part of the reference: "
            f"{_each(lacking, '.1%')}. No weight can mend that, so the weights stand for the rest. "
            "Check that both spell the values alike. Then collect such rows, or narrow the "
            "reference.",
        )
    if extra := {a.name: share for a, b in pairs if (share := _clearly_uncovered(b, a))}:
        caller.warn(
            "not_in_reference",
            "The reference has no rows in the levels or the range of part of this frame: "
            f"{_each(extra, '.1%')}. The weights push those rows toward 0. Check that both spell "
            "and scale the values alike.",
            SamplingBiasWarning,
        )


def _check_classes(
    target: str, ours: Mapping[object, float], theirs: Mapping[object, float], caller: Caller
) -> None:
    """Warn of classes that only one side has, however rare they are."""
    extra = [label for label in ours if label not in theirs]
    if lacking := [label for label in theirs if label not in ours]:
        share = sum(theirs[label] for label in lacking) / sum(theirs.values())
        # Beside a label that only we have, it is probably the same class, however rare.
        _teller(caller, refuses=share >= _UNMATCHED or bool(extra))(
            "uncovered",
            f"No row has the label {listed(lacking)} in {target!r}, which {share:.2%} of the "
            "reference has. No weight can mend that, so the weights stand for the other classes. "
            f"The labels here are {listed(ours)}.",
        )
    if extra:
        rows = counted(int(sum(ours[label] for label in extra)))
        caller.warn(
            "not_in_reference",
            f"The reference has no label {listed(extra)} in {target!r}, so the weight is 0 in "
            f"{rows}. To keep them, give the class shares as expected=.",
            SamplingBiasWarning,
        )


def _check_match(
    match: Match,
    sample: pl.DataFrame,
    ours: Summary,
    theirs: Summary,
    *,
    max_weight: float,
    caller: Caller,
) -> None:
    """Warn of features that still differ, by more than chance and the uncovered rows explain."""
    weights = capped(match.logs, max_weight)
    is_capped = weights.max() >= max_weight
    weight = "_" * (1 + max(map(len, sample.columns)))
    kinds = {name: column.kind for name, column in ours.columns.items()}
    plan = SummaryPlan(kinds, weights=RowWeights(weight, 1.0))
    weighted = summarize(sample.hstack([pl.Series(weight, weights)]), plan)
    typical = next(iter(theirs.columns.values())).typical_weight
    error = np.sqrt(np.mean(weights**2) / len(weights) + typical / theirs.rows)
    left = {}
    for term, effort in zip(match.terms, match.efforts, strict=True):
        column, other = ours.columns[term.column], theirs.columns[term.column]
        if term.is_smooth:
            chance = _KOLMOGOROV * error
        else:
            chance = (np.sqrt(len(term.counts)) + _KOLMOGOROV) / 2 * error * (1 - effort)
        gap = distance(weighted.columns[term.column], other)
        least = _LEAST_DISTANCE_IF_CAPPED if is_capped else _LEAST_DISTANCE
        if gap - uncovered(column, other) > max(least, chance):
            left[term.column] = gap
    if left:
        cause = (
            f"max_weight={max_weight:g} holds them back. Raise it, or accept the difference."
            if is_capped
            else "The frame has too few of the rows that the reference calls for. Collect more, "
            "or match fewer columns with features=."
        )
        _teller(caller, refuses=not is_capped)(
            "reference_not_matched",
            f"The weights leave a distance from the reference of {_each(left, '.2f')}. {cause}",
        )


def _teller(caller: Caller, *, refuses: bool) -> Callable[[str, str], None]:
    warn = functools.partial(caller.warn, category=SamplingBiasWarning)
    return functools.partial(caller.refuse, warn=warn) if refuses else warn


def _clearly_uncovered(ours: Column, theirs: Column) -> float:
    share, least = uncovered(ours, theirs), _LEAST_UNCOVERED
    if not are_categories(ours, theirs):
        least = float(np.clip(BEYOND_BY_CHANCE / min(ours.rows, theirs.rows), least, _NEVER_CHANCE))
    return share if share >= least else 0


def _each(values: Mapping[str, float], spec: str) -> str:
    """Give ``12.0% in 'age', 3.1% in 'city'``, largest first."""
    names = sorted(values, key=lambda name: -values[name])
    shown = ", ".join(f"{values[name]:{spec}} in {name!r}" for name in names[:_MOST_NAMED])
    more = len(names) - _MOST_NAMED
    return f"{shown} and less in {more:,} more" if more > 0 else shown
