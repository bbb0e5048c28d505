from collections.abc import Iterator

from imbalance_plugin.plugins.strategy import Copy, Strategy
from imbalance_plugin.plugins.task import Task


class RandomOver(Strategy):
    """Copy the rows of the smaller classes, each as often as the next, give or take one."""

    needs = "counts"

    def edits(self, task: Task) -> Iterator[Copy]:
        for code, gain in task.growing():
            rows = task.rows(code)
            for chosen in task.spread(len(rows), gain):
                yield Copy(rows[chosen])
