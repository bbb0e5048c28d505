"""The gate against a reference, which is a frame or a Profile."""

import pickle
import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

import imbalance_plugin as imb
from imbalance_plugin.audit.gate import Gate
from imbalance_plugin.table.table import FrameTable
from tests.audit.cases import codes
from tests.audit.references import OF_REFERENCE, ROWS, audit, draw, levels, with_outlier, x
from tests.tables import InPieces, collect, warned


def test_a_like_table_is_consistent(given):
    report = audit(draw(1), given(draw(0)))
    assert (report.findings, report.sampling_bias, report.shifts) == ((), "consistent", ())


def test_a_frame_and_its_profile_give_the_same_findings():
    table = draw(1).with_columns(x * 1.2, pl.col("shop").replace("c", "a"), y=x > 50)
    by_frame = audit(table, draw(0).lazy(), segments="shop")
    by_profile = audit(table, draw(0).imbalance.profile("y", segments="shop"))
    assert by_frame.findings == by_profile.findings
    assert set(codes(by_profile)) >= OF_REFERENCE - {"schema_mismatch"}


@pytest.mark.parametrize(
    ("table", "reference"),
    [
        (with_outlier(draw(1).with_columns(x * 100)), draw(0)),
        (draw(1).with_columns(x * 100), with_outlier(draw(0))),
        (draw(1).with_columns(x * 2 - 50), draw(0)),
    ],
)
def test_neither_an_outlier_nor_an_equal_mean_hides_a_shift(given, table, reference):
    [finding] = audit(table, given(reference)).findings
    severity = "error" if table["x"].median() > 1000 else "warning"
    assert (finding.code, finding.column, finding.severity) == ("covariate_shift", "x", severity)
    oracle = stats.ks_2samp(table["x"], reference["x"], method="asymp").statistic
    assert finding.evidence["distance"] == pytest.approx(oracle, abs=0.003)
    assert finding.evidence["mean"] == pytest.approx(table["x"].mean())
    assert "standardized_difference" in finding.evidence


@pytest.mark.parametrize(("count", "rows"), [(400, 100_000), (400, 2000), (5000, 20_000)])
def test_many_levels_differ_if_none_is_shared_and_not_by_chance(given, count, rows):
    reference = given(levels(0, count, rows))
    verdict = audit(levels(1, count, rows, prefix="b"), reference).sampling_bias
    assert verdict == "differs"
    assert not audit(levels(1, count, rows), reference).findings


@pytest.mark.parametrize("skew", [0, 0.7, 1.2])
def test_levels_past_the_limit_raise_no_alarm_in_a_sum_of_profiles(skew):
    days = sum(levels(day, 4000, 5000, skew=skew).imbalance.profile() for day in range(6))
    report = audit(levels(9, 4000, 50_000, skew=skew), days)
    assert (report.findings, report.sampling_bias) == ((), "undetermined")


def test_the_floors():
    reference, wider = draw(0), draw(1).with_columns(x * 2 - 50)
    higher = draw(1).with_columns(x + 3)
    assert not audit(wider, reference, floors={"covariate_distance": 0.2}).findings
    assert audit(higher, reference, floors={"covariate_distance": 0.2}).findings
    # Each floor means one thing, whatever the other is.
    for distance in (0.05, 0.051, 0.2):
        floors = {"covariate_shift": 0.5, "covariate_distance": distance}
        assert bool(audit(higher, reference, floors=floors).findings) == (distance < 0.11)
    assert audit(higher, reference, floors={"covariate_shift": 0.5}).findings


def test_other_dtypes_that_mean_the_same_are_no_mismatch(given):
    def table(seed):
        since = pl.duration(milliseconds=x.round() * 1000)
        return draw(seed).with_columns(
            price=(x / 10).round() / 10, rate=0.1, flag=x > 50, since=since
        )

    dtypes = {"items": pl.Int32, "shop": pl.Categorical, "price": pl.Float32, "rate": pl.Float32}
    dtypes |= {"flag": pl.Int8, "since": pl.Duration("ms"), "x": pl.Decimal(10, 3), "y": pl.UInt8}
    assert audit(table(1).cast(dtypes), given(table(0))).sampling_bias == "consistent"
    assert audit(table(1), given(table(0).cast(dtypes))).sampling_bias == "consistent"


