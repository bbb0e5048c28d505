"""Run each example as a user would."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path):
    def output_of(name):
        command = [sys.executable, "-X", "utf8", EXAMPLES / name]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output_of


def cells(output, first):
    """Return the numbers of each table row that begins with ``first``."""
    rows = re.findall(rf"^│ {first} +┆(.*)│$", output, re.MULTILINE)
    return [[float(cell) for cell in row.split("┆")] for row in rows]


def test_glass_gives_the_known_results(run):
    output = run("glass.py")
    assert "WARNING identifier_leak" in output
    assert len(re.findall(r"┆ 55 +┆ 0.17", output)) == 6
    before, after = map(float, re.search(r"from (\S+)% to (\S+)%", output).groups())
    assert (before, after) == (89.2, pytest.approx(92, abs=2))
    (plain,), (smote,) = cells(output, "none"), cells(output, "smote")
    assert plain == pytest.approx([0.58, 0.46], abs=0.03)
    assert smote == pytest.approx([0.52, 0.63], abs=0.03)


def test_custom_strategies_undo_their_choice_and_keep_categories_true(run):
    everyone, kept, weighted, age = map(float, re.findall(r"[\d.]+", run("custom_strategies.py")))
    assert kept > 1.4 * everyone
    assert weighted == pytest.approx(everyone, rel=0.05)
    assert age == 65


def test_choose_a_remedy_finds_most_of_the_ill(run):
    output = run("choose_a_remedy.py")
    assert "Is this a leak? Column 'TSH' is missing" in output
    precision, recall, *_ = cells(output, "hypothyroid")[-1]
    assert min(precision, recall) > 0.6


def test_the_cluster_grows_fraud_to_a_quarter(run):
    output = run("dask_cluster.py")
    (*_, majority), (*_, fraud) = cells(output, "false"), cells(output, "true")
    assert fraud[0] == pytest.approx(majority[0] / 4, abs=0.5)


def test_the_gallery_has_a_panel_for_a_plugin_too(run, tmp_path):
    run("gallery.py")
    page = (tmp_path / "gallery.html").read_text("utf-8")
    for panel in ["before  280/50", "svm_smote  280/280", "random_under  50/50"]:
        assert panel in page


def test_weights_correct_the_age_of_a_biased_sample(run, tmp_path):
    output = run("correct_a_sample.py")
    biased, corrected, true = map(float, re.findall(r"Mean age .*: (\S+)", output))
    assert abs(corrected - true) < (biased - true) / 4
    [(before, _, after)] = cells(output, "length")
    assert after < before / 5
    assert "unweighted" in (tmp_path / "differences.html").read_text("utf-8")


def test_the_nightly_job_quarantines_reruns_backfills_and_accepts_a_change(run):
    nights = run("etl_gate.py").strip().split("\n\n")
    found = {
        night.splitlines()[0].partition(", ")[2]: re.findall(r"^- (\w+):", night, re.MULTILINE)
        for night in nights
    }
    assert {what: codes for what, codes in found.items() if codes} == {
        "without LaGuardia": ["covariate_shift"],
        "with the extract of the day before": ["stale_rows"],
        "in kilometers": ["too_many_bad_rows", "covariate_shift"],
    }
    assert sum("Published" in night for night in nights) == len(nights) - 3
    assert "set aside 9" in nights[1]
    assert nights[-1].endswith("History of 63 periods of 'date', 2013-01-01 to 2013-03-04")


def test_a_dagster_check_keeps_a_broken_day_out_of_the_baseline(run):
    if find_spec("dagster") is None:
        pytest.skip("Dagster comes with the dev extra.")
    output = run("dagster_check.py")
    assert re.findall(r"^(Passed|Stopped)", output, re.MULTILINE) == ["Passed", "Stopped", "Passed"]
    assert "'air_time'" in output
    assert re.findall(r"History of (\d+)", output) == ["57", "57", "58"]
