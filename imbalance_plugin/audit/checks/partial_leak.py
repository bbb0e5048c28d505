"""Find a leak that reveals the label of only some rows, such as a refund that implies fraud.

A *marker* is a condition on one column that holds in a good part of one class and in almost no
other row. Two kinds are tried: "equals this common value" and "differs from this common value".
The tail of a strong but legitimate numeric feature is neither.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.checks.disclosure import may_report
from imbalance_plugin.audit.checks.leaks import value_ranks
from imbalance_plugin.audit.checks.same_rows import columns_with_same_rows, same_rows_sentence
from imbalance_plugin.columns.dtypes import is_category, is_measurable
from imbalance_plugin.errors import quoted
from imbalance_plugin.phrases import WITHHELD, percent, segment_name
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.table.names import known_values, name_code, series

# These are judgements, checked against the tables of benchmarks/corpus.py.
_MIN_ROWS = 20  # Fewer rows are too often of one class by chance, among the many values tried.
_DOMINANT_SHARE = 2 / 3  # A class with this share of the rows is the normal outcome.
_COMMON_SHARE = 1 / 3  # From this share on, an ordinary segment may well hold only that class.
_TAIL_RATIO = 5  # Values this many times as frequent in a class as elsewhere are in its tail.


class PartialLeak(Check):
    """A value occurs in a good part of one class, and in almost no other row."""

    needs = ("features",)
    least_classes = 2
    yields_to = ("identifier_leak", "target_proxy")
    floors: ClassVar = {"partial_leak": 0.1, "partial_leak_ratio": 100.0}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        names = [name for name in subject.columns if is_measurable(subject.schema[name])]
        markers = [marker for name in names if (marker := _strongest_marker(subject, name))]
        subject.tested([marker.p_value for marker in markers] + [1] * (len(names) - len(markers)))
        if not markers:
            return
        markers.sort(key=lambda marker: marker.p_value)
        label = known_values(subject.schema, subject.target)
        counts = (
            subject.frame.lazy()
            .group_by(label.alias("label"))
            .agg(
                marker.rows(subject.schema).sum().alias(f"marker{i}")
                for i, marker in enumerate(markers)
            )
            .drop_nulls("label")
            .collect()
        )
        rows = subject.sample().rows
        masks = {
            m.column: rows.select(m.rows(subject.schema)).to_series().to_numpy() for m in markers
        }
        for group in columns_with_same_rows(masks):
            i = list(masks).index(group[0])
            by_class = dict(counts.select("label", f"marker{i}").iter_rows())
            yield _finding(subject, markers[i], by_class, group)


@dataclass(frozen=True)
class _Marker:
    """The rows in which a column equals the one ``value``, or else ``differs`` from it."""

    column: str
    value: pl.Series
    differs: bool
    class_number: int
    p_value: float

    def rows(self, schema: pl.Schema) -> pl.Expr:
        equal = known_values(schema, self.column).eq_missing(pl.lit(self.value).first())
        if self.differs:  # A missing value does not count as different.
            return ~equal & known_values(schema, self.column).is_not_null()
        return equal


def _strongest_marker(subject: Subject, name: str) -> _Marker | None:
    sample, floors = subject.sample(), subject.options.floors
    values = series(sample.rows, name).gather(sample.independent)
    if not _may_have_a_common_value(values):
        return None
    ranks, classes = value_ranks(values), sample.classes[sample.independent]
    totals = np.bincount(ranks)
    common = np.flatnonzero(totals >= _MIN_ROWS)
    if not len(common):
        return None

    # `hits` has a row for "equals" each common value, then for "differs", and a column per class.
    sizes = np.bincount(classes, minlength=len(subject.counts))
    among = totals[ranks] >= _MIN_ROWS
    cells = np.searchsorted(common, ranks[among]) * len(sizes) + classes[among]
    equal = np.bincount(cells, minlength=len(common) * len(sizes)).reshape(len(common), -1)
    nulls = np.outer(common > 0, np.bincount(classes[ranks == 0], minlength=len(sizes)))
    hits = np.vstack([equal, sizes - equal - nulls])
    shares = hits / np.maximum(sizes, 1)
    true_sizes = subject.tally["count"].to_numpy()
    true_hits = shares * true_sizes
    elsewhere = (true_hits.sum(axis=1, keepdims=True) - true_hits) / (true_sizes.sum() - true_sizes)

    marking = (shares >= floors["partial_leak"]) & (hits >= _MIN_ROWS)
    marking &= shares >= floors["partial_leak_ratio"] * elsewhere
    # An absence from the other classes tells little unless they are large enough to show it.
    marking &= shares * (sizes.sum() - sizes) >= _MIN_ROWS
    by_value = marking[: len(common)]
    if true_sizes[0] > _DOMINANT_SHARE * true_sizes.sum():
        # Ordinary segments often lack a rare outcome, so only "differs" counts for this class.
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
    # Prefer the smallest class, then the marker that covers most of it, then a plain value.
    best = np.lexsort((lines, -found, -marked))[0]
    differs, line = divmod(int(lines[best]), len(common))
    value = values[[int(np.argmax(ranks == common[line]))]]
    value = value.fill_nan(None) if value.dtype.is_float() else value
    p_value = min(1.0, float(p_values[best]) * np.count_nonzero(hits >= _MIN_ROWS))
    return _Marker(name, value, bool(differs), int(marked[best]), p_value)


def _may_have_a_common_value(values: pl.Series) -> bool:
    """Return False for a column with no common value. Sorting hashes is faster than ranking."""
    values = values.fill_nan(None) if values.dtype.is_float() else values
    hashes = np.sort(values.hash().to_numpy())
    return bool((hashes[_MIN_ROWS - 1 :] == hashes[: 1 - _MIN_ROWS]).any())


def _in_a_tail(ranks: Array, in_class: Array, candidates: Array) -> Array:
    """Return for each candidate value whether the numbers next to it also favor the class."""
    inside, outside = (
        np.bincount(ranks[rows], minlength=ranks.max() + 1) for rows in (in_class, ~in_class)
    )
    others = np.setdiff1d(np.flatnonzero(inside + outside), [0, *candidates])

    def leans(side: Array) -> bool:
        nearest = side[: np.searchsorted(np.cumsum((inside + outside)[side]), _MIN_ROWS) + 1]
        return bool(
            inside[nearest].sum() / inside.sum()
            > _TAIL_RATIO * outside[nearest].sum() / outside.sum()
        )

    return np.array(
        [
            rank > 0 and (leans(others[others < rank][::-1]) or leans(others[others > rank]))
            for rank in candidates
        ]
    )


def _finding(
    subject: Subject, marker: _Marker, counts: dict[object, int], columns: list[str]
) -> Finding:
    """Describe a marker, given its rows in each class and all ``columns`` that mark them."""
    label, size = list(subject.counts.items())[marker.class_number]
    count, others = counts[label], sum(counts.values()) - counts[label]
    name, value = marker.column, marker.value[0]
    with_value = subject.labelled - count - others if marker.differs else count + others
    is_named = may_report(subject, name, marker.value, [with_value])[0]
    # In a small table, a minor segment of a common class is often pure for an ordinary reason, as
    # when only women play netball. The other classes are then too small to confirm the ratio.
    expected_elsewhere = count / size * (subject.labelled - size)
    may_be_a_segment = (
        size >= _COMMON_SHARE * subject.labelled
        and 2 * count < size
        and expected_elsewhere < subject.options.floors["partial_leak_ratio"]
    )
    return Finding(
        severity="info" if may_be_a_segment else "warning",
        column=name,
        message=f"Column {name!r} is {'other than ' if marker.differs else ''}"
        f"{segment_name(value) if is_named else WITHHELD} "
        f"in {count:,} of the {size:,} rows of class {quoted(label)} ({percent(count / size)}), "
        f"and in {others:,} of the other {subject.labelled - size:,} rows."
        f"{same_rows_sentence(columns)}",
        remedy="Unless its value is known before the outcome, leave it out: "
        f".drop({', '.join(map(name_code, columns))}).",
        evidence={
            "label": label,
            **({"value": value} if is_named else {}),
            "other_than": marker.differs,
            "count": count,
            "share": count / size,
            "count_elsewhere": others,
            "share_elsewhere": others / (subject.labelled - size),
            "columns": columns,
        },
        p_value=marker.p_value,
    )
