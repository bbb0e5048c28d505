"""How far each feature of a frame is from the same feature of a reference."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import existing
from imbalance_plugin.frames.features import FeatureChoice, Features, Kinds
from imbalance_plugin.lazy import AnyFrame, Frame, deferred
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import distance, uncovered
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.scan import summarize
from imbalance_plugin.profile.summary import Summary

_SCHEMA = pl.Schema({"column": pl.String, "distance": pl.Float64, "uncovered": pl.Float64})


def differences(
    frame: Frame,
    reference: object,
    *,
    features: Features | None,
    kinds: Kinds | None,
    weight: str | None,
) -> Frame:
    request = DifferenceRequest.checked(
        frame, reference, features=features, kinds=kinds, weight=weight
    )
    if isinstance(frame, pl.LazyFrame):
        return deferred(_SCHEMA, _plan, frame, request, weight)
    return request.table(frame, request.summary(), weight)


@dataclass(frozen=True)
class DifferenceRequest:
    """The options of ``differences``, checked against the two schemas."""

    reference: Reference
    caller: Caller

    @classmethod
    def checked(
        cls,
        frame: AnyFrame,
        reference: object,
        *,
        features: Features | None,
        kinds: Kinds | None,
        weight: str | None,
    ) -> DifferenceRequest:
        schema = frame.collect_schema()
        if weight is not None and not schema[existing(schema, "weight", weight)].is_numeric():
            raise ImbalanceError(f"weight: column {weight!r} is {schema[weight]}, not a number.")
        excluded = [] if weight is None else [weight]
        checked = checked_reference(schema, reference, None, features, kinds, excluded)
        if not checked.shared_features:
            raise no_shared_features(checked)
        return cls(checked, Caller.find())

    def summary(self) -> Summary:
        return reference_summary(self.reference, self.caller)

    def table(self, frame: AnyFrame, theirs: Summary, weight: str | None) -> pl.DataFrame:
        if weight is not None:
            _require_usable(frame, weight)
        ours = summarize(frame, self.reference.plan_like(theirs), weight)
        pairs = [(column, theirs.columns[name]) for name, column in ours.columns.items()]
        rows = [
            (a.name, None, None) if _is_unlisted(b) else (a.name, distance(a, b), uncovered(a, b))
            for a, b in pairs
        ]
        table = pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)
        return table.sort("distance", descending=True, nulls_last=True, maintain_order=True)


def checked_reference(
    schema: pl.Schema,
    given: object,
    target: str | None,
    features: Features | None,
    kinds: Kinds | None,
    excluded: list[str],
) -> Reference:
    """Check ``reference=``, and warn of each feature that the two sides cannot be compared in."""
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=excluded
    )
    reference = Reference.checked(given, choice, features=features, kinds=kinds, excluded=excluded)
    lacking = [name for name in choice.candidates if name not in reference.schema]
    unlike = [n for n in reference.features if n in schema and n not in reference.shared_features]
    reasons = [f"the reference lacks {listed(lacking)}"] if lacking and features is not None else []
    reasons += [f"the reference holds {listed(unlike)} in another type"] if unlike else []
    if reasons and reference.shared_features:
        Caller.find().warn(
            "features_left_out",
            f"Some features are left out, because {' and '.join(reasons)}. Give both sides the "
            "same names and types.",
        )
    return reference


def no_shared_features(reference: Reference) -> ImbalanceError:
    return ImbalanceError(
        "The frame and the reference share no feature of the same name and type. The frame has "
        f"{listed(reference.choice.candidates) or 'none'}, and the reference "
        f"{listed(reference.schema)}. Rename or cast columns, or name them in features=."
    )


def reference_summary(reference: Reference, caller: Caller) -> Summary:
    summary = reference.summary()
    if not summary.rows:
        raise ImbalanceError("reference= has no rows. Look for a filter or join that emptied it.")
    if unlisted := [n for n in reference.shared_features if _is_unlisted(summary.columns[n])]:
        caller.warn(
            "features_left_out",
            f"The values of {listed(unlisted)} hardly repeat in the reference, so their shares "
            "cannot be compared. Merge them into fewer levels, or leave them out of features=.",
        )
    return summary


def _is_unlisted(column: Column) -> bool:
    return column.levels is not None and column.has_values and not column.levels.counts


def _plan(frame: pl.LazyFrame, request: DifferenceRequest, weight: str | None) -> pl.LazyFrame:
    return request.table(frame, request.summary(), weight).lazy()


def _require_usable(frame: AnyFrame, weight: str) -> None:
    """Null is allowed, since `with_weights` gives it to a row without a label."""
    values = labels.values(frame.collect_schema(), weight).cast(pl.Float64)
    if bad := frame.lazy().select(((values < 0) | values.is_infinite()).sum()).collect().item():
        raise ImbalanceError(
            f"weight: column {weight!r} is negative or infinite in {counted(bad)}. Give those rows "
            "a weight of 0 or more."
        )
