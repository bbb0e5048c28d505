import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import imbalance_plugin as imb
from benchmarks import slice_tables as simulated
from benchmarks.slice_tables import PLANTED, overlap, planted

COLUMNS = ["slice", "rows", "share", "share_low", "share_high", "expected", "p_value"]
PAIR = PLANTED["level and level"]


@pytest.fixture(scope="module")
def table():
    return planted(20_000, 0, PAIR)


def inside(sql):
    return pl.sql_expr(sql).fill_null(False)


def weighted_share(rows, marker, weight):
    return rows.select((marker * weight).sum() / weight.sum()).item()


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_slice_is_the_only_result(kind):
    table = planted(20_000, 1, PLANTED[kind])
    (sql,) = table.imbalance.slices("bad")["slice"]
    assert overlap(table, sql, PLANTED[kind]) > 0.6


def test_the_figures_are_those_of_the_slice(table):
    found = table.imbalance.slices("bad")
    assert found.columns == COLUMNS
    (row,) = found.to_dicts()
    within, rest = table.filter(PAIR)["bad"], table.filter(~PAIR)["bad"]
    assert row["slice"] == "\"channel\" = 'web' AND \"plan\" = 'p3'"
    assert (row["rows"], row["share"], row["expected"]) == (len(within), within.mean(), rest.mean())
    wilson = stats.binomtest(within.sum(), len(within)).proportion_ci(method="wilson")
    assert row["share_high"] == pytest.approx(wilson.high, rel=0.01)
    assert row["expected"] < row["share_low"] < wilson.low
    cells = [[each.sum(), (~each).sum()] for each in (within, rest)]
    # There are 66 pairs of columns, and 50 pairs of levels in these two.
    assert 66 * 50 < row["p_value"] / stats.fisher_exact(cells).pvalue < 1e5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (simulated.noise, {}),
        (simulated.related_noise, {}),
        (simulated.related_noise, {"group": "patient"}),
        (simulated.weighted_noise, {"weight": "w"}),
    ],
)
def test_noise_gives_no_slice(make, options, seed):
    found = make(4000, seed).imbalance.slices("bad", **options)
    assert (found.height, found.columns) == (0, COLUMNS)


def test_related_rows_would_give_slices_if_they_were_taken_as_independent():
    assert simulated.related_noise(20_000, 0, 40).imbalance.slices("bad", group=False).height
    assert simulated.related_noise(20_000, 0, 40).imbalance.slices("bad").is_empty()


def test_a_real_slice_is_found_among_related_rows_with_a_wider_interval():
    table = simulated.related_noise(20_000, 0).with_columns(
        pl.col("bad") | ((pl.col("channel") == "web") & (pl.col("patient") % 4 == 0))
    )
    grouped, single = (table.imbalance.slices("bad", group=x).row(0) for x in (None, False))
    assert grouped[0] == "\"channel\" = 'web'"
    assert grouped[4] - grouped[3] > 2 * (single[4] - single[3])


def test_one_slope_is_one_slice_and_two_tails_are_two():
    x = pl.col("x")
    rows = simulated.noise(30_000, 0)
    luck = pl.Series(np.random.default_rng(1).random(rows.height))
    slope = rows.with_columns(
        twin=x * 2 + pl.col("y") / 9, bad=luck < 1 / (1 + (3 - 1.5 * x).exp())
    )
    assert slope.imbalance.slices("bad").height == 1
    tails = rows.with_columns(bad=luck < simulated.chance(x.abs() > 1.7))
    ends = [tails.filter(inside(sql))["x"].mean() for sql in tails.imbalance.slices("bad")["slice"]]
    assert sorted(np.sign(ends)) == [-1, 1]


def test_two_columns_that_add_up_are_two_slices_and_not_a_pair():
    rows = simulated.noise(30_000, 0)
    rate = 0.02 * (1 + 3 * pl.col("member")) * (1 + 2 * (pl.col("channel") == "web"))
    rows = rows.with_columns(bad=pl.Series(np.random.default_rng(1).random(rows.height)) < rate)
    found = rows.imbalance.slices("bad")
    assert found["slice"].to_list() == ['"member" = TRUE', "\"channel\" = 'web'"]
    assert_frame_equal(rows.imbalance.slices("bad", n=1), found.head(1))


