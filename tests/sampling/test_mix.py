"""``mix`` against totals that are found by brute force."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from tests.tables import collect, in_batches, refused, sizes, warned

W = "sample_weight"


def corpus(*counts, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(len(counts)).repeat(counts))
    return pl.DataFrame({"id": range(len(y)), "y": y, "tokens": rng.integers(1, 30, len(y))})


TABLE = corpus(400, 90, 10)


def poured(pulls, limits, n):
    """Raise a common level by bisection, until the classes hold ``n`` between them."""
    low, high = 0, n / pulls[pulls > 0].min()
    for _ in range(300):
        level = (low + high) / 2
        low, high = (level, high) if np.minimum(limits, level * pulls).sum() < n else (low, level)
    return np.minimum(limits, high * pulls)


def by_class(table, figure, classes):
    found = dict(table.group_by("y").agg(figure.alias("figure")).rows())
    return np.array([found.get(label, 0) for label in range(classes)], float)


def check(table, result, wanted, size, most=None):
    length = pl.col(size or "id") * bool(size) + (not size)
    totals, largest = (
        by_class(result, length.sum(), len(wanted)),
        by_class(table, length.max(), len(wanted)),
    )
    assert (np.abs(totals - wanted) < largest + 1e-9).all()
    assert abs(totals.sum() - wanted.sum()) <= largest.max() / 2 + 1e-6
    times = table.with_columns(times=np.bincount(result["id"], minlength=table.height))
    assert by_class(times, pl.max("times") - pl.min("times"), len(wanted)).max() <= 1
    assert most is None or times["times"].max() <= most
    assert_frame_equal(result, table[result["id"]], check_exact=True)
    assert result["id"].head(result["id"].n_unique()).equals(result["id"].unique().sort())


@settings(max_examples=10 * settings().max_examples)
@given(
    counts=st.lists(st.integers(1, 25), min_size=1, max_size=6),
    size=st.sampled_from([None, "tokens", "seconds", "sparse"]),
    n=st.none() | st.integers(1, 2000),
    temperature=st.sampled_from([None, 0.5, 1, 3.3, "shares"]),
    most=st.none() | st.integers(1, 4),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore:The mixture has no row", "ignore:.* learn those few by heart")
def test_totals_are_met_or_it_says_what_can_be_had(counts, size, n, temperature, most, seed):
    table = corpus(*counts, seed=seed).with_columns(
        seconds=pl.col("tokens").sqrt() / 3,
        sparse=pl.col("tokens") * (pl.col("y").is_first_distinct() | (pl.col("id") % 3 == 0)),
    )
    found = by_class(table, pl.sum(size) if size else pl.len(), len(counts))
    options = {"n": n, "size": size, "max_repeats": most, "seed": seed}
    if temperature == "shares":
        pulls = np.random.default_rng(seed).dirichlet(np.ones(len(counts)))
        options["shares"] = dict(enumerate(pulls))
    else:
        pulls = found ** (1 / temperature if temperature else 0)
        options["temperature"] = temperature
    if most and n and n > most * found.sum():
        with pytest.raises(imb.ImbalanceError, match=f"total of {int(most * found.sum()):,}"):
            table.imbalance.mix("y", **options)
    else:
        wanted = poured(pulls, found * (most or np.inf), n or found.sum())
        check(table, table.imbalance.mix("y", **options), wanted, size, most)


@pytest.mark.parametrize("size", [None, "tokens"])
def test_a_thousand_classes(resize, size):
    resize(held_values=3000)
    table = corpus(*(3 + 5000 // np.arange(1, 1001)))
    found = by_class(table, pl.sum(size) if size else pl.len(), 1000)
    result = table.imbalance.mix("y", size=size, temperature=5, max_repeats=3, seed=0)
    check(table, result, poured(found**0.2, 3 * found, found.sum()), size, 3)


@pytest.mark.parametrize("size", [None, "tokens"])
def test_a_temperature_of_one_changes_nothing(frame, size):
    table = TABLE.with_columns(pl.col("tokens") // 10 / 7)
    assert_frame_equal(collect(frame(table).imbalance.mix("y", size=size, temperature=1)), table)


@pytest.mark.parametrize("key", [None, "id"])
def test_batches_and_passes_do_not_matter(resize, streaming, key):
    options = {"size": "tokens", "key": key, "reweight": True, "seed": 0}
    table = TABLE.with_columns(pl.col("tokens").sqrt(), (pl.col("tokens") / 3).alias(W))
    expected = table.imbalance.mix("y", **options)
    resize(held_values=20)
    assert_frame_equal(
        in_batches(table).imbalance.mix("y", **options).collect(), expected, check_exact=True
    )


def test_long_and_short_rows_are_equally_likely_to_stay():
    table = corpus(200, 10).with_columns(tokens=1 + 20 * (pl.col("id") % 2))
    options = {"size": "tokens", "n": 1000, "shares": {0: 1, 1: 0}}
    ids = pl.concat(table.imbalance.mix("y", seed=seed, **options)["id"] for seed in range(100))
    rows = table.filter(y=0)
    rates = np.bincount(ids % 2) / 100 / np.bincount(rows["id"] % 2)
    assert rates == pytest.approx(1000 / rows["tokens"].sum(), abs=0.025)


def test_with_a_key_order_does_not_matter_and_new_rows_displace_few():
    table, options = corpus(90_000, 10_000, 1000), {"size": "tokens", "n": 150_000, "key": "id"}
    after = table.imbalance.mix("y", **options)
    assert_frame_equal(table.reverse().imbalance.mix("y", **options).sort("id"), after.sort("id"))
    before = table.head(100_000).imbalance.mix("y", **options)
    times = [np.bincount(each["id"], minlength=table.height) for each in (before, after)]
    assert 0 < np.abs(times[0] - times[1]).sum() <= 0.03 * before.height


def test_shares(frame):
    def mixed(shares, **options):
        return sizes(frame(TABLE).imbalance.mix("y", n=200, shares=shares, **options))

    assert mixed({"0": 0.5}) == [100, 90, 10]
    assert mixed({0: 0.2, 1: 0.3, 2: 0.5}, max_repeats=5) == [60, 90, 50]
    assert mixed({0: 0.5, 1: 0.5, 2: 0, 3: 0}) == [100, 100]
    with warned("class_left_out"):
        assert mixed({0: 0.5, 1: 0.5}) == [100, 100]


def test_few_rows_that_are_repeated_very_often_are_named(frame):
    with warned("steep_growth") as said:
        collect(frame(TABLE).imbalance.mix("y", n=603))
    assert "10 rows of class 2 grew to 201" in said["steep_growth"]
    with warned():
        collect(frame(TABLE).imbalance.mix("y", n=600))
        collect(frame(TABLE).imbalance.mix("y", n=900, max_repeats=30))


@pytest.mark.filterwarnings("ignore:.* learn those few by heart")
def test_several_columns_make_the_classes(frame):
    table = TABLE.with_columns(
        kind=pl.when(pl.col("id") % 2 == 0).then(pl.lit("a")).otherwise(pl.lit("b"))
    )
    result = frame(table).imbalance.mix(["y", "kind"], n=600, shares={(2, "a"): 0.5})
    assert collect(result).filter(y=2, kind="a").height == 300
    result = collect(frame(table).imbalance.mix(["y", "kind"], n=600))
    assert result.group_by("y", "kind").len()["len"].to_list() == [100] * 6


def test_unlabelled_rows_stay_and_count(frame):
    table = frame(TABLE.with_columns(pl.col("y").replace(2, None)))
    with warned("null_labels"):
        result = collect(table.imbalance.mix("y", n=110))
    assert (sizes(result), result.height) == ([50, 50], 110)
    with pytest.raises(imb.ImbalanceError, match="total of 10 leaves nothing"):
        collect(table.imbalance.mix("y", n=10))


def test_a_class_without_any_size_gives_its_share_to_the_others():
    table = TABLE.with_columns(tokens=(pl.col("y") != 1).cast(int))
    assert sizes(table.imbalance.mix("y", size="tokens", n=100)) == [50, 90, 50]


def test_held_out_rows_are_not_mixed(frame):
    marked = TABLE.imbalance.with_split("y", {"train": 0.8, "test": 0.2}, seed=0)
    result = collect(frame(marked).imbalance.mix("y", n=300))
    assert_frame_equal(result.filter(split="test"), marked.filter(split="test"))
    assert sizes(result.filter(split="train")) == [100] * 3
    with refused("resampled_across_parts"):
        collect(frame(TABLE.imbalance.with_fold("y", seed=0)).imbalance.mix("y"))


@pytest.mark.parametrize("weighted", [False, True])
def test_reweight_gives_each_class_the_weight_that_it_had(frame, weighted):
    table = TABLE.with_columns(pl.col("tokens").alias(W)) if weighted else TABLE
    result = collect(frame(table).imbalance.mix("y", size="tokens", reweight=True))
    expected = by_class(table, pl.sum(W) if weighted else pl.len(), 3)
    assert by_class(result, pl.sum(W), 3) == pytest.approx(expected)


def test_class_weights_do_not_correct_twice():
    result = TABLE.imbalance.with_weights("y").imbalance.mix("y", n=300)
    assert result[W].to_numpy() == pytest.approx(1)


def test_provenance_stays_true(frame):
    marked = TABLE.imbalance.undersample("y", counts=99, provenance=True)
    result = collect(frame(marked).imbalance.mix("y"))
    assert (result["imb_origin"] == "original").equals(result["id"].is_first_distinct())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        *(
            (
                {"tokens": pl.when(pl.col("id") < 2).then(bad).otherwise("tokens")},
                {"size": "tokens"},
                "infinite in 2 rows",
            )
            for bad in (None, -1, float("nan"), float("inf"))
        ),
        ({"tokens": 0}, {"size": "tokens"}, "size of 0"),
        ({"tokens": pl.lit("7")}, {"size": "tokens"}, "Cast it to numbers"),
        ({"y": None}, {}, "nothing to mix"),
        ({"y": "id"}, {}, "an id or a measurement"),
        ({}, {"n": 1001, "max_repeats": 2}, "n=1_000 or less, or max_repeats=3 or more"),
        ({}, {"n": 11, "max_repeats": 1, "shares": {2: 1}}, "total of 10 at most"),
        ({}, {"n": 10**12}, "Polars frame holds"),
        ({}, {"n": 0.5}, "whole number"),
        ({}, {"shares": {7: 0.5}}, "names 7.*are 0, 1, 2"),
        ({}, {"shares": {0: 0.3, 1: 0.3, 2: 0.3}}, "add up to 0.9"),
        ({}, {"shares": {0: 3, 1: 1}}, "add up to 4"),
        ({}, {"shares": {0: 1}, "temperature": 2}, "only one"),
        ({}, {"temperature": 0}, "above 0"),
        ({}, {"max_repeats": 0}, "1 or more"),
        ({}, {"key": "tokens"}, "must be unique"),
    ],
)
def test_refusals(frame, change, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        collect(frame(TABLE.with_columns(**change)).imbalance.mix("y", **options))
