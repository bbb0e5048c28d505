"""A value marks a good part of one class, and next to nothing else.

Two kinds of mark are tried in each column: each common value, and any value but the one that the
other classes have throughout. The tail of a strong, honest feature is neither.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.checks.leaks import value_ranks
from imbalance_plugin.audit.phrases import WITHHELD, percent, segment_name
from imbalance_plugin.columns.dtypes import is_category, is_measurable
from imbalance_plugin.columns.privacy import are_common, may_name
from imbalance_plugin.errors import quoted
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.entities import Entities, can_identify, keys_of
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.table.names import known_values, name_code, series

_FEWEST_ROWS = 20
_USUAL_OUTCOME = 2 / 3
_LEAN = 5


class PartialLeak(Check):
    """A value marks a good part of one class, and next to nothing else."""

    needs = ("features",)
    least_classes = 2
    yields_to = ("identifier_leak", "target_proxy")
    floors: ClassVar = {"partial_leak": 0.1, "partial_leak_ratio": 100.0}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        names = [name for name in subject.columns if is_measurable(subject.schema[name])]
        marks = [mark for name in names if (mark := _strongest_mark(subject, name))]
        subject.tested([mark.p_value for mark in marks] + [1] * (len(names) - len(marks)))
        if not marks:
            return
        marks.sort(key=lambda mark: mark.p_value)
        label = known_values(subject.schema, subject.target)
        counts = (
            subject.frame.lazy()
            .group_by(label.alias("label"))
            .agg(mark.rows(subject.schema).sum().alias(f"mark{i}") for i, mark in enumerate(marks))
            .drop_nulls("label")
            .collect()
        )
        for i, mark in enumerate(marks):
            yield _finding(subject, mark, dict(counts.select("label", f"mark{i}").iter_rows()))


@dataclass(frozen=True)
class _Mark:
    """The rows in which a column equals the one ``value``, or else ``departs`` from it."""

    column: str
    value: pl.Series
    departs: bool
    class_number: int
    p_value: float

    def rows(self, schema: pl.Schema) -> pl.Expr:
        equal = known_values(schema, self.column).eq_missing(pl.lit(self.value).first())
        if self.departs:  # A gap in the data is no departure.
            return ~equal & known_values(schema, self.column).is_not_null()
        return equal


def _strongest_mark(subject: Subject, name: str) -> _Mark | None:
    sample, floors = subject.sample(), subject.options.floors
    values = series(sample.rows, name).gather(sample.independent)
    ranks, classes = value_ranks(values), sample.classes[sample.independent]
    totals = np.bincount(ranks)
    common = np.flatnonzero(totals >= _FEWEST_ROWS)
    if not len(common):
        return None

    # A line for each common value, then one for each departure from it. A column for each class.
    sizes = np.bincount(classes, minlength=len(subject.counts))
    among = totals[ranks] >= _FEWEST_ROWS
    cells = np.searchsorted(common, ranks[among]) * len(sizes) + classes[among]
    equal = np.bincount(cells, minlength=len(common) * len(sizes)).reshape(len(common), -1)
    nulls = np.outer(common > 0, np.bincount(classes[ranks == 0], minlength=len(sizes)))
    hits = np.vstack([equal, sizes - equal - nulls])
    shares = hits / np.maximum(sizes, 1)
    true_sizes = subject.tally["count"].to_numpy()
    true_hits = shares * true_sizes
    elsewhere = (true_hits.sum(axis=1, keepdims=True) - true_hits) / (true_sizes.sum() - true_sizes)

    marking = (shares >= floors["partial_leak"]) & (hits >= _FEWEST_ROWS)
    marking &= shares >= floors["partial_leak_ratio"] * elsewhere
    # An absence from the other classes tells little unless they are large enough to show it.
    marking &= shares * (sizes.sum() - sizes) >= _FEWEST_ROWS
    by_value = marking[: len(common)]
    if true_sizes[0] > _USUAL_OUTCOME * true_sizes.sum():
        # Honest segments often lack a rare outcome, so only a departure counts here.
        by_value[:, 0] = False
    if by_value.any() and not is_category(values.dtype) and subject.kinds[name] != "category":
        for code in np.flatnonzero(by_value.any(axis=0)):
            candidates = common[by_value[:, code]]
            by_value[by_value[:, code], code] = ~_in_a_tail(ranks, classes == code, candidates)
    if not marking.any():
        return None

    lines, marked = np.nonzero(marking)
    found = hits[lines, marked]
    p_values = stats.at_least(found, sizes.sum(), hits.sum(axis=1)[lines], sizes[marked])
    # Prefer the smallest class, then the mark that covers most of it, then a plain value.
    best = np.lexsort((lines, -found, -marked))[0]
    departs, line = divmod(int(lines[best]), len(common))
    value = values[[int(np.argmax(ranks == common[line]))]]
    value = value.fill_nan(None) if value.dtype.is_float() else value
    p_value = min(1.0, float(p_values[best]) * np.count_nonzero(hits >= _FEWEST_ROWS))
    return _Mark(name, value, bool(departs), int(marked[best]), p_value)


def _in_a_tail(ranks: Array, in_class: Array, candidates: Array) -> Array:
    """Tell for each candidate value whether the nearest other numbers also lean to the class."""
    ours, theirs = (
        np.bincount(ranks[rows], minlength=ranks.max() + 1) for rows in (in_class, ~in_class)
    )
    others = np.setdiff1d(np.flatnonzero(ours + theirs), [0, *candidates])

    def leans(side: Array) -> bool:
        nearest = side[: np.searchsorted(np.cumsum((ours + theirs)[side]), _FEWEST_ROWS) + 1]
        return bool(ours[nearest].sum() / ours.sum() > _LEAN * theirs[nearest].sum() / theirs.sum())

    return np.array(
        [
            rank > 0 and (leans(others[others < rank][::-1]) or leans(others[others > rank]))
            for rank in candidates
        ]
    )


def _may_name(subject: Subject, mark: _Mark, marked: int) -> bool:
    """Return whether a saved report may hold the value of a mark that so many rows have."""
    rows, name = subject.sample().rows.sample(fraction=1, shuffle=True, seed=0), mark.column
    schema = {each: dtype for each, dtype in rows.schema.items() if is_measurable(dtype)}
    keys = {each: keys_of(series(rows, each)) for each in schema if each != subject.target}
    candidates = {each: schema[each] for each in keys if can_identify(schema[each])}
    entities = Entities(keys, candidates, subject.rows)
    count = subject.labelled - marked if mark.departs else marked
    levels = series(rows, name).n_unique()
    codes = (keys[name] == keys_of(mark.value)[0]).astype(np.int64)
    has_crowd = are_common([count], levels, count / subject.labelled)
    has_crowd &= entities.are_shared(name, codes, 1)
    return bool(may_name(name, [mark.value[0]], has_crowd, levels)[0])


def _finding(subject: Subject, mark: _Mark, counts: dict[object, int]) -> Finding:
    label, size = list(subject.counts.items())[mark.class_number]
    count, others = counts[label], sum(counts.values()) - counts[label]
    name, value = mark.column, mark.value[0]
    is_named = _may_name(subject, mark, count + others)
    return Finding(
        column=name,
        message=f"Column {name!r} is {'other than ' if mark.departs else ''}"
        f"{segment_name(value) if is_named else WITHHELD} "
        f"in {count:,} of the {size:,} rows of class {quoted(label)} ({percent(count / size)}), "
        f"and in {others:,} of the other {subject.labelled - size:,} rows.",
        remedy="Unless its value is known before the outcome, leave it out: "
        f".drop({name_code(name)}).",
        evidence={
            "label": label,
            **({"value": value} if is_named else {}),
            "other_than": mark.departs,
            "count": count,
            "share": count / size,
            "count_elsewhere": others,
            "share_elsewhere": others / (subject.labelled - size),
        },
        p_value=mark.p_value,
    )
