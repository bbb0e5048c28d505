from __future__ import annotations

from imbalance_plugin.describe.distribution import distribution
from imbalance_plugin.describe.summary import summary
from imbalance_plugin.frames.columns import Names
from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods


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
