"""The weights that undo a resample: each class of each group weighs what it did in the input."""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.resample import exact_sums
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.decision import Decision
from imbalance_plugin.resample.request import WEIGHT, Request
from imbalance_plugin.resample.source import Held, Source


def weight_factors(
    source: Source,
    request: Request,
    class_sizes: ClassSizes,
    decision: Decision,
    parents: Held | None,
) -> Floats:
    """Return what the weights in each stratum must be multiplied by."""
    strata = len(source.strata)
    before, after = source.strata.counts.astype(np.float64), decision.totals
    if request.has_weights:
        before = after = exact_sums.totals(source.weight_sums(None), strata)
        if decision.kept is not None:
            after = exact_sums.totals(source.weight_sums(decision.kept), strata)
        if parents is not None:
            after = after + _weights_of_new_rows(decision, parents, strata)
        _refuse_lost_weight(class_sizes, (before > 0) & (after == 0) & (decision.totals > 0))
    return np.asarray(np.divide(before, after, out=np.ones(strata), where=after > 0))


def _weights_of_new_rows(decision: Decision, parents: Held, strata: int) -> Floats:
    """Total the new rows, each of which starts with the weight of its source."""
    children = np.zeros(parents.frame.height, np.int64)
    for recipes in decision.recipes.batches():
        children += np.bincount(recipes["source"].to_numpy(), minlength=len(children))
    weights = children * parents.frame[WEIGHT].to_numpy()
    return np.bincount(parents.strata, weights, strata).astype(np.float64)


def _refuse_lost_weight(class_sizes: ClassSizes, lost: Mask) -> None:
    for group in class_sizes.groups if lost.any() else ():
        for code in np.flatnonzero(lost[group.strata]):
            raise ImbalanceError(
                f"Every row that is left of {group.name(int(code))} has a {WEIGHT!r} of 0, so the "
                "class cannot weigh what it did. Filter away the rows without weight first."
            )
