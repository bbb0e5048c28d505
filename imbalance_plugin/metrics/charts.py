"""Charts of predictions and scores. The user's text is only ever data or a title."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import polars as pl

from imbalance_plugin.charting import altair, chart_data
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.columns import collected
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.measures import confusion
from imbalance_plugin.metrics.predictions import Predictions
from imbalance_plugin.metrics.thresholds import operating_points

if TYPE_CHECKING:
    from altair import LayerChart

_MOST_CLASSES = 50
_RECALL_STEPS = 500


def plot_confusion(
    frame: AnyFrame, target: str, prediction: str, *, weight: str | None
) -> LayerChart:
    alt = altair()
    cells = collected(confusion(frame.lazy(), target, prediction, weight=weight, by=None))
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
        x=alt.X("predicted:N", sort=None, title=f"Predicted ({prediction})"),
        y=alt.Y("actual:N", sort=None, title=f"Actual ({target})"),
        tooltip=["actual:N", "predicted:N", "count:Q", alt.Tooltip("share:Q", format=".1%")],
    )
    shade = alt.Color("share:Q", title="Share of actual").scale(domain=[0, 1], scheme="blues")
    numbers = grid.mark_text().encode(
        text=alt.Text("count:Q", format=",.0f" if weight is None else ",.4~r"),
        color=alt.condition("datum.share > 0.5", alt.value("white"), alt.value("black")),
    )
    side = alt.Step(70 if len(classes) < 8 else 40)
    chart = grid.mark_rect().encode(color=shade.legend(format="%")) + numbers
    return cast("LayerChart", chart.properties(width=side, height=side))


def plot_precision_recall(
    frame: AnyFrame, target: str, score: str, *, positive: Any, weight: str | None
) -> LayerChart:
    alt = altair()
    predictions = Predictions.checked(frame, target, score=score, positive=positive, weight=weight)
    points = operating_points(frame, predictions)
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
    title = alt.Title(f"{score} against {target}", subtitle=subtitle)
    return cast("LayerChart", chart.properties(title=title, width=360, height=300))
