from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    import altair as alt
    import polars as pl

    from imbalance_plugin.columns.roles import GroupOption
    from imbalance_plugin.columns.row_weights import WeightOption
    from imbalance_plugin.metrics.thresholds import ThresholdMetric
    from imbalance_plugin.table.names import Names


class MetricMethods(Methods[Frame]):
    @forwards("metrics.measures")
    def confusion(
        self, target: str, prediction: str, *, weight: WeightOption = None, by: Names | None = None
    ) -> Frame:
        """Count each pair of ``actual`` and ``predicted`` label, even those that never occur.

        The parameters are those of `metrics`.

        Examples
        --------
        >>> pl.DataFrame({"y": [0, 0, 1], "p": [0, 1, 1]}).imbalance.confusion("y", "p").rows()
        [(0, 0, 1), (0, 1, 1), (1, 0, 0), (1, 1, 1)]
        """

    @forwards("metrics.measures")
    def class_report(
        self,
        target: str,
        prediction: str,
        *,
        weight: WeightOption = None,
        by: Names | None = None,
        group: GroupOption = None,
    ) -> Frame:
        """Say how well each class is predicted. The parameters are those of `metrics`.

        Returns
        -------
        Frame
            The ``by`` columns, the target, ``precision``, ``recall``, ``specificity``, ``f1``,
            ``support``, and 95% intervals: ``precision_low``, ``precision_high``,
            ``recall_low`` and ``recall_high``. An undefined value is null.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 0, 1], "p": [0, 0, 0, 0]})
        >>> df.imbalance.class_report("y", "p").select("y", "precision", "recall").rows()
        [(0, 0.75, 1.0), (1, None, 0.0)]
        """

    @forwards("metrics.measures")
    def metrics(
        self,
        target: str,
        prediction: str | None = None,
        *,
        score: str | Mapping[Any, str] | None = None,
        positive: Any = None,
        weight: WeightOption = None,
        by: Names | None = None,
        group: GroupOption = None,
        intervals: bool = False,
    ) -> Frame:
        """Measure predictions, scores or both, in one row for each group.

        Parameters
        ----------
        target
            The column of true labels. Rows with a null label, prediction or score are left out,
            with a warning.
        prediction
            The column of predicted labels. It gives ``accuracy``, ``baseline_accuracy`` (always
            guessing the majority), ``balanced_accuracy``, ``macro_`` and ``weighted_`` precision,
            recall and F1, ``g_mean`` and ``mcc``.
        score
            The column of scores. It gives ``average_precision`` and ``roc_auc``, and ``brier``
            and ``log_loss``, which are null unless every score lies between 0 and 1. For a score
            of each class, pass a dict from each label to its column, or an Array column in the
            order of the sorted labels. The first two figures are then means over the classes.
        positive
            The label that the score rises with. By default it is True or 1 for Boolean, 0/1 and
            -1/1 labels, unless the other label is rarer and the scores clearly rise with it. Of
            any other two labels, it is the rarer.
        weight
            The column of row weights. By default it is ``sample_weight``, if the frame has one.
            Weights that only balance the classes are left out with a warning, and those that
            might do so are refused. ``False`` uses no weights.
        by
            Columns whose groups are measured apart.
        group
            Columns that name whose row each is, such as a customer's id. Intervals then count
            those groups, and not rows; no other figure changes. By default the groups are inferred
            from rows whose labels or errors agree. ``False`` treats the rows as independent.
        intervals
            Adds 95% intervals after ``balanced_accuracy``, ``average_precision``, ``roc_auc`` and
            ``brier``, in columns whose names end in ``_low`` and ``_high``.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 99 + [1], "p": [0] * 100})
        >>> df.imbalance.metrics("y", "p").select("accuracy", "balanced_accuracy").row(0)
        (0.99, 0.5)
        >>> df = pl.DataFrame({"y": [0, 0, 0, 1, 0, 0, 1, 1] * 5, "s": range(40)})
        >>> figures = df.imbalance.metrics("y", score="s", intervals=True)
        >>> figures.select(pl.col("^roc_auc.*$").round(2)).row(0)
        (0.57, 0.39, 0.76)
        """

    @forwards("metrics.thresholds")
    def thresholds(
        self,
        target: str,
        score: str,
        *,
        positive: Any = None,
        weight: WeightOption = None,
        by: Names | None = None,
    ) -> Frame:
        """Say what each threshold would flag. The parameters are those of `metrics`.

        Returns
        -------
        Frame
            A row for each distinct score, highest first: the ``by`` columns, ``threshold``,
            ``flagged`` (the number of rows that score at least as high, whatever they weigh),
            ``precision``, ``recall`` and ``lift`` (the precision over that of guessing).

        Examples
        --------
        >>> df = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.5, 0.5, 0.1]})
        >>> df.imbalance.thresholds("y", "s").drop("precision").row(0, named=True)
        {'threshold': 0.9, 'flagged': 1, 'recall': 0.5, 'lift': 2.0}
        """

    @forwards("metrics.thresholds")
    def best_threshold(
        self,
        target: str,
        score: str,
        *,
        metric: ThresholdMetric | None = None,
        beta: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        costs: Mapping[str, float | str | pl.Expr] | None = None,
        budget: float | None = None,
        confidence: float | None = None,
        positive: Any = None,
        weight: WeightOption = None,
        group: GroupOption = None,
    ) -> float:
        """Return the best score at or above which to call a row positive; of equals, the highest.

        Choose it on rows that the model did not learn from, and measure it on yet others.

        Parameters
        ----------
        target, score, positive, weight, group
            As in `metrics`. Only ``confidence`` counts groups.
        metric
            What to make the most of: ``"f1"``, ``"balanced_accuracy"`` or ``"mcc"``.
        beta
            Makes the F-score hold recall this many times as important as precision.
        min_recall, min_precision
            A floor. One alone asks for the most of the other measure. Together, or beside
            another metric or ``costs``, they limit the choice.
        costs
            The cost of each error, such as ``{"fp": 1, "fn": 20}``. A cost that differs by row
            is a column's name or an expression. If it is cheapest to call no row positive, the
            result is infinity.
        budget
            The most rows to flag, ties included. An int counts rows, and a float is a fraction of
            them; weights do not count. With the default ``metric`` and no ``costs``, it asks for
            the most recall.
        confidence
            How surely the floors must hold on new rows, such as 0.95. If these rows cannot
            support that, the error says what they can.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 1, 0, 0, 0, 1], "p": [0.1, 0.2, 0.3, 0.4, 0.5, 0.9]})
        >>> df.imbalance.best_threshold("y", "p")
        0.9
        >>> df.imbalance.best_threshold("y", "p", costs={"fp": 1, "fn": 20})
        0.2
        >>> df.imbalance.best_threshold("y", "p", budget=3)
        0.9
        """

    @forwards("metrics.charts")
    def plot_confusion(
        self, target: str, prediction: str, *, weight: WeightOption = None
    ) -> alt.LayerChart:
        """Draw the confusion matrix, shaded within each true class so that rare ones show.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1], "p": [0, 1, 1]})
        >>> chart = df.imbalance.plot_confusion("y", "p")
        """

    @forwards("metrics.charts")
    def plot_precision_recall(
        self, target: str, score: str, *, positive: Any = None, weight: WeightOption = None
    ) -> alt.LayerChart:
        """Draw precision against recall at every threshold, above the level of guessing.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1], "p": [0.1, 0.6, 0.8]})
        >>> chart = df.imbalance.plot_precision_recall("y", "p")
        """

    @forwards("metrics.calibration")
    def calibration(
        self,
        target: str,
        score: str | Mapping[Any, str],
        *,
        n_bins: int = 10,
        positive: Any = None,
        weight: WeightOption = None,
        by: Names | None = None,
        group: GroupOption = None,
    ) -> Frame:
        """Set predicted probabilities beside how often their rows turned out positive.

        Parameters
        ----------
        target, score, positive, weight, by, group
            As in `metrics`.
        n_bins
            The most bins of scores. They are smallest where the rare class is, and tied scores
            share one.

        Returns
        -------
        Frame
            A row for each bin, lowest first: the ``by`` columns, ``count`` (of rows, or their
            total weight), ``predicted`` (the mean score), ``observed`` (the share of positives),
            and its 95% interval, from ``observed_low`` to ``observed_high``. With a score for
            each class, each has its own bins, and the target follows the ``by`` columns.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 0, 0, 1, 0], "p": [0.25] * 4 + [0.75] * 2})
        >>> df.imbalance.calibration("y", "p").select("count", "predicted", "observed").rows()
        [(4, 0.25, 0.0), (2, 0.75, 0.5)]
        """

    @forwards("metrics.charts")
    def plot_calibration(
        self,
        target: str,
        score: str,
        *,
        n_bins: int = 10,
        positive: Any = None,
        weight: WeightOption = None,
        by: Names | None = None,
        group: GroupOption = None,
    ) -> alt.LayerChart:
        """Draw the bins of `calibration`, beside the line on which true probabilities lie.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1], "p": [0.1, 0.6, 0.8]})
        >>> chart = df.imbalance.plot_calibration("y", "p")
        """

    @forwards("metrics.calibration")
    def with_probability(
        self,
        target: str,
        score: str | Mapping[Any, str],
        *,
        fit_on: pl.DataFrame | pl.LazyFrame,
        positive: Any = None,
        weight: WeightOption = None,
        name: str = "probability",
    ) -> Frame:
        """Add the chance that each row is positive. It never falls as the score rises.

        Parameters
        ----------
        target, positive, weight
            As in `metrics`, for the rows of ``fit_on``. This frame needs neither column.
        score
            The column of scores, in both frames. They may lie in any range. With a score for each
            class, as in `metrics`, the probabilities add up to 1. An Array gives an Array, and a
            dict gives a column for each label, such as ``probability_cat``.
        fit_on
            Labelled rows that the model did not learn from. Their classes must be as common as
            they really are, or ``weight`` must make them so. Unweighted classes of exactly equal
            size are refused, because undersampling leaves them so.
        name
            The name of the new column.

        Examples
        --------
        >>> labelled = pl.DataFrame({"y": [0, 0, 0, 1, 0, 1] * 50, "s": [2, 2, 2, 2, 7, 7] * 50})
        >>> new = pl.DataFrame({"s": [2, 7]}).imbalance.with_probability("y", "s", fit_on=labelled)
        >>> new["probability"].round(2).to_list()
        [0.25, 0.5]
        """

    @forwards("metrics.shares")
    def estimate_shares(
        self,
        target: str,
        score: str,
        *,
        fit_on: pl.DataFrame | pl.LazyFrame,
        positive: Any = None,
        weight: WeightOption = None,
        by: Names | None = None,
        group: GroupOption = None,
    ) -> Frame:
        """Estimate how common the positive class is in rows that have scores and no labels.

        The estimate assumes that each class scores as it does in ``fit_on``, and that only their
        shares have changed. Scores that contradict that are refused, or with ``by`` give null for
        their group. The interval allows for a small shift of the scores that the rows cannot rule
        out.

        Parameters
        ----------
        target, positive
            As in `metrics`, for the rows of ``fit_on``. This frame needs no labels.
        score
            The column of scores, in both frames. They need not be probabilities.
        fit_on
            Labelled rows that the model did not learn from. Their class shares do not matter.
        weight
            As in `metrics`, for this frame. Unless it is ``False``, a ``sample_weight`` in
            ``fit_on`` counts too.
        by
            Columns of this frame whose groups are estimated apart.
        group
            As in `metrics`, for the rows of ``fit_on``, and for this frame's if it has the columns.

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
