"""A frame's ``sample_weight`` counts wherever it should, and nothing is corrected twice."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import imbalance_plugin as imb
from imbalance_plugin.profile.profile import summary_of
from imbalance_plugin.profile.run import profile
from imbalance_plugin.sklearn import ResampledClassifier
from tests.tables import InPieces, blobs, collect, overruled, refused, warned

W = "sample_weight"
WHOLE = blobs(19_400, 600, gap=1.2).with_columns(part=pl.int_range(pl.len()) % 3)
FEWER = WHOLE.imbalance.undersample("y", reweight=True, seed=0)


def totals(rows, *by):
    return (
        collect(rows).drop_nulls("y").group_by(*by, "y").agg(pl.sum(W)).sort(*by, "y")[W].to_numpy()
    )


def precision(rows, **options):
    return collect(rows.imbalance.metrics("y", score="x0", **options))["average_precision"].item()


@pytest.mark.parametrize("strategy", ["smote", "random_over", "random_under"])
def test_class_weights_and_then_a_resample_correct_once(frame, strategy):
    with warned("null_labels"):
        table = blobs(900, 100).with_columns(pl.when(pl.int_range(1000) > 4).then("y"))
        result = collect(frame(table).imbalance.with_weights("y").imbalance.resample("y", strategy))
    np.testing.assert_allclose(result[W].drop_nulls(), 1)
    assert result[W].null_count() == 5


def test_a_resample_keeps_proportions_and_gives_totals_by_size(frame):
    table = (
        blobs(900, 100)
        .with_row_index("id")
        .with_columns((pl.col("id") % 4 + 1).alias(W), g=pl.col("id") % 2)
    )
    result = collect(frame(table).imbalance.undersample("y", balance=0.5, by="g", seed=0))
    first, second, third, fourth = totals(result, "g")
    assert [first / second, third / fourth] == pytest.approx([2, 2])
    factors = result.group_by("g", "y").agg(ratio=(pl.col(W) / (pl.col("id") % 4 + 1)).std())
    assert factors["ratio"].max() < 1e-12
    cleaned = collect(frame(table).imbalance.resample("y", "tomek"))
    assert cleaned.equals(table[cleaned["id"]])


def test_scores_count_weights_that_stand_for_rows(frame):
    truth = average_precision_score(FEWER["y"], FEWER["x0"], sample_weight=FEWER[W])
    assert precision(frame(FEWER)) == pytest.approx(truth)
    assert precision(frame(FEWER), weight=False) == precision(FEWER.drop(W)) > 3 * truth
    risks = frame(WHOLE).imbalance.with_probability("y", "x0", fit_on=FEWER)
    assert collect(risks)["probability"].mean() == pytest.approx(0.03, abs=0.005)
    shares = frame(FEWER.drop("y")).imbalance.estimate_shares("y", "x0", fit_on=WHOLE)
    _, low, high = collect(shares).row(0)
    assert low <= 0.03 <= high < 0.15


def test_class_weights_are_left_out_of_scores_or_refused(frame):
    weighted = WHOLE.imbalance.with_weights("y")
    for part in (weighted, weighted.head(1000)):
        with warned("balancing_weights"):
            assert precision(frame(part)) == pytest.approx(precision(part.drop(W)))
    assert precision(weighted, weight=W) > 0.7
    later = weighted.filter((pl.col("y") == 0) | (pl.col("part") > 0))
    with refused("balancing_weights") as message:
        precision(frame(later))
    assert "weight=False" in message[0]
    with refused("balancing_weights"):
        WHOLE.imbalance.audit("y", reference=later)
    with overruled("balancing_weights"):
        assert precision(later) == precision(later, weight=W)
    rarer = WHOLE.imbalance.with_weights("y", expected={1: 0.01})
    assert precision(frame(rarer)) == pytest.approx(precision(rarer, weight=W))


READERS_OF_WEIGHTS = {
    "metrics": precision,
    "best_threshold": lambda rows, **o: rows.imbalance.best_threshold("y", "x0", **o),
    "with_probability": lambda rows, **o: WHOLE.imbalance.with_probability(
        "y", "x0", fit_on=rows, **o
    ),
    "profile": lambda rows, **o: rows.imbalance.profile("y", **o),
    "audit": lambda rows, **o: rows.imbalance.audit("y", **o),
}
reading_weights = pytest.mark.parametrize(
    "call", READERS_OF_WEIGHTS.values(), ids=READERS_OF_WEIGHTS
)


@reading_weights
@pytest.mark.parametrize(
    "options", [{"scheme": "effective"}, {"expected": {1: 0.06}}, {"expected": {1: 0.45}}]
)
@pytest.mark.filterwarnings("ignore:The weights have a design effect")
def test_class_weights_with_more_even_totals_are_ambiguous(frame, call, options):
    with refused("balancing_weights") as message:
        call(frame(WHOLE.imbalance.with_weights("y", **options)))
    assert "weight=False" in message[0]
    assert f"weight={W!r}" in message[0]


@reading_weights
@pytest.mark.parametrize("options", [{}, {"expected": {1: 0.5}}])
@pytest.mark.filterwarnings("ignore:The weights have a design effect")
def test_weights_with_equal_totals_are_left_out_with_a_warning(call, options):
    weighted = WHOLE.head(3000).imbalance.with_weights("y", **options)
    with warned("balancing_weights") as messages:
        call(weighted)
    assert f"weight={W!r}" in messages["balancing_weights"]
    with warned():
        call(weighted, weight=False)


def test_weights_that_are_all_alike_need_no_warning():
    with warned():
        precision(blobs(300, 300).with_columns(pl.lit(2.0).alias(W)))


def test_the_audit_and_a_reference_count_weights(frame):
    saved = imb.Profile.from_json(FEWER.imbalance.profile("y").to_json())
    for ours, reference in ((FEWER, WHOLE), (WHOLE, FEWER), (WHOLE, saved)):
        report = frame(ours).imbalance.audit("y", reference=reference, segments="part")
        assert not [finding for finding in report.findings if finding.bias]
    assert FEWER.imbalance.audit("y", expected={1: 0.03}, weight=False).sampling_bias == "differs"
    assert FEWER.imbalance.audit("y", expected={1: 0.06}).sampling_bias == "differs"
    weights = totals(WHOLE.imbalance.with_weights("y", reference=saved))
    assert weights[1] / weights.sum() == pytest.approx(0.03)


def test_weights_that_undo_a_choice_by_segment_hide_its_rate():
    thinned = WHOLE.imbalance.undersample("y", by="part", counts=1000, reweight=True, seed=0)
    uneven = thinned.filter(
        (pl.col("part") > 0) | (pl.col("y") == 1) | (pl.int_range(pl.len()) % 2 == 0)
    )
    uneven = uneven.with_columns(pl.col(W) * (1 + ((pl.col("part") == 0) & (pl.col("y") == 0))))
    for weight, fires in ((None, False), (False, True)):
        report = uneven.imbalance.audit("y", segments="part", weight=weight)
        assert ("segment_label_rate" in report.to_frame()["code"]) == fires


def test_uneven_weights_raise_few_false_alarms():
    rng = np.random.default_rng(0)
    census = WHOLE.with_columns(
        kind=pl.Series(rng.choice(["a", "b", "c"], 20_000, p=[0.6, 0.3, 0.1]))
    )
    chances = np.where(census["kind"] == "c", 0.01, 0.1) * np.exp(0.3 * census["x0"].to_numpy())
    reference, alarms = census.imbalance.profile("y"), 0
    for _ in range(30):
        survey = census.with_columns(pl.Series(W, 1 / chances)).filter(rng.random(20_000) < chances)
        ignore = set(imb.checks()["name"]) - {"covariate_shift", "prevalence_mismatch"}
        alarms += (
            survey.imbalance.audit("y", reference=reference, ignore=ignore).sampling_bias
            == "differs"
        )
    assert alarms <= 1


def test_weighted_profiles_add_up_by_what_their_rows_stand_for():
    first, second = FEWER.head(500), WHOLE.head(3000)
    whole = pl.concat([first, second.with_columns(pl.lit(1.0).alias(W))])
    options = dict.fromkeys(["features", "kinds", "segments", "group", "weight"])
    added = first.imbalance.profile("y") + second.imbalance.profile("y")
    for found in (
        added,
        imb.Profile.from_json(added.to_json()),
        profile(InPieces(whole.iter_slices(700)), "y", **options),
    ):
        summary = summary_of(found)
        assert found.rows == 3500
        counts = np.array(list(summary.counts_of("y").values()))
        np.testing.assert_allclose(counts * summary.mean_weight, totals(whole))
        kish = whole.select((pl.col(W) ** 2).mean() / pl.mean(W) ** 2).item()
        assert summary.columns["x0"].design_effect == pytest.approx(kish)


def test_raking_starts_from_design_weights(frame):
    rng = np.random.default_rng(0)
    survey = pl.DataFrame(
        {
            "sex": rng.choice(["f", "m"], 900),
            "age": rng.choice(["old", "young"], 900),
            W: rng.uniform(50, 200, 900),
        }
    )
    margins = {"sex": {"f": 0.6, "m": 0.4}, "age": {"old": 0.35, "young": 0.65}}
    expected = survey[W].to_numpy() / survey[W].mean()
    for _ in range(50):  # Deming and Stephan's own rounds.
        for name, shares in margins.items():
            for level, share in shares.items():
                inside = (survey[name] == level).to_numpy()
                expected[inside] *= 900 * share / expected[inside].sum()
    result = collect(frame(survey).imbalance.with_weights(margins=margins))
    np.testing.assert_allclose(result[W], expected, 1e-8)
    assert (
        collect(frame(survey).imbalance.with_weights(margins=margins, weight=False))[W].n_unique()
        == 4
    )
    balanced = collect(frame(survey).imbalance.with_weights("sex", name="new"))
    assert balanced.group_by("sex").agg(pl.sum("new"))["new"].to_list() == pytest.approx([450, 450])
    assert balanced.group_by("sex").agg((pl.col("new") / pl.col(W)).std())["new"].max() < 1e-12


def test_matching_a_reference_keeps_what_the_starting_weights_did():
    census = WHOLE.select("x0", "x1")
    chances = 0.2 * np.exp(0.3 * census["x0"].to_numpy() + 0.3 * census["x1"].to_numpy())
    survey = census.with_columns((-0.3 * pl.col("x1")).exp().alias(W))
    survey = survey.filter(np.random.default_rng(0).random(20_000) < chances)
    result = survey.imbalance.with_weights(reference=census, features="x0")
    assert result.imbalance.differences(census)["distance"].max() < 0.025


class Recorder(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        self.seen_ = np.asarray(X), np.asarray(y), sample_weight
        return super().fit(X, y, sample_weight)


def test_a_resampled_classifier_corrects_once_and_grows_no_weightless_row():
    table = blobs(900, 100).imbalance.with_weights("y")
    far = table.head(20).with_columns(pl.lit(0.0).alias(W), x0=1000.0, y=pl.lit(1, pl.Int64))
    rows = pl.concat([table, far])
    model = ResampledClassifier(Recorder()).fit(rows["x0", "x1"], rows["y"], rows[W])
    X, y, weights = model.estimator_.seen_
    assert np.bincount(y, weights) == pytest.approx([900, 900])
    assert X.max() < 10


def test_a_resampled_classifier_hands_on_unequal_chances():
    model = ResampledClassifier(Recorder(), "local_case_control", random_state=0)
    with imb.allow("weights_dropped"):
        model.fit(WHOLE["x0", "x1"], WHOLE["y"])
    assert model.predict_proba(WHOLE["x0", "x1"])[:, 1].mean() == pytest.approx(0.03, abs=0.006)


def _people(old_weight):
    """Return rows of which half are old, and in which each old row has this weight."""
    old = pl.int_range(2000, eager=True) % 2 == 0
    return pl.DataFrame({"old": old}).with_columns(w=pl.when("old").then(old_weight).otherwise(1.0))


@pytest.mark.parametrize("other_columns", [{}, {W: 1.0}])
def test_a_named_weight_counts_in_the_reference_too(frame, other_columns):
    census = frame(_people(3.0).with_columns(**other_columns))
    alike, unlike = frame(_people(3.0)).imbalance, frame(_people(1.0)).imbalance
    options = {"reference": census, "weight": "w"}
    weighted = collect(unlike.with_weights(**options))
    assert weighted.filter("old")[W].sum() / weighted[W].sum() == pytest.approx(0.75, abs=0.005)
    assert collect(unlike.differences(**options))["distance"].to_list() == pytest.approx([0.25])
    assert unlike.audit(**options, group=False).sampling_bias == "differs"
    assert not any(each.bias for each in alike.audit(**options, group=False).findings)
    assert not unlike.slices(**options, group=False).is_empty()
    assert alike.slices(**options, group=False).is_empty()


def test_a_reference_without_the_named_weight_uses_its_default_or_none():
    survey, census = _people(3.0).imbalance, _people(3.0)
    for reference, distance in ((census.rename({"w": W}), 0), (census.drop("w"), 0.25)):
        assert survey.differences(reference, weight="w")[0, "distance"] == pytest.approx(distance)
    with pytest.raises(imb.ImbalanceError, match="'w' is String in reference="):
        survey.differences(census.cast({"w": pl.String}), weight="w")


def test_a_named_weight_counts_in_the_labelled_rows_of_estimate_shares():
    rows = blobs(1500, 500, gap=1.2).select("y", score=pl.nth(0).rank() / 2001)
    labelled = rows.with_columns(w=pl.col("score") + 0.1)
    named, default = (
        rows.drop("y")
        .with_columns((pl.col("score") + 0.1).alias(name))
        .imbalance.estimate_shares("y", "score", fit_on=labelled.rename({"w": name}), weight=name)
        for name in ("w", W)
    )
    assert named.equals(default)
