"""The part of ``segment_coverage`` that needs no segments: a search against a reference frame."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from imbalance_plugin.audit.checks.covariate_shift import only_moved_on
from imbalance_plugin.audit.reference import (
    feature_pairs,
    reference_of,
    reference_summary,
    reference_table,
)
from imbalance_plugin.audit.slicing import slice_evidence, slice_fields, slice_request
from imbalance_plugin.drift.moving_columns import moving_columns
from imbalance_plugin.errors import counted
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.slices.binning import FEWEST_ROWS
from imbalance_plugin.slices.samples import can_stack
from imbalance_plugin.slices.tables import CountedSlice, reference_slices
from imbalance_plugin.stats import shares as stats

_MOST_SLICES = 5  # As many as `print` shows of one code.


def uneven_slices(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each slice whose share is far from its share of the reference."""
    reference, pairs = reference_of(subject), subject.shared(feature_pairs)
    known = subject.shared(reference_summary)
    # A column that the user has accepted as shifted, or that moves with time, differs anyway.
    accepted = {name for name in pairs if f"covariate_shift:{name}" in subject.options.ignore}
    moving = moving_columns(known.history, math.inf) if known.history else set()
    request = slice_request(subject, _MOST_SLICES, [*accepted, *moving, subject.options.time])
    shared = [name for name in subject.schema if can_stack(subject.schema, reference.schema, name)]
    request = replace(
        request,
        columns=tuple(name for name in request.columns if name in shared and name in pairs),
        others=tuple(name for name in request.others if name in shared),
    )
    if not request.columns:
        return
    other = subject.shared(reference_table)
    assert other is not None
    _, weights = reference.weighted_rows(subject.options.target, reference.caller.silent())
    for each in reference_slices(subject.table, request, other, weights):
        has_moved = any(only_moved_on(subject, *pairs[name]) for name in each.slice.columns)
        if _is_a_segment(subject, each) and not has_moved:
            yield _finding(subject, each)


def _is_a_segment(subject: Subject, found: CountedSlice) -> bool:
    """Return whether a slice is past the floor, and no matter for another test.

    The ranges and the nulls of one column are for ``covariate_shift``, which has floors of its own.
    """
    options, (first, *others) = subject.options, found.slice.conditions
    if set(found.slice.columns) <= set(options.segments):
        return False
    is_category = subject.shared(feature_pairs)[first.column][1].levels is not None
    is_level = first.test == "level" and is_category and "covariate_shift" not in options.ignore
    change = stats.fold_change(stats.ratio(found.share, found.expected))
    return bool((others or is_level) and change >= options.floors["segment_coverage"])


def _finding(subject: Subject, found: CountedSlice) -> Finding:
    remedy = (
        "Collect rows in the right mix, or weight them: .imbalance.with_weights(reference=...)."
    )
    if found.rows < FEWEST_ROWS:
        remedy = "Collect rows from that slice. No weight can stand in for absent rows."
    size = f"{percent(found.share)} of the {'weight' if subject.weights else 'rows'}"
    size = f"{size} ({counted(found.rows)})" if found.rows else "absent"
    return Finding(
        message=f"The segment {found.where} is {size}, against {percent(found.expected)} in the "
        "reference.",
        remedy=remedy,
        evidence={
            **slice_evidence(found),
            "count": found.rows,
            "share": found.share,
            "share_interval": found.interval,
            "reference_share": found.expected,
            "ratio": stats.ratio(found.share, found.expected),
        },
        p_value=found.p_value,
        bias=True,
        rows=found.slice.expression(subject.schema).alias("rows"),
        **slice_fields(found),
    )
