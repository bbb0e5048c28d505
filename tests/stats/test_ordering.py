"""The fast order is NumPy's stable one."""

import numpy as np
import pytest

from imbalance_plugin.stats.ordering import stable_order

RNG = np.random.default_rng(0)
VALUES = {
    "none": np.empty(0),
    "one": np.ones(1),
    "distinct": RNG.random(5000),
    "tied": RNG.integers(7, size=5000),
    "zeros and infinities": RNG.choice([-np.inf, -0.0, 0.0, 1.5, np.inf], 5000),
}


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_equal_values_keep_their_order(values):
    assert np.array_equal(stable_order(values), values.argsort(kind="stable"))
