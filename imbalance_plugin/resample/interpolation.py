"""Make the numbers of new rows, each as its kind and its own rule allow.

Floats are made a block at a time, and each column in place, so that nothing as large as the result
is ever copied. Integers, Decimals and times move in their own dtype, without overflow.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.columns.dtypes import as_matrix
from imbalance_plugin.columns.rules.domains import Grid, ValueRule
from imbalance_plugin.columns.rules.evidence import as_line
from imbalance_plugin.columns.schema.inference import InferredColumn
from imbalance_plugin.neighbors.encoding import as_floats
from imbalance_plugin.neighbors.kernels import current_kernel
from imbalance_plugin.table.names import series
from imbalance_plugin.threads import parallel_map

_BLENDED_ROWS = 2**16  # Shorter calls would leave the threads waiting for the interpreter's lock.
_SHIFTED_VALUES = 2**18


@dataclass(frozen=True)
class Number:
    """A numeric column of the parents.

    ``places`` are its columns among the offsets of a shift, which leaves a target alone. ``bounds``
    holds its least and greatest values, unless all new rows lie between their parents anyway.
    """

    name: str
    reading: InferredColumn
    rule: ValueRule
    places: range | None
    bounds: pl.Series | None

    @property
    def menu(self) -> pl.Series | None:
        return self.reading.values if self.rule.menu is None else self.rule.menu


@dataclass(frozen=True)
class _Blend:
    source: Ints
    neighbor: Ints
    step: Floats

    def floats(self, parents: list[Floats], numbers: list[Number]) -> Floats:
        return interpolated_floats(parents, self.source, self.neighbor, self.step)

    def integers(self, column: IntegerColumn, number: Number) -> pl.Series:
        return column.blend(self.source, self.neighbor, self.step)

    def any_parent(self, marks: Mask) -> Mask:
        return marks.take(self.source) | marks.take(self.neighbor)


@dataclass(frozen=True)
class _Shift:
    source: Ints
    offsets: Floats

    def floats(self, parents: list[Floats], numbers: list[Number]) -> Floats:
        places = np.array([place for number in numbers for place in number.places or ()])
        return shifted_floats(parents, self.source, self.offsets, places)

    def integers(self, column: IntegerColumn, number: Number) -> pl.Series:
        assert number.places is not None
        return column.shift(self.source, self.offsets[:, number.places.start])

    def any_parent(self, marks: Mask) -> Mask:
        return marks.take(self.source)


def moved(
    parents: pl.DataFrame, recipes: pl.DataFrame, numbers: list[Number], nearer: Callable[[], Ints]
) -> dict[str, pl.Series]:
    """Return the new values of those of these columns that recipes blend or shift."""
    if "offsets" in recipes:  # A strategy takes placeholders for values, and so offsets too much.
        numbers = [number for number in numbers if number.places and not number.rule.placeholders]
    if not numbers:
        return {}
    columns, move = _narrowed(parents[[number.name for number in numbers]], recipes)
    lines = _moved_as_floats(columns, numbers, move)

    def finished(number: Number) -> pl.Series:
        values, apart = series(columns, number.name), number.rule.apart
        is_apart = _missing(values) | np.isin(as_line(values), apart) if apart else _missing(values)
        if number.reading.kind == "embedding":
            made = _embedding(lines[number.name], values.dtype, number.bounds)
        elif number.menu is not None:
            made = _nearest_on_menu(lines[number.name][0], number.menu, values)
        elif values.dtype.is_float():
            made = _floats(lines[number.name][0], values.dtype, number)
        else:
            plain = (
                values.zip_with(pl.Series(~is_apart), values.clear(len(values)))
                if apart
                else values
            )
            made = move.integers(IntegerColumn(plain, number.bounds, number.rule.grid), number)
            if number.reading.kind == "whole" and made.dtype.is_decimal():
                made = made.round().cast(values.dtype)
        if not (apart or is_apart.any()):
            return made
        # No value is invented for a null or for one that stands apart, and none turns into one.
        stays = move.any_parent(is_apart) | (np.isin(as_line(made), apart) if apart else False)
        return series(parents, number.name).gather(nearer()).zip_with(pl.Series(stays), made)

    is_slow = recipes.height > _BLENDED_ROWS and any(n.rule != ValueRule() for n in numbers)
    made = parallel_map(finished, numbers) if is_slow else map(finished, numbers)
    return dict(zip([number.name for number in numbers], made, strict=True))


def conformed(
    line: Floats, real: pl.Series, number: Number, is_exact: bool
) -> tuple[pl.Series, Mask]:
    """Give computed values their column's form, and mark those fit to replace ``real`` ones."""
    grid, apart = number.rule.grid, number.rule.apart
    if number.menu is not None:
        values = _nearest_on_menu(np.nan_to_num(line), number.menu, real)
    else:
        if grid and not is_exact:
            grid.snap(line)
        values = from_line(np.rint(line) if number.reading.kind == "whole" else line, real.dtype)
    made, own = as_line(values), as_line(real)
    fits = np.isfinite(line) & np.isfinite(made) & np.isfinite(own)
    fits &= ~(np.isin(made, apart) | np.isin(own, apart))
    if number.bounds is not None:
        low, high = as_line(number.bounds)
        fits &= ~((made < low) | (made > high))
    return values, fits


