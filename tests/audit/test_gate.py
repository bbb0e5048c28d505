"""``check`` as a step of a pipeline, and checks that plugins bring."""

import pickle
import warnings
from typing import ClassVar

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.audit.gate import Gate
from tests.audit.cases import codes, labelled, with_noise
from tests.tables import InPieces, collect, source, warned

TABLE = with_noise(labelled(a=900, b=100))
LEAKY = TABLE.with_columns(refund=pl.col("y") == "b")


def test_the_frame_passes_through_and_later_steps_do_not_reach_the_gate(frame):
    gated = frame(TABLE).imbalance.check("y", max_ratio=10)
    assert type(gated) is type(frame(TABLE))
    assert_frame_equal(collect(gated), TABLE)
    for step in (lambda q: q.filter(y="a"), lambda q: q.head(3), lambda q: q.select("x0")):
        assert_frame_equal(collect(step(gated)), step(TABLE))


@pytest.mark.parametrize(
    "step", [lambda q: q.select("x0"), lambda q: q.head(1), lambda q: q.select(pl.len())]
)
def test_no_later_step_lets_a_bad_table_by(step):
    with pytest.raises(imb.CheckError):
        step(TABLE.lazy().imbalance.check("y", max_ratio=2)).collect()


def test_the_gate_sees_the_frame_at_its_place_in_a_chain(frame):
    balanced = frame(TABLE).imbalance.undersample("y", seed=0).imbalance.check("y", max_ratio=1)
    assert collect(balanced).height == 200


def test_warnings_carry_a_code_a_category_and_the_callers_line(frame):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        collect(frame(TABLE).imbalance.check("y", expected={"b": 0.3}))
    assert [(each.message.code, each.category, each.filename) for each in caught] == [
        ("prevalence_mismatch", imb.SamplingBiasWarning, __file__),
        ("class_imbalance", imb.ImbalanceWarning, __file__),
    ]


def test_fail_on_adds_to_errors():
    for options in (
        {"fail_on": "warning"},
        {"fail_on": ["prevalence_mismatch"], "expected": {"b": 0.5}},
        {"fail_on": "class_imbalance", "max_ratio": 100},
        {"fail_on": ["null_labels"], "min_count": 101},
    ):
        with pytest.raises(imb.CheckError):
            TABLE.imbalance.check("y", **options)
    with warned("class_imbalance"):
        TABLE.imbalance.check("y", fail_on=["null_labels"])
    TABLE.imbalance.check("y", fail_on="warning", ignore="class_imbalance")


def test_columns_are_inspected_only_if_asked_for():
    LEAKY.imbalance.check("y", max_ratio=10)
    with warned("target_proxy"):
        LEAKY.imbalance.check("y", max_ratio=10, features=pl.selectors.all())
    with pytest.raises(imb.CheckError, match="refund"):
        LEAKY.imbalance.check("y", max_ratio=10, fail_on=["target_proxy"])


def test_a_lazy_gate_reads_nothing_at_the_call_and_once_more_at_each_collect():
    reads = []
    rows = source(lambda: reads.append(1) or TABLE, TABLE.schema, name="imbalance")
    query = rows.imbalance.check("y", classes=["a", "b"], expected={"b": 0.1}, group=False)
    assert not reads
    query.collect()
    assert len(reads) == 2


@pytest.mark.parametrize("sink", ["sink_parquet", "sink_csv", "sink_ipc"])
def test_a_failed_gate_leaves_the_last_output_intact(tmp_path, sink):
    extract, output = tmp_path / "in.parquet", tmp_path / "out"
    TABLE.write_parquet(extract)
    query = pl.scan_parquet(extract).imbalance.check("y", max_ratio=10).filter(pl.col("x0") > 0)
    getattr(query, sink)(output)
    published = output.read_bytes()

    TABLE.with_columns(y=pl.lit("a")).write_parquet(extract)
    query = pl.scan_parquet(extract).imbalance.check("y", max_ratio=10).filter(pl.col("x0") > 0)
    with pytest.raises(imb.CheckError, match="single_class"):
        getattr(query, sink)(output)
    assert output.read_bytes() == published


