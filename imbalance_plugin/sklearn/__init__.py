"""Objects that fit into scikit-learn."""

from imbalance_plugin.model.anomaly_classifier import AnomalyClassifier
from imbalance_plugin.model.resampled_classifier import ResampledClassifier
from imbalance_plugin.model.sampler import Sampler
from imbalance_plugin.sklearn._splitter import Splitter

__all__ = ["AnomalyClassifier", "ResampledClassifier", "Sampler", "Splitter"]
