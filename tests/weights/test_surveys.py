"""Surveys as people keep them: with missing answers, published tables and numbered areas."""

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from tests.tables import warned

WEIGHT = pl.col("sample_weight")


def census(rows=12_000):
    rng = np.random.default_rng(0)
    young = rng.random(rows) < 0.4
    return pl.DataFrame(
        {
            "sex": rng.choice(["f", "m"], rows),
            "age": np.where(young, "young", "old"),
            "town": rng.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2]),
            "ill": rng.random(rows) < np.where(young, 0.05, 0.3),
        }
    )


def luck(table, seed=1):
    return pl.Series(np.random.default_rng(seed).random(table.height))


def drawn(table, condition, chance, otherwise):
    return table.filter(pl.when(condition).then(chance).otherwise(otherwise) > luck(table))


def share(table, condition):
    """The weighted share among the rows for which the condition is not null."""
    known = table.filter(condition.is_not_null())
    return known.select(WEIGHT.filter(condition).sum() / WEIGHT.sum()).item()


def without_some(table, name, chance):
    return table.with_columns(pl.when(chance < luck(table, 2)).then(name))


@pytest.mark.parametrize("sexes", [{"m": 0.6}, {"f": 0.4}, {"m": 0.6, "f": 0.4}])
@pytest.mark.parametrize("with_reference", [False, True])
def test_a_margin_holds_among_those_who_answered(sexes, with_reference):
    is_young = pl.col("age") == "young"
    survey = without_some(census(3000), "sex", pl.when(is_young).then(0.4).otherwise(0.05))
    reference = census().select("town") if with_reference else None
    margins = {"sex": sexes, "age": {"young": 0.7}}
    result = survey.imbalance.with_weights(margins=margins, reference=reference)
    assert share(result, pl.col("sex") == "m") == pytest.approx(0.6)
    assert share(result, is_young) == pytest.approx(0.7)
    # The rows without an answer follow the other margin: 0.7 * 0.4 + 0.3 * 0.05.
    assert share(result, pl.col("sex").is_null()) == pytest.approx(0.295, abs=0.02)


@pytest.mark.parametrize("shares", [{"yes": 0.25}, {None: 0.75}])
def test_null_is_a_level_if_it_is_named_or_the_only_other_value(shares):
    ticked = pl.DataFrame({"box": ["yes", "yes", None, None]})
    result = ticked.imbalance.with_weights(margins={"box": shares})
    assert result["sample_weight"].to_list() == pytest.approx([0.5, 0.5, 1.5, 1.5])


def test_missing_answers_do_not_hide_margins_that_conflict():
    rows = pl.DataFrame({"a": [0, 1, None] * 20, "b": [0, 1, None] * 20})
    with pytest.raises(imb.ImbalanceError, match="did not converge"):
        rows.imbalance.with_weights(margins={"a": {0: 0.2}, "b": {0: 0.8}})


def test_messages_name_the_nulls_and_the_levels_that_one_side_lacks():
    people = census(3000)
    with warned("not_in_reference") as messages:
        without_some(people, "sex", pl.lit(0.15)).imbalance.with_weights(reference=people)
    assert "null in 'sex'" in messages["not_in_reference"]
    with pytest.raises(imb.ImbalanceError, match="In 'town' it lacks 'c'"):
        people.filter(pl.col("town") != "c").imbalance.with_weights(reference=people)
