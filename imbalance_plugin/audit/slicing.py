"""What the findings that have a slice share: the request for a search, and their words."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.slices.conditions import can_be_named
from imbalance_plugin.slices.samples import other_columns, searched_columns
from imbalance_plugin.slices.tables import CountedSlice, SliceRequest


def slice_request(subject: Subject, n: int, but: Collection[str | None] = ()) -> SliceRequest:
    """Plan a search of the audit's features, its time and its segments."""
    options = subject.options
    left_out = [*but, *options.group, options.weight or None]
    named = [name for name in (options.time, *options.segments) if name not in (None, *left_out)]
    columns: Iterable[Any] = dict.fromkeys([*searched_columns(options.choice, left_out), *named])
    return SliceRequest(
        options.choice,
        tuple(name for name in columns if can_be_named(name) and name not in but),
        subject.weights,
        None if options.infers_groups else options.group,
        n,
        others=tuple(other_columns(options.choice)),
        is_saved=True,
        always_named=(*options.segments, *([] if options.target is None else [options.target])),
    )


def slice_fields(found: CountedSlice) -> dict[str, Any]:
    """Return the ``slice`` of a finding, and its ``column``: the first of the slice's."""
    return {"column": found.slice.columns[0], "slice": found.shown_sql}


def slice_evidence(found: CountedSlice) -> dict[str, Any]:
    return {"columns": found.slice.columns, "slice_rows": found.rows}