def test_a_slice_where_the_class_is_rare():
    table = planted(20_000, 0, pl.col("plan") == "p1", rate=0.1, lift=0.1)
    (row,) = table.imbalance.slices("bad").to_dicts()
    assert row["slice"] == "\"plan\" = 'p1'"
    assert row["share_low"] < 0.01 < row["share_high"] < row["expected"]


def test_a_pair_that_no_single_column_shows_is_found_in_a_wide_table():
    crossed = (pl.col("z5") > 0) != (pl.col("z70") > 0)
    found = planted(6000, 0, crossed, more=80).imbalance.slices("bad")
    assert '"z5"' in found[0, 0]
    assert '"z70"' in found[0, 0]


def test_a_sampled_table_is_counted_exactly(table, frame, resize):
    whole = table.imbalance.slices("bad")
    resize(sample_rows=6000)
    found = frame(table).imbalance.slices("bad")
    exact = ["slice", "rows", "share", "expected"]
    assert_frame_equal(found[exact], whole[exact])
    assert_frame_equal(found, table.imbalance.slices("bad"))


def test_an_expression_leaves_out_its_own_columns(table):
    scored = table.with_columns(
        guess=pl.col("score") > 0.3, truth=(pl.col("score") > 0.3) ^ pl.col("bad")
    )
    found = scored.drop("bad").imbalance.slices(pl.col("truth") != pl.col("guess"))
    assert found["slice"].to_list() == table.imbalance.slices("bad")["slice"].to_list()
    assert table.imbalance.slices(pl.col("x") > 1).is_empty()
    assert table.imbalance.slices(pl.any_horizontal(pl.selectors.matches("^x$") > 1)).is_empty()


def test_an_expression_over_lists_and_structs(table):
    nested = table.with_columns(tags=pl.concat_list("bad"), both=pl.struct("bad")).drop("bad")
    for marker in (
        pl.col("tags").list.eval(pl.element() & True).list.any(),
        pl.col("both").struct.field("bad"),
        pl.col("both").struct.with_fields(also=pl.field("bad")).struct.field("also"),
    ):
        assert_frame_equal(nested.imbalance.slices(marker), table.imbalance.slices("bad"))


def test_rows_without_a_label_count_as_rows_and_not_in_shares(table):
    partly = table.with_columns(pl.when(pl.int_range(pl.len()) % 5 > 0).then("bad"))
    row = partly.imbalance.slices("bad").row(0, named=True)
    assert row["rows"] == table.filter(PAIR).height
    assert row["share"] == partly.filter(PAIR)["bad"].mean()


def test_several_classes(table):
    label = pl.when("bad").then(pl.lit("fraud")).when(pl.col("y") < 0.1).then(pl.lit("late"))
    labelled = table.with_columns(label=label.otherwise(pl.lit("ok"))).drop("bad")
    found = labelled.imbalance.slices("label")
    assert found["label"].to_list() == ["late", "fraud"]
    assert found["share"][1] == table.filter(PAIR)["bad"].mean()
    fraud = labelled.imbalance.slices("label", positive="fraud")
    assert (fraud.columns, fraud[0, 0]) == (COLUMNS, found[1, 0])


def test_weights_count_in_the_shares(table):
    weight = pl.col("sample_weight")
    weighted = table.with_columns(sample_weight=pl.when("bad").then(0.5).otherwise(1 + pl.col("y")))
    row = weighted.imbalance.slices("bad").row(0, named=True)
    assert row["rows"] == table.filter(PAIR).height
    assert row["share"] == pytest.approx(
        weighted_share(weighted.filter(PAIR), pl.col("bad"), weight)
    )
    assert row["share_low"] < row["share"] < row["share_high"]
    assert_frame_equal(
        weighted.imbalance.slices("bad", weight=False), table.imbalance.slices("bad")
    )


def test_an_expression_leaves_out_weights_that_balance_its_classes(table):
    marker = pl.col("bad") & True
    with pytest.warns(imb.ImbalanceWarning, match="same total"):
        found = table.imbalance.with_weights("bad").imbalance.slices(marker)
    assert_frame_equal(found, table.imbalance.slices("bad"))


