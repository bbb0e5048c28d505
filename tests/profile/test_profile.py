"""What a profile holds, how profiles add up, and how far a table is from one."""

import json
import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats

import imbalance_plugin as imb
from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.profile import frequent_items, scan
from imbalance_plugin.profile.distance import distance, uncovered
from imbalance_plugin.profile.profile import summary_of
from imbalance_plugin.profile.reference import Reference

SHAPES = {
    "normal": lambda rng, day, n: rng.normal(size=n),
    "drifting": lambda rng, day, n: rng.normal(day, 1 + day % 3, size=n),
    "heavy tails": lambda rng, day, n: rng.standard_cauchy(n) ** 3,
    "mostly zero": lambda rng, day, n: rng.lognormal(day / 10, 2, n) * (rng.random(n) < 0.2),
    "far clusters": lambda rng, day, n: rng.normal(size=n) + 1e6 * rng.integers(0, 8, n) ** 3,
    "steps": lambda rng, day, n: rng.integers(day, 130 + day, n) / 7,
    "many scales": lambda rng, day, n: 10 ** rng.uniform(-60, 0, n),
}


def reloaded(profile):
    return imb.Profile.from_json(profile.to_json())


def columns(profile):
    return summary_of(profile).columns


def rank_error(numbers, values):
    """The furthest that a quantile is from its share, by the true ranks of its value."""
    shares, ordered = np.linspace(0, 1, 501), np.sort(values)
    found = numbers.quantiles(shares)
    below, through = (np.searchsorted(ordered, found, side) for side in ("left", "right"))
    return np.maximum(below / len(values) - shares, shares - through / len(values)).max()


def compared(table, reference, weight=None):
    choice = FeatureChoice.checked(table.schema, target=None, features="x", kinds=None)
    checked = Reference.checked(reference, choice, features="x", kinds=None, weight=None)
    theirs = checked.summary()
    ours = scan.summarize(table, checked.plan_like(theirs, weight and RowWeights(weight, 1.0)))
    return [measure(ours.columns["x"], theirs.columns["x"]) for measure in (distance, uncovered)]


@pytest.mark.parametrize("shape", SHAPES)
def test_thirty_days_stand_for_the_month_in_any_order(shape):
    rng = np.random.default_rng(0)
    days = [SHAPES[shape](rng, day, rng.integers(50, 3000)) for day in range(30)]
    profiles = [reloaded(pl.DataFrame({"x": day}).imbalance.profile()) for day in days]
    month = np.concatenate(days)
    for order in (range(30), rng.permutation(30)):
        total = reloaded(sum(profiles[day] for day in order))
        numbers = columns(total)["x"].numbers
        assert total.rows == numbers.count == len(month)
        assert rank_error(numbers, month) < 0.01
        assert numbers.moments.mean == pytest.approx(month.mean())
        assert numbers.moments.variance == pytest.approx(month.var())


def test_days_may_differ_in_levels_kinds_and_dtypes():
    days = [
        pl.DataFrame({"n": [0, 1] * 50, "shop": ["a", "b"] * 50, "y": [0] * 100}),
        pl.DataFrame({"n": [0, 1, 2, 3] * 25, "shop": ["c", None] * 50, "y": [0, 1] * 50}),
        pl.DataFrame({"n": np.arange(100) / 2, "shop": ["a"] * 100, "y": [2, None] * 50}),
        pl.DataFrame({"n": [None] * 3, "shop": [None] * 3, "y": [1] * 3}),
    ]
    whole = pl.concat(days, how="vertical_relaxed").imbalance.profile("y", segments="shop")
    days[1] = days[1].cast({"shop": pl.Categorical, "y": pl.Int8})
    days += [days[3].cast({"n": pl.String}).head(0)]
    profiles = [reloaded(day.imbalance.profile("y", segments="shop")) for day in days]
    assert [columns(each)["n"].kind for each in profiles[:3]] == [
        "category",
        "discrete",
        "continuous",
    ]

    def content(profile):
        entries = json.loads(profile.to_json(), parse_float=lambda text: round(float(text), 9))
        return entries["columns"]

    for order in ([0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 0, 4, 3, 1]):
        assert content(sum(profiles[day] for day in order)) == content(whole)
    assert content(whole)[1]["classes"] == [["a", 0, 50], ["a", 2, 50], ["b", 0, 50], ["c", 0, 50]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (pl.DataFrame({"x": ["a", "a"], "y": 0}).imbalance.profile("y"), "Int64 in one.*String"),
        (pl.DataFrame({"x": [1], "z": 1, "y": 0}).imbalance.profile("y"), "Only one.*'z'"),
        (pl.DataFrame({"x": [1], "y": 0}).imbalance.profile(), "target='y'"),
    ],
)
def test_unlike_profiles_are_not_added(other, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        pl.DataFrame({"x": [5], "y": 0}).imbalance.profile("y") + other


def test_the_storage_of_the_rows_plays_no_part(frame, resize):
    resize(profile_rows=64)
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"*": rng.normal(size=300), "^a.*$": rng.choice(["a", "b"], 300), "": np.arange(300) % 2}
    )
    profile = frame(table).imbalance.profile("", segments="^a.*$")
    assert profile == table.imbalance.profile("", segments="^a.*$")
    assert columns(profile)["^a.*$"].levels.counts == Counter(table["^a.*$"])


