import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin  # noqa: F401 (adds .imbalance)
from imbalance_plugin.lazy import detached, detached_batches


def held_bytes(frame):
    return frame.to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size()


@pytest.mark.parametrize(
    "stored", [pl.all(), pl.all().cast(pl.Binary), pl.concat_list(pl.all()), pl.struct(pl.all())]
)
def test_detached_rows_are_equal_and_let_go_of_their_batch(stored):
    texts = [f"{'long text ' * 10}{row}" for row in range(10_000)] + ["", None, "é "]
    table, wanted = pl.DataFrame({"text": texts}).select(stored), [0, 5000, 10_000, 10_001, 10_002]
    rows = table[wanted]
    assert_frame_equal(detached(rows), rows)
    assert held_bytes(detached(rows)) < 10_000
    streamed = pl.concat(detached_batches(table.lazy().filter(pl.row_index().is_in(wanted))))
    assert_frame_equal(streamed, rows)
    assert held_bytes(streamed) < 10_000


@pytest.mark.parametrize("stored", [pl.col("text"), pl.concat_list("text")], ids=["text", "list"])
@pytest.mark.parametrize(
    "step",
    [
        lambda rows: rows.imbalance.sample("y", fraction=0.02, seed=0),
        lambda rows: rows.imbalance.sample("y", fraction=0.02, seed=0).filter(pl.col("size") > 1),
        lambda rows: rows.imbalance.sample(fraction=0.02, chance="size", seed=0),
        lambda rows: rows.imbalance.undersample("y", seed=0),
    ],
    ids=["sample", "filtered", "by chance", "undersample"],
)
def test_a_small_lazy_result_does_not_hold_the_text_of_the_whole_file(tmp_path, stored, step):
    row = pl.int_range(10_000)
    table = pl.select(text=pl.format("long text " * 20 + "{}", row), y=row % 100 == 0, size=row + 1)
    table = table.with_columns(stored)
    table.write_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    result = step(pl.scan_parquet(tmp_path / "rows.parquet")).collect()
    assert_frame_equal(result, step(table))
    assert held_bytes(result) < held_bytes(table) / 10
