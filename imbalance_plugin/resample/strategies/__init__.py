"""The built-in strategies, offered through the same hook as any plugin's."""

from typing import Literal

from imbalance_plugin.options import whole_number
from imbalance_plugin.plugin_api.hookspecs import Factories, hookimpl
from imbalance_plugin.plugin_api.strategy import Chain
from imbalance_plugin.resample.strategies.at_random import RandomOver, RandomUnder
from imbalance_plugin.resample.strategies.condensing import CondensedNn, OneSidedSelection, Tomek
from imbalance_plugin.resample.strategies.editing import (
    AllKnn,
    Enn,
    NeighborhoodCleaning,
    RepeatedEnn,
    Rule,
)
from imbalance_plugin.resample.strategies.local_case_control import LocalCaseControl
from imbalance_plugin.resample.strategies.noise import Mgs, Rose
from imbalance_plugin.resample.strategies.selection import (
    ClusterCentroids,
    InstanceHardness,
    NearMiss,
)
from imbalance_plugin.resample.strategies.smote import (
    Adasyn,
    BorderlineSmote,
    KMeansSmote,
    ProWSyn,
    Smote,
)


@hookimpl
def imbalance_strategies() -> Factories:
    return {
        "random_over": RandomOver,
        "smote": Smote,
        "borderline_smote": BorderlineSmote,
        "adasyn": Adasyn,
        "kmeans_smote": KMeansSmote,
        "rose": Rose,
        "prowsyn": ProWSyn,
        "mgs": Mgs,
        "random_under": RandomUnder,
        "local_case_control": LocalCaseControl,
        "near_miss": NearMiss,
        "cluster_centroids": ClusterCentroids,
        "instance_hardness": InstanceHardness,
        "tomek": Tomek,
        "enn": Enn,
        "repeated_enn": RepeatedEnn,
        "all_knn": AllKnn,
        "condensed_nn": CondensedNn,
        "one_sided_selection": OneSidedSelection,
        "neighborhood_cleaning": NeighborhoodCleaning,
        "smote_tomek": SmoteTomek,
        "smote_enn": SmoteEnn,
    }


class SmoteTomek(Chain):
    """SMOTE, then remove both rows of every Tomek link.

    Batista, Bazzan and Monard (2003), "Balancing Training Data for Automated Annotation of
    Keywords".
    """

    def __init__(
        self, *, k_neighbors: int = 5, categorical: Literal["nearer", "vote"] = "nearer"
    ) -> None:
        super().__init__(Smote(k_neighbors=k_neighbors, categorical=categorical), Tomek())


class SmoteEnn(Chain):
    """SMOTE, then ENN with ``m_neighbors`` on every class.

    Batista, Prati and Monard (2004), "A Study of the Behavior of Several Methods for Balancing
    Machine Learning Training Data".
    """

    def __init__(
        self,
        *,
        k_neighbors: int = 5,
        categorical: Literal["nearer", "vote"] = "nearer",
        m_neighbors: int = 3,
        rule: Rule = "all",
    ) -> None:
        cleaner = Enn(k_neighbors=whole_number("m_neighbors", m_neighbors), rule=rule)
        super().__init__(Smote(k_neighbors=k_neighbors, categorical=categorical), cleaner)
