"""Rules that are tested together pass or fail as they would one at a time."""

import numpy as np
import pytest

from imbalance_plugin.columns.rules import trials
from imbalance_plugin.columns.rules.dependencies import (
    ConditionalZero,
    FunctionalDependency,
    conditional_zeros,
    functional_dependencies,
    inequalities,
)
from imbalance_plugin.columns.rules.evidence import Evidence


def evidence_of(**columns):
    every = np.ones(len(columns), bool)
    return Evidence(tuple(columns), np.array(list(columns.values()), float), every, every, every)


def dependencies_in(evidence):
    return list(functional_dependencies(evidence, np.ones(len(evidence), bool), {}, votes=False))


@pytest.mark.parametrize("cells", [1, 2**15, 2**30], ids=["alone", "in blocks", "together"])
@pytest.mark.parametrize("rows", [300, 3000])
def test_the_planted_rules_are_found_in_blocks_of_any_size(monkeypatch, cells, rows):
    monkeypatch.setattr(trials, "CACHED_VALUES", cells)
    rng = np.random.default_rng(0)
    # The conditions of the plans have very different numbers of rows.
    plan = rng.choice([1, 2, 3], rows, p=[0.8, 0.12, 0.08])
    origin, destination = rng.integers(1, 6, (2, rows))
    debt = rng.uniform(10, 20, rows)
    evidence = evidence_of(
        plan=plan,
        origin=origin,
        destination=destination,
        distance=rng.integers(100, 104, (6, 6))[origin, destination],
        debt=debt,
        assets=debt + rng.random(rows),
        fee=np.where(plan == 2, 0, rng.uniform(-99, 99, rows)),
    )
    assert dependencies_in(evidence) == [
        FunctionalDependency(("origin", "destination"), "distance")
    ]
    assert [each.columns for each in inequalities(evidence)] == [("debt", "assets")]
    assert list(conditional_zeros(evidence)) == [ConditionalZero("plan", 2, "fee")]


def test_a_pair_of_columns_with_many_levels_keeps_its_keys_apart():
    rng = np.random.default_rng(0)
    # Such keys, joined to a row's number, need more than 32 bits.
    one, other = rng.integers(4096, size=(2, 20_000))
    price = rng.random(20_000)
    rows = rng.permutation(60_000) % 20_000
    evidence = evidence_of(one=one[rows], other=other[rows], price=price[rows])
    assert FunctionalDependency(("one", "other"), "price") in dependencies_in(evidence)


def test_codes_leave_out_nulls_and_point_masses():
    evidence = evidence_of(x=[7, np.nan, -1, 0, 7, -0.0, 3])
    assert evidence.codes(0, without=[3]).tolist() == [3, -1, 0, 1, 3, 1, -1]
