"""Charts of predictions, scores and comparisons. The user's text is only ever data or a title."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import polars as pl

from imbalance_plugin.describe.charts import altair
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.columns import collected
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.model.metrics import confusion
from imbalance_plugin.model.outcomes import Outcomes
from imbalance_plugin.model.threshold import operating_points

if TYPE_CHECKING:
    from altair import LayerChart

_MOST_CLASSES = 50
_RECALL_STEPS = 500
_VERDICTS = {"better": "#1b7837", "unclear": "#808080", "worse": "#c2410c"}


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
    grid = alt.Chart(_data(cells)).encode(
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
    outcomes = Outcomes.checked(frame, target, score=score, positive=positive, weight=weight)
    points = operating_points(frame, outcomes)
    recall, guessing = pl.col("recall"), points["precision"][-1]
    area = points.select(((recall - recall.shift(fill_value=0)) * pl.col("precision")).sum()).item()
    step = (recall * _RECALL_STEPS).ceil()
    points = points.filter(step.is_first_distinct() | step.is_last_distinct()).select(
        "recall", "precision", threshold=pl.when(pl.col("score").is_finite()).then("score")
    )
    points = pl.concat([points.head(1).with_columns(recall=0.0), points]).with_row_index("order")
    precision = alt.Y("precision:Q", title="Precision").scale(domain=[0, 1])
    curve = alt.Chart(_data(points)).encode(
        x=alt.X("recall:Q", title="Recall").scale(domain=[0, 1]),
        y=precision,
        order="order:Q",
        tooltip=[alt.Tooltip(f"{name}:Q", format=".3~g") for name in points.columns[1:]],
    )
    floor = alt.Chart(_data(pl.DataFrame({"precision": [guessing]}))).encode(y=precision)
    chart = alt.layer(
        floor.mark_rule(strokeDash=[4, 4], color="gray"),
        curve.mark_line(interpolate="step-before"),
        curve.mark_circle(opacity=0, size=80),
    )
    subtitle = f"Average precision {area:.3f}; guessing (dashed) gives {guessing:.3f}"
    title = alt.Title(f"{score} against {target}", subtitle=subtitle)
    return cast("LayerChart", chart.properties(title=title, width=360, height=300))


def plot_gains(table: pl.DataFrame, metric: str) -> LayerChart:
    alt = altair()
    better, worse = pl.col("gain_low") > 0, pl.col("gain_high") < 0
    gains = (
        table.drop_nulls("gain")
        .sort("gain", descending=True)
        .select(
            "against",
            "gain",
            "gain_low",
            "gain_high",
            candidate=pl.concat_str("model", "remedy", separator=" / "),
            verdict=pl.when(better)
            .then(pl.lit("better"))
            .when(worse)
            .then(pl.lit("worse"))
            .otherwise(pl.lit("unclear")),
        )
    )
    colors = alt.Scale(domain=list(_VERDICTS), range=list(_VERDICTS.values()))
    rows = alt.Chart(_data(gains)).encode(
        y=alt.Y("candidate:N", sort=None, title=None).axis(labelLimit=320),
        color=alt.Color("verdict:N", scale=colors, title=None),
        tooltip=["candidate:N", "against:N", alt.Tooltip("gain:Q", format="+.3f")],
    )
    title = f"Gain in {metric} over doing nothing"
    chart = alt.layer(
        alt.Chart(_data(pl.DataFrame({"gain": [0]})))
        .mark_rule()
        .encode(x=alt.X("gain:Q", title=title)),
        rows.mark_rule(size=2).encode(x=alt.X("gain_low:Q", title=title), x2="gain_high:Q"),
        rows.mark_circle(size=70, opacity=1).encode(x=alt.X("gain:Q", title=title)),
    )
    return cast("LayerChart", chart.properties(width=400))


def _data(table: pl.DataFrame) -> Any:
    return altair().Data(values=table.to_dicts())
