"""Tell from their values that rows were blended from other rows, as SMOTE and its kin do.

A blend lies on the segment between two rows of its class, which hardly any real row does (Ganev and
others, "SMOTE and Mirrors", 2026). Coarse or dependent columns do put real rows there, so we always
ask the same of rows that should be real, and only the contrast counts. A copy is no blend.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Mask
from imbalance_plugin.columns.choice import ADDED_COLUMNS
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.related.outcomes import Outcomes
from imbalance_plugin.table.names import column, series
from imbalance_plugin.table.samples import GLANCED_ROWS
from imbalance_plugin.table.table import Table

FEWEST_ROWS, ASKED_ROWS = 20, 32
LARGEST_SHARE = 0.75
"""No oversampler grows a class to more of the table than this."""

_MOST_COLUMNS, _HELD_CELLS, _BLOCK_ROWS = 48, 2**21, 2**14
_NEIGHBORS, _PAIRS = 192, 12
_MISFITS = 0.2  # The share of columns that may be off the segment, such as ids and derived ones.
_BITS = (1, 3, 6, 12, 24)  # The finer the columns, the more evidence a blend gives.
_FEWEST_REAL = (4, 6, 8, 16, ASKED_ROWS)  # How many of a class's first rows may be real.
_FIRST_ASKED, _MOST_HALVINGS = 8, 5
_ROUNDING = 1e-6  # Of a value, as in Float32 or a text file.
_FALSE_ALARMS = 1e-4
_FEWEST_WHOLE_ROWS, _MOST_LEVELS = 50, 20


def measured_columns(schema: pl.Schema, but: Collection[str]) -> list[str]:
    """Choose the columns that could show a blend. It takes two."""
    names = [
        name
        for name, dtype in schema.items()
        if dtype.is_numeric()
        and name not in (*but, *ADDED_COLUMNS)
        and proposal(name) != "identifier"
    ]
    names.sort(key=lambda name: schema[name].is_integer())
    return names[:_MOST_COLUMNS] if len(names) > 1 else []


def points_of(rows: pl.DataFrame, columns: Sequence[str]) -> Floats:
    """Return these columns as an array, in which NaN stands for all that is not finite."""
    points = np.empty((rows.height, len(columns)), order="F")
    for at, name in enumerate(columns):
        points[:, at] = series(rows, name).cast(pl.Float64).to_numpy()
    points[np.isinf(points)] = np.nan
    return points


@dataclass(frozen=True)
class ClassRows:
    """The rows of one class. They are ``held`` if they are few, and else read at each question."""

    table: Table
    is_member: pl.Expr
    columns: Sequence[str]
    held: Floats | None

    @classmethod
    def of(
        cls, table: Table, target: str, label: Any, count: int, columns: Sequence[str]
    ) -> ClassRows:
        is_member = column(target) == pl.lit(label, table.schema[target])
        table = table.select([target, *columns])
        held = None
        if count * len(columns) <= _HELD_CELLS:
            held = np.vstack([*table.map(functools.partial(_ends, is_member, columns, count))])
        return cls(table, is_member, columns, held)

    def ends(self, rows: int) -> tuple[Floats, Floats]:
        """Return so many first rows, and last ones."""
        points = self.held
        if points is None:
            read = functools.partial(_ends, self.is_member, self.columns, rows)
            points = np.vstack([*self.table.map(read)])
        return points[:rows], points[-rows:]

    def around(self, asked: Floats) -> Floats:
        """Return rows among which are the nearest neighbors of each of these."""
        if self.held is not None:
            return nearest(self.held, asked)
        read = functools.partial(_nearest_in_piece, self.is_member, self.columns, asked)
        return nearest(np.vstack([*self.table.map(read)]), asked)


def ends_in_blends(table: Table, labels: Table, target: str, but: Collection[str] = ()) -> Any:
    """Return the class whose blends were appended to the table, or None.

    ``labels`` holds the target, and is cheap to read. It alone clears nearly every table.
    """
    columns = measured_columns(table.schema, (target, *but))
    if not columns:
        return None
    strata = Outcomes.of(labels, target).strata
    rows = int(strata.counts.sum())
    last = labels.take(np.arange(max(0, rows - ASKED_ROWS), rows), [target])
    codes = strata.codes(last)[::-1]
    run = int(np.cumprod(codes == codes[:1]).sum())
    if run < FEWEST_ROWS:
        return None
    label, count = series(last, target)[-1], int(strata.counts[codes[0]])
    if strata.keys.to_series()[int(codes[0])] is None or count > LARGEST_SHARE * rows:
        return None
    members = ClassRows.of(table, target, label, count, columns)
    first, tail = members.ends(min(run, count - count // 4))
    if _leave_their_levels(table, target, label, columns, tail, rows):
        return label
    is_even = (strata.counts == count).sum() > 1
    if is_even and members.held is not None:
        before = count - _last_run(labels, members.is_member)
        if _huddle_by(members.held[before:], members.held[:before]):
            return label
    is_kept = ~(np.diff(tail, axis=0) > 0).all(axis=0)  # A counter may have been added later.
    first, tail = first[: count - len(tail)] * is_kept, tail * is_kept

    def pool_for(asked: Floats) -> Floats:
        return _without(members.around(asked) * is_kept, tail)

    few = tail[-_FIRST_ASKED:]  # They clear a table that is only sorted.
    if surprises(few, pool_for(few)).max() < _BITS[0]:
        return None
    if _are_blends(tail, first, pool_for(np.vstack([first, tail]))):
        return label
    if members.held is None:
        return None
    # On a coarse grid, a real row seems to lie between its own blends. So try to leave those out.
    before = count - _last_run(labels, members.is_member)
    halves = (count >> times for times in range(1, _MOST_HALVINGS + 1))
    for size in (size for size in (before, *halves) if size >= max(before, _FEWEST_REAL[0])):
        pool = nearest(members.held[:size] * is_kept, np.vstack([first, tail]))
        if _are_blends(tail, first[:size], pool):
            return label
    return None


def _are_blends(tail: Floats, first: Floats, pool: Floats) -> bool:
    # The rows of one customer, which differ in a single amount, are one piece of evidence.
    is_new = (np.diff(np.nan_to_num(tail), axis=0) != 0).sum(axis=1) > 1
    theirs = surprises(tail[np.append(True, is_new)], pool)
    if np.median(theirs) < _BITS[0]:
        return False
    real = surprises(first, pool)
    return any(
        stands_out(theirs >= bits, real[:size] >= bits)
        for bits in _BITS
        if np.median(theirs) >= bits
        for size in _FEWEST_REAL
    )


def _huddle_by(later: Floats, earlier: Floats) -> bool:
    """Tell whether later rows lie far nearer to earlier ones than those do to each other.

    That shows blends in columns too coarse to show a segment. It is weaker evidence, so it is only
    asked of a class that is exactly as large as another.
    """
    if len(earlier) < FEWEST_ROWS:
        return False
    is_kept = ~(np.diff(later, axis=0) > 0).all(axis=0)
    unit = np.where(is_kept, _scale(earlier)[1], np.inf)

    def gaps(rows: Floats, own: int) -> Floats:
        """Each row's distance to the nearest but its ``own``, leaving out copies."""
        asked = rows[:: math.ceil(len(rows) / (4 * ASKED_ROWS))]
        each = (np.nansum(((earlier - row) / unit) ** 2, axis=1) for row in asked)
        found = np.array([np.partition(distances, own)[own] for distances in each])
        return np.asarray(found[found > 0])

    theirs, real = gaps(later, 0), gaps(earlier, 1)
    if min(len(theirs), len(real)) < FEWEST_ROWS:
        return False
    near = np.quantile(real, 0.25)
    return stands_out(theirs < near, real < near)


