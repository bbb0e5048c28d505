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
        """Cross-validate remedies, and say which one, if any, really helps.

        Encoding and resampling are learned inside each training fold, so no score is flattered.

        Parameters
        ----------
        target
            The column of class labels.
        model
            A scikit-learn classifier, ``"logistic_regression"`` or ``"gradient_boosting"``; or a
            list or a dict of several, simplest first. By default, those two.
        candidates
            A list, or a dict that names them, simplest first. ``"class_weights"`` and strategies
            are tried on each model. ``"naive_bayes"``, detectors and classifiers stand alone.
            Doing nothing is always tried. A name such as ``"random_under+weights"`` tries a
            strategy with the weights of ``reweight=True``. Those that you name run on every fold.
            A default one is dropped once it can no longer turn out clearly better.
        features
            Names or selectors. By default: those of `features`, a date's place in the calendar,
            and the words of free text. A pipeline with its own encoder gets every column but the
            target, the group and the weights.
        kinds
            Overrules how columns are read, such as ``{"store": "category"}``. See `features`.
        positive
            Of two classes, the one that the scores are for. By default the rarer, by weight.
        weight
            As in `metrics`. Weights count in fitting too, and only their proportions matter.
        group, time, gap, k
            As in `folds`.
        metric
            What decides: ``"average_precision"``, ``"roc_auc"``, ``"balanced_accuracy"``,
            ``"f1"`` or ``"brier"``.
        max_rows
            A larger table is compared on a sample of this many rows, which favors the rare classes
            and has weights that restore their shares. `Comparison.fit` still uses all rows.
        seed
            Fixes the result. By default one is drawn at this call.
        n_jobs
            How many processes fit models; -1 is one for each core. By default, one.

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
        """Append how unlike the majority class each row is. Higher is more unusual.

        Parameters
        ----------
        target
            The column of class labels. The detector learns from the largest class alone, and from
            a sample of 100,000 rows if it has more.
        detector
            ``"robust_z"``, ``"isolation_forest"``, ``"autoencoder"``, a plugin's name, or a
            `Detector` object.
        fit_on
            The frame to learn from, so that this one needs no labels. By default it is this one,
            and each row is scored by a detector that did not learn from it.
        features
            Names or selectors. By default: all but identifiers, dates and nested columns. An
            embedding, which is an Array of floats, is a feature.
        kinds
            Overrules how columns are read, such as ``{"store": "category"}``. See `features`.
        name
            The name of the new column.
        seed
            Fixes the result. By default one is drawn at this call.
        **options
            Go to the detector, such as ``trees=300``.

        Examples
        --------
        >>> known = pl.DataFrame({"x": [9, 10, 11, 50], "y": [0, 0, 0, 1]})
        >>> new = pl.DataFrame({"x": [10, 25]})
        >>> new.imbalance.with_anomaly_score("y", "robust_z", fit_on=known).rows()
        [(10, 0.0), (25, 10.1...)]
        """
