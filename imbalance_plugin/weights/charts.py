"""The chart of how far each feature is from a reference, before and after weighting."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import polars as pl

from imbalance_plugin.charting import altair, chart_data
from imbalance_plugin.frames.features import Features, Kinds
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.weights.differences import DifferenceRequest

if TYPE_CHECKING:
    from altair import LayerChart

_MOST_COLUMNS = 30
_LEAST_AXIS = 0.1  # So that differences by chance do not fill the chart.
_COLORS = {"unweighted": "#c2410c", "weighted": "#1d4ed8"}


def plot_differences(
    frame: AnyFrame,
    reference: object,
    *,
    features: Features | None,
    kinds: Kinds | None,
    weight: str | None,
) -> LayerChart:
    alt = altair()
    request = DifferenceRequest.checked(
        frame, reference, features=features, kinds=kinds, weight=weight
    )
    theirs = request.summary()
    weights = {"unweighted": None} | ({} if weight is None else {"weighted": weight})
    table = pl.concat(
        request.table(frame, theirs, column).with_columns(rows=pl.lit(name))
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
    legend = None if weight is None else alt.Legend(orient="top", title=None)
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
