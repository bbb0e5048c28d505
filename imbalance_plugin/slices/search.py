"""The one search: find the few slices in which a marker is far more or less common than elsewhere.

Each p-value is multiplied by the number of slices of its kind that could have been chosen. This is
Bonferroni's correction with weights, and it favors the simpler of two slices that fit equally well.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.slices.binning import BinnedColumn
from imbalance_plugin.slices.candidates import SliceCandidate, SliceScan
from imbalance_plugin.slices.conditions import Slice
from imbalance_plugin.slices.redundancy import Explanation
from imbalance_plugin.slices.significance import Marker, log_p_value
from imbalance_plugin.stats.shares import ALPHA
from imbalance_plugin.threads import one_blas_thread

MORE, LESS = 1, -1  # The directions in which a slice can differ from the other rows.

LOG_ALPHA = math.log(ALPHA / 2)
"""The level of the search. Its tests are approximate, so it uses only half of what is promised."""
# The level at which a pair must beat its parts. It has no bearing on findings in pure noise.
_LOG_PART_ALPHA = math.log(0.05)
# A slice is new if this share of its statistic is left once the earlier slices are allowed for.
# That is a third of its difference. With less, real tables give one fact in several forms.
_LEAST_NEW = 1 / 9


@dataclass(frozen=True, eq=False)
class Found:
    """A slice that passed every test.

    Attributes
    ----------
    rows
        Which of the searched rows are in it.
    direction
        `MORE` if the marker is more common in it than elsewhere, or else `LESS`.
    statistic
        The square of its normal deviate.
    cost
        The logarithm of the factor by which its p-value was multiplied.
    merit
        What slices are ranked by: about how much of the marker each explains.
    """

    slice: Slice
    rows: Mask
    direction: int
    statistic: float
    cost: float
    merit: float

    @property
    def p_value(self) -> float:
        return math.exp(log_p_value(self.statistic) + self.cost)


@one_blas_thread()
def find_slices(
    columns: Sequence[BinnedColumn],
    marker: Marker,
    n: int,
    *,
    wanted: Sequence[int] = (MORE, LESS),
    searches: int = 1,
    widths: Sequence[int] = (1, 2),
    with_groups: Callable[[], Marker] | None = None,
) -> list[Found]:
    """Return up to ``n`` slices, best first. In pure noise, the chance of any is at most `ALPHA`.

    Parameters
    ----------
    wanted
        The directions to look in.
    searches
        The number of searches that share that chance, as those for several classes do.
    widths
        The numbers of conditions that a slice may have.
    with_groups
        Gives the marker with its related rows. Finding those takes time, and can only weaken a
        slice, so it is called only if some slice passes without them.
    """
    columns = [each for each in columns if len(each.runs) and each.sizes.max() < len(each.codes)]
    if not columns or marker.marked.all() or not marker.marked.any():
        return []
    scan = SliceScan(columns, marker, wanted)
    singles = scan.singles()
    candidates = [*(singles if 1 in widths else ()), *(scan.pairs() if 2 in widths else ())]
    tests = _Tests(len(columns), searches)
    candidates = [each for each in candidates if tests.is_significant(each, each.statistic)]
    if candidates and with_groups is not None:
        marker = with_groups()

    found: list[Found] = []
    explanation = Explanation(marker)
    for candidate in sorted(candidates, key=tests.merit, reverse=True):
        rows = candidate.rows()
        if any(are_mostly_the_same(rows, each.rows, marker.weights) for each in found):
            continue
        surprise = _surprise(candidate, rows, explanation) if found else math.inf
        if not tests.is_significant(candidate, surprise):
            continue
        outcome = marker.test(rows)
        if not tests.is_significant(candidate, min(outcome.statistic, surprise / outcome.effect)):
            continue
        if not tests.beats_its_parts(candidate, rows, marker):
            continue
        figures = outcome.statistic, tests.cost(candidate), tests.merit(candidate)
        found.append(Found(candidate.as_slice(), rows, candidate.direction, *figures))
        if len(found) == n:
            break
        explanation.add(candidate)
    return found


def _surprise(candidate: SliceCandidate, rows: Mask, explanation: Explanation) -> float:
    """Return a slice's statistic given the earlier slices, or 0 if they leave it little to say."""
    surprise = explanation.surprise(rows, candidate.direction)
    parts = candidate.parts if len(candidate.parts) > 1 else ()
    is_new = surprise >= _LEAST_NEW * candidate.statistic and all(
        surprise > explanation.surprise(part.rows(), candidate.direction) for part in parts
    )
    return surprise if is_new else 0.0


def are_mostly_the_same(first: Mask, second: Mask, weights: Floats) -> bool:
    """Return whether over half of each slice lies in the other."""
    both, *each = ((weights * rows).sum() for rows in (first & second, first, second))
    return bool(2 * both > max(each))


@dataclass(frozen=True)
class _Tests:
    """The tests of a search among so many columns."""

    columns: int
    searches: int

    def cost(self, candidate: SliceCandidate) -> float:
        """Return the logarithm of the p-value's factor. Singles and pairs each get half of it."""
        choices = math.comb(self.columns, len(candidate.parts)) * min(self.columns, 2)
        return math.log(choices * self.searches) + sum(part.cost for part in candidate.parts)

    def is_significant(self, candidate: SliceCandidate, statistic: float) -> bool:
        return log_p_value(statistic) + self.cost(candidate) <= LOG_ALPHA

    def merit(self, candidate: SliceCandidate) -> float:
        """Return a candidate's merit, less what so large a choice gains by luck."""
        return candidate.merit - 2 * self.cost(candidate)

    def beats_its_parts(self, candidate: SliceCandidate, rows: Mask, marker: Marker) -> bool:
        """Return whether each condition of a pair matters among the rows of the other."""
        if len(candidate.parts) == 1:
            return True
        return all(
            log_p_value(marker.test(rows, held.rows()).statistic)
            + math.log((self.columns - 1) * self.searches)
            + added.cost
            <= _LOG_PART_ALPHA
            for held, added in (candidate.parts, candidate.parts[::-1])
        )
