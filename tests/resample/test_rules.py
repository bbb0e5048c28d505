"""New rows obey the rules of their class, and those that the user gives."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from imblearn.over_sampling import SMOTE
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.sklearn import Sampler
from tests.resample.test_values import Given, new_rows
from tests.tables import blobs, broken_rules, collect, in_batches, nearer, orders, sizes, warned

col = pl.col


class Reckless(imb.Strategy):
    """A plugin that overshoots its neighbors, adds noise, and takes each category from anywhere."""

    needs = "grown"

    def edits(self, task):
        for code, gain in task.growing():
            rows, half = task.rows(code), gain // 2
            points = task.points(rows)
            donors = task.rng.choice(rows, (gain, len(task.categorical)))
            source, neighbor = task.rng.choice(rows, (2, gain))
            steps = task.rng.uniform(-1, 2, half)
            noise = task.rng.normal(size=(gain - half, len(points.weights))) / points.weights
            yield imb.Blend(source[:half], neighbor[:half], steps, donors[:half])
            yield imb.Shift(source[half:], noise, donors[half:])


class OnNumbers:
    def fit_resample(self, X, y):
        return SMOTE(random_state=0).fit_resample(X, y)


MAKERS = {
    **{name: name for name in ["smote", "borderline_smote", "svm_smote", "adasyn", "prowsyn"]},
    **{name: name for name in ["rose", "mgs", "cluster_centroids", "smote_tomek", "smote_enn"]},
    "kmeans_smote": imb.strategy("kmeans_smote", min_share=0.2),
    "kind_2": imb.strategy("borderline_smote", kind=2),
    "vote": imb.strategy("smote", categorical="vote"),
    "imblearn": imb.strategy("imblearn", sampler=OnNumbers()),
    "plugin": Reckless(),
}
every_maker = pytest.mark.parametrize("strategy", MAKERS.values(), ids=list(MAKERS))


@pytest.fixture(scope="module")
def table():
    return orders()


def synthetic(frame, strategy="smote", **options):
    result = frame.imbalance.resample("y", strategy, provenance=True, seed=0, **options)
    return collect(result).filter(imb_origin="synthetic")


def reasons(frame, **options):
    return dict(collect(frame.imbalance.features("y", **options))["column", "reason"].rows())


@every_maker
def test_every_rule_holds_and_rows_stay_new(table, strategy):
    made = synthetic(table, strategy)
    assert made.height >= 100
    assert broken_rules(table, table) == broken_rules(made, table) == []
    assert made["x0"].is_in(table["x0"].implode()).mean() < 0.25
    assert_frame_equal(synthetic(table.lazy(), strategy), made, check_exact=True)


@pytest.mark.parametrize("strategy", ["smote", "mgs"])
def test_no_rule_shifts_or_flattens_a_column(table, strategy):
    real, made = table.filter(y=1), synthetic(table, strategy)
    for name in table.select(pl.selectors.numeric()).drop("y").columns:
        for usual in (
            col(name),
            col(name).filter(~col(name).cast(pl.Float64).is_in([0.0, 999.0, -999.0])),
        ):
            (mean, spread), (new_mean, new_spread) = (
                rows.select(mean=usual.mean(), spread=usual.std()).row(0) for rows in (real, made)
            )
            assert abs(new_mean - mean) < 0.35 * spread, name
            assert 0.6 * spread < new_spread < 1.3 * spread, name


@pytest.mark.parametrize(
    "dtype", [pl.Int16, pl.UInt64, pl.Float32, pl.Decimal(9, 2), pl.Duration("ms")]
)
def test_values_beside_one_that_stands_apart_are_blended(dtype):
    values = pl.Series([0] * 100 + [*range(100, 300)] + [0] * 30).cast(dtype)
    table = pl.DataFrame({"v": values, "y": np.arange(330) % 2})
    blend = imb.Blend([110, 110, 110], [210, 0, 0], [0.3, 0.3, 0.7])
    assert new_rows(table, Given(blend))["v"].to_list() == values[[140, 110, 0]].to_list()


def test_a_plain_blend_breaks_them(table):
    numbers = table.select(pl.selectors.numeric()).drop("y").columns
    assert (
        len(broken_rules(synthetic(table, kinds=dict.fromkeys(numbers, "continuous")), table)) > 9
    )


def test_a_result_keeps_its_bits_where_its_terms_have_not_moved():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"a": rng.integers(1, 15, 900), "b": rng.integers(1, 15, 900)})
    rows = rows.with_columns(
        ratio=(pl.col("a") / pl.col("b")).round(9), x=rng.normal(size=900), y=rng.random(900) < 0.2
    )
    both = synthetic(rows).join(rows.filter("y").unique(["a", "b"]), on=["a", "b"])
    assert both.height > 100
    assert (both["ratio"] == both["ratio_right"]).all()


def test_the_terms_of_a_formula_still_move(table):
    made = synthetic(table)
    for names in (["a", "b", "c"], ["qty", "price"]):
        assert made.join(table, names, how="anti").height > 0.8 * made.height


@pytest.mark.parametrize("strategy", ["smote", "rose", Reckless()], ids=["smote", "rose", "plugin"])
def test_a_stream_learns_from_the_same_sample(table, streaming, resize, strategy):
    resize(rule_rows=300, built_cells=5000)
    made = synthetic(in_batches(table), strategy)
    assert_frame_equal(made, synthetic(table, strategy), check_exact=True)
    assert set(broken_rules(made, table)) <= {"clock", "postal code"}


def test_a_query_for_one_column_gets_the_same_values(table):
    query = table.lazy().imbalance.smote("y", seed=0)
    whole = query.collect()
    for name in ("total", "qty", "distance", "balance", "x0"):
        assert query.select(name).collect().equals(whole.select(name))


@pytest.mark.parametrize("groups", [2, 120])
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_groups_share_the_rules_of_their_class(table, groups):
    made = synthetic(table.with_columns(g=col("line") % groups), by="g")
    assert made.height > 50
    assert broken_rules(made, table) == []


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [
        (pl.Float32, 0.05),
        (pl.Float64, 0.25),
        (pl.Int16, 25),
        (pl.Decimal(9, 3), Decimal("0.05")),
        (pl.Duration("ms"), timedelta(minutes=15)),
    ],
)
def test_a_step_in_any_dtype(dtype, unit):
    def steps(counts):
        values = [round(n * unit, 2) if isinstance(unit, float) else n * unit for n in counts]
        return pl.Series(values, dtype=dtype)

    counts = np.random.default_rng(0).integers(1000, size=400).tolist()
    made = new_rows(blobs(300, 100).with_columns(v=steps(counts)))["v"]
    assert made.is_in(steps(range(1000)).implode()).all()
    assert not made.is_in(steps(counts).implode()).all()


@pytest.mark.parametrize("strategy", ["smote", "rose"])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int32, pl.Decimal(9, 2), pl.Decimal(38, 18)])
def test_a_parent_off_the_step_has_children_on_it(dtype, strategy):
    amounts = 5 + 25 * np.random.default_rng(0).integers(-500, 5000, size=1600)
    table = blobs(1200, 400)
    amounts[np.flatnonzero(table["y"] == 1)[:3]] = [10_011, 20_022, 30_033]
    made = new_rows(table.with_columns(v=pl.Series(amounts).cast(dtype)), strategy)["v"]
    assert (made.cast(pl.Int64) % 25).unique().to_list() == [5]


@pytest.mark.parametrize("seed", range(3))
def test_independent_columns_get_no_rule(seed):
    rng = np.random.default_rng(seed)
    table = blobs(600, 150, columns=20, seed=seed).with_columns(
        **{f"word{n}": rng.choice(list("abcdefgh")[: 2 + n], 750) for n in range(6)},
        **{f"count{n}": rng.poisson(30, 750) for n in range(6)},
    )
    for name, reason in reasons(table).items():
        assert reason.count(".") == 1 or "closed set" in reason, name
    assert not new_rows(table)["x0"].is_in(table["x0"].implode()).any()


@pytest.mark.parametrize("name", ["id", "counter"])
@pytest.mark.parametrize("formula", [lambda row: row**0.5, lambda row: row * np.pi + 2])
def test_no_formula_is_learned_from_a_row_identifier(name, formula):
    table = pl.DataFrame({name: range(1000), "y": [0, 0, 0, 1] * 250})
    table = table.with_columns(amount=formula(col(name)))
    assert repr(name) not in reasons(table)["amount"]
    real = table.filter(y=1)["amount"]
    assert new_rows(table)["amount"].is_in(real.implode()).mean() < 0.01


def test_a_rule_that_the_rare_class_breaks_is_not_forced_on_it():
    rng = np.random.default_rng(0)
    table = blobs(30_000, 150).with_columns(a=rng.random(30_150), b=rng.random(30_150))
    table = table.with_columns(
        total=col("a") + col("b") + col("y") * rng.uniform(0.5, 1, 30_150),
        amount=pl.when(y=0).then((col("x0") * 9).round()).otherwise(col("x0") * 9),
    )
    made = new_rows(table, counts={1: 600})
    assert made.select((col("total") - col("a") - col("b")).is_between(0.5, 1).all()).item()
    assert not made["a"].is_in(table["a"].implode()).any()
    assert (made["amount"] % 1 != 0).all()


def test_each_class_has_its_own_rules():
    table = blobs(400, 100, 100)
    table = table.with_columns(v=pl.when(y=1).then(col("x0").round(2)).otherwise(col("x1") ** 2))
    on_grid = new_rows(table).group_by("y").agg((col("v") == col("v").round(2)).mean())
    assert dict(on_grid.rows()) == {1: 1, 2: 0}
    assert "In class 1, it moves in steps of 0.01." in reasons(table)["v"]


@pytest.mark.parametrize(("exceptions", "holds"), [(2, True), (40, False)])
def test_a_rule_may_have_one_exception_in_a_hundred(exceptions, holds):
    table = blobs(1000, 400).sort("y", descending=True)
    off = (pl.int_range(pl.len()) < exceptions) * (col("x0") * 7).sin()
    table = table.with_columns(total=col("x0") + col("x1") + off)
    assert ("obeys 'total' = 'x0' + 'x1'" in reasons(table)["total"]) == holds


def test_features_says_which_rule_holds_a_column(table):
    said = reasons(table)
    assert reasons(table.lazy()) == said
    expected = {
        "degrees": "It moves in steps of 0.1.",
        "limit": "It moves in steps of 50.",
        "area": "It has a closed set of values.",
        "sensor": "It is never interpolated to or from -999.",
        "balance": "It is 0 wherever 'has_card' is False.",
        "total": "It obeys 'total' = 'price' * 'qty'.",
        "a": "It obeys 'floor' = 'a' + 'b' + 'c'.",
        "distance": "It is determined by 'origin' and 'dest'.",
        "ref": "It numbers the rows.",
    }
    for name, sentence in expected.items():
        assert sentence in said[name]
    assert said["x0"] == "It holds fractions, and more than 20 values."


@pytest.mark.parametrize(
    ("name", "kind", "rule"),
    [
        ("degrees", "continuous", "one decimal"),
        ("area", "whole", "postal code"),
        ("sensor", "continuous", "missing reading"),
        ("balance", "continuous", "zero together"),
        ("distance", "whole", "route"),
    ],
)
def test_kinds_lifts_the_rules_of_one_column(table, name, kind, rule):
    assert broken_rules(synthetic(table, kinds={name: kind}), table) == [rule]
    assert reasons(table, kinds={name: kind})[name] == "kinds= says so."


@pytest.mark.parametrize(
    "strategy", ["smote", "borderline_smote", "adasyn", "svm_smote", "prowsyn"]
)
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_ties_are_broken_evenly(strategy):
    rng = np.random.default_rng(0)
    table = blobs(1500, 500)[["y"]].with_columns(
        a=rng.choice(["u", "v"], 2000), b=rng.choice(["w", "x"], 2000), row_id=np.arange(2000)
    )
    made = synthetic(table, strategy, counts={1: 5500})
    assert made["row_id"].value_counts()["count"].top_k(20).sum() < 0.25 * made.height
    assert 800 < made["row_id"].mean() < 1200


def test_ties_among_rows_that_all_differ_are_broken_too():
    table = blobs(600, 200)[["y"]].with_columns(shop=pl.format("s{}", pl.int_range(800)))
    with warned("copied_rows"):
        made = synthetic(table, kinds={"shop": "category"}, counts={1: 2200})
    assert made["imb_neighbor"].value_counts()["count"].max() < 30


@pytest.mark.parametrize("name", ["smote", "adasyn", "prowsyn", "rose", "mgs", "svm_smote"])
def test_free_text_alone_gives_even_copies_and_says_so(name):
    table = blobs(400, 100)[["y"]].with_columns(
        text=pl.format("the ticket number {} is open", pl.int_range(500))
    )
    with warned("copied_rows") as messages:
        result = table.imbalance.resample("y", name, provenance=True, seed=0)
        query = table.lazy().imbalance.resample("y", name, provenance=True, seed=0)
        assert query.collect().equals(result)
    assert "free text" in messages["copied_rows"]
    assert set(result[500:]["imb_origin"]) == {"duplicate"}
    assert set(result[500:]["text"].unique_counts()) == {3}


def test_all_that_is_not_blended_comes_from_the_nearer_parent(table):
    made = synthetic(table)
    names = ["line", "ref", "note", "origin", "dest", "has_card"]
    assert made[names].equals(table[names][nearer(made)])


@pytest.fixture(scope="module")
def ring():
    """No rule that we learn says that the rare rows keep away from the center."""
    return blobs(500, 60, columns=3, gap=0).filter((col("x0").abs() > 0.5) | (col("y") == 0))


AWAY = col("x0").abs() > 0.5


@every_maker
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_a_given_rule_holds_and_counts_stay(ring, strategy):
    def run(frame, **options):
        return collect(frame.imbalance.resample("y", strategy, seed=0, **options))

    table = ring.filter(AWAY)
    free, ruled = run(table), run(table, rules=[AWAY])
    if strategy not in ("cluster_centroids", MAKERS["kmeans_smote"]):  # No cluster spans the gap.
        assert not free.select(AWAY.all()).item()
    assert ruled.select(AWAY.all()).item()
    assert run(table.lazy(), rules=AWAY).equals(ruled)
    if strategy not in ("smote_tomek", "smote_enn"):
        assert sizes(ruled) == sizes(free)
        assert ruled["x1", "x2"].equals(free["x1", "x2"])


def test_a_given_rule_is_judged_only_where_the_parents_keep_it(frame):
    table = pl.DataFrame({"x": [-2.0, 2.0, 0.1, None], "y": [0, 0, 0, 1]})
    blends = Given(imb.Blend([0, 0, 2, 3], [1, 2, 1, 3], [0.45, 0.9, 0.1, 0]))
    options = {"rules": col("x").abs() > 1, "kinds": {"x": "continuous"}}
    made = new_rows(frame(table), blends, **options)["x"].to_list()
    assert made == [-2.0, pytest.approx(-0.11), pytest.approx(0.29), None]


def test_a_given_rule_and_the_learned_ones_hold_together(table):
    rule = ((col("qty") - 30).abs() > 5) & (col("a") % 2 == col("b") % 2) | (col("origin") == "A")
    table = table.filter(rule | (col("y") == 0))
    made = synthetic(table, rules=rule)
    assert made.select(rule.all()).item()
    assert set(broken_rules(made, table)) <= {"clock", "postal code"}


def test_a_given_rule_may_read_selectors_and_the_target(ring):
    rule = (pl.max_horizontal(col("^x[0]$").abs()) > 0.5) | (col("y") == 0)
    assert new_rows(ring, rules=rule).select(AWAY.all()).item()


def test_a_sampler_takes_rules(ring):
    made, _ = Sampler("smote", rules=AWAY, random_state=0).fit_resample(ring.drop("y"), ring["y"])
    assert made[len(ring) :].select(AWAY.all()).item()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("x0 > 0", "takes Polars expressions"),
        ([AWAY, col("x0") + 1], r"rules\[1\] must give one Boolean"),
        (pl.all() > 0, "4 columns"),
        (col("nope") > 0, "cannot run.*nope"),
        (col("x0") > col("x0").mean(), "looks at other rows"),
        (col("x0") != col("x0").shift(), "looks at other rows"),
    ],
)
def test_a_bad_rule_is_refused(frame, ring, rules, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        new_rows(frame(ring), rules=rules)
