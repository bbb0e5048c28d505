"""The signatures and docstrings of the methods that resample."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    import pyarrow

    from imbalance_plugin.columns.bins import CutPoints
    from imbalance_plugin.columns.choice import Features, Kinds
    from imbalance_plugin.columns.rules.user_rules import Rules
    from imbalance_plugin.plugin_api.strategy import Chain, Strategy
    from imbalance_plugin.resample.request import Counts
    from imbalance_plugin.table.names import Names


class _Options(TypedDict, total=False):
    balance: float | None
    counts: Counts | None
    features: Features | None
    kinds: Kinds | None
    rules: Rules
    by: Names | None
    key: Names | None
    bins: CutPoints | None
    reweight: bool
    scale: bool
    approximate: bool
    provenance: bool
    seed: int | None


class _SmoteOptions(_Options, total=False):
    k_neighbors: int
    categorical: Literal["nearer", "vote"]


class ResampleMethods(Methods[Frame]):
    @forwards("resample.run")
    def resample(
        self,
        target: str,
        strategy: str | Strategy | Chain,
        *,
        balance: float | None = None,
        counts: Counts | None = None,
        features: Features | None = None,
        kinds: Kinds | None = None,
        rules: Rules = (),
        by: Names | None = None,
        key: Names | None = None,
        bins: CutPoints | None = None,
        reweight: bool = False,
        scale: bool = True,
        approximate: bool = False,
        provenance: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> Frame:
        """Change the class sizes. Split first, and resample the training part alone.

        The rows that stay keep their order and their values, except for ``sample_weight``. New rows
        follow them. If a column marks a split, as that of `with_split` or a flag ``is_test`` does,
        only the training rows change. The unfiltered result of `with_fold` is refused.

        Parameters
        ----------
        target
            The column of class labels. Rows where it is null stay as they are.
        strategy
            A name from ``imb.strategies()``, a `Strategy` object or a `Chain`.
        balance
            The wanted ratio of the smallest class to the largest: above 0, and by default 1.
        counts
            Instead of ``balance``: one size for every class, or ``{label: size}`` for some.
        features
            Names or selectors of the columns that are used for distances and are interpolated. A
            new row copies the others from its nearer parent. By default, all are used except
            identifiers, dates and nested columns other than embeddings. `features` shows which.
        kinds
            Overrides the inferred kind of a column, as in ``{"price": "continuous"}``. That kind
            then decides which values a new row may hold, in place of the learned rules.
        rules
            Boolean expressions on one row, such as ``pl.col("paid") <= pl.col("billed")``, which
            new rows must satisfy as well as the learned rules. Each applies only to the new rows
            whose parents satisfy it.
        by
            Columns within whose groups sizes are set and neighbors are found.
        key
            Columns that identify each row, for ``"random_under"`` and ``"random_over"``. The
            choice then follows the keys and the seed, which is 0 by default. The order of the rows
            does not matter, and new rows displace as few old ones as exact counts allow.
        bins
            Cut points for a target of numbers or times, whose bins then serve as classes. A bin
            holds its upper edge, and ``counts`` names bins by number, from 0. A new row's target
            is interpolated like a feature, and stays in its bin.
        reweight
            Add the column ``sample_weight``, or rescale the one that is there, so that each class
            of each ``by`` group weighs what it did in the input. Without it, a ``sample_weight``
            that is there is rescaled so that each class weighs in proportion to its new size.
        scale
            Standardize the features before measuring distances.
        approximate
            Let large neighbor searches miss about 2% of the true neighbors, to save time.
        provenance
            Append ``imb_origin``, ``imb_source``, ``imb_neighbor`` and ``imb_step``, which say
            where each row came from.
        seed
            Fixes the result. By default one is drawn at this call.
        **options
            Passed to the strategy, such as ``k_neighbors=5``.

        Examples
        --------
        >>> labels = ["a"] * 100 + ["b"] * 20 + ["c"] * 10
        >>> df = pl.DataFrame({"x": [n**0.5 for n in range(130)], "y": labels})
        >>> grown = df.imbalance.resample("y", "smote", balance=0.5, seed=0)
        >>> grown.imbalance.distribution("y").select("y", "count").rows()
        [('a', 100), ('b', 50), ('c', 50)]

        Keep few rows, with weights that undo the change:

        >>> fewer = df.imbalance.resample("y", "random_under", counts=50, reweight=True)
        >>> fewer.select("y", "sample_weight").unique().sort("y").rows()
        [('a', 2.0), ('b', 1.0), ('c', 1.0)]
        """

    def oversample(self, target: str, **options: Unpack[_Options]) -> Frame:
        """Copy rows of the smaller classes: `resample` with ``"random_over"``, and its options.

        Examples
        --------
        >>> pl.DataFrame({"y": [0, 0, 0, 1]}).imbalance.oversample("y")["y"].to_list()
        [0, 0, 0, 1, 1, 1]
        """
        return self.resample(target, "random_over", **options)

    def undersample(self, target: str, **options: Unpack[_Options]) -> Frame:
        """Drop rows of the larger classes: `resample` with ``"random_under"``, and its options.

        Examples
        --------
        >>> pl.DataFrame({"y": [0, 0, 0, 1]}).imbalance.undersample("y")["y"].to_list()
        [0, 1]
        """
        return self.resample(target, "random_under", **options)

    def smote(self, target: str, **options: Unpack[_SmoteOptions]) -> Frame:
        """Add rows between neighbors of a class: `resample` with ``"smote"``, and its options.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [7, 8, 9, 0, 100], "y": [0, 0, 0, 1, 1]})
        >>> x, y = df.imbalance.smote("y", k_neighbors=1).row(-1)
        >>> 0 <= x <= 100, y
        (True, 1)
        """
        return self.resample(target, "smote", **options)

    @forwards("resample.batches")
    def batches(
        self, target: str, batch_size: int, *, n_batches: int | None = None, seed: int | None = None
    ) -> pyarrow.RecordBatchReader:
        """Give class-balanced Arrow batches for a training loop.

        Each class is drawn in a random order without repeats, and reshuffled when it runs out.
        A LazyFrame is collected at this call.

        Parameters
        ----------
        target
            The column of class labels. Rows where it is null are left out, with a warning.
        batch_size
            The rows in each batch. Its classes differ in size by one row at most.
        n_batches
            By default, enough for one pass over the largest class.
        seed
            Fixes the result. By default one is drawn at this call.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 12 + [1] * 2})
        >>> [sum(batch["y"].to_pylist()) for batch in df.imbalance.batches("y", 8)]
        [4, 4, 4]
        """
