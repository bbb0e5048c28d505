"""Objects that fit into scikit-learn."""

from imbalance_plugin.estimators.anomaly_classifier import AnomalyClassifier
from imbalance_plugin.estimators.resampled_classifier import ResampledClassifier
from imbalance_plugin.estimators.sampler import Sampler
from imbalance_plugin.estimators.splitter import Splitter

__all__ = ["AnomalyClassifier", "ResampledClassifier", "Sampler", "Splitter"]
