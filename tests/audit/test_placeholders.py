"""Text and numbers that stand for "missing" are found, and honest look-alikes are not."""

import numpy as np
import polars as pl
import pytest

from tests.audit.cases import found, labelled

ROWS = 2000
RNG = np.random.default_rng(0)
INCOME = RNG.lognormal(10.5, 0.6, ROWS).round()
AGE = RNG.integers(30, 70, ROWS)
CITY = RNG.choice(["Oslo", "Lima", "Pune"], ROWS)
READING = RNG.normal(15, 8, ROWS).round(1)
PLACE = pl.int_range(pl.len())

HIDDEN = [
    (CITY, "?", pl.String, True),
    (CITY, " ?", pl.Categorical, True),
    (CITY, "N/A", pl.Enum(["Oslo", "Lima", "Pune", "N/A"]), True),
    (CITY, " ", pl.String, True),
    (CITY, "unknown", pl.String, False),
    (CITY, "NA", pl.String, False),
    (INCOME, 99999999, pl.Int64, True),
    (INCOME, 99999999, pl.Float32, True),
    (INCOME, -999, pl.Decimal(12, 2), True),
    (INCOME, -1, pl.Float64, False),
    (INCOME - 40_000, -999, pl.Float64, False),
    (AGE / 3, -999.9, pl.Float32, True),
    (AGE, 0, pl.UInt8, False),
    (AGE, 99, pl.Int8, False),
    (AGE % 2, -999, pl.Int16, True),
    (READING, -200, pl.Float64, False),
    (READING, -7777, pl.Float32, True),
    (READING, 7777, pl.Float64, True),
    (READING / 4 + 12, -200, pl.Int16, False),
    (INCOME, -200, pl.Int64, False),
]


def table_with(values, placeholder, dtype, where, name="x"):
    table = labelled(a=1700, b=300).with_columns(x=values)
    hidden = pl.when(where).then(pl.lit(placeholder)).otherwise("x").cast(dtype)
    return table.select("y", hidden.alias(name))


def remedy(finding):
    return eval(finding.remedy.partition("null: ")[2][:-1])


@pytest.mark.parametrize(("values", "placeholder", "dtype", "sure"), HIDDEN)
def test_the_remedy_makes_just_those_cells_null(values, placeholder, dtype, sure):
    table = table_with(values, placeholder, dtype, PLACE % 40 == 0, name="^it's.*$")
    [finding] = found(table, "placeholder_values")
    assert (finding.evidence["count"], finding.evidence["sure"]) == (50, sure)
    assert finding.message.endswith("." if sure else "?")
    mended = table.with_columns(remedy(finding))
    assert mended.equals(table_with(values, None, dtype, PLACE % 40 == 0, name="^it's.*$"))
    assert not found(mended, "placeholder_values")
    assert not found(table, "label_dependent_missingness")


@pytest.mark.parametrize(("values", "placeholder", "dtype", "sure"), HIDDEN)
def test_placeholders_count_as_missing(values, placeholder, dtype, sure):
    where = PLACE.over("y") % 20 < pl.when(pl.col("y") == "b").then(8).otherwise(1)
    [finding] = found(table_with(values, placeholder, dtype, where), "label_dependent_missingness")
    assert (finding.evidence["null_rate"], finding.evidence["majority_null_rate"]) == (0.4, 0.05)
    assert "counting" in finding.message


def test_several_codes_in_one_column(frame):
    age = pl.Series(AGE).scatter(range(15), [998, 999, -1] * 5)
    [finding] = found(frame(labelled(a=1700, b=300).with_columns(x=age)), "placeholder_values")
    assert finding.evidence["values"] == [-1, 998, 999]
    assert "and otherwise 30 to 69" in finding.message


