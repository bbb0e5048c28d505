"""Measure the association of two columns in a sample, by rank correlation or Cramér's V."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.drift.sample import CODED_LEVELS, PeriodSample
from imbalance_plugin.drift.statistic import Statistic

_CELLS_AT_ONCE = 2**20  # This bounds the working arrays to a few MB.
_CUTS = np.arange(1, 8) / 8  # Ranks in eighths correlate within 0.03 of exact ones.
_NULL = CODED_LEVELS + 1
_CODES = _NULL + 1


def strengths(
    sample: PeriodSample,
    keys: Sequence[Statistic],
    period: int = -1,
    *,
    number: int = 0,
    most: int | None = None,
) -> tuple[Floats, Floats]:
    """Return the strength of each pair of columns, and the number of rows behind it.

    The pairs are measured in one period, or in the class with this ``number`` in it. A pair that
    includes the target is measured on equally many rows of the two largest classes.
    """
    values, rows = np.full(len(keys), np.nan), np.zeros(len(keys))
    with_target = np.array([key.column == sample.target for key in keys], bool)
    lines = np.array([[sample.places[name] for name in key.columns] for key in keys])
    is_signed = np.array([key.topic == "correlation" for key in keys], bool)
    if (~with_target).any():
        codes = _coded(sample.values[:, sample.fair(period, number)[:most]], sample.is_category)
        found = _strengths(*codes, lines[~with_target], is_signed[~with_target])
        values[~with_target], rows[~with_target] = found
    if with_target.any():
        halves = [sample.fair(period, each)[:most] for each in (1, 2)]
        size = min(map(len, halves))
        both = sample.values[:, np.concatenate([half[:size] for half in halves])]
        is_later = bool(sample.labels[0] > sample.labels[1])
        both[sample.places[str(sample.target)]] = np.repeat([is_later, not is_later], size)
        codes = _coded(both, sample.is_category)
        found = _strengths(*codes, lines[with_target], is_signed[with_target])
        values[with_target], rows[with_target] = found
    return values, rows


def _coded(values: Floats, is_category: Mask) -> tuple[Array, Array]:
    """Return coarse ranks for correlations, and bins for Cramér's V. Null has its own bin."""
    ranks = np.zeros(values.shape, np.uint8)
    ranks[is_category] = values[is_category]
    if values.shape[1]:
        numbers = values[~is_category]
        ordered, found = np.sort(numbers), np.zeros(numbers.shape, np.uint8)
        places = np.outer(np.count_nonzero(ordered == ordered, axis=1), _CUTS).astype(np.intp)
        for cut in np.take_along_axis(ordered, places, axis=1).T[:, :, None]:
            found += numbers > cut
            found += numbers >= cut
        ranks[~is_category] = found
    cells = np.where(is_category[:, None], ranks, ranks // 4)
    cells[np.isnan(values)] = _NULL
    return ranks, cells


def _strengths(ranks: Array, cells: Array, lines: Ints, is_signed: Mask) -> tuple[Floats, Floats]:
    """Measure each pair on the rows in which neither number is null."""
    values, size = np.full(len(lines), np.nan), ranks.shape[1]
    if size < 3:
        return values, np.zeros(len(lines))
    known = (cells != _NULL).astype(np.float32)
    centered = ranks - (ranks * known).sum(axis=1, keepdims=True) / np.maximum(
        known.sum(axis=1, keepdims=True), 1
    )
    centered *= known
    squares, in_both = centered**2, np.zeros(len(lines))
    for part in np.array_split(np.arange(len(lines)), 1 + len(lines) * size // _CELLS_AT_ONCE):
        in_both[part] = np.vecdot(*known[lines[part].T])
        signed, plain = part[is_signed[part]], part[~is_signed[part]]
        values[signed] = _correlations(
            *(each[lines[signed].T] for each in (centered, squares, known))
        )
        if len(plain):
            values[plain] = _cramers_v(*cells[lines[plain].T])
    # A nearly constant column is only as informative as the few rows in which it differs.
    counts = _counts(cells, _CODES)[:, :_NULL]
    telling = np.minimum(counts.sum(axis=1), 2 * (counts.sum(axis=1) - counts.max(axis=1)))
    return values, np.minimum(telling[lines].min(axis=1), in_both)


def _correlations(values: Array, squares: Array, known: Array) -> Floats:
    """Return each pair's correlation, over the rows in which both values are known.

    Each array has the shape (2, pairs, rows).
    """
    rows = np.maximum(np.vecdot(*known), 1)
    sums = np.vecdot(values, known[::-1])
    spreads = np.vecdot(squares, known[::-1]) - sums**2 / rows
    products = np.vecdot(*values) - sums.prod(axis=0) / rows
    return np.where(
        spreads.min(axis=0) > 0.1, products / np.sqrt(spreads.clip(0.1).prod(axis=0)), np.nan
    )


def _cramers_v(first: Array, second: Array) -> Floats:
    """Return Cramér's V for each pair of rows of the arrays, corrected for bias (Bergsma, 2013)."""
    tables = _counts(first * np.uint8(_CODES) + second, _CODES**2).reshape(-1, _CODES, _CODES)
    tables = tables[:, :_NULL, :_NULL]
    across, down = tables.sum(axis=2), tables.sum(axis=1)
    size = np.maximum(across.sum(axis=1), 2)
    expected = np.maximum(across[:, :, None] * down[:, None, :], 1)
    free = np.count_nonzero([across, down], axis=2) - 1
    squared = (tables**2 / expected).sum(axis=(1, 2)) - 1 - free.prod(axis=0) / (size - 1)
    fewest = free.min(axis=0)
    return np.where(fewest > 0, np.sqrt(squared.clip(0) / np.maximum(fewest, 1)), np.nan)


def _counts(codes: Array, most: int) -> Ints:
    flat = (codes + most * np.arange(len(codes))[:, None]).ravel()
    return np.bincount(flat, minlength=most * len(codes)).reshape(-1, most)
