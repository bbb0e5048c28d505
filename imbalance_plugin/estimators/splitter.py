"""A scikit-learn cross-validator that gives the folds of ``df.imbalance.folds``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.roles import GroupOption
from imbalance_plugin.errors import ImbalanceError, allow, allowed_now, counted
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.parameters import seed_of
from imbalance_plugin.options import fixed_seed
from imbalance_plugin.split.gaps import Gap, gap_columns
from imbalance_plugin.split.run import fold_rows
from imbalance_plugin.split.sizes import Sizes
from imbalance_plugin.table.names import Names, unused_name


class Splitter(BaseCrossValidator):  # type: ignore[misc]
    """The folds of ``df.imbalance.folds``, for the ``cv=`` of scikit-learn.

    ``y`` is the target: labels, numbers with ``bins``, lists of labels, a 0/1 array with a column
    for each label, or a frame of several targets.

    Parameters
    ----------
    k
        The number of folds.
    group, time, key
        Columns of ``X``, which must then be a Polars, pandas or Arrow table. Groups may instead
        come as scikit-learn's ``groups=``. By default they are inferred from the columns of ``X``,
        if it is not sparse. Pass ``group=False`` to treat the rows as independent.
    gap, stable, bins
        As in ``df.imbalance.split``. A column or an expression in ``gap`` reads ``X``.
    random_state
        The seed. By default one is drawn when the splitter is created, and kept in the attribute
        ``random_state``, so that every call of `split` gives the same folds.

    Examples
    --------
    >>> X, y = [[row] for row in range(12)], [0] * 9 + [1] * 3
    >>> [sum(y[row] for row in test) for _, test in Splitter(3).split(X, y)]
    [1, 1, 1]
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012 (scikit-learn's routing protocol)

    _allowed: frozenset[str] = frozenset()  # Pickles of 0.1.0 and 0.2.0 need the default.

    def __init__(
        self,
        k: int = 5,
        *,
        group: GroupOption = None,
        time: str | None = None,
        gap: Gap | None = None,
        key: Names | None = None,
        stable: bool = False,
        bins: int | None = None,
        random_state: Any = None,
    ) -> None:
        if stable and random_state is None:
            raise ImbalanceError(
                "stable=True needs random_state=, or each run would give other folds."
            )
        self.k = len(Sizes.folds(k))
        self.group = group
        self.time = time
        self.gap = gap
        self.key = key
        self.stable = stable
        self.bins = bins
        # An integer here also tells scikit-learn's halving searches that the folds never change.
        self.random_state = fixed_seed(seed_of(random_state))
        self._allowed = allowed_now()

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.k

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield the row numbers of each fold's training and test parts."""
        if _is_lightgbm_placeholder(X, groups):
            groups = None
        if groups is not None and self.group:
            raise ImbalanceError(f"Got both group={self.group!r} and groups=. Pass one of them.")
        X = X.collect() if isinstance(X, pl.LazyFrame) else X
        rows = X.shape[0] if hasattr(X, "shape") else len(X)
        columns = containers.readable_columns(X)
        named = {"group": self.group, "time": self.time, "key": self.key}
        for option, names in (named | {"gap": gap_columns(self.gap)}).items():
            if names:
                columns |= containers.plain_columns(X, option, names)

        def add_column(name: str, values: pl.Series) -> str:
            if len(values) != rows:
                raise ImbalanceError(f"X has {counted(rows)}, but {name} has {len(values):,}.")
            name = unused_name(name, columns)
            columns[name] = values
            return name

        targets = [add_column(name, values) for name, values in _target_columns(y, rows).items()]
        group = self.group if groups is None else add_column("groups", containers.to_series(groups))
        options = {name: getattr(self, name) for name in ("time", "gap", "key", "stable", "bins")}
        frame, seed = pl.DataFrame(columns), self.random_state
        with allow(*self._allowed):
            folds = fold_rows(frame, targets, self.k, group=group, seed=seed, **options)
        yield from folds

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        if "seed" in state:  # Pickles of 0.1.0 to 0.3.0 hold the seed under that name.
            self.random_state = state["seed"]
            delattr(self, "seed")


def _is_lightgbm_placeholder(X: Any, groups: Any) -> bool:
    """Return whether ``groups`` is what ``lightgbm.cv`` passes for a dataset without groups.

    It passes all zeros, and a flat array as ``X``. Beside real features, a single group is still
    refused, since ignoring it would hide a mistake.
    """
    is_flat = all(isinstance(each, np.ndarray) and each.ndim == 1 for each in (X, groups))
    return is_flat and X.dtype.kind == "f" and groups.dtype.kind == "i" and not groups.any()


def _target_columns(y: Any, rows: int) -> dict[str, pl.Series]:
    """Convert ``y`` to one column for each target. Without ``y``, all rows are of one class."""
    if y is None:
        return {"y": pl.zeros(rows, pl.Int8, eager=True)}
    if containers.is_frame(y):
        return containers.plain_columns(y, "y", containers.column_names(y))
    y = y.toarray() if sparse.issparse(y) else y
    if getattr(y, "ndim", 1) == 1:
        return {"y": containers.to_series(y)}
    if y.shape[1] == 1 or not np.isin(y, (0, 1)).all():
        return {f"y{i}": containers.to_series(values) for i, values in enumerate(y.T)}
    # A multilabel indicator matrix becomes the list of each row's labels.
    label_lists = pl.Series(np.where(y, np.arange(y.shape[1]), -1)).arr.to_list()
    return {"y": label_lists.list.filter(pl.element() >= 0)}
