"""The promises that apply to the methods that return frames, and awkward column names."""

import os
import pickle
import random
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from tests.tables import blobs, collect, every_dtype, in_batches, source, warned

NAMES = {"y": "y", "p": "p", "s": "s", "w": "w", "g": "g"}


def detect(rows, y, detector, **options):
    return rows.with_anomaly_score(y, detector, features=pl.all(), **options)


STEPS = {
    "with_weights": lambda rows, y, **_: rows.with_weights(y),
    "raked": lambda rows, y, g, **_: rows.with_weights(y, margins={g: {True: 0.5, False: 0.5}}),
    "matched": lambda rows, y, s, g, **_: rows.with_weights(
        y, reference=rows._frame, features=[s, g]
    ),
    "confusion": lambda rows, y, p, g, **_: rows.confusion(y, p, by=g),
    "class_report": lambda rows, y, p, w, **_: rows.class_report(y, p, weight=w),
    "metrics": lambda rows, y, p, s, w, g: rows.metrics(y, p, score=s, weight=w, by=g),
    "scores": lambda rows, y, s, w, **_: rows.metrics(y, score=s, weight=w),
    "intervals": lambda rows, y, p, s, w, g: rows.metrics(y, p, score=s, weight=w, intervals=True),
    "thresholds": lambda rows, y, s, w, g, **_: rows.thresholds(y, s, weight=w, by=g),
    "calibration": lambda rows, y, s, w, g, **_: rows.calibration(y, s, weight=w, by=g),
    "probability": lambda rows, y, s, w, **_: rows.with_probability(
        y, s, fit_on=rows._frame, weight=w
    ),
    "shares": lambda rows, y, s, g, **_: rows.estimate_shares(y, s, fit_on=rows._frame, by=g),
    "robust_z": lambda rows, y, **_: detect(rows, y, "robust_z"),
    "forest": lambda rows, y, **_: detect(rows, y, "isolation_forest", trees=3, seed=0),
    "network": lambda rows, y, **_: detect(rows, y, "autoencoder", steps=5, seed=0),
}
every_step = pytest.mark.parametrize("name", STEPS)


def table(rows=200):
    numbers = blobs(rows - rows // 5, rows // 5).with_columns(
        p=(pl.col("x0") > 1).cast(pl.Int64),
        s=1 / (1 + (-pl.col("x0")).exp()).round(3),
        w=pl.col("x1").abs(),
        g=pl.col("x1") > 0,
    )
    return pl.concat([every_dtype(200)] * (rows // 200)).hstack(numbers)


def run(name, frame, names=NAMES):
    return STEPS[name](frame.imbalance, **names)


@every_step
def test_1_same_kind_out_as_in(name):
    rows, reads = table(), []
    query = run(name, source(lambda: reads.append(1) or rows, rows.schema))
    eager = run(name, rows)
    assert (type(eager), type(query)) == (pl.DataFrame, pl.LazyFrame)
    assert query.collect_schema() == eager.schema
    assert not reads
    assert_frame_equal(query.collect(), eager, check_exact=True)
    with pytest.raises(imb.ImbalanceError, match="no column 'y'"):
        run(name, rows.lazy().drop("y"))


@every_step
def test_2_a_later_step_never_changes_an_earlier_one(name):
    query = run(name, in_batches(table()))
    whole = query.collect()
    last = pl.col(whole.columns[-1])
    for later in [
        lambda frame: frame.filter(last > whole[:, -1].median()).select(pl.first()),
        lambda frame: frame.head(50).filter(last > whole[:, -1].median()),
        lambda frame: frame.select(last).tail(1),
        lambda frame: frame.select(pl.len()),
    ]:
        assert_frame_equal(later(query).collect(), later(whole), check_exact=True)


@pytest.mark.parametrize("name", ["with_weights", "raked", "probability", "robust_z"])
def test_3_your_rows_are_untouched(frame, name):
    rows = table()
    assert_frame_equal(collect(run(name, frame(rows)))[:, :-1], rows, check_exact=True)


@every_step
def test_6_the_result_is_fixed(name):
    states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    rows = table()
    chunked, expected = pl.concat(rows.iter_slices(7), rechunk=False), run(name, rows)
    assert_frame_equal(run(name, chunked), expected, check_exact=True)
    query = pickle.loads(pickle.dumps(run(name, chunked.lazy())))
    assert_frame_equal(query.collect(engine="in-memory"), expected, check_exact=True)
    assert states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_6_without_a_seed_one_is_drawn_at_the_call():
    def query():
        return blobs(50, 5).lazy().imbalance.with_anomaly_score("y", "isolation_forest", trees=3)

    first = query()
    assert first.collect().equals(first.collect())
    assert not first.collect().equals(query().collect())


def test_6_whatever_the_thread_count():
    script = """
import hashlib
from tests.test_model_promises import STEPS, run, table
rows = table(40_000).select("s", "x1", "y", "p", "w", "g", "text")
for name in STEPS:
    print(name, hashlib.sha256(run(name, rows.lazy()).collect().write_csv().encode()).hexdigest())
"""

    def start(threads):
        names = ["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
        environment = {**os.environ, **dict.fromkeys(names, threads)}
        command = [sys.executable, "-c", script]
        return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE)

    single, several = (each.communicate()[0].splitlines() for each in [start("1"), start("7")])
    assert len(single) == len(STEPS)
    assert single == several


@every_step
def test_7_nothing_surprising_is_silent(frame, name):
    rows = table().with_columns(pl.col("y", "p").replace_strict({0: "ok", 1: "Ok"}))
    with imb.allow("label_variants"), warned("label_variants"):
        collect(run(name, frame(rows)))
    with pytest.raises(imb.ImbalanceError, match="a measurement"):
        collect(run(name, frame(table().with_columns(y="x1"))))


@every_step
@pytest.mark.parametrize(
    "awkward",
    [("*", "^a.*$", "count", "len", "weight"), ("label", "actual", "weight", "score", "*")],
)
def test_any_column_name_works(frame, name, awkward):
    rows = table()[list(NAMES.values())]
    renamed = pl.DataFrame(dict(zip(awkward, rows, strict=True)))
    result = collect(run(name, frame(renamed), dict(zip(NAMES, awkward, strict=True))))
    assert result.rows() == run(name, rows).rows()
