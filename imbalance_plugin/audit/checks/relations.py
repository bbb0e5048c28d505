"""Checks of two columns at once: their association, and a feature's mean within a class."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import Any, ClassVar

from imbalance_plugin.audit.judgement import finding_of, violation_findings, violations_of
from imbalance_plugin.audit.reference import (
    SummaryCheck,
    comparable_statistics,
    history_of,
    reference_summary,
    whole_scan,
)
from imbalance_plugin.columns.privacy import on_grid
from imbalance_plugin.drift.statistic import Statistic
from imbalance_plugin.drift.statistics.relations import FEWEST_IN_CLASS, ClassMean, Pair
from imbalance_plugin.errors import listed, quoted
from imbalance_plugin.phrases import WITHHELD, percent
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.distance import standardized_gap
from imbalance_plugin.profile.pairs import measured_pairs
from imbalance_plugin.profile.quantile_sketch import Moments
from imbalance_plugin.profile.relations import Strength, class_means
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share


class DependenceShift(SummaryCheck):
    """Two columns that went together, the target among them, no longer do."""

    floors: ClassVar = {"dependence_shift": 0.2}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        known = subject.shared(reference_summary).relations.pairs
        pairs = comparable_statistics(subject, known)
        broken: dict[Any, Finding | None]
        if subject.shared(history_of) is None:
            sample = subject.shared(whole_scan).sample
            broken = _broken_pairs(subject, [key for key in known if key.can_measure(sample)])
        else:
            found = violations_of(subject, "dependence_shift")
            broken = {each.statistic: None for each in found}
        for name, own in _blamed(broken, pairs):
            finding = broken[own[0]] or finding_of(
                subject, "dependence_shift", name, [x for x in found if x.statistic in own]
            )
            partners = [key.detail if key.column == name else key.column for key in own]
            of_a_class = len(own) == 1 and subject.options.target in (name, *partners)
            yield replace(
                finding,
                column=name,
                message=f"Column {name!r} no longer goes with {listed(partners, 5)} as it did. "
                + finding.message,
                evidence={
                    **finding.evidence,
                    "partners": partners,
                    "is_one_feature_of_a_class": of_a_class,
                },
            )


def _broken_pairs(subject: Subject, pairs: list[Pair]) -> dict[Statistic, Finding | None]:
    """Find the pairs that have lost over half their strength, the greatest loss first."""
    reference, scan = subject.shared(reference_summary), subject.shared(whole_scan)
    found: dict[Statistic, Finding] = {}
    for key, current in measured_pairs(scan.sample, pairs).items():
        sides = (reference.columns, scan.summary.columns)
        effects = [
            max(side[name].clustering.design_effect for name in key.columns) for side in sides
        ]
        # Two columns may be associated only through the class, whose shares may change. So the loss
        # must show both in all rows and within the largest class.
        views = [
            _loss(before, now, effects)
            for before, now in zip(reference.relations.pairs[key], current, strict=True)
            if before.rows and now.rows
        ]
        loss, p_value = (min(v[0] for v in views), max(v[1] for v in views)) if views else (0, 1)
        subject.tested([p_value])
        if loss >= subject.options.floors["dependence_shift"]:
            before, now = reference.relations.pairs[key][0].value, current[0].value
            found[key] = Finding(
                message=f"The {key.topic} of {key.column!r} and {key.detail!r} is {now:.2f}, "
                f"against {before:.2f} in the reference.",
                remedy="Look for a join on the wrong key, a column that was sorted by itself, or "
                "a code whose meaning changed.",
                evidence={
                    "columns": key.columns,
                    key.topic: now,
                    "reference": before,
                    "loss": loss,
                },
                p_value=p_value,
                bias=True,
            )
    return dict(sorted(found.items(), key=lambda each: -each[1].evidence["loss"]))


def _loss(before: Strength, now: Strength, effects: list[float]) -> tuple[float, float]:
    loss = abs(before.value) - math.copysign(1, before.value) * now.value
    error = math.sqrt(effects[0] / before.rows + effects[1] / now.rows)
    return loss * (loss > abs(before.value) / 2), min(1, 2 * NormalDist().cdf(-loss / error))


def _blamed(
    broken: Collection[Statistic], pairs: Collection[Statistic]
) -> Iterator[tuple[str, list[Statistic]]]:
    """Attribute the broken pairs to as few columns as possible, and yield each with its pairs.

    The column with most broken pairs is taken first. In a tie, it is the one with fewest intact.
    """
    left = list(broken)

    def blame(name: str) -> tuple[int, int]:
        whole = sum(name in key.columns and key not in broken for key in pairs)
        return sum(name in key.columns for key in left), -whole

    while left:
        name = max((name for key in left for name in key.columns[::-1]), key=blame)
        yield name, [key for key in left if name in key.columns]
        left = [key for key in left if name not in key.columns]


class ClassShift(SummaryCheck):
    """A feature has moved within a rare class, which the whole table hides."""

    needs_target = True
    yields_to = ("covariate_shift", "segment_coverage")
    floors: ClassVar = {"class_shift": 0.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if subject.shared(history_of) is not None:
            yield from violation_findings(subject, "class_shift")
            return
        scan, known = subject.shared(whole_scan), subject.shared(reference_summary).relations
        measurable = [key for key in known.class_means if key.can_measure(scan.sample)]
        current = class_means(scan.sample, measurable)
        found = [
            finding
            for key, moments in current.items()
            if (finding := _moved(subject, key, moments, known.class_means[key]))
        ]
        surest: Mapping[str | None, Finding] = {
            each.column: each for each in sorted(found, key=lambda each: -(each.p_value or 0))
        }
        yield from sorted(surest.values(), key=lambda each: each.p_value or 0)


def _moved(
    subject: Subject, key: ClassMean, current: Moments, reference: Moments
) -> Finding | None:
    name, (label, level) = str(key.column), key.detail
    if min(current.count, reference.count) < FEWEST_IN_CLASS:
        return None
    columns = [
        side.columns[name]
        for side in (subject.shared(whole_scan).summary, subject.shared(reference_summary))
    ]
    # Within a class, the rows of a group may be more alike than in the whole table.
    effects = [column.clustering.group_size for column in columns]
    if math.isclose(current.mean, reference.mean, rel_tol=1e-6):
        return None
    difference, _, p_value = standardized_gap([current, reference], effects)
    evidence = {"label": label, "standardized_difference": difference, "rows": int(current.count)}
    if level is None:
        shown = [
            f"{on_grid(x.mean, abs(current.mean - reference.mean) / 20):,.12g}"
            for x in (current, reference)
        ]
        words = f"has a mean of {shown[0]}"
    else:
        shares = (
            Share(x.mean * x.count, x.count, e)
            for x, e in zip((current, reference), effects, strict=True)
        )
        p_value, shown = (
            float(stats.two_share_test(*shares)),
            [percent(current.mean), percent(reference.mean)],
        )
        is_named = any(column.may_name([level])[0] for column in columns)
        words = f"is {quoted(level) if is_named else WITHHELD} in {shown[0]} of the rows"
    subject.tested([p_value])
    if abs(difference) < subject.options.floors["class_shift"]:
        return None
    return Finding(
        column=name,
        message=f"Within class {quoted(label)}, column {name!r} {words}, against {shown[1]} in the "
        f"reference, a standardized difference of {difference:.2f}.",
        remedy="Find out whether the class has changed, or the way that it is labelled. A model "
        "that learned the reference may now miss it.",
        evidence=evidence,
        p_value=p_value,
        bias=True,
    )