def test_one_query_judges_the_data_anew_at_each_collect():
    tables = [TABLE]
    query = source(lambda: tables[-1], TABLE.schema).imbalance.check("y", max_ratio=10)
    query.collect()
    tables.append(TABLE.filter(y="a"))
    with pytest.raises(imb.CheckError):
        query.collect()


def test_the_query_and_its_error_pickle():
    query = pickle.loads(pickle.dumps(TABLE.lazy().imbalance.check("y", max_ratio=2, time="x0")))
    with pytest.raises(imb.CheckError) as caught:
        query.collect()
    assert caught.value.__cause__ is None
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.report) == (str(caught.value), caught.value.report)
    assert codes(copy.report) == ["class_imbalance"]


def test_counts_made_elsewhere_get_the_same_judgement():
    table = labelled(a=900, b=30, B=5)["y"].extend_constant(None, 3).to_frame()
    options = {"expected": {"b": 0.2}, "min_count": 10}
    with pytest.raises(imb.CheckError) as local:
        table.imbalance.check("y", **options)
    with pytest.raises(imb.CheckError) as remote:
        Gate.of(table.schema, "y", fail_on="error", **options).judge(
            InPieces(table.iter_slices(400))
        )
    assert remote.value.report.findings == local.value.report.findings
    assert "sorted_by_label" in remote.value.report.skipped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fail_on": "warnings"}, "Did you mean 'warning'"),
        ({"fail_on": ["label_drift"]}, "never run. Pass time="),
        ({"fail_on": ["null_labels"], "ignore": ["null_labels"]}, "never run"),
        ({"ignore": ["class_imbalanse"]}, "Did you mean 'class_imbalance'"),
        ({"segments": "X0"}, "Did you mean 'x0'"),
        ({"expected": {"a": 90, "b": 10}}, "add up to 100"),
        ({"expected": {"a": -0.1}}, "0 or more"),
        ({"expected": {"a": float("nan")}}, "0 or more"),
        ({"expected": {1: 0.1}}, "is String"),
        ({"expected": 0.1}, "must be a dict"),
        ({"classes": "a"}, "list of labels"),
        ({"max_ratio": 0.1}, "1 or more"),
        ({"min_count": 2.5}, "whole number"),
        ({"floors": {"label_drift": 0.5}}, "1 or more"),
        ({"floors": {"label_drif": 2}}, "Did you mean 'label_drift'"),
        ({"every": "1d"}, "Pass time= too"),
        ({"time": "x0", "every": -1}, "a number above 0"),
        ({"time": "day", "every": "monthly"}, "such as '1d'"),
        ({"time": "day", "every": "0d"}, "such as '1d'"),
        ({"time": "flag"}, "must hold dates"),
        ({"reference": "file.parquet"}, "Polars frame or a PyArrow table"),
        ({"reference": pl.DataFrame({"y": [1]})}, "no value would match"),
        ({"reference": pl.DataFrame({"z": [1]})}, "no column in common"),
        ({"test": TABLE, "group": "word"}, "lacks the group column"),
    ],
)
def test_bad_options_are_refused_at_the_call(options, message):
    query = TABLE.lazy().with_columns(day=pl.date(2025, 1, 1), word=pl.lit("w"), flag=True)
    with pytest.raises(imb.ImbalanceError, match=message):
        query.imbalance.check("y", **options)


@pytest.mark.parametrize(
    ("dtype", "rare", "common"),
    [(pl.Int8, "1", "0"), (pl.Boolean, "true", "False"), (pl.Float64, "1", "0.0")],
)
def test_text_keys_from_a_file_name_labels_of_other_types(dtype, rare, common):
    table = TABLE.select((pl.col("y") == "b").cast(dtype))
    from_file = table.imbalance.audit("y", expected={rare: 0.02}, classes=[rare, common])
    evidence = from_file.findings[0].evidence
    assert (evidence["label"], evidence["count"], evidence["expected_share"]) == (1, 100, 0.02)
    assert codes(from_file) == ["prevalence_mismatch", "class_imbalance"]
    with pytest.raises(imb.ImbalanceError, match="twice"):
        table.imbalance.audit("y", expected={rare: 0.02, 1: 0.03})
    with pytest.raises(imb.ImbalanceError, match="'yes'"):
        table.imbalance.audit("y", expected={"yes": 0.02})


