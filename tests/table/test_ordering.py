"""The fast order is NumPy's stable one."""

import numpy as np
import pytest

from imbalance_plugin.table.ordering import shuffled_order, stable_order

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


def test_a_shuffle_ignores_the_places_of_rows_and_parts_equal_ones():
    hashes = np.arange(100, dtype=np.uint64).repeat(10)
    first, second = (
        each[shuffled_order(each, np.random.default_rng(0))]
        for each in (hashes, RNG.permutation(hashes))
    )
    assert np.array_equal(first, second)
    assert np.array_equal(np.sort(first), hashes)
    assert (first[1:] == first[:-1]).mean() < 0.03
