"""Checks that search for slices: where a class stands out, and where its labels are missing."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.audit.checks.disclosure import crowds_of
from imbalance_plugin.audit.checks.related_rows import copied_rows, inferred_groups
from imbalance_plugin.audit.reference import reference_column
from imbalance_plugin.audit.slicing import slice_evidence, slice_fields, slice_request
from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.slices import samples
from imbalance_plugin.slices.binning import FEWEST_ROWS
from imbalance_plugin.slices.missing_labels import (
    REMEDY,
    about_unlabelled,
    is_made_up_for,
    unlabelled_slices,
    weighted_share,
)
from imbalance_plugin.slices.tables import ClassSearch, CountedSlice, smaller_classes
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import FrameTable

_LISTED_SLICES = 5  # As many as a default call of `slices` gives, and `print` shows.
# Only the smallest classes are searched, one at a time, so this bounds the time.
_SEARCHED_CLASSES = 3


class ClassSlice(Check):
    """A small class is far more or less common in a slice than elsewhere."""

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        strata, _ = subject.table.once(count_strata, (subject.target,))
        labels = strata.keys.to_series().drop_nulls()
        wanted = smaller_classes(strata.counts[: len(labels)])
        request = slice_request(subject, _LISTED_SLICES)
        if not (wanted and request.columns):
            return
        if len(wanted) > _SEARCHED_CLASSES:
            subject.note(f"searched the {_SEARCHED_CLASSES} smallest classes")

        # The audit has drawn a sample, and has inferred the kinds and the related rows, already.
        rows, segments = subject.sample().rows, subject.options.segments
        codes = strata.codes(rows)
        stands_for = strata.counts / np.bincount(codes, minlength=len(strata)).clip(1)
        sample = samples.WeightedRows.of(rows, stands_for[codes], codes, subject.weights)
        search = ClassSearch(
            subject.table,
            request,
            sample,
            {n: "category" if n in segments else subject.kinds[n] for n in request.columns},
            functools.cache(functools.partial(_groups, subject, sample)),
            subject.shared(crowds_of),
        )
        for each in search.slices(wanted[-_SEARCHED_CLASSES:]):
            first, *others = each.slice.columns
            if not others and first in (*segments, subject.options.time):
                continue  # That is for segment_label_rate or label_drift to report.
            label, of_what = labels[each.stratum], " by weight" if subject.weights else ""
            yield Finding(
                severity="info",
                message=f"Class {quoted(label)} is {percent(each.share)}{of_what} of the "
                f"{counted(each.rows)} {each.where}, against {percent(each.expected)} elsewhere.",
                remedy="This may be real signal. Make sure that it is known before the label is, "
                "and that these rows were labelled as the others were.",
                evidence={
                    "label": label,
                    **slice_evidence(each),
                    "rate": each.share,
                    "rate_interval": each.interval,
                    "rate_elsewhere": each.expected,
                    "overall_rate": each.size * each.share + (1 - each.size) * each.expected,
                },
                p_value=each.p_value,
                rows=each.slice.expression(subject.schema).alias("rows"),
                **slice_fields(each),
            )


def _groups(subject: Subject, sample: samples.WeightedRows) -> Ints | None:
    if not subject.options.infers_groups:
        return samples.named_groups(sample.rows, subject.options.group)
    grouping, duplicates = subject.shared(inferred_groups), subject.shared(copied_rows)
    if not (grouping or duplicates):
        return None
    keys = RelatedGroups(grouping, duplicates).keys(FrameTable(sample.rows))
    return samples.numbered(sample.rows.select(keys).to_series())


class SelectiveLabels(Check):
    """Labels are missing far more often in some slice, so the labelled rows are a biased sample."""

    needs = ("features",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if subject.rows - subject.labelled < FEWEST_ROWS:
            return
        # As in null_labels, this is no warning if the reference lacks about as many labels.
        known = reference_column(subject, subject.target)
        is_new = not known or 1 - subject.labelled / subject.rows > 2 * known.nulls / (
            known.rows or 1
        )
        for found in unlabelled_slices(subject.table, slice_request(subject, _LISTED_SLICES)):
            message, remedy = about_unlabelled(subject.target, found), REMEDY
            if is_corrected := _is_corrected(subject, found):
                message += " The weights let the labelled rows stand for the others."
                remedy = "Use the weights in every figure, and label more of that slice if you can."
            is_bias = is_new and not is_corrected
            yield Finding(
                severity="warning" if is_bias else "info",
                column=subject.target,
                slice=found.shown_sql,
                message=message,
                remedy=remedy,
                evidence={
                    **slice_evidence(found),
                    "share": found.share,
                    "share_interval": found.interval,
                    "share_elsewhere": found.expected,
                },
                p_value=found.p_value,
                bias=is_bias,
                rows=found.slice.expression(subject.schema).alias("rows"),
            )


def _is_corrected(subject: Subject, found: CountedSlice) -> bool:
    """Return whether the weights of the labelled rows make up for a slice's missing labels."""
    frame, reference = subject.table.frame, subject.options.population
    if subject.weights is None or frame is None:
        return False
    share = weighted_share(frame, subject.target, subject.weights.column, found)
    # The weights may aim at the reference's share of the slice, which other checks compare.
    is_compared = reference is not None and {*found.slice.columns} <= {*reference.shared_features}
    return bool(share and is_compared) or is_made_up_for(share, found)
