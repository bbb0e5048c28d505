"""A segment is more or less common than in the reference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.baselines import level_counts, shares
from imbalance_plugin.audit.breakdown import MOST_LEVELS
from imbalance_plugin.audit.phrases import percent, segment_name
from imbalance_plugin.audit.request import schema_of
from imbalance_plugin.errors import listed
from imbalance_plugin.frames import labels
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class SegmentCoverage(Check):
    needs = ("segments", "reference")
    floors: ClassVar = {"segment_coverage": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        reference, segments = subject.options.reference, subject.options.segments
        assert reference is not None
        if lacking := [name for name in segments if name not in schema_of(reference)]:
            if len(lacking) == len(segments):
                subject.skip(f"The reference lacks {listed(lacking)}.")
            else:
                subject.note(f"left out {listed(lacking)}, which the reference lacks")
        for name in segments:
            if name not in lacking:
                yield from _compare(subject, reference, name)


def _compare(subject: Subject, reference: AnyFrame, name: str) -> Iterator[Finding]:
    floor, group = subject.options.floors["segment_coverage"], subject.options.group
    our_key, their_key = (labels.values(schema_of(f), name) for f in (subject.frame, reference))
    our_counts = level_counts(subject.frame, our_key)
    their_counts = level_counts(reference, their_key)
    levels = list({**their_counts, **our_counts})
    if len(levels) > MOST_LEVELS:
        subject.note(f"compared the {MOST_LEVELS:,} commonest values of {name!r} in each frame")
        levels = list(dict.fromkeys([*[*their_counts][:MOST_LEVELS], *[*our_counts][:MOST_LEVELS]]))
    ours = shares(subject.frame, our_key, group, our_counts, levels)
    theirs = shares(reference, their_key, group, their_counts, levels)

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
            f".imbalance.with_weights({subject.target!r}, margins=...)."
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
