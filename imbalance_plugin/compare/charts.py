"""The chart of a comparison."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import polars as pl

from imbalance_plugin.charting import altair, chart_data

if TYPE_CHECKING:
    from altair import LayerChart

_VERDICTS = {"better": "#1b7837", "unclear": "#808080", "worse": "#c2410c"}
_METRIC_NAMES = {"roc_auc": "ROC AUC", "f1": "F1", "brier": "Brier score"}


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("_", " "))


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
    rows = alt.Chart(chart_data(gains)).encode(
        y=alt.Y("candidate:N", sort=None, title=None).axis(labelLimit=320),
        color=alt.Color("verdict:N", scale=colors, title=None),
        tooltip=["candidate:N", "against:N", alt.Tooltip("gain:Q", format="+.3f")],
    )
    title = f"Gain in {metric_name(metric)} over doing nothing, with 95% intervals"
    chart = alt.layer(
        alt.Chart(chart_data(pl.DataFrame({"gain": [0]})))
        .mark_rule()
        .encode(x=alt.X("gain:Q", title=title)),
        rows.mark_rule(size=2).encode(x=alt.X("gain_low:Q", title=title), x2="gain_high:Q"),
        rows.mark_circle(size=70, opacity=1).encode(x=alt.X("gain:Q", title=title)),
    )
    return cast("LayerChart", chart.properties(width=400))
