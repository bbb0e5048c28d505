"""The one reading of what each column is, which every part of the package shares.

A reading follows from all rows of a table, and never from their order or from how they are cut
into batches or pieces. Eager frames, lazy ones and clusters therefore agree.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice, Kind
from imbalance_plugin.columns.dtypes import MOMENTS, TEXT, is_category, is_embedding, is_measurable
from imbalance_plugin.columns.labels import FEW_ROWS
from imbalance_plugin.columns.tallies import (
    MOST_VALUES,
    Question,
    RepeatTally,
    Tally,
    TimeTally,
    ValueTally,
    tallied,
)
from imbalance_plugin.columns.words import (
    last_word,
    says_code,
    says_entity_key,
    says_identifier,
    says_key,
    says_time,
)
from imbalance_plugin.table.names import count_rows
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import Table

_ROWS_A_VALUE = 5
_LEAST_CLASS_SHARE = 0.05
# The share of distinct values that names each row, and that of text which hardly repeats.
_UNIQUE, _HARDLY_REPEATING = 0.95, 0.75
_MARGIN = 0.05  # Far more than the error of an estimated share.
_MANY_ENTITIES, _MANY_KEYS = 50, 100
_FEWEST_EXPECTED_REPEATS = 10
_PLAIN_NUMBER = r"^[-+]?([1-9]\d{0,8}|0)?([.,]\d+)*([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Reading:
    """A column's kind, a sentence that says why, and what else is known of it.

    Attributes
    ----------
    values
        The sorted values of a discrete column, or of a number that is all 0 or 1.
    identifies
        Whether each value names one row, or an entity with several.
    is_time
        Whether it holds dates or times, in any dtype.
    is_free_text
        Whether it holds sentences or names that hardly repeat.
    """

    kind: Kind
    reason: str
    values: pl.Series | None = field(default=None, compare=False)
    identifies: Literal["rows", "entities"] | None = None
    is_time: bool = False
    is_free_text: bool = False


@dataclass(frozen=True)
class Readings:
    """The reading of each column but the target, in the frame's order."""

    columns: Mapping[str, Reading]

    def __getitem__(self, name: str) -> Reading:
        return self.columns[name]

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that are not carried."""
        return tuple(name for name, reading in self.columns.items() if reading.kind != "carried")

    def of_kind(self, *kinds: Kind) -> tuple[str, ...]:
        return tuple(name for name, reading in self.columns.items() if reading.kind in kinds)


def read_columns(
    table: Table,
    choice: FeatureChoice,
    every_column: bool = False,
    values: Mapping[Question, ValueTally] | None = None,
) -> Readings:
    """Read the kind of each column. To read it once in a run, use ``table.once``.

    Parameters
    ----------
    every_column
        Also learn the facts of the columns whose kind the options or a name have settled.
    values
        The answers to `value_questions`, from a caller that has read all rows anyway.
    """
    schema, inspected = choice.schema, _inspected(choice, every_column)
    if values is None:
        values = tallied(table, value_questions(choice, inspected))
    tallies = defaultdict(ValueTally, {key.column: tally for key, tally in values.items()})
    readings = {name: Reading("carried", reason) for name, reason in choice.carried.items()}
    for name in choice.candidates:
        tally = tallies[name]
        if kind := choice.kinds.get(name):
            menu = tally.values if kind == "discrete" or _is_flag(tally) else None
            readings[name] = Reading(kind, "kinds= says so.", menu)
        else:
            readings[name] = default_reading(name, schema[name], tally)

    special = _special_readings(table, choice.target, {name: tallies[name] for name in inspected})
    features = [name for name in choice.candidates if readings[name].kind != "carried"]
    staying = _only_features(features, special) if choice.by_default else features
    for name, found in special.items():
        if name in staying or name in choice.carried:
            own = readings[name]
            found = replace(found, kind=own.kind, reason=own.reason, values=own.values)
        readings[name] = found
    return Readings({name: readings[name] for name in schema if name in readings})


def value_questions(choice: FeatureChoice, others: Sequence[str] = ()) -> dict[Question, Tally]:
    """Ask for the values of each feature whose kind they decide, and of some other columns."""
    schema, kinds = choice.schema, choice.kinds
    tallies = {
        name: ValueTally()
        for name in (*choice.candidates, *others)
        if (schema[name].is_numeric() or is_embedding(schema[name]))
        and kinds.get(name) in (None, "category")
    }
    tallies |= {name: ValueTally(most=math.inf) for name in kinds if kinds[name] == "discrete"}
    return {Question(name, "values"): tally for name, tally in tallies.items()}


def default_reading(name: str, dtype: pl.DataType, tally: ValueTally) -> Reading:
    """Return the kind of a feature, given the tally of its values if it holds numbers."""
    if isinstance(dtype, pl.Array):
        if tally.infinite:
            return Reading("carried", "It is an Array with infinite values, so it has no distance.")
        return Reading("embedding", f"It is an Array of {dtype.size:,} floats.")
    if is_category(dtype):
        return Reading("category", f"It is {dtype.base_type()}.")
    if dtype.is_temporal():
        return Reading("continuous", f"It is {dtype.base_type()}.")
    if not tally.rows:
        return Reading("whole" if dtype.is_integer() else "continuous", "It holds no value.")
    values = tally.values
    if _is_flag(tally):
        return Reading("category", "Its values are all 0 or 1.", values)
    if tally.whole and says_code(name):
        word = last_word(name)
        return Reading("category", f"It holds whole numbers, and its name ends in {word!r}.")
    if values is not None and tally.rows >= _ROWS_A_VALUE * len(values):
        few = "one value" if len(values) == 1 else f"{len(values)} different values"
        return Reading("discrete", f"It holds only {few}.", values)
    if tally.whole:
        return Reading("whole", "Its values are all whole numbers.")
    many = f"more than {MOST_VALUES} values" if values is None else "values that seldom repeat"
    return Reading("continuous", f"It holds fractions, and {many}.")


def _is_flag(tally: ValueTally) -> bool:
    return tally.values is not None and set(tally.values) <= {0, 1}


def _inspected(choice: FeatureChoice, every_column: bool) -> list[str]:
    """Return the columns that might be identifiers, dates or free text."""
    names = choice.candidates if choice.by_default else ()
    if every_column:
        others = [name for name in choice.carried if name not in (*ADDED_COLUMNS, *choice.declined)]
        names = (*choice.candidates, *others)
    return [
        name for name in names if name not in choice.kinds and is_measurable(choice.schema[name])
    ]


def _only_features(features: Sequence[str], special: Mapping[str, Reading]) -> list[str]:
    """If every feature would be carried, the call would fail. Return those that stay even so."""
    if not all(name in special for name in features):
        return []
    free_text = [name for name in features if special[name].is_free_text]
    return free_text or [name for name in features if not special[name].is_time] or [*features]


def _special_readings(
    table: Table, target: str | None, tallies: Mapping[str, ValueTally]
) -> dict[str, Reading]:
    """Find the identifiers, the dates and the free text among some columns."""
    questions: dict[Question, Tally] = {}
    for name, tally in tallies.items():
        dtype, is_named = table.schema[name], says_identifier(name) or says_key(name)
        if dtype in TEXT or (dtype.is_numeric() and says_time(name)):
            questions[Question(name, "time")] = TimeTally(says_time(name))
        is_text = dtype in (pl.String, pl.Categorical)
        if is_text or (tally.rows and tally.whole and (is_named or tally.values is None)):
            least_share = _HARDLY_REPEATING if is_text else _UNIQUE
            for of, label, rows in table.once(_views, target):
                tolerated = math.inf if is_named else (1 - least_share + _MARGIN) * rows
                questions[Question(name, "repeats", of, label)] = RepeatTally(tolerated)

    answers: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for question, answer in tallied(table, questions).items():
        answers[question.column, question.topic].append(answer)
    found = {}
    for name in tallies:
        views = [each for each in answers[name, "repeats"] if each.distinct > 1]
        repeats = max(views, key=lambda each: each.distinct / each.rows, default=None)
        if table.schema[name] in MOMENTS or any(each.are_dates for each in answers[name, "time"]):
            form = "text" if table.schema[name] in TEXT else "numbers"
            found[name] = Reading("carried", f"It holds dates as {form}.", is_time=True)
        elif repeats and (reading := _by_repeats(name, repeats)):
            found[name] = reading
        elif says_identifier(name):
            found[name] = Reading("carried", "", identifies="entities")
    return found


def _views(table: Table, target: str | None) -> list[tuple[str | None, Any, int]]:
    """Return the rows in which to count repeats, each as a target, a label and a size.

    Growing a class copies its identifiers, so the largest classes are the ones to judge by. All
    rows count where those are small, or are a sliver of the table, as with a target of amounts.
    """
    if target is None or table.schema[target].is_nested() or table.schema[target] == pl.Object:
        return [(None, None, sum(table.map(count_rows)))]
    strata, _ = table.once(count_strata, (target,))
    rows, classes = int(strata.counts.sum()), strata.keys.to_series().drop_nulls()
    counts = strata.counts[: len(classes)]
    if (largest := int(counts.max(initial=0))) < max(1, _LEAST_CLASS_SHARE * rows):
        return [(None, None, rows)]
    views: list[tuple[str | None, Any, int]] = [
        (target, label, largest) for label in classes.filter(counts == largest)
    ]
    return views if largest >= FEW_ROWS else [*views, (None, None, rows)]


def _by_repeats(name: str, repeats: RepeatTally) -> Reading | None:
    values, counts = repeats.values, repeats.counts
    share, is_text = repeats.distinct / repeats.rows, values.dtype == pl.String
    if is_text:
        values = values.str.strip_chars()
        is_text = 2 * values.str.contains(_PLAIN_NUMBER).sum() < len(values)
    numbers = values.cast(pl.Float64, strict=False).to_numpy()

    ends = f"Its name ends in {last_word(name)!r}"
    if share >= _UNIQUE and (says_identifier(name) or says_key(name)):
        reason = f"{ends} and its values hardly repeat, so it is an identifier."
        return Reading("carried", reason, identifies="rows")
    if (says_entity_key(name) and repeats.distinct >= _MANY_ENTITIES) or (
        says_key(name) and repeats.distinct >= _MANY_KEYS and not _are_counts(numbers, counts)
    ):
        reason = f"{ends} and it has very many values, so it is an identifier."
        return Reading("carried", reason, identifies="entities")
    if repeats.rows < FEW_ROWS:
        return None
    if not is_text:
        if share >= _UNIQUE and _number_the_rows(numbers, counts, repeats.rows):
            return Reading("carried", "It numbers the rows.", identifies="rows")
    elif share >= _UNIQUE and not values.str.contains(r"\s").any():
        return Reading("carried", "Each row has a word of its own.", identifies="rows")
    elif share >= _HARDLY_REPEATING:
        return Reading("carried", "It is text whose values hardly repeat.", is_free_text=True)
    return None


def _are_counts(numbers: Floats, counts: Ints) -> bool:
    """Tell numbers that pile up at their low end, as counts do and identifiers do not."""
    return bool(np.average(numbers - numbers.min(), weights=counts) < 0.1 * np.ptp(numbers))


def _number_the_rows(numbers: Floats, counts: Ints, rows: int) -> bool:
    """Tell whole numbers that lie too close together to be so distinct by chance.

    That holds for a counter in any step, and also after a split or a filter has thinned it.
    """
    if not (np.abs(numbers) < 2**53).all() or (numbers % 1).any():
        return False
    steps = (numbers - numbers.min()).astype(np.int64)
    density = rows / (steps.max() / max(1, np.gcd.reduce(steps)) + 1)
    # Of all distributions over that range, an even one gives the fewest repeats.
    expected = len(numbers) * (density / -math.expm1(-density) - 1)
    return bool(expected >= _FEWEST_EXPECTED_REPEATS and (counts - 1).sum() <= expected / 10)
