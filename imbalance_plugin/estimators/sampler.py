"""Resample the ``X``, ``y`` and weights of scikit-learn, which come as separate objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.base import OneToOneFeatureMixin

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.columns.choice import PART_COLUMNS
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.errors import ImbalanceError, allowed_now
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.parameters import WithOptions, with_allowed
from imbalance_plugin.plugin_api.registry import OWN_OPTIONS
from imbalance_plugin.plugin_api.strategy import Chain, Strategy
from imbalance_plugin.resample.request import Counts, steps_of
from imbalance_plugin.resample.run import resample
from imbalance_plugin.table.names import unused_name


class Sampler(OneToOneFeatureMixin, WithOptions):  # type: ignore[misc]
    """A strategy with ``fit_resample``, for imbalanced-learn's ``Pipeline`` and code like it.

    A strategy that reads no features, such as ``"random_under"``, also takes a sparse matrix or a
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
        self._allowed = allowed_now()

    def fit(self, X: Any, y: Any) -> Self:
        """Run `fit_resample`, and keep only ``sample_indices_``."""
        self.fit_resample(X, y)
        return self

    @with_allowed
    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the resampled ``X`` and ``y``, each in the type of container that was passed.

        Afterwards, ``sample_indices_`` holds the position of each output row's source: the input
        row that it is, or that it was generated from.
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
        if not containers.is_frame_or_series(y):
            y = np.asarray(y) if is_one_hot else labels
        return rows, containers.take(y, result.sources)


def _is_one_hot(y: Any) -> bool:
    """Return whether ``y`` has a column for each class, or raise if it holds several targets."""
    if np.ndim(y) != 2 or (indicators := np.asarray(y)).shape[1] == 1:
        return False
    if not (np.isin(indicators, (0, 1)).all() and (indicators.sum(axis=1) == 1).all()):
        raise ImbalanceError(
            "Multilabel and multioutput targets are not supported. Pass one label for each row, "
            "or one-hot labels with a single 1 in each row."
        )
    return True


@dataclass(frozen=True)
class Resampled:
    """A resampled ``table``, with each row's source position in the input, and its weight."""

    table: Any
    sources: Ints
    weights: Floats | None


def resampled(
    table: Any, labels: Labels, weights: Floats | None, strategy: Any, options: Mapping[str, Any]
) -> Resampled:
    """Resample the result of `containers.checked_table`, with the options of ``resample``."""
    if (labels == labels[:1]).all():
        raise ImbalanceError("y has only one class, and rebalancing needs two.")
    has_weights = WEIGHT in getattr(table, "columns", ())
    needs_features = has_weights or reads_features(strategy, options)
    frame = containers.to_polars(table) if needs_features else _grouping_columns(table, options)
    if not needs_features:
        feature_options = ("features", "kinds", "rules")
        options = {name: value for name, value in options.items() if name not in feature_options}
    target, source = (unused_name(name, frame.columns) for name in ("y", "source"))
    # The row numbers travel in a Struct, which is never interpolated, so each synthetic row gets
    # the number of its nearer parent.
    numbers = pl.int_range(len(labels), eager=True).to_frame().to_struct(source)
    columns = {each.name: each for each in [*frame, label_series(target, labels), numbers]}
    reweights = options.get("reweight") or weights is not None
    if reweights:  # Resampling rewrites this column, so a feature of that name is set aside.
        columns.pop(WEIGHT, None)
        columns |= {} if weights is None else {WEIGHT: pl.Series(weights)}
    result = resample(pl.DataFrame(columns), target, strategy, **options)

    sources = result[source].struct[0].to_numpy()
    weights = result.drop_in_place(WEIGHT).to_numpy(writable=True) if reweights else None
    if not needs_features:
        return Resampled(containers.take(table, sources), sources, weights)
    rows = [
        result[name] if name in result.columns else frame[name][sources] for name in frame.columns
    ]
    restored = containers.from_polars(pl.DataFrame(rows), table, frame, sources)
    return Resampled(restored, sources, weights)


def reads_features(strategy: Any, options: Mapping[str, Any]) -> bool:
    """Return whether a strategy needs the features, and not only the class counts."""
    core_options = OWN_OPTIONS["strategy"]
    strategy_options = {name: value for name, value in options.items() if name not in core_options}
    return any(step.needs != "counts" for _, step in steps_of(strategy, strategy_options))


def label_series(name: str, labels: Labels) -> pl.Series:
    """Convert labels to a Series. An object array gets the dtype of its values."""
    return pl.Series(name, labels.tolist() if labels.dtype == object else labels)


def _grouping_columns(table: Any, options: Mapping[str, Any]) -> pl.DataFrame:
    """Convert the columns that every strategy needs: ``by``, ``key`` and any that mark a split."""
    given = [options.get(option) or [] for option in ("by", "key")]
    names = [name for each in given for name in ([each] if isinstance(each, str) else each)]
    if not hasattr(table, "columns"):
        return containers.to_polars(table) if names else pl.DataFrame()
    names += [name for name in PART_COLUMNS if name in table.columns]
    return containers.named_columns(table, list(dict.fromkeys(names)))
