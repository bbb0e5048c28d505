"""Compute the numeric columns of new rows, by linear interpolation or by adding an offset.

SMOTE and its variants ask for ``source + step * (neighbor - source)``. Strategies such as ROSE ask
for ``source + offset``. Each result is then fitted to its column's domain: it is rounded to the
grid or the closed set, and clipped to the bounds. `repair` enforces the rules between columns
afterwards.

Floats are computed in place, so that nothing as large as the result is copied.
Integers, Decimals and times are computed as integers, so they stay exact and cannot overflow.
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
from imbalance_plugin.columns.rules.domains import Domain, Grid
from imbalance_plugin.columns.rules.evidence import float_values
from imbalance_plugin.columns.schema.inference import InferredColumn
from imbalance_plugin.neighbors.encoding import as_floats
from imbalance_plugin.neighbors.kernels import current_kernel
from imbalance_plugin.table.names import series
from imbalance_plugin.table.ranks import count_reached
from imbalance_plugin.threads import parallel_map

# These sizes change no result. With less work than that for each, the threads would spend their
# time starting, and waiting for the interpreter's lock.
_BLOCK_ROWS = 2**16
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class NumericColumn:
    """A column of the parents whose new values are computed.

    Attributes
    ----------
    places
        Its positions among a strategy's offsets. It is None for a binned target, which has none.
    bounds
        Its least and greatest values, to which new ones are clipped, or None if that is needless.
    """

    name: str
    inferred: InferredColumn
    domain: Domain
    places: range | None
    bounds: pl.Series | None

    @property
    def closed_set(self) -> pl.Series | None:
        return self.inferred.values if self.domain.closed_set is None else self.domain.closed_set


@dataclass(frozen=True)
class _Interpolation:
    """New rows at ``source + step * (neighbor - source)``."""

    source: Ints
    neighbor: Ints
    step: Floats

    def floats(self, parents: list[Floats], numbers: list[NumericColumn]) -> Floats:
        return interpolated_floats(parents, self.source, self.neighbor, self.step)

    def integers(self, column: IntegerColumn, number: NumericColumn) -> pl.Series:
        return column.interpolate(self.source, self.neighbor, self.step)

    def any_parent(self, marks: Mask) -> Mask:
        return marks.take(self.source) | marks.take(self.neighbor)


@dataclass(frozen=True)
class _Displacement:
    """New rows at ``source + offsets``."""

    source: Ints
    offsets: Floats

    def floats(self, parents: list[Floats], numbers: list[NumericColumn]) -> Floats:
        places = np.array([place for number in numbers for place in number.places or ()])
        return shifted_floats(parents, self.source, self.offsets, places)

    def integers(self, column: IntegerColumn, number: NumericColumn) -> pl.Series:
        assert number.places is not None
        return column.shift(self.source, self.offsets[:, number.places.start])

    def any_parent(self, marks: Mask) -> Mask:
        return marks.take(self.source)


def new_numbers(
    parents: pl.DataFrame,
    recipes: pl.DataFrame,
    numbers: list[NumericColumn],
    nearer: Callable[[], Ints],
) -> dict[str, pl.Series]:
    """Return the new values of each of these columns that the recipes change.

    ``nearer`` gives the position of each new row's nearer parent.
    """
    if "offsets" in recipes:
        # Placeholders such as -999 inflate a strategy's noise, so such columns are not shifted.
        numbers = [number for number in numbers if number.places and not number.domain.placeholders]
    if not numbers:
        return {}
    columns, method = _used_parents(parents[[number.name for number in numbers]], recipes)
    floats = _new_floats(columns, numbers, method)

    def finished(number: NumericColumn) -> pl.Series:
        values, point_masses = series(columns, number.name), number.domain.point_masses
        is_special = _missing(values)
        if point_masses:
            is_special = is_special | np.isin(float_values(values), point_masses)
        if number.inferred.kind == "embedding":
            made = _finished_embedding(floats[number.name], values.dtype, number.bounds)
        elif number.closed_set is not None:
            made = _nearest_in_set(floats[number.name][0], number.closed_set, values)
        elif values.dtype.is_float():
            made = _finished_floats(floats[number.name][0], values.dtype, number)
        else:
            ordinary = values
            if point_masses:
                ordinary = values.zip_with(pl.Series(~is_special), values.clear(len(values)))
            integers = IntegerColumn(ordinary, number.bounds, number.domain.grid)
            made = method.integers(integers, number)
            if number.inferred.kind == "whole" and made.dtype.is_decimal():
                made = made.round().cast(values.dtype)
        if not (point_masses or is_special.any()):
            return made
        # Inherit the value if a parent has a null or a point mass, or the result lands on one.
        inherits = method.any_parent(is_special)
        if point_masses:
            inherits |= np.isin(float_values(made), point_masses)
        return series(parents, number.name)[nearer()].zip_with(pl.Series(inherits), made)

    is_slow = recipes.height > _BLOCK_ROWS and any(n.domain != Domain() for n in numbers)
    made = parallel_map(finished, numbers) if is_slow else map(finished, numbers)
    return dict(zip([number.name for number in numbers], made, strict=True))


def fitted_to_domain(
    floats: Floats, real: pl.Series, number: NumericColumn, is_exact: bool
) -> tuple[pl.Series, Mask]:
    """Round a formula's results to their column's domain, and mark those that are usable.

    A result is usable if it is within bounds, and neither it nor the parent's ``real`` value is
    missing or a point mass.
    """
    grid, point_masses = number.domain.grid, number.domain.point_masses
    if number.closed_set is not None:
        values = _nearest_in_set(np.nan_to_num(floats), number.closed_set, real)
    else:
        if grid and not is_exact:
            grid.snap(floats)
        values = from_float_values(
            np.rint(floats) if number.inferred.kind == "whole" else floats, real.dtype
        )
    made, own = float_values(values), float_values(real)
    fits = np.isfinite(floats) & np.isfinite(made) & np.isfinite(own)
    fits &= ~(np.isin(made, point_masses) | np.isin(own, point_masses))
    if number.bounds is not None:
        low, high = float_values(number.bounds)
        fits &= ~((made < low) | (made > high))
    return values, fits


def from_float_values(floats: Floats, dtype: pl.DataType) -> pl.Series:
    """Undo `float_values` for numbers or times. A value that the dtype cannot hold becomes null."""
    if dtype.is_float() or dtype.is_decimal():
        return pl.Series(floats + 0.0).cast(dtype, strict=False)
    storage = pl.Series(dtype=dtype).to_physical().dtype
    return pl.Series(np.rint(floats)).cast(storage, strict=False).cast(dtype, strict=False)


def _used_parents(
    parents: pl.DataFrame, recipes: pl.DataFrame
) -> tuple[pl.DataFrame, _Interpolation | _Displacement]:
    """Return the parents that the recipes use, and the recipes as arrays that point into them."""
    rows = [recipes[name].to_numpy() for name in ("source", "neighbor") if name in recipes]
    # With many new rows for each parent, nearly all parents are used, so skip this.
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
        return parents, _Interpolation(source, neighbor[0], recipes["step"].to_numpy())
    return parents, _Displacement(source, recipes["offsets"].to_numpy())


def _new_floats(
    columns: pl.DataFrame, numbers: list[NumericColumn], method: _Interpolation | _Displacement
) -> Mapping[str, Floats]:
    """Compute all columns together, except those that need exact integers.

    Each column maps to a matrix with one row, or with a row for each coordinate of an embedding.
    """
    chosen = []
    arrays: list[Floats] = []
    for number in numbers:
        values, closed_set = series(columns, number.name), number.closed_set
        if number.inferred.kind == "embedding":
            arrays.extend(np.ascontiguousarray(as_matrix(values).T))
        elif closed_set is not None:
            arrays.append(_positions(number.name, closed_set, values)[1])
        elif values.dtype.is_float():
            arrays.append(values.to_numpy().astype(np.float64, copy=False))
        else:
            continue
        chosen.append(number)
    if not chosen:
        return {}
    made = method.floats(arrays, chosen)
    ends = np.cumsum([len(number.places or range(1)) for number in chosen])
    return {number.name: block for number, block in zip(chosen, np.split(made, ends), strict=False)}


def _finished_floats(made: Floats, dtype: pl.DataType, number: NumericColumn) -> pl.Series:
    if number.domain.grid:
        number.domain.grid.snap(made)
    if number.bounds is not None:
        made.clip(*number.bounds.to_numpy().astype(np.float64), out=made)
    if number.inferred.kind == "whole":
        np.rint(made, out=made)
        made += 0.0  # Turns -0.0 into 0.0.
    return pl.Series(made) if dtype == pl.Float64 else pl.Series(made).cast(dtype)


def _finished_embedding(block: Floats, dtype: pl.DataType, bounds: pl.Series | None) -> pl.Series:
    made = block.T if bounds is None else block.T.clip(*as_matrix(bounds))
    return pl.Series(np.ascontiguousarray(made)).cast(dtype)


def _positions(name: str, closed_set: pl.Series, values: pl.Series) -> tuple[Floats, Floats]:
    """Return a column's closed set and some of its values, as floats on one scale."""
    both = as_floats(name, pl.concat([closed_set, values]))
    return both[: len(closed_set)], both[len(closed_set) :]