def test_honest_look_alikes_are_left_alone():
    rng = np.random.default_rng(1)
    table = labelled(a=1700, b=300).with_columns(
        count=rng.poisson(2, ROWS),
        amount=(rng.random(ROWS) < 0.8) * rng.lognormal(3, size=ROWS),
        capped=rng.integers(0, 1200, ROWS).clip(max=999),
        percent=rng.integers(0, 100, ROWS),
        price=rng.choice([4.99, 9.99, 19.99, 99.99], ROWS),
        sign=rng.choice([-1, 0, 1], ROWS),
        degrees=rng.normal(8, 3, ROWS).round().clip(min=-1),
        region=rng.choice(["NA", "EU", "APAC"], ROWS),
        pain=rng.choice(["none", "mild", "severe"], ROWS),
        religion=rng.choice(["none", "other", "Catholic", "Protestant"], ROWS),
        score=np.r_[rng.integers(1, 91, ROWS - 5), [99] * 5],
        overdraft=rng.normal(0, 150, ROWS).round().clip(min=-200),
        rhesus=rng.choice(["+", "-"], ROWS),
        wild=rng.choice([np.inf, -np.inf, np.nan, 1.0], ROWS),
        nothing=pl.lit(None, pl.Float64),
    )
    assert not found(table, "placeholder_values")


def test_thirty_columns_share_one_remedy_and_a_short_report():
    hidden = {f"c{i}": pl.when(i == PLACE % 40).then(-999).otherwise(AGE) for i in range(30)}
    table = labelled(a=1700, b=300).with_columns(**hidden)
    findings = found(table, "placeholder_values")
    assert len(findings) == 30
    assert table.with_columns(remedy(findings[0])).null_count().row(0) == (0, *[50] * 30)
    section = str(table.imbalance.audit("y")).partition("placeholder_values\n")[2]
    assert len(section.partition("\n\n")[0].splitlines()) <= 16


def test_the_conversion_of_text_says_which_cells_it_would_lose():
    def remedies(name, cells):
        report = pl.DataFrame({name: cells}).imbalance.audit()
        return report.to_frame().filter(code="numbers_as_text")["remedy"].to_list()

    amounts = [1.7**power for power in range(25)] * 3
    [remedy] = remedies("x", [f"{amount:,.2f}" for amount in amounts])
    assert remedy.startswith("Convert it")
    [remedy] = remedies("x", ["<1", *(f"{amount:.2f}" for amount in amounts)])
    assert remedy.startswith("First fix cells such as '<9' in 'x'")
    [remedy] = remedies("x", [f"{amount:.2f}".replace(".", ",") for amount in amounts])
    assert remedy.startswith("First fix cells such as '9,99'")
    [remedy] = remedies("x", ["?", *(f"{amount:.2f}" for amount in amounts)])
    assert remedy.startswith("Convert it")
    assert not remedies("zip_code", [f"{number % 9:05}" for number in range(75)])


@pytest.mark.parametrize(("blank", "values"), [("", CITY), (-999, AGE)])
def test_rows_that_are_blank_in_twenty_columns_are_one_cause(frame, blank, values):
    where = PLACE.over("y") % 100 < pl.when(pl.col("y") == "b").then(50).otherwise(10)
    rng, names = np.random.default_rng(0), [f"c{i}" for i in range(20)]
    table = labelled(a=1700, b=300).with_columns(
        **{n: pl.when(where).then(pl.lit(blank)).otherwise(rng.permutation(values)) for n in names},
        other=pl.when(PLACE % 9 == 0).then(pl.lit(blank)).otherwise(values),
    )
    together, apart = found(frame(table), "placeholder_values")
    assert (together.evidence["columns"], apart.evidence["columns"]) == (names, ["other"])
    assert table.filter(together.rows).equals(table.filter(where))
    assert "'c5' and 14 more, in nearly the same rows." in together.message
    assert table.with_columns(remedy(together))[names].null_count().row(0) == (320,) * 20
    [finding] = found(frame(table), "label_dependent_missingness")
    assert finding.evidence["columns"] == names


def test_shares_of_missing_values_are_those_of_all_rows_of_a_table_with_groups():
    people = labelled(a=600, b=300).with_columns(person=PLACE, x=pl.when(PLACE % 10 > 0).then(1))
    people = people.with_columns(x=pl.when((pl.col("y") == "a") | (PLACE % 2 == 0)).then("x"))
    table = pl.concat([people, *[people.filter(pl.col("x").is_null())] * 2])
    [finding] = found(table, "label_dependent_missingness", group="person")
    shares = dict(table.group_by("y").agg(pl.col("x").is_null().mean()).rows())
    assert finding.evidence["null_rate"] == pytest.approx(shares[finding.evidence["label"]])
