"""The checks that read only the target."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy import stats

import imbalance_plugin as imb
from tests.audit.cases import codes, found, labelled


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (pl.Series([], dtype=pl.String), "empty"),
        ([None, None], "empty"),
        ([float("nan")] * 3, "empty"),
        (pl.Series(["a"] * 60, dtype=pl.Enum(["a", "b"])), "single_class"),
        ([0.5, 1.0, 1.0], "target_not_categorical"),
        (range(300), "target_not_categorical"),
    ],
)
def test_an_unusable_target_is_one_error(frame, labels, code):
    table = pl.DataFrame({"y": labels}).with_columns(x=pl.int_range(pl.len()) / 7)
    report = frame(table).imbalance.audit("y", segments="x", time="x")
    assert [(each.code, each.severity) for each in report.findings] == [(code, "error")]
    assert "class_imbalance" in report.skipped
    assert code in str(report)
    assert code in report.to_html()
    with pytest.raises(imb.CheckError, match=code):
        frame(table).imbalance.check("y", max_ratio=10).lazy().collect()


@pytest.mark.parametrize(
    ("small", "options", "severity"),
    [
        (601, {}, None),
        (600, {}, "info"),
        (226, {}, "info"),
        (225, {}, "warning"),
        (100, {"max_ratio": 9}, "info"),
        (100, {"max_ratio": 8.9}, "error"),
        (700, {"max_ratio": 1.2}, "error"),
        (100, {"expected": {"b": 0.11}}, "info"),
        (100, {"expected": {"a": 0.5, "b": 0.5}}, "warning"),
        (100, {"expected": {"b": 0.1}, "max_ratio": 5}, "error"),
    ],
)
def test_severity_of_imbalance(small, options, severity):
    findings = found(labelled(a=900, b=small), "class_imbalance", **options)
    assert [each.severity for each in findings] == ([severity] if severity else [])


def test_imbalance_states_the_accuracy_of_guessing():
    [finding] = found(labelled(a=9980, b=20), "class_imbalance")
    assert "Always guessing 'a' is 99.8% accurate" in finding.message
    assert finding.evidence["ratio"] == 499


def test_small_classes():
    table = labelled(a=200, b=50, c=49, d=10)

    def told(**options):
        findings = found(table, "too_few_minority", **options)
        return [(each.severity, each.evidence["labels"]) for each in findings]

    assert told() == [("warning", ["d", "c"])]
    assert told(min_count=49) == [("error", ["d"]), ("warning", ["c"])]
    assert told(min_count=51) == [("error", ["d", "c", "b"])]


def test_null_labels_and_variants_have_remedies_that_work():
    table = pl.DataFrame({"y": ["fraud"] * 3 + ["Fraud", "fraud ", "ok", None]})
    [nulls], [variants] = found(table, "null_labels"), found(table, "label_variants")
    assert nulls.evidence["count"] == 1
    merge = eval(variants.remedy.partition("them: ")[2].rstrip("."))
    assert table.select(merge)["y"].to_list() == ["fraud"] * 5 + ["ok", None]


def test_classes_must_all_occur_and_no_other():
    table = labelled(a=100, b=100)
    [missing] = found(table, "missing_class", classes=["a", "c"])
    [stray] = found(table, "unexpected_class", classes=["a", "c"], expected={"a": 0.9, "c": 0.1})
    assert (missing.severity, missing.evidence["labels"]) == ("error", ["c"])
    assert (stray.severity, stray.evidence["labels"]) == ("error", ["b"])


@pytest.mark.parametrize(("share", "missing"), [(0.002, False), (0.1, True)])
def test_an_absent_class_is_missing_unless_chance_explains_it(share, missing):
    table = labelled(a=100, b=100)
    reference = labelled(a=2000, b=2000, c=round(4000 * share))
    for options in ({"expected": {"c": share}}, {"reference": reference}):
        assert bool(found(table, "missing_class", **options)) == missing


def test_chance_does_not_explain_a_misspelt_label():
    table = labelled(ok=198, fraud=2)
    [finding] = found(table, "missing_class", expected={"Fraud": 0.005})
    assert (finding.severity, finding.bias) == ("error", False)


def test_shares_that_leave_a_remainder_allow_other_labels():
    table = labelled(a=980, b=10, c=10)
    assert not found(table, "unexpected_class", expected={"a": 0.98, "b": 0.01})
    assert found(table, "unexpected_class", expected={"a": 0.66, "b": 0.33})
    assert found(table, "unexpected_class", reference=labelled(a=98, b=2))


def test_prevalence_against_scipy(frame):
    table = frame(labelled(a=9900, b=100))
    [finding] = found(table, "prevalence_mismatch", expected={"a": 0.995, "b": 0.005})
    oracle = stats.binomtest(100, 10_000, 0.005)
    assert finding.p_value == pytest.approx(2 * stats.binom.sf(99, 10_000, 0.005), abs=0)
    assert finding.evidence["share_interval"] == pytest.approx(oracle.proportion_ci(0.99, "wilson"))
    assert finding.evidence["odds_ratio"] == pytest.approx((1 / 99) / (1 / 199))

    [finding] = found(table, "prevalence_mismatch", reference=labelled(a=4985, b=15).to_arrow())
    oracle = stats.fisher_exact([[100, 9900], [15, 4985]], alternative="greater")
    assert finding.p_value == pytest.approx(2 * oracle.pvalue, abs=0)


@pytest.mark.parametrize(
    ("rare", "common", "options", "verdict"),
    [
        (10_000, 90_000, {}, "undetermined"),
        (10_000, 90_000, {"expected": {"b": 0.1}}, "consistent"),
        (11_000, 89_000, {"expected": {"b": 0.1}}, "consistent"),  # Significant, but small.
        (12_100, 87_900, {"expected": {"b": 0.1}}, "undetermined"),  # Across the floor.
        (13_000, 87_000, {"expected": {"b": 0.1}}, "differs"),
        (15, 85, {"expected": {"b": 0.1}}, "undetermined"),  # Large, but not significant.
        (0, 1000, {"expected": {"b": 0.1}}, "differs"),
        (
            11_000,
            89_000,
            {"expected": {"b": 0.1}, "floors": {"prevalence_mismatch": 1.05}},
            "differs",
        ),
    ],
)
def test_the_verdict_needs_a_test_and_an_effect(rare, common, options, verdict):
    assert labelled(a=common, b=rare).imbalance.audit("y", **options).sampling_bias == verdict


def test_rows_of_one_group_are_not_independent_evidence():
    people = labelled(a=85, b=15).with_row_index("customer")
    table = people[np.arange(100).repeat(50)]
    options = {"expected": {"b": 0.1}}
    assert {"prevalence_mismatch", "sorted_by_label"} <= {
        *codes(table.imbalance.audit("y", group=False, **options))
    }
    assert not found(table, "prevalence_mismatch", **options)
    assert not found(table, "prevalence_mismatch", group="customer", **options)
    assert not found(table, "sorted_by_label", group="customer")
    assert found(table.sort("y"), "sorted_by_label", group="customer")

    # Groups whose rows have nothing in common cost little.
    mixed = table.with_columns(pl.col("customer").shuffle(0))
    assert found(mixed, "prevalence_mismatch", group="customer", **options)


def test_a_row_without_a_group_stands_alone(frame):
    table = labelled(a=850, b=150).with_columns(customer=pl.lit(None, pl.String))
    options = {"expected": {"b": 0.1}}
    [alone] = found(frame(table), "prevalence_mismatch", group="customer", **options)
    assert [alone] == found(table, "prevalence_mismatch", **options)


def test_row_order(frame):
    table = labelled(a=1900, b=100)
    assert not found(frame(table), "sorted_by_label")
    assert not found(frame(pl.DataFrame({"y": [0, 1] * 500})), "sorted_by_label")

    in_files = pl.concat([part.sort("y") for part in table.iter_slices(200)], rechunk=False)
    [finding] = found(frame(in_files), "sorted_by_label")
    assert finding.evidence["runs"] == 10

    early = pl.concat([labelled(a=400, b=100), labelled(a=1500)])["y"]
    [finding] = found(frame(early.extend_constant(None, 9).to_frame()), "sorted_by_label")
    places = np.arange(len(early))
    u = stats.mannwhitneyu(places[early == "b"], places[early == "a"]).statistic
    assert finding.evidence["rank_correlation"] == pytest.approx(2 * u / (100 * 1900) - 1)


def test_unlabelled_rows_neither_make_an_order_nor_hide_one():
    table = labelled(a=900, b=100)["y"].extend_constant(None, 5000).to_frame()
    assert not found(table, "sorted_by_label")
    gaps = pl.DataFrame({"y": ["a", None] * 450 + ["b", None] * 100 + ["a", None] * 450})
    assert found(gaps, "sorted_by_label")[0].evidence["runs"] == 1


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([False, True], pl.Boolean),
        ([7, -1], pl.Int8),
        ([1.0, 0.0], pl.Float32),
        (["z", "a"], pl.Categorical),
        (["z", "a"], pl.Enum(["z", "unused", "a"])),
        ([date(2025, 1, 2), date(2025, 1, 1)], pl.Date),
    ],
)
def test_every_kind_of_label(frame, labels, dtype):
    is_rare = labelled(a=900, b=100)["y"] == "b"
    y = pl.Series([labels[rare] for rare in is_rare], dtype=dtype)
    table = pl.DataFrame({"y": y, "x": pl.Series([1.0, None]).gather(is_rare.cast(int))})
    report = frame(table).imbalance.audit("y", classes=labels, expected={labels[1]: 0.02})
    assert report.classes == {labels[0]: 900, labels[1]: 100}
    by_code = {finding.code: finding.evidence for finding in report.findings}
    assert by_code["prevalence_mismatch"]["label"] == labels[1]
    assert by_code["label_dependent_missingness"]["label"] == labels[1]
    assert by_code["label_dependent_missingness"]["null_rate"] == 1
    assert "missing_class" not in by_code