def _nearest_in_set(made: Floats, closed_set: pl.Series, values: pl.Series) -> pl.Series:
    positions, _ = _positions("", closed_set, values)
    # A value that lies just halfway goes to the lower member.
    cuts = np.nextafter((positions[:-1] + positions[1:]) / 2, np.inf)
    return closed_set[count_reached(cuts, made)]


def _missing(values: pl.Series) -> Mask:
    if values.dtype == pl.Array:
        return np.asarray(np.isnan(as_matrix(values)).any(axis=1))
    return np.isnan(values.to_numpy()) if values.dtype.is_float() else values.is_null().to_numpy()


def interpolated_floats(
    parents: Sequence[Floats], source: Ints, neighbor: Ints, step: Floats
) -> Floats:
    """Return a matrix with a row of interpolated values for each column of the parents."""
    sources, neighbors = source.astype(np.int64), neighbor.astype(np.int64)
    steps, result = np.ascontiguousarray(step, np.float64), np.empty((len(parents), len(source)))
    interpolate = _interpolate_in_numpy if current_kernel() == "numpy" else _interpolate_compiled

    # Each thread writes whole columns. In blocks of rows, both would touch the same new huge page
    # of memory at once, and the system would clear it for each.
    def fill(columns: slice) -> None:
        for column, made in zip(parents[columns], result[columns], strict=True):
            # Values near the largest float are halved and doubled, as a difference could overflow.
            is_huge = np.fmax.reduce(np.abs(column), initial=0) > 1e307
            column = np.ascontiguousarray(column / 2 if is_huge else column, np.float64)
            interpolate(column, sources, neighbors, steps, made)
            if is_huge:
                made *= 2

    _in_blocks(fill, len(parents), max(1, 2 * _BLOCK_VALUES // max(1, len(source))))
    return result


def shifted_floats(
    parents: Sequence[Floats], source: Ints, offsets: Floats, places: Ints
) -> Floats:
    """Return a matrix with a row of shifted values for each column of the parents.

    ``places`` has the position of each column in ``offsets``.
    """
    result = np.empty((len(parents), len(source)))

    def fill(rows: slice) -> None:
        sources = source[rows].astype(np.intp)
        for column, made, place in zip(parents, result[:, rows], places, strict=True):
            column.take(sources, out=made, mode="clip")
            made += offsets[rows, place]

    _in_blocks(fill, len(source), max(1024, _BLOCK_VALUES // offsets.shape[1]))
    return result


def _interpolate_in_numpy(
    column: Floats, sources: Ints, neighbors: Ints, steps: Floats, made: Floats
) -> None:
    for start in range(0, len(made), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        origins, block = column.take(sources[rows], mode="clip"), made[rows]
        # In any mode but the default, take writes straight to its output.
        column.take(neighbors[rows], out=block, mode="clip")
        block -= origins
        block *= steps[rows]
        block += origins


def _interpolate_compiled(*arrays: Array) -> None:
    from imbalance_plugin.neighbors import _kernel

    _kernel.blend(*arrays)


def _in_blocks(fill: Callable[[slice], None], count: int, size: int) -> None:
    """Call ``fill`` on threads, for each slice of this ``size`` of ``range(count)``."""

    def fill_block(start: int) -> None:
        with np.errstate(over="ignore"):  # Whatever overflows is clipped afterwards.
            fill(slice(start, start + size))

    parallel_map(fill_block, range(0, count, size))


class IntegerColumn:
    """Exact interpolation of integers, Decimals and times.

    Values are held as whole numbers of the column's smallest unit, counted from its least value.
    Only the distance from a parent passes through a float, so large values stay exact. Results are
    rounded to the ``grid``, and clipped to ``bounds``, or else to the range of ``values``.
    """

    def __init__(self, values: pl.Series, bounds: pl.Series | None, grid: Grid | None) -> None:
        physical = values.to_physical()
        extent = physical if bounds is None else bounds.to_physical()
        low: Any = extent.min() or 0
        high: Any = extent.max() or 0
        self._dtype, self._storage = values.dtype, physical.dtype
        self._wide: Any = pl.UInt128 if physical.dtype == pl.UInt128 else pl.Int128
        # Below 2**61, a value plus twice the span still fits an Int64.
        if max(-low, high) < 2**61:
            self._wide = pl.Int64
        self._least = pl.Series([low], dtype=self._wide)
        self._span = high - low
        self._per_unit = 10.0 ** getattr(values.dtype, "scale", 0)
        self._step = max(1, round(grid.spacing * self._per_unit)) if grid else 1
        self._origin: int | None = None
        # A grid is learned from floats, which must be exact for its origin to be trusted.
        if grid and 1 < self._step <= self._span and max(-low, high) / self._per_unit < 2**53:
            origin = grid.origin * 10 ** getattr(values.dtype, "scale", 0) // 10**grid.decimals
            self._origin = (origin - low) % self._step
        if self._span < 2**61:
            integers = (physical.cast(self._wide) - self._least).fill_null(0)
            self._integers = integers.cast(pl.Int64).to_numpy()
        else:  # Rare, and beyond NumPy's integers.
            self._integers = np.array([0 if n is None else n - low for n in physical], object)

    def interpolate(self, source: Ints, neighbor: Ints, step: Floats) -> pl.Series:
        start, end = self._integers.take(source), self._integers.take(neighbor)
        # Start from the nearer parent, so that rounding a huge gap cannot overshoot the other.
        far = step > 0.5
        distance = (end - start).astype(np.float64) * (step - far)
        return self._added(np.where(far, end, start), distance)

    def shift(self, source: Ints, offset: Floats) -> pl.Series:
        return self._added(self._integers[source], offset * self._per_unit)

    def _added(self, start: NDArray[Any], distance: Floats) -> pl.Series:
        if self._origin is not None:  # A parent may be one of the few values off the grid.
            excess = (start - self._origin) % self._step
            start, distance = start - excess, distance + excess.astype(np.float64)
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
