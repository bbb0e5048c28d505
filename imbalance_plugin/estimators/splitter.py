"""Our folds as a scikit-learn ``cv=`` object."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from sklearn.model_selection import BaseCrossValidator

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.roles import GroupOption
from imbalance_plugin.errors import (
    ImbalanceError,
    allow,
    allowed_now,
    counted,
    suggestion,
    type_name,
)
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.parameters import seed_of
from imbalance_plugin.options import fixed_seed
from imbalance_plugin.split.request import Gap
from imbalance_plugin.split.run import fold_rows
from imbalance_plugin.split.sizes import Sizes
from imbalance_plugin.table.names import Names, series, unused_name


class Splitter(BaseCrossValidator):  # type: ignore[misc]
    """The folds of ``df.imbalance.folds``, for the ``cv=`` of scikit-learn.

    ``y`` is the target: labels, numbers with ``bins``, lists of labels, a 0/1 array with a column
    for each label, or a frame of several targets.

    Parameters
    ----------
    k
        The number of folds.
    group, time, key
        Columns of ``X``, which must then be a Polars or pandas frame. Groups may instead come as
        scikit-learn's ``groups=``. With neither, related rows are looked for in ``X``, unless
        ``group`` is ``False``.
    gap, stable, bins
        As in ``df.imbalance.split``.
    random_state, seed
        Two names for what fixes the folds. By default a seed is drawn now, so that every use
        gives the same folds.

    Examples
    --------
    >>> X, y = [[row] for row in range(12)], [0] * 9 + [1] * 3
    >>> [sum(y[row] for row in test) for _, test in Splitter(3).split(X, y)]
    [1, 1, 1]
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012 (scikit-learn's routing protocol)

    # For pickles of 0.1.0 and 0.2.0.
    random_state = None
    _allowed: frozenset[str] = frozenset()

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
        seed: int | None = None,
    ) -> None:
        if random_state is not None and seed is not None:
            raise ImbalanceError("random_state= and seed= are the same option. Pass only one.")
        seed = seed_of(random_state) if seed is None else seed
        self.random_state = random_state
        self.k = len(Sizes.folds(k))
        self.group = group
        self.time = time
        self.gap = gap
        self.key = key
        self.stable = stable
        self.bins = bins
        self.seed = seed if stable else fixed_seed(seed)
        self._allowed = allowed_now()

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.k

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield the row numbers of each fold's training and test parts."""
        if groups is not None and self.group:
            raise ImbalanceError(f"Got both group={self.group!r} and groups=. Pass one of them.")
        rows = X.shape[0] if hasattr(X, "shape") else len(X)
        columns = {
            name: _column_of(X, option, name)
            for option, names in (("group", self.group), ("time", self.time), ("key", self.key))
            for name in ([names] if isinstance(names, str) else names or [])
        }
        columns = _readable_columns(X) | columns

        def add(name: str, values: pl.Series) -> str:
            if len(values) != rows:
                raise ImbalanceError(f"X has {counted(rows)}, but {name} has {len(values):,}.")
            name = unused_name(name, columns)
            columns[name] = values
            return name

        targets = [add(name, values) for name, values in _targets(y, rows).items()]
        group = self.group if groups is None else add("groups", _values(groups))
        options = {name: getattr(self, name) for name in ("time", "gap", "key", "stable", "bins")}
        frame = pl.DataFrame(columns)
        with allow(*self._allowed):
            parts = fold_rows(frame, targets, self.k, group=group, seed=self.seed, **options)
        yield from parts


def _readable_columns(X: Any) -> dict[str, pl.Series]:
    """Return the columns that may show related or resampled rows. A sparse matrix has none."""
    if isinstance(X, list | tuple) and all(isinstance(row, str) for row in X):
        return {"text": pl.Series(X, dtype=pl.String)}
    with contextlib.suppress(TypeError, ValueError):
        if hasattr(X, "columns") or np.ndim(X) == 2:
            return containers.to_polars(X if hasattr(X, "columns") else np.asarray(X)).to_dict()
    return {}


def _column_of(X: Any, option: str, name: str) -> pl.Series:
    if not hasattr(X, "columns"):
        raise ImbalanceError(
            f"{option}={name!r} names a column, so X must be a Polars or pandas frame; got "
            f"{type_name(X)}."
        )
    if name not in X.columns:
        hint = suggestion(str(name), map(str, X.columns))
        raise ImbalanceError(f"{option}: X has no column {name!r}. {hint}")
    return _values(X[name])


def _targets(y: Any, rows: int) -> dict[str, pl.Series]:
    if y is None:
        return {"y": pl.zeros(rows, pl.Int8, eager=True)}
    if isinstance(y, pl.DataFrame):
        return {name: series(y, name) for name in y.columns}
    if hasattr(y, "columns"):
        return {str(name): _values(y[name]) for name in y.columns}
    y = y.toarray() if hasattr(y, "toarray") else y
    if getattr(y, "ndim", 1) == 1:
        return {"y": _values(y)}
    if y.shape[1] == 1 or not np.isin(y, (0, 1)).all():
        return {f"y{i}": _values(values) for i, values in enumerate(y.T)}
    marks = pl.Series(np.where(y, np.arange(y.shape[1]), -1)).arr.to_list()
    return {"y": marks.list.filter(pl.element() >= 0)}


def _values(values: Any) -> pl.Series:
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = [None if value != value else value for value in values]  # NaN among text
    return pl.Series(values).alias("")
