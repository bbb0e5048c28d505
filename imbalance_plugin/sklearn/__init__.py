"""Objects that fit into scikit-learn."""

from imbalance_plugin.sklearn._splitter import Splitter

__all__ = ["Splitter"]
