import polars as pl
import pytest
from polars.testing import assert_frame_equal

from imbalance_plugin.table.spool import detached, detached_batches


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