def test_a_long_sorted_column_keeps_its_quantiles(resize):
    resize(profile_rows=5000)
    values = np.sort(np.random.default_rng(0).lognormal(0, 3, 200_000))
    profile = pl.LazyFrame({"x": values}).imbalance.profile()
    assert rank_error(columns(profile)["x"].numbers, values) < 0.003


def test_thirty_numeric_columns_fit_in_100_kb_however_many_rows():
    values = np.random.default_rng(0).normal(size=(3000, 30)) * 1e-7
    profile = pl.DataFrame(values).imbalance.profile()
    assert len(profile.to_json()) < 100_000
    for _ in range(2):
        profile += profile
    assert len(profile.to_json()) < 100_000


@pytest.mark.parametrize("working", [100_000, 1500])
def test_levels_past_the_limit_are_pooled(monkeypatch, resize, working):
    monkeypatch.setattr(frequent_items, "WORKING_LEVELS", working)
    resize(profile_rows=5000)
    codes = np.random.default_rng(0).zipf(1.2, 50_000) % 5000
    found = columns(pl.DataFrame({"zip": codes}).imbalance.profile())["zip"].levels
    assert 500 < len(found.counts) <= 1000
    assert found.count == len(codes)
    for level, count in Counter(codes.tolist()).items():
        assert 0 <= count - found.counts.get(level, 0) <= found.slack


@pytest.mark.parametrize("rows", [1, 30, 3000])
def test_no_private_value_is_held(rows):
    names = [f"secret{i}" for i in range(rows)]
    table = pl.DataFrame({"email": names, "user_id": "secret", "surname": "secret", "y": 0})
    table = table.with_columns(
        listed=pl.col("email").cast(pl.Enum([*names, "secret"])),
        segment=pl.col("email").cast(pl.Categorical),
        policy_number=pl.int_range(rows) + 777_000_000 if rows > 1 else None,
        optional=pl.when(pl.int_range(rows) % 9 == 0).then("email"),
    )
    profile = table.imbalance.profile(
        "y", segments="segment" if rows > 50 else None, kinds={"surname": "carried"}
    )
    for text in (profile.to_json(), repr(profile), (profile + profile).to_json()):
        assert "secret" not in text
        assert "7770" not in text.replace(",", "")


def test_unique_text_beside_a_common_filler_is_private():
    table = pl.DataFrame({"email": [f"secret{i}" for i in range(200)] + ["none"] * 5000})
    assert columns(reloaded(table.imbalance.profile()))["email"].levels.counts == {"none": 5000}


def test_a_target_of_measurements_is_refused():
    with pytest.raises(imb.ImbalanceError, match="measurement"):
        pl.DataFrame({"y": [0.5, 1.5]}).imbalance.profile("y")


def test_nan_is_null_and_infinity_stays_out_of_the_mean():
    table = pl.DataFrame({"x": [-math.inf, 1.5, 2.5, 5e-324, 1e308, math.inf, math.nan, None]})
    column = columns(reloaded(table.imbalance.profile()))["x"]
    assert (column.nulls, column.numbers.count) == (2, 6)
    assert column.numbers.moments.mean == pytest.approx(4 / 3, abs=0.1)
    assert compared(table, table) == [0, 0]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_distance_of_numbers_against_scipy(shape):
    rng = np.random.default_rng(0)
    ours, theirs = SHAPES[shape](rng, 3, 4000), SHAPES[shape](rng, 5, 6000)
    table, reference = pl.DataFrame({"x": ours}), pl.DataFrame({"x": theirs})
    oracle = stats.ks_2samp(ours, theirs, method="asymp").statistic
    outside = np.mean((theirs < ours.min()) | (theirs > ours.max()))
    assert compared(table, reference) == pytest.approx([oracle, outside], abs=0.007)
    assert compared(reference, reference) == [0, 0]


def test_the_distance_of_categories_in_a_worked_example():
    reference = pl.DataFrame({"x": ["a"] * 5 + ["b"] * 2 + ["c"] * 2 + [None]})
    table = pl.DataFrame({"x": ["a", "a", "b", "d"], "w": [1, 4, 2, 3]})
    assert compared(table, reference) == pytest.approx([0.3, 0.3])
    assert compared(table.with_columns(w=pl.Series([1, 0, 1, 0])), reference, "w")[0] == 0.3


def test_a_weight_counts_like_so_many_rows():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(5000) < 0.1, np.nan, rng.normal(size=5000))
    table = pl.DataFrame({"x": values, "w": np.where(values > 0, 4, 1)})
    repeated = table[np.arange(5000).repeat(table["w"])]
    assert compared(table, repeated)[0] > 0.25
    assert compared(table, repeated, "w")[0] < 0.003
