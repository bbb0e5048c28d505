"""How much the rows of a group must agree depends on what the groups are wanted for."""

from __future__ import annotations

from imbalance_plugin.arrays import Ints
from imbalance_plugin.related.agreement import Agreement, agreement
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.samples import CodedSample


class Criterion:
    """The criterion of a split: the labels agree so well that a model could look them up.

    An interval has another, in ``metrics/error_agreement.py``.
    """

    def agreement(self, sample: CodedSample, groups: Ints) -> Agreement:
        """Measure the agreement within these groups of a sample's rows."""
        return agreement(groups, sample.classes)

    def met_by(
        self, grouping: Grouping, sample: CodedSample, groups: Ints, level: float
    ) -> Agreement | None:
        """Return the agreement of a grouping, or None if it is not significant at this level."""
        found = self.agreement(sample, groups)
        return found if found.p_value <= level else None


FOR_A_SPLIT = Criterion()