def test_ids_and_row_numbers_may_differ(given):
    def table(seed):
        number = pl.int_range(ROWS) + seed * ROWS
        text = pl.format("{}@example.org", number)
        return draw(seed).with_columns(
            UDI=number, order_id=number, policy_no=7 * number, email=text
        )

    report = audit(table(1), given(table(0)))
    assert report.sampling_bias == "consistent"
    assert "'UDI'" in report.notes["covariate_shift"][0]
    gone = audit(table(1).drop("order_id", "policy_no"), given(table(0))).findings
    assert [(each.code, each.column) for each in gone] == [
        ("schema_mismatch", "order_id"),
        ("schema_mismatch", "policy_no"),
    ]


def test_times_and_embeddings_are_compared(given):
    def table(seed, later=0):
        values = np.random.default_rng(seed).normal(later, size=(2000, 8))
        times = [datetime(2025, 1, 1) + timedelta(days=day) for day in values[:, 0]]
        return pl.DataFrame({"at": times, "vector": values})

    options = {"features": ["at", "vector"]}
    reference = given(table(0), **options)
    assert not audit(table(1), reference, **options).findings
    report = audit(table(1, later=1), reference, **options)
    assert {finding.column for finding in report.findings} == {"at", "vector"}
    assert "up to 2025-01-0" in report.to_html()


def test_the_output_of_distribution_is_no_reference():
    with pytest.raises(imb.ImbalanceError, match=r"profile.*expected="):
        draw(1).lazy().imbalance.check("y", reference=draw(0).imbalance.distribution("y"))


def test_a_profile_brings_its_groups():
    def customers(seed):
        return draw(seed, 40).with_row_index("customer")[np.arange(40).repeat(200)]

    reference = customers(0)
    assert audit(
        customers(1), reference.imbalance.profile("y", features="x", group=False), group=False
    ).findings
    grouped = reference.imbalance.profile("y", segments="shop", group="customer")
    for profile in (grouped, grouped + grouped):
        assert not audit(customers(1), profile).findings
    assert codes(audit(customers(1).with_columns(x + 30), grouped)) == ["covariate_shift"]


@pytest.mark.parametrize("frame", [pl.DataFrame.clone, pl.DataFrame.lazy])
def test_a_gate_without_a_target(frame):
    profile, unlabelled = draw(0).imbalance.profile("y", segments="shop"), draw(1).drop("y")
    reports = []
    gate = {"reference": profile, "on_report": reports.append}
    assert collect(frame(unlabelled).imbalance.check(**gate)).equals(unlabelled)
    with pytest.warns(imb.SamplingBiasWarning) as caught:
        collect(frame(unlabelled.with_columns(x + 5)).imbalance.check(**gate))
    with pytest.raises(imb.CheckError, match="'shop' of the reference is missing") as error:
        collect(frame(unlabelled.drop("shop")).imbalance.check(**gate))

    passed, shifted, failed = reports
    assert (passed.target, passed.rows, passed.classes) == (None, ROWS, {})
    assert passed.sampling_bias == "consistent"
    assert "Pass a target" in passed.skipped["class_imbalance"]
    assert pickle.loads(pickle.dumps(caught[0].message)).finding == shifted.findings[0]
    assert failed == error.value.report
    assert str(shifted).startswith("Audit: 20,000 rows;")
    with pytest.raises(imb.ImbalanceError, match="name the target"):
        unlabelled.imbalance.check(expected={True: 0.3})


def test_the_report_is_handed_over_before_a_warning_can_raise():
    reports = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(imb.SamplingBiasWarning):
            draw(1).imbalance.check("y", expected={True: 0.1}, on_report=reports.append)
    assert len(reports) == 1


