"""What an audit found, as an object, as plain text, as a web page and as JSON."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
import os
import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.audit.report_layout import CLASS_SLICE, REPORT, require_layout
from imbalance_plugin.columns.periods import period_name
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.files import saved
from imbalance_plugin.phrases import percent, segment_name
from imbalance_plugin.plugin_api.check import SEVERITIES, Finding, saved_fields
from imbalance_plugin.profile.json_input import loaded, text_of

if TYPE_CHECKING:
    from jinja2 import Template


Verdict = Literal["differs", "consistent", "undetermined"]

Made = TypeVar("Made", Finding, "Report")

# The version of the JSON format that `to_json` writes.
FORMAT_VERSION = 1

# These keep a printed report to about one screen.
_PRINTED_CLASSES = 12
_MOST_FINDINGS = 5  # The findings that are printed in each section.
_BAR = 30  # The characters in the bar of the largest class.

VERDICTS = {
    "differs": "The rows are not like the population. Resampling does not cure that.",
    "consistent": "In what was compared, any difference is too small to matter.",
    "undetermined": (
        "To test for it, pass the true class shares as expected=, or rows of the population as "
        "reference=."
    ),
}

_DRAWN_CLASSES = 30  # More bars would not fit beside the findings.


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The result of ``audit``. Print it, or show it in a notebook.

    Attributes
    ----------
    target
        The column of labels, or None.
    rows
        The number of rows, including those that have no label.
    classes
        The number of rows in each class, largest first.
    weighted_shares
        If the rows have weights, each class's share of the weight, or else None.
    findings
        What was found, worst first.
    sampling_bias
        Whether the rows resemble ``expected`` and ``reference``. It is ``"differs"`` if a finding
        shows sampling bias, and ``"consistent"`` if the confidence interval of every difference
        lies within its floor. Otherwise it is ``"undetermined"``.
    skipped
        For each check that did not run, the reason.
    notes
        For each check that sampled or left something out, what it did.
    rates
        The rates of the smallest classes by segment and by period, which the page draws.
    shifts
        The shares of the most shifted features beside the reference's, which the page draws too.
    histories
        The past figures of each unusual statistic, and its current figure.
    version, options
        The release that made the report, and the arguments of the call. An argument that is a table
        is recorded without its rows.
    """

    target: str | None
    rows: int
    classes: Mapping[Any, int]
    findings: tuple[Finding, ...]
    sampling_bias: Verdict
    skipped: Mapping[str, str]
    notes: Mapping[str, Sequence[str]]
    rates: tuple[Mapping[str, Any], ...]
    shifts: tuple[Mapping[str, Any], ...] = ()  # Pickles of 0.1.0 need the default.
    # Pickles of 0.1.0 and 0.2.0 need these defaults.
    histories: tuple[Mapping[str, Any], ...] = ()
    version: str | None = dataclasses.field(default=None, compare=False)
    options: Mapping[str, Any] | None = dataclasses.field(default=None, compare=False)
    weighted_shares: Mapping[Any, float] | None = None  # Pickles of up to 0.3.0 need the default.

    @property
    def passed(self) -> bool:
        """Whether no finding is an error, or of a kind that the gate's ``fail_on`` names."""
        return not failures_of(self)

    def to_frame(self) -> pl.DataFrame:
        """Return one row for each finding, with its ``evidence`` as JSON text.

        Examples
        --------
        >>> report = pl.DataFrame({"y": ["ok"] * 60}).imbalance.audit("y")
        >>> report.to_frame().select("code", "severity", "evidence").rows()
        [('single_class', 'error', '{"label": "ok", "count": 60}')]
        """
        schema = {
            "code": pl.String(),
            "severity": pl.Enum(SEVERITIES),
            **dict.fromkeys(["column", "message", "remedy", "evidence"], pl.String()),
            "p_value": pl.Float64(),
            "bias": pl.Boolean(),
            "repeats": pl.String(),
            "slice": pl.String(),
        }
        rows = [
            {**saved_fields(finding), "evidence": json.dumps(jsonable(finding.evidence))}
            for finding in self.findings
        ]
        return pl.DataFrame(rows, schema=schema)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the report as strict JSON text, and write it to ``path`` if one is given.

        Examples
        --------
        >>> import json
        >>> json.loads(pl.DataFrame({"y": [0, 0, 1]}).imbalance.audit("y").to_json())["classes"]
        [{'label': 0, 'count': 2}, {'label': 1, 'count': 1}]
        """
        content = {
            "format_version": FORMAT_VERSION,
            "passed": self.passed,
            **{each.name: getattr(self, each.name) for each in dataclasses.fields(self)},
            "classes": [_saved_class(self, label) for label in self.classes],
            "findings": [saved_fields(finding) for finding in self.findings],
        }
        del content["weighted_shares"]  # Each class has its own, since JSON keys are only text.
        return saved(json.dumps(jsonable(content), indent=2, allow_nan=False), path)

    @classmethod
    def from_json(cls, path_or_text: str | bytes | os.PathLike[str]) -> Report:
        """Load what `to_json` gave, from a file or from the text itself. Dates stay ISO text.

        Raises
        ------
        ImbalanceError
            If the JSON is truncated or damaged, is not a report, is over 64 MB, or has the format
            of a newer release.

        Examples
        --------
        >>> report = pl.DataFrame({"y": [0, 0, 1]}).imbalance.audit("y")
        >>> imb.Report.from_json(report.to_json()) == report
        True
        """
        text = text_of(path_or_text, "report")
        return loaded(text, "report", FORMAT_VERSION, _from_saved)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return the report as one page, and write it to ``path`` if one is given.

        The page has no script, and loads nothing.

        Examples
        --------
        >>> pl.DataFrame({"y": [0, 0, 1]}).imbalance.audit("y").to_html()[:15]
        '<!doctype html>'
        """
        return saved(_as_page(self, whole=True), path)

    def __repr__(self) -> str:
        return _as_text(self)

    def _repr_html_(self) -> str:
        return _as_page(self, whole=False)


