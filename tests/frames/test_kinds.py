import datetime as dt
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import imbalance_plugin as imb
from imbalance_plugin.frames import distinct
from imbalance_plugin.frames.features import FeatureChoice, is_identifier
from imbalance_plugin.frames.kinds import read_kinds, read_kinds_of_pieces
from imbalance_plugin.lazy import streamed

ROWS = 1000
_rng = np.random.default_rng(0)
_count = np.arange(ROWS)
COLUMNS = {
    "vector": (pl.Series(_rng.random((ROWS, 3))), "embedding"),
    "endless": (pl.Series(np.full((ROWS, 2), np.inf)), "carried"),
    "integers": (pl.Series(_rng.integers(9, size=(ROWS, 2))), "carried"),
    "Customer ID": (_count % 70, "carried"),
    "policy_number": (_count * 7.0, "carried"),
    "claimNo": ([f"c{n}" for n in _count], "carried"),
    "day": ([dt.date(2020, 1, 1)] * ROWS, "carried"),
    "sample_weight": (_rng.random(ROWS), "carried"),
    "door_number": (_count % 70, "whole"),
    "mach_number": (_rng.random(ROWS), "continuous"),
    "text": (["a", "b"] * 500, "category"),
    "flag": ([0.0, 1.0, -0.0, np.nan] * 250, "category"),
    "decimal flag": ([Decimal("0.00"), Decimal("1.00")] * 500, "category"),
    "zipCode": (_count % 60 + 10_000.0, "category"),
    "price_code": (_rng.random(ROWS), "continuous"),
    "menu": ([250, 750, 3000, None] * 250, "discrete"),
    "twenty": (_count % 20 / 8, "discrete"),
    "twenty-one at last": ([*(_count[1:] % 20), 99], "whole"),
    "flag until last": ([*(_count[1:] % 2), 2], "discrete"),
    "seldom": ([0.5, 1.5, 2.5] * 4 + [None] * 988, "continuous"),
    "count": ([np.nan, *(_count[1:] % 50.0)], "whole"),
    "fraction at last": ([*(_count[1:] % 50.0), 0.5], "continuous"),
    "huge": (pl.Series([2**100 + n % 7 for n in range(ROWS)], dtype=pl.Int128), "discrete"),
    "^wait.*$": ([dt.timedelta(days=1)] * ROWS, "continuous"),
    "nothing": (pl.Series([None] * ROWS, dtype=pl.Float32), "continuous"),
}
TABLE = pl.DataFrame({"y": _count % 10 == 0} | {name: v for name, (v, _) in COLUMNS.items()})


def choose(frame, features=None, kinds=None, target="y"):
    schema = frame.collect_schema()
    return FeatureChoice.checked(schema, target=target, features=features, kinds=kinds)


def kinds_of(frame, **options):
    readings = read_kinds(frame, choose(frame, **options))
    return {name: reading.kind for name, reading in readings.columns.items()}


def test_each_column_gets_the_first_kind_that_fits():
    expected = {name: kind for name, (_, kind) in COLUMNS.items()}
    assert kinds_of(TABLE) == kinds_of(TABLE.lazy()) == expected
    assert read_kinds(TABLE, choose(TABLE))["menu"].values.to_list() == [250, 750, 3000]


@pytest.mark.parametrize("size", [130, 999])
def test_neither_pieces_nor_order_change_a_reading(size):
    choice = choose(TABLE, kinds={"count": "discrete"})
    pieces = [TABLE.clear(), *TABLE.reverse().iter_slices(size)]
    whole, merged = (
        read_kinds(TABLE, choice),
        read_kinds_of_pieces(lambda f: map(f, pieces), choice),
    )
    assert merged == whole
    for name in whole.of_kind("discrete"):
        assert merged[name].values.equals(whole[name].values)
    assert merged["count"].values.to_list() == list(range(50))


def test_a_continuous_column_is_not_read_to_its_end():
    batch = pl.DataFrame({"x": _rng.random(40_000), "menu": np.arange(40_000) % 3, "y": 0})
    read = []

    def produce(columns):
        for number in range(30):
            read.extend(columns)
            yield batch.with_columns(menu=pl.col("menu") + number // 29)

    frame = streamed(batch.schema, produce)
    assert read_kinds(frame, choose(frame))["menu"].values.to_list() == [0, 1, 2, 3]
    assert read.count("x") < 30 <= read.count("menu")


@pytest.mark.parametrize("name", ["id", " ID ", "Customer ID", "userId", "row-uuid", "HTTPGuid"])
def test_identifiers_in_any_spelling(name):
    assert is_identifier(name)


@pytest.mark.parametrize("name", ["paid", "VALID", "id_checked", "languid", "", "fixed acid"])
def test_words_that_only_end_like_one(name):
    assert not is_identifier(name)


def test_a_key_stays_one_after_its_small_class_was_copied():
    grown = TABLE.select("y", "policy_number", "count").imbalance.oversample("y", seed=0)
    assert kinds_of(grown)["policy_number"] == "carried"
    assert kinds_of(grown, target=None)["policy_number"] == "whole"


def test_a_key_is_judged_on_all_rows_beside_a_target_of_amounts():
    found = kinds_of(TABLE.with_columns(y=_count // 2 / 7))
    assert (found["policy_number"], found["door_number"]) == ("carried", "whole")


@pytest.mark.parametrize("name", ["Customer ID", "policy_number"])
def test_the_only_feature_is_not_taken_away(name):
    assert kinds_of(TABLE.select("y", name)) == {name: "whole"}


def test_features_and_kinds_overrule_the_defaults():
    kinds = {"Customer ID": "category", "menu": "continuous", "text": "carried", "day": "discrete"}
    assert kinds.items() <= kinds_of(TABLE, kinds=kinds).items()
    found = kinds_of(TABLE, features=["policy_number", cs.starts_with("vec")], kinds=kinds)
    used = {name: kind for name, kind in found.items() if kind != "carried"}
    assert used == {"policy_number": "whole", "vector": "embedding"}


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (["menu"], "must be a dict"),
        ({"meny": "whole"}, "Did you mean 'menu'"),
        ({"menu": "categorical"}, "Did you mean 'category'"),
        ({"y": "category"}, "names the target"),
        ({"text": "continuous"}, "'text' is String, which cannot be 'continuous'"),
        ({"integers": "embedding"}, "cannot be 'embedding'"),
    ],
)
def test_bad_kinds_are_refused(kinds, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        choose(TABLE, kinds=kinds)


def test_distinct_shares_past_the_kept_hashes(monkeypatch):
    monkeypatch.setattr(distinct, "_KEPT_HASHES", 4096)
    frame = pl.DataFrame({"label": np.arange(50_000) % 30_000})
    shares = [
        distinct.distinct_shares(
            lambda f, size=size: map(f, frame.iter_slices(size)),
            ["label"],
            in_largest_class_of=None,
        )["label"]
        for size in (50_000, 7_000)
    ]
    assert shares[0] == shares[1] == pytest.approx(0.6, rel=0.05)
