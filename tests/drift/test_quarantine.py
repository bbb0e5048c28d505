"""``quarantine`` sets bad rows aside, loses none, and lets the gate judge the rest."""

import pickle
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from tests.drift.orders import DAYS, amount, baseline, baseline_of, day, row, where
from tests.tables import collect, source, warned

TONIGHT = day(DAYS)
DAMAGED = pl.concat(
    [
        TONIGHT.with_columns(
            where(row < 20, "amount", -amount),
            where(row.is_between(10, 29), "source", ""),
            where(row == 30, "order_id", None),
            where(row == 31, "at", datetime(2205, 1, 1)),
            where(row == 33, "y", None),
        ).with_columns(
            where(row == 32, "at", datetime(1970, 1, 1)), where(row == 34, "amount", 1e9)
        ),
        TONIGHT[100:105],
    ]
)
REASONS = [
    *["covariate_shift:amount"] * 20,
    *["covariate_shift:source"] * 10,
    *["broken_key:order_id", "future_rows:at", "stale_rows:at", "null_labels:y"],
    "covariate_shift:amount",
    *["broken_key:order_id"] * 5,
]


def parts(rows, **options):
    options = {"reference": baseline(), **options}
    return tuple(map(collect, rows.imbalance.quarantine("y", **options)))


@pytest.mark.usefixtures("either_batching")
def test_each_bad_row_gets_its_first_reason_and_the_first_copy_stays(frame):
    good, bad = parts(frame(DAMAGED))
    assert_frame_equal(good, TONIGHT[35:])
    assert_frame_equal(bad.drop("imb_reason"), pl.concat([DAMAGED[:35], TONIGHT[100:105]]))
    assert bad["imb_reason"].to_list() == REASONS


@pytest.mark.parametrize("value", ["partner", None])
def test_a_value_that_the_baseline_has_accepted_is_no_longer_set_aside(value):
    first, second = (
        day(n).with_columns(where(row < 20, "source", value)) for n in (DAYS, DAYS + 1)
    )
    assert parts(first)[1].height == 20
    accepted = baseline().update(first.imbalance.profile("y", time="at"))
    for rows in (first, second):
        assert parts(rows, reference=accepted, period=rows["at"][0])[1].is_empty()


def test_healthy_nights_lose_no_row(frame):
    for number in range(DAYS, DAYS + 4):
        good, bad = parts(frame(day(number)))
        assert_frame_equal(good, day(number))
        assert bad.schema == {**good.schema, "imb_reason": pl.String}
        assert bad.is_empty()


def test_copies_are_found_without_a_key_and_without_a_history(frame):
    rows = pl.concat([TONIGHT, TONIGHT[:9]]).drop("order_id")
    good, bad = parts(frame(rows), reference=day(0).drop("order_id"))
    assert (good.height, bad["imb_reason"].to_list()) == (TONIGHT.height, ["duplicate_rows"] * 9)


def test_rules_come_first_and_what_is_ignored_stays():
    rules = {"positive": amount > 0}
    _, bad = parts(DAMAGED, rules=rules, ignore=["covariate_shift:source", "null_labels"])
    assert bad["imb_reason"].head(21).to_list() == ["broken_rule:positive"] * 20 + REASONS[30:31]
    assert bad.height == len(REASONS) - 11


def test_too_many_bad_rows_stop_the_job(frame):
    rows = TONIGHT.with_columns(where(row % 10 == 0, "amount", -amount))
    with pytest.raises(imb.CheckError, match="covariate_shift:amount") as caught:
        parts(frame(rows))
    finding = caught.value.report.findings[0]
    assert (finding.code, finding.evidence["share"]) == (
        "too_many_bad_rows",
        pytest.approx(0.1, abs=0.001),
    )
    assert f"Column 'amount' is negative in {finding.evidence['count']} rows." in finding.message
    assert parts(frame(rows), max_share=0.2)[1].height == rows.filter(finding.rows).height


def test_too_many_bad_rows_of_one_class_stop_the_job_and_one_does_not():
    def with_bad_positives(count):
        return TONIGHT.with_columns(
            where(pl.col("y") & (pl.col("y").cum_sum() <= count), "amount", -1)
        )

    assert parts(with_bad_positives(7))[1].height == 7
    with pytest.raises(imb.CheckError, match=r"30 of the .* rows of class True"):
        parts(with_bad_positives(30))


def test_the_gate_judges_the_good_rows_once_for_both_parts():
    reports, rows = [], DAMAGED.with_columns(amount * 1.3).lazy()
    with pytest.raises(imb.CheckError, match="geometric mean"):
        parts(rows)
    with warned("covariate_shift"):
        good, _ = parts(rows, fail_on=[], on_report=reports.append)
    assert [report.rows for report in reports] == [good.height]


