from __future__ import annotations

import polars as pl

from imbalance_plugin.describe import expressions


class ImbalanceExpr:
    """The methods of ``pl.col(...).imbalance``. Inside ``over`` or ``agg`` they see the group.

    ``imb.ImbalanceExpr(pl.col("y"))`` gives the same methods, fully typed.
    """

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def share(self) -> pl.Expr:
        """The share of the labelled rows that are in each row's class.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["a", "a", "a", "b", None]})
        >>> df.select(pl.col("y").imbalance.share()).to_series().to_list()
        [0.75, 0.75, 0.75, 0.25, None]
        """
        return expressions.share(self._expr)

    def is_minority(self) -> pl.Expr:
        """Whether each row's class has less than an equal share of the rows.

        Examples
        --------
        >>> pl.DataFrame({"y": ["a", "a", "b"]}).filter(pl.col("y").imbalance.is_minority()).rows()
        [('b',)]
        """
        return expressions.is_minority(self._expr)

    def ratio(self) -> pl.Expr:
        """The largest class over the smallest: one value, null with fewer than two classes.

        Examples
        --------
        >>> pl.DataFrame({"y": [0, 0, 0, 1]}).select(pl.col("y").imbalance.ratio()).item()
        3.0
        """
        return expressions.ratio(self._expr)
