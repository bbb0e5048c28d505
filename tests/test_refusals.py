"""Each judgement that stops a call, beside the ordinary uses that it must let pass."""

import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import imbalance_plugin as imb
from imbalance_plugin.sklearn import ResampledClassifier, Sampler, Splitter
from tests.tables import blobs, collect, overruled, refused, sizes, warned


def labelled(counts, dtype=None):
    labels = pl.Series(
        [label for label, count in counts.items() for _ in range(count)], dtype=dtype
    )
    x = np.random.default_rng(0).normal(size=len(labels))
    return pl.DataFrame({"x": x, "y": labels}).sample(fraction=1, shuffle=True, seed=0)


MISSPELT = labelled({"ok": 600, "fraud": 199, "Fraud": 1})
REBALANCING = {
    "undersample": lambda rows: collect(rows.imbalance.undersample("y")),
    "with_weights": lambda rows: collect(rows.imbalance.with_weights("y")),
    "class_weights": lambda rows: rows.imbalance.class_weights("y"),
    "batches": lambda rows: rows.imbalance.batches("y", 512),
}
rebalancing = pytest.mark.parametrize("call", REBALANCING.values(), ids=REBALANCING)


def test_a_plain_mistake_has_no_code_and_an_unknown_code_is_one():
    with pytest.raises(imb.ImbalanceError, match="Did you mean 'label_variants'") as caught:
        imb.allow("label_variant").__enter__()
    assert caught.value.code is None


def test_a_code_survives_a_pickle_and_a_lazy_query():
    with pytest.raises(imb.ImbalanceError) as caught:
        MISSPELT.lazy().imbalance.undersample("y").collect()
    assert pickle.loads(pickle.dumps(caught.value)).code == "label_variants"


def test_allow_is_captured_at_the_call_and_ends_with_its_block():
    outside = MISSPELT.lazy().imbalance.with_weights("y")
    with imb.allow("label_variants"), imb.allow("class_lost"):
        inside = MISSPELT.lazy().imbalance.with_weights("y")
        with refused("label_variants"):
            outside.collect()
    with warned("label_variants"):
        assert pickle.loads(pickle.dumps(inside)).collect().height == 800
    with refused("label_variants"):
        MISSPELT.imbalance.with_weights("y")


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_estimators_keep_allow_through_clone_and_pickle():
    table = labelled({"ok": 600, "fraud": 199, "Fraud": 10})
    X, y = table.drop("y"), table["y"]
    with imb.allow("label_variants"):
        model = ResampledClassifier(LogisticRegression(), "random_over")
        sampler = Sampler("random_over")
    assert len(cross_val_score(pickle.loads(pickle.dumps(model)), X, y, error_score="raise")) == 5
    assert len(clone(sampler).fit_resample(X, y)[1]) == 1800
    with refused("label_variants"):
        Sampler("random_over").fit_resample(X, y)
    ids = X.with_columns(id=pl.int_range(pl.len()).cast(pl.Decimal(9, 0)))
    with imb.allow("stable_decimal_id"):
        splitter = Splitter(2, key="id", stable=True, random_state=0)
    assert len(list(pickle.loads(pickle.dumps(splitter)).split(ids, y))) == 2


@rebalancing
@pytest.mark.parametrize(
    ("counts", "code"),
    [
        ({"ok": 600, "fraud": 199, "Fraud": 1}, "label_variants"),
        ({"ok": 600, "fraud": 100, "Fraud": 100}, "label_variants"),
        ({"0": 600, "1": 100, "1.0": 100}, "label_variants"),
        ({"no": 600, "yes": 100, "NA": 60}, "placeholder_labels"),
        ({"no": 600, "yes": 100, " ? ": 60}, "placeholder_labels"),
        ({0: 600, 1: 100, -999: 60}, "placeholder_labels"),
        ({0: 600} | dict.fromkeys(range(5, 500, 7), 2), "numeric_target"),
    ],
)
def test_labels_that_are_not_meant_as_classes(frame, call, counts, code):
    with refused(code):
        call(frame(labelled(counts)))


@rebalancing
@pytest.mark.parametrize(
    "table",
    [
        labelled({"a": 600, "A": 60}),
        labelled({"ok": 600, "OK": 60, "NA": 60}, pl.Enum(["ok", "OK", "NA"])),
        labelled({"EU": 600, "AS": 100, "NA": 60}),
        labelled({"EMEA": 600, "APAC": 100, "NA": 60}),
        labelled({"none": 600, "mild": 100, "unknown": 60}),
        labelled({"": 600, "fraud": 60}),
        labelled({"1.1": 600, "1.10": 60}),
    ],
)
def test_labels_that_are_meant(call, table):
    with warned():
        call(table)


