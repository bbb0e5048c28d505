"""Plant values that one person has, and search the bytes of all that can be saved."""

import io
import json
import pickle
import re
import string
import struct

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.columns.privacy import short_hashes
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


def clinic(people, each, seed, *, with_id=True):
    """Return the visits of some patients under random column names, and what each name stands for.

    The label is noise. Two patients have a rare disease, and one always gets the same refund.
    """
    rng = np.random.default_rng(seed)
    patients = pl.DataFrame(
        {
            "id": rng.choice(10**8, people, replace=False) + 10**9,
            "relative": [f"Secret{seed} {number}" for number in range(people)],
            "income": rng.integers(10**8, 10**9, people) * 10 + 7,
            "disease": ["secret pox"] * 2 + [("flu", "gout")[at % 2] for at in range(people - 2)],
            "refund": [987_654_321] + [0] * (people - 1),
        }
    )
    rows = patients[rng.permutation(people * each) % people]
    rows = rows.with_columns(
        pulse=rng.normal(70, 9, rows.height), y=rng.random(rows.height) < 0.1
    ).drop([] if with_id else ["id"])
    names = {old: "".join(rng.choice([*string.ascii_lowercase], 9)) for old in rows.columns[:-1]}
    return rows.rename(names), names


def private_numbers(rows, names):
    numbers = [rows[names[each]] for each in ("id", "income", "refund") if each in names]
    return pl.DataFrame({"wealth": pl.concat(numbers).unique()}).filter(pl.col("wealth") > 0)


