"""What it takes to reach a finding or a verdict: enough rows, a large effect, separate groups."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import imbalance_plugin as imb
from imbalance_plugin.stats.shares import Share, ratio_interval
from tests.audit.cases import cells, found, labelled, with_noise


def test_intervals_of_ratios_against_scipy():
    ours, theirs = Share(300, 10_000), Share(500, 40_000)
    rates = stats.contingency.relative_risk(300, 10_000, 500, 40_000)
    odds = stats.contingency.odds_ratio([[300, 9700], [500, 39_500]], kind="sample")
    for of_odds, oracle in ((False, rates), (True, odds)):
        interval = ratio_interval(ours, theirs, of_odds=of_odds)
        assert interval == pytest.approx(list(oracle.confidence_interval(0.99)), rel=0.003)


@pytest.mark.parametrize("segments", [None, "shop"])
@pytest.mark.parametrize(("rows", "verdict"), [(20, "undetermined"), (2000, "consistent")])
def test_a_few_equal_rows_do_not_prove_consistency(segments, rows, verdict):
    table = cells("shop", dict.fromkeys("ab", (rows, rows)))
    report = table.imbalance.audit("y", segments=segments, reference=table.drop("y"))
    assert report.sampling_bias == verdict


@pytest.mark.parametrize(("rare", "fires"), [(1450, False), (1550, True)])
def test_significant_drift_must_pass_its_floor(rare, fires):
    table = cells("day", {1: (1000, 4000), 2: (rare, 5000 - rare)})
    assert bool(found(table, "label_drift", time="day")) == fires


def test_a_slight_lean_in_row_order_is_no_finding():
    table = pl.concat([labelled(a=2000, b=400), labelled(a=2000, b=200)])
    assert not found(table, "sorted_by_label")
    assert found(table, "sorted_by_label", floors={"sorted_by_label": 0.1})


def test_a_few_groups_make_neither_a_shift_nor_a_leak():
    people = with_noise(labelled(a=14, b=6), columns=1).with_row_index("customer")
    table = people[np.arange(20).repeat(100)]
    reference = with_noise(labelled(a=3000), columns=1).select(pl.col("x0") + 0.35)
    rows = table.with_columns(card_id="customer")
    for code in ("covariate_shift", "target_proxy", "identifier_leak"):
        assert not found(rows, code, reference=reference, group="customer")
    for code in ("target_proxy", "identifier_leak"):
        assert not found(rows, code)


def test_a_proxy_in_ten_rows_may_be_luck():
    table = labelled(a=5, b=5).with_columns(refund=pl.col("y") == "b")
    assert not found(table, "target_proxy")
    assert found(pl.concat([table] * 4), "target_proxy")


def test_each_kind_of_minority_row():
    # Six together are safe, three together borderline, two together rare, and one an outlier.
    places = [
        start + i / 100 for start, n in {-50: 6, 20: 3, 50: 2, 80: 1}.items() for i in range(n)
    ]
    # A row whose one friend has more company is borderline, not rare. So is that friend.
    places += [111.1, 112.55, 114.0]
    table = pl.DataFrame({"x": [*places, *np.arange(150) + 0.25], "y": [1] * 15 + [0] * 150})
    [finding] = found(table, "minority_overlap")
    kinds = [finding.evidence[kind] * 15 for kind in ("safe", "borderline", "rare", "outlier")]
    assert kinds == pytest.approx([6, 6, 2, 1])


def test_a_check_in_fail_on_that_cannot_run_fails_the_gate():
    table = labelled(a=100, b=100).with_columns(day=1)
    with pytest.raises(imb.CheckError, match="spans 1 period"):
        table.imbalance.check("y", time="day", fail_on="label_drift")
