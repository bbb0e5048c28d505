"""Find identical rows, which would otherwise make a search take quadratic time.

No estimate can tell them apart, so all would be shortlisted. But ties go to the earlier row, so
only the first ``k`` can be among anyone's ``k`` nearest. And as queries, they share one answer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.neighbors.points import Points

_SAMPLED_ROWS = 1024
_BLOCK_ROWS = 4096


class Copies(NamedTuple):
    """For each row: the place of the ``first`` that equals it, and how many come ``earlier``."""

    first: Ints
    earlier: Ints


def find_copies(points: Points, rows: Ints) -> Copies:
    """Find copies among ``rows``. Those too rare to meet in a sample do no harm, and are missed."""
    places = np.arange(len(rows))
    copies = Copies(places.copy(), np.zeros_like(places))
    sample = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLED_ROWS), replace=False)
    if np.diff(np.sort(_fingerprints(points, sample))).all():
        return copies
    order = _fingerprints(points, rows).argsort(kind="stable")
    # A shared fingerprint only brings rows together. Each is then compared with the one before.
    starts_run = np.ones(len(rows), bool)
    for start in range(1, len(rows), _BLOCK_ROWS):
        bits = _bits(points, rows[order[start - 1 : start + _BLOCK_ROWS]])
        starts_run[start : start + _BLOCK_ROWS] = (bits[1:] != bits[:-1]).any(axis=1)
    run_starts = np.maximum.accumulate(places * starts_run)
    copies.first[order], copies.earlier[order] = order[run_starts], places - run_starts
    return copies


def without_surplus_copies(points: Points, candidates: Ints, k: int) -> Ints:
    """Return ascending ``candidates``, less those that follow ``k`` identical ones."""
    return candidates[find_copies(points, candidates).earlier < k]


def _fingerprints(points: Points, rows: Ints) -> Words:
    width = _bits(points, rows[:1]).shape[1]
    factors = np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64)
    blocks = np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS))
    return np.concatenate([_bits(points, block) @ factors for block in blocks])


def _bits(points: Points, rows: Ints) -> Words:
    """Return rows in pieces of 32 bits, which a product with 64 bits mixes well."""
    numbers = points.numbers.take(rows, axis=0) + 0.0  # Turns -0.0 into 0.0.
    parts = numbers.view(np.uint32), points.categories.take(rows, axis=0).view(np.uint32)
    return np.concatenate(parts, axis=1, dtype=np.uint64)
