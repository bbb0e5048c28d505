"""The one reading of what each column is, which every part of the package shares.

A kind follows from all rows of a table, and never from their order or from how they are cut into
batches or pieces. Eager frames, lazy ones and clusters therefore agree.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from imbalance_plugin.frames.distinct import EachPiece, distinct_shares, in_one_piece
from imbalance_plugin.frames.embeddings import is_embedding
from imbalance_plugin.frames.features import (
    FeatureChoice,
    Kind,
    is_category,
    is_code,
    last_word,
)
from imbalance_plugin.frames.value_tally import MOST_VALUES, ValueTally, tally_values
from imbalance_plugin.lazy import AnyFrame

_KEY_WORDS = ("number", "no", "key")
_KEY_SHARE = 0.95
_ROWS_A_VALUE = 5


@dataclass(frozen=True)
class Reading:
    """A column's kind, and a sentence that says why.

    ``values`` holds the sorted values of a discrete column, or of a number that is all 0 or 1.
    """

    kind: Kind
    reason: str
    values: pl.Series | None = field(default=None, compare=False)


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


def read_kinds(frame: AnyFrame, choice: FeatureChoice) -> Readings:
    """Read the kind of each column. A column is read only as long as its kind is in doubt."""
    return read_kinds_of_pieces(in_one_piece(frame), choice)


def read_kinds_of_pieces(
    each_piece: EachPiece, choice: FeatureChoice, tallies: Mapping[str, ValueTally] | None = None
) -> Readings:
    """Do the same for a table that lies in pieces.

    A caller that reads all rows anyway can tally `columns_to_tally` meanwhile, and save a read.
    """
    if tallies is None:
        tallies = _tallies(each_piece, choice)
    readings = {name: Reading("carried", reason) for name, reason in choice.carried.items()}
    for name in choice.candidates:
        tally = tallies.get(name, ValueTally())
        if kind := choice.kinds.get(name):
            values = tally.values if kind == "discrete" or _is_flag(tally) else None
            readings[name] = Reading(kind, "kinds= says so.", values)
        else:
            readings[name] = default_reading(name, choice.schema[name], tally)
    keys = _keys(each_piece, choice, tallies)
    # Keys stay features if there is no other, since the call would then fail.
    if any(reading.kind != "carried" and name not in keys for name, reading in readings.items()):
        readings |= keys
    return Readings({name: readings[name] for name in choice.schema if name in readings})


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
    if tally.whole and is_code(name):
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


def columns_to_tally(choice: FeatureChoice) -> tuple[list[str], list[str]]:
    """Return the columns whose values decide their kind, and those that need all their values."""
    in_full = [name for name, kind in choice.kinds.items() if kind == "discrete"]
    in_doubt = [
        name
        for name in choice.candidates
        if (choice.schema[name].is_numeric() or is_embedding(choice.schema[name]))
        and choice.kinds.get(name) in (None, "category")
    ]
    return in_doubt, in_full


def _tallies(each_piece: EachPiece, choice: FeatureChoice) -> dict[str, ValueTally]:
    in_doubt, in_full = columns_to_tally(choice)
    if not (in_doubt or in_full):
        return {}
    found = list(each_piece(functools.partial(tally_values, names=in_doubt, in_full=in_full)))
    return {
        name: functools.reduce(operator.add, (tallies[name] for tallies in found))
        for name in (*in_doubt, *in_full)
    }


def _keys(
    each_piece: EachPiece, choice: FeatureChoice, tallies: Mapping[str, ValueTally]
) -> dict[str, Reading]:
    """Find the identifiers whose names, such as ``policy_number``, might also be a feature's."""

    def can_name_rows(name: str) -> bool:
        dtype = choice.schema[name]
        return tallies[name].whole if dtype.is_numeric() else is_category(dtype)

    names = [
        name
        for name in (choice.candidates if choice.by_default else ())
        if name not in choice.kinds and last_word(name) in _KEY_WORDS and can_name_rows(name)
    ]
    # The largest class, because growing the others copies their identifiers.
    shares = distinct_shares(each_piece, names, in_largest_class_of=choice.target)
    return {
        name: Reading(
            "carried",
            f"Its name ends in {last_word(name)!r} and its values hardly repeat, so it is an "
            "identifier.",
        )
        for name, share in shares.items()
        if share >= _KEY_SHARE
    }
