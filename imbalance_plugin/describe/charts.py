"""Draw class shares: overall, by segment, or over time."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

import polars as pl

from imbalance_plugin.charting import altair, chart_data, inert
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.periods import period_name, period_start, validate_time
from imbalance_plugin.columns.roles import grouping, number_column
from imbalance_plugin.columns.row_weights import WeightOption, weight_column
from imbalance_plugin.describe import weighted_sums
from imbalance_plugin.errors import Caller, ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import Names, known_values

if TYPE_CHECKING:
    from altair import FacetChart, LayerChart

# Altair's own default limit on the rows of a chart.
_MOST_MARKS = 5000
# A judgement: with a panel for each class, more than this no longer fit on a couple of screens.
_MOST_PANELS = 12
_WIDTH = 480  # In pixels. It fits a notebook cell, with room for the legend.


def plot(
    frame: AnyFrame,
    target: str,
    *,
    by: Names | None,
    time: str | None,
    every: str | timedelta | float | None,
    weight: WeightOption,
) -> LayerChart | FacetChart:
    schema = frame.collect_schema()
    target = labels.label_column(schema, target)
    segments = grouping(schema, "by", by, target)
    validate_time(schema, time, every, target)
    weights = weight_column(schema, weight, target)
    alt = altair()

    rows = _shares(frame, target, segments, time, every, weights)
    classes = list(dict.fromkeys(row["class"] for row in rows))
    if (segments or time) and len(classes) > _MOST_PANELS:
        raise ImbalanceError(
            f"Column {target!r} has {len(classes):,} classes, and a chart by segment or time has "
            f"room for {_MOST_PANELS}. Filter or merge some."
        )
    # The fields have names of our own, since Vega-Lite reads dots, brackets and colons in one.
    title, target_title = inert(", ".join(segments)), inert(target)
    drawn = "share" if weights is None else "drawn"
    share = {
        "field": drawn,
        "type": "quantitative",
        "title": "share" if weights else "share of rows",
    }
    percent = alt.Axis(format="~%", tickCount=5)
    tooltip = [
        "class:N",
        *(["segment:N"] if segments else []),
        *(["period:N"] if time else []),
        alt.Tooltip("count:Q", format=","),
        alt.Tooltip("share:Q", format=".3~%"),
        *([alt.Tooltip("weighted_share:Q", format=".3~%")] if weights else []),
    ]
    chart = alt.Chart(chart_data(pl.DataFrame(rows))).encode(tooltip=tooltip)
    if weights:
        chart = chart.transform_fold(["share", "weighted_share"], as_=["field", drawn])
        chart = chart.transform_calculate(basis="datum.field == 'share' ? 'by rows' : 'by weight'")
    if time:
        # Vega-Lite nests a condition for each item of a list, and overflows on some hundreds.
        order = alt.EncodingSortField("place", op="min")
        axis = alt.Axis(labelAngle=-40, labelOverlap=True, ticks=False)
        chart = chart.mark_line(point=True).encode(
            x=alt.X("period:O", title=inert(time), sort=order, axis=axis),
            y=alt.Y(**share, axis=percent),
            **({"color": alt.Color("segment:N", title=title)} if segments else {}),
            **({"strokeDash": alt.StrokeDash("basis:N", title=None)} if weights else {}),
        )
        chart = chart.properties(width=_WIDTH, height=140)
    else:
        name = alt.Y("segment:N", title=title) if segments else alt.Y("class:N", title=target_title)
        bars = chart.mark_bar().encode(x=alt.X(**share, axis=percent), y=name.sort(None))
        bars = bars.encode(yOffset="basis:N") if weights else bars
        text = alt.Text(f"{drawn}:Q", format=".3~p")
        figures = bars.mark_text(align="left", dx=4).encode(text=text)
        bars = (
            bars.encode(color=alt.Color("basis:N", title=None).legend(orient="top"))
            if weights
            else bars
        )
        chart = (bars + figures).properties(width=_WIDTH)
    if not segments and not time:
        return cast("LayerChart", chart)
    # A panel and a scale for each class, or the rare ones would lie flat along the axis.
    panels = chart.facet(
        row=alt.Row("class:N", title=target_title, sort=[*map(inert, classes[::-1])])
    )
    return cast("FacetChart", panels.resolve_scale(**{"y" if time else "x": "independent"}))


def _shares(
    frame: AnyFrame,
    target: str,
    by: tuple[str, ...],
    time: str | None,
    every: str | timedelta | float | None,
    weight: str | None,
) -> list[dict[str, Any]]:
    """Give each class's share of each segment and period, zeros included, largest class first."""
    schema = frame.collect_schema()
    keys = {f"by{i}": known_values(schema, name) for i, name in enumerate(by)}
    keys["start"] = period_start(frame, time, every) if time else pl.lit(0)
    weights = pl.lit(1.0) if weight is None else number_column(schema, "weight", weight)
    rows = frame.lazy().select(label=known_values(schema, target), weight=weights, **keys)
    sums = weighted_sums.sums(pl.col("weight"), pl.col("label").is_not_null())
    lines = rows.drop_nulls(["label", "start"]).group_by("label", *keys).agg(count=pl.len(), **sums)
    counts = weighted_sums.checked(lines.collect(), str(weight))
    count = pl.col("count").sum()
    classes = counts.group_by("label").agg(count).sort("count", "label", descending=[True, False])
    labels.check_classes(target, classes["label"], classes["count"], Caller.find(), "count")
    cells = counts.group_by(list(keys)).agg(rows=count, all_weight=pl.col("total").sort().sum())
    cells = cells.sort(list(keys), nulls_last=True)
    if classes.height * cells.height > _MOST_MARKS:
        raise ImbalanceError(
            f"The chart would have {classes.height * cells.height:,} marks, and the limit is "
            f"{_MOST_MARKS:,}. Bin the columns in by=, or pass a longer every=."
        )
    table = (
        classes.select("label")
        .join(cells, how="cross", maintain_order="left_right")
        .join(counts, on=["label", *keys], how="left", nulls_equal=True, maintain_order="left")
        .with_columns(pl.col("count", "total").fill_null(0), place=pl.col("start").rank("dense"))
        .with_columns(weighted_share=(pl.col("total") / pl.col("all_weight")).fill_nan(None))
    )
    return [
        {
            "class": str(row["label"]),
            "segment": ", ".join("null" if row[k] is None else str(row[k]) for k in [*keys][:-1]),
            "period": period_name(row["start"]),
            "place": row["place"],
            "count": row["count"],
            "share": row["count"] / row["rows"],
            **({} if weight is None else {"weighted_share": row["weighted_share"]}),
        }
        for row in table.iter_rows(named=True)
    ]