def from_line(line: Floats, dtype: pl.DataType) -> pl.Series:
    """Undo `as_line` for a number or a time. What the dtype cannot hold becomes null."""
    if dtype.is_float() or dtype.is_decimal():
        return pl.Series(line + 0.0).cast(dtype, strict=False)
    storage = pl.Series(dtype=dtype).to_physical().dtype
    return pl.Series(np.rint(line)).cast(storage, strict=False).cast(dtype, strict=False)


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
        values, menu = series(columns, number.name), number.menu
        if number.reading.kind == "embedding":
            arrays.extend(np.ascontiguousarray(as_matrix(values).T))
        elif menu is not None:
            arrays.append(_positions(number.name, menu, values)[1])
        elif values.dtype.is_float():
            arrays.append(values.to_numpy().astype(np.float64, copy=False))
        else:
            continue
        chosen.append(number)
    if not chosen:
        return {}
    made = move.floats(arrays, chosen)
    ends = np.cumsum([len(number.places or range(1)) for number in chosen])
    return {number.name: lines for number, lines in zip(chosen, np.split(made, ends), strict=False)}


def _floats(made: Floats, dtype: pl.DataType, number: Number) -> pl.Series:
    if number.rule.grid:
        number.rule.grid.snap(made)
    if number.bounds is not None:
        made.clip(*number.bounds.to_numpy().astype(np.float64), out=made)
    if number.reading.kind == "whole":
        np.rint(made, out=made)
        made += 0.0  # Turns -0.0 into 0.0.
    return pl.Series(made) if dtype == pl.Float64 else pl.Series(made).cast(dtype)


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


def interpolated_floats(
    parents: Sequence[Floats], source: Ints, neighbor: Ints, step: Floats
) -> Floats:
    """Return one line of new values for each column of the parents."""
    # These are halved for the while, as their differences could overflow.
    huge = [np.fmax.reduce(np.abs(column), initial=0) > 1e307 for column in parents]
    columns = [
        np.ascontiguousarray(column / 2 if half else column, np.float64)
        for column, half in zip(parents, huge, strict=True)
    ]
    blend_column = _blend_in_numpy if current_kernel() == "numpy" else _blend_compiled

    def fill(rows: slice, lines: Floats) -> None:
        sources, neighbors = source[rows].astype(np.int64), neighbor[rows].astype(np.int64)
        steps = step[rows].astype(np.float64)
        for column, made, half in zip(columns, lines, huge, strict=True):
            blend_column(column, sources, neighbors, steps, made)
            if half:
                made *= 2

    return _filled(fill, len(parents), len(source), _BLENDED_ROWS)


