"""Random oversampling and random undersampling, which need only the class counts."""

from collections.abc import Iterator

import numpy as np

from imbalance_plugin.plugin_api.small_classes import SmallClasses
from imbalance_plugin.plugin_api.strategy import Copy, Keep, Strategy
from imbalance_plugin.plugin_api.task import Task

# Classes up to this size may share one vectorized call. A larger one is worth a call of its own.
# It is set by judgment, and decides which rows a seed gives.
_SMALL_CLASS = 4096


class RandomOver(Strategy):
    """Duplicate the rows of the smaller classes, each equally often, give or take one."""

    needs = "counts"
    small_class = _SMALL_CLASS
    follows_key = True

    def edits(self, task: Task) -> Iterator[Copy]:
        for code, gain in task.growing():
            rows, times = task.rows(code), None
            if task.has_key:
                passes, rest = divmod(gain, len(rows))
                times = passes + np.isin(rows, np.concatenate([*task.draw(code, rest)]))
            for chosen in task.spread(len(rows), gain, times):
                yield Copy(rows[chosen])

    def edits_at_once(self, classes: SmallClasses) -> Iterator[Copy]:
        yield Copy(classes.spread(classes.sizes - classes.counts))


class RandomUnder(Strategy):
    """Keep a random subset of each of the larger classes."""

    effect = "shrink"
    needs = "counts"
    small_class = _SMALL_CLASS
    follows_key = True

    def edits(self, task: Task) -> Iterator[Keep]:
        for code, size in task.shrinking():
            yield from map(Keep, task.draw(code, size))

    def edits_at_once(self, classes: SmallClasses) -> Iterator[Keep]:
        yield Keep(classes.draw(classes.sizes))