def _last_run(labels: Table, is_member: pl.Expr) -> int:
    run = 0
    for rows, last in labels.map_batches(functools.partial(_run_in, is_member)):
        run = run + rows if last == rows else last
    return run


def _run_in(is_member: pl.Expr, batch: pl.DataFrame) -> tuple[int, int]:
    others = batch.select(other=~is_member.fill_null(False)).to_series().arg_true()
    return batch.height, batch.height - 1 - others[-1] if len(others) else batch.height


def stands_out(blends: Mask, real: Mask) -> bool:
    """Tell whether far more of some rows lie on segments than of others, by Fisher's test."""
    if not len(real) or blends.mean() < real.mean() + 0.3:
        return False
    hits, rows = int(blends.sum() + real.sum()), len(blends) + len(real)
    ways = sum(
        math.comb(hits, few) * math.comb(rows - hits, len(real) - few)
        for few in range(int(real.sum()) + 1)
    )
    return ways / math.comb(rows, len(real)) <= _FALSE_ALARMS


def _without(points: Floats, others: Floats) -> Floats:
    is_other = np.isin(points[:, 0], others[:, 0]) | np.isnan(points[:, 0])
    unwanted = {row.tobytes() for row in others}
    is_other[is_other] = [row.tobytes() in unwanted for row in points[is_other]]
    return points[~is_other]


