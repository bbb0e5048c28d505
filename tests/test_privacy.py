"""Plant values that one person has, and search the bytes of all that can be saved."""

import pickle
import re
import struct

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.sklearn import AnomalyClassifier

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")


def visits(people, each, seed=0):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "contact": [f"secret{seed}x{i}@example.org" for i in range(people)],
            "address": [f"{i} Secret{seed} Lane" for i in range(people)],
            "town": rng.choice(["north", "south"], people),
        }
    )
    rows = table[np.arange(people * each) % people]
    return rows.with_columns(
        wealth=rng.integers(10**8, 10**9, rows.height) + seed * 10**9,
        note=pl.when(pl.int_range(pl.len()) < 2).then(pl.lit("secret illness")).otherwise("town"),
        y=rng.random(rows.height) < 0.2,
    )


def assert_names_nobody(saved, *tables):
    data = saved if isinstance(saved, bytes) else saved.encode()
    assert b"secret" not in data.lower()
    numbers = set(re.findall(rb"\d{9,}", data.replace(b",", b" "))) | set(
        re.findall(rb"\d{9,}", data.replace(b",", b""))
    )
    for value in (value for table in tables for value in table["wealth"]):
        assert str(value).encode() not in numbers
        assert struct.pack("<d", value) not in data
        assert struct.pack("<q", value) not in data


@pytest.mark.parametrize(("people", "each"), [(80, 1), (400, 5), (30, 25), (3, 1)])
@pytest.mark.parametrize("named", [False, True])
def test_profiles_and_reports(people, each, named):
    ours, theirs = visits(people, each), visits(people, each, seed=1)
    options = {"features": ours.drop("y").columns} if named else {}
    profile = ours.imbalance.profile("y", **options)
    report = theirs.imbalance.audit("y", reference=ours, **options)
    assert people < 30 or report.shifts
    for saved in (profile.to_json(), repr(profile), report.to_json(), report.to_html()):
        assert_names_nobody(saved, ours, theirs)
    for thing in (profile, profile + profile, report):
        assert_names_nobody(pickle.dumps(thing), ours, theirs)
    assert people < 30 or "north" in profile.to_json()


def test_the_rows_of_one_group_count_as_one():
    table = (
        visits(200, 25)
        .rename({"address": "place"})
        .with_columns(person=pl.col("contact").rank("dense"))
    )
    assert_names_nobody(table.imbalance.profile("y", group="person").to_json(), table)


def test_a_profile_is_exact_in_memory_and_saving_it_again_changes_nothing():
    days = [pl.DataFrame({"shop": [f"shop {i}" for i in range(100)] * 2}) for _ in range(10)]
    profiles = [day.imbalance.profile() for day in days]
    assert "shop 7" not in profiles[0].to_json()
    assert '["shop 7",20]' in sum(profiles).to_json()
    text = visits(80, 1).imbalance.profile("y").to_json()
    assert imb.Profile.from_json(text).to_json() == text


@pytest.mark.parametrize("detector", ["robust_z", "isolation_forest"])
def test_a_detector(detector):
    table = visits(401, 1)
    model = AnomalyClassifier(detector, features=table.drop("y").columns, random_state=0)
    assert_names_nobody(pickle.dumps(model.fit(table.drop("y"), table["y"])), table)


def test_a_comparison_and_its_models():
    table = visits(100, 5)
    result = table.imbalance.compare("y", candidates=["smote"], k=2, seed=0)
    assert_names_nobody(pickle.dumps(result), table)
    loaded = pickle.loads(pickle.dumps(result))
    with pytest.raises(imb.ImbalanceError, match="rows="):
        loaded.fit()
    with pytest.raises(imb.ImbalanceError, match="no predictions"):
        _ = loaded.predictions
    for name in ("logistic_regression", "gradient_boosting"):
        model = loaded.fit(name, "smote", rows=table.lazy())
        assert_names_nobody(pickle.dumps(model), table)
        assert np.array_equal(
            model.predict_proba(table), result.fit(name, "smote").predict_proba(table)
        )
