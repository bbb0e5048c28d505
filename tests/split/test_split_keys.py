import hashlib
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.split import rules
from imbalance_plugin.split.assignment import assign
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.sizes import Sizes
from imbalance_plugin.table import keys
from imbalance_plugin.table.ranks import values_at, values_within
from imbalance_plugin.table.table import FrameTable
from tests.tables import InPieces, blobs, collect, every_dtype, sizes, source, warned

TABLE = (
    blobs(160, 40)
    .with_row_index("id")
    .with_columns(
        text=pl.format("customer number {}", "id"), high=pl.col("id") // 7, low=pl.col("id") % 7
    )
)


def ids(part):
    return set(collect(part)["id"])


@pytest.mark.parametrize("key", ["id", "text", ["high", "low"]], ids=str)
def test_the_row_order_does_not_matter(frame, key):
    expected = TABLE.imbalance.split("y", key=key, seed=3)
    found = frame(TABLE.sample(200, shuffle=True, seed=0)).imbalance.split("y", key=key, seed=3)
    assert [ids(part) for part in found] == [ids(part) for part in expected]
    assert sizes(found[1]) == [32, 8]


@pytest.mark.parametrize("options", [{}, {"group": "high"}, {"time": "high"}, {"stable": True}])
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_a_keyed_query_can_be_pickled(options, tmp_path):
    TABLE.write_parquet(tmp_path / "rows.parquet")
    rows = pl.scan_parquet(tmp_path / "rows.parquet")
    parts = pickle.loads(pickle.dumps(rows.imbalance.split("y", key="id", seed=0, **options)))
    expected = TABLE.imbalance.split("y", key="id", seed=0, **options)
    for part, eager in zip(parts, expected, strict=True):
        assert_frame_equal(part.collect(), eager)


