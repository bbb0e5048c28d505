"""A run without a seed can be repeated from its record in the log, or from its plan."""

import logging
import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame({"x": RNG.random(300), "y": RNG.permutation(300) < 60})
STEPS = {
    "split": lambda rows, **seed: rows.split("y", **seed)[1],
    "with_split": lambda rows, **seed: rows.with_split("y", {"train": 0.8, "test": 0.2}, **seed),
    "with_fold": lambda rows, **seed: rows.with_fold("y", **seed),
    "sample": lambda rows, **seed: rows.sample(n=50, **seed),
    "chance": lambda rows, **seed: rows.sample(n=50, chance="x", **seed),
    "mix": lambda rows, **seed: rows.mix("y", **seed),
    "undersample": lambda rows, **seed: rows.undersample("y", **seed),
    "smote": lambda rows, **seed: rows.smote("y", **seed),
    "anomaly": lambda rows, **seed: rows.with_anomaly_score("y", "robust_z", **seed),
}


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "imbalance_plugin")
    return caplog


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_the_seed_of_the_log_and_the_plan_repeats_a_run(log, step):
    query = step(TABLE.lazy().imbalance)
    (planned,) = re.findall(r"seed=(\d+)", query.explain(optimized=False))
    assert not log.records
    first = query.collect()
    (record,) = log.records
    assert record.seed == int(planned)
    assert f"seed={planned}" in record.getMessage()
    assert_frame_equal(step(TABLE.imbalance, seed=record.seed), first)


def test_batches_can_be_repeated(log):
    first = TABLE.imbalance.batches("y", batch_size=20).read_all()
    assert TABLE.imbalance.batches("y", batch_size=20, seed=log.records[0].seed).read_all() == first


def test_a_record_has_the_options_and_the_counts(log):
    TABLE.imbalance.smote("y", balance=0.5, k_neighbors=3, seed=7)
    (record,) = log.records
    assert (record.method, record.seed, record.levelname) == ("resample", 7, "INFO")
    assert record.options.items() >= {"strategy": "smote", "balance": 0.5, "k_neighbors": 3}.items()
    assert record.counts == {"before": {False: 240, True: 60}, "after": {False: 240, True: 120}}


def test_each_step_of_a_chain_has_a_record_with_the_seed_of_the_call(log):
    chain = imb.Chain("random_under", "random_over")
    first = TABLE.imbalance.resample("y", chain, counts=100)
    assert [each.options["strategy"] for each in log.records] == list(chain.steps)
    (seed,) = {each.seed for each in log.records}
    assert_frame_equal(TABLE.imbalance.resample("y", chain, counts=100, seed=seed), first)
