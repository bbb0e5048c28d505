"""The methods of ``df.imbalance`` that compare remedies and score anomalies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from datetime import timedelta

    import polars as pl

    from imbalance_plugin.columns.choice import Features, Kinds
    from imbalance_plugin.columns.roles import GroupOption
    from imbalance_plugin.columns.row_weights import WeightOption
    from imbalance_plugin.compare.comparison import Comparison
    from imbalance_plugin.compare.scoring import Metric
    from imbalance_plugin.plugin_api.detector import Detector


class CompareMethods(Methods[Frame]):
    @forwards("compare.run")
    def compare(
        self,
        target: str,
        *,
        model: Any = None,
        candidates: Sequence[Any] | Mapping[str, Any] | None = None,
        features: Features | None = None,
        kinds: Kinds | None = None,
        positive: Any = None,
        weight: WeightOption = None,
        group: GroupOption = None,
        time: str | None = None,
        gap: str | timedelta | float | pl.Expr | None = None,
        k: int = 5,
        metric: Metric = "average_precision",
        max_rows: int | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> Comparison:
        """Cross-validate remedies for imbalance, and say which one, if any, really helps.

        A *remedy* is a treatment such as class weights or SMOTE. Encoding and resampling are fitted
        inside each training fold, so they cannot leak into the scores.

        Parameters
        ----------
        target
            The column of class labels.
        model
            The model to try the remedies on: a scikit-learn classifier, ``"logistic_regression"``
            or ``"gradient_boosting"``. To try several, pass a list or a dict that names them, with
            the simplest first. By default, the two built-in models are tried.
        candidates
            The remedies to try, as a list or as a dict that names them, with the simplest first.
            ``"class_weights"`` and resampling strategies are tried with each model. A name such as
            ``"random_under+weights"`` tries a strategy with the weights of ``reweight=True``.
            ``"naive_bayes"``, anomaly detectors and classifiers are tried on their own. Each model
            is also tried with no remedy. The candidates that you name run on every fold, whereas a
            default candidate is dropped once it can no longer turn out clearly better.
        features
            Names or selectors of the columns that the models use. By default, they use the features
            that `features` lists, the position of each date in the calendar, and the words of free
            text. A pipeline that has its own encoder gets every column except the target, the group
            and the weights.
        kinds
            Overrides the inferred kind of some columns, as in ``{"store": "category"}``. `features`
            lists the kinds.
        positive
            With two classes, the class that the scores refer to. By default it is the rarer one,
            counted by weight if there are weights.
        weight
            As in `metrics`. The weights are also used to fit the models. Only their proportions
            matter.
        group, time, gap, k
            As in `folds`.
        metric
            The metric that decides the winner: ``"average_precision"``, ``"roc_auc"``,
            ``"balanced_accuracy"``, ``"f1"`` or ``"brier"``.
        max_rows
            If the table has more rows than this, the comparison uses a sample of this size. The
            sample favors the rare classes, and is weighted to restore their true shares.
            `Comparison.fit` still uses all rows.
        seed
            Makes the result reproducible. By default, a random seed is drawn when you call the
            method.
        n_jobs
            The number of processes that fit models, or -1 for one on each core. By default it is 1.

        Returns
        -------
        Comparison
            Print it to see the scores and the advice. Its ``fit`` trains the winner.

        Examples
        --------
        >>> df = pl.DataFrame({"x": range(300), "y": [0] * 240 + [1] * 60})
        >>> result = df.imbalance.compare("y", model="logistic_regression", candidates=["smote"])
        >>> result.winner
        ('logistic_regression', 'none')
        >>> result.fit().predict(pl.DataFrame({"x": [5, 295]})).tolist()
        [0, 1]
        """

    @forwards("anomaly.scoring")
    def with_anomaly_score(
        self,
        target: str,
        detector: str | Detector,
        *,
        fit_on: AnyFrame | None = None,
        features: Features | None = None,
        kinds: Kinds | None = None,
        name: str = "anomaly_score",
        seed: int | None = None,
        **options: Any,
    ) -> Frame:
        """Add an anomaly score, which is higher the more a row differs from the largest class.

        Parameters
        ----------
        target
            The column of class labels. The detector learns from the largest class only. If that
            class has over 100,000 rows, it learns from a sample of that size.
        detector
            ``"robust_z"``, ``"isolation_forest"``, ``"autoencoder"``, a plugin's name, or a
            `Detector` object.
        fit_on
            The frame that the detector learns from. This frame then needs no labels. By default,
            the detector learns from this frame, and each row is scored by a detector that did not
            learn from that row.
        features
            Names or selectors of the columns that the detector uses. By default, it uses those that
            `features` does not list as ``carried``. That includes embeddings, which are Arrays of
            floats.
        kinds
            Overrides the inferred kind of some columns, as in ``{"store": "category"}``. `features`
            lists the kinds.
        name
            The name of the new column.
        seed
            Makes the result reproducible. By default, a random seed is drawn when you call the
            method.
        **options
            Options of the detector, such as ``trees=300``.

        Examples
        --------
        >>> known = pl.DataFrame({"x": [9, 10, 11, 50], "y": [0, 0, 0, 1]})
        >>> new = pl.DataFrame({"x": [10, 25]})
        >>> new.imbalance.with_anomaly_score("y", "robust_z", fit_on=known).rows()
        [(10, 0.0), (25, 10.1...)]
        """
