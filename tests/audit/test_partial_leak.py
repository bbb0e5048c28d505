"""A value that marks part of one class is found, and a strong, honest feature is not."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy import stats

import imbalance_plugin as imb
from tests.audit.cases import found, labelled, with_noise

PLACE = pl.int_range(pl.len()).over("y")


def first(count, label="b"):
    return (pl.col("y") == label) & (count > PLACE)


@pytest.fixture
def table():
    return with_noise(labelled(a=2850, b=150))


def test_a_flag_is_reported_with_both_counts(frame, table):
    table = table.with_columns(flag=first(50) | first(2, "a"))
    [finding] = found(frame(table), "partial_leak")
    assert finding.message == (
        "Column 'flag' is True in 50 of the 150 rows of class 'b' (33.3%), and in 2 of the other "
        "2,850 rows."
    )
    exact = stats.fisher_exact([[50, 100], [2, 2848]], alternative="greater").pvalue
    assert exact <= finding.p_value <= 10 * exact
    assert not found(eval("table" + finding.remedy.partition("out: ")[2][:-1]), "partial_leak")


@pytest.mark.parametrize(
    ("marked", "usual", "said"),
    [
        (pl.col("x0").exp(), 0, "other than 0.0"),
        (pl.col("x0").exp(), float("nan"), "other than null"),
        (pl.format("reason {}", PLACE % 40), pl.lit("open"), "other than 'open'"),
        (date(2025, 1, 1) + pl.duration(days=PLACE), None, "other than null"),
        (pl.lit("refunded"), pl.format("status {}", PLACE % 4), "'refunded'"),
        (2, PLACE % 2 * 4, "2"),
        (0.25, pl.col("x0"), "0.25"),
    ],
)
def test_a_value_or_a_departure_from_the_constant(table, marked, usual, said):
    table = table.with_columns(pl.when(first(105)).then(marked).otherwise(usual).alias("^c.*$"))
    [finding] = found(table, "partial_leak", ignore="target_proxy")
    assert f"is {said} in 105 of the 150 rows of class 'b' (70%), and in 0 of" in finding.message


@pytest.mark.parametrize("label", "abcd")
def test_any_class_of_several(label):
    table = labelled(a=1500, b=800, c=400, d=100)
    for flag in (pl.col("y") == label, (pl.col("y") == label) & (PLACE % 4 == 0)):
        [finding] = found(table.with_columns(flag=flag), "partial_leak")
        assert (finding.evidence["label"], finding.evidence["count_elsewhere"]) == (label, 0)


def test_honest_features_are_left_alone(table):
    rare, rng = (table["y"] == "b").to_numpy(), np.random.default_rng(0)
    table = table.with_columns(
        strong=pl.col("x0") + 3.5 * pl.lit(pl.Series(rare)),
        visits=rng.poisson(np.where(rare, 6, 1)).clip(max=7),
        small_but_pure=first(6),
        often_elsewhere=first(75) | first(30, "a"),
        safe_segment=pl.when(first(900, "a")).then(pl.lit("child")).otherwise(PLACE % 2),
    )
    assert not found(table, "partial_leak")
    lower = found(table, "partial_leak", floors={"partial_leak_ratio": 20})
    assert [finding.column for finding in lower] == ["often_elsewhere"]


def test_a_proxy_is_shown_once_but_never_missed(table):
    table = table.with_columns(refund=pl.col("y") == "b")
    shown = repr(table.imbalance.audit("y"))
    assert "WARNING target_proxy" in shown
    assert "WARNING partial_leak" not in shown
    with pytest.raises(imb.CheckError, match="partial_leak: Column 'refund'"):
        table.imbalance.check("y", fail_on="partial_leak", features=["refund"])


def test_no_check_depends_on_another_having_run(table):
    table = table.with_columns(refund=pl.col("y") == "b", row=pl.col("y").rank("ordinal"))
    options = {
        "segments": "refund",
        "reference": table.filter(pl.col("row") % 9 > pl.col("refund") * 6),
    }
    together, every = table.imbalance.audit("y", **options).findings, set(imb.checks()["name"])
    assert len({each.code for each in together}) >= 6
    for code in every:
        alone = table.imbalance.audit("y", ignore=every - {code}, **options).findings
        assert [f.message for f in alone] == [f.message for f in together if f.code == code]


def test_one_customer_is_one_case(table):
    table = table.with_columns(flag=first(50))
    table = table.with_columns(customer=pl.when("flag").then(-1).otherwise(PLACE))
    assert not found(table, "partial_leak", group="customer")


def test_counts_are_of_the_whole_table_and_not_of_the_sample(table, resize):
    resize(sample_rows=2000)
    resize(class_rows=500)
    table = labelled(a=20_000, b=1000).with_columns(flag=first(600) | first(7, "a"))
    [finding] = found(table.lazy(), "partial_leak")
    assert (finding.evidence["count"], finding.evidence["count_elsewhere"]) == (600, 7)


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_gaps_in_the_column_do_not_hide_a_departure(table, gap):
    refund = pl.when(first(105)).then(1.5 + PLACE).otherwise(0.0)
    gappy = pl.when(PLACE % 25 == 24).then(gap).otherwise(refund)
    [finding] = found(table.with_columns(refund=gappy), "partial_leak")
    assert (finding.evidence["count"], finding.evidence["count_elsewhere"]) == (101, 0)


def test_columns_that_mark_the_same_rows_are_one_finding(table):
    table = table.with_columns(flag=first(50), refund=first(50) * 9.5, late=first(150) & ~first(90))
    together, apart = sorted(found(table, "partial_leak"), key=lambda finding: finding.column)
    assert (together.evidence["columns"], apart.evidence["columns"]) == (
        ["flag", "refund"],
        ["late"],
    )
    assert together.remedy.endswith(".drop('flag', 'refund').")


@pytest.mark.parametrize(
    ("size", "marked", "severity"),
    [(100, 25, "info"), (100, 70, "warning"), (1000, 250, "warning")],
)
def test_a_minor_segment_of_a_common_class_in_a_small_table_is_no_warning(size, marked, severity):
    table = labelled(a=size, b=size).with_columns(flag=first(marked))
    assert [finding.severity for finding in found(table, "partial_leak")] == [severity]


def test_a_leak_is_found_where_a_few_large_groups_leave_few_independent_rows():
    table = labelled(a=3000, b=2000, c=1000, d=200).with_columns(
        state=pl.int_range(pl.len()) % 50, flag=first(40, "d")
    )
    [finding] = found(table, "partial_leak", group="state")
    assert (finding.evidence["count"], finding.evidence["count_elsewhere"]) == (40, 0)
    # Each marked state counts once, among five times as many, against 150 cases of other classes.
    states = table.filter("flag")["state"].n_unique()
    exact = stats.fisher_exact([[states, 4 * states], [0, 150]], alternative="greater").pvalue
    assert exact <= finding.p_value <= 20 * exact
    in_few_states = table.with_columns(flag=(pl.col("y") == "d") & (pl.col("state") < 9))
    assert not found(in_few_states, "partial_leak", group="state")


@pytest.mark.parametrize(
    "stored", [pl.col("size") / 10, pl.col("size").add(15_000).cast(pl.Date).cast(pl.String)]
)
def test_a_pure_value_is_ordinary_if_the_other_values_have_classes_of_their_own(stored):
    rng = np.random.default_rng(0)
    # Two of ten makes share each engine size, but only make 0 builds the size 44.
    sizes = np.setdiff1d(np.arange(10, 70, 2), 44)
    makes = [rng.choice(rng.choice(10, 2, replace=False), 40) for _ in sizes]
    shared = pl.DataFrame({"size": sizes.repeat(40), "y": np.concatenate(makes)})
    own = pl.DataFrame({"size": [44] * 30, "y": 0}, shared.schema)
    table = with_noise(pl.concat([shared, own]).with_columns(stored))
    assert not found(table, "partial_leak", group=False)
    unrelated = pl.concat([shared.with_columns(pl.col("y").shuffle(0)), own]).with_columns(stored)
    [finding] = found(with_noise(unrelated), "partial_leak", group=False)
    assert finding.evidence["count"] == 30
