"""A report as one HTML page. Jinja escapes every value, and the charts are plain elements."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from imbalance_plugin.audit.phrases import percent, segment_name
from imbalance_plugin.audit.report import text
from imbalance_plugin.errors import quoted
from imbalance_plugin.frames.periods import period_name

if TYPE_CHECKING:
    from jinja2 import Template

    from imbalance_plugin.audit.report.report import Report

_MOST_CLASSES = 30


def render(report: Report, *, whole: bool) -> str:
    """Return a ``whole`` document, or the part of it that a notebook can embed."""
    return _template().render(
        report=report,
        whole=whole,
        page_title=text.title(report),
        headline=text.headline(report),
        verdict=text.VERDICTS[report.sampling_bias],
        classes=text.shown_classes(report, _MOST_CLASSES),
        sections=text.sections(report),
        remarks={"Notes": text.note_lines(report), "Skipped": text.skip_lines(report)},
    )


@functools.cache
def _template() -> Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("imbalance_plugin.audit.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent,
        quoted=quoted,
        period_name=period_name,
        segment_name=segment_name,
        number=_number,
        scale_top=_scale_top,
        part_of=lambda part, whole: f"{100 * part / whole:.2f}%",
    )
    return environment.get_template("page.html")


def _number(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_number, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else segment_name(value)


def _scale_top(chart: Mapping[str, Any]) -> float:
    """Leave room for the intervals, unless that of a tiny segment would flatten every bar."""
    levels = chart["levels"]
    highest = max(chart["overall"], *(level["count"] / level["rows"] for level in levels))
    return float(min(max(level["interval"][1] for level in levels), 1.5 * highest) or 1)
