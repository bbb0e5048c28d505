"""How far each feature of a frame is from the same feature of a reference."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import polars as pl

from imbalance_plugin.charting import altair, chart_data
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.row_weights import (
    RowWeights,
    WeightOption,
    weight_column,
    weight_in_force,
)
from imbalance_plugin.errors import Caller, ImbalanceError, listed
from imbalance_plugin.lazy import AnyFrame, Frame, deferred, step_name
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import distance, uncovered
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.scan import summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.table import FrameTable

if TYPE_CHECKING:
    from altair import LayerChart

_SCHEMA = pl.Schema({"column": pl.String, "distance": pl.Float64, "uncovered": pl.Float64})

_LARGE_HASHED_SHARE = 0.1  # Hash buckets with fewer of the rows can hide only a small distance.
_MOST_COLUMNS = 30  # As many as fit on a screen.
_LEAST_AXIS = 0.1  # So that differences by chance do not fill the chart.
_COLORS = {"unweighted": "#c2410c", "weighted": "#1d4ed8"}


def differences(
    frame: Frame,
    reference: object,
    *,
    features: Features | None,
    kinds: Kinds | None,
    weight: WeightOption,
) -> Frame:
    request = DifferenceRequest.checked(
        frame, reference, features=features, kinds=kinds, weight=weight
    )
    if isinstance(frame, pl.LazyFrame):
        return deferred(step_name("differences"), _SCHEMA, _plan, frame, request)
    return _plan(frame, request).collect()


@dataclass(frozen=True)
class DifferenceRequest:
    """The options of ``differences``, checked against the two schemas."""

    reference: Reference
    weight: WeightOption
    caller: Caller

    @classmethod
    def checked(
        cls,
        frame: AnyFrame,
        reference: object,
        *,
        features: Features | None,
        kinds: Kinds | None,
        weight: WeightOption,
    ) -> DifferenceRequest:
        schema = frame.collect_schema()
        checked = checked_reference(schema, reference, None, features, kinds, weight)
        if not checked.shared_features:
            raise no_shared_features(checked)
        return cls(checked, weight, Caller.find())

    def summary(self) -> Summary:
        return reference_summary(self.reference, self.caller)

    def weights(self, frame: AnyFrame, population: Summary) -> RowWeights | None:
        """Return the frame's weights. Only a profile's target can reveal class weights."""
        target = population.target if self.reference.matches(str(population.target)) else None
        true_shares = functools.partial(self.reference.class_shares, str(target))
        return weight_in_force(FrameTable(frame), self.weight, target, self.caller, true_shares)

    def table(
        self, frame: AnyFrame, population: Summary, weights: RowWeights | None
    ) -> pl.DataFrame:
        current = summarize(frame, self.reference.plan_like(population, weights))
        pairs = [(column, population.columns[name]) for name, column in current.columns.items()]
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
    weight: WeightOption,
    *,
    needs_named: bool = False,
) -> Reference:
    """Check ``reference=``, and warn of each feature that the two sides cannot be compared in."""
    excluded = [weight_column(schema, weight, target)]
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=excluded
    )
    reference = Reference.checked(
        given, choice, features=features, kinds=kinds, weight=weight, excluded=excluded
    )
    lacking = [name for name in choice.candidates if name not in reference.schema]
    unlike = [n for n in reference.features if n in schema and n not in reference.shared_features]
    reasons = [f"the reference lacks {listed(lacking)}"] if lacking and features is not None else []
    reasons += [f"the reference holds {listed(unlike)} in another type"] if unlike else []
    if reasons and reference.shared_features:
        caller = Caller.find()
        tell = caller.refuse if needs_named and features is not None else caller.warn
        tell(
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
            f"The values of {listed(unlisted)} are too rare in the reference, so their shares "
            "cannot be compared. Merge them into fewer levels, or leave them out of features=.",
        )
    named = [name for name in reference.shared_features if name not in unlisted]
    if reference.frame is None and (rough := [n for n in named if _is_rough(summary.columns[n])]):
        caller.warn(
            "features_left_out",
            f"The profile holds many values of {listed(rough)} only as hash buckets, so most of a "
            "difference between those values stays unseen and unmatched. If they are not people, "
            f"make the profile with kinds={dict.fromkeys(rough, 'category')}, or pass the frame.",
        )
    return summary


def _is_rough(column: Column) -> bool:
    """Return whether a profile knows many of a category's rows only by their hash buckets."""
    return (
        column.levels is not None and sum(column.levels.buckets) > _LARGE_HASHED_SHARE * column.rows
    )


def _is_unlisted(column: Column) -> bool:
    """Return whether every level of a category was too rare to keep, even by its hash bucket."""
    levels = column.levels
    if levels is None or levels.counts or not column.has_values:
        return False
    return not levels.buckets or levels.is_nearly_unique


def _plan(frame: AnyFrame, request: DifferenceRequest) -> pl.LazyFrame:
    population = request.summary()
    return request.table(frame, population, request.weights(frame, population)).lazy()


def plot_differences(
    frame: AnyFrame,
    reference: object,
    *,
    features: Features | None,
    kinds: Kinds | None,
    weight: WeightOption,
) -> LayerChart:
    alt = altair()
    request = DifferenceRequest.checked(
        frame, reference, features=features, kinds=kinds, weight=weight
    )
    population = request.summary()
    in_force = request.weights(frame, population)
    weights = {"unweighted": None} | ({} if in_force is None else {"weighted": in_force})
    table = pl.concat(
        request.table(frame, population, column).with_columns(rows=pl.lit(name))
        for name, column in weights.items()
    )
    largest = pl.col("distance").max().over("column")
    table = table.sort(largest, "column", descending=[True, False], maintain_order=True)
    total = table["column"].n_unique()
    cut = f"The {_MOST_COLUMNS} furthest of {total:,} features" if total > _MOST_COLUMNS else ""

    reach = max(_LEAST_AXIS, *table["distance"].fill_null(0))
    base = alt.Chart(chart_data(table.head(_MOST_COLUMNS * len(weights)))).encode(
        x=alt.X("distance:Q", title="Distance from the reference (0 to 1)").scale(
            domain=[0, reach], nice=True
        ),
        y=alt.Y("column:N", sort=None, title=None).axis(labelLimit=240, grid=True),
    )
    colors = alt.Scale(domain=list(weights), range=[_COLORS[name] for name in weights])
    legend = None if in_force is None else alt.Legend(orient="top", title=None)
    points = base.mark_point(size=70, filled=True, opacity=1).encode(
        color=alt.Color("rows:N", scale=colors, legend=legend),
        shape=alt.Shape("rows:N", scale=alt.Scale(domain=list(weights)), legend=legend),
        tooltip=[
            "column:N",
            "rows:N",
            alt.Tooltip("distance:Q", format=".3f"),
            alt.Tooltip("uncovered:Q", format=".1%"),
        ],
    )
    links = base.mark_line(color="#9ca3af", orient="vertical").encode(detail="column:N")
    return cast("LayerChart", alt.layer(links, points).properties(width=400, title=cut))
