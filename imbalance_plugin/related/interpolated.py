"""Test whether a class holds interpolated rows, such as SMOTE and its variants make.

An interpolated row lies on the segment between two rows of its class, which hardly any real row
does (Ganev and others, "SMOTE and Mirrors", 2026). `segments.py` looks for that segment. Real rows
do lie on segments where columns are coarse or depend on each other, so the test has two controls:

- Parallel segments count once. A rule such as ``paid == owed`` puts any number of rows on one
  line, while the segments of SMOTE point in all directions.
- The class must have far more segments than another class, which stands for the real rows.

The rows that are examined are a small sample, but their neighbors are sought in the whole class.
A class without segments can still be given away by its fractions, as `between_levels.py` explains.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.choice import ADDED_COLUMNS
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.columns.values import LARGEST_AVERAGED
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.related.between_levels import share_between_levels, whole_scales
from imbalance_plugin.related.segments import Segments, find_segments
from imbalance_plugin.stats.shares import BEYOND_CHANCE
from imbalance_plugin.table.names import series
from imbalance_plugin.table.samples import GLANCED_ROWS, MOST_SAMPLED_CELLS, sample_strata
from imbalance_plugin.table.strata import Strata, count_strata
from imbalance_plugin.table.table import Table

# A shuffled table with two equal classes ends in a run this long twice in a million times.
_LONG_RUN = 20
_FEWEST_ROWS = 20  # In smaller classes, the test could hardly reach its significance level.
_SIMILAR_SIZE = 0.05  # ADASYN misses the size of the largest class by a few percent.
# A judgement: no oversampler grows a class to over three times the size of every other.
_LEAST_CONTROL_SIZE = 1 / 3
_MOST_COLUMNS, _MOST_CLASSES = 32, 32  # These only bound the time.
# A rare class has few rows in a batch, so they wait for one search. 32 such pools hold 32 MB.
_WAITING_ROWS = 2**12

# The rest were set with benchmarks/resampled_rows.py. Real tables with highly correlated columns,
# such as abalone, pass the test with 14 bits, and none does with 16.
_LEAST_BITS = 16
# The least ratio of the two classes' shares of rows on segments. Real classes reach 2.5.
_LEAST_RATIO = 4
_NEIGHBORS = 64  # The neighbors that are searched, by raw and again by standardized distance.
# Nine real tables in ten have no segment in the screened rows. The tested rows can show a class of
# which a tenth is interpolated.
_SCREENED_ROWS, _TESTED_ROWS = 16, 128


@dataclass(frozen=True)
class Interpolation:
    """The share of the examined rows that look interpolated, in a class and in its control.

    They lie on a segment between two rows, or else between the levels of a scale.
    """

    label: Any
    share: float
    control_label: Any
    control_share: float
    is_on_segments: bool = True


def find_interpolation(
    table: Table,
    target: str,
    *,
    but: Collection[str] = (),
    labels: Table | None = None,
    other_part: Table | None = None,
) -> Interpolation | None:
    """Return a class that holds interpolated rows, or None.

    Parameters
    ----------
    but
        Columns to ignore.
    labels
        The target, in a form that is cheap to read. If given, a class is tested only if it ends
        the table in a long run, or is about as large as another.
    other_part
        More rows with the same columns, in which the ends of a segment may lie.
    """
    columns = _measured_columns(table.schema, (target, *but))
    if len(columns) < 2:
        return None
    strata, _ = (labels or table).once(count_strata, (target,))
    sizes = _class_sizes(strata)
    is_suspect = _can_be_tested(sizes)
    if labels is not None and is_suspect.any():
        is_suspect &= _has_similar_size(sizes) | _ends_the_table(labels, strata)
    suspects = np.flatnonzero(is_suspect)
    suspects = suspects[np.argsort(-sizes[suspects], kind="stable")[:_MOST_CLASSES]]
    if not len(suspects):
        return None
    found = _by_segments(table, other_part, target, columns, sizes, suspects)
    return found or _by_levels(table, target, columns, sizes, suspects)


def _by_segments(
    table: Table,
    other_part: Table | None,
    target: str,
    columns: Sequence[str],
    sizes: Ints,
    suspects: Ints,
) -> Interpolation | None:
    # A few rows are enough to rule out nearly every real class. Of the classes that remain, the one
    # with most segments is tested on more rows.
    strata, _ = table.once(count_strata, (target,))
    examine = functools.partial(_segments_by_class, table, other_part, target, columns)
    counts = np.zeros(len(strata))
    counts[suspects] = [each.count(_LEAST_BITS) for each in examine(suspects, _SCREENED_ROWS)]
    if not counts.any():
        return None
    suspect = int(counts.argmax())
    control = min(_controls(sizes, suspect), key=lambda at: (counts[at], -sizes[at]))
    pair = np.array([suspect, control])
    tested, real = examine(pair, _TESTED_ROWS)
    if not _is_far_more(tested.count(_LEAST_BITS), len(tested), real.count(_LEAST_BITS), len(real)):
        return None
    label, control_label = strata.keys.to_series().gather(pair)
    return Interpolation(label, tested.share(_LEAST_BITS), control_label, real.share(_LEAST_BITS))


def _by_levels(
    table: Table, target: str, columns: Sequence[str], sizes: Ints, suspects: Ints
) -> Interpolation | None:
    columns = [name for name in columns if not table.schema[name].is_integer()]
    if len(columns) < 2:
        return None
    largest = np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]
    drawn = np.zeros_like(sizes)
    drawn[[*largest, *suspects]] = _TESTED_ROWS
    sample = sample_strata(table, columns, [target], drawn)
    numbers, labels = _numbers(sample.rows, columns), table.once(count_strata, (target,))[0].keys
    for control in largest.tolist():
        if not (scales := whole_scales(numbers[sample.strata == control])):
            continue
        for suspect in suspects.tolist():
            share = share_between_levels(numbers[sample.strata == suspect], scales)
            if share and control in _controls(sizes, suspect):
                label, control_label = labels.to_series().gather([suspect, control])
                return Interpolation(label, share, control_label, 0.0, is_on_segments=False)
    return None


def _controls(sizes: Ints, suspect: int) -> list[int]:
    """Return the other classes that are large enough to stand for the real rows."""
    least = max(_FEWEST_ROWS, _LEAST_CONTROL_SIZE * sizes[suspect])
    return [at for at in np.flatnonzero(sizes >= least).tolist() if at != suspect]


def _has_similar_size(sizes: Ints) -> Mask:
    """Mark the classes that are about as large as another."""
    order = sizes.argsort()
    smaller, larger = order[:-1], order[1:]
    is_close = sizes[smaller] >= (1 - _SIMILAR_SIZE) * sizes[larger]
    return np.isin(np.arange(len(sizes)), [smaller[is_close], larger[is_close]])


def _ends_the_table(labels: Table, strata: Strata) -> Mask:
    """Mark the class that all of the table's last `_LONG_RUN` rows belong to, if there is one."""
    rows = int(strata.counts.sum())
    last = strata.codes(labels.take(np.arange(rows - _LONG_RUN, rows), strata.columns))
    return np.asarray(np.bincount(last, minlength=len(strata)) == _LONG_RUN)


