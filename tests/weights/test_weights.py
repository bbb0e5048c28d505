import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

import imbalance_plugin as imb
from tests.tables import blobs, collect, refused, warned

SCHEMES = ["balanced", "majority", "effective"]


def shares(table, column):
    totals = collect(table).group_by(column).agg(pl.col("sample_weight").sum())
    return {level: total / totals["sample_weight"].sum() for level, total in totals.rows()}


def survey():
    rng = np.random.default_rng(0)
    region = rng.choice(["north", "south", None], 900, p=[0.5, 0.3, 0.2]).tolist()
    return blobs(600, 300).with_columns(region=pl.Series(region), old=pl.col("x0") > 0.5)


def test_balanced_equals_scikit_learn(frame):
    table = blobs(70, 23, 7)
    y = table["y"].to_numpy()
    expected = compute_class_weight("balanced", classes=np.arange(3), y=y)
    assert frame(table).imbalance.class_weights("y") == pytest.approx(dict(enumerate(expected)))
    weights = collect(frame(table).imbalance.with_weights("y"))["sample_weight"]
    np.testing.assert_allclose(weights, compute_sample_weight("balanced", y))


def test_the_majority_weighs_one():
    assert blobs(90, 10).imbalance.class_weights("y", scheme="majority") == {0: 1, 1: 9}


def test_effective_follows_the_paper():
    table = blobs(3, 1)
    # With beta = 0.5, three rows count as 1 + 0.5 + 0.25, and one row as 1.
    weights = table.imbalance.class_weights("y", scheme="effective", beta=0.5)
    assert weights == pytest.approx({0: 2 / 2.75, 1: 2 * 1.75 / 2.75})
    nearly_balanced = table.imbalance.class_weights("y", scheme="effective", beta=1 - 1e-9)
    assert nearly_balanced[1] / nearly_balanced[0] == pytest.approx(3, rel=1e-4)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_expression_weighs_each_group_as_the_method_does(scheme):
    table = blobs(70, 23, 7).with_columns(side=pl.col("x0") > 0.5)
    weight = pl.col("y").imbalance.weight(scheme)
    within = table.with_columns(w=weight.over("side"))
    for part in within.partition_by("side"):
        expected = part.imbalance.with_weights("y", scheme=scheme)["sample_weight"]
        np.testing.assert_allclose(part["w"], expected)
    totals = table.lazy().group_by("side").agg(weight.sum()).sort("side").collect()
    np.testing.assert_allclose(totals["y"], within.group_by("side").sum().sort("side")["w"])


def test_a_row_without_a_label_has_no_weight(frame):
    table = pl.DataFrame({"y": [0.0, 0, 0, 1, None, float("nan")]})
    with warned("null_labels") as messages:
        result = collect(frame(table).imbalance.with_weights("y", scheme="majority"))
    assert "2 rows" in messages["null_labels"]
    assert result["sample_weight"].to_list() == [1, 1, 1, 3, None, None]
    by_expression = table.select(pl.col("y").imbalance.weight("majority"))
    assert by_expression["y"].equals(result["sample_weight"])


def test_expected_and_margins_are_met_together(frame):
    margins = {"region": {"north": 0.4, "south": 0.4, None: 0.2}, "old": {True: 0.5, False: 0.5}}
    result = frame(survey()).imbalance.with_weights("y", expected={0: 0.8, 1: 0.2}, margins=margins)
    for column, wanted in {**margins, "y": {0: 0.8, 1: 0.2}}.items():
        assert shares(result, column) == pytest.approx(wanted)
    assert collect(result)["sample_weight"].mean() == pytest.approx(1)


def test_values_that_are_left_out_share_the_remainder_as_their_rows_do(frame):
    result = frame(blobs(60, 20, 20)).imbalance.with_weights("y", expected={2: 0.1})
    assert shares(result, "y") == pytest.approx({0: 0.675, 1: 0.225, 2: 0.1})


def test_rounded_shares_count_as_whole():
    result = blobs(50, 30, 20).imbalance.with_weights("y", expected=dict.fromkeys(range(3), 0.33))
    assert shares(result, "y") == pytest.approx(dict.fromkeys(range(3), 1 / 3))


def test_raking_keeps_the_odds_ratio():
    table = survey().imbalance.with_weights(
        "y", expected={0: 0.5, 1: 0.5}, margins={"old": {True: 0.4, False: 0.6}}
    )
    a, b, c, d = table.unique(["y", "old"]).sort("y", "old")["sample_weight"]
    assert a * d == pytest.approx(b * c)


def test_raking_equals_proportional_fitting():
    goals = {"region": {"north": 0.3, "south": 0.45, None: 0.25}, "old": {True: 0.6, False: 0.4}}
    fitted = survey().with_columns(w=1.0)
    for name in [*goals] * 100:
        goal = pl.col(name).replace_strict(goals[name], return_dtype=pl.Float64)
        fitted = fitted.with_columns(w=pl.col("w") * goal * pl.len() / pl.sum("w").over(name))
    weights = survey().imbalance.with_weights(margins=goals)["sample_weight"]
    np.testing.assert_allclose(weights, fitted["w"], rtol=1e-9)


