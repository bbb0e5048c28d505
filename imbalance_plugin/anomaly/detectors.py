"""The built-in detectors, offered through the same hook as any plugin's.

Looking up any plugin imports this module, so scikit-learn is imported only when one is fitted.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Floats
from imbalance_plugin.options import whole_number
from imbalance_plugin.plugin_api.detector import Detector
from imbalance_plugin.plugin_api.hookspecs import Factories, hookimpl
from imbalance_plugin.threads import one_openmp_thread

# The autoencoder's settings are customary values for a small network on standardized features.
_BATCH_ROWS = 128
_LEARNING_RATE = 0.005
_LAYER_WIDTH = 32  # The least width of the outer layers, and the most of the default bottleneck.


@hookimpl
def imbalance_detectors() -> Factories:
    return {"robust_z": RobustZ, "isolation_forest": IsolationForest, "autoencoder": Autoencoder}


class RobustZ(Detector):
    """Score a row by the feature that is furthest from its median, in median deviations.

    Iglewicz and Hoaglin (1993), "How to Detect and Handle Outliers".
    """

    def fit(self, normal: Floats, rng: np.random.Generator) -> None:
        """Do nothing: the features arrive centered and scaled by those of the normal rows."""

    def score(self, rows: Floats) -> Floats:
        return np.asarray(np.abs(rows).max(axis=1))


@dataclass(kw_only=True)
class IsolationForest(Detector):
    """Score a row by how few random cuts set it apart.

    Liu, Ting and Zhou (2008), "Isolation Forest".
    """

    trees: int = 100

    def __post_init__(self) -> None:
        whole_number("trees", self.trees)

    def fit(self, normal: Floats, rng: np.random.Generator) -> None:
        from sklearn import ensemble

        self._forest = ensemble.IsolationForest(n_estimators=self.trees, random_state=_seed(rng))
        self._forest.fit(normal)

    def score(self, rows: Floats) -> Floats:
        return np.asarray(-self._forest.score_samples(rows))


@dataclass(kw_only=True)
class Autoencoder(Detector):
    """Score a row by how badly a network with a bottleneck rebuilds it.

    Hawkins, He, Williams and Baxter (2002), "Outlier Detection Using Replicator Neural Networks".
    It learns to remove noise (Vincent et al., 2008), and so pulls a row toward the normal ones.
    One that learned only to copy would also copy an anomaly that lies along the bottleneck.
    """

    bottleneck: int | None = None
    steps: int = 1000

    def __post_init__(self) -> None:
        whole_number("steps", self.steps)
        if self.bottleneck is not None:
            whole_number("bottleneck", self.bottleneck)

    def fit(self, normal: Floats, rng: np.random.Generator) -> None:
        from sklearn import neural_network

        varying = np.count_nonzero(np.ptp(normal, axis=0))
        narrow = self.bottleneck or max(1, min(math.ceil(varying / 3), _LAYER_WIDTH))
        wide = max(_LAYER_WIDTH, 2 * narrow)
        # Bounded units cannot pass a far value through the bottleneck, so it is rebuilt badly.
        self._network = neural_network.MLPRegressor(
            hidden_layer_sizes=(wide, narrow, wide),
            activation="tanh",
            learning_rate_init=_LEARNING_RATE,
            batch_size=_BATCH_ROWS,
            shuffle=False,
            random_state=_seed(rng),
        )
        shortened = _shorten_tails(normal)
        with one_openmp_thread():  # More would be slower, and could change the last bits.
            for done in range(0, self.steps, 100):  # In parts, to bound the memory of the noise.
                rows = min(100, self.steps - done) * _BATCH_ROWS
                drawn = shortened[rng.integers(len(shortened), size=rows)]
                self._network.partial_fit(drawn + rng.normal(size=drawn.shape), drawn)

    def score(self, rows: Floats) -> Floats:
        shortened = _shorten_tails(rows)
        with one_openmp_thread():
            return np.asarray(np.square(self._network.predict(shortened) - shortened).mean(axis=1))


def _shorten_tails(rows: Floats) -> Floats:
    """Compress values beyond about 3 deviations, so that extreme rows do not dominate the fit."""
    return np.arcsinh(rows / 3) * 3


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))