def _class_sizes(strata: Strata) -> Ints:
    """Return the rows of each class. Rows without a label form no class."""
    return np.where(strata.keys.to_series().is_null().to_numpy(), 0, strata.counts)


def _can_be_tested(sizes: Ints) -> Mask:
    """Mark the classes that have enough rows, and another class that can be their control."""
    runner_up, largest = np.sort(np.append(sizes, [0, 0]))[-2:]
    largest_other = np.where(sizes == largest, runner_up, largest)
    has_control = largest_other >= np.maximum(_FEWEST_ROWS, _LEAST_CONTROL_SIZE * sizes)
    return np.asarray((sizes >= _FEWEST_ROWS) & has_control)


def _measured_columns(schema: pl.Schema, but: Collection[str]) -> list[str]:
    """Choose the numeric columns, with fractions first since they show a segment best."""
    names = [
        name
        for name, dtype in schema.items()
        if dtype.is_numeric()
        and name not in (*but, *ADDED_COLUMNS)
        and proposal(name) != "identifier"
    ]
    return sorted(names, key=lambda name: schema[name].is_integer())[:_MOST_COLUMNS]


def _is_far_more(found: int, rows: int, expected: int, control_rows: int) -> bool:
    """Compare two counts by their ratio, and by the one-sided exact test of Fisher."""
    if found / rows < _LEAST_RATIO * expected / control_rows:
        return False
    hits, total = found + expected, rows + control_rows
    ways = sum(
        math.comb(hits, few) * math.comb(total - hits, control_rows - few)
        for few in range(expected + 1)
    )
    return ways / math.comb(total, control_rows) <= BEYOND_CHANCE


