"""What a call leaves behind in the process: warnings shown, threads held, and the exit code."""

import subprocess
import sys
import warnings

import polars as pl
import pytest

import imbalance_plugin as imb

MANY_QUERIES = """
import polars as pl
import imbalance_plugin as imb

table = pl.LazyFrame({"y": [0, 0, 1] * 20})
try:
    print(len(pl.collect_all([table.imbalance.with_weights("y") for _ in range(520)])))
except imb.ImbalanceError as error:
    print(error)
print(table.imbalance.with_weights("y").collect().height)
"""

FULL_DISK = """
import resource, signal, sys
import polars as pl
import imbalance_plugin as imb
from imbalance_plugin.settings import capacity

capacity.spool_bytes = 0
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
try:
    pl.scan_parquet(sys.argv[1]).imbalance.oversample("y", provenance=True).collect()
except imb.ImbalanceError as error:
    print(error)
"""


def printed_by(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


@pytest.mark.slow
def test_more_queries_than_polars_has_threads_finish_or_are_refused():
    outcome, afterwards = printed_by(MANY_QUERIES)
    assert outcome == "520" or "Pass fewer queries" in outcome
    assert afterwards == "60"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It limits the size of files by setrlimit.")
def test_a_caught_error_of_a_full_disk_leaves_a_clean_exit(tmp_path):
    rows = pl.int_range(6_000_000)
    pl.select(x=rows, z=rows * 1.5, y=rows % 3 == 0).write_parquet(tmp_path / "rows.parquet")
    assert "Free some space" in printed_by(FULL_DISK, tmp_path / "rows.parquet")[0]


@pytest.mark.parametrize(("action", "shown"), [("default", 1), ("always", 5)])
def test_a_line_that_warns_again_is_filtered_as_python_does(action, shown):
    table = pl.DataFrame({"y": ["fraud", "Fraud", "ok"]})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        for _ in range(5):
            table.imbalance.distribution("y")
    assert [warning.message.code for warning in caught] == ["label_variants"] * shown


def test_the_versions_are_printed(capsys):
    imb.show_versions()
    lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert lines["imbalance-plugin"].strip() == imb.__version__
    assert lines["polars"].strip() == pl.__version__
