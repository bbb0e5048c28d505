"""Put departures from a history into words and charts, with one finding for each column."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.audit.baselines import history_of, their_summary
from imbalance_plugin.audit.departures import Departure, departures
from imbalance_plugin.audit.phrases import WITHHELD, multiple, percent
from imbalance_plugin.columns.privacy import on_grid
from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.history import PAIRS, SHARES
from imbalance_plugin.profile.profile import shown_value

ACCEPT = (
    "If the change is real, let these rows pass once with fail_on=[], and add their profile to the "
    "baseline."
)

_REMEDY = f"Look for a change in the source, or in a step before this one. {ACCEPT}"
_QUANTILES = {
    0.05: "5th percentile",
    0.25: "lower quartile",
    0.5: "median",
    0.75: "upper quartile",
    0.95: "95th percentile",
}


def unusual(subject: Subject, code: str) -> Iterator[Finding]:
    """Yield what a history finds under this code: the plainest departure of each column."""
    by_column = defaultdict(list)
    for each in with_code(subject, code):
        by_column[each.statistic.column].append(each)
    for found in sorted(by_column.values(), key=lambda own: min(map(_plainest_first, own))):
        yield finding_of(subject, code, sorted(found, key=_plainest_first))


def with_code(subject: Subject, code: str) -> list[Departure]:
    """Return the departures of one check. A floor counts where the user has raised it."""
    found = [each for each in subject.shared(departures) if _code(subject, each) == code]
    if subject.shared(history_of) is not None:
        subject.compared(not found)
    if (floor := subject.given_floors.get(code)) is None:
        return found
    if floor <= 1 or code not in ("prevalence_mismatch", "segment_coverage"):
        return [each for each in found if each.effect >= floor]
    return [x for x in found if max(x.figure, x.center) >= floor * min(x.figure, x.center)]


def _code(subject: Subject, departure: Departure) -> str:
    topic, name, _ = departure.statistic
    theirs = subject.shared(their_summary)
    if topic in PAIRS:
        return "dependence_shift"
    if topic == "class_mean":
        return "class_shift"
    if name == theirs.target:
        codes = {"nulls": "null_labels", "unlisted": "unexpected_class"}
        return codes.get(topic, "prevalence_mismatch" if departure.figure else "missing_class")
    if name in theirs.identifiers:
        return "broken_key"
    return "segment_coverage" if name in subject.options.segments else "covariate_shift"


def is_other_unit(ratio: float) -> bool:
    return max(ratio, 1 / ratio) > 1.5


def _is_gone(departure: Departure) -> bool:
    return departure.statistic.topic == "level" and not departure.figure


def _plainest_first(departure: Departure) -> tuple[int, float]:
    topic = departure.statistic.topic
    if _is_gone(departure):
        return 4, -departure.center
    if topic == "size" and is_other_unit(departure.figure / departure.center):
        return 1, -departure.excess
    # Two levels mirror each other, and the smaller one tells it better.
    excess = departure.excess * (1 - (topic == "level") * departure.center / 100)
    return {"constant": 0, "nulls": 2, "unlisted": 3, "hour": 3}.get(topic, 5), -excess


def finding_of(
    subject: Subject, code: str, found: Sequence[Departure], column: str | None = None
) -> Finding:
    """Word the first of some departures that have one cause."""
    first, history = found[0], subject.shared(history_of)
    column = column or first.statistic.column
    title, words, show, evidence = _described(subject, first)
    low, high = show(first.low), show(first.high)
    sentence = f"{words}, where {low if low == high else f'{low} to {high}'} is usual"
    if first.statistic.topic == "constant":
        sentence = words
    if math.isfinite(first.start) and history is not None:
        evidence["period"] = history.clock.name(first.start)
        sentence = f"For {evidence['period']}, {sentence[0].lower()}{sentence[1:]}"
    sentences = [f"{sentence}."]
    if gone := [x for x in found if _is_gone(x) and x.start == first.start]:
        evidence["lost_share"] = sum(each.center for each in gone)
        if len(gone) > 1 and _is_gone(first):
            sentences.append(f"{counted(len(gone) - 1, 'other value')} did not come either.")
    if first.statistic.topic == "size":
        evidence["ratio"] = first.figure / first.center
        sentences.append(f"That is {multiple(evidence['ratio'])} the usual.")
    if others := len({each.start for each in found if math.isfinite(each.start)} - {first.start}):
        sentences.append(f"It is unusual in {counted(others, 'more period')} too.")
    rounded = [_rounded(first, each) for each in (first.figure, first.low, first.high)]
    subject.log.histories[column] = lambda: chart(
        subject, title, first.past, first.start, rounded[0], rounded[1:], show
    )
    return Finding(
        severity="error",
        column=column,
        message=" ".join(sentences),
        remedy=_REMEDY,
        evidence={"statistic": first.statistic.topic, "figure": rounded[0], "usual": rounded[1:]}
        | evidence,
        bias=code not in ("broken_key", "null_labels"),
    )


def _rounded(departure: Departure, figure: float) -> float:
    """Keep the digits that tell a figure from the usual. It is then no row's exact value."""
    if departure.statistic.topic in SHARES:
        return float(figure)
    gap = abs(departure.figure - departure.center)
    return on_grid(float(figure), min(gap / 20, abs(figure) / 100) or gap / 20)


