"""Text as files really hold it: formatted numbers, several spellings, and a repeated header."""

import numpy as np
import polars as pl
import pytest

from tests.audit.cases import codes, found, labelled, with_noise

ROWS = 600
AMOUNTS = np.random.default_rng(0).lognormal(10, 2, ROWS).round(1)


@pytest.fixture
def table():
    return with_noise(labelled(a=500, b=100))


def repeated(*cells):
    return pl.Series(np.resize(np.array(cells, object), ROWS).tolist())


@pytest.mark.parametrize("form", ["${:,}", "{}%", "{:,} €", "£ {}", "{:,}", "-${:,}"])
def test_formatted_numbers_are_found_and_the_remedy_converts_them(frame, table, form):
    table = table.with_columns(price=pl.Series([form.format(each) for each in AMOUNTS]))
    [finding] = found(frame(table), "numbers_as_text")
    assert finding.remedy.startswith("Convert it")
    convert = eval(finding.remedy.partition(" with ")[2].partition(", or cast")[0])
    sign = -1 if form.startswith("-") else 1
    assert table.select(convert)["price"].to_list() == (sign * AMOUNTS).tolist()


def test_a_decimal_comma_is_never_dropped(table):
    table = table.with_columns(price=pl.Series([f"{x} €".replace(".", ",") for x in AMOUNTS]))
    [finding] = found(table, "numbers_as_text")
    convert = eval(finding.remedy.rpartition("Convert it with ")[2].partition(", or cast")[0])
    assert finding.remedy.startswith("First fix")
    assert table.select(convert)["price"].is_null().all()


def test_scales_bands_and_lists_are_not_numbers(table):
    table = table.with_columns(
        grade=repeated(*["9", "10", "11", "12"] * 5, "other"),
        band=repeated("$10-$20", "$20-$30", "<$10"),
        phone=pl.Series([f"555 {i:03} 12" for i in range(ROWS)]),
    )
    assert not found(table, "numbers_as_text")


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_spellings_of_a_level_are_found_and_merged(frame, table, dtype):
    table = table.with_columns(repeated("yes", "yes", " yes", "Yes", "no").cast(dtype).alias("*"))
    [finding] = found(frame(table), "level_variants")
    assert (finding.severity, finding.evidence["share"]) == ("warning", 0.8)
    merged = table.with_columns(eval(finding.remedy.partition("them: ")[2][:-1]))
    assert set(merged["*"]) == {"yes", "no"}


def test_levels_that_differ_in_meaning_or_were_declared_are_left_alone(table):
    declared = repeated("Aa", "AA", "aa").cast(pl.Enum(["Aa", "AA", "aa"]))
    table = table.with_columns(gene=declared, blood=repeated("A+", "A-", "A", "a"))
    assert not found(table, "level_variants")


def test_a_rare_spelling_is_not_named_in_a_report(table):
    names = repeated("red", "blue").scatter([0, 1], ["Ann Lee", "ann lee"])
    report = table.with_columns(note=names).imbalance.audit("y")
    assert [each.severity for each in report.findings if each.code == "level_variants"] == ["info"]
    assert "ann lee" not in report.to_json().lower()


def test_spellings_that_the_reference_has_too_are_no_warning(table, given):
    table = table.with_columns(answer=repeated("yes", "Yes", "no"))
    [finding] = found(table, "level_variants", reference=given(table))
    assert finding.severity == "info"


@pytest.mark.parametrize("options", [{"infer_schema": False}, {"ignore_errors": True}])
def test_a_repeated_header_is_the_one_warning(frame, table, options):
    joined = pl.read_csv(
        (table.head(300).write_csv() + table.tail(300).write_csv()).encode(), **options
    )
    report = frame(joined).imbalance.audit("y")
    [finding] = [f for f in report.findings if f.severity != "info" and not f.repeats]
    assert (finding.code, finding.evidence["count"]) == ("repeated_header", 1)
    kept = eval("joined" + finding.remedy.partition("rows: ")[2][:-1])
    assert kept.equals(joined.filter(~finding.rows))
    assert kept["y"].equals(table["y"])
    assert "repeated_header" in codes(frame(joined).imbalance.audit())


def test_tick_boxes_and_a_level_named_like_its_column_are_no_header(table):
    boxes = table.select(
        "y",
        wifi=repeated("wifi", None),
        pool=repeated("pool", None),
        state=repeated("state", "federal", "local"),
    )
    assert not found(boxes, "repeated_header")