def nearest(points: Floats, asked: Floats) -> Floats:
    """Keep the points that are among the nearest of any that is ``asked``, in their order."""
    if len(points) <= len(asked) * _NEIGHBORS:
        return points
    center, unit = _scale(asked)
    targets = np.nan_to_num((asked - center) / unit).astype(np.float32)
    kept, reach = points[:0], np.full((len(asked), 1), np.inf, np.float32)
    for start in range(0, len(points), _BLOCK_ROWS):
        block = points[start : start + _BLOCK_ROWS]
        block = block[(_distances(block, center, unit, targets) <= reach).any(axis=0)]
        kept = np.vstack([kept, block])
        if len(kept) > len(asked) * _NEIGHBORS:
            distances = _distances(kept, center, unit, targets)
            places = distances.argpartition(_NEIGHBORS, axis=1)[:, :_NEIGHBORS]
            reach = np.take_along_axis(distances, places, axis=1).max(axis=1, keepdims=True)
            kept = kept[np.unique(places)]
    return kept


def surprises(asked: Floats, pool: Floats) -> Floats:
    """Return how surprising it is, in bits, that each row lies so near a segment of the pool."""
    if len(pool) < 2:
        return np.zeros(len(asked))
    everyone = np.vstack([asked, pool])
    with np.errstate(all="ignore"):
        gaps = np.diff(np.sort(everyone, axis=0), axis=0)
        grid = np.where(gaps > 0, gaps, np.inf).min(axis=0)
        varies = np.isfinite(grid)
        asked, pool, grid = asked[:, varies], pool[:, varies], grid[varies]
        _, unit = _scale(everyone[:, varies])
        return np.array([_bits(row, pool, grid, unit) for row in asked])


def _bits(row: Floats, pool: Floats, grid: Floats, unit: Floats) -> float:
    """Weigh the evidence of the row's best segment.

    A column in which it equals an end says nothing, since tools take some columns from one parent.
    """
    step = np.maximum(grid, _ROUNDING * np.nan_to_num(np.abs(row)))
    offsets = np.nan_to_num(pool - row)
    offsets[np.abs(offsets) < step / 2] = 0
    distances = ((offsets / unit) ** 2).sum(axis=1)
    near = np.argsort(np.where(distances > 0, distances, np.inf), kind="stable")[:_NEIGHBORS]
    one, other = _straightest(offsets[near] / unit)
    one, other = offsets[near[one]], offsets[near[other]]
    if not len(one):
        return 0.0
    # Each column says how far along the segment the row is, give or take its rounding.
    speaks = one * other != 0
    along, slack = one / (one - other), step / np.abs(one - other)
    is_inside = one * other < 0
    agree = np.abs(along[:, :, None] - along[:, None]) <= slack[:, :, None] + slack[:, None]
    agree &= is_inside[:, :, None] & is_inside[:, None]
    bits = np.log2((np.minimum(np.abs(one), np.abs(other)) / step).clip(1))
    # A column that sets the place is no evidence, and none is worth more than that column.
    worth = np.minimum(bits[:, :, None], bits[:, None])
    evidence = (worth * agree).sum(axis=2) - bits
    speaking = speaks.sum(axis=1, keepdims=True)
    return float(np.where(agree.sum(axis=2) >= (1 - _MISFITS) * speaking, evidence, 0).max())


