"""Checks of the labels, which read only the class counts."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from imbalance_plugin.audit.baselines import baselines, class_shares, level_counts
from imbalance_plugin.audit.judgement import history_findings
from imbalance_plugin.audit.reference import as_in_reference, history_of, reference_column
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.labels import binning_advice
from imbalance_plugin.columns.roles import group_key, lacks_group
from imbalance_plugin.columns.values import commonest_first
from imbalance_plugin.describe.distribution import level
from imbalance_plugin.drift.shares import FEWEST_HITS
from imbalance_plugin.drift.statistics.levels import is_one_of
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.phrases import class_sizes, percent, times
from imbalance_plugin.plugin_api.check import Check, Finding, Severity
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import ALPHA
from imbalance_plugin.table.names import column_code, known_values, name_code

_MISSING_CLASS_REMEDY = "Look for a filter or join that dropped it, or a label that was renamed."

_AS_IN = {"expected": "as expected", "reference": "as in the reference"}


class Empty(Check):
    """There are no rows, or none has a label."""

    needs_target = False
    least_classes = 0
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if not subject.labelled:
            unlabelled = f"Column {subject.target!r} is null in all of its {counted(subject.rows)}."
            yield Finding(
                severity="error",
                column=subject.target,
                message=unlabelled if subject.rows else "The frame has no rows.",
                remedy="Look at the source, and at the filters and joins before this step.",
                evidence={"rows": subject.rows, "labelled_rows": 0},
            )


class SingleClass(Check):
    """Every labelled row is of one class."""

    least_classes = 0
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if subject.tally.height == 1:
            [(label, count)] = subject.counts.items()
            yield Finding(
                # With a history, missing_class judges whether a period may lack a class.
                severity="info" if _has_history(subject) else "error",
                column=subject.target,
                message=f"Column {subject.target!r} has one class, {quoted(label)}, in "
                f"{counted(count)}.",
                remedy="Find the filter or join that lost the other classes, or take more rows.",
                evidence={"label": label, "count": count},
            )


class TargetNotCategorical(Check):
    """The target is an id or a measurement."""

    _guards_classes = True
    least_classes = 0
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if subject.why_not_categorical:
            has_fractions = labels.has_fractions(subject.tally["label"])
            yield Finding(
                severity="error",
                column=subject.target,
                # Reports are saved and shared, so this message quotes no value, unlike the refusal.
                message=f"Column {subject.target!r} has "
                f"{counted(subject.tally.height, 'different value')} in {counted(subject.labelled)}"
                f", {'some with fractions, ' * has_fractions}so it is an "
                "id or a measurement and not a class label.",
                remedy=binning_advice(subject.target, subject.schema[subject.target]),
                evidence={"distinct_values": subject.tally.height, "rows": subject.labelled},
            )


class MissingClass(Check):
    """A class that should be there has no rows."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        required = subject.options.classes or ()
        if absent := [label for label in required if label not in subject.counts]:
            yield Finding(
                severity="error",
                column=subject.target,
                message=f"No row has the label {listed(absent)}, which classes= names. The labels "
                f"found are {listed(subject.counts)}.",
                remedy=_MISSING_CLASS_REMEDY,
                evidence={"labels": absent, "source": "classes"},
            )
        yield from history_findings(subject, "missing_class")
        for baseline in subject.shared(baselines):
            # A class can only be missing by having too few rows, so the test is one-sided.
            p_values = baseline.p_values / 2
            for label, share, p in zip(baseline.labels, baseline.expected, p_values, strict=True):
                if share and label not in subject.counts and label not in absent:
                    yield _missing_class_finding(subject, baseline.source, label, share, p)


def _missing_class_finding(
    subject: Subject, source: str, label: Any, share: float, p_value: float
) -> Finding:
    # If the frame spells a label of expected= in another way, its absence is not chance.
    spellings = labels.variants([label, *subject.counts], pl.String())
    misspelt = source == "expected" and any(label in alike for alike in spellings)
    return Finding(
        severity="error",
        column=subject.target,
        message=f"No row has the label {quoted(label)}, where the {source} share of "
        f"{percent(share)} would give about {counted(round(share * subject.labelled))}. The "
        f"labels found are {listed(subject.counts)}.",
        remedy="Spell the label as the frame does." if misspelt else _MISSING_CLASS_REMEDY,
        evidence={
            "labels": [label],
            "source": source,
            "expected_share": share,
            "expected_count": share * subject.labelled,
        },
        p_value=None if misspelt else p_value,
        bias=not misspelt,
    )


