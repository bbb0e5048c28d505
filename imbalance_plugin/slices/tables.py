"""Find the slices of a whole table, by its classes or against a reference, with exact counts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.choice import FeatureChoice, Kinds
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.columns.schema.inference import infer_schema
from imbalance_plugin.errors import listed
from imbalance_plugin.profile.crowds import Crowds
from imbalance_plugin.slices import samples
from imbalance_plugin.slices.binning import FEWEST_ROWS
from imbalance_plugin.slices.conditions import Slice
from imbalance_plugin.slices.disclosure import Disclosure
from imbalance_plugin.slices.estimates import class_interval, count, size_interval
from imbalance_plugin.slices.samples import WeightedRows
from imbalance_plugin.slices.search import LESS, MORE, Found, are_mostly_the_same, find_slices
from imbalance_plugin.slices.significance import Marker
from imbalance_plugin.stats.shares import ALPHA
from imbalance_plugin.table.names import known_values, unused_name
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import FrameTable, Table


@dataclass(frozen=True)
class SliceRequest:
    """What to search.

    Attributes
    ----------
    columns
        The columns to search.
    group
        The columns that name related rows. With None they are inferred.
    others
        Further columns, which can show that rows are related, or are those of one person.
    is_saved
        Whether the slices go into a report, which may name only the values of crowds.
    always_named
        The columns whose values a report names in any case.
    """

    choice: FeatureChoice
    columns: tuple[str, ...]
    weights: RowWeights | None
    group: tuple[str, ...] | None
    n: int
    others: tuple[str, ...] = ()
    is_saved: bool = False
    always_named: tuple[str, ...] = ()

    @property
    def risk(self) -> float:
        """The chance that an interval misses. A report's are at 99%, and all others at 95%."""
        return ALPHA if self.is_saved else 0.05


@dataclass(frozen=True)
class CountedSlice:
    """A slice with its figures in the whole table.

    ``size`` is its share of the labelled rows' weight, and ``stratum`` is its class's place among
    the sorted labels. If it ``is_withheld``, a report may not name its values.
    """

    slice: Slice
    rows: int
    size: float
    share: float
    interval: tuple[float, float]
    expected: float
    p_value: float
    is_withheld: bool
    stratum: int = 1

    @property
    def shown_sql(self) -> str | None:
        return None if self.is_withheld else self.slice.sql

    @property
    def where(self) -> str:
        """The words that say which rows it has, as in "the 200 rows where ..."."""
        if self.is_withheld:
            return f"of one slice of {listed(self.slice.columns)} (which a report may not name)"
        return f"where {self.slice.sql}"


@dataclass(frozen=True, eq=False)
class ClassSearch:
    """A sample of a table's classes, and all that is needed to search it.

    ``groups`` numbers the related rows of the sample. It is called only if that can matter.
    """

    table: Table
    request: SliceRequest
    sample: WeightedRows
    kinds: Kinds
    groups: Callable[[], Ints | None]
    crowds: Crowds

    @classmethod
    def drawn(cls, table: Table, request: SliceRequest) -> ClassSearch:
        """Sample the table, and infer what the request leaves open from that sample."""
        target = str(request.choice.target)
        names = list(dict.fromkeys([*request.columns, *request.others, *(request.group or ())]))
        sample = samples.sample_classes(table, names, target, request.weights)

        def groups() -> Ints | None:
            if request.group is not None:
                return samples.named_groups(sample.rows, request.group)
            return samples.related_groups(sample.rows[[*names, target]], target)

        kinds = _kinds(sample.rows, request, target)
        crowds = Crowds(sample.rows, sample.weights.sum(), target)
        return cls(table, request, sample, kinds, functools.cache(groups), crowds)

    def slices(
        self,
        strata: Sequence[int],
        *,
        wanted: Sequence[int] = (MORE, LESS),
        widths: Sequence[int] = (1, 2),
    ) -> list[CountedSlice]:
        """Find where some classes, given by their places among the sorted labels, stand out."""
        sample, n = self.sample, self.request.n
        columns = samples.binned_columns(sample.rows, self.kinds)
        found = []
        for stratum in strata:
            marker = Marker(sample.strata == stratum, sample.weights)
            grouped = _with_groups(marker, self.groups)
            chosen = find_slices(
                columns,
                marker,
                n,
                wanted=wanted,
                widths=widths,
                searches=len(strata),
                with_groups=grouped,
            )
            found += [(stratum, grouped(), each) for each in chosen]
        kept: list[tuple[int, Marker, Found]] = []
        for stratum, marker, each in sorted(found, key=lambda item: -item[2].merit):
            if not any(are_mostly_the_same(each.rows, x.rows, sample.weights) for *_, x in kept):
                kept.append((stratum, marker, each))
        return self._counted(kept[:n]) if kept else []

    def _counted(self, found: Sequence[tuple[int, Marker, Found]]) -> list[CountedSlice]:
        table, target = self.table, str(self.request.choice.target)
        classes = table.once(count_strata, (target,))[0].keys.to_series()
        label = known_values(table.schema, target)
        shown = _shown([each for *_, each in found], self.request, self.sample, self.crowds)
        conditions = []
        for (stratum, *_), (each, _) in zip(found, shown, strict=True):
            inside = each.expression(table.schema)
            kinds = label.eq_missing(pl.lit(classes.slice(stratum, 1)).first()), label.is_not_null()
            conditions += [inside, *(side & rows for side in (inside, ~inside) for rows in kinds)]
        names = [target, *(name for each, _ in shown for name in each.columns)]
        counts = iter(count(table, conditions, names, self.request.weights))

        counted = []
        for (stratum, marker, result), (each, is_withheld) in zip(found, shown, strict=True):
            rows, hits, labelled, other_hits, others = (next(counts) for _ in range(5))
            if labelled.weight and others.weight:  # Rounding can close a narrow range.
                share = hits.weight / labelled.weight
                counted.append(
                    CountedSlice(
                        each,
                        rows=rows.rows,
                        size=labelled.weight / (labelled.weight + others.weight),
                        share=share,
                        interval=class_interval(result, marker, share, self.request.risk),
                        expected=other_hits.weight / others.weight,
                        p_value=result.p_value,
                        is_withheld=is_withheld,
                        stratum=stratum,
                    )
                )
        return counted


