"""Weigh rows by their class or to match a population, and report what the weights cannot fix."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.labels import Use
from imbalance_plugin.columns.row_weights import RowWeights, weight_in_force
from imbalance_plugin.errors import (
    MOST_LISTED,
    Caller,
    ImbalanceError,
    SamplingBiasWarning,
    counted,
    listed,
)
from imbalance_plugin.lazy import AnyFrame, Frame, step_name
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import are_categories, distance, uncovered
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.table.exact_sums import exact_sums, subtotal
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import known_values, with_computed
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import FrameTable
from imbalance_plugin.weights.codes import code_terms
from imbalance_plugin.weights.differences import no_shared_features, reference_summary
from imbalance_plugin.weights.fitting import Raked, RakedWeights, Raking
from imbalance_plugin.weights.interactions import PairFinder
from imbalance_plugin.weights.matching import BEYOND_BY_CHANCE, Match, Term, term_for
from imbalance_plugin.weights.raking import capped
from imbalance_plugin.weights.request import Margin, WeightRequest
from imbalance_plugin.weights.schemes import Scheme, Weighting

_CLOSE_ENOUGH = 1e-6  # A gap in a share that is below this is the solver's rounding.
# A judgement: weights that miss by five points are refused. That is the gap in a known share, the
# part of the reference that has no rows here, or the distance that is left in a feature.
_UNMATCHED = 0.05
# With max_weight=, a smaller distance is reported too, since a higher limit would remove it.
_UNMATCHED_IF_CAPPED = 0.02
_LARGE_DESIGN_EFFECT = 2  # Half of the rows' information is lost.
_LEAST_UNCOVERED = 0.01  # A smaller part of the reference moves no share by more than a point.
_NEVER_CHANCE = 0.25  # A judgement: so large an uncovered part is reported however few the rows.
_KOLMOGOROV = 1.63  # The critical value of the Kolmogorov-Smirnov test at a level of 1%.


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
    means = classes.agg(mean=subtotal().sort().sum() / pl.sum("rows")).sort("label")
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
    population = reference_summary(reference, caller)
    margins = [*request.margins, *_class_margin(request, population, strata)]
    kinds = reference.plan_like(population, start).kinds
    plan = SummaryPlan(
        {name: kind for name, kind in kinds.items() if name not in strata.columns}, weights=start
    )
    if not (margins or plan.kinds):
        raise no_shared_features(reference)
    raking = Raking(strata, labelled, margins, max_weight, start)
    if plan.kinds:
        current = summarize(rows, plan)
        _check_coverage(current, population, caller, has_all_rows=bool(labelled.all()))
        terms = [
            term_for(column, population.columns[name]) for name, column in current.columns.items()
        ]
        sample = raking.sample(rows, terms)
        match = raking.match(sample, terms)
        its_rows = _reference_rows(request)
        if codes := code_terms(
            terms,
            sample,
            capped(match.logs, max_weight),
            population,
            reference=its_rows,
            declared=reference.choice.kinds,
        ):
            match = raking.match(sample, [*terms, *codes])
        uncovered_slices = {}
        if its_rows is not None and len(terms) > 1:
            pairs = PairFinder(sample, *its_rows, plan.kinds)
            while more := pairs.next_terms(capped(match.logs, max_weight)):
                match = raking.match(sample, [*match.terms, *more])
            uncovered_slices = pairs.uncovered
        if _check_match(match, sample, current, population, max_weight=max_weight, caller=caller):
            _check_slices(uncovered_slices, caller)
        weights, outcome = raking.with_features(rows, match)
    else:
        weights, outcome = raking.alone(rows)
    _check_outcome(outcome, max_weight, caller)
    return weights


def _reference_rows(request: WeightRequest) -> tuple[FrameTable, RowWeights | None] | None:
    """Return the reference's rows and their weights, unless it is a profile."""
    reference = request.reference
    assert reference is not None
    if reference.frame is None:
        return None
    # The reference's summary has judged its weights already, and has warned of them if need be.
    return reference.weighted_rows(request.target, request.caller.silent())


def _class_margin(request: WeightRequest, summary: Summary, strata: Strata) -> list[Margin]:
    """Return the reference's class shares, if it has any and the caller gave no others."""
    target = request.target
    if target is None or any(margin.column == target for margin in request.margins):
        return []
    if not (population := request.reference_classes(summary)):
        return []
    sizes = pl.DataFrame({"label": strata.keys.to_series(), "rows": strata.counts})
    current = dict(sizes.drop_nulls().group_by("label", maintain_order=True).sum().iter_rows())
    if not (total := sum(population.get(label, 0) for label in current)):
        raise ImbalanceError(
            f"Column {target!r} has the labels {listed(current)} here, and {listed(population)} "
            "in the reference. Spell them alike in both."
        )
    _check_classes(target, current, population, request.caller)
    return [
        Margin("reference", target, {label: population.get(label, 0) / total for label in current})
    ]


