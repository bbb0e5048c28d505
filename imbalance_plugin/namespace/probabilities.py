from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods

if TYPE_CHECKING:
    import altair as alt
    import polars as pl

    from imbalance_plugin.frames.columns import Names


class ProbabilityMethods(Methods[Frame]):
    def calibration(
        self,
        target: str,
        score: str,
        *,
        n_bins: int = 10,
        positive: Any = None,
        weight: str | None = None,
        by: Names | None = None,
    ) -> Frame:
        """Set predicted probabilities beside how often their rows turned out positive.

        Parameters
        ----------
        target, score, positive, weight, by
            As in `metrics`.
        n_bins
            The most bins of scores. They are smallest where the rare class is, and tied scores
            share one.

        Returns
        -------
        Frame
            A row for each bin, lowest first: the ``by`` columns, ``count`` (of rows, or their
            total weight), ``predicted`` (the mean score), ``observed`` (the share of positives),
            and its 95% interval, from ``observed_low`` to ``observed_high``.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 0, 0, 1, 0], "p": [0.25] * 4 + [0.75] * 2})
        >>> df.imbalance.calibration("y", "p").select("count", "predicted", "observed").rows()
        [(4, 0.25, 0.0), (2, 0.75, 0.5)]
        """
        from imbalance_plugin.metrics.calibration import calibration

        return calibration(
            self._frame, target, score, n_bins=n_bins, positive=positive, weight=weight, by=by
        )

    def plot_calibration(
        self,
        target: str,
        score: str,
        *,
        n_bins: int = 10,
        positive: Any = None,
        weight: str | None = None,
        by: Names | None = None,
    ) -> alt.LayerChart:
        """Draw the bins of `calibration`, beside the line on which true probabilities lie.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1], "p": [0.1, 0.6, 0.8]})
        >>> chart = df.imbalance.plot_calibration("y", "p")
        """
        from imbalance_plugin.metrics.charts import plot_calibration

        return plot_calibration(
            self._frame, target, score, n_bins=n_bins, positive=positive, weight=weight, by=by
        )

    def with_probability(
        self,
        target: str,
        score: str,
        *,
        fit_on: pl.DataFrame | pl.LazyFrame,
        positive: Any = None,
        weight: str | None = None,
        name: str = "probability",
    ) -> Frame:
        """Add the chance that each row is positive. It never falls as the score rises.

        Parameters
        ----------
        target, positive, weight
            As in `metrics`, for the rows of ``fit_on``. This frame needs neither column.
        score
            The column of scores, in both frames. They may lie in any range.
        fit_on
            Labelled rows that the model did not learn from. Their classes must be as common as
            they really are, or ``weight`` must make them so.
        name
            The name of the new column.

        Examples
        --------
        >>> labelled = pl.DataFrame({"y": [0, 0, 0, 1, 0, 1] * 50, "s": [2, 2, 2, 2, 7, 7] * 50})
        >>> new = pl.DataFrame({"s": [2, 7]}).imbalance.with_probability("y", "s", fit_on=labelled)
        >>> new["probability"].round(2).to_list()
        [0.25, 0.5]
        """
        from imbalance_plugin.metrics.probability import with_probability

        return with_probability(
            self._frame, target, score, fit_on=fit_on, positive=positive, weight=weight, name=name
        )

    def estimate_shares(
        self,
        target: str,
        score: str,
        *,
        fit_on: pl.DataFrame | pl.LazyFrame,
        positive: Any = None,
        by: Names | None = None,
    ) -> Frame:
        """Estimate how common the positive class is in rows that have scores and no labels.

        This assumes that each class scores as it does in ``fit_on``, and that only their shares
        have changed. It warns if the scores contradict that, or tell too little.

        Parameters
        ----------
        target, positive
            As in `metrics`, for the rows of ``fit_on``. This frame needs no labels.
        score
            The column of scores, in both frames. They need not be probabilities.
        fit_on
            Labelled rows that the model did not learn from. Their class shares do not matter.
        by
            Columns of this frame whose groups are estimated apart.

        Returns
        -------
        Frame
            A row for each group: the ``by`` columns, ``share``, and its 95% interval, from
            ``share_low`` to ``share_high``.

        Examples
        --------
        >>> labelled = pl.DataFrame({"y": [0, 0, 1, 1] * 500, "s": [2, 2, 2, 7] * 500})
        >>> new = pl.DataFrame({"s": [2] * 950 + [7] * 50})
        >>> shares = new.imbalance.estimate_shares("y", "s", fit_on=labelled)
        >>> shares.select(pl.all().round(2)).row(0, named=True)
        {'share': 0.1, 'share_low': 0.08, 'share_high': 0.13}
        """
        from imbalance_plugin.metrics.shares import estimate_shares

        return estimate_shares(self._frame, target, score, fit_on=fit_on, positive=positive, by=by)