def test_a_row_that_an_expression_leaves_out_needs_no_weight(table):
    partly = table.with_columns(pl.when(pl.col("y") > 0.1).then("bad"))
    partly = partly.with_columns(sample_weight=pl.when(pl.col("y") > 0.1).then(1 + pl.col("score")))
    assert_frame_equal(partly.imbalance.slices(pl.col("bad")), partly.imbalance.slices("bad"))


def test_a_target_is_one_more_column_against_a_reference(table):
    fewer = table.filter(~pl.col("bad") | (pl.col("y") < 0.2)).drop("y")
    assert fewer.imbalance.slices("bad", reference=table)[0, 0] == '"bad" = TRUE'
    assert fewer.imbalance.slices("bad", reference=table.drop("bad"), features="x").is_empty()


def test_features_and_kinds_choose_what_is_searched(table):
    assert table.imbalance.slices("bad", features=["x", "y"]).is_empty()
    assert "plan" not in "".join(table.imbalance.slices("bad", kinds={"plan": "carried"})["slice"])


def test_of_an_id_only_the_nulls_count():
    table = planted(20_000, 0, PLANTED["null"]).sort("bad")
    table = table.with_columns(order_id=pl.when(~PLANTED["null"]).then(pl.int_range(pl.len())))
    assert table.drop("income").imbalance.slices("bad")["slice"].to_list() == ['"order_id" IS NULL']


def test_a_survey_that_misses_two_crossed_slices(frame):
    census, survey = simulated.crossed_survey(10_000, 0)
    found = frame(survey.drop("online")).imbalance.slices(reference=frame(census))
    assert found.height == 2
    for row in found.to_dicts():
        assert '"place"' in row["slice"]
        assert '"age"' in row["slice"]
        assert row["rows"] == survey.filter(inside(row["slice"])).height
        assert row["share"] == row["rows"] / survey.height
        assert row["expected"] == census.filter(inside(row["slice"])).height / census.height
        assert row["share_low"] < 0.1 < row["share_high"] < row["expected"]


def test_a_level_that_only_the_reference_has(table):
    reference = table.with_columns(pl.col("channel").cast(pl.Categorical), pl.col("visits") * 1.0)
    ours = simulated.noise(3000, 5).filter(pl.col("channel") != "web")
    row = ours.imbalance.slices(reference=reference).row(0)
    assert row[:4] == ("\"channel\" = 'web'", 0, 0, 0)


def test_a_weighted_survey_is_compared_by_its_weights():
    census, survey = simulated.crossed_survey(10_000, 0)
    is_missed = (pl.col("age") < 50) != (pl.col("place") == "town")
    weighted = survey.with_columns(sample_weight=1 + 3 * is_missed)
    assert weighted.imbalance.slices(reference=census).is_empty()


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_a_tiny_table_has_no_slice(table, rows):
    assert table.head(rows).imbalance.slices("bad").is_empty()
    assert table.head(rows).imbalance.slices(reference=table).is_empty()
    assert table.select("bad").imbalance.slices("bad").is_empty()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (None, {}, "needs a target"),
        ("bda", {}, "Did you mean 'bad'"),
        ("x", {}, "a measurement"),
        (pl.col("x") + 1, {}, "one Boolean column"),
        (pl.col("bda"), {}, "Did you mean 'bad'"),
        ("channel", {"positive": "fax"}, "no row of 'channel' has"),
        ("bad", {"n": 0}, "n= must be"),
        (None, {"reference": pl.DataFrame({"other": [1]})}, "share no feature"),
        (None, {"reference": pl.DataFrame(schema={"x": pl.Float64})}, "has no rows"),
        (pl.col("bad"), {"reference": pl.DataFrame({"x": [1]})}, "neither positive= nor"),
    ],
)
def test_bad_input(table, target, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        table.imbalance.slices(target, **options)


def test_a_profile_is_no_reference(table):
    with pytest.raises(imb.ImbalanceError, match="Pass the frame"):
        table.imbalance.slices(reference=table.head(50).imbalance.profile())
