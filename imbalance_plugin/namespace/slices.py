"""The method of ``df.imbalance`` that says where the trouble is. See ``slices/``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    import polars as pl

    from imbalance_plugin.columns.choice import Features, Kinds
    from imbalance_plugin.columns.roles import GroupOption
    from imbalance_plugin.columns.row_weights import WeightOption


class SliceMethods(Methods[Frame]):
    @forwards("slices.run")
    def slices(
        self,
        target: str | pl.Expr | None = None,
        *,
        reference: pl.DataFrame | pl.LazyFrame | None = None,
        positive: Any = None,
        features: Features | None = None,
        kinds: Kinds | None = None,
        weight: WeightOption = None,
        group: GroupOption = None,
        n: int = 5,
    ) -> pl.DataFrame:
        """Find where a class is far more or less common, or where rows differ from a reference.

        A *slice* is a condition on one or two columns. The search corrects for the number of
        conditions that it tries, for weights and for related rows. It is designed to report a slice
        in at most 1% of tables that hold only noise. A large table is searched on a sample, and
        each slice that is found is then counted in all rows.

        Parameters
        ----------
        target
            The column of class labels, or a Boolean expression, such as one that marks a model's
            errors. The expression's own columns are not searched.
        reference
            A frame that represents the population. The search then looks for slices that are more
            or less common here than there, and treats ``target`` as an ordinary column.
        positive
            The class to look for. By default it is the smaller of two classes. With more classes,
            each one except the largest is searched for.
        features
            Names or selectors of the columns to search.
        kinds
            Overrides the inferred kind of some columns, as in ``{"zone": "category"}``. `features`
            lists the kinds.
        weight
            The column that says how many rows each one stands for. By default it is
            ``sample_weight``, if there is one. Pass False to count each row once. A ``reference``
            is weighted by its own column of that name, or else by its ``sample_weight``.
        group
            Columns whose rows belong together, such as those of one patient. By default the groups
            are inferred. Pass False to treat the rows as independent.
        n
            The largest number of slices to return.

        Returns
        -------
        pl.DataFrame
            A row for each slice, best first, also for a LazyFrame. ``slice`` is an SQL condition
            for `polars.sql_expr`, and ``rows`` counts the rows that meet it. ``share`` is the
            class's share in the slice, and ``expected`` its share elsewhere. With ``reference``,
            they are the slice's share of these rows and of the reference's. ``share_low`` and
            ``share_high`` are a 95% interval, and ``p_value`` is corrected for the search. With
            several classes, a column that is named like the target gives the class.

        Examples
        --------
        >>> channel = ["web"] * 200 + ["shop"] * 800
        >>> fraud = [True] * 50 + [False] * 940 + [True] * 10
        >>> df = pl.DataFrame({"channel": channel, "fraud": fraud})
        >>> df.imbalance.slices("fraud").select("slice", "rows", "share", "expected").rows()
        [('"channel" = \\'web\\'', 200, 0.25, 0.0125)]
        """