class UnexpectedClass(Check):
    """A label is not among the known ones, or only the test frame has it."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        allowed: dict[str, set[Any]] = {}
        if subject.options.classes is not None:
            allowed["classes"] = set(subject.options.classes)
        for baseline in subject.shared(baselines):
            if baseline.complete:
                allowed[baseline.source] = set(baseline.labels)

        unreported = dict(subject.counts)
        unusual = list(history_findings(subject, "unexpected_class"))
        for source, known in allowed.items():
            unexpected = {
                label: unreported.pop(label) for label in [*unreported] if label not in known
            }
            if unexpected:
                is_error = source == "classes" or (source == "reference" and bool(unusual))
                yield Finding(
                    severity="error" if is_error else "warning",
                    column=subject.target,
                    message=f"Column {subject.target!r} has labels that are not in {source}=: "
                    f"{class_sizes(unexpected)}.",
                    remedy=f"Map or drop those rows, or add the labels to {source}=.",
                    evidence={
                        "labels": [*unexpected],
                        "counts": [*unexpected.values()],
                        "source": source,
                    },
                    rows=is_one_of(subject.schema, subject.target, list(unexpected)),
                )
        if len(unreported) == len(subject.counts):  # The labels have come before, but seldom.
            yield from unusual
        yield from _new_in_test(subject)


def _new_in_test(subject: Subject) -> Iterator[Finding]:
    """Report the labels that only the test frame has, since a model cannot predict them."""
    test, target = subject.options.test, subject.target
    if test is None or target not in (schema := test.collect_schema()):
        return
    if schema[target].is_nested() or schema[target] == pl.Object:
        return
    counts = level_counts(test, known_values(schema, target))
    unexpected = {
        label: count
        for label, count in counts.items()
        if label is not None and label not in subject.counts
    }
    if unexpected:
        yield Finding(
            column=target,
            message=f"The test frame has labels that this frame lacks: {class_sizes(unexpected)}. "
            f"Here they are {listed(subject.counts)}.",
            remedy="If they are the same classes, spell them alike in both frames. If not, a model "
            f"will never predict them, so split again: .imbalance.split({target!r}).",
            evidence={"labels": [*unexpected], "counts": [*unexpected.values()], "source": "test"},
        )


class NullLabels(Check):
    """Some rows have no label."""

    counts_only = True
    yields_to = ("selective_labels",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if found := list(history_findings(subject, "null_labels")):
            yield from found
        elif count := subject.rows - subject.labelled:
            target, share = subject.target, count / subject.rows
            nans = f".drop_nans({name_code(target)})" if subject.schema[target].is_float() else ""
            known = reference_column(subject, target)
            reference_share = known.nulls / known.rows if known and known.rows else 0
            # A few missing labels are chance, if the reference has any.
            is_few = count < FEWEST_HITS or share <= 2 * reference_share
            is_usual = reference_share and (is_few or _has_history(subject))
            yield Finding(
                severity="info" if is_usual else "warning",
                column=target,
                message=f"Column {target!r} has no label in {counted(count)} ({percent(share)}). "
                "Class shares leave those rows out.",
                remedy=f"Label them, or drop them: .drop_nulls({name_code(target)}){nans}.",
                evidence={"count": count, "rows": subject.rows, "share": share},
                rows=known_values(subject.schema, target).is_null(),
            )


class LabelVariants(Check):
    """Labels differ only in case, spacing or stray punctuation."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        for alike in labels.variants(subject.counts, subject.schema[subject.target]):
            counts = {label: subject.counts[label] for label in alike}
            yield Finding(
                severity=as_in_reference(subject, subject.target, alike),
                column=subject.target,
                message=f"The labels {class_sizes(counts)} differ only in case, spacing or "
                "punctuation, and each counts as its own class.",
                remedy="If they mean the same, merge them: "
                f"{labels.merging_code(subject.target, [alike])}.",
                evidence={"labels": alike, "counts": list(counts.values())},
            )


