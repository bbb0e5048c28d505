"""What users stored with a release still opens, whole, and does what it did."""

import dataclasses
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.profile.json_format import written
from imbalance_plugin.profile.profile import summary_of
from tests.audit.nights import gate, told
from tests.compatibility import stored

COMMITS = {"0.1.0": "80f93b9", "0.2.0": "db09395", "0.3.0": "b8b160b"}
HERE = Path(__file__).parent
RELEASES = [*COMMITS, "0.4.0"]  # Today's code makes the pickles of the last one.

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")


def assert_holds(new, old, path):
    """A later release may add keys. All that was there stays as it was."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{path} lacks {key!r}"
            assert_holds(new[key], value, f"{path}.{key}")
    elif isinstance(old, list) and old and isinstance(old[0], dict):
        for place, (item, value) in enumerate(zip(new, old, strict=True)):
            assert_holds(item, value, f"{path}[{place}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), path


def allow_other_intervals(content):
    """Let each end move by a tenth of the width, since 0.3.0 did not use Wilson's interval."""
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        if str(key).endswith("interval"):
            content[key] = pytest.approx(value, abs=0.1 * (value[1] - value[0]))
        elif isinstance(value, dict | list):
            allow_other_intervals(value)


def files(pattern):
    """Run a test on each stored file that matches."""
    found = sorted(HERE.glob(pattern))
    assert found
    return pytest.mark.parametrize("file", found, ids=lambda f: f"{f.parent.name}/{f.stem}")


@pytest.mark.parametrize("release", RELEASES)
def test_stable_splits_give_the_released_parts(release):
    with imb.allow("stable_decimal_id"):
        parts = stored.stable_parts()
    assert parts == json.loads((HERE / release / "stable_parts.json").read_text())


@files("*/profile_*.json")
def test_a_released_profile_loads_whole(file):
    profile, old = imb.Profile.from_json(file), json.loads(file.read_text())
    # Saving it anew could withhold further values, so look at what was loaded.
    whole = written(dataclasses.replace(summary_of(profile), is_withheld=True))
    old["format_version"] = max(old["format_version"], 2)  # Version 1 is never written.
    assert_holds(json.loads(whole), old, "profile")
    assert imb.Profile.from_json(profile.to_json()) == profile
    assert f"{old['rows']:,} rows" in repr(profile)


@pytest.mark.parametrize("release", RELEASES[1:])
def test_released_profiles_measure_as_they_did(release, subtests):
    in_use = json.loads((HERE / release / "profiles_in_use.json").read_text())
    assert len(in_use) == 4
    for name, behavior in in_use.items():
        with subtests.test(name):
            file = HERE / release / f"profile_{name.replace(' ', '_')}.json"
            profile = imb.Profile.from_json(file)
            assert_holds(stored.behavior("Profile", profile), behavior, name)


@files("*/profile_history*.json")
def test_a_released_history_gates_and_grows(file):
    profile, tonight = imb.Profile.from_json(file), stored.night(15)
    assert_holds(json.loads(profile.to_json()), json.loads(file.read_text()), "history")
    assert told(gate(tonight, profile)) == []
    for rows, code in [
        (tonight.with_columns(pl.col("count") * 100), "covariate_shift"),
        (tonight.with_columns(pl.col("gappy") * 100, order_id=None), "broken_key"),
        (tonight.with_columns(pl.col("b").shuffle(0)), "dependence_shift"),
        (tonight.gather_every(3), "row_count"),
        (stored.night(3), "stale_rows"),
    ]:
        assert gate(rows, profile).findings[0].code == code
    grown = profile + tonight.imbalance.profile("y", time="day", segments=["shop", "flag"])
    assert told(gate(tonight, grown)) == [("error", "stale_rows", "day")]


@files("*/profile_restated_history.json")
def test_a_profile_of_version_3_guards_text_structs_and_lists(file):
    profile, tonight = imb.Profile.from_json(file), stored.guarded_night(16)
    assert told(gate(tonight, profile)) == []
    for column, change in {
        "town": pl.format(" {}", "town"),
        "device": pl.struct(system=pl.lit(None, pl.String)),
        "items": pl.col("items").list.head(0),
    }.items():
        report = gate(tonight.with_columns(change.alias(column)), profile)
        assert told(report) == [("error", "covariate_shift", column)]
    damaged = tonight.with_columns(pl.when(pl.int_range(pl.len()) >= 3).then("a"))
    _, bad = damaged.imbalance.quarantine("y", reference=profile)
    assert bad["imb_reason"].to_list() == ["covariate_shift:a"] * 3


