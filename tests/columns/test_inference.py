"""Values decide what a column is. Its name, and the way that it is stored, change no result."""

import warnings
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from tests.audit import nights

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")

ROWS = 3000


def noise(seed=0, **columns):
    rng = np.random.default_rng(seed)
    return pl.DataFrame({"x": rng.normal(size=ROWS), "y": rng.random(ROWS) < 0.2, **columns})


def kind_of(frame, name, **options):
    return dict(frame.imbalance.features("y", **options).select("column", "kind").rows())[name]


def codes_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [each.message.code for each in caught]


# Identifiers


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("schoolid", 2000 + 10 * (np.arange(ROWS) % 60), "category"),
        ("childid", 273_000_000 + 17 * (np.arange(ROWS) // 4), "carried"),
        ("league_id", 103 + np.arange(ROWS) % 2, "category"),
        ("merchant_id", np.arange(ROWS) % 40, "category"),
        ("order_id", np.arange(ROWS) // 3, "carried"),
        ("patient_id", np.arange(ROWS) % 40, "carried"),
        ("FemaleID", np.random.default_rng(1).uniform(0, 100, ROWS), "continuous"),
        ("paid", np.random.default_rng(1).integers(1, 900, ROWS), "whole"),
        ("lipid", np.random.default_rng(1).integers(100, 300, ROWS), "whole"),
    ],
)
def test_an_identifier_is_carried_or_a_category_and_never_an_amount(name, values, kind):
    frame = noise(**{name: values})
    assert kind_of(frame, name) == kind
    assert frame.lazy().imbalance.features("y").collect().equals(frame.imbalance.features("y"))


def test_new_rows_keep_real_identifiers():
    frame = noise(schoolid=np.arange(ROWS) % 60 * 7, childid=np.arange(ROWS) // 4 * 13)
    grown = frame.imbalance.smote("y", seed=0)
    for name in ("schoolid", "childid"):
        assert set(grown[name]) == set(frame[name])


def test_an_identifier_that_is_the_group_is_no_feature():
    rng = np.random.default_rng(0)
    store = np.arange(ROWS) % 60
    frame = noise(store_id=store).with_columns(y=(rng.random(60) < 0.3)[store])
    assert kind_of(frame, "store_id") == "carried"
    assert kind_of(frame, "store_id", kinds={"store_id": "category"}) == "category"


def test_a_count_per_day_is_a_feature_and_no_day():
    rng = np.random.default_rng(0)
    smoked = (rng.random(ROWS) < 0.5) * rng.integers(1, 60, ROWS)
    frame = noise(cigarettes_per_day=smoked).with_columns(y=rng.random(ROWS) < 0.05 + smoked / 80)
    assert codes_of(lambda: frame.imbalance.split("y", seed=0)) == []
    test = frame.imbalance.split("y", seed=0)[1]
    assert (test["cigarettes_per_day"] == 0).mean() == pytest.approx(0.5, abs=0.06)


# Split markers


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize(
    ("name", "words"), [("role", ["trainee", "tester"]), ("department", ["Training", "Testing"])]
)
def test_words_that_only_resemble_parts_are_a_feature(name, words, dtype):
    frame = noise(**{name: pl.Series(words * (ROWS // 2), dtype=dtype)})
    assert kind_of(frame, name) == "category"
    counts = frame.imbalance.smote("y", seed=0)["y"].value_counts()["count"]
    assert counts.n_unique() == 1


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        ("data_split", ["Training", "Testing"], []),
        ("zq", ["train", "test"], ["split_marker"]),
        ("zq", ["TRAIN", "Validation "], ["split_marker"]),
    ],
)
def test_a_split_marker_keeps_its_held_out_rows_unchanged(name, words, said):
    frame = noise(**{name: words * (ROWS // 2)})
    assert kind_of(frame, name) == "carried"
    assert codes_of(lambda: frame.imbalance.smote("y", seed=0)) == said
    grown, held_out = frame.imbalance.smote("y", seed=0), pl.col(name) == words[1]
    assert grown.height > ROWS
    assert grown.filter(held_out).equals(frame.filter(held_out))
    overruled = frame.imbalance.smote("y", kinds={name: "category"}, seed=0)
    assert overruled.filter(held_out).height > ROWS // 2


def test_the_parts_of_with_split_are_known_under_any_name():
    sizes = {"training": 0.7, "testing": 0.3}
    frame = noise().imbalance.with_split("y", sizes, name="zq", seed=0).with_columns(z=pl.col("x"))
    grown = frame.imbalance.smote("y", seed=0)
    assert (grown["zq"] == "testing").sum() == 0.3 * ROWS < (grown["zq"] == "training").sum() / 3


# Times

DAY_FORMS = {
    "ISO text": lambda day: day.cast(pl.String),
    "padded text": lambda day: day.dt.to_string(" %Y/%m/%d "),
    "Categorical": lambda day: day.cast(pl.String).cast(pl.Categorical),
    "YYYYMMDD": lambda day: day.dt.to_string("%Y%m%d").cast(pl.Int32),
    "YYYYMMDD as floats": lambda day: day.dt.to_string("%Y%m%d").cast(pl.Float64),
    "YYYYMMDD as text": lambda day: day.dt.to_string("%Y%m%d"),
}
MOMENT_FORMS = {
    "ISO text": lambda at: at.dt.to_string("%Y-%m-%dT%H:%M:%S"),
    "ISO text in UTC": lambda at: at.dt.to_string("%Y-%m-%d %H:%M:%SZ"),
    "seconds": lambda at: at.dt.epoch("s"),
    "milliseconds": lambda at: at.dt.epoch("ms"),
    "nanoseconds": lambda at: at.dt.epoch("ns"),
}


def dated(step, first):
    places = np.random.default_rng(0).integers(0, 300, ROWS)
    return noise(when=[first + step * int(place) for place in places], row=np.arange(ROWS))


def rows_of(parts):
    return [part.lazy().collect()["row"].to_list() for part in parts]


@pytest.mark.parametrize("form", DAY_FORMS)
def test_days_in_any_form_split_as_dates_do(form):
    frame = dated(timedelta(1), date(2024, 1, 1))
    stored = frame.with_columns(DAY_FORMS[form](pl.col("when")))
    train, test = frame.imbalance.split("y", time="when", gap="30d")
    assert test["when"].min() - train["when"].max() == timedelta(31)
    gaps = ["30d", timedelta(30), *([30] if stored["when"].dtype.is_numeric() else [])]
    for gap in gaps:
        for rows in (stored, stored.lazy()):
            assert rows_of(rows.imbalance.split("y", time="when", gap=gap)) == rows_of(
                [train, test]
            )
    for ours, theirs in zip(
        *(each.imbalance.folds("y", 3, time="when", gap="9d") for each in (stored.lazy(), frame)),
        strict=True,
    ):
        assert rows_of(ours) == rows_of(theirs)


@pytest.mark.parametrize("form", MOMENT_FORMS)
def test_moments_in_any_form_split_as_datetimes_do(form):
    frame = dated(timedelta(hours=5), datetime(2024, 1, 1))
    stored = frame.with_columns(MOMENT_FORMS[form](pl.col("when")))
    expected = rows_of(frame.imbalance.split("y", time="when", gap="2d"))
    assert rows_of(stored.imbalance.split("y", time="when", gap="2d")) == expected
    if ticks := {"seconds": 1, "milliseconds": 10**3, "nanoseconds": 10**9}.get(form):
        assert rows_of(stored.imbalance.split("y", time="when", gap=172_800 * ticks)) == expected


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%Y", "%m/%d/%y %H:%M", "%d.%m.%Y", "%d %b %Y", "%b-%Y"]
)
def test_ambiguous_dates_are_carried_and_cannot_order_rows(spelling):
    frame = dated(timedelta(hours=7), datetime(2024, 1, 1)).sort("when").drop("row")
    frame = frame.with_columns(pl.col("when").dt.to_string(spelling))
    assert kind_of(frame, "when") == "carried"
    report = frame.tail(1000).imbalance.audit("y", reference=frame.head(1000))
    assert "covariate_shift" not in [each.code for each in report.findings]
    with pytest.raises(imb.ImbalanceError, match="more than one way"):
        frame.imbalance.split("y", time="when")


def test_text_that_is_no_date_and_a_duration_for_plain_numbers_are_refused():
    frame = noise(when=["2024-01-01", "soon"] * (ROWS // 2), step=np.arange(ROWS))
    with pytest.raises(imb.ImbalanceError, match="not all dates"):
        frame.imbalance.split("y", time="when")
    with pytest.raises(imb.ImbalanceError, match="gap= must be a number"):
        frame.imbalance.split("y", time="step", gap="3d")
    with pytest.raises(imb.ImbalanceError, match="every= must be a number"):
        frame.imbalance.profile("y", time="step", every="3d")


def weekly(first, stop):
    """Days from Monday 2024-01-01 on, with a fifth as many rows at weekends."""
    return pl.concat(nights.day(day, 120 if day % 7 >= 5 else 600) for day in range(first, stop))


@pytest.mark.parametrize(
    "form", [MOMENT_FORMS["ISO text"], MOMENT_FORMS["seconds"], DAY_FORMS["YYYYMMDD"]]
)
def test_the_gate_knows_the_weekdays_of_times_in_any_form(form):
    def stored(rows):
        return rows.with_columns(form(pl.col("paid_at")))

    baseline = nights.stored(stored(weekly(0, 66)), time="paid_at")
    assert "2024-03-06" in repr(baseline)
    assert nights.told(nights.gate(stored(weekly(68, 69)), baseline)) == []
    quiet_thursday = stored(nights.day(66, 120))
    assert [code for _, code, _ in nights.told(nights.gate(quiet_thursday, baseline))] == [
        "row_count"
    ]


@pytest.mark.parametrize("name", ["response_time", "price_per_day", "latency", "day", "year"])
@pytest.mark.parametrize("factor", [1000, 0])
def test_a_change_of_unit_stops_the_gate_under_any_name(name, factor):
    def rows(seed):
        return noise(seed, **{name: np.random.default_rng(seed).lognormal(2, 0.5, ROWS)})

    report = nights.gate(rows(1).with_columns(pl.col(name) * factor), nights.stored(rows(2)))
    assert nights.told(report) == [("error", "covariate_shift", name)]


def test_one_month_passes_a_reference_of_many():
    reference = noise(month=1 + np.arange(ROWS) % 12)
    assert nights.gate(noise(1, month=np.full(ROWS, 7)), nights.stored(reference)).passed


# Properties


def payments(seed, first_day=0, days=40):
    """A table with a row id, a customer whose rows share a label, a time, and plain features."""
    rng = np.random.default_rng([seed, first_day])
    customer = rng.integers(0, 600, ROWS)
    seconds = 86_400 * first_day + rng.integers(0, 86_400 * days, ROWS)
    return pl.DataFrame(
        {
            "payment_id": 10**6 * (1 + first_day) + np.arange(ROWS),
            "customer": [f"c{each:04d}" for each in customer],
            "paid_at": np.datetime64("2024-01-01", "us") + seconds.astype("m8[s]"),
            "response_time": rng.lognormal(3, 1, ROWS).round(2),
            "items_per_day": rng.poisson(4, ROWS),
            "role": rng.choice(["trainee", "tester", "manager"], ROWS),
            "y": (np.random.default_rng(seed).random(600) < 0.2)[customer],
        }
    )


def outcome(transform, seed):
    """Give the parts, kinds, findings and verdicts of a table, with its columns by position."""
    frame = transform(payments(seed))
    *features, target = frame.columns

    def found(report):
        places = {name: place for place, name in enumerate(frame.columns)}
        return [(each.severity, each.code, places.get(each.column)) for each in report.findings]

    baseline = nights.reloaded(frame.imbalance.profile(target))
    healthy = payments(seed, 40, 10)
    broken = healthy.with_columns(pl.col("response_time") * 1000)
    marked = frame.imbalance.with_split(target, {"train": 0.8, "test": 0.2}, seed=0)
    return {
        "parts": marked["split"].to_list(),
        "kinds": frame.imbalance.features(target)["kind"].to_list()[: len(features)],
        "findings": found(frame.imbalance.audit(target)),
        "verdicts": [
            transform(night).imbalance.audit(target, reference=baseline).passed
            for night in (healthy, broken)
        ],
    }


@pytest.mark.parametrize("seed", range(3))
def test_random_names_change_no_result(seed):
    rng = np.random.default_rng(seed)
    names = {name: "".join(rng.choice(list("bcfghjkqvwxz"), 7)) for name in payments(0).columns}
    expected = outcome(lambda frame: frame, seed)
    assert expected["verdicts"] == [True, False]
    assert outcome(lambda frame: frame.rename(names), seed) == expected


@pytest.mark.parametrize("seed", range(6))
def test_other_forms_of_times_ids_and_labels_change_no_result(seed):
    ids = [pl.col("payment_id").cast(each) for each in (pl.String, pl.Float64, pl.UInt32)]
    labels = [pl.col("y").cast(each) for each in (pl.Int8, pl.Float64, pl.String)]
    customers = [pl.col("customer"), pl.col("customer").cast(pl.Categorical)]
    time = list(MOMENT_FORMS.values())[seed % len(MOMENT_FORMS)](pl.col("paid_at"))

    def stored(frame):
        columns = frame.with_columns(ids[seed % 3], labels[seed // 2], customers[seed % 2], time)
        return columns.rename({"paid_at": "zq"}) if seed % 2 else columns

    assert outcome(stored, seed) == outcome(lambda frame: frame, seed)
