"""Weights under which a sample looks like a reference, and the distances that show it."""

import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy import stats

import imbalance_plugin as imb
from imbalance_plugin.errors import REFUSALS
from tests.tables import blobs, collect, every_dtype, overruled, source, warned

WEIGHT = pl.col("sample_weight")


def population(rows=12_000, seed=0):
    rng = np.random.default_rng(seed)
    age, town = rng.uniform(18, 80, rows), rng.choice(["a", "b", "c", None], rows).tolist()
    return pl.DataFrame(
        {
            "age": age,
            "town": town,
            "debt": (rng.random(rows) < 0.4) * rng.lognormal(7, size=rows),
            "score": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "y": rng.random(rows) < age / 200,
        }
    )


def biased(table):
    """Keep rows by a chance that depends on every feature. Return them with its inverse."""
    chance = (
        (0.3 + pl.col("age") / 120)
        * pl.when(pl.col("town").is_null()).then(0.4).otherwise(1)
        * pl.when(pl.col("debt") == 0).then(0.6).otherwise(1)
        * pl.when(pl.col("score").is_nan()).then(0.5).otherwise(1)
    )
    kept = chance > pl.Series(np.random.default_rng(1).random(table.height))
    return table.filter(kept), table.select((1 / chance).filter(kept)).to_series().to_numpy()


def share(table, condition):
    return table.select(WEIGHT.filter(condition).sum() / WEIGHT.sum()).item()


def test_the_weights_are_the_inverse_chances():
    census = population()
    sample, inverse = biased(census)
    result = sample.lazy().imbalance.with_weights(reference=census.lazy().drop("y")).collect()
    assert result.drop("sample_weight").equals(sample)
    assert result["sample_weight"].mean() == pytest.approx(1, abs=1e-12)
    assert np.abs(np.log(result["sample_weight"] / (inverse / inverse.mean()))).mean() < 0.06
    before, after = (
        result.imbalance.differences(census.drop("y"), weight=weight)["distance"]
        for weight in (False, None)
    )
    assert before.min() > 0.07
    assert after.max() < 0.015


def test_a_saved_profile_and_a_pickled_query_give_nearly_the_same_weights():
    census = population(3000)
    sample, _ = biased(census)
    saved = imb.Profile.from_json(census.imbalance.profile("y").to_json())
    query = pickle.loads(pickle.dumps(sample.lazy().imbalance.with_weights("y", reference=saved)))
    exact = sample.imbalance.with_weights("y", reference=census)
    assert exact.equals(sample.imbalance.with_weights("y", reference=census.imbalance.profile("y")))
    # The largest debts are withheld, which moves the weights of a few rows.
    errors = (query.collect()["sample_weight"] / exact["sample_weight"] - 1).abs()
    assert errors.mean() < 0.005
    assert errors.max() < 0.05


def test_classes_follow_the_reference_unless_known_shares_overrule_it():
    census = population(4000)
    sample, _ = biased(census)
    result = sample.imbalance.with_weights("y", reference=census)
    assert share(result, "y") == pytest.approx(census["y"].mean(), abs=1e-9)
    result = sample.imbalance.with_weights(
        "y", reference=census, expected={True: 0.3}, margins={"town": {"a": 0.4}}
    )
    assert share(result, "y") == pytest.approx(0.3, abs=1e-9)
    assert share(result.drop_nulls("town"), pl.col("town") == "a") == pytest.approx(0.4, abs=1e-9)
    assert share(result, pl.col("debt") == 0) == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("through", [lambda rows: rows, lambda rows: rows.imbalance.profile()])
def test_the_bins_of_a_target_follow_the_reference(through):
    census = population(4000).select("debt")
    sample = census.filter((pl.col("debt") > 0) | (pl.int_range(pl.len()) % 2 == 0))
    result = sample.imbalance.with_weights("debt", bins=[0, 2000], reference=through(census))
    for rows in (pl.col("debt") == 0, pl.col("debt") > 2000):
        assert share(result, rows) == pytest.approx(census.filter(rows).height / 4000, abs=0.002)


def test_a_table_larger_than_its_sample_is_matched_as_a_whole(resize):
    resize(sample_rows=2000)
    census = population(30_000).with_columns(shop=(pl.col("age").hash() % 50).cast(pl.String))
    sample, _ = biased(census)
    result = sample.imbalance.with_weights("y", reference=census, max_weight=6)
    in_pieces = pl.concat([sample[:5000].lazy(), sample[5000:].lazy()])
    query = in_pieces.imbalance.with_weights("y", reference=census, max_weight=6)
    assert query.collect().equals(result)
    assert result["sample_weight"].max() <= 6
    assert result["sample_weight"].mean() == pytest.approx(1, abs=1e-12)
    assert share(result, "y") == pytest.approx(census["y"].mean(), abs=1e-9)
    assert result.imbalance.differences(census, weight="sample_weight")["distance"].max() < 0.03