def failures_of(report: Report) -> list[Finding]:
    """Return the findings that fail a gate with the report's options."""
    chosen = {"error", *(report.options or {}).get("fail_on", ())}
    return [
        each
        for each in report.findings
        if each.code in chosen or (each.severity in chosen and not each.repeats)
    ]


def _saved_class(report: Report, label: Any) -> dict[str, Any]:
    weighted = {"weighted_share": report.weighted_shares[label]} if report.weighted_shares else {}
    return {"label": label, "count": report.classes[label], **weighted}


def _from_saved(content: dict[str, Any]) -> Report:
    require_layout(content, REPORT, "report")
    require_layout(content.get("options") or {}, {"fail_on?": [str]}, "report.options")
    is_weighted = any("weighted_share" in each for each in content["classes"])
    content["weighted_shares"] = (
        {x["label"]: x["weighted_share"] for x in content["classes"]} if is_weighted else None
    )
    for at, each in enumerate(content["findings"]):
        if each["code"] == "class_slice":
            require_layout(each["evidence"], CLASS_SLICE, f"report.findings[{at}].evidence")
    content["classes"] = {each["label"]: each["count"] for each in content["classes"]}
    content["findings"] = tuple(
        _made(Finding, each | {"rows": None}) for each in content["findings"]
    )
    for name in ("rates", "shifts", "histories"):
        content[name] = tuple(content.get(name, ()))
    return _made(Report, content)


def _made(kind: type[Made], entry: Mapping[str, Any]) -> Made:
    """Build a dataclass, and pass over the keys that a later release has added."""
    names = {each.name for each in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in entry.items() if name in names})


def _as_text(report: Report) -> str:
    width = max(60, min(100, shutil.get_terminal_size((100, 24)).columns))

    def wrapped(words: str, first: str = "  ") -> str:
        return textwrap.fill(
            words,
            width,
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=False,
            break_on_hyphens=False,
        )

    blocks = [[f"{title(report)}: {headline(report)}"], list(_class_lines(report))]
    for findings in sections(report):
        first = findings[0]
        lines = [f"{first.severity.upper()} {first.code}"]
        shown, rest = findings[:_MOST_FINDINGS], findings[_MOST_FINDINGS:]
        for remedy, alike in itertools.groupby(shown, key=lambda each: each.remedy):
            lines += [wrapped(each.message, "  - ") for each in alike]
            lines.append(wrapped(remedy, "    Remedy: "))
        if rest:
            columns = listed(dict.fromkeys(each.column for each in rest if each.column))
            about = f", about {columns}" if columns else ""
            lines.append(wrapped(f"{len(rest):,} more in .findings{about}.", "  + "))
        blocks.append(lines)
    verdict = f"Sampling bias: {report.sampling_bias}. {about_verdict(report)}"
    blocks.append([wrapped(verdict, "")])
    if notes := note_lines(report):
        blocks.append(["Notes:", *(wrapped(note, "  - ") for note in notes)])
    if report.skipped:
        blocks.append(
            [f"Skipped: {counted(len(report.skipped), 'check')}. The reasons are in .skipped."]
        )
    return "\n\n".join("\n".join(block) for block in blocks if block)


def about_verdict(report: Report) -> str:
    """Say what the verdict means, and what it does not cover."""
    options = report.options or {}
    reference = options.get("reference")
    if report.sampling_bias == "undetermined" and (reference or options.get("expected")):
        return "There were too few rows to rule it out, or some columns could not be compared."
    if report.sampling_bias == "consistent" and reference == "Profile":
        return (
            f"{VERDICTS['consistent']} A profile has no rows, so combinations of columns were not "
            "searched."
        )
    return VERDICTS[report.sampling_bias]


