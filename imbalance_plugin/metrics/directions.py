"""Whether more or less of each metric is better. Code that ranks by a metric asks here."""

from __future__ import annotations

from enum import Enum


class Direction(Enum):
    MAXIMIZE = 1
    MINIMIZE = -1

    @property
    def sign(self) -> int:
        """The factor that turns the metric into one of which more is better."""
        return self.value


DIRECTIONS = {
    "average_precision": Direction.MAXIMIZE,
    "balanced_accuracy": Direction.MAXIMIZE,
    "brier": Direction.MINIMIZE,
    "f1": Direction.MAXIMIZE,
    "roc_auc": Direction.MAXIMIZE,
}
