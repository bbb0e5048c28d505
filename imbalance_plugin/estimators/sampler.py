"""A strategy in the shape of imbalanced-learn's samplers."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.parameters import WithOptions
from imbalance_plugin.plugins.strategy import Chain, Strategy
from imbalance_plugin.resample.goal import Counts
from imbalance_plugin.resample.run import resample


class Sampler(WithOptions):
    """A strategy with ``fit_resample``, for imbalanced-learn's ``Pipeline`` and code like it.

    Parameters
    ----------
    strategy, balance, counts, **options
        As in ``df.imbalance.resample``.
    random_state
        The seed.

    Examples
    --------
    >>> X, y = Sampler("random_over").fit_resample([[1], [2], [3]], [0, 0, 1])
    >>> X.tolist(), y.tolist()
    ([[1], [2], [3], [3]], [0, 0, 1, 1])
    """

    def __init__(
        self,
        strategy: str | Strategy | Chain = "smote",
        *,
        balance: float | None = None,
        counts: Counts | None = None,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        self.strategy = strategy
        self.balance = balance
        self.counts = counts
        self.random_state = random_state
        self._options = options

    def fit(self, X: Any, y: Any) -> Self:
        self.fit_resample(X, y)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return both resampled, each as the kind that came in.

        Afterwards ``sample_indices_`` holds the input row that each row is, or was grown from.
        """
        table = containers.checked_table(self, X, reset=True)
        labels = containers.checked_labels(y, table)
        if len(np.unique(labels)) < 2:
            raise ImbalanceError("y has only one class, and rebalancing needs two.")
        frame = containers.to_polars(table)
        target, source = (containers.unused(name, frame.columns) for name in ("y", "source"))
        # A Struct is never a feature, so each new row copies its source's number.
        numbers = pl.int_range(frame.height, eager=True).to_frame().to_struct(source)
        classes = pl.Series(target, labels.tolist() if labels.dtype == object else labels)
        strategy, options, seed = self._settled()
        sizes = {"balance": self.balance, "counts": self.counts}
        result = resample(
            frame.hstack([classes, numbers]), target, strategy, seed=seed, **sizes, **options
        )
        self.sample_indices_ = result[source].struct[0].to_numpy()
        rows = containers.from_polars(result[frame.columns], table)
        if isinstance(X, pa.Table | pa.RecordBatch):
            rows = rows.to_arrow().cast(X.schema)
        elif isinstance(X, pl.LazyFrame):
            rows = rows.lazy()
        return rows, containers.take(y, self.sample_indices_, labels)
