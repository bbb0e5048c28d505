"""The checks of segments, periods and a reference."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

import imbalance_plugin as imb
from imbalance_plugin.stats.shares import Share, holm_cutoff, two_share_test
from tests.audit.cases import cells, found, labelled, with_noise


def test_holm_steps_down_and_stops_at_the_first_failure():
    assert holm_cutoff([0.5, 0.002, 0.003, 0.0049]) == 0.0049  # Bonferroni would stop at 0.002.
    assert holm_cutoff([0.002, 0.004, 0.0045, 0.005]) == 0.002
    assert holm_cutoff([0.006, 0.5]) < 0
    assert holm_cutoff([]) < 0


@pytest.mark.parametrize("table", [(9, 1, 2, 8), (0, 500, 30, 900), (5200, 94_800, 4900, 95_100)])
def test_two_shares_against_fisher(table):
    a, b, c, d = table
    tails = [stats.fisher_exact([[a, b], [c, d]], side).pvalue for side in ("less", "greater")]
    assert two_share_test(Share(a, a + b), Share(c, c + d)) == pytest.approx(2 * min(tails), 0.05)


def test_segment_coverage(frame):
    reference = cells("region", {"n": (40, 960), "s": (40, 960), "e": (8, 192), None: (8, 192)})
    table = cells("region", {"n": (44, 1056), "s": (40, 960), None: (16, 384)})
    table = table.with_columns(pl.col("region").cast(pl.Categorical))
    options = {"segments": "region", "reference": frame(reference.drop("y"))}
    absent, doubled = found(frame(table), "segment_coverage", **options)
    assert "'e' of 'region' is absent" in absent.message
    assert doubled.evidence["segment"] is None
    assert doubled.evidence["ratio"] == pytest.approx((400 / 2500) / (200 / 2400))


def test_a_segment_that_the_reference_lacks_is_skipped_aloud():
    table = cells("region", {"n": (100, 100), "s": (100, 100)})
    options = {"segments": "region", "reference": table.drop("region")}
    assert "lacks 'region'" in table.imbalance.audit("y", **options).skipped["segment_coverage"]
    with pytest.raises(imb.CheckError, match="'segment_coverage' could not run"):
        table.imbalance.check("y", **options)


def test_segment_label_rate(frame):
    table = cells("shop", {"a": (50, 950), "b": (50, 950), "c": (50, 950), "d": (30, 70)})
    [finding] = found(frame(table), "segment_label_rate", segments="shop")
    assert finding.severity == "info"
    evidence = [finding.evidence[key] for key in ("segment", "label", "rate", "rate_elsewhere")]
    assert evidence == ["d", "rare", 0.3, 0.05]


def test_many_tests_are_corrected_for():
    odd = {"odd": (13, 87)}
    few = cells("shop", {**odd, "rest": (1000, 19_000)})
    many = cells("shop", {**odd, **{str(shop): (5, 95) for shop in range(200)}})
    ignore = ["sorted_by_label", "duplicate_rows", "conflicting_labels", "target_proxy"]
    assert found(few, "segment_label_rate", segments="shop", ignore=ignore)
    assert not found(many, "segment_label_rate", segments="shop", ignore=ignore)


def test_one_group_cannot_make_a_segment_or_period_differ():
    table = cells("day", dict.fromkeys(range(5), (20, 380))).with_row_index("user")
    burst = pl.DataFrame({"user": [9999] * 60, "day": 4, "y": "rare"}, schema=table.schema)
    table = pl.concat([table, burst])
    for code in ("segment_label_rate", "label_drift"):
        assert found(table, code, segments="day", time="day")
        assert not found(table, code, segments="day", time="day", group="user")


def test_many_groups_are_counted_a_slice_at_a_time_with_the_same_result(frame, resize):
    people = cells("day", {0: (10, 290), 1: (10, 290), 2: (80, 220)}).sort("y")
    table = people.with_row_index("user")[np.arange(900).repeat(np.arange(900) % 4 + 1)]
    options = {"segments": "day", "time": "day", "group": "user", "test": table.head(500)}
    whole = table.imbalance.audit("y", **options).findings
    resize(shard_rows=800)
    sliced = frame(table).imbalance.audit("y", **options).findings
    assert {"label_drift", "sorted_by_label", "split_contamination"} <= {f.code for f in whole}
    assert [f.message for f in sliced] == [f.message for f in whole]
    for ours, theirs in zip(sliced, whole, strict=True):
        assert (ours.p_value or 0) == pytest.approx(theirs.p_value or 0, abs=0, rel=1e-6)


def test_drift_in_one_period_and_from_one_on(frame):
    def months(*rare):
        return frame(cells("day", {date(2025, m + 1, 9): (n, 500 - n) for m, n in enumerate(rare)}))

    monthly = {"time": "day", "every": "1mo"}
    assert not found(months(*[25] * 12), "label_drift", **monthly)
    [spike] = found(months(25, 25, 70, *[25] * 9), "label_drift", **monthly)
    assert (spike.evidence["start"], spike.evidence["periods"]) == (date(2025, 3, 1), 1)
    [step] = found(months(*[20] * 8, *[38] * 4), "label_drift", **monthly)
    assert "from 2025-09-01 on" in step.message
    assert step.evidence["ratio"] == pytest.approx(1.9)


@pytest.mark.parametrize(
    ("times", "every", "periods"),
    [
        ([date(2025, 1, 1) + timedelta(n) for n in range(365)], None, 12),
        ([date(2025, 1, 1) + timedelta(n) for n in range(365)], "1q", 4),
        ([datetime(2025, 1, 1, hour) for hour in range(24)], timedelta(hours=8), 3),
        ([date(1900, 1, 1), None, *(date(2025, 1, 1) + timedelta(n) for n in range(7))], None, 8),
        ([datetime(2025, 1, 1) + timedelta(minutes=n) for n in range(600)], None, 10),
        (pl.Series([datetime(2025, 3, n) for n in (28, 31)]).dt.replace_time_zone("CET"), None, 2),
        (range(2001, 2025), None, 5),
        (range(100), 25, 4),
        ([n / 100 for n in range(100)] + [float("nan"), float("inf")], None, 10),
    ],
)
def test_periods(times, every, periods):
    table = pl.DataFrame({"at": times}).join(pl.DataFrame({"y": [0, 0, 1]}), how="cross")
    [rates] = table.imbalance.audit("y", time="at", every=every).rates
    assert len(rates["levels"]) == periods


def test_too_many_periods_are_refused():
    table = labelled(a=1000, b=1000).with_row_index("at")
    with pytest.raises(imb.CheckError, match="2,000 periods"):
        table.imbalance.check("y", time="at", every=1)


def test_covariate_shift(frame):
    def draw(seed, card=0.5, nulls=0.1):
        rng = np.random.default_rng(seed)
        return with_noise(labelled(a=3000, b=3000), seed=seed).with_columns(
            kind=np.where(rng.random(6000) < card, "card", "cash"),
            age=np.where(rng.random(6000) < nulls, np.nan, rng.normal(size=6000)),
            constant=0.1,
        )

    reference = draw(1).drop("y").with_columns(pl.col("x0").cast(pl.Float32))
    assert frame(draw(2)).imbalance.audit("y", reference=reference).sampling_bias == "consistent"

    table = draw(2, card=0.6, nulls=0.2).with_columns(pl.col("x0") + 0.3, pl.col("x1") + 0.05)
    shifts = {f.column: f.evidence for f in found(table, "covariate_shift", reference=reference)}
    assert list(shifts) == ["x0", "age", "kind"]  # By size: about 0.3, 0.28 and 0.2.
    ours, theirs = table["x0"], reference["x0"]
    oracle = (ours.mean() - theirs.mean()) / np.sqrt((ours.var() + theirs.var()) / 2)
    assert shifts["x0"]["standardized_difference"] == pytest.approx(oracle, 1e-4)
    assert shifts["age"]["value"] is None


def test_a_feature_of_another_type_leaves_the_verdict_open():
    table = with_noise(labelled(a=3000, b=3000))
    report = table.imbalance.audit("y", reference=table.cast({"x0": pl.String}))
    assert report.sampling_bias == "undetermined"
    assert "'x0'" in report.notes["covariate_shift"][0]