def _segments_by_class(
    table: Table,
    other_part: Table | None,
    target: str,
    columns: Sequence[str],
    classes: Ints,
    rows: int,
) -> list[Segments]:
    """Draw ``rows`` rows from each of these classes, and find the best segment through each."""
    strata, _ = table.once(count_strata, (target,))
    sizes = np.zeros_like(strata.counts)
    is_held = strata.counts[classes].sum() * len(columns) <= MOST_SAMPLED_CELLS
    sizes[classes] = strata.counts[classes] if is_held else GLANCED_ROWS
    sample = sample_strata(table, columns, [target], sizes)
    numbers = _numbers(sample.rows, columns)

    searches, pools = [], []
    for code in classes.tolist():
        own, ranks = numbers[sample.strata == code], sample.ranks[sample.strata == code]
        # Oversamplers append their rows, so examine the last rows (a quarter) and random ones.
        ranks[-(rows // 4) :] = -1
        queries = own[np.argsort(ranks, kind="stable")[:rows]]
        label = strata.keys.to_series().slice(code, 1)
        searches.append(_Search(label, queries, Points.of(own).standardized().weights))
        pools.append([own] if is_held else [])
    for unread in filter(None, [None if is_held else table, other_part]):
        search = functools.partial(_search_piece, target, columns, searches)
        for found in unread.select([target, *columns]).map(search):
            for pool, nearest in zip(pools, found, strict=True):
                pool.append(nearest)
    return [each.segments(np.vstack(pool)) for each, pool in zip(searches, pools, strict=True)]


@dataclass(frozen=True)
class _Search:
    """The neighbor search in one class.

    ``queries`` are the rows that are examined, and ``weights`` standardize the columns.
    """

    label: pl.Series
    queries: Floats
    weights: Floats

    def neighbors(self, pool: Floats) -> Ints:
        """Return, for each query, the positions of its nearest rows in the pool.

        Some tools choose a row's partner by the raw values, and others by standardized ones. The
        partner may be far away by the other metric, so both are searched.
        """
        numbers, size = np.vstack([pool, self.queries]), len(pool)
        of, among, k = np.arange(size, len(numbers)), np.arange(size), min(_NEIGHBORS, size)
        no_categories = np.empty((len(numbers), 0), np.int32)
        found = [
            nearest_neighbors(
                Points(numbers, no_categories, weights), k, of=of, among=among, approximate=False
            )
            for weights in (self.weights, np.sign(self.weights))
        ]
        return np.hstack([each.rows for each in found])

    def narrowed(self, pool: Floats) -> Floats:
        """Keep the rows that are a neighbor of some query, in their order."""
        return pool[np.unique(self.neighbors(pool))] if len(pool) > _NEIGHBORS else pool

    def segments(self, pool: Floats) -> Segments:
        return find_segments(self.queries, pool, self.neighbors(pool), self.weights)


def _search_piece(
    target: str, columns: Sequence[str], searches: Sequence[_Search], piece: AnyFrame
) -> list[Floats]:
    """Return the rows of each class that are nearest to its queries, among those of one piece."""
    pools = [search.queries[:0] for search in searches]
    for batch in batches(piece):
        for block in batch.iter_slices(MOST_SAMPLED_CELLS // len(columns)):
            for at, search in enumerate(searches):
                own = _numbers(block.filter(series(block, target) == search.label), columns)
                pool = np.vstack([pools[at], own])
                pools[at] = search.narrowed(pool) if len(pool) > _WAITING_ROWS else pool
    return [search.narrowed(pool) for search, pool in zip(searches, pools, strict=True)]


def _numbers(rows: pl.DataFrame, columns: Sequence[str]) -> Floats:
    """Return these columns as a matrix, with NaN for a value that is missing or too large."""
    values = {str(at): series(rows, name).cast(pl.Float64) for at, name in enumerate(columns)}
    numbers = pl.DataFrame(values).to_numpy(order="c", writable=True)
    numbers[np.abs(numbers) > LARGEST_AVERAGED] = np.nan
    return numbers