def test_both_parts_of_an_input_that_varies_come_from_one_read():
    reads = []
    rows = source(
        lambda: reads.append(1) or DAMAGED.sample(fraction=1, shuffle=True), DAMAGED.schema
    )
    good, bad = rows.imbalance.quarantine("y", reference=baseline())
    assert not reads
    both = pl.concat([good.collect(), bad.drop("imb_reason").collect()])
    assert_frame_equal(both, DAMAGED, check_row_order=False)


def test_a_failure_spares_the_output_and_a_changed_file_is_refused(tmp_path):
    extract, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    TONIGHT.with_columns(amount * 100).write_parquet(extract)
    output.write_bytes(b"yesterday")
    for part in pl.scan_parquet(extract).imbalance.quarantine("y", reference=baseline()):
        with pytest.raises(imb.CheckError):
            part.sink_parquet(output)
    assert output.read_bytes() == b"yesterday"

    DAMAGED.write_parquet(extract)
    good, bad = pl.scan_parquet(extract).imbalance.quarantine("y", reference=baseline())
    assert pickle.loads(pickle.dumps(bad)).collect().height == len(REASONS)
    good.sink_parquet(output)
    TONIGHT.write_parquet(extract)
    with pytest.raises(imb.ImbalanceError, match="has changed"):
        bad.collect()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TONIGHT, {"max_share": 5}, "from 0 to 1"),
        (TONIGHT.with_columns(imb_reason=1), {}, "has one already"),
        (TONIGHT.clear(), {}, "no rows"),
        (TONIGHT.drop("amount"), {}, "schema_mismatch"),
    ],
)
def test_bad_input_gets_a_clear_error(rows, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        parts(rows, **options)


def with_a_partner(number):
    return day(number).with_columns(where(row % 50 == 0, "source", "partner"))


def test_a_source_whose_rows_are_all_set_aside_is_not_said_to_be_missing(frame):
    known, rows = baseline_of(with_a_partner), with_a_partner(DAYS)
    is_partner = pl.col("source") == "partner"
    count = rows.filter(is_partner).height
    broken = frame(rows.with_columns(where(is_partner | (row == 1), "amount", -amount)))
    with pytest.raises(imb.CheckError, match=f"set aside {count} rows that arrived") as caught:
        parts(broken, reference=known)
    assert caught.value.report.findings[0].evidence["reasons"] == {"covariate_shift:amount": count}
    assert "did not arrive" not in str(caught.value)
    assert "ignore='covariate_shift:source'" in str(caught.value)
    assert parts(broken, reference=known, ignore="covariate_shift:source")[1].height == count + 1

    absent = rows.filter(~is_partner).with_columns(where(row == 1, "amount", -amount))
    with pytest.raises(imb.CheckError, match="did not arrive") as caught:
        parts(frame(absent), reference=known)
    assert "set aside" not in str(caught.value)

    with pytest.raises(imb.CheckError, match="among those set aside for covariate_shift:source"):
        parts(frame(rows.with_columns(where(is_partner, "source", None))), reference=known)


def test_too_few_rows_are_put_down_to_those_set_aside():
    rows = TONIGHT.with_columns(where(row % 3 > 0, "amount", -amount))
    with pytest.raises(imb.CheckError, match=r"row_count: .* because quarantine set aside"):
        parts(rows, max_share=1)


@pytest.mark.parametrize("method", ["check", "quarantine"])
def test_the_advice_for_a_real_change_lets_every_row_pass(method):
    rows = TONIGHT.with_columns(amount * 200)
    run = getattr(rows.imbalance, method)
    with pytest.raises(imb.CheckError, match=r"baseline.update\(profile\), and run .* period="):
        run("y", reference=baseline())
    accepted = baseline().update(rows.imbalance.profile("y", time="at"))
    result = run("y", reference=accepted, period=rows["at"][0])
    assert_frame_equal(result if method == "check" else result[0], rows)


def test_a_value_that_is_too_rare_to_be_saved_is_not_set_aside_as_new():
    def night(number, rows=1):
        is_rare = (row < rows) & (number in (20, 40, DAYS))
        return day(number, 200).with_columns(where(is_rare, "source", "phone"))

    past = baseline_of(night)
    assert "phone" not in past.to_json()
    assert parts(night(DAYS), reference=past)[1].is_empty()
    with pytest.raises(imb.CheckError, match="new or rare value in 60 rows"):
        parts(night(DAYS, 60), reference=past)
