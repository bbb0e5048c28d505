import datetime as dt
import math
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import imbalance_plugin as imb
from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.schema.accumulators import DistinctAccumulator, Question, accumulate
from imbalance_plugin.columns.schema.inference import infer_schema
from imbalance_plugin.columns.schema.name_hints import ends_in_id
from imbalance_plugin.lazy import streamed
from imbalance_plugin.table.table import FrameTable
from tests.tables import InPieces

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
    readings = infer_schema(FrameTable(frame), choose(frame, **options))
    return {name: reading.kind for name, reading in readings.columns.items()}


def test_each_column_gets_the_first_kind_that_fits():
    expected = {name: kind for name, (_, kind) in COLUMNS.items()}
    assert kinds_of(TABLE) == kinds_of(TABLE.lazy()) == expected
    assert infer_schema(FrameTable(TABLE), choose(TABLE))["menu"].values.to_list() == [
        250,
        750,
        3000,
    ]


@pytest.mark.parametrize("size", [130, 999])
def test_neither_pieces_nor_order_change_a_reading(size):
    choice = choose(TABLE, kinds={"count": "discrete"})
    pieces = [TABLE.clear(), *TABLE.reverse().iter_slices(size)]
    whole, merged = (
        infer_schema(FrameTable(TABLE), choice),
        infer_schema(InPieces(pieces), choice),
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
    assert infer_schema(FrameTable(frame), choose(frame))["menu"].values.to_list() == [0, 1, 2, 3]
    assert read.count("x") < 30 <= read.count("menu")


@pytest.mark.parametrize("name", ["id", " ID ", "Customer ID", "userId", "row-uuid", "HTTPGuid"])
def test_identifiers_in_any_spelling(name):
    assert ends_in_id(name)


@pytest.mark.parametrize("name", ["paid", "VALID", "id_checked", "languid", "", "fixed acid"])
def test_words_that_only_end_like_one(name):
    assert not ends_in_id(name)


def test_a_key_is_judged_on_all_rows_beside_a_target_of_amounts():
    found = kinds_of(TABLE.with_columns(y=_count // 2 / 7))
    assert (found["policy_number"], found["door_number"]) == ("carried", "whole")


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


def test_distinct_values_are_estimated_past_the_kept_hashes(resize):
    resize(sampled_values=4096)
    frame, question = pl.DataFrame({"x": np.arange(50_000) % 30_000}), Question("x", "repeats")
    found = [
        accumulate(InPieces(frame.iter_slices(size)), {question: DistinctAccumulator(math.inf)})[
            question
        ]
        for size in (50_000, 7_000)
    ]
    assert found[0].count == found[1].count == pytest.approx(30_000, rel=0.05)


_rng, _row = np.random.default_rng(1), np.arange(2000)
_days = pl.Series(_rng.integers(19_000, 19_400, 2000)).cast(pl.Date)
_people = _rng.permutation(10**6)[_rng.integers(300, size=2000)]
CARRIED = {
    "UDI": (_row + 1, "rows"),
    "thinned": (_rng.permutation(20_000)[:2000] * 5, "rows"),
    "as_floats": (np.where(_row % 50, _row, np.nan), "rows"),
    "token": ([f"{n:x}z" for n in _rng.integers(2**60, size=2000)], "rows"),
    "patient_nbr": (_people, "entities"),
    "customerid": (_people, "entities"),
    "CLIENTNUM": (_people.astype(str), "entities"),
    "flight_no": (_people, "entities"),
    "store_id": (_row % 300, "entities"),
    "when": (_days.cast(pl.String), None),
    "seen": (_days.dt.strftime("%Y-%m-%dT08:30:00Z").scatter([3, 4], ["?", None]), None),
    "OrderDate": (_days.dt.strftime("%Y%m%d").cast(pl.Int32), None),
    "created_at": (_days.dt.epoch("ms"), None),
    "timestamp": (_days.dt.epoch("s") + _rng.random(2000), None),
    "review": ([f"It came after {n} minutes" for n in _rng.integers(9000, size=2000)], None),
}
FEATURES = {
    **dict.fromkeys(["paid", "bid", "platinum"], _people),
    "income": _rng.integers(10**4, 10**8, 2000),
    "steps": _rng.integers(6000, size=2000),
    "review_num": _rng.lognormal(3, 1.5, 2000).astype(int),
    "day_no": _row % 365,
    "education_num": _row % 16,
    "wait_time": _rng.integers(1, 5000, 2000),
    "population": _rng.integers(10**9, 15 * 10**8, 2000),
    "city": [f"town {n}" for n in _rng.zipf(1.3, 2000)],
    "price": _rng.random(2000).astype(str),
}
MIXED = pl.DataFrame(
    {"y": _row % 10 == 0, **FEATURES} | {name: values for name, (values, _) in CARRIED.items()}
)


@pytest.mark.parametrize("kept_values", [2**14, 1500])
def test_identifiers_dates_and_free_text_are_carried(resize, kept_values):
    resize(sampled_values=kept_values)
    pieces = InPieces(MIXED.reverse().iter_slices(300))
    whole, merged = (
        infer_schema(each, choose(MIXED), True) for each in (FrameTable(MIXED), pieces)
    )
    assert whole == merged
    assert set(whole.features) == set(FEATURES)
    assert {name: whole[name].identifies for name in CARRIED} == {
        name: identifies for name, (_, identifies) in CARRIED.items()
    }


def test_growing_or_splitting_a_table_leaves_its_identifiers_carried():
    for rows in (
        MIXED.imbalance.oversample("y", seed=0),
        MIXED.imbalance.sample("y", n=1200, seed=0),
    ):
        kinds = kinds_of(rows)
        assert {kinds[name] for name in CARRIED} == {"carried"}


def test_features_the_audit_and_smote_read_a_column_alike():
    class Grower(imb.Strategy):
        def edits(self, task):
            seen.append(set(task.features))
            return imb.strategy("random_over").edits(task)

    class Spy(imb.Check):
        def findings(self, subject):
            seen.append(set(subject.features))

    seen, table = [], MIXED.drop("price")
    table.imbalance.resample("y", Grower())
    table.imbalance.audit("y", checks=[Spy()])
    assert seen == [set(FEATURES) - {"price"}] * 2


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        (["UDI"], ["UDI"]),
        (["patient_nbr"], ["patient_nbr"]),
        (["store_id"], []),
        (["UDI", "review"], ["review"]),
        (["UDI", "when", "store_id"], ["UDI"]),
    ],
)
def test_the_only_feature_stays_one(columns, features):
    assert [
        n for n, kind in kinds_of(MIXED["y", *columns]).items() if kind != "carried"
    ] == features