def test_a_fair_sample_with_many_columns_stays_nearly_even():
    census = pl.DataFrame(np.random.default_rng(0).normal(size=(5000, 20)))
    weights = census.head(300).imbalance.with_weights(reference=census)["sample_weight"]
    assert (weights**2).mean() < 1.1


def test_rows_that_were_never_collected_are_reported_and_the_rest_is_matched():
    census = population(4000).select("age", "town")
    sample = census.filter(pl.col("age") < 60, pl.col("town").ne_missing("c"))
    with overruled("uncovered") as messages:
        result = sample.imbalance.with_weights(reference=census)
    table = sample.imbalance.differences(census)
    for name, lacking in (("age", census["age"] >= 60), ("town", census["town"] == "c")):
        [found] = table.filter(column=name)["uncovered"]
        assert found == pytest.approx(lacking.sum() / 4000, abs=0.005)
        assert f"{found:.1%} in {name!r}" in messages["uncovered"]
    assert result["sample_weight"].max() < 1.3


def test_rows_that_the_reference_lacks_weigh_next_to_nothing():
    sample = population(4000).select("age", "y")
    with warned("not_in_reference"):
        result = sample.imbalance.with_weights(reference=sample.filter(pl.col("age") > 30))
    assert share(result, pl.col("age") <= 30) < 0.01
    with warned("not_in_reference") as messages:
        result = sample.imbalance.with_weights("y", reference=sample.filter(~pl.col("y"))[:, 1:])
    assert "no label True" in messages["not_in_reference"]
    assert share(result, "y") == 0


def test_max_weight_or_the_data_may_keep_it_from_matching():
    census = pl.DataFrame({"a": [0, 1] * 500, "b": [0, 0, 0, 1] * 250})
    sample = pl.DataFrame({"a": [0] * 180 + [1] * 20})
    with warned("reference_not_matched") as messages:
        result = sample.imbalance.with_weights(reference=census, max_weight=2)
    assert "0.30 in 'a'. max_weight=2" in messages["reference_not_matched"]
    assert result["sample_weight"].unique().sort().to_list() == pytest.approx([8 / 9, 2])
    with warned("design_effect"):
        sample.imbalance.with_weights(reference=census)
    with overruled("reference_not_matched") as messages:
        census.with_columns(b="a").imbalance.with_weights(reference=census)
    assert "too few of the rows" in messages["reference_not_matched"]


def test_distances_against_scipy_and_by_hand(frame):
    rng = np.random.default_rng(0)
    ours = pl.DataFrame({"c": ["a"] * 60 + ["b"] * 20 + [None] * 20, "x": rng.normal(1, 1, 100)})
    theirs = pl.DataFrame({"c": ["a", "b", "b", "z"] * 20, "x": rng.normal(size=80), "w": 1})
    table = collect(frame(ours).imbalance.differences(theirs))
    beyond = 1 - theirs["x"].is_between(ours["x"].min(), ours["x"].max()).mean()
    assert table["distance"].is_sorted(descending=True)
    assert table.sort("column").rows() == [
        ("c", pytest.approx(0.55), 0.25),
        ("x", pytest.approx(stats.ks_2samp(ours["x"], theirs["x"])[0]), pytest.approx(beyond)),
    ]
    times = rng.integers(4, size=100)
    weighted = frame(ours.with_columns(w=times)).imbalance.differences(theirs, weight="w")
    repeated = ours[np.arange(100).repeat(times)].imbalance.differences(theirs)
    np.testing.assert_allclose(collect(weighted)[:, 1:], repeated[:, 1:])


@pytest.mark.usefixtures("either_batching")
def test_lazy_differences_read_nothing_until_they_are_collected():
    rows, reads = population(300), []
    ours, theirs = (source(lambda: reads.append(1) or rows, rows.schema) for _ in range(2))
    query = ours.filter("y").imbalance.differences(theirs)
    assert not reads
    eager = rows.filter("y").imbalance.differences(rows)
    assert query.collect().equals(eager)
    assert query.filter(column="age").head(1).collect().equals(eager.filter(column="age"))


