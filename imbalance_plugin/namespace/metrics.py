from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods

if TYPE_CHECKING:
    import altair as alt
    import polars as pl

    from imbalance_plugin.frames.columns import Names
    from imbalance_plugin.metrics.thresholds import ThresholdMetric


class MetricMethods(Methods[Frame]):
    def confusion(
        self, target: str, prediction: str, *, weight: str | None = None, by: Names | None = None
    ) -> Frame:
        """Count each pair of ``actual`` and ``predicted`` label, even those that never occur.

        The parameters are those of `metrics`.

        Examples
        --------
        >>> pl.DataFrame({"y": [0, 0, 1], "p": [0, 1, 1]}).imbalance.confusion("y", "p").rows()
        [(0, 0, 1), (0, 1, 1), (1, 0, 0), (1, 1, 1)]
        """
        from imbalance_plugin.metrics.measures import confusion

        return confusion(self._frame, target, prediction, weight=weight, by=by)

    def class_report(
        self, target: str, prediction: str, *, weight: str | None = None, by: Names | None = None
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
        from imbalance_plugin.metrics.measures import class_report

        return class_report(self._frame, target, prediction, weight=weight, by=by)

    def metrics(
        self,
        target: str,
        prediction: str | None = None,
        *,
        score: str | None = None,
        positive: Any = None,
        weight: str | None = None,
        by: Names | None = None,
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
            and ``log_loss``, which are null unless every score lies between 0 and 1.
        positive
            The label that the score rises with. Needed unless labels are Boolean, 0/1 or -1/1.
        weight
            The column of row weights.
        by
            Columns whose groups are measured apart.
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
        from imbalance_plugin.metrics.measures import metrics

        return metrics(
            self._frame,
            target,
            prediction=prediction,
            score=score,
            positive=positive,
            weight=weight,
            by=by,
            intervals=intervals,
        )

    def thresholds(
        self,
        target: str,
        score: str,
        *,
        positive: Any = None,
        weight: str | None = None,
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
        from imbalance_plugin.metrics.thresholds import thresholds

        return thresholds(self._frame, target, score, positive=positive, weight=weight, by=by)

    def best_threshold(
        self,
        target: str,
        score: str,
        *,
        metric: ThresholdMetric = "f1",
        beta: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        costs: Mapping[str, float | str | pl.Expr] | None = None,
        budget: float | None = None,
        confidence: float | None = None,
        positive: Any = None,
        weight: str | None = None,
    ) -> float:
        """Return the best score at or above which to call a row positive; of equals, the highest.

        Choose it on rows that the model did not learn from, and measure it on yet others.

        Parameters
        ----------
        target, score, positive, weight
            As in `metrics`.
        metric
            What to make the most of: ``"f1"``, ``"fbeta"``, ``"balanced_accuracy"`` or ``"mcc"``.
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
        from imbalance_plugin.metrics.thresholds import best_threshold

        return best_threshold(
            self._frame,
            target,
            score,
            metric=metric,
            beta=beta,
            min_recall=min_recall,
            min_precision=min_precision,
            costs=costs,
            budget=budget,
            confidence=confidence,
            positive=positive,
            weight=weight,
        )

    def plot_confusion(
        self, target: str, prediction: str, *, weight: str | None = None
    ) -> alt.LayerChart:
        """Draw the confusion matrix, shaded within each true class so that rare ones show.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1], "p": [0, 1, 1]})
        >>> chart = df.imbalance.plot_confusion("y", "p")
        """
        from imbalance_plugin.metrics.charts import plot_confusion

        return plot_confusion(self._frame, target, prediction, weight=weight)

    def plot_precision_recall(
        self, target: str, score: str, *, positive: Any = None, weight: str | None = None
    ) -> alt.LayerChart:
        """Draw precision against recall at every threshold, above the level of guessing.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0, 0, 1], "p": [0.1, 0.6, 0.8]})
        >>> chart = df.imbalance.plot_precision_recall("y", "p")
        """
        from imbalance_plugin.metrics.charts import plot_precision_recall

        return plot_precision_recall(self._frame, target, score, positive=positive, weight=weight)
