"""A report as text for a terminal or a log. It is plain ASCII, apart from the user's own words."""

from __future__ import annotations

import itertools
import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import counted, listed, quoted

if TYPE_CHECKING:
    from imbalance_plugin.audit.report.report import Report
    from imbalance_plugin.plugins.check import Finding

_MOST_CLASSES = 12
_MOST_FINDINGS = 5
_BAR = 30

VERDICTS = {
    "differs": "The rows are not like the population. Resampling does not cure that.",
    "consistent": "Any difference from the population is too small to matter.",
    "undetermined": "To tell, it takes enough rows, and expected= or a matching reference=.",
}


def render(report: Report) -> str:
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
    verdict = f"Sampling bias: {report.sampling_bias}. {VERDICTS[report.sampling_bias]}"
    blocks.append([wrapped(verdict, "")])
    for heading, entries in (("Notes", note_lines(report)), ("Skipped", skip_lines(report))):
        blocks.append([f"{heading}:", *(wrapped(e, "  - ") for e in entries)] if entries else [])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def title(report: Report) -> str:
    return "Audit" if report.target is None else f"Audit of {report.target!r}"


def headline(report: Report) -> str:
    size = counted(report.rows)
    if report.classes:
        size += f" in {counted(len(report.classes), 'class')}"
    found = Counter(finding.severity for finding in report.findings)
    parts = [counted(found[severity], severity) for severity in ("error", "warning")]
    return f"{size}; {', '.join(parts)}, {found['info']} for information"


def sections(report: Report) -> list[list[Finding]]:
    """Gather the findings that share a severity and a code."""
    runs = itertools.groupby(report.findings, key=lambda each: (each.severity, each.code))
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
    shown = shown_classes(report, _MOST_CLASSES)
    total, largest = sum(report.classes.values()), max(report.classes.values())
    names = {entry[0]: quoted(entry[0])[:30] for entry in shown if entry}
    name_width, count_width = max(map(len, names.values())), len(f"{largest:,}")
    for entry in shown:
        if entry is None:
            yield f"  ... {len(report.classes) - len(names):,} more"
            continue
        label, count = entry
        bar = "#" * round(_BAR * count / largest) or "."
        share = percent(count / total)
        yield f"  {names[label]:<{name_width}}  {count:>{count_width},}  {share:>7}  {bar}"
