"""Infer the kind and the role of each column.

A column's *kind* says how it enters a distance, a model or a new row. The kind *carried* means that
it is no feature: its values only travel with their row. A column's *role* marks an identifier, a
time or a split marker, most of which are carried.

Both follow from all rows of a table, and never from their order or from how they are cut into
batches. Eager frames, lazy ones and clusters therefore agree.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice, Kind
from imbalance_plugin.columns.dtypes import TEXT, is_category, is_embedding, is_measurable
from imbalance_plugin.columns.schema import identifiers, name_hints
from imbalance_plugin.columns.schema.accumulators import (
    MOST_VALUES,
    Accumulator,
    DistinctAccumulator,
    Question,
    ValueAccumulator,
    accumulate,
)
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.columns.schema.split_markers import find_split_markers
from imbalance_plugin.columns.schema.times import TimeForm, time_forms
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.table.names import count_rows
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import Table

Role = Literal["identifier", "time", "split marker", "personal"]

# A few values are a closed set once each has this many rows, as a chi-squared test asks.
_ROWS_PER_VALUE = 5
# A model can learn a level from this many rows. It is scikit-learn's `min_samples_leaf`.
_ROWS_PER_LEVEL = 20
# A largest class with a smaller share than this means a continuous target, or an id.
_LEAST_CLASS_SHARE = 0.05
_MARGIN = 0.05  # Five times the error of an estimated share of distinct values.


@dataclass(frozen=True)
class InferredColumn:
    """A column's kind, a sentence that says why, and what else is known of it.

    Attributes
    ----------
    values
        The sorted values of a discrete column, or of a number that is all 0 or 1.
    role
        An identifier of people has the role ``"personal"``, and still ``identifies`` them.
    identifies
        Whether each value names one row, or an entity with several.
    levels
        About how many values an identifier has, if it is a category.
    time_form
        How a time is stored. `times.as_datetime` converts it.
    is_free_text
        Whether it holds sentences or names that hardly repeat.
    """

    kind: Kind
    reason: str
    values: pl.Series | None = field(default=None, compare=False)
    role: Role | None = None
    identifies: Literal["rows", "entities"] | None = None
    levels: int | None = None
    time_form: TimeForm | None = None
    is_free_text: bool = False

    @property
    def is_time(self) -> bool:
        return self.role == "time"


@dataclass(frozen=True)
class InferredSchema:
    """What each column but the target is, in the frame's order."""

    columns: Mapping[str, InferredColumn]

    def __getitem__(self, name: str) -> InferredColumn:
        return self.columns[name]

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that are not carried."""
        return tuple(name for name, column in self.columns.items() if column.kind != "carried")

    def of_kind(self, *kinds: Kind) -> tuple[str, ...]:
        return tuple(name for name, column in self.columns.items() if column.kind in kinds)

    def carrying(self, name: str, reason: str) -> InferredSchema:
        """Return the schema in which this column is no feature."""
        carried = replace(self[name], kind="carried", reason=reason, values=None)
        return InferredSchema({**self.columns, name: carried})


def infer_schema(
    table: Table,
    choice: FeatureChoice,
    every_column: bool = False,
    values: Mapping[Question, ValueAccumulator] | None = None,
) -> InferredSchema:
    """Infer the kind and the role of each column. To do so once in a run, use ``table.once``.

    Parameters
    ----------
    every_column
        Also find the roles of the columns whose kind the options have settled, and tell the
        identifiers of rows from those of entities. That may read more rows.
    values
        The answers to `value_questions`, from a caller that has read all rows anyway.
    """
    schema, inspected = choice.schema, _inspected(choice, every_column)
    if values is None:
        values = accumulate(table, value_questions(choice, inspected))
    seen = defaultdict(ValueAccumulator, {key.column: each for key, each in values.items()})
    columns = {name: InferredColumn("carried", reason) for name, reason in choice.carried.items()}
    for name in choice.candidates:
        if kind := choice.kinds.get(name):
            is_listed = kind == "discrete" or _is_flag(seen[name])
            listed = seen[name].values if is_listed else None
            columns[name] = InferredColumn(kind, "kinds= says so.", listed)
        else:
            columns[name] = default_kind(name, schema[name], seen[name])

    roles = _roles(table, choice.target, {name: seen[name] for name in inspected}, every_column)
    features = [name for name in choice.candidates if columns[name].kind != "carried"]
    staying = _fallback_features(features, roles) if choice.by_default else features
    for name, found in roles.items():
        own = columns[name]
        if name in staying or name in choice.carried:
            found = replace(found, kind=own.kind, reason=own.reason, values=own.values)
        elif found.kind == own.kind:
            found = replace(found, values=own.values)
        columns[name] = found
    return InferredSchema({name: columns[name] for name in schema if name in columns})


def value_questions(
    choice: FeatureChoice, others: Sequence[str] = ()
) -> dict[Question, Accumulator]:
    """Ask for the values of each feature whose kind they decide, and of some other columns."""
    schema, kinds = choice.schema, choice.kinds
    empty = {
        name: ValueAccumulator()
        for name in (*choice.candidates, *others)
        if (schema[name].is_numeric() or is_embedding(schema[name]))
        and kinds.get(name) in (None, "category")
    }
    empty |= {name: ValueAccumulator(most=math.inf) for name in kinds if kinds[name] == "discrete"}
    return {Question(name, "values"): each for name, each in empty.items()}


def default_kind(name: str, dtype: pl.DataType, seen: ValueAccumulator) -> InferredColumn:
    """Return the kind of a feature, given what was ``seen`` of its values if it holds numbers."""
    if isinstance(dtype, pl.Array):
        if seen.infinite:
            reason = "It is an Array with infinite values, so it has no distance."
            return InferredColumn("carried", reason)
        return InferredColumn("embedding", f"It is an Array of {dtype.size:,} floats.")
    if is_category(dtype):
        return InferredColumn("category", f"It is {dtype.base_type()}.")
    if dtype.is_temporal():
        return InferredColumn("continuous", f"It is {dtype.base_type()}.")
    if not seen.rows:
        return InferredColumn("whole" if dtype.is_integer() else "continuous", "It holds no value.")
    values = seen.values
    if _is_flag(seen):
        return InferredColumn("category", "Its values are all 0 or 1.", values)
    if seen.whole and name_hints.is_code(name):
        word = name_hints.last_word(name)
        return InferredColumn("category", f"It holds whole numbers, and its name ends in {word!r}.")
    if values is not None and seen.rows >= _ROWS_PER_VALUE * len(values):
        few = "one value" if len(values) == 1 else f"{len(values)} different values"
        return InferredColumn("discrete", f"It holds only {few}.", values)
    if seen.whole:
        return InferredColumn("whole", "Its values are all whole numbers.")
    many = f"more than {MOST_VALUES} values" if values is None else "values that seldom repeat"
    return InferredColumn("continuous", f"It holds fractions, and {many}.")


def _is_flag(seen: ValueAccumulator) -> bool:
    return seen.values is not None and set(seen.values) <= {0, 1}


def _inspected(choice: FeatureChoice, every_column: bool) -> list[str]:
    """Return the columns that might have a role, or hold free text."""
    names = choice.candidates if choice.by_default else ()
    if every_column:
        others = [name for name in choice.carried if name not in (*ADDED_COLUMNS, *choice.declined)]
        names = (*choice.candidates, *others)
    return [
        name for name in names if name not in choice.kinds and is_measurable(choice.schema[name])
    ]


def _fallback_features(features: Sequence[str], roles: Mapping[str, InferredColumn]) -> list[str]:
    """If every feature would be carried, the call would fail. Return those that stay even so."""
    if not all(name in roles and roles[name].kind == "carried" for name in features):
        return []
    free_text = [name for name in features if roles[name].is_free_text]
    possible = [
        name
        for name in features
        if not name_hints.ends_in_id(name) and roles[name].role != "split marker"
    ]
    return free_text or [name for name in possible if not roles[name].is_time] or possible


def _roles(
    table: Table, target: str | None, values: Mapping[str, ValueAccumulator], every_column: bool
) -> dict[str, InferredColumn]:
    """Find the times, the split markers, the identifiers and the free text among some columns."""
    forms = time_forms(table, [name for name, seen in values.items() if not seen.rules_out_dates])
    markers = find_split_markers(table, [name for name in values if name not in forms])
    questions: dict[Question, Accumulator] = {}
    for name, seen in values.items():
        if name not in forms:
            questions |= _distinct_questions(table, target, name, seen, every_column)
    answers: dict[str, list[DistinctAccumulator]] = defaultdict(list)
    for question, answer in accumulate(table, questions).items():
        answers[question.column].append(answer)

    found = {}
    for name, seen in values.items():
        dtype, distinct = table.schema[name], max(answers[name], key=_variety, default=None)
        if name in forms:
            reason = f"It holds dates or times as {'text' if dtype in TEXT else 'numbers'}."
            found[name] = InferredColumn("carried", reason, role="time", time_form=forms[name])
        elif name in markers:
            reason = "It says which rows are for training, and which are held out."
            found[name] = InferredColumn("carried", reason, role="split marker")
        elif distinct and (column := _by_distinct_values(name, distinct)):
            found[name] = column
        elif name_hints.ends_in_id(name) and dtype != pl.Boolean and seen.whole:
            found[name] = _carried_identifier(name)
    return found


def _distinct_questions(
    table: Table, target: str | None, name: str, seen: ValueAccumulator, every_column: bool
) -> dict[Question, Accumulator]:
    dtype, is_proposed = table.schema[name], proposal(name) is not None
    questions: dict[Question, Accumulator] = {}
    is_whole = seen.rows > 0 and seen.whole
    if dtype in TEXT or (is_whole and (is_proposed or seen.values is None)):
        least_share = identifiers.FREE_TEXT_SHARE if dtype in TEXT else identifiers.UNIQUE_SHARE
        for target_name, label, rows in table.once(_counted_rows, target):
            most_repeats = math.inf if is_proposed else (1 - least_share + _MARGIN) * rows
            # Such a column is carried as soon as it has too many values for a category.
            stops_early = name_hints.ends_in_id(name) and not every_column
            most_values = max(MOST_VALUES, rows / _ROWS_PER_LEVEL) if stops_early else math.inf
            questions[Question(name, "distinct", target_name, label)] = DistinctAccumulator(
                most_repeats, most_values
            )
    return questions


def _counted_rows(table: Table, target: str | None) -> list[tuple[str | None, Any, int]]:
    """Return the rows in which to count distinct values, each as a target, a label and a size.

    Oversampling duplicates the identifiers of a class, so the largest classes are the ones to judge
    by. All rows count where those are small, or are a sliver of the table, as with a
    continuous target.
    """
    if target is None or table.schema[target].is_nested() or table.schema[target] == pl.Object:
        return [(None, None, sum(table.map(count_rows)))]
    strata, _ = table.once(count_strata, (target,))
    rows, classes = int(strata.counts.sum()), strata.keys.to_series().drop_nulls()
    counts = strata.counts[: len(classes)]  # Null sorts last.
    if (largest := int(counts.max(initial=0))) < max(1, _LEAST_CLASS_SHARE * rows):
        return [(None, None, rows)]
    subsets: list[tuple[str | None, Any, int]] = [
        (target, label, largest) for label in classes.filter(counts == largest)
    ]
    return subsets if largest >= FEW_ROWS else [*subsets, (None, None, rows)]


def _variety(distinct: DistinctAccumulator) -> float:
    """Order subsets by their share of distinct values. One that stopped early has the most."""
    return (
        math.inf if distinct.count > distinct.most_values else distinct.share * (distinct.count > 1)
    )


def _by_distinct_values(name: str, distinct: DistinctAccumulator) -> InferredColumn | None:
    if not distinct.count or distinct.count > distinct.most_values:
        return None
    if (found := identifiers.what_it_identifies(name, distinct)) is None:
        if not identifiers.is_free_text(distinct):
            return None
        reason = "It is text whose values hardly repeat."
        return InferredColumn("carried", reason, is_free_text=True)
    identifies, reason = found
    least_rows = _ROWS_PER_VALUE if distinct.count <= MOST_VALUES else _ROWS_PER_LEVEL
    role = _role_of_identifier(name)
    if role == "personal" or distinct.rows < least_rows * distinct.count:
        return InferredColumn("carried", reason, role=role, identifies=identifies)
    reason += " Each value has enough rows to learn from."
    return InferredColumn("category", reason, None, role, identifies, round(distinct.count))


def _carried_identifier(name: str) -> InferredColumn:
    reason = identifiers.by_name_alone(name)
    return InferredColumn("carried", reason, role=_role_of_identifier(name), identifies="entities")


def _role_of_identifier(name: str) -> Role:
    return "personal" if name_hints.is_personal(name) else "identifier"
