from typing import Literal

from imbalance_plugin.options import whole_number
from imbalance_plugin.plugins.strategy import Chain
from imbalance_plugin.resample.strategies.enn import Enn, Rule
from imbalance_plugin.resample.strategies.smote import Smote
from imbalance_plugin.resample.strategies.tomek import Tomek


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