def register(findings, **traits):
    check = type("Custom", (imb.Check,), {"findings": findings, **traits})

    class Plugin:
        @imb.hookimpl
        def imbalance_checks(self):
            return {"custom": check}

    imb.register(Plugin)


@pytest.mark.usefixtures("fresh_registry")
class TestPlugins:
    quiet: ClassVar = {"max_ratio": 10}

    def test_a_check_runs_like_a_built_in(self):
        def findings(self, subject):
            if subject.counts["b"] < subject.options.floors["custom"]:
                yield imb.Finding(
                    message="Few.", remedy="Add.", evidence={"x": subject.frame["y"][:1]}
                )

        register(findings, floors={"custom": 200})
        assert "custom" in codes(TABLE.imbalance.audit("y"))
        with warned("custom"):
            TABLE.imbalance.check("y", **self.quiet)
        with pytest.raises(imb.CheckError, match="custom: Few"):
            TABLE.imbalance.check("y", fail_on="custom")
        TABLE.imbalance.check("y", ignore="custom", **self.quiet)
        TABLE.imbalance.check("y", floors={"custom": 100}, **self.quiet)

    @pytest.mark.parametrize(
        ("given", "plugin_reads", "built_in_fires"),
        [(None, 0.2, False), (1.1, 1.1, True), (0.5, 0.5, False)],
    )
    def test_a_floor_key_of_a_built_in_is_not_taken_over(self, given, plugin_reads, built_in_fires):
        key, seen = "prevalence_mismatch", []
        register(lambda self, subject: seen.append(subject.options.floors[key]), floors={key: 0.2})
        table = labelled(a=88_500, b=11_500)  # The odds are 1.17 times those expected.
        report = table.imbalance.audit("y", expected={"b": 0.1}, floors=given and {key: given})
        assert seen == [plugin_reads]
        assert (key in codes(report)) == built_in_fires

    def test_a_check_sees_the_kinds(self, frame):
        seen = []
        register(lambda self, subject: seen.append((subject.kinds, subject.features)))
        table = TABLE.with_columns(policy_number=pl.int_range(1000), flag=pl.col("x0").sign().abs())
        frame(table).imbalance.audit("y", kinds={"x1": "carried"})
        kinds = {"x0": "continuous", "x1": "carried", "x2": "continuous"}
        kinds |= {"policy_number": "carried", "flag": "category"}
        assert seen == [(kinds, ("x0", "x2", "flag"))]

    def test_its_p_values_are_corrected(self):
        register(
            lambda self, subject: [
                imb.Finding(message=str(p), remedy="", p_value=p) for p in (1e-6, 0.009)
            ]
        )
        findings = TABLE.imbalance.audit("y").findings
        assert [each.p_value for each in findings if each.code == "custom"] == [1e-6]

    @pytest.mark.parametrize(
        ("findings", "cause"),
        [
            (lambda self, subject: 1 / 0, ZeroDivisionError),
            (lambda self, subject: ["words"], imb.PluginError),
            (lambda *_: [imb.Finding(message="", remedy="", severity="bad")], imb.ImbalanceError),
        ],
    )
    def test_a_crash_is_skipped_by_an_audit_and_fails_a_gate(self, frame, findings, cause):
        register(findings)
        with warned("check_crashed"):
            report = frame(pl.concat([TABLE] * 5)).imbalance.audit("y", expected={"b": 0.1})
        assert report.sampling_bias == "undetermined"
        assert cause.__name__ in report.skipped["custom"]
        assert "class_imbalance" in codes(report)
        with pytest.raises(imb.CheckError, match=cause.__name__):
            collect(frame(TABLE).imbalance.check("y", **self.quiet))
