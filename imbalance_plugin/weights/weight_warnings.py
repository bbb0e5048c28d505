"""Say what the weights could not do, and what they cost."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from imbalance_plugin.errors import Caller, SamplingBiasWarning, counted, listed
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import are_categories, distance, uncovered
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.weights.fitting import Raked
from imbalance_plugin.weights.matching import BEYOND_BY_CHANCE, Match
from imbalance_plugin.weights.raking import capped

_CLOSE_ENOUGH = 1e-6
_LARGE_DESIGN_EFFECT = 2
_LEAST_UNCOVERED, _NEVER_CHANCE = 0.01, 0.25
_LEAST_DISTANCE, _LEAST_DISTANCE_IF_CAPPED = 0.05, 0.02
_KOLMOGOROV = 1.63  # Chance exceeds this many over the root of the rows once in a hundred.
_MOST_NAMED = 5


def of_outcome(outcome: Raked, max_weight: float, caller: Caller) -> None:
    """Warn of known shares that were not met, and of a large design effect."""
    if (gap := max(outcome.gaps.values(), default=0)) > _CLOSE_ENOUGH:
        furthest = max(outcome.gaps, key=outcome.gaps.__getitem__)
        cause = (
            f"max_weight={max_weight:g} holds them back. Raise it, or accept the gap."
            if outcome.weights.max() >= max_weight
            else "The sample lacks the combinations of levels that these shares call for. Merge "
            "small levels, or drop a margin."
        )
        caller.warn(
            "raking_not_converged",
            f"The weights did not converge: a share of {furthest!r} is still off by {gap:.2g}. "
            + cause,
            SamplingBiasWarning,
        )
    rows = int(outcome.counts.sum())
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


def of_coverage(ours: Summary, theirs: Summary, caller: Caller) -> None:
    """Warn of rows that only the reference has, and of those that only this frame has."""
    pairs = [(column, theirs.columns[name]) for name, column in ours.columns.items()]
    if lacking := {a.name: share for a, b in pairs if (share := _clearly_uncovered(a, b))}:
        caller.warn(
            "uncovered",
            "This frame has no rows in the levels or the range of part of the reference: "
            f"{_each(lacking, '.1%')}. No weight can mend that, so the weights stand for the rest. "
            "Collect such rows, or narrow the reference.",
            SamplingBiasWarning,
        )
    if extra := {a.name: share for a, b in pairs if (share := _clearly_uncovered(b, a))}:
        caller.warn(
            "not_in_reference",
            "The reference has no rows in the levels or the range of part of this frame: "
            f"{_each(extra, '.1%')}. The weights push those rows toward 0. Check that both spell "
            "and scale the values alike.",
            SamplingBiasWarning,
        )


def of_classes(
    target: str, ours: Mapping[object, float], theirs: Mapping[object, float], caller: Caller
) -> None:
    """Warn of classes that only one side has, however rare they are."""
    if lacking := [label for label in theirs if label not in ours]:
        share = sum(theirs[label] for label in lacking) / sum(theirs.values())
        caller.warn(
            "uncovered",
            f"No row has the label {listed(lacking)} in {target!r}, which {share:.2%} of the "
            "reference has. No weight can mend that, so the weights stand for the other classes.",
            SamplingBiasWarning,
        )
    if extra := [label for label in ours if label not in theirs]:
        rows = counted(int(sum(ours[label] for label in extra)))
        caller.warn(
            "not_in_reference",
            f"The reference has no label {listed(extra)} in {target!r}, so the weight is 0 in "
            f"{rows}. To keep them, give the class shares as expected=.",
            SamplingBiasWarning,
        )


def of_match(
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
    plan = SummaryPlan({name: column.kind for name, column in ours.columns.items()})
    weighted = summarize(sample.hstack([pl.Series(weight, weights)]), plan, weight)
    error = np.sqrt(np.mean(weights**2) / len(weights) + 1 / theirs.rows)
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
        caller.warn(
            "reference_not_matched",
            f"The weights leave a distance from the reference of {_each(left, '.2f')}. {cause}",
            SamplingBiasWarning,
        )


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