def title(report: Report) -> str:
    return "Audit" if report.target is None else f"Audit of {report.target!r}"


def headline(report: Report) -> str:
    size = counted(report.rows)
    if report.classes:
        size += f" in {counted(len(report.classes), 'class')}"
    found = Counter(finding.severity for finding in report.findings if not finding.repeats)
    parts = [counted(found[severity], severity) for severity in ("error", "warning")]
    return f"{size}; {', '.join(parts)}, {found['info']} for information"


def sections(report: Report) -> list[list[Finding]]:
    """Gather the findings that share a severity and a code."""
    shown = (finding for finding in report.findings if not finding.repeats)
    runs = itertools.groupby(shown, key=lambda each: (each.severity, each.code))
    return [list(findings) for _, findings in runs]


def shown_classes(report: Report, most: int) -> list[tuple[object, int] | None]:
    """Return the largest and the smallest classes. ``None`` stands for those between."""
    classes = list(report.classes.items())
    if len(classes) <= most:
        return [*classes]
    return [*classes[: most // 2], None, *classes[-most // 2 :]]


def note_lines(report: Report) -> list[str]:
    return [f"{codes} {note}." for note, codes in _codes_by_text(report.notes).items()]


def skip_lines(report: Report) -> list[str]:
    reasons = {code: [reason] for code, reason in report.skipped.items()}
    return [f"{codes}: {reason}" for reason, codes in _codes_by_text(reasons).items()]


def _codes_by_text(texts: Mapping[str, Sequence[str]]) -> dict[str, str]:
    codes = defaultdict(list)
    for code, entries in texts.items():
        for entry in entries:
            codes[entry].append(code)
    return {entry: ", ".join(names) for entry, names in codes.items()}


def _class_lines(report: Report) -> Iterator[str]:
    if not report.classes:
        return
    shown = shown_classes(report, _PRINTED_CLASSES)
    total, largest = sum(report.classes.values()), max(report.classes.values())
    names = {entry[0]: quoted(entry[0])[:30] for entry in shown if entry}
    name_width, count_width = max(map(len, names.values())), len(f"{largest:,}")
    for entry in shown:
        if entry is None:
            yield f"  ... {len(report.classes) - len(names):,} more"
            continue
        label, count = entry
        bar = "#" * round(_BAR * count / largest) or "."
        share = f"{percent(count / total):>7}"
        if report.weighted_shares:
            share += f"  {percent(report.weighted_shares[label]):>7} by weight"
        yield f"  {names[label]:<{name_width}}  {count:>{count_width},}  {share}  {bar}"


def _as_page(report: Report, *, whole: bool) -> str:
    """Return a ``whole`` document, or the part of it that a notebook can embed."""
    return _template().render(
        report=report,
        whole=whole,
        page_title=title(report),
        headline=headline(report),
        verdict=about_verdict(report),
        classes=shown_classes(report, _DRAWN_CLASSES),
        sections=sections(report),
        slice_charts=_slice_charts(report),
        notes=note_lines(report),
        skipped=skip_lines(report),
    )


def _slice_charts(report: Report) -> list[dict[str, Any]]:
    """Gather the slices of each class, with the ``top`` of a scale that holds their intervals."""
    by_class = defaultdict(list)
    for finding in report.findings:
        if finding.code == "class_slice":
            by_class[finding.evidence["label"]].append(finding)
    return [
        {
            "label": label,
            "findings": findings,
            "overall": (overall := findings[0].evidence["overall_rate"]),
            "top": max(overall, *(each.evidence["rate_interval"][1] for each in findings)),
        }
        for label, findings in by_class.items()
    ]


@functools.cache
def _template() -> Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("imbalance_plugin.audit", "."),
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
        heights=_heights,
        counted=counted,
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


def _heights(chart: Mapping[str, Any]) -> dict[float, float]:
    """Place each figure of a history from the top. One far from the others takes a log scale."""
    points = (*chart["periods"], *chart["usual"], chart["tonight"])
    values = np.array([each["value"] for each in points], float)
    scaled = np.log(values) if 0 < 10 * values.min() < values.max() else values
    parts = (scaled.max() - scaled) / np.ptp(scaled) if np.ptp(scaled) else 0 * scaled + 0.5
    return {
        value: 8 + 84 * part for value, part in zip(values.tolist(), parts.tolist(), strict=True)
    }


def plain(value: Any) -> Any:
    """Replace NumPy and Polars values with Python's own, at any depth."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | pl.Series):
        return [plain(item) for item in value]
    return value


def jsonable(value: Any) -> Any:
    """Turn infinity and NaN into null, dates into ISO text, and other objects into text."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return value if isinstance(value, str | int | None) else str(value)
