"""A gate with no history stops on gross changes, and warns of lesser ones."""

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from tests.audit.nights import gate, reloaded, stored, told
from tests.audit.references import draw, x

row = pl.int_range(pl.len())


@pytest.mark.parametrize("change", [x * 100, x / 100, pl.lit(None, pl.Float64), pl.lit(50.0)])
def test_a_gross_change_of_a_column_is_an_error(given, change):
    report = gate(draw(1, 2000).with_columns(x=change), given(draw(0, 2000)))
    assert told(report) == [("error", "covariate_shift", "x")]


def test_a_column_that_is_ignored_is_not_reported_for_its_classes_either():
    rows, reference = classes(1).with_columns(pl.col("a") * 100), stored(classes(0))
    assert told(gate(rows, reference, ignore="covariate_shift:a")) == []


def test_lesser_drift_is_a_warning_that_points_to_time(given):
    report = gate(draw(1, 2000).with_columns(x + 5), given(draw(0, 2000)))
    assert told(report) == [("warning", "covariate_shift", "x")]
    assert "time=" in report.findings[0].remedy


def test_stray_labels_and_a_rate_that_is_off_fivefold_are_errors():
    rows = pl.DataFrame({"y": ["a", "b", "c"] * 300})
    with pytest.raises(imb.CheckError, match="unexpected_class"):
        rows.imbalance.check("y", classes=["a", "b"])
    rows = pl.DataFrame({"y": [True, True, False, False, False] * 200})
    with pytest.raises(imb.CheckError, match="prevalence_mismatch"):
        rows.imbalance.check("y", expected={True: 0.01})
    with pytest.warns(imb.SamplingBiasWarning):
        rows.imbalance.check("y", expected={True: 0.2})


def classes(seed, rate=0.02, shift=0.0, rows=20_000):
    """Two features go together only through the class, and two others in any case."""
    rng = np.random.default_rng(seed)
    y, (a, b, c, noise) = rng.random(rows) < rate, rng.normal(size=(4, rows))
    columns = {"a": a + (3 + shift) * y, "b": b + 2 * y, "c": c, "d": 0.8 * c + 0.6 * noise}
    return pl.DataFrame({**columns, "y": y})


@pytest.mark.parametrize("shift", [-2, 0.5])
def test_a_feature_that_moves_within_a_rare_class_is_found(given, shift):
    report = gate(classes(1, shift=shift), given(classes(0)))
    assert told(report) == [("warning", "class_shift", "a")]
    assert report.findings[0].evidence["standardized_difference"] == pytest.approx(shift, abs=0.25)
    assert report.sampling_bias == "differs"


@pytest.mark.parametrize(("change", "now"), [(-pl.col("d"), -0.8), (pl.col("d").shuffle(0), 0)])
def test_a_pair_that_no_longer_goes_together_is_named(given, change, now):
    report = gate(classes(1).with_columns(change), given(classes(0)))
    assert [code for _, code, _ in told(report)] == ["dependence_shift"]
    evidence = report.findings[0].evidence
    assert evidence["columns"] == ["c", "d"]
    assert [evidence["reference"], evidence["correlation"]] == pytest.approx([0.8, now], abs=0.06)


def test_a_pair_is_not_judged_on_the_few_rows_that_have_both_values(given):
    # Each column is known in half of the rows, and both in only three, where they run opposite.
    apart = classes(1).with_columns(
        c=pl.when(row < 3).then(row - 1.0).when(row % 2 == 0).then("c"),
        d=pl.when(row < 3).then(1.0 - row).when(row % 2 == 1).then("d"),
    )
    report = gate(apart, given(classes(0)))
    assert "dependence_shift" not in {each.code for each in report.findings}


def test_labels_that_are_joined_to_the_wrong_rows_are_named(given):
    report = gate(classes(1).with_columns(pl.col("y").shuffle(0)), given(classes(0)))
    assert told(report) == [("warning", "dependence_shift", "y")]


@pytest.mark.parametrize(("before", "now"), [(0.25, 0.02), (0.02, 0.6)])
def test_other_class_shares_alone_break_no_relation(before, now):
    report = gate(classes(1, now), stored(classes(0, before)))
    assert not {"class_shift", "dependence_shift"} & {each.code for each in report.findings}