@pytest.mark.parametrize("with_id", [True, False])
@pytest.mark.parametrize(("people", "each"), [(200, 30), (60, 40), (25, 100), (1000, 22)])
def test_patients_under_any_column_names(frame, people, each, with_id):
    (ours, names), (other, old) = (clinic(people, each, n, with_id=with_id) for n in (each, 1))
    if people < 50 and not with_id:  # So few levels need two attributes to pass for people.
        ours = ours.with_columns(town=pl.col(names["relative"]) + " Lane")
        other = other.with_columns(town=pl.col(old["relative"]) + " Lane")
    theirs = other.rename({old[key]: names[key] for key in names})
    theirs = theirs.with_columns(
        pl.col(names["income"]) * 3, pl.col(names["disease"]).replace("secret pox", "secret ague")
    )
    dated = ours.with_columns(night=pl.int_range(pl.len()) % 15)
    plain = frame(ours).imbalance.profile("y")
    things = [plain, ours.imbalance.profile(), dated.imbalance.profile("y", time="night")]
    things.append(sum(part.imbalance.profile("y") for part in ours.iter_slices(ours.height // 2)))
    for reference in (ours, imb.Profile.from_json(plain.to_json())):
        things.append(frame(theirs).imbalance.audit("y", reference=reference))
        assert things[-1].shifts
    private = [private_numbers(each, names) for each in (ours, theirs)]
    for thing in things:
        for saved in (thing.to_json(), repr(thing), pickle.dumps(thing)):
            assert_names_nobody(saved, *private)
    assert "gout" in plain.to_json()


def test_a_rare_level_of_many_people_is_named_in_a_table_larger_than_the_sample():
    row = pl.int_range(200_000)
    table = pl.select(
        who=pl.format("secret {}", row % 4000),
        what=pl.when(row < 12)
        .then(pl.lit("mumps"))
        .when(row % 4000 == 77)
        .then(pl.lit("secret pox"))
        .otherwise(pl.lit("flu")),
    )
    saved = table.imbalance.profile().to_json()
    assert '["mumps",12]' in saved
    assert "secret" not in saved


def test_one_patient_on_many_days_is_no_crowd():
    table, _ = clinic(200, 1, 0)
    assert "secret" not in sum([table.imbalance.profile("y")] * 30).to_json().lower()


def test_a_patient_who_marks_a_class_is_not_named():
    table, names = clinic(200, 30, 0)
    table = table.with_columns(y=pl.col(names["disease"]) == "secret pox")
    report = table.imbalance.audit("y", group=False, ignore="target_proxy")
    assert names["disease"] in [x.column for x in report.findings if x.code == "partial_leak"]
    for saved in (report.to_json(), report.to_html(), table.imbalance.profile("y").to_json()):
        assert_names_nobody(saved, private_numbers(table, names))


@pytest.mark.parametrize("name", ["cardholder", "payee", "kunde", "customer"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_many_levels_are_named_only_with_a_hundredth_of_the_rows(name, dtype):
    values = [f"secret {at % 200}" for at in range(5000)] + ["unknown"] * 60
    table = pl.DataFrame({name: pl.Series(values, dtype=dtype)})
    [column] = json.loads(table.imbalance.profile().to_json())["columns"]
    assert column["levels"]["counts"] == [["unknown", 60]]
    assert sum(column["levels"]["buckets"]) == 5000


def test_kinds_says_that_many_levels_are_no_people():
    table = pl.DataFrame({"town": [f"town {at % 200}" for at in range(5000)]})
    profile = table.imbalance.profile(kinds={"town": "category"})
    again = imb.Profile.from_json(profile.to_json()) + profile
    assert profile.to_json().count('"town ') == again.to_json().count('"town ') == 200


def test_a_few_pooled_levels_get_no_buckets():
    table = pl.DataFrame({"disease": ["flu"] * 100 + ["secret pox"]})
    assert "buckets" not in table.imbalance.profile().to_json()


@pytest.mark.parametrize(("scale", "outlier"), [(1, 104), (0.1, 10.4), (1000, 104_000)])
def test_a_value_that_stands_apart_is_rounded_once(scale, outlier):
    usual = np.round(np.random.default_rng(0).integers(18, 91, 299) * scale, 1)
    tables = [pl.DataFrame({"x": values}) for values in ([*usual.tolist(), outlier], usual)]
    profile = tables[0].imbalance.profile()
    numbers = json.loads(profile.to_json())["columns"][0]["numbers"]
    assert numbers["mean"] * 300 - usual.sum() != pytest.approx(outlier)
    for _ in range(3):  # A baseline is saved again each night.
        values = json.loads(profile.to_json())["columns"][0]["numbers"]["values"]
        assert values[-1] == pytest.approx(110 * scale)
        assert outlier not in values
        profile = imb.Profile.from_json(profile.to_json()) + tables[1].imbalance.profile()
    marked = pl.DataFrame({"x": [*usual.tolist(), outlier, *[-9999] * 20]}, strict=False)
    [finding] = [x for x in marked.imbalance.audit().findings if x.code == "placeholder_values"]
    assert f"to {110 * scale:.12g}." in finding.message


def test_a_report_on_a_target_of_amounts_holds_none_of_them():
    table = visits(300, 1)
    report = table.with_columns(pl.col("wealth") + 0.25).imbalance.audit("wealth")
    assert report.findings[0].code == "target_not_categorical"
    assert_names_nobody(report.to_json() + report.to_html(), table)


def known_to(model, candidates):
    """Count the candidates whose hash is in a pickled model, as an outsider would test them."""
    found = []

    class Search(pickle.Pickler):
        def reducer_override(self, thing):
            if isinstance(thing, pl.Series) and thing.dtype == pl.UInt32:
                found.extend(thing)
            return NotImplemented

    Search(io.BytesIO()).dump(model)
    return short_hashes(candidates.unique()).is_in(found).sum()


@pytest.mark.parametrize("remedy", ["none", "random_over", "smote"])
def test_a_model_knows_no_person_by_a_hash(remedy):
    rng, row = np.random.default_rng(0), pl.int_range(1200)
    table = pl.select(
        kunde=pl.format("secret {}", row % 200),
        post=pl.format("secret{}@example.org", row % 40),
        patient=pl.format("secret p{}", row // 30),
        ward=pl.format("secret w{}", row % 53),
        town=pl.format("town {}", row % 7),
        x=rng.normal(size=1200),
        y=rng.random(1200) < 0.1,
    )
    result = table.imbalance.compare(
        "y",
        model="logistic_regression",
        candidates=[remedy],
        features=table.drop("y").columns,
        group="ward",
        k=2,
        seed=0,
    )
    model = result.fit(remedy=remedy)
    assert known_to(model, table["town"]) == 7
    for thing in (result, model):
        assert b"secret" not in pickle.dumps(thing)
        assert [known_to(thing, table[name]) for name in table.columns[:4]] == [0] * 4


def test_the_models_of_a_clinic_hold_no_value_of_a_patient():
    table, names = clinic(101, 21, 0)
    result = table.imbalance.compare(
        "y", model="logistic_regression", candidates=["robust_z"], k=2, seed=0
    )
    for thing in (result, result.fit("logistic_regression"), result.fit("robust_z")):
        assert_names_nobody(pickle.dumps(thing), private_numbers(table, names))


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
