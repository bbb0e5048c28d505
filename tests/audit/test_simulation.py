"""A short run of benchmarks/audit_simulation.py."""

import numpy as np
import pytest

from benchmarks import audit_simulation as simulation


@pytest.mark.slow
def test_false_alarms_are_rare():
    runs = [
        (simulation.clean, 200, 30),
        (simulation.trivial, 5000, 15),
        (simulation.grouped, 2000, 15),
    ]
    alarms = [simulation.false_alarms(kind, rows, 0.1, range(n)) for kind, rows, n in runs]
    by_frame, by_profile = (sum(map(len, each)) for each in zip(*alarms, strict=True))
    assert max(by_frame, by_profile) <= 1, alarms


@pytest.mark.slow
@pytest.mark.parametrize("fault", simulation.planted(np.random.default_rng(0), 1, 0.1))
def test_a_planted_fault_is_found(fault):
    assert simulation.times_found(fault, seeds=[0]) == [1, 1]


@pytest.mark.parametrize(
    ("kind", "rows", "seeds"),
    [(simulation.dependent, 2000, [8, 11]), (simulation.grouped, 200, [223, 254])],
    ids=["a sparse class on a line", "a few customers at the end"],
)
def test_real_rows_on_a_segment_are_not_taken_for_interpolated_rows(kind, rows, seeds):
    assert simulation.false_alarms(kind, rows, 0.1, seeds) == ([], [])
