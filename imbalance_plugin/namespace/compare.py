from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from imbalance_plugin.compare.comparison import Comparison
    from imbalance_plugin.compare.trials import Metric
    from imbalance_plugin.frames.columns import Names
    from imbalance_plugin.frames.features import Features


class CompareMethods(Methods[Frame]):
    def compare(
        self,
        target: str,
        *,
        model: Any = None,
        candidates: Sequence[Any] | Mapping[str, Any] | None = None,
        features: Features | None = None,
        group: Names | None = None,
        time: str | None = None,
        k: int = 5,
        metric: Metric = "average_precision",
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> Comparison:
        """Cross-validate remedies, and say which one, if any, really helps.

        Encoding, resampling and the choice of threshold happen inside each training fold.

        Parameters
        ----------
        target
            The column of class labels. Of two classes, the rarer is positive.
        model
            A scikit-learn classifier, ``"logistic_regression"`` or ``"gradient_boosting"``; or a
            list or a dict of several, simplest first. By default, those two.
        candidates
            A list, or a dict that names them, simplest first. ``"class_weights"`` and strategies
            are tried on each model. ``"naive_bayes"``, detectors and classifiers stand alone.
            Doing nothing is always tried.
        features
            Names or selectors. By default: all but identifiers, dates and nested columns.
        group, time, k
            As in `folds`.
        metric
            What decides: ``"average_precision"``, ``"roc_auc"``, ``"balanced_accuracy"``,
            ``"f1"`` or ``"brier"``.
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
        from imbalance_plugin.compare.run import compare

        return compare(
            self._frame,
            target,
            model=model,
            candidates=candidates,
            features=features,
            group=group,
            time=time,
            k=k,
            metric=metric,
            seed=seed,
            n_jobs=n_jobs,
        )
