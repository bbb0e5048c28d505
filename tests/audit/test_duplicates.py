"""Equal rows are findings only where chance does not explain them, however columns depend."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from benchmarks.audit_simulation import DEPENDENT_COLUMNS
from imbalance_plugin.audit.checks.duplicates import _may_have_other_copies, possible_copies
from tests.audit.cases import codes, found, labelled, with_noise

BOTH = {"duplicate_rows", "conflicting_labels"}


def table_of(kind, rows):
    rng = np.random.default_rng(0)
    return DEPENDENT_COLUMNS[kind](rng, rows).with_columns(y=rng.random(rows) < 0.2)


def followed(table, finding):
    return eval("table" + finding.remedy.rpartition(": ")[2][:-1])


@pytest.mark.parametrize("kind", DEPENDENT_COLUMNS)
@pytest.mark.parametrize("rows", [400, 10_000])
def test_dependent_columns_make_no_finding(kind, rows):
    report = table_of(kind, rows).imbalance.audit("y", ignore="minority_overlap")
    assert not BOTH & {*codes(report), *report.skipped}


@pytest.fixture(params=["one-hot", "measured", "panel", "prose", "embedding"])
def without_chance_copies(request):
    rng, rows = np.random.default_rng(0), np.arange(1000)
    columns = {
        "one-hot": lambda: pl.DataFrame(rng.integers(12, size=(1000, 8))).to_dummies(),
        "measured": lambda: {"x": rng.normal(size=1000), "z": rng.normal(size=1000)},
        "panel": lambda: {"shop": rows % 20, "week": rows // 20, "sales": rng.normal(size=1000)},
        "prose": lambda: {"text": [f"This is what the buyer of item {i} wrote." for i in rows]},
        "embedding": lambda: {"vector": rng.normal(size=(1000, 4))},
    }
    return pl.DataFrame(columns[request.param]()).with_columns(labelled(a=800, b=200))


def test_a_double_load_and_a_join_are_found(without_chance_copies):
    good = without_chance_copies
    partners = np.random.default_rng(0).integers(1, 4, good.height)
    for table in (pl.concat([good, good.head(60)]), good[np.arange(1000).repeat(partners)]):
        [finding] = found(table, "duplicate_rows")
        assert "in every column, beyond" in finding.message
        # A remedy either drops the copies or shows them. No good row is lost.
        shown = table.filter(table.is_duplicated())
        assert followed(table, finding).equals(good if ".unique" in finding.remedy else shown)


def test_rows_are_dropped_only_if_none_can_be_real():
    good = with_noise(labelled(a=1800, b=200))
    assert ".unique(" in found(pl.concat([good, good.head(99)]), "duplicate_rows")[0].remedy
    good = table_of("zero-heavy", 2000)
    assert good.is_duplicated().any()
    assert ".unique(" not in found(pl.concat([good, good.head(400)]), "duplicate_rows")[0].remedy


def test_time_and_content_tell_rows_apart(frame):
    people = with_noise(labelled(a=400, b=100), columns=2).with_row_index("customer")
    visits = people[np.arange(500).repeat(3)].with_row_index("visit_id")
    visits = visits.with_columns(day=date(2025, 1, 1) + pl.duration(days=pl.col("visit_id") % 3))
    assert not found(frame(visits), "duplicate_rows", group="customer", time="day")
    vectors = np.random.default_rng(0).normal(size=(1500, 3))
    for content in (pl.Series(vectors), pl.Series(vectors.tolist())):
        assert not found(frame(visits.with_columns(content=content)), "duplicate_rows")

    [finding] = found(frame(visits), "duplicate_rows", group="customer")
    assert "in every column but 'visit_id', 'day'," in finding.message
    assert followed(visits, finding).equals(visits)


def test_the_remedy_for_conflicts_shows_both_sides():
    good = with_noise(labelled(a=1800, b=200))
    again = good.filter(y="b").head(10).with_columns(y=pl.lit("a"))
    table = pl.concat([good, again]).with_row_index("id")
    [finding] = found(table, "conflicting_labels")
    assert finding.evidence["ignored_columns"] == ["id"]
    assert sorted(followed(table, finding)["x0"]) == sorted([*again["x0"]] * 2)


def test_one_row_that_makes_up_much_of_the_table():
    table = pl.DataFrame(np.random.default_rng(0).integers(4, size=(2000, 4)))
    default = pl.when(pl.int_range(pl.len()) < 600).then(1).otherwise(pl.all()).name.keep()
    report = table.select(default).hstack(labelled(a=1800, b=200)).imbalance.audit("y")
    assert "one row make up 30." in report.notes["duplicate_rows"][0]

    measured = with_noise(labelled(a=1800, b=200))
    [finding] = found(pl.concat([measured, measured[[0] * 60]]), "duplicate_rows")
    assert finding.evidence["count"] == 60


def test_kinds_decide_what_is_an_identifier():
    table = with_noise(labelled(a=1800, b=200)).sort("y")
    table = table.with_columns(policy_number=pl.int_range(pl.len()) * 1000)
    assert [finding.column for finding in found(table, "identifier_leak")] == ["policy_number"]
    assert not found(table, "identifier_leak", kinds={"policy_number": "whole"})


def test_checks_of_rows_and_columns_need_no_target(frame):
    good = (
        with_noise(labelled(a=500))
        .drop("y")
        .with_columns(rooms=pl.Series(["1", "2", "?", "4"] * 125))
    )
    report = frame(pl.concat([good, good.head(50)])).imbalance.audit(test=good.tail(100))
    assert {*codes(report)} == {
        "duplicate_rows",
        "placeholder_values",
        "numbers_as_text",
        "split_contamination",
    }
    assert "In this frame, 9.1% of the rows (50) repeat" in str(report)
    assert codes(frame(good.clear()).imbalance.audit()) == ["empty"]


def test_rows_that_each_hold_one_of_several_amounts_are_equal_by_chance():
    table = DEPENDENT_COLUMNS["zero-heavy"](np.random.default_rng(0), 100_000)
    assert table.is_duplicated().filter(table.max_horizontal() > 0).mean() > 0.1
    assert "duplicate_rows" not in codes(table.imbalance.audit(ignore="placeholder_values"))


# With two columns, the estimate of chance takes a few rare pairs of rounded values for copies.
@pytest.mark.parametrize(("columns", "error"), [(4, 5), (2, 50)])
def test_the_figures_tell_copies_from_rows_that_are_equal_by_chance(columns, error):
    rng = np.random.default_rng(0)
    is_common = pl.Series(rng.random(4000) < 0.5)
    good = with_noise(labelled(a=4000), columns=columns).drop("y")
    good = good.select(pl.when(is_common).then(pl.all().round()).otherwise(pl.all()))
    table = pl.concat([good, good.filter(~is_common).head(120)])
    [finding] = [f for f in table.imbalance.audit().findings if f.code == "duplicate_rows"]
    repeats = table.height - table.n_unique()
    assert table.filter(finding.rows).height == repeats
    assert f"of the rows ({repeats:,}) repeat another row" in finding.message
    assert finding.evidence["count_beyond_chance"] == pytest.approx(120, abs=error)
    assert f"About {finding.evidence['count_beyond_chance']} of them" in finding.message


def test_customers_who_face_the_same_prices_are_not_duplicates():
    prices = np.random.default_rng(0).normal(size=(100, 3))
    table = pl.DataFrame(np.tile(prices, (10, 1))).hstack(labelled(a=800, b=200))
    table = table.with_columns(customer_id=pl.int_range(pl.len()) // 10)
    assert not BOTH & {*codes(table.imbalance.audit("y"))}
    assert found(pl.concat([table, table.head(200)]), "duplicate_rows")


@pytest.mark.parametrize("name", ["amount", "word"])
def test_the_possible_copies_of_some_rows_include_nulls_and_other_spellings(name):
    frame = pl.DataFrame(
        {
            "flag": [True] * 6,
            "amount": [0.0, -0.0, None, float("nan"), 2.0, 3.0],
            "word": ["a", " A", None, None, "b", "c"],
        }
    )
    found = possible_copies(frame, frame[[0, 2]], ["flag", name]).collect()
    assert found.equals(frame.head(4))


def test_a_copy_outside_a_sample_of_distinct_rows_is_not_ruled_out():
    rows = pl.select(x=pl.int_range(1000).sin(), z=pl.lit(1))
    sample = rows.head(100)
    for extra, expected in ((rows[500], False), (rows[5], True)):
        frame = pl.concat([rows, extra]).lazy()
        assert _may_have_other_copies(frame, sample, ["z", "x"]) == expected
