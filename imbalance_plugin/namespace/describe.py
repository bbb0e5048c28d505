"""The methods of ``df.imbalance`` that describe classes and columns. See ``describe/``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    from datetime import timedelta

    import altair as alt

    from imbalance_plugin.columns.bins import CutPoints
    from imbalance_plugin.columns.choice import Features, Kinds
    from imbalance_plugin.columns.row_weights import WeightOption
    from imbalance_plugin.table.names import Names


class DescribeMethods(Methods[Frame]):
    @forwards("describe.distribution")
    def distribution(
        self,
        target: str,
        *,
        by: Names | None = None,
        bins: int | CutPoints | None = None,
        weight: WeightOption = None,
    ) -> Frame:
        """Count the rows of each class, largest first. Null labels are left out.

        Parameters
        ----------
        target
            The column of class labels, or of lists of labels.
        by
            Columns to group by. Each group is counted separately.
        bins
            For a target of numbers or times: a list of cut points, or a number of quantile bins.
            Bins are numbered from 0, and each includes its upper edge.
        weight
            The column that says how many rows each one stands for. By default it is
            ``sample_weight``, if there is one. Pass False to leave weights out.

        Returns
        -------
        Frame
            A row for each class, with the ``by`` columns, the target, ``count``, ``share`` and
            ``ratio``. The ratio is the size of the largest class divided by the size of this one.
            With ``bins``, the bins come in order, the target holds each bin's number, and ``lower``
            and ``upper`` hold its edges. With lists of labels, ``share`` is the share of the rows
            that have the label. Weights do not change these columns. They add ``weighted_share``
            and its 95% interval, ``weighted_share_low`` and ``weighted_share_high``.

        Examples
        --------
        >>> pl.DataFrame({"y": ["ok"] * 8 + ["fraud"] * 2}).imbalance.distribution("y").rows()
        [('ok', 8, 0.8, 1.0), ('fraud', 2, 0.2, 4.0)]
        >>> claims = pl.DataFrame({"amount": [0] * 8 + [120, 9000]})
        >>> claims.imbalance.distribution("amount", bins=[0]).rows()
        [(0, None, 0, 8, 0.8, 1.0), (1, 0, None, 2, 0.2, 4.0)]
        """

    @forwards("describe.distribution")
    def summary(
        self,
        target: str,
        *,
        by: Names | None = None,
        bins: int | CutPoints | None = None,
        weight: WeightOption = None,
    ) -> Frame:
        """Say how imbalanced the target is, in one row for each group.

        Parameters
        ----------
        target
            The column of class labels, or of lists of labels.
        by
            Columns to group by. Each group is summarized separately.
        bins
            As in `distribution`. The classes are then the bins that hold rows.
        weight
            As in `distribution`.

        Returns
        -------
        Frame
            The columns ``rows``, ``classes``, ``null_labels``, ``majority``, ``minority``,
            ``imbalance_ratio``, ``entropy``, ``imbalance_degree`` and ``level``. The ratio is the
            size of the largest class divided by that of the smallest. The entropy is 1 if all
            classes are equally large. The level is ``balanced`` for a ratio below 1.5, ``mild``
            below 4, ``moderate`` up to 99, and ``extreme`` above that. Weights add
            ``weighted_ratio``, which is the same ratio for the classes' total weights.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok"] * 98 + ["fraud"] * 2})
        >>> df.imbalance.summary("y").select("minority", "imbalance_ratio", "level").row(0)
        ('fraud', 49.0, 'moderate')
        """

    @forwards("describe.features")
    def features(
        self,
        target: str | None = None,
        *,
        features: Features | None = None,
        by: Names | None = None,
        kinds: Kinds | None = None,
    ) -> Frame:
        """Show each column's inferred kind, the reason for it, and the rules learned for it.

        Resampling, the audit, profiles, detectors and `compare` all read columns this way. The
        rules are those that resampling would learn for the classes that it adds rows to. Without a
        target, they are learned from all rows.

        Parameters
        ----------
        target
            The column of class labels, which is not listed.
        features
            Names or selectors of the columns to use. All others are ``carried``: they are copied
            to new rows, and play no part in distances.
        by
            Columns that group the rows, and so are not features.
        kinds
            Overrides the kind of some columns, such as ``{"price": "continuous"}``.

        Returns
        -------
        Frame
            A row for each column other than ``target`` and ``by``, with its name in ``column``, its
            ``kind`` and the ``reason``. The kinds are ``embedding``, ``carried``, ``category``,
            ``discrete``, ``whole`` and ``continuous``.

        Examples
        --------
        >>> df = pl.DataFrame({"Customer ID": range(90), "plan": [250, 750, 3000] * 30})
        >>> for column, kind, reason in df.imbalance.features().rows():
        ...     print(f"{column}: {kind}. {reason}")
        Customer ID: carried. Its name ends in 'id', so it is an identifier.
        plan: discrete. It holds only 3 different values.
        """

    @forwards("describe.charts")
    def plot(
        self,
        target: str,
        *,
        by: Names | None = None,
        time: str | None = None,
        every: str | timedelta | float | None = None,
        weight: WeightOption = None,
    ) -> alt.LayerChart | alt.FacetChart:
        """Draw the share of each class. This needs the ``plot`` extra.

        Parameters
        ----------
        target
            The column of class labels.
        by
            Columns that define segments. Each segment gets its own bar or line.
        time
            The column of times along which to draw the shares. It may hold dates, datetimes, ISO
            text or numbers.
        every
            The length of a period, as in `audit`.
        weight
            As in `distribution`. With weights, each share is drawn both by rows and by weight.

        Returns
        -------
        alt.LayerChart or alt.FacetChart
            With ``by`` or ``time``, each class has a panel with a scale of its own. The chart
            holds only the counts, however large the frame.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok", "ok", "ok", "fraud"]})
        >>> [row["share"] for row in df.imbalance.plot("y").data.values]
        [0.75, 0.25]
        """