class PlaceholderLabels(Check):
    """A label such as ``?`` stands for a missing one."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if found := labels.placeholder_labels(subject.counts, subject.schema[subject.target]):
            message, remedy = labels.about_placeholders(subject.target, found)
            yield Finding(
                severity=as_in_reference(subject, subject.target, found),
                column=subject.target,
                message=message,
                remedy=remedy,
                evidence={"labels": [*found], "counts": [*found.values()]},
                rows=is_one_of(subject.schema, subject.target, list(found)),
            )


class ClassImbalance(Check):
    """The largest class far outnumbers the smallest."""

    least_classes = 2
    counts_only = True
    yields_to = ("repeated_header",)  # The header is then the smallest class.

    def findings(self, subject: Subject) -> Iterator[Finding]:
        sizes = subject.counts
        if subject.weights:
            totals = zip(sizes, class_shares(subject, list(sizes)).hits.tolist(), strict=True)
            sizes = commonest_first({label: total for label, total in totals if total})  # type: ignore[assignment]
        if len(sizes) < 2:
            return
        majority, *_, minority = sizes
        most, fewest = subject.counts[majority], subject.counts[minority]
        ratio, limit = sizes[majority] / sizes[minority], subject.options.max_ratio
        degree = pl.select(level(pl.lit(ratio))).item()
        severity: Severity
        if limit is not None and ratio > limit:
            severity, verdict = "error", f"past max_ratio={limit:g}"
        elif degree == "balanced":
            return
        elif limit is not None:
            severity, verdict = "info", f"within max_ratio={limit:g}"
        elif source := _baseline_that_agrees(subject, minority):
            severity, verdict = "info", f"{degree}, {_AS_IN[source]}"
        else:
            severity, verdict = "info" if degree == "mild" else "warning", degree

        target, accuracy = subject.target, sizes[majority] / sum(sizes.values())
        by_weight = " by weight" if subject.weights else ""
        yield Finding(
            severity=severity,
            column=target,
            message=f"Class {quoted(majority)} has {counted(most)} and class {quoted(minority)} "
            f"has {fewest:,}, a ratio of {times(ratio)}{by_weight} ({verdict}). Always "
            f"guessing {quoted(majority)} is {percent(accuracy)} accurate.",
            remedy="Find out why the ratio is so high, or raise max_ratio=."
            if severity == "error"
            else "Judge models by recall and precision, not accuracy. To see whether weights or "
            f"resampling help, run .imbalance.compare({target!r}).",
            evidence={
                "majority": majority,
                "minority": minority,
                "majority_count": most,
                "minority_count": fewest,
                "ratio": ratio,
                "level": degree,
                "majority_accuracy": accuracy,
            },
        )


def _baseline_that_agrees(subject: Subject, minority: Any) -> str | None:
    """Return ``"expected"`` or ``"reference"`` if that has the table's class shares, or None.

    An imbalance that the user already knows of would otherwise warn on every run.
    """
    floor = subject.options.floors["prevalence_mismatch"]
    if _has_history(subject):
        return "reference"
    for baseline in subject.shared(baselines)[:1]:
        far = stats.fold_change(baseline.odds_ratios) >= floor
        covered = minority in baseline.labels or len(subject.counts) == 2
        if covered and not (far & (baseline.p_values <= ALPHA / len(far))).any():
            return baseline.source
    return None


class TooFewMinority(Check):
    """A class is too small to learn from or to measure."""

    counts_only = True
    yields_to = ("repeated_header",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        required = subject.options.min_count or 0
        sizes, noun = subject.counts, "row"
        if group := subject.options.group:
            sizes, noun = _groups_by_class(subject, group, max(required, FEW_ROWS)), "group"
        # A small batch with the reference's class shares has small classes, and nothing is wrong.
        is_foreseen = all(
            _baseline_that_agrees(subject, label) == "reference"
            for label, size in sizes.items()
            if size < FEW_ROWS
        )
        limits: list[tuple[Severity, int, int, str]] = [
            ("error", 0, required, f"min_count={required} {noun}s"),
            ("info" if is_foreseen else "warning", required, FEW_ROWS, f"{FEW_ROWS} {noun}s"),
        ]
        merge = ""
        if len(sizes) > 2:
            merge = f", or merge small classes: {column_code(subject.target)}.imbalance.lump(20)"
        for severity, low, high, limit in limits:
            small = {label: n for label, n in reversed(sizes.items()) if low <= n < high}
            if small:
                have = "has" if len(small) == 1 else "have"
                yield Finding(
                    severity=severity,
                    column=subject.target,
                    message=f"{counted(len(small), 'class')} {have} fewer than {limit}: "
                    f"{class_sizes(small, noun=noun)}. Any score for so few {noun}s is mostly "
                    "noise.",
                    remedy=f"Collect more rows{merge}. Resampling adds no "
                    f"information. Score on .imbalance.folds({subject.target!r}), not one split.",
                    evidence={"labels": [*small], "counts": [*small.values()], "limit": high},
                )


def _groups_by_class(subject: Subject, group: Sequence[str], enough: int) -> dict[Any, int]:
    """Count each class's groups, exactly up to ``enough``. A row with no group counts as one."""
    rows = subject.table.select([subject.target, *group])
    found = pl.concat(rows.map_batches(functools.partial(_groups, subject.target, group, enough)))
    count = pl.col("group").drop_nulls().n_unique() + pl.col("group").null_count()
    counts = dict(found.group_by("label").agg(count).iter_rows())
    return {label: counts[label] for label in subject.counts}


def _groups(target: str, group: Sequence[str], enough: int, batch: pl.DataFrame) -> pl.DataFrame:
    key = pl.when(~lacks_group(batch.schema, group)).then(group_key(batch.schema, group))
    pairs = batch.select(label=known_values(batch.schema, target), group=key)
    pairs = pairs.filter(pl.struct(pl.all()).is_first_distinct() | pl.col("group").is_null())
    return pairs.group_by("label").head(enough)


def _has_history(subject: Subject) -> bool:
    return subject.shared(history_of) is not None and bool(
        reference_column(subject, subject.target)
    )