@files("*/profile_sum.json")
def test_a_released_profile_with_no_history_gates(file):
    profile = imb.Profile.from_json(file)
    assert told(gate(stored.table(1), profile)) == []
    broken = stored.table(1).with_columns(pl.col("a") * 100)
    assert told(gate(broken, profile)) == [("error", "covariate_shift", "a")]


@files("*/report*.json")
def test_a_released_report_loads_whole_and_can_be_shown(file):
    report = imb.Report.from_json(file)
    assert_holds(json.loads(report.to_json()), json.loads(file.read_text("utf-8")), "report")
    assert report.findings[0].code in repr(report)
    assert report.findings[0].code in report.to_html()


@pytest.mark.parametrize("release", RELEASES)
def test_report_json_keeps_each_released_key_and_value(release):
    old = json.loads((HERE / release / "report.json").read_text("utf-8"))
    new = json.loads(stored.report().to_json())
    assert len(old["findings"]) >= 2
    old["version"] = imb.__version__
    # Since 0.3.0, a class rate that is off fivefold is an error, and so comes first.
    gross = next(each for each in old["findings"] if each["code"] == "prevalence_mismatch")
    gross["severity"] = "error"
    old["findings"].sort(key=lambda each: each is not gross)
    # A later release may have further checks.
    known = {each["code"] for each in old["findings"]}
    new["findings"] = [each for each in new["findings"] if each["code"] in known]
    for finding in new["findings"]:
        finding["repeats"] = finding["repeats"] if finding["repeats"] in known else None
    allow_other_intervals(old)
    # Sentences may be reworded. Programs read the codes and the numbers.
    for content in (old, new):
        for finding in content["findings"]:
            finding.update({key: type(finding[key]) for key in ("message", "remedy")})
        for key in ("skipped", "notes"):
            content[key] = {code: type(words) for code, words in content[key].items()}
    assert_holds(new, old, "report")


def pickled_by(release, kind, tmp_path):
    """Pickles hold only among equal dependencies, so the release makes them here and now."""
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", COMMITS[release], "imbalance_plugin", "hooks"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=False,
    )
    if not archive or archive.returncode:
        pytest.skip(f"Pickles of {release} are untested: that needs git, and a full clone.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    path = os.pathsep.join([str(tmp_path), str(tmp_path / "hooks")])
    subprocess.run(
        [sys.executable, stored.__file__, kind, tmp_path],
        env={**os.environ, "PYTHONPATH": path},
        check=True,
    )
    maker, saved = pickle.loads((tmp_path / f"{kind}.pickle").read_bytes())
    assert Path(maker).is_relative_to(tmp_path)
    return saved


@pytest.mark.slow
@pytest.mark.parametrize("release", COMMITS)
def test_released_pickles_load_and_behave_as_they_did(release, tmp_path, subtests):
    holds_rows = release in ("0.1.0", "0.2.0")
    for name, (data, behavior) in pickled_by(release, "pickles", tmp_path).items():
        with subtests.test(name), imb.allow("weights_dropped"):
            thing = pickle.loads(data)
            assert_holds(stored.behavior(name, thing, holds_rows), behavior, name)
            assert type(pickle.loads(pickle.dumps(thing))) is type(thing)


@pytest.mark.slow
def test_pickles_of_lazy_steps_give_what_the_same_call_gives(tmp_path, subtests):
    saved, part = pickled_by("0.3.0", "queries", tmp_path)
    file = tmp_path / "rows.parquet"
    made = stored.queries(file)
    with pytest.raises(imb.CheckError, match="ratio"):
        pickle.loads(saved.pop("failed check")).collect()
    for name, data in saved.items():
        with subtests.test(name):
            query = pickle.loads(data)
            found, expected = query.collect(), made[name]().collect()
            assert found.schema == query.collect_schema()
            assert found.height
            assert_frame_equal(found, expected[found.columns])

    assert_frame_equal(pickle.loads(part).collect(), made["split"]().collect())
    pl.read_parquet(file).reverse().write_parquet(file)
    with pytest.raises(Exception, match="parts could overlap"):
        pickle.loads(part).collect()
