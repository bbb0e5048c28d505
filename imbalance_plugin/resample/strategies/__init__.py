"""The built-in strategies, offered through the same hook as any plugin's."""

from imbalance_plugin.plugins.hookspecs import Factories, hookimpl
from imbalance_plugin.resample.strategies.adasyn import Adasyn
from imbalance_plugin.resample.strategies.all_knn import AllKnn
from imbalance_plugin.resample.strategies.borderline_smote import BorderlineSmote
from imbalance_plugin.resample.strategies.cluster_centroids import ClusterCentroids
from imbalance_plugin.resample.strategies.combined import SmoteEnn, SmoteTomek
from imbalance_plugin.resample.strategies.condensed_nn import CondensedNn
from imbalance_plugin.resample.strategies.enn import Enn
from imbalance_plugin.resample.strategies.instance_hardness import InstanceHardness
from imbalance_plugin.resample.strategies.kmeans_smote import KMeansSmote
from imbalance_plugin.resample.strategies.local_case_control import LocalCaseControl
from imbalance_plugin.resample.strategies.mgs import Mgs
from imbalance_plugin.resample.strategies.near_miss import NearMiss
from imbalance_plugin.resample.strategies.neighborhood_cleaning import NeighborhoodCleaning
from imbalance_plugin.resample.strategies.one_sided_selection import OneSidedSelection
from imbalance_plugin.resample.strategies.prowsyn import ProWSyn
from imbalance_plugin.resample.strategies.random_over import RandomOver
from imbalance_plugin.resample.strategies.random_under import RandomUnder
from imbalance_plugin.resample.strategies.repeated_enn import RepeatedEnn
from imbalance_plugin.resample.strategies.rose import Rose
from imbalance_plugin.resample.strategies.smote import Smote
from imbalance_plugin.resample.strategies.tomek import Tomek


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