def test_an_empty_cell_of_two_segments_is_found_though_the_margins_agree(given):
    full = draw(0, 4000).with_columns(sex=row % 2, age=row // 2 % 2)
    segments = ["sex", "age"]
    report = gate(full.with_columns(age="sex"), given(full, segments=segments), segments=segments)
    absent = [
        each.evidence["segment"]
        for each in report.findings
        if each.code == "segment_coverage" and not each.evidence["count"]
    ]
    assert sorted(absent) == [[0, 1], [1, 0]]


def test_a_rare_flag_that_vanishes_is_found(given):
    reference = given(draw(0, 50_000).with_columns(flag=row < 208))
    report = gate(draw(1, 50_000).with_columns(flag=False), reference)
    assert told(report) == [("warning", "covariate_shift", "flag")]
    assert told(gate(draw(1, 50_000).with_columns(flag=row % 270 == 0), reference)) == []


def orders(seed):
    return draw(seed, 2000).with_columns(order_id=row + seed * 10**4, on=pl.date(2024, 1 + seed, 1))


@pytest.mark.parametrize(
    ("rows", "code", "column"),
    [
        (orders(1).with_columns(order_id=None), "broken_key", "order_id"),
        (orders(1).with_columns(order_id=pl.when(row % 3 > 0).then(row)), "broken_key", "order_id"),
        (orders(1).with_columns(order_id=row // 2), "broken_key", "order_id"),
        (orders(1).drop("order_id"), "schema_mismatch", "order_id"),
        (orders(1).drop("on"), "schema_mismatch", "on"),
        (orders(1).drop("shop"), "schema_mismatch", "shop"),
    ],
)
def test_ids_dates_and_columns_that_are_no_features_are_guarded(given, rows, code, column):
    reference = given(orders(0), features="x")
    assert told(gate(rows, reference, features="x")) == [("error", code, column)]


def test_ids_that_repeated_before_may_repeat(given):
    past, tonight = (orders(seed).with_columns(order_id=row // 2) for seed in (0, 1))
    assert told(gate(tonight, given(past))) == []


@pytest.mark.parametrize(
    "odd_day",
    [
        draw(2, 5).with_columns(x.round().cast(pl.Int64)),
        draw(2, 5).with_columns(x=row),
        draw(2, 500).with_columns(x=pl.when(row > 0).then(x).otherwise(float("inf"))),
    ],
)
def test_an_odd_day_in_a_sum_leaves_its_column_guarded(odd_day):
    month = reloaded(stored(draw(0, 5000)) + stored(odd_day))
    assert told(gate(draw(1, 2000), month)) == []
    assert told(gate(draw(1, 2000).with_columns(x * 100), month)) == [
        ("error", "covariate_shift", "x")
    ]


def test_an_infinite_entry_leaves_an_embedding_guarded():
    vectors = np.random.default_rng(0).normal(size=(3, 1000, 4))
    vectors[1, 0, 0] = np.inf
    month, odd_day, tonight = (pl.DataFrame({"v": each}) for each in vectors)
    both = reloaded(stored(month) + stored(odd_day))
    assert told(gate(tonight, both)) == []
    assert told(gate(pl.DataFrame({"v": vectors[2] * 100}), both))[0][2] == "v"


@pytest.mark.parametrize("form", ["%F", "%Y%m%d", "%s"])
def test_the_next_month_is_no_shift_however_its_dates_are_kept(given, form):
    def month(number):
        dates = pl.datetime(2024, number, 1 + row % 28).dt.to_string(form)
        kept = dates if form == "%F" else dates.cast(pl.Int64)
        return draw(number, 2000).with_columns(order_date=kept)

    assert told(gate(month(2), given(month(1)))) == []
    weighted = month(2).imbalance.with_weights("y", reference=given(month(1)))
    assert weighted["sample_weight"].std() < 0.25


def test_a_column_with_no_value_has_no_type(given):
    past = draw(0, 2000).with_columns(refund=pl.when(row % 400 == 0).then(x))
    tonight = pl.read_csv(draw(1, 200).with_columns(refund=None).write_csv().encode())
    assert tonight.schema["refund"] == pl.String
    assert told(gate(tonight, given(past))) == []


def test_the_last_bits_of_a_float_are_no_shift(given):
    tenths = np.arange(6000) % 12
    past, tonight = (pl.DataFrame({"x": each}) for each in (tenths / 10, tenths * 0.1))
    assert not past.equals(tonight)
    assert gate(tonight, given(past)).sampling_bias == "consistent"


def test_neighbors_past_the_precision_of_floats_stay_apart(given):
    past, tonight = (pl.DataFrame({"x": 2**60 + np.arange(3000) % 3 + more}) for more in (0, 3))
    assert gate(tonight, given(past)).sampling_bias == "differs"
    assert tonight.imbalance.differences(given(past))["distance"].item() == pytest.approx(1)
    assert gate(past, given(past)).sampling_bias == "consistent"


def test_what_the_baseline_had_too_is_no_warning(given):
    def table(seed):
        return draw(seed, 2000).with_columns(size=(x * 100).round(2).cast(pl.String))

    options = {"features": ["size", "items"]}
    assert ("warning", "numbers_as_text", "size") in told(table(1).imbalance.audit("y", **options))
    assert told(gate(table(1), given(table(0), **options), **options)) == []


def test_a_comparison_that_cannot_run_fails_the_gate(given):
    with pytest.raises(imb.CheckError, match="could not run"):
        draw(1, 500).imbalance.check("y", reference=given(draw(0, 500).clear()))


def customers(seed, count=200):
    """Ten alike rows of each customer, with one label."""
    rng = np.random.default_rng(seed)
    people = {
        "customer_id": seed * 1000 + np.arange(count),
        "region": rng.choice(list("abcd"), count),
        "income": rng.normal(size=count),
        "y": rng.random(count) < 0.3,
    }
    rows = pl.DataFrame({name: each.repeat(10) for name, each in people.items()})
    return rows.with_columns(pl.col("income") + rng.normal(0, 0.1, rows.height))


def test_two_samples_of_customers_do_not_differ_unless_the_tie_is_declined():
    def verdicts(seeds, **options):
        return [
            gate(customers(seed), stored(customers(seed + 50), **options), **options).sampling_bias
            for seed in range(seeds)
        ]

    assert verdicts(8).count("differs") == 0
    assert verdicts(3, group=False).count("differs") >= 2
    richer = customers(1).with_columns(pl.col("income") + 1)
    assert told(gate(richer, stored(customers(0)))) == [("warning", "covariate_shift", "income")]


def test_a_tie_that_was_found_never_keeps_a_check_from_running(given):
    rng = np.random.default_rng(0)
    days = np.arange(3000) // 100
    past = draw(0, 3000).with_columns(
        on=pl.Series(days).cast(pl.Date), y=rng.random(3000) < rng.beta(1, 3, 30)[days]
    )
    tonight = draw(1, 500).with_columns(on=pl.lit(30).cast(pl.Date))
    assert told(gate(tonight, given(past))) == []
    report = gate(tonight.with_columns(x * 100), given(past))
    assert told(report) == [("error", "covariate_shift", "x")]
    one_customer = customers(1).with_columns(pl.col("income") * 100, customer_id=7)
    assert "covariate_shift" not in gate(one_customer, given(customers(0))).skipped


@pytest.mark.parametrize("options", [{"segments": "hour"}, {"kinds": {"hour": "category"}}])
def test_a_number_of_the_profile_may_be_read_as_a_category(options):
    def table(seed):
        rng = np.random.default_rng(seed)
        hour = rng.integers(24, size=20_000)
        columns = {"hour": hour, "load": hour + rng.normal(size=len(hour))}
        return pl.DataFrame(columns).with_columns(y=rng.random(len(hour)) < 0.05)

    baseline = table(0).imbalance.profile("y")

    def codes(rows):
        report = rows.imbalance.audit("y", reference=baseline, **options)
        return {finding.code for finding in report.findings if finding.bias}

    assert codes(table(1)) == set()
    assert codes(table(1).with_columns(pl.col("load").shuffle(0))) == {"dependence_shift"}
