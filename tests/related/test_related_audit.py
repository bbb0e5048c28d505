"""The audit reports related rows, and judges a split that someone else made."""

import numpy as np
import polars as pl
import pytest

from tests.audit.cases import found
from tests.related.tables import customers, days, independent, on_both_sides, texts
from tests.tables import warned

ROW = pl.int_range(pl.len())


def contamination(train, test, **options):
    return [each.column for each in found(train, "split_contamination", test=test, **options)]


def halves(rows):
    return rows.head(-rows.height // 5), rows.tail(rows.height // 5)


def test_a_tie_is_reported_with_a_remedy_that_works(frame):
    rows = customers()
    report = frame(rows).imbalance.audit("y")
    [finding] = [each for each in report.findings if each.code == "related_rows"]
    assert finding.column == "customer_id"
    assert not any(".drop(" in each.remedy for each in report.findings)
    assert ".imbalance.split('y')" in finding.remedy
    with warned("related_rows"):
        train, test = rows.imbalance.split("y", seed=0)
    assert on_both_sides((train, test), "customer_id") == 0
    assert contamination(train, test) == []
    for group in ("customer_id", False):
        assert not found(rows, "related_rows", group=group)


def test_repeated_texts_are_duplicates_and_no_proxy():
    report = pl.concat([texts()] * 3).sample(fraction=1, shuffle=True, seed=0).imbalance.audit("y")
    assert {each.code for each in report.findings if each.severity != "info"} == {"duplicate_rows"}


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_test_texts_in_a_train_that_repeats_itself(dtype):
    train = pl.concat([texts()] * 3)
    test = pl.concat([texts().head(450), texts(50, seed=1)]).cast({"text": dtype})
    assert None in contamination(train, test)
    assert contamination(train, texts(500, seed=1).cast({"text": dtype})) == []


def test_copies_are_found_across_float_widths():
    train = independent()
    test = pl.concat([train.head(100), independent(400, seed=1)]).cast({"x0": pl.Float32})
    assert contamination(train, test) == [None]


@pytest.mark.parametrize(("rows", "column"), [(customers(), "customer_id"), (days(), "day")])
def test_a_tie_on_both_sides(frame, rows, column):
    train, test = halves(rows)
    assert contamination(frame(train), frame(test)) == [column]
    assert contamination(train, test.drop("y")) == [column]
    assert contamination(*halves(rows.sort(column))) == []


def test_customers_may_return_after_a_cut_by_time():
    assert contamination(*halves(customers().with_columns(day=(ROW // 10).cast(pl.Date)))) == []


def test_only_the_rare_class_repeats_its_ids():
    rows = independent(4000, rate=0.05).with_columns(
        patient_id=pl.when("y").then(ROW.hash() % 40).otherwise(ROW + 100).cast(pl.Int64)
    )
    assert set(contamination(*halves(rows))) == {"patient_id"}


def test_with_time_the_test_rows_must_be_later():
    rows = independent().with_columns(day=(ROW // 20).cast(pl.Date))
    assert contamination(*halves(rows), time="day") == []
    assert contamination(*halves(rows.reverse()), time="day") == ["day"]


def test_each_file_may_number_its_rows_anew():
    assert contamination(*(part.with_row_index("id") for part in halves(independent()))) == []


def test_a_small_class_is_counted_in_groups(frame):
    rows = customers(200, 6, rate=0.04)
    [finding] = found(frame(rows), "too_few_minority", group="customer_id")
    assert finding.evidence["counts"] == [8]
    assert "8 groups" in finding.message
    alone = rows.with_columns(pl.when(~pl.col("y")).then("customer_id"))
    assert found(alone, "too_few_minority", group="customer_id", min_count=60)[0].evidence[
        "counts"
    ] == [48]


def test_a_remedy_drops_the_column_that_it_names():
    rows = independent().with_columns(pl.col("y").alias("^x.*$"))
    [finding] = found(rows, "target_proxy")
    code = finding.remedy[finding.remedy.index(".drop") : -1]
    assert eval(f"rows{code}", {"rows": rows, "pl": pl}).columns == ["x0", "x1", "x2", "y"]


def test_idle_ids_are_no_finding():
    ids = np.random.default_rng(0).integers(300, size=2000)
    rows = independent().with_columns(user_id=ids)
    assert not found(rows, "related_rows")
    assert contamination(*halves(rows)) == []


@pytest.mark.parametrize("seed", range(6))
def test_people_with_the_same_attributes_do_not_contaminate_a_split(seed):
    rng = np.random.default_rng(seed)
    person = np.arange(300).repeat(24)
    rows = pl.DataFrame(
        {
            "id": person,
            "score": rng.normal(20, 9, 300).round()[person],
            "item": np.tile(np.arange(24), 300),
            "y": rng.random(len(person)) < rng.beta(1, 4, 300)[person],
        }
    )
    assert contamination(*rows.imbalance.split("y", group="id", seed=seed)) == []
