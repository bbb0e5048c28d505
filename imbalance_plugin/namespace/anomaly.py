from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.namespace.base import Methods

if TYPE_CHECKING:
    from imbalance_plugin.frames.features import Features, Kinds
    from imbalance_plugin.plugins.detector import Detector


class AnomalyMethods(Methods[Frame]):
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
            The frame to learn from, by default this one. With it, this one needs no labels.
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
        from imbalance_plugin.anomaly.scoring import with_anomaly_score

        return with_anomaly_score(
            self._frame,
            target,
            detector,
            fit_on=fit_on,
            features=features,
            kinds=kinds,
            name=name,
            seed=seed,
            **options,
        )
