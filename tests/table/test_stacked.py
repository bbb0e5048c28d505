"""A stacked table gives what the concatenation of its frames does."""

import numpy as np
import polars as pl
import pytest

from imbalance_plugin.table.stacked import StackedTable
from imbalance_plugin.table.table import FrameTable

ROWS = pl.DataFrame({"x": range(10), "text": list("abcdefghij")})
TABLE = StackedTable([FrameTable(x) for x in (ROWS[:4], ROWS[:0].lazy(), ROWS[4:].lazy())])


@pytest.mark.parametrize("places", [[], [3, 4], [5, 9], list(range(10))])
def test_rows_are_taken_by_their_place_in_the_whole(places):
    places = np.array(places, np.int64)
    assert TABLE.take(places, ["text"]).equals(ROWS[places, ["text"]])


def test_a_pass_reads_every_row_in_order():
    doubled = (2 * pl.col("x")).alias("doubled")
    table = TABLE.with_columns([doubled]).select(["doubled"])
    assert pl.concat(table.map_batches(pl.DataFrame.clone)).equals(ROWS.select(doubled))
    assert table.map(lambda piece, name: name, "abc") == ["a", "b", "c"]