def test_text_keys_stand_for_integers_and_booleans():
    as_text = {"expected": {"1": 0.2}, "margins": {"old": {"true": 0.5, "false": 0.5}}}
    typed = {"expected": {1: 0.2}, "margins": {"old": {True: 0.5, False: 0.5}}}
    first, second = (survey().imbalance.with_weights("y", **each) for each in (as_text, typed))
    assert first.equals(second)


def test_a_share_of_zero_gives_a_weight_of_zero():
    result = blobs(40, 40, 20).imbalance.with_weights("y", expected={0: 0.5, 1: 0.5, 2: 0})
    assert dict(result["y", "sample_weight"].rows()) == pytest.approx({0: 1.25, 1: 1.25, 2: 0})


def test_max_weight_holds_and_says_what_it_costs():
    with warned("raking_not_converged") as messages:
        result = blobs(90, 10).imbalance.with_weights("y", expected={1: 0.5}, max_weight=3)
    assert "off by 0.2. max_weight=3" in messages["raking_not_converged"]
    assert dict(result["y", "sample_weight"].rows()) == pytest.approx({0: 7 / 9, 1: 3})


def test_bins_are_weighed_as_classes(frame):
    table = pl.DataFrame({"claim": [0.0] * 6 + [0.5, 100, 100.5, None]})
    with warned("null_labels"):
        result = collect(frame(table).imbalance.with_weights("claim", bins=[0, 100]))
    assert result.equals(
        table.with_columns(sample_weight=pl.Series([0.5] * 6 + [1.5, 1.5, 3, None]))
    )
    query = frame(table.drop_nulls()).imbalance.with_weights("claim", bins=[0], expected={0: 0.8})
    weights = collect(query.select("sample_weight")).to_series()
    assert weights.to_list() == pytest.approx([1.2] * 6 + [0.6] * 3)


def test_shares_that_cannot_be_met_are_refused():
    table = blobs(50, 50).with_columns(same=pl.col("y"))
    with refused("raking_not_converged"):
        table.imbalance.with_weights(
            "y", expected={0: 0.5, 1: 0.5}, margins={"same": {0: 0.7, 1: 0.3}}
        )


def test_a_large_design_effect_warns():
    # Weights of 5/9 and 5 have a mean square of 25/9.
    with pytest.warns(imb.SamplingBiasWarning, match="design effect of 2.8.* 100 rows .* 36 "):
        blobs(90, 10).imbalance.with_weights("y", expected={0: 0.5, 1: 0.5})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "balance"}, "Did you mean 'balanced'"),
        ({"beta": 0.9}, "beta= belongs"),
        ({"max_weight": 5}, "For gentler class weights"),
        ({"features": "x0"}, "need reference="),
        ({"expected": {0: 0.5, 1: 0.5}, "max_weight": 1}, "must be above 1"),
        ({"expected": {0: 0, 1: 1}, "max_weight": 2}, "Raise max_weight"),
        ({"bins": 4}, "list of cut points"),
        ({"name": "x0"}, "Rename it"),
        ({"expected": {0: 0.5, 1: 0.2}}, "add up to 0.7"),
        ({"expected": {"no": 0.5, "yes": 0.5}}, "found are 0, 1"),
        ({"expected": {0: 1}}, "no share for 1"),
        ({"expected": {0: 0.5, 1: 0.5}, "scheme": "majority"}, "one or the other"),
        ({"margins": {"regoin": {"north": 1}}}, "Did you mean 'region'"),
        ({"margins": {"region": {"north": 1}}}, "no share for 'south'"),
        ({"margins": {("region", "y"): {("north", 1): 0.5}}}, "must be one column"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        survey().imbalance.with_weights("y", **options)


def test_correct_prior_restores_calibration():
    table = blobs(19_000, 1000)
    model = LogisticRegression(class_weight="balanced").fit(table.drop("y"), table["y"])
    scores = pl.DataFrame({"p": model.predict_proba(table.drop("y"))[:, 1]})
    corrected = scores.select(pl.col("p").imbalance.correct_prior(trained=0.5, actual=0.05))
    assert scores["p"].mean() > 0.3
    assert corrected["p"].mean() == pytest.approx(0.05, abs=0.003)


def test_correct_prior_gives_null_for_what_is_no_probability():
    scores = pl.DataFrame({"p": [-0.1, 1.5, float("nan"), None, 0.5]})
    corrected = scores.select(pl.col("p").imbalance.correct_prior(trained=0.5, actual=0.1))
    assert corrected["p"].to_list() == [None, None, None, None, pytest.approx(0.1)]