def _labelled(strata: Strata, caller: Caller, use: Use) -> Mask:
    """Check that the target holds classes, and return which strata have a label."""
    target, keys = strata.columns[0], strata.keys.to_series()
    labelled = keys.is_not_null().to_numpy()
    labels.check_classes(target, keys, strata.counts, caller, use)
    return labelled


def _by_scheme(weighting: Weighting, counts: Ints) -> Floats:
    size = pl.col("size")
    weights = pl.DataFrame({"size": counts}).select(weighting.of_sizes(size, size > 0))
    return weights.to_series().to_numpy()


def _check_outcome(outcome: Raked, max_weight: float, caller: Caller) -> None:
    """Report known shares that were not met, and a large design effect."""
    if (gap := max(outcome.gaps.values(), default=0)) > _CLOSE_ENOUGH:
        furthest = max(outcome.gaps, key=outcome.gaps.__getitem__)
        is_capped = outcome.weights.max() >= max_weight
        cause = (
            f"max_weight={max_weight:g} holds them back. Raise it, or accept the gap."
            if is_capped
            else "The sample lacks the combinations of levels that these shares call for. Merge "
            "small levels, or drop a margin."
        )
        _warn_or_refuse(caller, refuses=gap >= _UNMATCHED and not is_capped)(
            "raking_not_converged",
            f"The weights did not converge: a share of {furthest!r} is still off by {gap:.2g}. "
            + cause,
        )
    rows = round(outcome.counts.sum())
    # The weights have a mean of 1, so their total is the number of rows.
    effect = rows / effective_size(rows, float((outcome.counts * outcome.weights**2).sum()))
    if effect > _LARGE_DESIGN_EFFECT:
        caller.warn(
            "design_effect",
            f"The weights have a design effect of {effect:.1f}, so these {counted(rows)} tell as "
            f"much as {rows / effect:,.0f} drawn at random; the largest weight is "
            f"{outcome.weights.max():.3g}. Collect more of the rows that weigh most, merge levels, "
            "or accept some bias with max_weight=.",
            SamplingBiasWarning,
        )


def _check_coverage(
    current: Summary, population: Summary, caller: Caller, *, has_all_rows: bool
) -> None:
    """Warn of rows that only the reference has, and of those that only this frame has."""
    pairs = [(column, population.columns[name]) for name, column in current.columns.items()]
    if lacking := {a.name: share for a, b in pairs if (share := _clearly_uncovered(a, b))}:
        rows = "row" if has_all_rows else "labelled row"
        examples = _examples(lacking, current, population)
        _warn_or_refuse(caller, refuses=max(lacking.values()) >= _UNMATCHED)(
            "uncovered",
            f"Part of the reference has values that no {rows} of this frame has: "
            f"{_by_column(lacking, '.1%')}.{examples} Weights can "
            "represent only the rest. Check that both spell the values alike. Then collect such "
            "rows, or narrow the reference.",
        )
    if extra := {a.name: share for a, b in pairs if (share := _clearly_uncovered(b, a))}:
        nulls = [a.name for a, b in pairs if a.name in extra and a.nulls and not b.nulls]
        remedy = (
            f"To keep the rows that are null in {listed(nulls)}, fill those nulls, or give the "
            "shares of the other values as margins=."
            if nulls
            else "Check that both spell and scale the values alike."
        )
        caller.warn(
            "not_in_reference",
            "Part of this frame has values that no row of the reference has: "
            f"{_by_column(extra, '.1%')}. The weights push those rows toward 0. {remedy}",
            SamplingBiasWarning,
        )


def _examples(lacking: Mapping[str, float], current: Summary, population: Summary) -> str:
    """Name the levels that the frame lacks, in the column where they matter most."""
    name = max(lacking, key=lacking.__getitem__)
    present, reference = current.columns[name].levels, population.columns[name]
    if present is None or reference.levels is None:
        return ""
    absent = [level for level in reference.levels.counts if level not in present.counts]
    named = list(itertools.compress(absent, reference.may_name(absent)))
    return f" Those of {name!r} include {listed(named)}." if named else ""