def test_what_cannot_be_compared_is_named():
    census = population(500).with_columns(email=pl.format("{}@example.org", "age"))
    with warned("features_left_out") as messages:
        census.drop("email").cast({"debt": pl.String}).imbalance.with_weights(reference=census)
    assert "'debt' in another type" in messages["features_left_out"]
    with warned("features_left_out"):
        table = census.imbalance.differences(census, features=["age", "email"])
    assert table.rows() == [("age", 0, 0), ("email", None, None)]


@pytest.mark.filterwarnings("ignore:The values of")
def test_a_table_of_every_dtype_already_looks_like_itself(frame):
    table = every_dtype(300).with_columns(
        pl.Series("^odd.*$", [np.inf, -np.inf, 0.1] * 100, pl.Float32),
        vector=np.random.default_rng(0).normal(size=(300, 3)),
        nothing=None,
        day=date(2025, 1, 1) + pl.duration(days=pl.int_range(300)),
    )
    for features in (None, ["day", "^odd.*$"]):
        result = collect(frame(table).imbalance.with_weights(reference=table, features=features))
        np.testing.assert_allclose(result["sample_weight"], 1, atol=0.05)
    empty = collect(frame(table.clear()).imbalance.with_weights(reference=table))
    assert empty.shape == (0, table.width + 1)


def test_equal_values_match_across_dtypes():
    census = pl.DataFrame({"flag": [0, 1] * 500, "dose": [0.1, 0.1, 0.3, 0.3] * 250, "c": "a"})
    sample = pl.concat([census, census.filter(flag=1, dose=0.1)])
    plain = sample.imbalance.with_weights(reference=census)["sample_weight"]
    dtypes = {"flag": pl.Boolean, "dose": pl.Float32, "c": pl.Categorical}
    for ours, theirs in ((sample.cast(dtypes), census), (sample, census.cast(dtypes))):
        weights = ours.imbalance.with_weights(reference=theirs)["sample_weight"]
        np.testing.assert_allclose(weights, plain)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: rows.with_weights(), "needs a target"),
        (lambda rows: rows.with_weights(reference=population(9), expected={1: 1}), "name the col"),
        (
            lambda rows: rows.with_weights(reference=population(9), scheme="majority"),
            "or the other",
        ),
        (lambda rows: rows.with_weights(reference=population(0)), "has no rows"),
        (lambda rows: rows.with_weights(reference=pl.DataFrame({"age": ["old"]})), "no feature"),
        (lambda rows: rows.with_weights("town", reference=pl.DataFrame({"town": ["A"]})), "alike"),
        (lambda rows: rows.differences(population(9), weight="town"), "Cast it to numbers"),
        (lambda rows: rows.differences(population(99), weight="score"), "negative or infinite"),
    ],
)
@pytest.mark.filterwarnings("ignore:Column 'town' has no label")
def test_bad_input_is_explained(call, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        call(population(99).imbalance)


def test_the_chart_holds_both_distances_and_keeps_names_as_text():
    census = population(2000).rename({"age": "</script>"})
    sample = census.with_columns(w=pl.col("debt").clip(1, 3))
    chart = sample.lazy().imbalance.plot_differences(census, weight="w")
    drawn = {(row["rows"], row["column"]): row["distance"] for row in chart.data.values}
    assert drawn["unweighted", "debt"] == 0
    assert drawn["weighted", "debt"] == sample.imbalance.differences(census, weight="w")[0, 1]
    assert "</script>" not in chart.to_json()


def test_an_embedding_that_the_reference_never_fills_is_named():
    rows = blobs(90, 10).with_columns(v=pl.concat_arr("x0", "x1"))
    reference = rows.with_columns(v=pl.lit(None, rows.schema["v"]))
    with imb.allow(*REFUSALS), pytest.warns(imb.SamplingBiasWarning) as caught:
        assert rows.imbalance.with_weights(reference=reference).height == 100
    assert any("100.0% in 'v'" in str(each.message) for each in caught)


def test_a_large_table_gets_the_same_weights_however_it_is_read(tmp_path):
    rng = np.random.default_rng(0)

    def table(rows, shift):
        return pl.DataFrame(
            {
                "x": rng.normal(shift, size=rows),
                "amount": rng.lognormal(size=rows),
                "kind": rng.choice(list("abc"), rows),
                "y": rng.random(rows) < 0.1,
            }
        )

    sample, census = table(300_000, 0), table(300_000, 0.3)
    sample.write_parquet(tmp_path / "sample.parquet", row_group_size=23_000)
    lazy = pl.scan_parquet(tmp_path / "sample.parquet").imbalance.with_weights(
        "y", reference=census
    )
    assert lazy.collect().equals(sample.imbalance.with_weights("y", reference=census))
