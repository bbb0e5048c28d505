"""The built-in strategies, offered through the same hook as any plugin's."""

from imbalance_plugin.plugins.hookspecs import Factories, hookimpl
from imbalance_plugin.resample.strategies.borderline_smote import BorderlineSmote
from imbalance_plugin.resample.strategies.random_over import RandomOver
from imbalance_plugin.resample.strategies.random_under import RandomUnder
from imbalance_plugin.resample.strategies.smote import Smote


@hookimpl
def imbalance_strategies() -> Factories:
    return {
        "random_over": RandomOver,
        "smote": Smote,
        "borderline_smote": BorderlineSmote,
        "random_under": RandomUnder,
    }
