"""Find the slices of a whole table, by its classes or against a reference, with exact counts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.choice import FeatureChoice, Kinds
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.columns.schema.inference import infer_schema
from imbalance_plugin.slices import samples
from imbalance_plugin.slices.conditions import Slice
from imbalance_plugin.slices.estimates import class_interval, count, size_interval
from imbalance_plugin.slices.search import Found, are_mostly_the_same, find_slices
from imbalance_plugin.slices.significance import Marker
from imbalance_plugin.table.names import known_values, unused_name
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import FrameTable, Table


@dataclass(frozen=True)
class SliceRequest:
    """What to search. A ``group`` of None is inferred, also from the columns in ``evidence``."""

    choice: FeatureChoice
    columns: tuple[str, ...]
    weights: RowWeights | None
    group: tuple[str, ...] | None
    n: int
    evidence: tuple[str, ...] = ()


@dataclass(frozen=True)
class CountedSlice:
    """A slice with its figures in the whole table. ``stratum`` numbers the class that it is of."""

    slice: Slice
    rows: int
    share: float
    interval: tuple[float, float]
    expected: float
    p_value: float
    stratum: int = 1


def class_slices(table: Table, request: SliceRequest, strata: Sequence[int]) -> list[CountedSlice]:
    """Find where these classes of the target are unusually common or rare.

    The classes are given by their places among the sorted labels.
    """
    target = request.choice.target
    assert target is not None
    if not (strata and request.columns):
        return []
    others = request.evidence if request.group is None else request.group
    names = list(dict.fromkeys([*request.columns, *others]))
    sample = samples.sample_classes(table, names, target, request.weights)
    columns = samples.binned_columns(sample.rows, _kinds(sample.rows, request, target))

    @functools.cache
    def groups() -> Ints | None:
        if request.group is not None:
            return samples.named_groups(sample.rows, request.group)
        return samples.related_groups(sample.rows[[*names, target]], target)

    found = []
    for stratum in strata:
        marker = Marker(sample.strata == stratum, sample.weights)
        grouped = _with_groups(marker, groups)
        chosen = find_slices(columns, marker, request.n, searches=len(strata), with_groups=grouped)
        found += [(stratum, grouped(), each) for each in chosen]
    kept: list[tuple[int, Marker, Found]] = []
    for stratum, marker, each in sorted(found, key=lambda item: -item[2].merit):
        if not any(are_mostly_the_same(each.rows, x.rows, sample.weights) for *_, x in kept):
            kept.append((stratum, marker, each))
    return counted_by_class(table, target, request.weights, kept[: request.n])


def counted_by_class(
    table: Table,
    target: str,
    weights: RowWeights | None,
    found: Sequence[tuple[int, Marker, Found]],
) -> list[CountedSlice]:
    """Count slices in the whole table. Each comes with its class's place, and its marker."""
    if not found:
        return []
    classes, label = table.once(count_strata, (target,))[0].keys, known_values(table.schema, target)
    conditions = []
    for stratum, _, each in found:
        inside = each.slice.expression(table.schema)
        is_hit = label.eq_missing(pl.lit(classes.to_series().slice(stratum, 1)).first())
        sides = (
            side & rows for side in (inside, ~inside) for rows in (is_hit, label.is_not_null())
        )
        conditions += [inside, *sides]
    counts = iter(count(table, conditions, weights))
    counted = []
    for stratum, marker, each in found:
        rows, hits, labelled, other_hits, others = (next(counts) for _ in range(5))
        share, expected = hits.weight / labelled.weight, other_hits.weight / others.weight
        interval = class_interval(each, marker, share)
        counted.append(
            CountedSlice(each.slice, rows.rows, share, interval, expected, each.p_value, stratum)
        )
    return counted


def reference_slices(
    table: Table,
    request: SliceRequest,
    reference: Table,
    reference_weights: RowWeights | None,
    *,
    only_pairs: bool = False,
) -> list[CountedSlice]:
    """Find the slices that have a far larger or smaller share of a table than of its reference."""
    sides = (table, request.weights), (reference, reference_weights)
    current, other = (
        samples.sample_side(
            each, [*request.columns, *_named_in(each.schema, request.group)], weights
        )
        for each, weights in sides
    )
    if not (current.rows.height and other.rows.height):
        return []
    both = samples.stacked(current, other, request.columns)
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
    found = find_slices(columns, marker, request.n, only_pairs=only_pairs, with_groups=grouped)
    if not found:
        return []
    counts = [_shares(each, [x.slice for x in found], weights) for each, weights in sides]
    return [
        CountedSlice(
            each.slice, rows, share, size_interval(each, grouped(), share), expected, each.p_value
        )
        for each, (rows, share), (_, expected) in zip(found, *counts, strict=True)
    ]


def _shares(
    table: Table, slices: Sequence[Slice], weights: RowWeights | None
) -> list[tuple[int, float]]:
    """Return the rows of each slice, and its share of the table's weight."""
    insides = [each.expression(table.schema) for each in slices]
    *counts, outside = count(table, [*insides, ~insides[0]], weights)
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