def _check_slices(uncovered: Mapping[str, float], caller: Caller) -> None:
    """Warn of slices that only the reference has, though each of their columns is covered."""
    if uncovered:
        _warn_or_refuse(caller, refuses=max(uncovered.values()) >= _UNMATCHED)(
            "uncovered",
            "This frame has almost no rows in part of the reference: "
            + "; ".join(f"{share:.1%} of it has {sql}" for sql, share in uncovered.items())
            + ". No weight can fix that, so other rows stand in for them. Collect such rows, or "
            "narrow the reference.",
        )


def _check_classes(
    target: str, current: Mapping[object, float], population: Mapping[object, float], caller: Caller
) -> None:
    """Warn of classes that only one side has, however rare they are."""
    extra = [label for label in current if label not in population]
    if lacking := [label for label in population if label not in current]:
        share = sum(population[label] for label in lacking) / sum(population.values())
        # If the frame has a label of its own too, the two are probably spellings of one class.
        _warn_or_refuse(caller, refuses=share >= _UNMATCHED or bool(extra))(
            "uncovered",
            f"No row has the label {listed(lacking)} in {target!r}, which {share:.2%} of the "
            "reference has. No weight can fix that, so the weights represent the other classes. "
            f"The labels here are {listed(current)}.",
        )
    if extra:
        rows = counted(int(sum(current[label] for label in extra)))
        caller.warn(
            "not_in_reference",
            f"The reference has no label {listed(extra)} in {target!r}, so the weight is 0 in "
            f"{rows}. To keep them, give the class shares as expected=.",
            SamplingBiasWarning,
        )


def _check_match(
    match: Match,
    sample: pl.DataFrame,
    current: Summary,
    population: Summary,
    *,
    max_weight: float,
    caller: Caller,
) -> bool:
    """Warn of features that still differ. Return True if there are none.

    Differences that chance or the uncovered rows explain do not count.
    """
    weights = capped(match.logs, max_weight)
    is_capped = weights.max() >= max_weight
    weight = "_" * (1 + max(map(len, sample.columns)))
    kinds = {name: column.kind for name, column in current.columns.items()}
    plan = SummaryPlan(kinds, weights=RowWeights(weight, 1.0))
    weighted = summarize(sample.hstack([pl.Series(weight, weights)]), plan)
    typical = next(iter(population.columns.values())).typical_weight
    size = effective_size(len(weights), (weights**2).sum())
    error = np.sqrt(1 / size + typical / population.rows)
    left = {}
    for term, strength in zip(match.terms, match.strengths, strict=True):
        if not isinstance(term, Term):
            continue
        column, other = current.columns[term.column], population.columns[term.column]
        if term.is_smooth:
            chance = _KOLMOGOROV * error
        else:
            chance = (np.sqrt(len(term.counts)) + _KOLMOGOROV) / 2 * error * (1 - strength)
        gap = distance(weighted.columns[term.column], other)
        least = _UNMATCHED_IF_CAPPED if is_capped else _UNMATCHED
        if gap - uncovered(column, other) > max(least, chance):
            left[term.column] = gap
    if left:
        cause = (
            f"max_weight={max_weight:g} holds them back. Raise it, or accept the difference."
            if is_capped
            else "The frame has too few of the rows that the reference calls for. Collect more, "
            "or match fewer columns with features=."
        )
        _warn_or_refuse(caller, refuses=not is_capped)(
            "reference_not_matched",
            f"The weights leave a distance from the reference of {_by_column(left, '.2f')}. "
            + cause,
        )
    return not left


def _warn_or_refuse(caller: Caller, *, refuses: bool) -> Callable[[str, str], None]:
    warn = functools.partial(caller.warn, category=SamplingBiasWarning)
    return functools.partial(caller.refuse, warn=warn) if refuses else warn


def _clearly_uncovered(current: Column, population: Column) -> float:
    """Return the share of ``population`` that ``current`` lacks, or 0 if that may be chance."""
    share, least = uncovered(current, population), _LEAST_UNCOVERED
    if not are_categories(current, population):
        least = float(
            np.clip(BEYOND_BY_CHANCE / min(current.rows, population.rows), least, _NEVER_CHANCE)
        )
    return share if share >= least else 0


def _by_column(values: Mapping[str, float], spec: str) -> str:
    """Format a figure for each column, largest first: ``12.0% in 'age', 3.1% in 'city'``."""
    names = sorted(values, key=lambda name: -values[name])
    shown = ", ".join(f"{values[name]:{spec}} in {name!r}" for name in names[:MOST_LISTED])
    more = len(names) - MOST_LISTED
    return f"{shown} and less in {more:,} more" if more > 0 else shown
