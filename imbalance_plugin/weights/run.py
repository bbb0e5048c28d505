"""Weigh rows: by their class, or so that a sample matches known shares or a reference."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns import labels
from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed
from imbalance_plugin.lazy import AnyFrame, Frame, batches, deferred, streamed
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.names import known_values
from imbalance_plugin.table.strata import Cursor, Strata
from imbalance_plugin.weights import weight_warnings
from imbalance_plugin.weights.differences import no_shared_features, reference_summary
from imbalance_plugin.weights.fitting import RakedWeights, Raking
from imbalance_plugin.weights.matching import term_for
from imbalance_plugin.weights.request import Margin, WeightRequest
from imbalance_plugin.weights.schemes import Scheme, Weighting


def class_weights(
    frame: AnyFrame, target: str, *, scheme: Scheme, beta: float | None
) -> dict[Any, float]:
    target = labels.label_column(frame.collect_schema(), target)
    weighting = Weighting.checked(scheme, beta)
    strata = Strata.of(frame, [target])
    labelled = _labelled(strata, Caller.find())
    weights = _by_scheme(weighting, strata.counts[labelled])
    return dict(zip(strata.keys.to_series().drop_nulls(), weights.tolist(), strict=True))


def with_weights(frame: Frame, target: str | None, **options: Any) -> Frame:
    schema = frame.collect_schema()
    request = WeightRequest.checked(schema, target, **options)
    if isinstance(frame, pl.LazyFrame):
        result = pl.Schema({**schema, request.name: pl.Float64()})
        return deferred(result, _plan, frame, request, result)
    strata, weights = _fit(frame, request)
    return _weighed(frame, request, Cursor(strata), weights)


@dataclass(frozen=True)
class _ClassWeights:
    by_stratum: Floats
    columns = ()

    def of(self, batch: pl.DataFrame, strata: Ints) -> Floats:
        return self.by_stratum[strata]


def _plan(frame: pl.LazyFrame, request: WeightRequest, schema: pl.Schema) -> pl.LazyFrame:
    strata, weights = _fit(frame, request)

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        needed = {*wanted, *strata.columns, *weights.columns} - {request.name}
        cursor = Cursor(strata)
        for batch in batches(frame, [n for n in schema if n in needed] or schema.names()[:1]):
            yield _weighed(batch, request, cursor, weights)
        cursor.finish()

    return streamed(schema, produce)


def _weighed(
    batch: pl.DataFrame,
    request: WeightRequest,
    cursor: Cursor,
    weights: _ClassWeights | RakedWeights,
) -> pl.DataFrame:
    values = weights.of(batch, cursor.advance(request.with_classes(batch))) if batch.height else ()
    return batch.hstack([pl.Series(request.name, values, pl.Float64, nan_to_null=True)])


def _fit(frame: AnyFrame, request: WeightRequest) -> tuple[Strata, _ClassWeights | RakedWeights]:
    """Count the strata, and fit what gives each row its weight."""
    classified, caller = request.with_classes(frame), request.caller
    columns = dict.fromkeys([request.classes, *(margin.column for margin in request.margins)])
    strata = Strata.of(classified, list(columns))
    labelled = _labelled(strata, caller)
    if unlabelled := int(strata.counts[~labelled].sum()):
        caller.warn(
            "null_labels",
            f"Column {request.target!r} has no label in {counted(unlabelled)}, whose weight is "
            "null. Drop those rows before training.",
        )
        classified = classified.filter(
            known_values(classified.collect_schema(), request.classes).is_not_null()
        )
    if request.reference is not None and labelled.any():
        return strata, _fit_to_reference(classified, request, strata, labelled)
    if request.margins:
        weights, outcome = Raking(strata, labelled, request.margins, request.max_weight).alone()
        weight_warnings.of_outcome(outcome, request.max_weight, caller)
        return strata, weights
    by_class = np.full(len(strata), np.nan)
    by_class[labelled] = _by_scheme(request.weighting, strata.counts[labelled])
    return strata, _ClassWeights(by_class)


def _fit_to_reference(
    rows: AnyFrame, request: WeightRequest, strata: Strata, labelled: Mask
) -> RakedWeights:
    reference, caller, max_weight = request.reference, request.caller, request.max_weight
    assert reference is not None
    theirs = reference_summary(reference, caller)
    margins = [*request.margins, *_class_margin(request, theirs, strata)]
    kinds = reference.plan_like(theirs).kinds
    plan = SummaryPlan({name: kind for name, kind in kinds.items() if name not in strata.columns})
    if not (margins or plan.kinds):
        raise no_shared_features(reference)
    raking = Raking(strata, labelled, margins, max_weight)
    if plan.kinds:
        ours = summarize(rows, plan)
        weight_warnings.of_coverage(ours, theirs, caller)
        terms = [term_for(column, theirs.columns[name]) for name, column in ours.columns.items()]
        sample, match = raking.sample(rows, terms)
        weight_warnings.of_match(match, sample, ours, theirs, max_weight=max_weight, caller=caller)
        weights, outcome = raking.with_features(rows, match)
    else:
        weights, outcome = raking.alone()
    weight_warnings.of_outcome(outcome, max_weight, caller)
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
    weight_warnings.of_classes(target, ours, theirs, request.caller)
    return [Margin("reference", target, {label: theirs.get(label, 0) / total for label in ours})]


def _labelled(strata: Strata, caller: Caller) -> Mask:
    """Tell which strata have a label, once the target has proved to hold classes."""
    target, keys = strata.columns[0], strata.keys.to_series()
    labelled = keys.is_not_null().to_numpy()
    labels.check_classes(target, keys, int(strata.counts[labelled].sum()), caller.warn)
    return labelled


def _by_scheme(weighting: Weighting, counts: Ints) -> Floats:
    size = pl.col("size")
    weights = pl.DataFrame({"size": counts}).select(weighting.of_sizes(size, size > 0))
    return weights.to_series().to_numpy()
