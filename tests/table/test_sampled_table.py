import numpy as np
import polars as pl
import pytest

from imbalance_plugin.table.sampled_table import SampledTable
from imbalance_plugin.table.samples import sample_rows
from imbalance_plugin.table.table import FrameTable

ROWS = pl.DataFrame({"id": np.arange(5000), "x": np.arange(5000) / 2})


def counted(frame, reads):
    """Return a query that adds to `reads` the number of values of `x` that it computes."""

    def note(values):
        reads.append(len(values))
        return values

    return frame.lazy().with_columns(pl.col("x").map_batches(note, pl.Float64, is_elementwise=True))


@pytest.mark.parametrize("size", [100, 700, 33, 5000])
@pytest.mark.parametrize("seed", [0, 1])
def test_samples_are_those_of_a_plain_table_whether_expected_or_not(size, seed):
    table = SampledTable(ROWS.lazy(), [100, 700])
    for columns in (["x"], ["x", "id"]):
        expected = sample_rows(FrameTable(ROWS), columns, size, seed=seed).rows
        assert sample_rows(table, columns, size, seed=seed).rows.equals(expected)


def test_expected_samples_take_one_read():
    reads = []
    table = SampledTable(counted(ROWS, reads), [100, 700])
    sample_rows(table, ["x"], 100)
    assert sum(reads)
    reads.clear()
    sample_rows(table, ["id", "x"], 700)
    assert not reads


def test_wide_rows_are_not_held():
    reads = []
    wide = ROWS.with_columns(text=pl.lit("a" * 10_000))
    table = SampledTable(counted(wide, reads), [100, 4000])
    sample_rows(table, ["x"], 100)
    reads.clear()
    sample_rows(table, ["x"], 100)
    assert sum(reads)