@pytest.mark.usefixtures("streaming")
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@pytest.mark.parametrize(
    "options", [{"key": "text"}, {"group": "high"}, {"time": "id", "group": "high"}], ids=str
)
def test_summaries_and_rules_can_cross_processes_in_any_order(options):
    def shipped(value):
        return pickle.loads(pickle.dumps(value))

    class Files(InPieces):
        def map_batches(self, summarize):
            return list(super().map_batches(lambda rows: shipped(shipped(summarize)(rows))))[::-1]

    files = [TABLE.clear(), *TABLE.iter_slices(45)]
    unset = dict.fromkeys(["group", "time", "gap", "key", "bins"]) | {"stable": False}
    request = SplitRequest.of(TABLE.schema, Sizes.hold_out(0.2), "y", seed=0, **unset | options)
    rule = assign(Files(files), request).rule
    test = pl.concat(file.filter(shipped(rule).reader()(file) == 1) for file in files)
    assert_frame_equal(test, TABLE.imbalance.split("y", seed=0, **options)[1])


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (pl.col("id").replace(199, 0), "1 repeated value, such as 0 in 2 rows.*group="),
        (pl.col("id") % 185, "15 repeated values"),
        (pl.col("high").cast(str), "29 repeated values.*group="),
        (pl.col("id").replace(5, None), "null in 1 row.*group="),
    ],
    ids=["one", "restarting", "many", "null"],
)
def test_a_repeated_or_null_key_is_refused(frame, key, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        collect(frame(TABLE.with_columns(k=key)).imbalance.split("y", key="k")[0])


@pytest.mark.usefixtures("either_batching")
def test_a_key_repeated_only_across_two_batches_is_refused():
    table = pl.DataFrame({"k": [*range(50), *range(49, 99)], "y": [0, 1] * 50})
    with pytest.raises(imb.ImbalanceError, match="such as 49 in 2 rows"):
        source(lambda: table, table.schema, rows=50).imbalance.split("y", key="k")[0].collect()


def test_different_keys_that_share_a_hash_are_not_called_repeats(monkeypatch):
    monkeypatch.setattr(keys, "hashed", lambda batch, columns, seed: np.zeros(len(batch), "u8"))
    keys.require_unique(FrameTable(TABLE), ("text",), TABLE.height)
    with pytest.raises(imb.ImbalanceError, match="must be unique"):
        keys.require_unique(FrameTable(TABLE[[0, 1, 0]]), ("text",), 3)


@pytest.mark.parametrize("options", [{"key": "id"}, {"key": "text"}, {"group": "high"}], ids=str)
def test_stable_parts_survive_new_rows_and_new_labels(frame, options):
    def folds(table):
        return collect(frame(table).imbalance.with_fold("y", 2, stable=True, seed=0, **options))

    assert folds(TABLE.head(120).with_columns(y=0))["fold"].equals(folds(TABLE)["fold"].head(120))


@pytest.mark.parametrize("counts", [(5000, 300, 17, 2, 1), (40,), (900,) * 8])
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_keyed_cuts_take_one_pass_and_equal_those_of_several(counts, monkeypatch):
    def folds():
        return blobs(*counts).with_row_index("id").imbalance.with_fold("y", key="id", seed=1)

    with monkeypatch.context() as patch:
        patch.delattr(rules, "values_at")
        quick = folds()
    monkeypatch.setattr(rules, "values_within", lambda *_: None)
    assert_frame_equal(quick, folds())


def test_a_value_outside_its_range_is_not_guessed():
    scan = InPieces([pl.DataFrame({"v": np.arange(99, -1, -1, dtype="u8")})])
    ranges = np.array([[10, 15], [20, 40]], "u8")
    for ranks, expected in ([10, 39], [10, 39]), ([9, 30], None), ([12, 40], None):
        found = values_within(
            scan, lambda batch: batch["v"].to_numpy(), np.array(ranks), *ranges, 30
        )
        assert (found if found is None else found.tolist()) == expected


def test_stable_null_groups_need_a_key():
    table = TABLE.with_columns(high=pl.when(pl.col("id") > 99).then("high"))
    with pytest.raises(imb.ImbalanceError, match="key="):
        table.imbalance.split("y", group="high", stable=True, seed=0)
    test = table.imbalance.split("y", group="high", key="id", stable=True, seed=0)[1]
    assert 8 < test["high"].null_count() < 32


def test_a_stable_part_that_is_empty_warns():
    with warned("size_moved", "class_missing_from_part"):
        TABLE.head(10).imbalance.with_fold("y", 10, key="id", stable=True, seed=0)


def reference_hash(value, seed):
    """The hash that every release must keep, in plain integers."""

    def mix(word):
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    if isinstance(value, str):
        data = value.encode()
        value = mix(len(data))
        for start in range(0, max(1, len(data)), 8):
            value = mix(value ^ int.from_bytes(data[start : start + 8], "little"))
    state = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8], "little")
    return mix(state ^ mix((state + value) % 2**64))


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@pytest.mark.parametrize(
    ("values", "dtypes"),
    [
        (st.integers(-(2**63), 2**63 - 1), [pl.Int64, pl.Int128]),
        (st.integers(0, 255), [pl.UInt8, pl.Int32, pl.UInt64, pl.Float32]),
        (st.text(max_size=30), [pl.String, pl.Categorical]),
    ],
    ids=["large", "small", "text"],
)
@given(data=st.data(), seed=st.integers(0, 2**70))
def test_the_stable_hash_never_changes(values, dtypes, data, seed):
    values = data.draw(st.lists(values, min_size=8, max_size=20))
    expected = [reference_hash(value, seed) * 8 >> 64 for value in values]
    for dtype in dtypes:
        table = pl.DataFrame({"g": pl.Series(values).cast(dtype), "y": 0})
        marked = table.imbalance.with_fold("y", 8, group="g", stable=True, seed=seed)
        assert marked["fold"].to_list() == expected


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_every_plain_dtype_can_be_a_group():
    table = every_dtype(150)
    for name in (name for name, dtype in table.schema.items() if not dtype.is_nested()):
        marked = pl.DataFrame({"g": table[name], "y": 0}).imbalance.with_fold("y", 2, group="g")
        grouped = marked.fill_nan(None).drop_nulls()
        assert grouped.select("g", "fold").n_unique() == grouped.select("g").n_unique(), name
        assert marked["fold"].n_unique() == 2


@pytest.mark.usefixtures("streaming")
@given(bits=st.integers(1, 64), seed=st.integers(0, 99), ranks=st.lists(st.integers(0, 299)))
def test_values_at_ranks_agree_with_a_sort(bits, seed, ranks):
    values = np.random.default_rng(seed).integers(2**bits, size=300, dtype=np.uint64)
    scan = InPieces(list(pl.DataFrame({"v": values}).iter_slices(70)))
    found = values_at(scan, lambda batch: batch["v"].to_numpy(), 300, ranks)
    assert found.tolist() == np.sort(values)[ranks].tolist()
