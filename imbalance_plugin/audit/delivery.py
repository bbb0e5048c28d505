"""Cut the table under audit into the periods that a history can judge, and read it once.

An extract seldom holds whole periods and nothing else. It may run from 02:00 to 02:00, or bring a
few late rows. Such ends are put together with the period that they complete.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.audit.usual import Usual, UsualRows
from imbalance_plugin.profile.history import History
from imbalance_plugin.profile.stratified_sample import PeriodCounts

_A_FEW = 0.25
_SURELY_A_PERIOD = 20


class Period(NamedTuple):
    """A ``start``, which is NaN if not known, its ``rows``, and what would be ``usual``."""

    start: float
    rows: float
    usual: Usual


@dataclass(frozen=True)
class Delivery:
    """The periods to judge, and those that are ``stale`` or ``absent`` between the others.

    ``places`` gives the number of the judged period for each line of the census, or -1.
    """

    places: Ints
    periods: list[Period]
    stale: list[Period] = field(default_factory=list)
    absent: list[Period] = field(default_factory=list)

    @classmethod
    def of(cls, census: PeriodCounts, history: History, usual_rows: UsualRows) -> Delivery:
        starts, rows = census.starts, census.rows
        parts = list(map(Period, starts, rows, map(usual_rows.at, starts)))
        is_old, is_stale = _old_and_stale(parts, history)
        is_whole = ~is_old & np.array([each.rows >= each.usual.least for each in parts], bool)
        if len(whole := np.flatnonzero(is_whole)):
            is_whole[whole[0] : whole[-1]] = ~is_old[whole[0] : whole[-1]]
            is_whole = _with_true_ends(census, is_whole, is_old, usual_rows.length)

        periods = [parts[at] for at in np.flatnonzero(is_whole)]
        places = np.append(np.where(is_whole, is_whole.cumsum() - 1, -1), -1)
        ends = np.flatnonzero(np.append(~is_whole & ~is_stale, True))
        if periods and len(ends) == 1:  # Only rows with no time are left.
            places[-1] = -1 if periods[1:] else 0
        elif census.counts[ends].any():
            pieces = [parts[at] for at in ends[:-1]] or [
                Period(math.nan, 0, usual_rows.at(math.nan))
            ]
            places[ends] = _place_ends(periods, pieces, census.counts[ends].sum(), history)
        absent = [
            Period(start, 0, usual_rows.at(start))
            for before, after in zip(starts[is_whole], starts[is_whole][1:], strict=False)
            if after - before > 1.5 * usual_rows.length and not usual_rows.has_gaps
            if (start := before + usual_rows.length) not in history.starts
        ]
        return cls(places, periods, [parts[at] for at in np.flatnonzero(is_stale)], absent)


def _old_and_stale(parts: list[Period], history: History) -> tuple[Mask, Mask]:
    """Mark the periods that the history has passed, and those with more than a few late rows."""
    starts, rows = (np.array([each[at] for each in parts]) for at in (0, 1))
    if not history.is_delivered:
        return np.zeros(len(parts), bool), np.zeros(len(parts), bool)
    known, typical = dict(zip(history.starts, history.rows, strict=True)), np.median(history.rows)
    held: Floats = np.array([known.get(start, 0) for start in starts])
    last = history.starts[history.rows >= typical / 10][-1]  # Stray rows do not move it.
    is_old = (starts < last) | (rows <= 2 * held)
    is_late = rows <= _A_FEW * np.where(held > 0, held, typical)
    completes = (starts >= last) & (held + rows <= [each.usual.most for each in parts])
    is_stale = is_old & ~is_late & ~(completes & (rows != held))
    # Rows that come late come with new ones.
    return is_old, is_old if rows[~is_old].sum() <= rows[is_stale].sum() / 10 else is_stale


def _with_true_ends(census: PeriodCounts, is_whole: Mask, is_old: Mask, length: float) -> Mask:
    """The times of day of its rows tell better than their number whether a period is whole."""
    first, last = np.flatnonzero(is_whole)[[0, -1]]
    opens, closes = (census.first - census.starts) / length, (census.last - census.starts) / length
    if first != last and opens[first] > closes[last]:
        is_whole[[first, last]] = False
    elif (closes[last] > 0.5) and not is_old[-1] and census.rows[-1] >= _SURELY_A_PERIOD:
        is_whole[-1] |= closes[-1] - opens[-1] > 0.8 * (closes[last] - opens[last])
    return is_whole


def _place_ends(periods: list[Period], pieces: list[Period], rows: float, history: History) -> int:
    """Add the pieces to the period that they complete, or else as one more. Return its number."""
    largest = max(pieces, key=lambda each: each.rows)
    # Half of a Friday and half of a Saturday have as many rows as something between the two.
    bounds = [each.usual for each in pieces if each.rows >= largest.rows / 20]
    between = replace(
        largest.usual,
        **{part: pick(getattr(each, part) for each in bounds) for pick, part in _WIDEST},
    )
    if periods and rows < between.least:
        at = 0 if largest.start > periods[-1].start else len(periods) - 1
        host = periods[at]
        if not host.usual.excess(host.rows + rows):
            periods[at] = host._replace(rows=host.rows + rows)
            return at
        if largest.rows <= _A_FEW * host.usual.center or not history.is_delivered:
            return at
    periods.append(Period(largest.start, rows, between))
    return len(periods) - 1


_WIDEST = ((min, "low"), (max, "high"), (min, "least"), (max, "most"))