def test_a_long_tail_of_numbered_classes_is_no_amount():
    table = labelled({0: 600} | dict.fromkeys(range(1, 60), 4))
    assert len(table.imbalance.class_weights("y")) == 60
    assert len(table.select(label=pl.col("y") * 7).imbalance.class_weights("label")) == 60


@pytest.mark.parametrize("misspelt_rows", [1, 100])
def test_variants_of_any_size_stop_metrics_and_only_warn_in_counts(frame, misspelt_rows):
    table = labelled({"ok": 600, "fraud": 100, "Fraud": misspelt_rows})
    rows = frame(table.with_columns(guess=pl.col("y").str.to_lowercase()))
    with refused("label_variants"):
        collect(rows.imbalance.metrics("y", score="x", positive="fraud"))
    with refused("label_variants"):
        collect(rows.imbalance.metrics("y", "guess"))
    with warned("label_variants"):
        collect(rows.imbalance.distribution("y"))


def test_the_audit_names_a_placeholder_label_and_its_remedy_works():
    table = labelled({"no": 600, "yes": 100, "?": 60})
    (found,) = (f for f in table.imbalance.audit("y").findings if f.code == "placeholder_labels")
    mended = table.with_columns(eval(found.remedy.partition(": ")[2].removesuffix(".")))
    assert mended["y"].null_count() == found.evidence["counts"][0] == 60


USES_OF_FEATURES = {
    "smote": lambda rows: collect(rows.imbalance.smote("y")),
    "detector": lambda rows: collect(rows.imbalance.with_anomaly_score("y", "robust_z")),
    "compare": lambda rows: rows.imbalance.compare("y", model="naive_bayes", candidates=[], k=2),
}


@pytest.mark.parametrize("call", USES_OF_FEATURES.values(), ids=USES_OF_FEATURES)
def test_measurements_as_text_are_refused_and_codes_are_not(frame, call):
    table, row = blobs(300, 100), pl.int_range(pl.len())
    with refused("numbers_as_text") as message:
        call(frame(table.with_columns(pl.col("x0").round(2).cast(pl.String))))
    assert "pl.col('x0').str.strip_chars().cast(pl.Float64" in message[0]
    codes = {
        "area": (row % 40 * 37).cast(pl.String).str.zfill(5),
        "illness": pl.when(row % 9 == 0)
        .then(pl.format("V{}", row % 7))
        .otherwise(pl.format("{}.1", row % 40)),
    }
    with warned():
        call(frame(table.with_columns(**codes)))
    with warned("numbers_as_text"):
        call(frame(table.with_columns(grade=(row % 5).cast(pl.String))))


@pytest.mark.parametrize("lettered", [2, 6])
def test_a_few_letters_tell_hundreds_of_codes_from_measurements(lettered):
    table = blobs(900, 500).sort("y")
    cells = [f"V{row}" if row < lettered else str(row % 450) for row in range(1400)]
    with warned() if lettered > 4 else refused("numbers_as_text"):
        table.with_columns(illness=pl.Series(cells).reverse()).imbalance.smote("y")


def test_a_class_is_lost_only_on_request():
    with refused("class_lost"):
        blobs(1900, 60, 40, gap=0.1).imbalance.resample("y", "enn")
    assert sizes(blobs(190, 60, 60).imbalance.undersample("y", counts={1: 0})) == [190, 60]


def test_null_predictions_that_differ_by_class(frame):
    table, row = blobs(900, 100).sort("y").with_columns(p="y"), pl.int_range(pl.len())
    for options in ({"prediction": "p"}, {"score": "p"}):
        with refused("null_predictions") as message:
            uneven = table.with_columns(pl.when(row < 920).then("p"))
            collect(frame(uneven).imbalance.metrics("y", **options))
        assert "80 of the 100 rows of class 1" in message[0]
        with warned("null_predictions"):
            even = table.with_columns(pl.when(row % 3 > 0).then("p"))
            collect(frame(even).imbalance.metrics("y", **options))


def test_a_renamed_label_is_refused_and_a_class_that_the_part_lacks_is_not():
    table = labelled({"ok": 900, "fraud": 50, "test": 50}).with_columns(p="y")
    with refused("unknown_predictions"):
        table.with_columns(pl.col("p").replace("fraud", "bad")).imbalance.metrics("y", "p")
    row = pl.int_range(pl.len())
    stray = (
        pl.when(row % 30 == 0).then(pl.lit("other")).otherwise(pl.col("p").replace("fraud", "ok"))
    )
    assert table.with_columns(p=stray).imbalance.metrics("y", "p")["accuracy"][0] > 0.9


