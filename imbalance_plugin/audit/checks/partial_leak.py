"""Find a leak that reveals the label of only some rows, such as a refund that implies fraud.

A *marker* is a condition on one column that holds in a good part of one class and in almost no
other row. Two kinds are tried: "equals this common value" and "differs from this common value".
The tail of a strong but legitimate numeric feature is neither, nor is one value of a feature whose
values all have classes of their own.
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
_MIN_GROUPS = 10  # If rows are related, the marked ones must also lie in this many groups.
_MIN_OTHER_VALUES = 5  # Fewer do not show how far a column's values go with the classes.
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
    """Find a column's marker. Its shares are those of all rows, and its test counts groups."""
    sample, floors = subject.sample(), subject.options.floors
    if not _may_have_a_common_value(values := series(sample.rows, name)):
        return None
    all_ranks, count = value_ranks(values), len(subject.counts)
    ranks, classes = all_ranks[sample.originals], sample.classes[sample.originals]
    common = np.flatnonzero(np.bincount(ranks) >= _MIN_ROWS)
    if not len(common):
        return None

    # `hits` and `sizes` count rows. `cases` and `groups` count one row of a class from each group.
    hits, sizes = _hits(ranks, classes, common, count)
    cases, groups = hits, sizes
    if sample.groups is not None:
        alone = sample.independent
        cases, groups = _hits(all_ranks[alone], sample.classes[alone], common, count)
    shares = hits / np.maximum(sizes, 1)
    true_sizes = subject.tally["count"].to_numpy()
    true_hits = shares * true_sizes
    elsewhere = (true_hits.sum(axis=1, keepdims=True) - true_hits) / (true_sizes.sum() - true_sizes)

    marking = (shares >= floors["partial_leak"]) & (hits >= _MIN_ROWS)
    marking &= shares >= floors["partial_leak_ratio"] * elsewhere
    # An absence from the other classes tells little unless they are large enough to show it.
    marking &= shares * (groups.sum() - groups) >= _MIN_ROWS
    by_value = marking[: len(common)]
    if true_sizes[0] > _DOMINANT_SHARE * true_sizes.sum():
        # Ordinary segments often lack a rare outcome, so only "differs" counts for this class.
        by_value[:, 0] = False
    is_number = not is_category(values.dtype) and subject.kinds[name] != "category"
    if by_value.any() and is_number:
        for code in np.flatnonzero(by_value.any(axis=0)).tolist():
            candidates = common[by_value[:, code]]
            by_value[by_value[:, code], code] = ~_in_a_tail(ranks, classes == code, candidates)
    if by_value.any() and (is_number or subject.readings[name].is_time):
        by_value &= ~_like_other_values(hits[: len(common)], by_value, common > 0)

    lines, marked = np.nonzero(marking)
    # Prefer the smallest class, then the marker that covers most of it, then a plain value.
    for best in np.lexsort((lines, -hits[lines, marked], -marked)):
        cell = line, code = int(lines[best]), int(marked[best])
        differs, rank = line >= len(common), common[line % len(common)]
        found = hits[cell]
        if sample.groups is not None:
            is_marked = (ranks != rank) & (ranks > 0) if differs else ranks == rank
            found = sample.groups.gather(sample.originals[is_marked & (classes == code)]).n_unique()
        if found < _MIN_GROUPS:
            continue
        # The marked rows of a group count as one, and the class shrinks in proportion.
        size, others = round(found / shares[cell]), groups.sum() - groups[code]
        drawn = found + cases[line].sum() - cases[cell]
        p_value = float(stats.at_least(found, size + others, drawn, size))
        value = values[[int(np.argmax(all_ranks == rank))]]
        value = value.fill_nan(None) if value.dtype.is_float() else value
        tried = np.count_nonzero(hits >= _MIN_ROWS)
        return _Marker(name, value, differs, code, min(1.0, p_value * tried))
    return None


def _hits(ranks: Array, classes: Array, common: Array, count: int) -> tuple[Array, Array]:
    """Count the rows of each marker in each of ``count`` classes, and the rows of each class.

    The first array has a row for "equals" each common value, and then one for "differs" from each.
    """
    sizes, among = np.bincount(classes, minlength=count), np.isin(ranks, common)
    cells = np.searchsorted(common, ranks[among]) * count + classes[among]
    equal = np.bincount(cells, minlength=len(common) * count).reshape(len(common), -1)
    nulls = np.outer(common > 0, np.bincount(classes[ranks == 0], minlength=count))
    return np.vstack([equal, sizes - equal - nulls]), sizes


def _like_other_values(equal: Array, candidates: Array, is_known: Array) -> Array:
    """Mark the candidates that are no purer than a column's other common values lead one to expect.

    A number can stand for a product, as an engine's size does, and then each value has classes of
    its own. That shows as an intraclass correlation: rows of one value agree in their class more
    often than rows of adjacent values. A beta-binomial test allows for it. ``equal`` counts the
    rows of each value and class, and ``is_known`` is False for null.
    """
    totals, is_ordinary = equal.sum(axis=1, keepdims=True), np.zeros_like(candidates)
    others = is_known & ~candidates.any(axis=1) & (totals[:, 0] > 1)
    if others.sum() < _MIN_OTHER_VALUES or not candidates.any():
        return is_ordinary
    shares = equal[others] / totals[others]
    within = (shares * (equal[others] - 1) / (totals[others] - 1)).sum(axis=1).mean()
    adjacent = (shares[1:] * shares[:-1]).sum(axis=1).mean()
    if not adjacent < within < 1:
        return is_ordinary
    from scipy import stats as distributions

    precision = (1 - within) / (within - adjacent)  # That is 1 / correlation - 1.
    lines, marked = np.nonzero(candidates & is_known[:, None])
    rates = equal.sum(axis=0)[marked] / equal.sum()
    p_values = distributions.betabinom.sf(
        equal[lines, marked] - 1, totals[lines, 0], precision * rates, precision * (1 - rates)
    )
    is_ordinary[lines, marked] = p_values * np.count_nonzero(equal) > stats.BEYOND_CHANCE
    return is_ordinary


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
