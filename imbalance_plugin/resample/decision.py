"""Run a strategy over every group, and record what it decides."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.errors import PluginError, Warn
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.class_sizes import ClassSizes, Group
from imbalance_plugin.resample.edit_checks import EditChecker
from imbalance_plugin.resample.recipes import Recipes
from imbalance_plugin.resample.request import Request
from imbalance_plugin.resample.safeguards import warn_of_drastic_changes
from imbalance_plugin.resample.source import Held
from imbalance_plugin.threads import with_progress

_SEED_PURPOSE = 1  # So that a split and a resample with one seed draw unrelated numbers.


def decide(
    request: Request,
    class_sizes: ClassSizes,
    held: Held | None,
    encoding: Encoding,
    recipes: Recipes,
    warn: Warn,
) -> Mask | None:
    """Record the new rows in ``recipes``, and mark the rows that stay, unless all do.

    The marks are in the order of the held rows. With none held, they are in stratum order.
    """
    strategy = request.strategy
    kept = None if strategy.effect == "grow" else np.ones(class_sizes.strata.counts.sum(), bool)

    for group, rows in with_progress(
        _rows_of_groups(class_sizes, held), "Groups", len(class_sizes.groups)
    ):
        if strategy.effect in ("grow", "shrink") and group.sizes == group.counts:
            continue
        classes = None if held is None or rows is None else held.strata[rows] - group.first
        cleans = strategy.effect == "clean" and request.spares_smallest
        spared = np.equal(group.counts, min(group.counts)) & cleans
        task = Task(
            group.labels,
            np.array(group.counts),
            np.array(group.sizes),
            np.random.default_rng([_SEED_PURPOSE, group.first, *request.seed]),
            spared,
            {name: request.schema[name] for name in request.features},
            encoding.categories,
            classes,
            functools.partial(_points, held, rows, encoding) if request.features else None,
            request.scale,
            group.where,
            warn,
        )
        checker = EditChecker(strategy, group, classes, encoding, spared.copy())
        try:
            for edit in strategy.edits(task) or ():
                if additions := checker.enter(edit):
                    assert rows is not None
                    recipes.add(additions, rows)
            warn_of_drastic_changes(group, checker.close(), warn)
        except PluginError as error:
            raise PluginError(
                f"The strategy {request.strategy_name!r} broke its contract: {error}"
            ) from None
        if kept is not None:
            start = class_sizes.strata.starts[group.first]
            kept[slice(start, start + sum(group.counts)) if rows is None else rows] = checker.kept
    recipes.close()
    return kept


def _rows_of_groups(
    class_sizes: ClassSizes, held: Held | None
) -> Iterator[tuple[Group, Ints | None]]:
    """Yield each group with the positions of its labelled rows among those held."""
    if held is None:
        yield from ((group, None) for group in class_sizes.groups)
        return
    group_of = np.full(len(class_sizes.strata), len(class_sizes.groups), held.strata.dtype)
    for number, group in enumerate(class_sizes.groups):
        group_of[group.strata] = number
    groups = group_of[held.strata]
    order = np.argsort(groups, kind="stable").astype(np.uint32)
    ends = np.cumsum(np.bincount(groups, minlength=len(class_sizes.groups)))
    yield from zip(class_sizes.groups, np.split(order, ends), strict=False)


def _points(held: Held | None, rows: Ints | None, encoding: Encoding) -> Points:
    assert held is not None
    assert rows is not None
    features = held.frame[[*encoding.numbers, *encoding.categories]]
    return encoding.points(features if len(rows) == features.height else features[rows])
