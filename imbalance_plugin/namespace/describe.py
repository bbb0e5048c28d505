from __future__ import annotations

from typing import TYPE_CHECKING

from imbalance_plugin.describe.distribution import distribution
from imbalance_plugin.describe.summary import summary
from imbalance_plugin.frames.columns import Names
from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods

if TYPE_CHECKING:
    from datetime import timedelta

    import altair


class DescribeMethods(Methods[Frame]):
    def distribution(self, target: str, *, by: Names | None = None) -> Frame:
        """Count the rows of each class, largest first. Null labels are left out.

        Parameters
        ----------
        target
            The column of class labels.
        by
            Columns whose groups are counted apart.

        Returns
        -------
        Frame
            The ``by`` columns, the target, ``count``, ``share``, and ``ratio``: the largest
            class over this one.

        Examples
        --------
        >>> pl.DataFrame({"y": ["ok"] * 8 + ["fraud"] * 2}).imbalance.distribution("y").rows()
        [('ok', 8, 0.8, 1.0), ('fraud', 2, 0.2, 4.0)]
        """
        return distribution(self._frame, target, by=by)

    def summary(self, target: str, *, by: Names | None = None) -> Frame:
        """Say how imbalanced the target is, in one row for each group.

        Parameters
        ----------
        target
            The column of class labels.
        by
            Columns whose groups are described apart.

        Returns
        -------
        Frame
            ``rows``, ``classes``, ``null_labels``, the ``majority`` and ``minority`` labels,
            ``imbalance_ratio`` (largest class over smallest), ``entropy`` (1 is even),
            ``imbalance_degree``, and ``level``: ``balanced`` below a ratio of 1.5, ``mild``
            below 4, ``moderate`` up to 99, and ``extreme`` above.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok"] * 98 + ["fraud"] * 2})
        >>> df.imbalance.summary("y").select("minority", "imbalance_ratio", "level").row(0)
        ('fraud', 49.0, 'moderate')
        """
        return summary(self._frame, target, by=by)

    def plot(
        self,
        target: str,
        *,
        by: Names | None = None,
        time: str | None = None,
        every: str | timedelta | float | None = None,
    ) -> altair.LayerChart | altair.FacetChart:
        """Draw the share of each class. This needs the ``plot`` extra.

        Parameters
        ----------
        target
            The column of class labels.
        by
            Columns whose segments are drawn apart.
        time
            A Date, Datetime or numeric column along which to draw the shares.
        every
            The length of a period, as in `audit`.

        Returns
        -------
        altair.LayerChart or altair.FacetChart
            With ``by`` or ``time``, each class has a panel with a scale of its own. The chart
            holds only the counts, however large the frame.

        Examples
        --------
        >>> df = pl.DataFrame({"y": ["ok", "ok", "ok", "fraud"]})
        >>> [row["share"] for row in df.imbalance.plot("y").data.values]
        [0.75, 0.25]
        """
        from imbalance_plugin.describe.charts import plot

        return plot(self._frame, target, by=by, time=time, every=every)
