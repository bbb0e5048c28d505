"""Charts of predictions and scores. The user's text is only ever data or a title."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import polars as pl

from imbalance_plugin.charting import altair, chart_data, inert
from imbalance_plugin.columns.row_weights import WeightOption
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.calibration import calibration
from imbalance_plugin.metrics.curve import scored_rows
from imbalance_plugin.metrics.measures import confusion
from imbalance_plugin.metrics.predictions import Predictions
from imbalance_plugin.metrics.thresholds import operating_points
from imbalance_plugin.table.names import collected

if TYPE_CHECKING:
    from altair import LayerChart

_MOST_CLASSES = 50  # At 40 pixels for each, a larger matrix fits on no screen.
_RECALL_STEPS = 500  # About one for each pixel of the chart's width.
_MOST_GROUPS = 10  # The default palette has this many colors.
# The ticks of a square-root axis, which are closer together among the small probabilities.
_TICKS = (0, 0.001, 0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1)


def plot_confusion(
    frame: AnyFrame, target: str, prediction: str, *, weight: WeightOption
) -> LayerChart:
    alt = altair()
    cells = collected(confusion(cast(Any, frame), target, prediction, weight=weight, by=None))
    cells = cells.cast({"actual": pl.String, "predicted": pl.String}).with_columns(
        share=(pl.col("count") / pl.col("count").sum().over("actual")).fill_nan(0)
    )
    classes = cells["actual"].unique(maintain_order=True).to_list()
    if len(classes) > _MOST_CLASSES:
        raise ImbalanceError(
            f"The chart would show {len(classes):,} classes, and the limit is {_MOST_CLASSES}. "
            "Use class_report, or filter the rows first."
        )
    grid = alt.Chart(chart_data(cells)).encode(
        x=alt.X("predicted:N", sort=None, title=inert(f"Predicted ({prediction})")),
        y=alt.Y("actual:N", sort=None, title=inert(f"Actual ({target})")),
        tooltip=["actual:N", "predicted:N", "count:Q", alt.Tooltip("share:Q", format=".1%")],
    )
    shade = alt.Color("share:Q", title="Share of actual").scale(domain=[0, 1], scheme="blues")
    numbers = grid.mark_text().encode(
        text=alt.Text("count:Q", format=",.0f" if cells["count"].dtype.is_integer() else ",.4~r"),
        color=alt.condition("datum.share > 0.5", alt.value("white"), alt.value("black")),
    )
    side = alt.Step(70 if len(classes) < 8 else 40)
    chart = grid.mark_rect().encode(color=shade.legend(format="%")) + numbers
    return cast("LayerChart", chart.properties(width=side, height=side))


def plot_precision_recall(
    frame: AnyFrame, target: str, score: str, *, positive: Any, weight: WeightOption
) -> LayerChart:
    alt = altair()
    predictions = Predictions.checked(frame, target, score=score, positive=positive, weight=weight)
    points = operating_points(scored_rows(frame, predictions.ready(frame)), predictions)
    recall, guessing = pl.col("recall"), points["precision"][-1]
    area = points.select(((recall - recall.shift(fill_value=0)) * pl.col("precision")).sum()).item()
    step = (recall * _RECALL_STEPS).ceil()
    points = points.filter(step.is_first_distinct() | step.is_last_distinct()).select(
        "recall", "precision", threshold=pl.when(pl.col("score").is_finite()).then("score")
    )
    points = pl.concat([points.head(1).with_columns(recall=0.0), points]).with_row_index("order")
    precision = alt.Y("precision:Q", title="Precision").scale(domain=[0, 1])
    curve = alt.Chart(chart_data(points)).encode(
        x=alt.X("recall:Q", title="Recall").scale(domain=[0, 1]),
        y=precision,
        order="order:Q",
        tooltip=[alt.Tooltip(f"{name}:Q", format=".3~g") for name in points.columns[1:]],
    )
    floor = alt.Chart(chart_data(pl.DataFrame({"precision": [guessing]}))).encode(y=precision)
    chart = alt.layer(
        floor.mark_rule(strokeDash=[4, 4], color="gray"),
        curve.mark_line(interpolate="step-before"),
        curve.mark_circle(opacity=0, size=80),
    )
    subtitle = f"Average precision {area:.3f}; guessing (dashed) gives {guessing:.3f}"
    title = alt.Title(inert(f"{score} against {target}"), subtitle=subtitle)
    return cast("LayerChart", chart.properties(title=title, width=360, height=300))


def plot_calibration(frame: AnyFrame, target: str, score: str, **options: Any) -> LayerChart:
    alt = altair()
    table = collected(calibration(cast(Any, frame), target, score, **options))
    groups = table.columns[: table.columns.index("count")]
    bins = table[:, len(groups) :]
    figures = [alt.Tooltip(f"{name}:Q", format=".2%") for name in bins.columns[1:]]
    color = alt.Undefined
    if groups:
        color = alt.Color("group:N", sort=None, title=inert(", ".join(groups)))
        bins = bins.with_columns(group=_group_names(table[:, : len(groups)]))
    bins = bins.filter(pl.col("predicted").is_finite())

    # Square-root axes spread out the small chances, where most rows of a rare class's model lie.
    are_chances = bins["predicted"].is_between(0, 1).all()
    highest = cast(float, bins.select(pl.max_horizontal("predicted", "observed_high").max()).item())
    top = next((tick for tick in _TICKS[1:] if tick >= (highest or 1)), 1)
    ticks = [tick for tick in _TICKS if tick == 0 or top / 100 <= tick <= top]
    scale = alt.Scale(type="sqrt", domain=[0, top])
    axis = alt.Axis(values=ticks, format=".1~%", labelOverlap="greedy", labelFlush=False)
    x = alt.X("predicted:Q", title="Mean score")
    upward = {"title": "Observed share of positives", "scale": scale, "axis": axis}
    y = alt.Y("observed:Q", **upward)
    if are_chances:
        x = alt.X("predicted:Q", title="Predicted probability", scale=scale, axis=axis)
    points = alt.Chart(chart_data(bins)).encode(x=x, y=y, color=color)
    layers = [
        points.mark_rule(opacity=0.6).encode(
            y=alt.Y("observed_low:Q", **upward), y2="observed_high:Q"
        ),
        points.mark_line(),
        points.mark_circle(size=45, opacity=1).encode(tooltip=["count:Q", *figures]),
    ]
    subtitle = "Bars are 95% intervals"
    if are_chances:
        ends = chart_data(pl.DataFrame({"predicted": [0.0, top], "observed": [0.0, top]}))
        layers.insert(0, alt.Chart(ends).mark_line(strokeDash=[4, 4], color="gray").encode(x, y))
        subtitle += "; true probabilities lie on the dashed line"
    title = alt.Title(inert(f"{score} against {target}"), subtitle=subtitle)
    return cast("LayerChart", alt.layer(*layers).properties(title=title, width=340, height=340))


def _group_names(keys: pl.DataFrame) -> pl.Series:
    names = pl.Series([", ".join(map(str, row)) for row in keys.iter_rows()], dtype=pl.String)
    if names.n_unique() > _MOST_GROUPS:
        raise ImbalanceError(
            f"The chart would show {names.n_unique():,} groups, and the limit is {_MOST_GROUPS}. "
            "Use calibration, or filter the rows first."
        )
    return names
