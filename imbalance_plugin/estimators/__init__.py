"""The scikit-learn classes. `imbalance_plugin.sklearn` exports them."""