def _described(
    subject: Subject, departure: Departure
) -> tuple[str, str, Callable[[float], str], dict[str, Any]]:
    """Return a chart's title, tonight's clause, how to write a figure, and further evidence."""
    topic, name, detail = departure.statistic
    theirs, figure = subject.shared(their_summary), departure.figure
    column = theirs.columns.get(name)

    def amount(value: float) -> str:
        dtype = column.dtype if column and topic != "size" else pl.Float64()
        return shown_value(_rounded(departure, value), dtype)

    def level(value: Any) -> tuple[str, dict[str, Any]]:
        assert column is not None
        is_named = name in (theirs.target, *subject.options.segments) or theirs.is_withheld
        if is_named or column.as_kind("category").may_name([value])[0]:
            return quoted(value), {"label" if name == theirs.target else "value": value}
        return WITHHELD, {}

    evidence: dict[str, Any] = {}
    show: Callable[[float], str] = percent
    if topic in SHARES and topic != "constant":
        state = {
            "nulls": "is null",
            "zeros": "is 0",
            "repeats": "repeats another row's value",
            "unlisted": "has a new or rare value",
        }.get(topic)
        if state is None:
            spelled, evidence = level(detail)
            state = f"is {spelled}"
        rows = f"{percent(figure)} of the rows" if figure else "no row"
        title = f"The share of rows in which {name!r} {state}"
        return title, f"Column {name!r} {state} in {rows}", show, evidence
    if topic == "constant":
        title = f"Whether {name!r} has only one value"
        return title, f"Column {name!r} has only one value, and it usually varies", show, evidence
    if topic in PAIRS:
        what = f"{topic} of {name!r} and {detail!r}"
        show, evidence = "{:.2f}".format, {"columns": [name, detail]}
    elif topic == "class_mean":
        label, value = detail
        spelled, evidence = ("", {}) if value is None else level(value)
        what = f"share of {spelled} in" if spelled else "mean of"
        what = f"{what} {name!r} within class {quoted(label)}"
        show, evidence = percent if spelled else amount, evidence | {"label": label}
    elif topic == "bucket":
        what, show = f"distance of the values of {name!r} from their usual mix", "{:.2f}".format
    elif topic == "hour":
        what, show = f"average time of day of {name!r}", _clock_time
    elif topic == "focus":
        what, show = f"bunching of {name!r} within the day, from 0 to 1,", "{:.2f}".format
    else:
        what, show = f"{_QUANTILES.get(detail, 'typical size')} of {name!r}", amount
    return f"The {what}".rstrip(","), f"The {what} is {show(figure)}", show, evidence


def _clock_time(hours: float) -> str:
    minutes = round(hours * 60) % (24 * 60)
    return f"{minutes // 60:02}:{minutes % 60:02}"


def chart(
    subject: Subject,
    title: str,
    past: Any,
    start: float,
    figure: float,
    usual: Sequence[float],
    show: Callable[[float], str],
) -> dict[str, Any]:
    """Give the page a statistic's past ``periods``, its ``usual`` range, and ``tonight``."""
    history = subject.shared(history_of)
    assert history is not None

    def point(start: float, value: float) -> dict[str, Any]:
        name = history.clock.name(start) if math.isfinite(start) else "these rows"
        return {"period": name, "value": float(value), "text": show(value)}

    known = np.flatnonzero(np.isfinite(past))
    return {
        "title": title,
        "periods": [point(history.starts[at], past[at]) for at in known],
        "tonight": point(start, figure),
        "usual": [{"value": float(each), "text": show(each)} for each in usual],
    }
