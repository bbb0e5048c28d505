"""``sample(chance=)`` against chances that are worked out apart."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.table.exact_sums import exact_sums
from tests.tables import collect, in_batches, refused, sizes, warned

W = "sample_weight"
RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {"id": range(600), "x": RNG.lognormal(0, 1.5, 600), "y": RNG.permutation(600) % 10 // 7}
)


def capped(values, n):
    """Give the largest a chance of 1, one at a time, until no other is above it."""
    values, certain = np.array(values, float), np.zeros(len(values), bool)
    while certain.sum() < n:
        chances = np.where(certain, 1, values / values[~certain].sum() * (n - certain.sum()))
        if chances.max() <= 1:
            return chances
        certain[chances.argmax()] = True
    return certain.astype(float)


@given(
    values=st.lists(
        st.sampled_from([0, 1, 1, 2, 0.1]) | st.floats(1e-30, 1e30), min_size=1, max_size=60
    ),
    share=st.floats(0, 1),
    seed=st.integers(0, 99),
)
def test_n_rows_with_their_inverse_chances(values, share, seed):
    table = pl.DataFrame({"x": [1.0, *values]}, strict=False).with_row_index("id")
    n = max(1, round(share * (table["x"] > 0).sum()))
    with imb.allow("uncovered"), warned(*["uncovered"] * (0 in values)):
        drawn = table.imbalance.sample(n=n, chance="x", reweight=True, seed=seed)
    chances = capped(table["x"], n)
    assert drawn.height == n
    assert_frame_equal(drawn.drop(W), table[drawn["id"].unique().sort()], check_exact=True)
    assert drawn[W].to_numpy() == pytest.approx(1 / chances[drawn["id"]], rel=1e-9)
    assert set(np.flatnonzero(chances == 1)) <= set(drawn["id"])


@pytest.mark.parametrize(
    ("values", "n"),
    [([6, 3, 1], 1), ([9, 8, 1, 1, 1, 0], 2), ([40] + [1] * 40, 1), (TABLE["x"].to_list(), 200)],
)
def test_each_row_is_drawn_at_its_chance(values, n):
    """Each copy of the table is a class, and so a draw of its own."""
    draws = 600_000 // len(values)
    table = pl.DataFrame({"x": np.tile(values, draws)}).with_columns(
        row=pl.int_range(pl.len()) % len(values), y=pl.int_range(pl.len()) // len(values)
    )
    table = table.filter(pl.col("y") < (draws := min(draws, 4000)))
    drawn = table.imbalance.sample("y", n=n * draws, chance="x", seed=0)
    assert set(sizes(drawn)) == {n}
    chances = capped(values, n)
    errors = np.bincount(drawn["row"], minlength=len(values)) / draws - chances
    assert (np.abs(errors) <= 4.2 * np.sqrt(chances * (1 - chances) / draws)).all()


@pytest.mark.parametrize("options", [{"n": 5}, {"n": 150, "key": "id"}], ids=str)
def test_weighted_totals_are_unbiased_over_seeds(options):
    table = TABLE.with_columns(pl.col("x").sqrt().alias(W))
    totals = [
        table.imbalance.sample(chance="x", reweight=True, seed=seed, **options)[W].sum()
        for seed in range(200)
    ]
    assert np.mean(totals) == pytest.approx(table[W].sum(), abs=3.5 * np.std(totals) / 200**0.5)


@pytest.mark.parametrize("n", [7, 200])
@pytest.mark.parametrize("target", [None, "y"])
def test_batches_and_passes_do_not_matter(resize, streaming, n, target):
    options = {"n": n, "chance": pl.col("x").rank() / pl.len(), "reweight": True, "seed": 0}
    expected = TABLE.imbalance.sample(target, **options)
    resize(held_values=20)
    query = in_batches(TABLE).imbalance.sample(target, **options)
    assert_frame_equal(query.collect(), expected, check_exact=True)


@pytest.mark.parametrize("n", [7, 200])
def test_with_a_key_the_order_does_not_matter(n):
    first, second = (
        rows.imbalance.sample(n=n, chance="x", key="id", reweight=True).sort("id")
        for rows in (TABLE, TABLE.reverse())
    )
    assert_frame_equal(first, second, check_exact=True)


def test_with_a_key_new_rows_displace_few():
    table = pl.DataFrame({"id": range(101_000), "x": np.random.default_rng(0).random(101_000)})
    before, after = (
        set(rows.imbalance.sample(n=2000, chance="x", key="id", seed=0)["id"])
        for rows in (table.head(100_000), table)
    )
    assert 0 < len(before - after) <= 40


def test_a_target_keeps_its_shares(frame):
    drawn = collect(frame(TABLE).imbalance.sample("y", fraction=0.2, chance="x", reweight=True))
    assert sizes(drawn) == [84, 36]
    for label, size in enumerate([84, 36]):
        rows = TABLE.filter(y=label)
        expected = rows.with_columns(expected=1 / capped(rows["x"], size)).join(drawn, on="id")
        assert expected[W].to_numpy() == pytest.approx(expected["expected"].to_numpy())


def test_a_class_too_small_for_the_sample_is_named():
    with warned("class_missing_from_part"):
        assert TABLE.imbalance.sample("y", n=1, chance="x").height == 1


def test_a_filter_sees_the_new_weights():
    table, heavy = TABLE.with_columns(pl.lit(1, pl.Int8).alias(W)), pl.col(W) > 3
    options = {"n": 100, "chance": "x", "reweight": True, "seed": 0}
    expected = table.imbalance.sample(**options).filter(heavy)
    assert expected.height
    assert_frame_equal(table.lazy().imbalance.sample(**options).filter(heavy).collect(), expected)


@pytest.mark.parametrize("target", [None, "y"])
@pytest.mark.parametrize(
    "options", [{}, {"key": "id"}, {"group": "id"}, {"key": "id", "stable": True}], ids=str
)
def test_equal_chances_weigh_alike_and_give_the_same_rows(frame, target, options):
    options = {"fraction": 0.25, "seed": 0, **options}
    drawn = collect(frame(TABLE).imbalance.sample(target, reweight=True, **options))
    assert_frame_equal(drawn.drop(W), TABLE.imbalance.sample(target, **options))
    assert drawn[W].to_numpy() == pytest.approx(4, rel=0.03)


def test_weights_cannot_stand_for_rows_that_had_no_chance(frame):
    chance = pl.col("x") * (pl.col("id") >= 7)
    with refused("uncovered") as said:
        collect(frame(TABLE).imbalance.sample(n=50, chance=chance, reweight=True))
    assert "is 0 in 7 rows" in said[0]
    assert collect(frame(TABLE).imbalance.sample(n=50, chance=chance))["id"].min() >= 7
    slight = frame(TABLE).imbalance.sample(n=50, chance=chance.clip(0.001), reweight=True)
    assert collect(slight).height == 50


def test_no_rows_give_no_rows(frame):
    drawn = frame(TABLE.clear()).imbalance.sample(fraction=0.5, chance="x", reweight=True)
    assert collect(drawn).shape == (0, 4)


@pytest.mark.parametrize(
    ("chance", "options", "message"),
    [
        *(
            (pl.when(pl.col("id") < 2).then(bad).otherwise("x"), {}, "infinite in 2 rows")
            for bad in (None, -1, float("nan"), float("inf"))
        ),
        (pl.col("id") < 9, {}, "needs 10 rows, and only 9 have a chance"),
        (pl.col("x") * -0.0, {}, "only 0 have a chance"),
        ("y", {"target": "y"}, "needs 7 rows of class 0, and only 0"),
        ("x", {"n": 601}, "only 600 rows"),
        ("z", {}, "no column 'z'"),
        (pl.col("z") + 1, {}, "no column 'z'"),
        (pl.col("x").cast(pl.String), {}, "Cast it to numbers"),
        (pl.all(), {}, "must give one column"),
        ([1, 2], {}, "or an expression; got list"),
        ("x", {"group": "id"}, "neither group="),
        ("x", {"key": "y"}, "must be unique"),
        ("x", {"bins": 3}, "needs a target"),
    ],
)
def test_refusals(frame, chance, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        collect(frame(TABLE).imbalance.sample(chance=chance, **{"n": 10, **options}))


@given(st.lists(st.floats(0, 1e280), max_size=50))
def test_a_total_is_exact(values):
    sums = exact_sums(pl.LazyFrame({"weight": values}, {"weight": pl.Float64}), []).collect()
    total = sum(Fraction(power) * units / 2**52 for power, units in sums["power", "units"].rows())
    assert total == sum(map(Fraction, values))


def test_a_draw_that_reaches_further_than_expected_is_still_right(monkeypatch):
    options = {"n": 100, "chance": pl.col("x").clip(1, 2), "seed": 0}
    expected = TABLE.imbalance.sample(**options)
    monkeypatch.setattr("imbalance_plugin.sampling.chances._LIKELY_ODDS", 0.1)
    assert_frame_equal(TABLE.imbalance.sample(**options), expected)


@pytest.mark.parametrize("target", ["y", None])
@pytest.mark.parametrize("options", [{}, {"chance": "size"}, {"reweight": True}], ids=str)
def test_with_a_key_the_seed_is_0_by_default(frame, target, options):
    rows = pl.DataFrame({"id": range(500), "y": [0, 0, 0, 0, 1] * 100, "size": [1, 2] * 250})
    drawn = frame(rows).imbalance.sample(target, n=50, key="id", **options).lazy().collect()
    assert drawn.equals(rows.imbalance.sample(target, n=50, key="id", seed=0, **options))
