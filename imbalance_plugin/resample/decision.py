"""Run a strategy on each ``by`` group, and record which rows stay and which are added.

A strategy normally gets one call for each group. If there are many small groups, and it implements
``edits_at_once``, it gets many of their classes in one vectorized call.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.dtypes import unpacked_names
from imbalance_plugin.errors import PluginError, Warn
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.options import random_stream
from imbalance_plugin.plugin_api.small_classes import SmallClasses
from imbalance_plugin.plugin_api.strategy import Edit, Strategy
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.class_sizes import ClassSizes, Group
from imbalance_plugin.resample.edits import EditChecker, Recipes
from imbalance_plugin.resample.keyed import KeyedDraws
from imbalance_plugin.resample.request import ResampleRequest
from imbalance_plugin.resample.safeguards import check_drastic_changes, refuse_dropped_weights
from imbalance_plugin.resample.source import Held, Kept, Source
from imbalance_plugin.resample.strategies.at_random import RandomOver, RandomUnder
from imbalance_plugin.table.strata import spans
from imbalance_plugin.table.table import Table
from imbalance_plugin.threads import with_progress

# From this many groups on, the overhead of a call for each matters, so small groups share one. It
# is set by judgment. It and the next number decide which rows a seed gives.
MANY_GROUPS = 100
# The rows of one shared call, which bounds its memory.
_CHUNK_ROWS = 2**17


@dataclass(frozen=True)
class Decision:
    """What a strategy decided.

    Attributes
    ----------
    kept
        The input rows that stay, or None if all do.
    sizes
        The number of rows that each stratum ends with.
    totals
        The same, except that a row to which the strategy gave a weight counts as that many rows.
    """

    kept: Kept | None
    recipes: Recipes
    sizes: Ints
    totals: Floats


class _Job(NamedTuple):
    """One call of the strategy, on the classes that are these ``strata``.

    ``rows`` has the position of each of its rows among the held rows, or among all rows if none are
    held. It is None if they are consecutive, from the start of the first stratum.
    """

    edits: Callable[[], Iterable[Edit]]
    checker: EditChecker
    strata: Ints
    rows: Ints | None


def decide(
    source: Source,
    request: ResampleRequest,
    class_sizes: ClassSizes,
    held: Held | None,
    encoding: Encoding,
    batch_rows: int | None,
    warn: Warn,
) -> Decision:
    """Run the strategy on all groups. If no rows are ``held``, it reads any that it needs."""
    strategy, strata = request.strategy, class_sizes.strata
    mask = None if strategy.effect == "grow" else np.ones(strata.counts.sum(), bool)
    recipes = Recipes(batch_rows, class_sizes.added_rows)
    totals = np.array(class_sizes.sizes, np.float64)
    final_sizes = np.array(class_sizes.sizes)
    weighted: list[tuple[Ints, Floats]] = []

    small, large = _small_and_large_groups(strategy, class_sizes)
    keyed = KeyedDraws(source.table, request, class_sizes) if request.key else None
    jobs = itertools.chain(
        _jobs_of_small_classes(small, request, class_sizes, held, keyed, encoding, warn),
        _jobs_of_groups(
            list(map(class_sizes.group, large)), source, request, held, keyed, encoding, warn
        ),
    )
    for job in jobs:
        try:
            edits = job.edits() or ()
            for edit in edits if isinstance(edits, Iterable) else [edits]:
                if additions := job.checker.enter(edit):
                    recipes.add(additions, job.rows)
            sizes = final_sizes[job.strata] = job.checker.close()
            chosen, their_classes, weights = job.checker.weights()
        except PluginError as error:
            raise PluginError(
                f"The strategy {request.strategy_name!r} broke its contract: {error}"
            ) from None
        if len(chosen) and not request.reweight:
            if _are_unequal(their_classes, weights, sizes):
                refuse_dropped_weights(request, warn)
            chosen, their_classes, weights = chosen[:0], their_classes[:0], weights[:0]
        totals[job.strata] = sizes - np.bincount(their_classes, minlength=len(sizes))
        totals[job.strata] += np.bincount(their_classes, weights, len(sizes))
        if mask is not None and (kept := job.checker.kept) is not None:
            start, rows = strata.starts[job.strata[0]], job.rows
            mask[slice(start, start + len(kept)) if rows is None else rows] = kept
            if len(chosen):
                weighted.append((chosen + start if rows is None else rows[chosen], weights))
    check_drastic_changes(class_sizes, np.append(large, small), final_sizes, request.caller, warn)
    recipes.close()
    stay = (
        None
        if mask is None
        else Kept(mask, strategy.needs != "counts", _weights_of_kept_rows(weighted, mask))
    )
    return Decision(stay, recipes, final_sizes, totals)


def _are_unequal(classes: Ints, weights: Floats, sizes: Ints) -> bool:
    """Return whether the weights differ within any class. A row without a weight counts as 1."""
    typical = np.ones(len(sizes))
    typical[classes] = weights
    typical[np.bincount(classes, minlength=len(sizes)) < sizes] = 1
    return bool((weights != typical[classes]).any())


def _small_and_large_groups(strategy: Strategy, class_sizes: ClassSizes) -> tuple[Ints, Ints]:
    """Return the indices of the groups for `edits_at_once`, and of those for `edits`."""
    groups = np.arange(len(class_sizes.firsts))
    if strategy.effect not in ("grow", "shrink"):
        return groups[:0], groups
    counts, sizes = class_sizes.strata.counts, np.array(class_sizes.sizes)
    groups = groups[class_sizes.per_group(np.logical_or, counts != sizes)]
    # A subclass that overrides only `edits` must not get its parent's `edits_at_once`.
    definers = [vars(each) for each in type(strategy).__mro__]
    is_offered = "edits_at_once" in next(each for each in definers if "edits" in each)
    if len(groups) < MANY_GROUPS or not is_offered or strategy.needs == "batches":
        return groups[:0], groups
    too_large = (counts != sizes) & ((counts > strategy.small_class) | (sizes > _CHUNK_ROWS))
    is_large = class_sizes.per_group(np.logical_or, too_large)[groups]
    small, large = groups[~is_large], groups[is_large]
    return (small, large) if len(small) >= MANY_GROUPS else (groups[:0], groups)


def _jobs_of_small_classes(
    groups: Ints,
    request: ResampleRequest,
    class_sizes: ClassSizes,
    held: Held | None,
    keyed: KeyedDraws | None,
    encoding: Encoding,
    warn: Warn,
) -> Iterator[_Job]:
    """Yield calls of `edits_at_once`, each on about `_CHUNK_ROWS` rows."""
    if not len(groups):
        return
    counts, sizes = class_sizes.strata.counts, np.array(class_sizes.sizes)
    members = class_sizes.strata_of(groups)
    changing = members[sizes[members] != counts[members]]
    starts, rng = class_sizes.strata.starts, random_stream("small classes", *request.seed)
    if held is not None:
        order = np.argsort(held.strata, kind="stable").astype(np.uint32)
        starts = np.searchsorted(held.strata[order], np.arange(len(counts)))

    def name(strata: Ints, code: int) -> str:
        return class_sizes.name(int(strata[code]))

    chunk_of = np.cumsum(np.maximum(counts, sizes)[changing]) // _CHUNK_ROWS
    for strata in np.split(changing, np.flatnonzero(np.diff(chunk_of)) + 1):
        rows, read = spans(starts[strata], counts[strata]), None
        if held is not None:
            rows = order[rows]
            read = (
                functools.partial(_held_points, held, encoding, rows) if encoding.columns else None
            )
        named = functools.partial(name, strata)
        by_key = functools.partial(keyed.draw, strata) if keyed else None
        classes = SmallClasses(
            counts[strata], sizes[strata], rng, read, encoding, request.scale, named, warn, by_key
        )
        spared = np.zeros(len(strata), bool)
        checker = EditChecker(request.strategy, classes, classes.classes, encoding, spared)
        yield _Job(
            functools.partial(request.strategy.edits_at_once, classes), checker, strata, rows
        )


def _jobs_of_groups(
    groups: Sequence[Group],
    source: Source,
    request: ResampleRequest,
    held: Held | None,
    keyed: KeyedDraws | None,
    encoding: Encoding,
    warn: Warn,
) -> Iterator[_Job]:
    """Yield one call of `edits` for each group."""
    strategy, features = request.strategy, _unpacked_features(request.schema, encoding)
    row_strata = None if held is None else held.strata
    if groups and strategy.needs == "batches":
        row_strata = source.row_strata()
    located = _rows_of_groups(groups, len(source.strata), row_strata)
    for group, rows, classes in with_progress(located, "Groups", len(groups)):
        cleans = strategy.effect == "clean" and request.spares_smallest
        spared = np.equal(group.counts, min(group.counts)) & cleans
        strata = group.first + np.arange(len(group.counts))
        task = Task(
            group.labels,
            np.array(group.counts),
            np.array(group.sizes),
            random_stream("resample", group.first, *request.seed),
            spared,
            features,
            encoding.categories,
            classes,
            functools.partial(_points, source.table, held, encoding, rows) if features else None,
            strategy.needs != "batches",
            encoding.standardized if request.scale else lambda points: points,
            group.name,
            warn,
            functools.partial(keyed.draw_one, group.first) if keyed else None,
        )
        checker = EditChecker(strategy, group, classes, encoding, spared.copy())
        edits = _strategy_for(group, request, warn).edits
        yield _Job(functools.partial(edits, task), checker, strata, rows)


def _strategy_for(group: Group, request: ResampleRequest, warn: Warn) -> Strategy:
    """Return the strategy, or random sampling if it needs two classes and the group has one."""
    if len(group.labels) > 1 or request.strategy.needs in ("counts", "grown"):
        return request.strategy
    grows = request.strategy.effect == "grow"
    warn(
        "single_class_groups",
        f"There is only {group.name(0)}, and the strategy {request.strategy_name!r} needs two "
        f"classes. So its rows were {'copied' if grows else 'kept'} at random to meet counts=.",
    )
    return RandomOver() if grows else RandomUnder()


def _held_points(held: Held, encoding: Encoding, rows: Ints | None) -> Points:
    features = held.frame[encoding.columns]
    return encoding.points(features if rows is None else features[rows])


def _unpacked_features(schema: pl.Schema, encoding: Encoding) -> dict[str, pl.DataType]:
    """Return the dtype of each feature, with an entry for each coordinate of an embedding."""
    used = set(encoding.columns)
    return {
        part: getattr(dtype, "inner", dtype)
        for name, dtype in schema.items()
        if name in used
        for part in unpacked_names(name, dtype)
    }


def _rows_of_groups(
    groups: Sequence[Group], strata: int, row_strata: Ints | None
) -> Iterator[tuple[Group, Ints | None, Ints | None]]:
    """Yield each group with the positions of its labelled rows, and their classes.

    The positions are None if the group has every row. Both are None if no rows are known.
    """
    if row_strata is None or not groups:
        yield from ((group, None, None) for group in groups)
    elif len(groups[0].labels) == strata:
        yield groups[0], None, row_strata
    else:
        group_of = np.full(strata, len(groups), row_strata.dtype)
        for number, group in enumerate(groups):
            group_of[group.strata] = number
        numbers = group_of[row_strata]
        order = np.argsort(numbers, kind="stable").astype(np.uint32)
        ends = np.cumsum(np.bincount(numbers, minlength=len(groups)))
        for group, rows in zip(groups, np.split(order, ends), strict=False):
            yield group, rows, row_strata[rows] - group.first


def _points(
    table: Table, held: Held | None, encoding: Encoding, rows: Ints | None, some: Ints | None
) -> Points:
    """Encode a group's ``rows`` for distances: all if they are held, and otherwise ``some``."""
    if held is not None:
        return _held_points(held, encoding, rows)
    assert some is not None
    numbers = some if rows is None else rows[some].astype(np.int64)
    if (np.diff(numbers) > 0).all():
        return encoding.points(table.take(numbers, encoding.columns), hashed=True)
    rising, places = np.unique(numbers, return_inverse=True)
    return encoding.points(table.take(rising, encoding.columns), hashed=True)[places]


def _weights_of_kept_rows(weighted: Sequence[tuple[Ints, Floats]], mask: Mask) -> Floats | None:
    """Return a weight for each row in ``mask``: the one that the strategy gave it, or else 1."""
    if not weighted:
        return None
    marked = np.flatnonzero(mask)
    aligned = np.ones(len(marked))
    for places, weights in weighted:
        aligned[np.searchsorted(marked, places)] = weights
    return aligned
