"""The methods of ``pl.col(...).imbalance``, which return Polars expressions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import polars as pl

from imbalance_plugin.describe import expressions
from imbalance_plugin.weights.schemes import Scheme, correct_prior, weight


class ImbalanceExpr:
    """The methods of ``pl.col(...).imbalance``. Inside ``over`` or ``agg`` they see the group.

    ``imb.ImbalanceExpr(pl.col("y"))`` gives the same methods, fully typed.
    """

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def share(self) -> pl.Expr:
        """Return, for each row, the share of the labelled rows that are in its class.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["a", "a", "a", "b", None]})
        >>> df.select(pl.col("y").imbalance.share()).to_series().to_list()
        [0.75, 0.75, 0.75, 0.25, None]
        """
        return expressions.share(self._expr)

    def is_minority(self) -> pl.Expr:
        """Return whether each row's class is smaller than the average class.

        Examples
        --------
        >>> pl.DataFrame({"y": ["a", "a", "b"]}).filter(pl.col("y").imbalance.is_minority()).rows()
        [('b',)]
        """
        return expressions.is_minority(self._expr)

    def ratio(self, classes: Iterable[Any] | None = None) -> pl.Expr:
        """Return the size of the largest class divided by that of the smallest.

        The result is a single value. It is null if there are fewer than two classes.

        Parameters
        ----------
        classes
            The labels that should be there. If one has no row, the ratio is infinity, so that a
            rule such as ``ratio() < 100`` also fails when a class has vanished.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 0, 1]})
        >>> df.select(pl.col("y").imbalance.ratio()).item()
        3.0
        >>> df.head(3).select(pl.col("y").imbalance.ratio(classes=[0, 1])).item()
        inf
        """
        return expressions.ratio(self._expr, classes)

    def lump(self, min_count: int, other: Any = "other") -> pl.Expr:
        """Merge the classes that have fewer than ``min_count`` rows into one. Nulls stay null.

        Parameters
        ----------
        min_count
            The number of rows that a class needs in order to keep its own label.
        other
            The label of the merged class. If the column's dtype can hold it, the dtype is kept.
            Otherwise the result is text.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [1, 1, 2, 3, None]})
        >>> df.select(pl.col("y").imbalance.lump(2))["y"].to_list()
        ['1', '1', 'other', 'other', None]
        >>> df.select(pl.col("y").imbalance.lump(2, other=-1))["y"].to_list()
        [1, 1, -1, -1, None]
        """
        return expressions.lump(self._expr, min_count, other)

    def weight(self, scheme: Scheme = "balanced", *, beta: float | None = None) -> pl.Expr:
        """Return the weight of each row's class, with the options of ``class_weights``.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["a", "a", "a", "b", None]})
        >>> df.select(pl.col("y").imbalance.weight("majority"))["y"].to_list()
        [1.0, 1.0, 1.0, 3.0, None]
        """
        return weight(self._expr, scheme, beta)

    def correct_prior(self, *, trained: float, actual: float) -> pl.Expr:
        """Turn a probability learned on rebalanced rows into one for the real class shares.

        The correction works well for logistic regression. For trees that were trained on
        oversampled rows, it can understate the probability several times over, so use
        ``with_probability`` with held-out rows instead. A value outside the range from 0 to 1 gives
        null.

        Parameters
        ----------
        trained
            The share of the positive class in the rows that the model learned from.
        actual
            The share of the positive class in the rows that the model will score.

        Examples
        --------
        >>> corrected = pl.col("p").imbalance.correct_prior(trained=0.5, actual=0.2)
        >>> pl.DataFrame({"p": [0.0, 0.5, 1.0]}).select(corrected)["p"].to_list()
        [0.0, 0.2, 1.0]
        """
        return correct_prior(self._expr, trained, actual)
