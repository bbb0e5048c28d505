import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.table.samples import sample_positions, sample_rows, sample_strata
from imbalance_plugin.table.table import FrameTable

ROWS = 3000
FRAME = pl.DataFrame(
    {
        "row": np.arange(ROWS),
        "text": [f"a text that is not inlined, {row}" for row in range(ROWS)],
        "y": [None if row % 11 == 0 else int(row % 100 == 1) for row in range(ROWS)],
    }
)


class InPieces(FrameTable):
    def map(self, function, *each):
        pieces = [self.frame[:700], self.frame[:0], self.frame[700:].lazy()]
        return list(map(function, pieces, *each))


def tables():
    query = pl.concat(part.lazy() for part in FRAME.iter_slices(400))
    return [FrameTable(FRAME), FrameTable(query), FrameTable(query).read_once(), InPieces(FRAME)]


@pytest.mark.parametrize("size", [0, 1, 200, ROWS, ROWS + 1])
def test_every_table_gives_the_same_rows_in_order(size, resize):
    resize(joined_rows=100)
    samples = [sample_rows(table, ["text", "row"], size, seed=3) for table in tables()]
    for sample in samples:
        assert sample.total == ROWS
        assert sample.rows.height == min(size, ROWS)
        assert (np.diff(sample.positions) > 0).all()
        assert sample.rows.equals(FRAME[samples[0].positions].select("text", "row"))


def test_each_stratum_gives_its_size_or_all_its_rows(resize):
    resize(joined_rows=100, held_values=250)
    sizes, rare = np.array([50, 1000, 7]), FRAME["y"].sum()
    samples = [sample_strata(table, ["row", "y"], ["y"], sizes) for table in tables()]
    for sample in samples:
        assert sample.rows.equals(FRAME[samples[0].positions].select("row", "y"))
        assert sample.rows["row"].to_list() == sorted(set(sample.positions))
        assert sample.strata.tolist() == sample.rows["y"].fill_null(2).to_list()
        assert sample.ranks.tolist() == samples[0].ranks.tolist()
        for stratum, size in enumerate([50, rare, 7]):
            assert sorted(sample.ranks[sample.strata == stratum]) == list(range(size))


def test_an_empty_table_gives_an_empty_sample():
    table = FrameTable(FRAME.clear())
    assert sample_rows(table, ["row"]).rows.shape == (0, 1)
    assert sample_strata(table, ["row"], ["y"], np.empty(0, int)).rows.shape == (0, 1)


def test_every_row_has_the_same_chance():
    drawn = np.concatenate([sample_positions(6, 4, seed=seed) for seed in range(1000)])
    assert np.bincount(drawn) / 1000 == pytest.approx(4 / 6, abs=0.05)


def test_a_query_that_lost_rows_since_its_count_is_refused():
    with pytest.raises(imb.ImbalanceError, match="different numbers of rows"):
        FrameTable(FRAME.lazy()).take(np.array([5, ROWS + 5]), ["row"])
