"""Random chains of our methods, many threads, wide tables and many classes.

For a longer search: pytest tests/test_stress.py --hypothesis-profile=thorough
"""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.settings import capacity
from tests.tables import blobs, every_dtype, sizes, source

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")

COLUMNS = every_dtype(1).columns
ODD_NAMES = ["*", "^a.*$", "count", "len", "index", "", " ", "key0", "label", "source", "step"]


def resampled(strategy, **options):
    return lambda frame, y, seed: frame.imbalance.resample(y, strategy, seed=seed, **options)


STEPS = {
    "oversample": resampled("random_over", balance=0.8),
    "undersample": resampled("random_under", balance=0.6),
    "undersample by": resampled("random_under", by="site_id"),
    "smote": resampled("smote", provenance=True),
    "smote by": resampled("smote", by="site_id", categorical="vote"),
    "rose": resampled("rose", counts=70),
    "svm_smote": resampled("svm_smote", scale=False),
    "centroids": resampled("cluster_centroids", balance=0.7),
    "smote_tomek": resampled("smote_tomek", provenance=True),
    "train": lambda frame, y, seed: frame.imbalance.split(y, seed=seed)[0],
    "test": lambda frame, y, seed: frame.imbalance.split(y, test_size=0.6, seed=seed)[1],
    "grouped": lambda frame, y, seed: frame.imbalance.split(y, group="site_id", seed=seed)[0],
    "by time": lambda frame, y, seed: frame.imbalance.folds(y, 2, time="row_id")[1][0],
    "keyed": lambda frame, y, seed: frame.imbalance.split(y, key="row_id", seed=seed)[0],
    "with_fold": lambda frame, y, seed: frame.imbalance.with_fold(y, 3, seed=seed),
    "sample": lambda frame, y, seed: frame.imbalance.sample(y, fraction=0.9, seed=seed),
    "check": lambda frame, y, seed: frame.imbalance.check(y),
    "with_weights": lambda frame, y, seed: frame.imbalance.with_weights(y),
    "filter": lambda frame, y, seed: frame.filter(pl.col("x0") > -1),
    "head": lambda frame, y, seed: frame.head(90),
}


@st.composite
def tables(draw):
    """Return a table of random dtypes, names and nulls, and the name of its target."""
    counts = draw(st.lists(st.integers(3, 60), min_size=2, max_size=4))
    seed = draw(st.integers(0, 2**32))
    table = blobs(*counts, draw(st.integers(0, 3)), columns=1, seed=seed).with_row_index("row_id")
    chosen = draw(st.lists(st.sampled_from(COLUMNS), unique=True, max_size=8))
    label = pl.col("y").replace(len(counts), None)
    dtypes = [pl.UInt8, pl.Float32, pl.String, pl.Date, pl.Categorical, pl.Enum(list("3210x"))]
    dtype = draw(st.sampled_from(dtypes))
    table = table.with_columns(
        (label.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else label).cast(dtype),
        *(every_dtype(table.height, seed)[name] for name in chosen),
        site_id=pl.when(pl.col("row_id") % 11 > 0).then(pl.col("row_id") % 3),
    )
    odd = draw(st.lists(st.sampled_from(ODD_NAMES), unique=True, max_size=3))
    renamed = dict(zip(["y", *chosen], odd, strict=False))
    return table.rename(renamed), renamed.get("y", "y")


def outcome(frame, target, steps, seed):
    """Return the rows that the steps give, or the error that stops them."""
    try:
        for step in steps:
            frame = STEPS[step](frame, target, seed)
        return frame.lazy().collect()
    except imb.ImbalanceError as error:
        return error


@pytest.mark.usefixtures("streaming")
@settings(max_examples=4 * settings().max_examples)
@given(
    tables(),
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4),
    st.integers(0, 2**70),
    st.integers(7, 200),
)
def test_any_chain_gives_the_same_eager_chunked_and_streamed(drawn, steps, seed, rows):
    table, target = drawn
    expected = outcome(table, target, steps, seed)
    chunked = pl.concat(table.iter_slices(rows), rechunk=False)
    for frame in chunked, source(lambda: table, table.schema, rows):
        found = outcome(frame, target, steps, seed)
        assert isinstance(found, pl.DataFrame) == isinstance(expected, pl.DataFrame), found
        if isinstance(found, pl.DataFrame):
            assert found.schema == expected.schema
            plain = {name: f"column {place}" for place, name in enumerate(found.columns)}
            assert_frame_equal(found.rename(plain), expected.rename(plain), check_exact=True)


