from collections.abc import Iterator

from imbalance_plugin.plugins.strategy import Keep, Strategy
from imbalance_plugin.plugins.task import Task


class RandomUnder(Strategy):
    """Keep a random subset of each of the larger classes."""

    effect = "shrink"
    needs = "counts"

    def edits(self, task: Task) -> Iterator[Keep]:
        for code, size in task.shrinking():
            yield from map(Keep, task.draw(code, size))
