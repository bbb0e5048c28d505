"""A short run of benchmarks/audit_simulation.py."""

import numpy as np
import pytest

from benchmarks import audit_simulation as simulation


def test_false_alarms_are_rare():
    runs = [
        (simulation.clean, 200, 30),
        (simulation.trivial, 5000, 15),
        (simulation.grouped, 2000, 15),
    ]
    alarms = [simulation.false_alarms(kind, rows, 0.1, range(n)) for kind, rows, n in runs]
    assert sum(map(len, alarms)) <= 1, alarms


@pytest.mark.parametrize("code", simulation.planted(np.random.default_rng(0), 1, 0.1))
def test_a_planted_fault_is_found(code):
    assert simulation.times_found(code, seeds=[0]) == 1
