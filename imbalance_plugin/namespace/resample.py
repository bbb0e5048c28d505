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
        """Add or remove rows to change the class sizes.

        Split first, and resample only the training part. The rows that are kept have their original
        order and values, except for ``sample_weight``. New rows come after them. If a column marks
        a split, as that of `with_split` or a flag ``is_test`` does, only the training rows are
        resampled. The result of `with_fold` is refused until you filter it to the training rows.

        Parameters
        ----------
        target
            The column of class labels. Rows where it is null stay as they are.
        strategy
            A name from ``imb.strategies()``, a `Strategy` object or a `Chain`.
        balance
            The ratio of the smallest class to the largest that the result should have. It must be
            above 0, and is 1 by default.
        counts
            An alternative to ``balance``: one size for every class, or ``{label: size}`` for some
            of them.
        features
            Names or selectors of the columns that are used for distances and are interpolated. A
            new row is made from real rows, its *parents*, and copies all other columns from the
            nearer one. By default, the features are the columns that `features` does not list as
            ``carried``.
        kinds
            Overrides the inferred kind of a column, as in ``{"price": "continuous"}``. That kind
            then decides which values a new row may hold, in place of the learned rules.
        rules
            Boolean expressions on one row, such as ``pl.col("paid") <= pl.col("billed")``, which
            new rows must satisfy as well as the learned rules. Each applies only to the new rows
            whose parents satisfy it.
        by
            Columns to group by. Each group is resampled separately, with neighbors from that group
            only.
        key
            Columns that identify each row, for ``"random_under"`` and ``"random_over"``. The choice
            of rows then depends on their keys and the seed, and not on their order. When rows are
            added to the table, the earlier choice changes as little as exact counts allow.
        bins
            Cut points for a target of numbers or times, whose bins then serve as classes. A bin
            includes its upper edge, and ``counts`` names bins by number, from 0. A new row's target
            is interpolated like a feature, and stays in its bin.
        reweight
            Whether to add or rescale the column ``sample_weight`` so that each class, in each
            ``by`` group, keeps the total weight that it had in the input. Otherwise an existing
            ``sample_weight`` is rescaled so that each class's total is proportional to its new
            size.
        scale
            Whether to standardize the features before distances are measured.
        approximate
            Whether large neighbor searches may miss about 2% of the true neighbors, to save time.
        provenance
            Whether to add the columns ``imb_origin``, ``imb_source``, ``imb_neighbor`` and
            ``imb_step``, which say where each row came from.
        seed
            Makes the result reproducible. By default, a random seed is drawn when you call the
            method. With ``key``, the default is 0.
        **options
            Options of the strategy, such as ``k_neighbors=5``.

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
        """Return class-balanced Arrow batches for a training loop.

        The rows of each class are drawn in a random order without repeats, and are shuffled again
        when they run out. A LazyFrame is collected when you call the method.

        Parameters
        ----------
        target
            The column of class labels. Rows where it is null are left out, with a warning.
        batch_size
            The number of rows in each batch. The classes in a batch differ in size by at most one
            row.
        n_batches
            The number of batches. By default there are enough for one pass over the largest class.
        seed
            Makes the result reproducible. By default, a random seed is drawn when you call the
            method.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 12 + [1] * 2})
        >>> [sum(batch["y"].to_pylist()) for batch in df.imbalance.batches("y", 8)]
        [4, 4, 4]
        """
