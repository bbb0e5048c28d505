"""Run a strategy over every group, and record what it decides."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.errors import PluginError, Warn
from imbalance_plugin.frames.embeddings import unpacked_names
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.class_sizes import ClassSizes, Group
from imbalance_plugin.resample.edit_checks import EditChecker
from imbalance_plugin.resample.kept import Kept
from imbalance_plugin.resample.recipes import Recipes
from imbalance_plugin.resample.request import Request
from imbalance_plugin.resample.safeguards import warn_of_drastic_changes
from imbalance_plugin.resample.small_groups import SmallGroups
from imbalance_plugin.resample.source import Held, Source
from imbalance_plugin.threads import with_progress

_SEED_PURPOSE = 1  # So that a split and a resample with one seed draw unrelated numbers.


@dataclass(frozen=True)
class Decision:
    """The rows that stay, unless all do, and the new rows.

    ``totals`` has the size of each stratum, in which a row that was kept with a weight counts as
    that many.
    """

    kept: Kept | None
    recipes: Recipes
    totals: Floats


def decide(
    source: Source,
    request: Request,
    class_sizes: ClassSizes,
    held: Held | None,
    encoding: Encoding,
    batch_rows: int | None,
    warn: Warn,
) -> Decision:
    """Decide on each group, from the rows that are ``held`` or that the strategy reads itself."""
    strategy, strata = request.strategy, class_sizes.strata
    mask = None if strategy.effect == "grow" else np.ones(strata.counts.sum(), bool)
    recipes, totals = Recipes(batch_rows), np.array(class_sizes.sizes, np.float64)
    weighted: list[tuple[Ints, Floats]] = []

    groups = class_sizes.groups
    if strategy.effect in ("grow", "shrink"):
        groups = [group for group in groups if group.sizes != group.counts]
    groups = SmallGroups(request, class_sizes, held, encoding, warn).decide(groups, mask, recipes)
    row_strata = None if held is None else held.strata
    if groups and strategy.needs == "batches":
        row_strata = source.row_strata()
    features = _unpacked_features(request.schema, encoding)

    located = _rows_of_groups(groups, len(strata), row_strata)
    for group, rows, classes in with_progress(located, "Groups", len(groups)):
        cleans = strategy.effect == "clean" and request.spares_smallest
        spared = np.equal(group.counts, min(group.counts)) & cleans
        task = Task(
            group.labels,
            np.array(group.counts),
            np.array(group.sizes),
            np.random.default_rng([_SEED_PURPOSE, group.first, *request.seed]),
            spared,
            features,
            encoding.categories,
            classes,
            functools.partial(_points, source, held, encoding, rows) if features else None,
            strategy.needs != "batches",
            encoding.standardized if request.scale else lambda points: points,
            group.name,
            warn,
        )
        checker = EditChecker(strategy, group, classes, encoding, spared.copy())
        try:
            for edit in strategy.edits(task) or ():
                if additions := checker.enter(edit):
                    recipes.add(additions, rows)
            sizes = checker.close()
            chosen, their_classes, weights = checker.weights()
        except PluginError as error:
            raise PluginError(
                f"The strategy {request.strategy_name!r} broke its contract: {error}"
            ) from None
        warn_of_drastic_changes(group, sizes, warn)
        totals[group.strata] = sizes - np.bincount(their_classes, minlength=len(sizes))
        totals[group.strata] += np.bincount(their_classes, weights, len(sizes))
        if mask is not None and checker.kept is not None:
            start = strata.starts[group.first] if classes is None else 0
            mask[slice(start, start + len(checker.kept)) if rows is None else rows] = checker.kept
            if len(chosen):
                weighted.append((chosen + start if rows is None else rows[chosen], weights))
    recipes.close()
    if mask is None:
        return Decision(None, recipes, totals)
    return Decision(
        Kept(mask, strategy.needs != "counts", _aligned(weighted, mask)), recipes, totals
    )


def _unpacked_features(schema: pl.Schema, encoding: Encoding) -> dict[str, pl.DataType]:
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
    source: Source, held: Held | None, encoding: Encoding, rows: Ints | None, some: Ints | None
) -> Points:
    """Encode a group's ``rows``: all if they are held, or else ``some`` of them."""
    if held is not None:
        features = held.frame[encoding.columns]
        return encoding.points(features if rows is None else features[rows])
    assert some is not None
    numbers = some if rows is None else rows[some].astype(np.int64)
    if (np.diff(numbers) > 0).all():
        return encoding.points(source.take(numbers, encoding.columns), hashed=True)
    rising, places = np.unique(numbers, return_inverse=True)
    return encoding.points(source.take(rising, encoding.columns), hashed=True)[places]


def _aligned(weighted: Sequence[tuple[Ints, Floats]], mask: Mask) -> Floats | None:
    """Return a weight for each marked row, given the places in the mask of those that have one."""
    if not weighted:
        return None
    marked = np.flatnonzero(mask)
    aligned = np.ones(len(marked))
    for places, weights in weighted:
        aligned[np.searchsorted(marked, places)] = weights
    return aligned