def shifted_floats(
    parents: Sequence[Floats], source: Ints, offsets: Floats, places: Ints
) -> Floats:
    """Return one line of new values for each column, which has its offsets at one of ``places``."""

    def fill(rows: slice, lines: Floats) -> None:
        sources = source[rows].astype(np.intp)
        for column, made, place in zip(parents, lines, places, strict=True):
            column.take(sources, out=made, mode="clip")
            made += offsets[rows, place]

    return _filled(fill, len(parents), len(source), max(1024, _SHIFTED_VALUES // offsets.shape[1]))


def _blend_in_numpy(
    column: Floats, sources: Ints, neighbors: Ints, steps: Floats, made: Floats
) -> None:
    origins = column.take(sources, mode="clip")
    # In any mode but the default, take writes straight to its output.
    column.take(neighbors, out=made, mode="clip")
    made -= origins
    made *= steps
    made += origins


def _blend_compiled(*arrays: Array) -> None:
    from imbalance_plugin.neighbors import _kernel

    _kernel.blend(*arrays)


def _filled(fill: Callable[[slice, Floats], None], width: int, height: int, block: int) -> Floats:
    result = np.empty((width, height))

    def fill_block(start: int) -> None:
        rows = slice(start, start + block)
        with np.errstate(over="ignore"):  # Whatever overflows is clipped afterwards.
            fill(rows, result[:, rows])

    parallel_map(fill_block, range(0, height, block))
    return result


class IntegerColumn:
    """A column as whole numbers of its smallest unit, counted from its least value.

    Only the move away from a parent passes through a float, so large values stay exact. Results
    keep to the steps of the ``grid``, and are clipped to ``bounds`` or the range of ``values``.
    """

    def __init__(self, values: pl.Series, bounds: pl.Series | None, grid: Grid | None) -> None:
        physical = values.to_physical()
        extent = physical if bounds is None else bounds.to_physical()
        low: Any = extent.min() or 0
        high: Any = extent.max() or 0
        self._dtype, self._storage = values.dtype, physical.dtype
        self._wide: Any = pl.UInt128 if physical.dtype == pl.UInt128 else pl.Int128
        if max(-low, high) < 2**61:
            self._wide = pl.Int64
        self._least = pl.Series([low], dtype=self._wide)
        self._span = high - low
        self._per_unit = 10.0 ** getattr(values.dtype, "scale", 0)
        self._step = max(1, round(grid.spacing * self._per_unit)) if grid else 1
        if self._span < 2**61:
            integers = (physical.cast(self._wide) - self._least).fill_null(0)
            self._integers = integers.cast(pl.Int64).to_numpy()
        else:  # Rare, and beyond NumPy's integers.
            self._integers = np.array([0 if n is None else n - low for n in physical], object)

    def blend(self, source: Ints, neighbor: Ints, step: Floats) -> pl.Series:
        start, end = self._integers[source], self._integers[neighbor]
        # From the nearer parent, so that rounding a huge gap cannot overshoot the other one.
        far = step > 0.5
        distance = (end - start).astype(np.float64) * (step - far)
        return self._moved(np.where(far, end, start), distance)

    def shift(self, source: Ints, offset: Floats) -> pl.Series:
        return self._moved(self._integers[source], offset * self._per_unit)

    def _moved(self, start: NDArray[Any], distance: Floats) -> pl.Series:
        distance = np.rint(distance / self._step) * self._step
        distance = distance.clip(-2.0 * self._span, 2.0 * self._span)
        if start.dtype == object:
            integers = (start + np.frompyfunc(int, 1, 1)(distance)).clip(0, self._span)
            physical = pl.Series((integers + self._least[0]).tolist(), dtype=self._wide)
        else:
            integers = (start + distance.astype(np.int64)).clip(0, self._span)
            physical = pl.Series(integers).cast(self._wide) + self._least
        if isinstance(self._dtype, pl.Decimal):
            scale = self._dtype.scale
            tick = pl.Series([Decimal(1).scaleb(-scale)], dtype=pl.Decimal(38, scale))
            return (physical.cast(pl.Decimal(38, 0)) * tick).cast(self._dtype)
        return physical.cast(self._storage).cast(self._dtype)
