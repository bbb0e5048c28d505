"""Make the numbers of new rows, each as its kind allows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.embeddings import as_matrix
from imbalance_plugin.frames.kinds import Reading
from imbalance_plugin.neighbors.encoding import as_floats
from imbalance_plugin.resample import blend_floats
from imbalance_plugin.resample.blend_integers import IntegerColumn


@dataclass(frozen=True)
class Number:
    """A numeric column of the parents.

    ``places`` are its columns among the offsets of a shift. ``bounds`` holds its least and
    greatest values, unless all new rows lie between their parents anyway.
    """

    name: str
    reading: Reading
    places: range
    bounds: pl.Series | None


@dataclass(frozen=True)
class _Blend:
    source: Ints
    neighbor: Ints
    step: Floats

    def floats(self, parents: list[Floats], places: Ints) -> Floats:
        return blend_floats.blend(parents, self.source, self.neighbor, self.step)

    def integers(self, column: IntegerColumn, place: int) -> pl.Series:
        return column.blend(self.source, self.neighbor, self.step)

    def keeping_nulls(self, made: pl.Series, values: pl.Series, missing: pl.Series) -> pl.Series:
        nearer = values.gather(np.where(self.step > 0.5, self.neighbor, self.source))
        return nearer.zip_with(missing.gather(self.source) | missing.gather(self.neighbor), made)


@dataclass(frozen=True)
class _Shift:
    source: Ints
    offsets: Floats

    def floats(self, parents: list[Floats], places: Ints) -> Floats:
        return blend_floats.shift(parents, self.source, self.offsets, places)

    def integers(self, column: IntegerColumn, place: int) -> pl.Series:
        return column.shift(self.source, self.offsets[:, place])

    def keeping_nulls(self, made: pl.Series, values: pl.Series, missing: pl.Series) -> pl.Series:
        return values.gather(self.source).zip_with(missing.gather(self.source), made)


def moved(
    parents: pl.DataFrame, recipes: pl.DataFrame, numbers: list[Number]
) -> Iterator[tuple[str, pl.Series]]:
    """Yield the new values of these columns, for recipes that blend or shift."""
    if not numbers:
        return
    columns, move = _narrowed(parents[[number.name for number in numbers]], recipes)
    lines = _moved_as_floats(columns, numbers, move)
    for number in numbers:
        values, kind = series(columns, number.name), number.reading.kind
        if kind == "embedding":
            made = _embedding(lines[number.name], values.dtype, number.bounds)
        elif (menu := number.reading.values) is not None:
            made = _nearest_on_menu(lines[number.name][0], menu, values)
        elif values.dtype.is_float():
            made = _floats(lines[number.name][0], values.dtype, number)
        else:
            made = move.integers(IntegerColumn(values, number.bounds), number.places.start)
            made = made.round() if kind == "whole" and made.dtype.is_decimal() else made
        # No value is invented for a null: such a row takes a parent's value as it is.
        if (missing := _missing(values)).any():
            made = move.keeping_nulls(made, values, pl.Series(missing))
        yield number.name, made


def _narrowed(parents: pl.DataFrame, recipes: pl.DataFrame) -> tuple[pl.DataFrame, _Blend | _Shift]:
    """Return just the parents that the recipes use, if that saves work, and the move among them."""
    rows = [recipes[name].to_numpy() for name in ("source", "neighbor") if name in recipes]
    if parents.height > recipes.height // 8:
        is_used = np.zeros(parents.height, bool)
        for part in rows:
            is_used[part] = True
        used = np.flatnonzero(is_used)
        renumbered = np.empty(parents.height, np.uint32)
        renumbered[used] = np.arange(len(used))
        parents, rows = parents[used], [renumbered[part] for part in rows]
    source, *neighbor = rows
    if neighbor:
        return parents, _Blend(source, neighbor[0], recipes["step"].to_numpy())
    return parents, _Shift(source, recipes["offsets"].to_numpy())


def _moved_as_floats(
    columns: pl.DataFrame, numbers: list[Number], move: _Blend | _Shift
) -> Mapping[str, Floats]:
    """Move all columns at once but those that need exact integers. Give each one's lines."""
    chosen = []
    arrays: list[Floats] = []
    for number in numbers:
        values, menu = series(columns, number.name), number.reading.values
        if number.reading.kind == "embedding":
            arrays.extend(np.ascontiguousarray(as_matrix(values).T))
        elif menu is not None:
            arrays.append(_positions(number.name, menu, values)[1])
        elif values.dtype.is_float():
            arrays.append(values.cast(pl.Float64).to_numpy())
        else:
            continue
        chosen.append(number)
    if not chosen:
        return {}
    places = np.array([place for number in chosen for place in number.places])
    made = move.floats(arrays, places)
    ends = np.cumsum([len(number.places) for number in chosen])
    return {number.name: lines for number, lines in zip(chosen, np.split(made, ends), strict=False)}


def _floats(made: Floats, dtype: pl.DataType, number: Number) -> pl.Series:
    if number.bounds is not None:
        made.clip(*number.bounds.cast(pl.Float64).to_numpy(), out=made)
    if number.reading.kind == "whole":
        np.rint(made, out=made)
        made += 0.0  # Turns -0.0 into 0.0.
    return pl.Series(made).cast(dtype)


def _embedding(lines: Floats, dtype: pl.DataType, bounds: pl.Series | None) -> pl.Series:
    made = lines.T if bounds is None else lines.T.clip(*as_matrix(bounds))
    return pl.Series(np.ascontiguousarray(made)).cast(dtype)


def _positions(name: str, menu: pl.Series, values: pl.Series) -> tuple[Floats, Floats]:
    """Return a column's menu and some of its values as floats on one scale."""
    both = as_floats(name, pl.concat([menu, values]))
    return both[: len(menu)], both[len(menu) :]


def _nearest_on_menu(made: Floats, menu: pl.Series, values: pl.Series) -> pl.Series:
    positions, _ = _positions("", menu, values)
    return menu.gather(np.searchsorted((positions[:-1] + positions[1:]) / 2, made))


def _missing(values: pl.Series) -> Mask:
    if values.dtype == pl.Array:
        return np.asarray(np.isnan(as_matrix(values)).any(axis=1))
    return np.isnan(values.to_numpy()) if values.dtype.is_float() else values.is_null().to_numpy()