def test_pieces_get_the_same_judgement():
    table, reports = draw(1).with_columns(x + 5, pl.col("shop").replace("c", "a")), []
    profile = draw(0).imbalance.profile("y", segments="shop")
    gate = Gate.of(table.schema, "y", fail_on=[], reference=profile, on_report=reports.append)
    with pytest.warns(imb.SamplingBiasWarning):
        gate.judge(FrameTable(table))
    with pytest.warns(imb.SamplingBiasWarning):
        gate.judge(InPieces(table.iter_slices(7000)))
    whole, pieces = ([f.message for f in each.findings if f.bias] for each in reports)
    assert whole == pieces


def test_the_bars_of_a_shifted_feature():
    table = draw(1).with_columns(x + 10, pl.col("shop").replace("c", "</script>"))
    report = audit(table, draw(0))
    bars = {chart["column"]: chart["bars"] for chart in report.shifts}
    first, edge = bars["x"][0], float(bars["x"][0]["name"].removeprefix("up to "))
    assert first["share"] == pytest.approx((table["x"] <= edge).mean(), abs=0.002)
    assert first["reference_share"] == pytest.approx((draw(0)["x"] <= edge).mean(), abs=0.002)
    for each in bars.values():
        assert sum(bar["share"] for bar in each) == pytest.approx(1)
    page = report.to_html()
    assert "&lt;/script&gt;" in page
    assert "</script>" not in page


class TooFewRows(imb.Check):
    needs_target = False

    def __init__(self, least=10):
        self.least = least

    def findings(self, subject):
        if subject.sample().rows.height < self.least:
            yield imb.Finding(message="Few.", remedy="Add.")


class OldCheck(imb.Check):
    needs = ("reference",)

    def findings(self, subject):
        rows = subject.options.reference.height, subject.options.profile.rows
        yield imb.Finding(message=f"{rows}", remedy="", severity="info")


class TestChecksOption:
    table = draw(0, 500)

    def test_an_object_runs_under_its_class_name(self):
        assert "too_few_rows" in codes(self.table.imbalance.audit(checks=[TooFewRows(501)]))
        with pytest.raises(imb.CheckError, match="too_few_rows"):
            self.table.imbalance.check(checks=[TooFewRows(501)], fail_on="too_few_rows")
        self.table.imbalance.check(checks=[TooFewRows(501)], ignore="too_few_rows")

    @pytest.mark.usefixtures("fresh_registry")
    def test_it_replaces_the_registered_check_of_its_class(self):
        class Plugin:
            @imb.hookimpl
            def imbalance_checks(self):
                return {"small": TooFewRows}

        imb.register(Plugin)
        self.table.imbalance.check()
        with warned("small"):
            self.table.imbalance.check(checks=[TooFewRows(501)])

    def test_a_check_that_needs_a_frame_is_skipped_without(self):
        options = {"checks": [OldCheck()], "reference": self.table}
        assert self.table.imbalance.audit("y", **options).findings[-1].message == "(500, 500)"
        assert "old_check" in codes(self.table.imbalance.audit(**options))
        options["reference"] = self.table.imbalance.profile("y")
        assert "not a Profile" in self.table.imbalance.audit("y", **options).skipped["old_check"]
        with warned("check_skipped"):
            self.table.imbalance.check("y", **options)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"checks": [TooFewRows]}, r"Write TooFewRows\(\)"),
            ({"checks": "empty"}, "Check objects"),
            ({"checks": [TooFewRows(), TooFewRows(5)]}, "taken"),
            ({"on_report": "report.json"}, "must be a function"),
            ({"reference": "baseline.json"}, "Profile.from_json"),
        ],
    )
    def test_bad_options(self, options, message):
        with pytest.raises(imb.ImbalanceError, match=message):
            self.table.lazy().imbalance.check("y", **options)
