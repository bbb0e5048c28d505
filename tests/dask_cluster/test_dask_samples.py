import numpy as np
from polars.testing import assert_frame_equal

from imbalance_plugin.dask._table import ClusterTable
from imbalance_plugin.table.samples import sample_rows, sample_strata
from imbalance_plugin.table.table import FrameTable


def test_a_cluster_samples_the_rows_that_a_frame_does(client, table, files):
    columns, sizes = ["id", "kind"], np.array([40, 10, 500])
    there, here = ClusterTable.of(files, client, None), FrameTable(table)
    for draw in (
        lambda rows: sample_rows(rows, columns),
        lambda rows: sample_rows(rows, columns, 70, seed=1),
        lambda rows: sample_strata(rows, columns, ["y"], sizes, seed=1),
    ):
        assert_frame_equal(draw(there).rows, draw(here).rows)
