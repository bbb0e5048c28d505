"""The promises, over every strategy, on seeded random tables."""

import os
import random
import subprocess
import sys
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier

import imbalance_plugin as imb
from tests.tables import blobs, every_dtype, in_batches, nearer, sizes, source

pytestmark = [
    pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning"),
    pytest.mark.usefixtures("streaming"),
]

EFFECTS = dict(
    imb.strategies().filter(pl.col("name") != "imblearn").select("name", "effect").rows()
)
SIZED = [name for name, effect in EFFECTS.items() if effect in ("grow", "shrink")]
COLUMNS = every_dtype(1).columns
DRAWS = {
    "mix": lambda methods, **options: methods.mix("y", size="row_id", **options),
    "chance": lambda methods, **options: methods.sample(
        fraction=0.5, chance=pl.col("x0").exp(), reweight=True, **options
    ),
}

seeds = st.integers(0, 2**32)
few = settings(max_examples=settings().max_examples // 3)


@pytest.fixture(autouse=True)
def drastic_results_are_allowed():
    """On tables this small, a cleaner often removes a whole class."""
    with imb.allow("class_lost", "weights_dropped"):
        yield


@st.composite
def tables(draw):
    counts = draw(st.lists(st.integers(1, 50), min_size=2, max_size=4))
    seed = draw(seeds)
    table = blobs(*counts, draw(st.integers(0, 3)), columns=1, seed=seed)
    others = every_dtype(table.height, seed)[
        draw(st.lists(st.sampled_from(COLUMNS), unique=True, min_size=1))
    ]
    label = pl.col("y").replace(len(counts), None)
    dtype = draw(st.sampled_from([pl.Int8, pl.Float64, pl.String, pl.Date]))
    return table.with_columns(label.cast(dtype), *others).with_row_index("row_id")


def quick(name):
    """Five forests of a hundred trees would take a second for each example."""
    if name == "instance_hardness":
        return imb.strategy(name, model=RandomForestClassifier(2), folds=2)
    return name


def step(name):
    """A method under test, as a function of a frame and a seed that gives a list of frames."""
    if name == "split":
        return lambda frame, seed: list(frame.imbalance.split("y", seed=seed))
    if name in DRAWS:
        return lambda frame, seed: [DRAWS[name](frame.imbalance, seed=seed)]
    if name in EFFECTS:
        return lambda frame, seed: [frame.imbalance.resample("y", quick(name), seed=seed)]
    return lambda frame, seed: [getattr(frame.imbalance, name)("y")]


every_method = pytest.mark.parametrize(
    "name", [*EFFECTS, *DRAWS, "split", "distribution", "summary"]
)


@every_method
@few
@pytest.mark.usefixtures("small_batches")
@given(table=tables(), seed=seeds)
def test_1_same_kind_out_as_in(name, table, seed):
    reads = []
    queries = step(name)(source(lambda: reads.append(1) or table, table.schema), seed)
    schemas = [query.collect_schema() for query in queries]
    assert not reads
    for eager, query, schema in zip(step(name)(table, seed), queries, schemas, strict=True):
        assert (type(eager), type(query)) == (pl.DataFrame, pl.LazyFrame)
        assert schema == eager.schema
        assert_frame_equal(query.collect(), eager, check_exact=True)


@pytest.mark.parametrize(
    "name", ["random_over", "random_under", "smote", "rose", "enn", "split", *DRAWS]
)
@few
@given(table=tables(), rows=st.integers(0, 150))
def test_2_a_later_step_never_changes_an_earlier_one(name, table, rows):
    query = step(name)(in_batches(table), None)[0]
    whole = query.collect()
    for later in [
        lambda frame: frame.filter(pl.col("x0") > 0.5).select("row_id"),
        lambda frame: frame.filter(pl.col("y").is_not_null()).head(rows),
        lambda frame: frame.head(rows).filter(pl.col("x0") > 0.5),
        lambda frame: frame.select(pl.last()).tail(rows),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.sort("x0", maintain_order=True).head(3),
    ]:
        assert_frame_equal(later(query).collect(), later(whole), check_exact=True)


@pytest.mark.parametrize("name", EFFECTS)
@given(table=tables(), seed=seeds)
def test_3_your_rows_are_untouched(name, table, seed):
    result = table.imbalance.resample("y", quick(name), provenance=True, seed=seed)
    is_original = result["imb_origin"] == "original"
    stayed = result.head(is_original.sum())
    assert is_original.is_sorted(descending=True)
    assert (stayed["row_id"].cast(int).diff().drop_nulls() > 0).all()
    assert_frame_equal(stayed[table.columns], table[stayed["row_id"]], check_exact=True)
    assert stayed.height == table.height or EFFECTS[name] != "grow"
    assert result["y"].null_count() == table["y"].null_count()
    assert result["row_id"].equals(nearer(result))


@pytest.mark.parametrize("name", DRAWS)
@given(table=tables(), seed=seeds)
def test_3_drawn_rows_are_untouched_and_repeats_follow(name, table, seed):
    (result,) = step(name)(table, seed)
    assert_frame_equal(result[table.columns], table[result["row_id"]], check_exact=True)
    distinct = result["row_id"].unique().sort()
    assert result["row_id"].head(len(distinct)).equals(distinct)


@pytest.mark.parametrize("name", SIZED)
@pytest.mark.usefixtures("small_batches")
@given(table=tables(), percent=st.integers(1, 100), seed=seeds)
def test_4_counts_are_exact_in_any_order(name, table, percent, seed):
    before = np.array(sizes(table))
    if EFFECTS[name] == "grow":
        wanted = np.maximum(before, (2 * percent * before.max() + 100) // 200)
    else:
        wanted = np.minimum(before, (200 * before.min() + percent) // (2 * percent))
    orders = iter(range(99))
    frame = source(lambda: table.sample(fraction=1, shuffle=True, seed=next(orders)), table.schema)
    result = frame.imbalance.resample("y", quick(name), balance=percent / 100, seed=seed)
    assert sizes(result) == wanted.tolist()


@pytest.mark.usefixtures("small_batches")
@given(table=tables(), n=st.integers(4, 300), seed=seeds)
def test_4_draws_are_exact_in_any_order(table, n, seed):
    orders = iter(range(99))
    frame = source(lambda: table.sample(fraction=1, shuffle=True, seed=next(orders)), table.schema)
    mixed = frame.imbalance.mix("y", n=n, seed=seed).collect()
    assert mixed.height == n
    assert np.ptp(sizes(mixed)) <= 1
    n = min(n, table.height)
    drawn = frame.imbalance.sample(n=n, chance=pl.col("x0").exp(), seed=seed).collect()
    assert drawn.height == drawn["row_id"].n_unique() == n


@given(table=tables(), percent=st.integers(1, 99), seed=st.none() | seeds)
def test_5_parts_never_overlap(table, percent, seed):
    orders = iter(range(99))
    frame = source(lambda: table.sample(fraction=1, shuffle=True, seed=next(orders)), table.schema)
    train, test = frame.imbalance.split("y", test_size=percent / 100, seed=seed)
    rows = pl.concat([test.collect(), train.collect()])
    assert_frame_equal(rows.sort("row_id"), table, check_exact=True)


@every_method
@few
@given(table=tables(), seed=seeds)
def test_6_a_seed_fixes_the_result(name, table, seed):
    states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    chunked = pl.concat(table.iter_slices(7), rechunk=False)
    expected = step(name)(table, seed)[0]
    assert_frame_equal(step(name)(chunked, seed)[0], expected, check_exact=True)
    in_memory = step(name)(chunked.lazy(), seed)[0].collect(engine="in-memory")
    assert_frame_equal(in_memory, expected, check_exact=True)
    assert states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_6_whatever_the_thread_count():
    script = """
import hashlib, polars as pl, imbalance_plugin as imb
from tests.tables import blobs
table = blobs(2100, 300, columns=4)
table = table.with_columns(c=pl.col("x0").round().cast(str).cast(pl.Categorical))
from tests.test_promises import DRAWS, EFFECTS, quick
for name in EFFECTS:
    train, _ = table.lazy().imbalance.split("y", seed=0)
    with imb.allow("weights_dropped"):
        query = train.imbalance.resample("y", quick(name), seed=0)
    print(name, hashlib.sha256(query.collect().write_csv().encode()).hexdigest())
large = blobs(150_000, 9000).with_row_index("row_id")
for name, draw in DRAWS.items():
    print(name, draw(large.imbalance, seed=0).hash_rows().sum())
"""

    def run(threads):
        names = ["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
        environment = {**os.environ, **dict.fromkeys(names, threads)}
        command = [sys.executable, "-W", "ignore", "-c", script]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    single = run("1")
    assert len(single) == len(EFFECTS) + len(DRAWS)
    assert single == run("3")


@pytest.mark.parametrize("name", EFFECTS)
@given(table=tables(), seed=seeds)
def test_7_nothing_surprising_is_silent(name, table, seed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = table.imbalance.resample("y", quick(name), seed=seed)
    assert all(isinstance(warning.message, imb.ImbalanceWarning) for warning in caught)
    codes = {warning.message.code for warning in caught}
    before, after = sizes(table), sizes(result)
    assert ("null_labels" in codes) == table["y"].has_nulls()
    assert ("class_lost" in codes) == (len(after) < len(before))
    if EFFECTS[name] == "grow":
        assert ("steep_growth" in codes) == (min(before) < 50 and max(before) > 20 * min(before))
        if name != "random_over" and min(before) == 1 < max(before):
            assert codes & {"copied_rows", "smote_fallback"}


@pytest.mark.parametrize("name", EFFECTS)
@few
@given(table=tables(), seed=seeds, dtype=st.sampled_from([pl.Int32, pl.Float32, pl.Decimal(9, 2)]))
def test_8_a_new_row_holds_no_impossible_value(name, table, seed, dtype):
    rng, rows = np.random.default_rng(seed), table.height
    level = rng.integers(3, size=rows)
    columns = {
        "count": rng.integers(500, size=rows),
        "menu": rng.choice([250, 750, 3000][: max(1, rows // 5)], rows),
        "area code": rng.integers(200, 999, rows),
        **{f"is {n}": level == n for n in range(3)},
    }
    table = table.hstack(pl.DataFrame(columns).cast(pl.Int32).cast(dtype))
    result = table.imbalance.resample("y", quick(name), seed=seed)
    assert all(count == int(count) for count in result["count"])
    for together in (["menu"], ["area code"], ["is 0", "is 1", "is 2"]):
        assert set(result[together].rows()) <= set(table[together].rows())
