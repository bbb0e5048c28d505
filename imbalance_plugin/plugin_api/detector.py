"""The interface of an anomaly detector, which learns from normal rows and scores any row."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Detector(ABC):
    """The base class of anomaly detectors. A subclass implements `fit` and `score`.

    A detector never sees a frame. It gets a matrix of finite floats, in which 0 is typical of the
    normal rows and 1 is about one standard deviation away, whatever the feature's dtype. The
    rarer a category or a null is among the normal rows, the further from 0 it is encoded.

    The core fits a deep copy, so the user's object never changes.

    Examples
    --------
    >>> class Furthest(imb.Detector):
    ...     def fit(self, normal, rng):
    ...         pass
    ...     def score(self, rows):
    ...         return abs(rows).max(axis=1)
    >>> df = pl.DataFrame({"x": range(100), "y": [0] * 80 + [1] * 20})
    >>> df.imbalance.with_anomaly_score("y", Furthest())["anomaly_score"].arg_max()
    99
    """

    @abstractmethod
    def fit(self, normal: NDArray[np.float64], rng: np.random.Generator) -> None:
        """Learn from rows of the majority class. Use ``rng`` for all random numbers."""

    @abstractmethod
    def score(self, rows: NDArray[np.float64]) -> ArrayLike:
        """Return a finite number for each row, from that row alone. Higher is more unusual."""
