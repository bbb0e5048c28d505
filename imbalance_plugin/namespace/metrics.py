"""The methods of ``df.imbalance`` that measure predictions and choose thresholds."""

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
        """Count the rows for each pair of an ``actual`` and a ``predicted`` label.

        Pairs that never occur are listed with a count of 0. The parameters are those of `metrics`.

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
        """Compute the metrics of predictions, scores or both, in one row for each ``by`` group.

        Parameters
        ----------
        target
            The column of true labels. Rows with a null label, prediction or score are left out,
            with a warning.
        prediction
            The column of predicted labels. It gives ``accuracy``, ``baseline_accuracy`` (that of
            always guessing the largest class), ``balanced_accuracy``, the macro and weighted
            averages of precision, recall and F1 (such as ``macro_f1`` and ``weighted_f1``),
            ``g_mean`` and ``mcc``.
        score
            The column of scores. It gives ``average_precision``, ``roc_auc``, ``brier`` and
            ``log_loss``. The last two are null unless every score lies between 0 and 1. If each
            class has its own score, pass a dict from each label to its column, or an Array column
            in the order of the sorted labels. ``average_precision`` and ``roc_auc`` are then means
            over the classes.
        positive
            The label that a high score stands for. By default it is the rarer of the two labels.
            The exceptions are Boolean labels, 0 and 1, and -1 and 1. For those it is True or 1,
            unless the other label is rarer and the scores clearly rise with it.
        weight
            The column of row weights. By default it is ``sample_weight``, if the frame has one.
            Weights that only balance the classes would distort the metrics, so by default they are
            left out with a warning, and weights that might be of that kind are refused. Pass
            ``False`` to use no weights.
        by
            Columns to group by. Each group is measured separately.
        group
            Columns that identify groups of related rows, such as a customer's id. The intervals
            allow for the fact that such rows are not independent, and no other figure changes. By
            default the groups are inferred from rows whose labels or errors agree. Pass ``False``
            to treat the rows as independent.
        intervals
            Whether to add 95% intervals for ``balanced_accuracy``, ``average_precision``,
            ``roc_auc`` and ``brier``. Their columns end in ``_low`` and ``_high``.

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
        """List the precision and recall of each threshold. The parameters are those of `metrics`.

        Returns
        -------
        Frame
            A row for each distinct score, highest first, with the ``by`` columns, ``threshold``,
            ``flagged``, ``precision``, ``recall`` and ``lift``. ``flagged`` is the number of rows
            whose score is at least the threshold, regardless of their weights. ``lift`` is the
            precision divided by that of random guessing.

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
        """Return the best threshold. Rows whose score is at least this high count as positive.

        If several thresholds are equally good, the highest is returned. Choose the threshold on
        rows that the model did not learn from, and evaluate it on a third set of rows.

        Parameters
        ----------
        target, score, positive, weight, group
            As in `metrics`. ``group`` matters only if you pass ``confidence``.
        metric
            The metric to maximize: ``"f1"``, ``"balanced_accuracy"`` or ``"mcc"``. With no other
            goal, it is F1.
        beta
            Maximize the F-beta score, which treats recall as ``beta`` times as important as
            precision.
        min_recall, min_precision
            The lowest acceptable recall or precision. If you pass only one of them, the other
            measure is maximized. If you pass both, or also pass ``metric`` or ``costs``, they
            restrict the thresholds to choose from.
        costs
            The cost of a false positive and of a false negative, as in ``{"fp": 1, "fn": 20}``. The
            total cost is then minimized. For a cost that differs by row, pass a column name or an
            expression. If it is cheapest to flag no row at all, the result is infinity.
        budget
            The largest number of rows to flag, including rows with tied scores. An int is a number
            of rows, and a float is a fraction of them. Weights are not counted. Without ``metric``
            or ``costs``, recall is maximized within the budget.
        confidence
            The confidence, such as 0.95, with which ``min_recall`` and ``min_precision`` must hold
            on new rows. If these rows cannot support that, the error says what they do support.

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
        """Draw the confusion matrix. This needs the ``plot`` extra.

        Each cell is shaded by its share of the true class, so that rare classes are visible. The
        parameters are those of `metrics`.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1], "p": [0, 1, 1]})
        >>> chart = df.imbalance.plot_confusion("y", "p")
        """

    @forwards("metrics.charts")
    def plot_precision_recall(
        self, target: str, score: str, *, positive: Any = None, weight: WeightOption = None
    ) -> alt.LayerChart:
        """Draw the precision-recall curve. This needs the ``plot`` extra.

        A line marks the precision of random guessing. The parameters are those of `metrics`.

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
        """Compare predicted probabilities with the observed share of positive rows, in bins.

        Parameters
        ----------
        target, score, positive, weight, by, group
            As in `metrics`.
        n_bins
            The largest number of bins. The bins are narrowest where the scores of the rare class
            lie. Rows with equal scores fall into the same bin.

        Returns
        -------
        Frame
            A row for each bin, lowest first: the ``by`` columns, ``count`` (of rows, or their total
            weight), ``predicted`` (the mean score), ``observed`` (the share of positives), and its
            95% interval, from ``observed_low`` to ``observed_high``. If each class has its own
            score, it also has its own bins, and a column named like the target gives the class.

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
        """Draw the bins of `calibration`. This needs the ``plot`` extra.

        Well calibrated probabilities lie on the diagonal. The parameters are those of
        `calibration`.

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
        """Add the calibrated probability that each row is positive.

        The mapping from scores to probabilities is learned on ``fit_on``. With a single column of
        scores, a higher score never gets a lower probability.

        Parameters
        ----------
        target, positive, weight
            As in `metrics`. They refer to ``fit_on``, so this frame needs no labels or weights.
        score
            The column of scores, which both frames must have. The scores may lie in any range. If
            each class has its own score, as in `metrics`, a row's probabilities add up to 1. An
            Array of scores then gives an Array, and a dict gives a column for each label, such as
            ``probability_cat``.
        fit_on
            Labelled rows that the model did not learn from. Their class shares, after weighting,
            must be the real ones. Unweighted classes of exactly equal size are refused, because
            they are a sign of undersampling.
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

        The estimate assumes that the scores of each class are distributed as in ``fit_on``, and
        that only the class shares have changed. If the scores contradict that assumption, the call
        is refused. With ``by``, such a group gets null instead. The interval allows for a shift of
        the scores that is too small to detect.

        Parameters
        ----------
        target, positive
            As in `metrics`, for the rows of ``fit_on``. This frame needs no labels.
        score
            The column of scores, in both frames. They need not be probabilities.
        fit_on
            Labelled rows that the model did not learn from. Their class shares do not matter.
        weight
            As in `metrics`. ``fit_on`` is weighted by its own column of that name, or else by its
            ``sample_weight``.
        by
            Columns of this frame to group by. Each group gets its own estimate.
        group
            As in `metrics`. It applies to ``fit_on``, and also to this frame if it has those
            columns.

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
