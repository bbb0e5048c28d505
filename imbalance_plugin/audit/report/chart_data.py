"""What a report carries for its charts: rates by segment and period, and shifted features."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from imbalance_plugin.audit.both_sides import feature_pairs
from imbalance_plugin.audit.breakdown import Breakdown, by_period, by_segment, rates
from imbalance_plugin.audit.report.shift_bars import shift_bars
from imbalance_plugin.plugins.check import Finding
from imbalance_plugin.plugins.subject import Subject

_MOST_SEGMENTS = 20
_MOST_CLASSES = 4
_MOST_SHIFTS = 6


def counts_for_charts(subject: Subject, ran: Container[str] | None) -> dict[str, Any]:
    """Return a report's ``classes`` and ``rates``, from what the checks that ``ran`` counted."""
    if ran is None:
        return {"classes": {}, "rates": ()}
    options, found = subject.options, []
    if "segment_label_rate" in ran:
        for name in options.segments:
            table = subject.shared(by_segment, name)
            found += _rates(subject, "segment", name, table, _MOST_SEGMENTS)
    if "label_drift" in ran and options.time is not None:
        found += _rates(subject, "period", options.time, subject.shared(by_period), None)
    return {"classes": subject.counts, "rates": tuple(found)}


def shifts_for_charts(subject: Subject, findings: Iterable[Finding]) -> tuple[dict[str, Any], ...]:
    """Return a report's ``shifts``: the most shifted features, beside the reference."""
    shifted = [finding for finding in findings if finding.code == "covariate_shift"]
    return tuple(
        {
            "column": finding.column,
            "distance": finding.evidence["distance"],
            "bars": shift_bars(*subject.shared(feature_pairs)[str(finding.column)]),
        }
        for finding in shifted[:_MOST_SHIFTS]
    )


def _rates(
    subject: Subject, kind: str, name: str, table: Breakdown, most: int | None
) -> list[dict[str, Any]]:
    """Give the rate in each level for the smallest classes. The largest is what they leave."""
    if not table.levels:
        return []
    shares = rates(subject, table.counts[:most], table.group_sizes[:most])
    intervals = shares.interval()
    return [
        {
            "kind": kind,
            "column": name,
            "label": label,
            "overall": float(table.totals[code] / table.totals.sum()),
            "levels_left_out": table.left_out + len(table.levels[most:]) if most else 0,
            "levels": [
                {
                    "value": level,
                    "rows": int(shares.rows[line, 0]),
                    "count": int(table.counts[line, code]),
                    "interval": intervals[line, code].tolist(),
                }
                for line, level in enumerate(table.levels[:most])
            ],
        }
        for code, label in list(enumerate(subject.counts))[1:][-_MOST_CLASSES:]
    ]
