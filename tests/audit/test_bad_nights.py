"""Faults of a nightly table that a comparison of distributions alone would let pass."""

import warnings

import polars as pl
import pytest

import imbalance_plugin as imb
from tests.audit.references import ROWS, audit, draw, levels, x


def stops(table, reference, **options):
    """Return the columns on which a gate against shifted features fails."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", imb.ImbalanceWarning)
        try:
            table.imbalance.check("y", reference=reference, fail_on="covariate_shift", **options)
        except imb.CheckError as error:
            return {each.column for each in error.report.findings if each.severity != "info"}
    return set()


@pytest.mark.parametrize("wild", [float("inf"), float("-inf"), 1e12, -999])
def test_a_few_wild_values_stop_the_gate_and_one_does_not(given, wild):
    def with_wild(every):
        is_wild = pl.int_range(pl.len()) % every == 0
        return draw(1, 2000).with_columns(x=pl.when(is_wild).then(wild).otherwise(x))

    assert stops(with_wild(100), given(draw(0, 5000))) == {"x"}
    assert stops(with_wild(2000), given(draw(0, 5000))) == set()
    assert stops(with_wild(100), given(with_wild(100))) == set()


def test_a_feature_that_became_row_numbers_stops_the_gate(given):
    measured = draw(0, 2000).with_columns(x.round())
    numbered = draw(1, 2000).with_columns(x=pl.int_range(2000))
    assert stops(numbered, given(measured)) == {"x"}
    assert stops(numbered.with_columns(x + 5000), given(numbered.gather_every(7))) == set()


def test_a_gate_that_cannot_compare_does_not_pass(given):
    history = draw(0, 3000).with_columns(user=pl.int_range(3000) // 3)
    tonight = draw(1, 3000).with_columns(user=pl.int_range(3000) // 3)
    reference = given(history, group="user")
    assert stops(tonight, reference, group="user") == set()
    for broken, options in [(tonight.with_columns(user=0), {}), (tonight, {"features": []})]:
        with pytest.raises(imb.CheckError, match="'covariate_shift' could not run"):
            broken.imbalance.check(
                reference=reference, group="user", fail_on="covariate_shift", **options
            )


def test_naming_a_segment_leaves_it_guarded():
    profile = draw(0).imbalance.profile("y", segments="shop")
    assert stops(draw(1).with_columns(pl.col("shop").str.to_uppercase()), profile) == {"shop"}
    report = audit(draw(1).with_columns(pl.col("shop").str.to_uppercase()), profile)
    assert {(f.code, f.repeats) for f in report.findings} == {
        ("segment_coverage", None),
        ("covariate_shift", "segment_coverage"),
    }
    assert "covariate_shift" not in repr(report).partition("Sampling bias")[0]


def codes_of(report):
    return {finding.code for finding in report.findings}


@pytest.mark.filterwarnings("ignore:The profile holds many values")
@pytest.mark.parametrize(("count", "rows"), [(3000, ROWS), (8000, ROWS), (30_000, 100_000)])
def test_thousands_of_levels_that_all_change_are_far_apart(count, rows):
    reference = levels(0, count, rows).imbalance.profile()
    assert levels(1, count, rows, "b").imbalance.differences(reference)["distance"][0] > 0.9
    assert codes_of(audit(levels(1, count, rows, "b"), reference)) == {"covariate_shift"}
    assert not audit(levels(1, count, rows), reference).findings


def test_a_sum_of_days_is_like_their_rows():
    rows = pl.DataFrame({"city": [f"c{i % 50}" for i in range(1050)], "x": [0.1, 0.2, 0.35] * 350})
    small_day = rows[1000:].cast({"x": pl.Float32})
    both = rows[:1000].imbalance.profile() + small_day.imbalance.profile()
    for tonight in (rows, rows.cast({"x": pl.Float32})):
        found = tonight.imbalance.differences(imb.Profile.from_json(both.to_json()))
        assert found["distance", "uncovered"].to_numpy() == pytest.approx(0, abs=1e-9)


def test_any_table_of_class_counts_is_refused_as_a_reference():
    table = draw(0, 100)
    shares = table.imbalance.distribution("y").select("y", "share")
    for counts in (shares, table["y"].value_counts(), table.group_by("y").len()):
        for method in (table.imbalance.check, table.imbalance.with_weights):
            with pytest.raises(imb.ImbalanceError, match="looks like class counts"):
                method("y", reference=counts)


@pytest.mark.parametrize("form", ["{}-01-{:02}", "{}01{:02}"])
def test_later_dates_are_no_shift_however_they_are_kept(given, form):
    def days(year):
        dates = pl.Series([form.format(year, day) for day in range(1, 29)] * 20)
        return pl.DataFrame({"order_date": dates if "-" in form else dates.cast(pl.Int64)})

    assert not audit(days(2026).with_columns(n=1), given(days(2025).with_columns(n=1))).findings
    assert "covariate_shift" not in codes_of(audit(days(2026), given(days(2025))))


def test_an_imbalance_that_the_reference_has_too_is_no_warning(given):
    def with_share(seed, share):
        return draw(seed).with_columns(y=pl.int_range(ROWS) % round(1 / share) == 0)

    for share, severity in [(0.02, "info"), (0.1, "warning")]:
        report = with_share(1, 0.02).imbalance.audit("y", reference=given(with_share(0, share)))
        assert report.to_frame().filter(code="class_imbalance")["severity"].item() == severity
