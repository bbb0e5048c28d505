"""A segment is more or less common than in the reference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.both_sides import SummaryCheck, our_columns, their_summary
from imbalance_plugin.audit.phrases import percent, segment_name
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.errors import listed
from imbalance_plugin.plugins.check import Finding
from imbalance_plugin.plugins.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import cells

_MOST_LEVELS = 2000


class SegmentCoverage(SummaryCheck):
    """A segment is more or less common than in the reference."""

    needs = ("segments", "profile")
    floors: ClassVar = {"segment_coverage": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        theirs, segments = subject.shared(their_summary).columns, subject.options.segments
        shared = [name for name in segments if name in theirs and theirs[name].levels is not None]
        if lacking := [name for name in segments if name not in shared]:
            if shared:
                subject.note(f"left out {listed(lacking)}, which the reference lacks")
            else:
                subject.skip(f"The reference lacks {listed(lacking)} as a segment.")
        for name, ours in our_columns(subject, dict.fromkeys(shared, "category")).items():
            yield from _compare(subject, ours, theirs[name])


def _compare(subject: Subject, our_column: Column, their_column: Column) -> Iterator[Finding]:
    floor, name = subject.options.floors["segment_coverage"], our_column.name
    table = cells(our_column, their_column)
    levels = table.levels[:_MOST_LEVELS]
    if table.ours[len(levels) :].any() or table.theirs[len(levels) :].any():
        subject.note(f"compared only the {len(levels):,} commonest values of {name!r}")
        subject.compared(False)
    ours, theirs = (
        Share(counts[: len(levels)].astype(int), side.rows, side.clustering.design_effects(levels))
        for counts, side in ((table.ours, our_column), (table.theirs, their_column))
    )

    p_values, ratios = stats.two_share_test(ours, theirs), stats.ratio(ours.value, theirs.value)
    intervals = stats.ratio_interval(ours, theirs)
    subject.tested(p_values)
    subject.compared((stats.fold_change(intervals) < floor).all())
    found = stats.strongest_first(stats.fold_change(ratios), floor, p_values)
    for (at,) in sorted(found, key=lambda at: ours.hits[at] > 0):
        segment, count = levels[at], ours.hits[at]
        yield Finding(
            column=name,
            message=f"Segment {segment_name(segment)} of {name!r} is "
            f"{f'{percent(ours.value[at])} of the rows' if count else 'absent'}, against "
            f"{percent(theirs.value[at])} in the reference.",
            remedy="Collect rows in the right mix, or weight them: "
            f".imbalance.with_weights(reference=..., features={name!r})."
            if count
            else "Collect rows from that segment. No weight can stand in for absent rows.",
            evidence={
                "segment": segment,
                "count": count,
                "share": ours.value[at],
                "reference_share": theirs.value[at],
                "ratio": ratios[at],
                "ratio_interval": intervals[at],
            },
            p_value=p_values[at],
            bias=True,
        )