def smaller_classes(counts: Ints) -> list[int]:
    """Return the places of the classes to search by default: all but the largest, by size.

    Of two equally large classes, the later label is taken for the rare one, as 1 or True is.
    """
    smaller = np.argsort(-counts, kind="stable")[1:]
    return [int(place) for place in smaller if counts[place] >= FEWEST_ROWS]


def marked_slices(
    table: Table, request: SliceRequest, *, wanted: Sequence[int] = (MORE, LESS)
) -> list[CountedSlice]:
    """Find the slices of a Boolean target. The rows where it is null are left out."""
    if not (request.columns and has_both_marks(table, str(request.choice.target))):
        return []
    return ClassSearch.drawn(table, request).slices([1], wanted=wanted)


def has_both_marks(table: Table, name: str) -> bool:
    """Return whether a Boolean column holds both values. True is then the second stratum."""
    return table.once(count_strata, (name,))[0].keys.to_series().count() == 2


def reference_slices(
    table: Table, request: SliceRequest, reference: Table, reference_weights: RowWeights | None
) -> list[CountedSlice]:
    """Find the slices that have a far larger or smaller share of a table than of its reference."""
    sides = (table, request.weights), (reference, reference_weights)
    names = list(dict.fromkeys([*request.columns, *request.others]))
    current, other = (
        samples.sample_side(each, [*names, *_named_in(each.schema, request.group)], weights)
        for each, weights in sides
    )
    if not (current.rows.height and other.rows.height):
        return []
    both = samples.stacked(current, other, names)
    columns = samples.binned_columns(both.rows, _kinds(both.rows, request, None), with_times=False)
    marker = Marker(both.strata == 1, both.weights)

    def groups() -> Ints | None:
        if request.group is None:
            # An entity whose rows all lie in one of the two tables agrees in that marker.
            side = pl.Series(unused_name("side", both.rows.columns), marker.marked)
            return samples.related_groups(both.rows.hstack([side]), side.name)
        first, second = (
            samples.named_groups(each.rows, _named_in(each.rows.schema, request.group))
            for each in (current, other)
        )
        return samples.groups_of_both(first, second, marker.marked)

    grouped = _with_groups(marker, groups)
    if not (found := find_slices(columns, marker, request.n, with_groups=grouped)):
        return []
    shown = _shown(found, request, both, Crowds(both.rows, both.weights.sum(), None))
    counts = [_shares(each, [x for x, _ in shown], weights) for each, weights in sides]
    return [
        CountedSlice(
            each,
            rows=rows,
            size=share,
            share=share,
            interval=size_interval(result, grouped(), share, request.risk),
            expected=expected,
            p_value=result.p_value,
            is_withheld=is_withheld,
        )
        for result, (each, is_withheld), (rows, share), (_, expected) in zip(
            found, shown, *counts, strict=True
        )
        if share or expected
    ]


def _shown(
    found: Sequence[Found], request: SliceRequest, sample: WeightedRows, crowds: Crowds
) -> list[tuple[Slice, bool]]:
    """Return each slice as it will be shown, and whether its values must be withheld."""
    if not request.is_saved:
        return [(each.slice, False) for each in found]
    declared = [name for name, kind in request.choice.kinds.items() if kind == "category"]
    disclosure = Disclosure(sample, crowds, request.always_named, declared)
    return [(disclosure.rounded(x.slice), not disclosure.may_name(x.slice)) for x in found]


def _shares(
    table: Table, slices: Sequence[Slice], weights: RowWeights | None
) -> list[tuple[int, float]]:
    """Return the rows of each slice, and its share of the table's weight."""
    insides = [each.expression(table.schema) for each in slices]
    names = [name for each in slices for name in each.columns]
    *counts, outside = count(table, [*insides, ~insides[0]], names, weights)
    return [(each.rows, each.weight / (counts[0].weight + outside.weight)) for each in counts]


def _named_in(schema: pl.Schema, group: Sequence[str] | None) -> Sequence[str]:
    return group if group and set(group) <= set(schema) else ()


def _with_groups(marker: Marker, groups: Callable[[], Ints | None]) -> Callable[[], Marker]:
    return functools.cache(lambda: replace(marker, groups=groups()))


def _kinds(rows: pl.DataFrame, request: SliceRequest, target: str | None) -> Kinds:
    """Infer the kinds of the searched columns from the sample."""
    choice, names = request.choice, request.columns
    rows = rows[[*names, *([target] if target else [])]]
    kinds = {name: kind for name, kind in choice.kinds.items() if name in names}
    if choice.target in names:  # Against a reference, the target is one more column.
        kinds[choice.target] = "category"
    candidates = tuple(name for name in names if name not in choice.carried)
    carried = {name: reason for name, reason in choice.carried.items() if name in names}
    narrowed = FeatureChoice(rows.schema, target, candidates, carried, kinds, choice.by_default)
    inferred = infer_schema(FrameTable(rows), narrowed)
    return {name: inferred[name].kind for name in names}
