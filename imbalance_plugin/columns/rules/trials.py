"""Test many candidate rules at once, each between a *subject* and one column.

A subject is the fixed side of a rule: the determinant of a dependency, the lower column of an
inequality, or the condition of a zero. The candidates are a mask, with a row for each subject and a
column for each column of the sample. They are tested first on a few rows and then on more. One
passes if it is seldom violated, and is violated far more often once the rows are shuffled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.rules.evidence import MAX_VIOLATIONS, Evidence, is_significant
from imbalance_plugin.settings import CACHED_VALUES

Subject = TypeVar("Subject")

# Candidates are screened on this many rows in turn, to save time. Most fail on the first few.
_STAGES = (16, 96, 512)

Violations = Callable[[Ints, Floats, Ints], Mask]
"""Marks the cells that violate a rule.

It takes positions in `Trials.rows`, with a row for each subject. It also takes the values to test
there, whose first axis has the candidate columns, and the indices of those columns.
"""


def in_blocks(subjects: Sequence[Subject], cells_of_each: int) -> Iterator[Sequence[Subject]]:
    """Yield the subjects in blocks whose arrays fit the cache. The blocks change no result."""
    step = max(1, CACHED_VALUES // max(1, cells_of_each))
    return (subjects[start : start + step] for start in range(0, len(subjects), step))


@dataclass(frozen=True)
class Trials:
    """The tests of some subjects.

    Attributes
    ----------
    rows
        The rows in which the first subject is tested, then those of the second, and so on.
    totals
        How many of those rows each subject has.
    against_any_rows
        Whether the first rows of the sample show what chance would give. Otherwise a subject's own
        rows do, rotated by half.
    """

    evidence: Evidence
    violations: Violations
    rows: Ints
    totals: Ints
    against_any_rows: bool = False

    @cached_property
    def starts(self) -> Ints:
        return np.asarray(self.totals.cumsum() - self.totals)

    def passing(self, candidates: Mask, share: float = MAX_VIOLATIONS) -> Mask:
        """Mark the candidates that at most a ``share`` of the rows violate, and not by chance."""
        passing, totals = candidates.copy(), self.totals[:, None]
        for size in _STAGES:
            screened = passing & (totals > size)
            if not screened.any():
                break
            # Allow twice the share and two more, so that a true rule seldom fails by bad luck.
            passing &= self._count(screened, size) <= 2 + 2 * share * size
            if size > _STAGES[0] and (screened := screened & passing).any():
                passing &= ~screened | (self._count(screened, size, shuffled=True) > 0)
        if not passing.any():
            return passing
        most, tries = int(totals.max()), len(self.evidence.names) ** 2
        violated = self._count(passing, most)
        passing &= violated <= share * totals
        by_chance = self._count(passing, most, shuffled=True)
        return np.asarray(passing & is_significant(violated, by_chance, totals, tries))

    def _count(self, tested: Mask, size: int, *, shuffled: bool = False) -> Ints:
        """Count the violations of the ``tested`` candidates, in each subject's first rows.

        Subjects with nothing to test get zeros. Another untested candidate may get its count.
        """
        counts, width = np.zeros(tested.shape, np.int32), int(tested.any(axis=0).sum())
        for block in in_blocks(np.flatnonzero(tested.any(axis=1)).tolist(), size * width):
            subjects = np.array(block)
            (columns,) = tested[subjects].any(axis=0).nonzero()
            starts, totals = self.starts[subjects, None], self.totals[subjects, None]
            ranks = np.arange(min(size, totals.max()))
            cases = starts + np.minimum(ranks, totals - 1)
            if not shuffled:
                rows = self.rows.take(cases)
            elif self.against_any_rows:
                rows = cases - starts
            else:
                rotated = cases - totals // 2
                rows = self.rows.take(np.where(rotated < starts, rotated + totals, rotated))
            marks = self.violations(cases, self.evidence.at(rows, columns), columns)
            marks &= ranks < totals
            # This sum is fast however the marks lie in memory, which `marks.sum` is not.
            found = np.einsum("csr->sc", marks.view(np.uint8), dtype=np.int32)
            counts[subjects[:, None], columns] = found
        return counts