def _straightest(offsets: Floats) -> tuple[Any, Any]:
    """Return the pairs of rows that lie most nearly in opposite directions."""
    signs, marks = np.sign(offsets), (offsets != 0).astype(float)
    shared, lengths = marks @ marks.T, offsets**2 @ marks.T
    opposed = (shared - signs @ signs.T) / 2
    one, other = np.nonzero(np.triu((opposed >= 2) & (opposed >= (1 - _MISFITS) * shared)))
    products = (offsets @ offsets.T)[one, other]
    cosines = products / np.sqrt(lengths[one, other] * lengths[other, one])
    # Few columns line up by chance more easily than many.
    surprise = (opposed[one, other] - 1) * -np.log((1 + cosines).clip(1e-12))
    best = np.argsort(-surprise, kind="stable")[:_PAIRS]
    return one[best], other[best]


def _leave_their_levels(
    table: Table, target: str, label: Any, columns: Sequence[str], tail: Floats, rows: int
) -> bool:
    """Tell whether the last rows lie between the few whole values that the table begins with.

    This finds the SMOTE of Weka, which takes a step of its own in each column.
    """
    is_between = np.array([len(np.unique(each[each % 1 > 0])) for each in tail.T]) >= len(tail) / 2
    if is_between.sum() < 2:
        return False
    names = [name for name, between in zip(columns, is_between, strict=True) if between]
    first = table.take(np.arange(min(rows, GLANCED_ROWS)), [target, *names])
    points = points_of(first, names)
    is_fraction = points % 1 > 0
    whole_rows = np.where(is_fraction.any(axis=0), is_fraction.argmax(axis=0), len(points))
    end = np.sort(whole_rows)[-2]
    is_own = (series(first, target).head(end) == label).fill_null(False).to_numpy()
    # Sorted classes may just differ, so rows of this class must lie among the others.
    if end < _FEWEST_WHOLE_ROWS or (is_own[:-1] & ~is_own[1:]).sum() < 2:
        return False
    found = 0
    for early, late in zip(points[:end].T, tail[:, is_between].T, strict=True):
        levels = np.unique(early[~np.isnan(early)])
        if 1 < len(levels) <= _MOST_LEVELS and not (levels % 1).any():
            found += not ((late < levels[0]) | (late > levels[-1])).any()
    return found >= 2


def _scale(points: Floats) -> tuple[Floats, Floats]:
    known = np.ma.masked_invalid(points)
    with np.errstate(all="ignore"):
        center, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    return center, np.where(spread > 0, spread, np.inf)


def _distances(points: Floats, center: Floats, unit: Floats, targets: Array) -> Floats:
    """Give each target its squared distances, but for a constant."""
    scaled = ((points - center) / unit).clip(-1e6, 1e6).astype(np.float32)
    scaled[np.isnan(scaled)] = 0
    return np.asarray(np.einsum("ij,ij->i", scaled, scaled) - 2 * targets @ scaled.T)


def _ends(is_member: pl.Expr, columns: Sequence[str], rows: int, piece: AnyFrame) -> Floats:
    kept = pl.DataFrame(schema=piece.collect_schema())
    for batch in batches(piece.filter(is_member)):
        kept = pl.concat([kept, batch])
        if kept.height > 2 * rows:
            kept = pl.concat([kept.head(rows), kept.tail(rows)])
    return points_of(kept, columns)


def _nearest_in_piece(
    is_member: pl.Expr, columns: Sequence[str], asked: Floats, piece: AnyFrame
) -> Floats:
    kept = asked[:0]
    for batch in batches(piece.filter(is_member)):
        for block in batch.iter_slices(8 * _BLOCK_ROWS):
            kept = nearest(np.vstack([kept, points_of(block, columns)]), asked)
    return kept
