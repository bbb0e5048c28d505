import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
import imbalance_plugin.dask
from benchmarks import gate_slices as nights


def written(table, folder):
    for number, part in enumerate(table.iter_slices(400)):
        part.write_parquet(folder / f"{number}.parquet")
    return folder / "*.parquet"


@pytest.mark.parametrize("with_history", [True, False])
def test_a_cluster_names_the_slice_that_a_frame_does(client, tmp_path, with_history):
    history = pl.concat(nights.day(number, 500) for number in range(nights.DAYS))
    reference = history.imbalance.profile("fraud", time="paid_at") if with_history else history
    rows = nights.damaged(nights.day(nights.DAYS, 500), "cents", pl.col("source") == "app")
    with pytest.raises(imb.CheckError) as error:
        imb.dask.check(written(rows, tmp_path), "fraud", reference=reference, fail_on="warning")
    there, here = error.value.report.findings[0], nights.first_finding(rows, reference)
    assert (there.slice, there.evidence["slice_rows"]) == (here.slice, here.evidence["slice_rows"])
    assert there.slice == "\"source\" = 'app'"


def test_weighted_shares(client, tmp_path):
    rows = nights.day(0, 1000)
    assert_frame_equal(
        imb.dask.distribution(written(rows, tmp_path), "source", by="country", weight="amount"),
        rows.imbalance.distribution("source", by="country", weight="amount"),
    )
