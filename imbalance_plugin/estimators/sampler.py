"""A strategy in the shape of imbalanced-learn's samplers."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.base import OneToOneFeatureMixin

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.parameters import WithOptions
from imbalance_plugin.estimators.resampling import resampled
from imbalance_plugin.plugins.strategy import Chain, Strategy
from imbalance_plugin.resample.goal import Counts


class Sampler(OneToOneFeatureMixin, WithOptions):  # type: ignore[misc]
    """A strategy with ``fit_resample``, for imbalanced-learn's ``Pipeline`` and code like it.

    A strategy that only counts rows, such as ``"random_under"``, also takes a sparse matrix or a
    list of texts. ``y`` may be one-hot.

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
        """Run `fit_resample`, and keep only ``sample_indices_``."""
        self.fit_resample(X, y)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return both resampled, each as the kind that came in.

        Afterwards ``sample_indices_`` holds the input row that each row is, or was grown from.
        """
        table = containers.checked_table(self, X, reset=True)
        is_one_hot = _is_one_hot(y)
        labels = containers.checked_labels(np.asarray(y).argmax(axis=1) if is_one_hot else y, table)
        strategy, options, seed = self._plugin_options_and_seed()
        options |= {"balance": self.balance, "counts": self.counts, "seed": seed}
        result = resampled(table, labels, None, strategy, options)
        if result.weights is not None:
            raise ImbalanceError(
                "fit_resample returns only X and y, so the weights of reweight=True would be "
                "lost. Use ResampledClassifier(model, reweight=True), which passes them on."
            )
        self.sample_indices_ = result.sources
        rows = result.table
        if isinstance(X, pa.Table | pa.RecordBatch):
            rows = rows.to_arrow().cast(X.schema)
        elif isinstance(X, pl.LazyFrame):
            rows = rows.lazy()
        if not containers.is_named(y):
            y = np.asarray(y) if is_one_hot else labels
        return rows, containers.take(y, result.sources)


def _is_one_hot(y: Any) -> bool:
    """Tell whether ``y`` has a column for each class, or raise if it holds several targets."""
    if np.ndim(y) != 2 or (marks := np.asarray(y)).shape[1] == 1:
        return False
    if not (np.isin(marks, (0, 1)).all() and (marks.sum(axis=1) == 1).all()):
        raise ImbalanceError(
            "Multilabel and multioutput targets are not supported. Pass one label for each row, "
            "or one-hot labels with a single 1 in each row."
        )
    return True