@pytest.mark.parametrize("method", ["metrics", "thresholds", "best_threshold"])
def test_scores_that_fall_with_the_default_class(method):
    table = blobs(900, 100).with_columns(x0=-pl.col("x0"))
    call = getattr(table.imbalance, method)
    with refused("falling_scores"):
        call("y", score="x0")
    call("y", score="x0", positive=0)
    call("y", score="x0", positive=1)
    for seed in range(50):
        getattr(blobs(200, 10, gap=0, seed=seed).imbalance, method)("y", score="x0")


def risks(*counts, seed=0):
    return blobs(*counts, gap=2, seed=seed).select("y", s=1 / (1 + (4 - 2 * pl.col("x0")).exp()))


def test_percentages_on_one_side(frame):
    known, new = risks(1900, 100), risks(950, 50, seed=1)
    in_percent = pl.col("s") * 100
    for ours, theirs in ((new.select(in_percent), known), (new, known.with_columns(in_percent))):
        with refused("not_probabilities"):
            collect(frame(ours).imbalance.with_probability("y", "s", fit_on=theirs))
    both = frame(new.select(in_percent))
    result = both.imbalance.with_probability("y", "s", fit_on=known.with_columns(in_percent))
    assert collect(result)["probability"].mean() == pytest.approx(0.05, abs=0.015)


def test_scores_that_are_no_mix_give_no_share(frame):
    known, new = risks(3800, 200), risks(1900, 100, seed=1)
    moved = new.with_columns(pl.col("s").sqrt())
    with refused("score_shift"):
        collect(frame(moved).imbalance.estimate_shares("y", "s", fit_on=known))
    days = pl.concat([new.with_columns(day=1), moved.with_columns(day=2)])
    with warned("score_shift"):
        result = collect(frame(days).imbalance.estimate_shares("y", "s", fit_on=known, by="day"))
    assert result["share"].to_list() == [pytest.approx(0.05, abs=0.02), None]


def test_a_detector_needs_a_majority(frame):
    with refused("no_majority"):
        collect(frame(blobs(50, 50)).imbalance.with_anomaly_score("y", "robust_z"))


ROWS = blobs(3600, 400).with_row_index("id")
DAYS = ROWS.with_columns(day=date(2024, 1, 1) + pl.col("id") // 40 * timedelta(1))


def test_a_held_out_part_may_not_come_first_in_time():
    with refused("time_part_order"):
        DAYS.imbalance.with_split("y", {"test": 0.2, "train": 0.8}, time="day")
    DAYS.imbalance.with_split("y", {"history": 0.2, "train": 0.6, "test": 0.2}, time="day")


@pytest.mark.parametrize("option", ["key", "group"])
def test_a_stable_part_needs_another_seed(frame, option):
    options = {option: "id", "stable": True}
    train, _ = frame(ROWS).imbalance.split("y", seed=1, **options)
    with refused("size_moved") as message:
        collect(train.imbalance.split("y", test_size=0.25, seed=1, **options)[1])
    assert "another seed" in message[0]
    with refused("size_moved"):
        collect(train.imbalance.sample("y", fraction=0.25, seed=1, **options))
    valid = collect(train.imbalance.split("y", test_size=0.25, seed=2, **options)[1])
    assert valid.height == pytest.approx(800, abs=100)


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_a_few_large_groups_may_miss_their_share_by_chance():
    table = ROWS.with_columns(pl.col("id") % 12)
    found = {
        table.imbalance.split("y", group="id", stable=True, seed=seed)[1].height
        for seed in range(20)
    }
    assert max(found) > 1200


@pytest.mark.parametrize("options", [{}, {"key": "id"}])
def test_a_sample_and_a_split_with_one_seed_are_unrelated(options):
    _, test = ROWS.imbalance.split("y", seed=0, **options)
    drawn = ROWS.imbalance.sample("y", fraction=0.2, seed=0, **options)
    assert drawn.join(test, on="id").height == pytest.approx(160, abs=50)
    stable = test.imbalance.sample("y", fraction=0.25, key="id", stable=True, seed=0)
    assert stable.height == pytest.approx(200, abs=50)


def test_a_reference_that_cannot_be_matched():
    census = pl.DataFrame({"home": ["city", "village"] * 500, "age": range(1000)})
    survey = census.with_columns(pl.col("home").replace("village", "Village"))
    with refused("uncovered"):
        survey.imbalance.with_weights(reference=census)
    with refused("features_left_out"):
        census.imbalance.with_weights(reference=census.drop("age"), features=["home", "age"])
    farms = pl.concat([census, census.head(20).with_columns(home=pl.lit("farm"))])
    with warned("uncovered"):
        census.imbalance.with_weights(reference=farms)
    with overruled("uncovered", also=["not_in_reference"]):
        rare = labelled({"ok": 990, "fraud": 10})
        rare.imbalance.with_weights(
            "y", reference=rare.with_columns(pl.col("y").replace("fraud", "bad"))
        )