# Tiny sizes make each step stream, so that it nests queries and holds threads of Polars.
@capacity.changed(built_cells=2000, joined_rows=0)
def run_from_many_threads():
    """Start cold, so that plugins are discovered by several threads at once."""
    table = blobs(900, 200, 90).with_row_index("row_id").with_columns(site_id=pl.row_index() % 9)
    chains = [["check", "train", name] for name in STEPS]

    def run(steps):
        return outcome(source(lambda: table, table.schema, 400), "y", steps, seed=0)

    with ThreadPoolExecutor(12) as pool:
        found = list(pool.map(run, chains))
        shared = table.lazy().imbalance.split("y")[0].imbalance.smote("y")
        first, *others = pool.map(pl.LazyFrame.collect, [shared] * 12)
    for steps, rows in zip(chains, found, strict=True):
        assert_frame_equal(rows, outcome(table, "y", steps, seed=0), check_exact=True)
    assert all(first.equals(other) for other in others)


@pytest.mark.parametrize("polars_threads", ["1", "4"])
def test_calls_from_many_threads_neither_mix_nor_deadlock(polars_threads):
    script = "from tests.test_stress import run_from_many_threads; run_from_many_threads()"
    environment = {**os.environ, "POLARS_MAX_THREADS": polars_threads}
    command = [sys.executable, "-W", "ignore", "-c", script]
    subprocess.run(command, env=environment, check=True, timeout=200)


def collect_many_beside_a_busy_thread(file):
    """A thread that holds the GIL lets Polars ask for plans far faster than they finish."""

    def spin():
        while True:
            pass

    blobs(40, 20).write_parquet(file)
    queries = [pl.scan_parquet(file).imbalance.with_weights("y") for _ in range(600)]
    queries[0].collect()
    threading.Thread(target=spin, daemon=True).start()
    assert [rows.height for rows in pl.collect_all(queries)] == [60] * 600


def test_more_steps_than_polars_has_threads_finish_beside_a_busy_thread(tmp_path):
    script = (
        "import sys; from tests.test_stress import collect_many_beside_a_busy_thread as run; "
        "run(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "rows"], check=True, timeout=300)


@pytest.mark.parametrize("strategy", ["random_under", "smote", "rose", "borderline_smote"])
def test_two_thousand_columns(strategy):
    table = blobs(300, 60, columns=2000, gap=0.02)
    result = table.lazy().imbalance.split("y")[0].imbalance.resample("y", strategy).collect()
    assert result.schema == table.schema
    assert sizes(result) == [48 if strategy == "random_under" else 240] * 2


@pytest.mark.parametrize("strategy", ["random_over", "random_under", "smote"])
def test_a_thousand_classes(strategy):
    counts = np.random.default_rng(0).integers(2, 9, 1000) * 5
    train, test = blobs(*counts).lazy().imbalance.split("y")
    assert sizes(test) == (counts // 5).tolist()
    result = train.imbalance.resample("y", strategy)
    assert sizes(result) == [8 if strategy == "random_under" else 32] * 1000


def test_more_neighbors_than_memory_holds_are_refused():
    table = blobs(1_000_001, 1_000_000, columns=1)
    with pytest.raises(imb.ImbalanceError, match=r"900,000 neighbors for each.*GB of memory"):
        table.imbalance.smote("y", k_neighbors=900_000)


def test_imports_inside_functions_wait_for_their_package():
    """Otherwise the test of many threads above fails, but only one time in twenty."""
    root = Path(imb.__file__).parent.parent
    unsafe = re.compile(r"^ +from (sklearn|scipy)\.", re.MULTILINE)
    files = [*root.glob("imbalance_plugin/**/*.py"), *root.glob("hooks/**/*.py")]
    assert files
    assert [file.name for file in files if unsafe.search(file.read_text("utf-8"))] == []
