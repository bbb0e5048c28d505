"""The user's own rules and checks at a gate, and the rows behind a finding."""

import json
import pickle

import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.audit.gate import Gate
from tests.audit.nights import DAYS, day, gate, told
from tests.tables import InPieces, collect, warned

BILLS = pl.DataFrame({"paid": [1, 9, None, 7, 2], "billed": [5, 5, 5, 5, 5]})
paid, billed = pl.col("paid"), pl.col("billed")


def failure(rows, **options):
    with pytest.raises(imb.CheckError) as caught:
        collect(rows.imbalance.check(**options))
    return caught.value.report


@pytest.mark.parametrize(
    ("rules", "name"),
    [(paid <= billed, "0"), ([paid > 0, paid <= billed], "1"), ({"cap": paid <= billed}, "cap")],
)
def test_a_broken_rule_is_an_error_with_its_rows(frame, rules, name):
    [finding] = failure(frame(BILLS), rules=rules).findings
    assert finding.code == "broken_rule"
    assert finding.evidence == {"rule": name, "count": 2, "share": 0.4}
    assert BILLS.select(finding.rows).to_series().to_list() == [False, True, False, True, False]


def test_one_rule_can_be_ignored_and_the_others_hold():
    rules = {"low": paid > 1, "high": paid < 9}
    [finding] = failure(BILLS, rules=rules, ignore="broken_rule:low").findings
    assert finding.message == "The rule 'high' is broken in 1 row (20%)."


def test_rules_are_counted_over_all_pieces():
    judge = Gate.of(BILLS.schema, None, fail_on="error", rules=paid <= billed).judge
    with pytest.raises(imb.CheckError, match="2 rows"):
        judge(InPieces(BILLS.iter_slices(2)))


@pytest.mark.parametrize(
    ("rule", "message"),
    [("paid > 0", "expressions"), (paid + 1, "Boolean"), (paid < paid.mean(), "other rows")],
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        BILLS.imbalance.check(rules=[rule])


def test_the_rows_of_a_finding_are_not_saved():
    report = failure(BILLS, rules=paid <= billed)
    assert "rows" not in json.loads(report.to_json())["findings"][0]
    for copy in (pickle.loads(pickle.dumps(report)), imb.Report.from_json(report.to_json())):
        assert (copy, copy.findings[0].rows) == (report, None)


class Overpaid(imb.Check):
    def findings(self, subject):
        if subject.sample().rows.filter(paid > billed).height:
            yield imb.Finding(severity="error", message="Over.", remedy="", rows=paid > billed)


class OneClass(imb.Check):
    def findings(self, subject):
        if len(subject.counts) < 2:
            yield imb.Finding(severity="error", message="One class.", remedy="")


class AtNight(imb.Check):
    needs = ("time",)

    def findings(self, subject):
        yield imb.Finding(severity="error", column=subject.options.time, message="", remedy="")


def test_a_check_runs_without_a_target_unless_it_reads_the_classes():
    [finding] = failure(BILLS, checks=[Overpaid()]).findings
    assert BILLS.filter(finding.rows).height == 2
    with warned("check_skipped"):
        BILLS.imbalance.check(checks=[OneClass()])


def test_a_check_gets_the_time_of_the_baseline():
    assert told(gate(day(DAYS), checks=[AtNight()])) == [("error", "at_night", "paid_at")]


@pytest.mark.parametrize("dropped", [[], ["payment_id"]])
def test_contamination_comes_with_the_rows_that_both_frames_have(dropped):
    train = day(0).drop("paid_at", *dropped)
    test = pl.concat([train.head(40), day(1).drop("paid_at", *dropped)])
    found = [x for x in train.imbalance.audit("y", test=test).findings if x.severity == "error"]
    assert len(found) == 2 - len(dropped)
    for finding in found:
        assert test.filter(finding.rows).equals(train.head(40))
        assert train.filter(finding.rows).equals(train.head(40))
