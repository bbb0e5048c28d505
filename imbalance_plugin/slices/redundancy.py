"""Tell whether a slice says something new, or only repeats the slices before it.

If long calls convert, then so do long calls on a Monday, and short calls do not. To report that
once, an additive logistic model is fitted to the slices that were chosen. A further slice is new
only if its rows differ from what that model expects.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.slices.candidates import Part, SliceCandidate
from imbalance_plugin.slices.significance import Marker

_ROUNDS = 3  # Rounds of backfitting after each new slice. Each starts from the fit before it.
_PRIOR_ROWS = 0.1  # Added to each count, so that a bin with no marked row has finite log odds.


@dataclass
class _Term:
    """An effect on the log odds for each bin. If it is of a range, it falls away from that.

    ``total`` and ``hits`` weigh all rows of each bin, and the marked ones.
    """

    codes: Ints
    total: Array
    hits: Array
    effects: Floats
    range: Part | None = None
    direction: int = 1


class Explanation:
    """The chance that each row is marked, as far as the chosen slices explain it."""

    def __init__(self, marker: Marker) -> None:
        self._mass, self._hits = marker.mass, marker.mass * marker.marked
        self._rate = self._hits.sum() / self._mass.sum()
        self._odds = np.full(len(self._mass), self._rate / (1 - self._rate))
        self._terms: list[_Term] = []
        self._expected: Floats | None = self._mass * self._rate

    def add(self, candidate: SliceCandidate) -> None:
        """Explain a slice's rows, and the slope that leads up to each of its ranges."""
        for part in candidate.parts:
            column = part.column
            if column.is_ordered and part.stop <= column.ordinary_bins:
                term = self._term(column.codes, column.bins)
                self._terms.append(replace(term, range=part, direction=candidate.direction))
        self._terms.insert(0, self._term(candidate.rows(), 2))
        self._expected = None

    def surprise(self, rows: Mask, direction: int) -> float:
        """Return the G statistic of these rows against the model, or 0 if it points backward."""
        from scipy import special

        if self._expected is None:
            self._expected = self._fitted()
        sums = np.array([each @ rows for each in (self._mass, self._hits, self._expected)])
        rest = np.array([each.sum() for each in (self._mass, self._hits, self._expected)]) - sums
        if direction * (sums[1] - sums[2]) <= 0:
            return 0.0
        total, hits, expected = np.array([sums, rest]).T
        misses, expected_misses = np.maximum(total - hits, 0), np.maximum(total - expected, 0)
        return float(
            2 * (special.kl_div(hits, expected) + special.kl_div(misses, expected_misses)).sum()
        )

    def _term(self, codes: Ints | Mask, bins: int) -> _Term:
        places = codes.astype(np.intp)  # NumPy would convert them at each use.
        total, hits = (np.bincount(places, each, bins) for each in (self._mass, self._hits))
        return _Term(places, total, hits, np.zeros(bins))

    def _fitted(self) -> Floats:
        for _ in range(_ROUNDS):
            for term in self._terms:
                self._update(term)
        return np.asarray(self._mass * self._odds / (1 + self._odds))

    def _update(self, term: _Term) -> None:
        """Move each bin's odds by the ratio of its observed odds to its expected ones."""
        by_row = self._mass * self._odds / (1 + self._odds)
        total, hits = term.total, term.hits
        expected = np.bincount(term.codes, by_row, len(term.effects))
        observed_odds = (hits + _PRIOR_ROWS) / (total - hits + _PRIOR_ROWS)
        expected_odds = (expected + _PRIOR_ROWS) / (total - expected + _PRIOR_ROWS)
        effects = term.effects + np.log(observed_odds / expected_odds)
        if term.range is not None:
            information = (expected + _PRIOR_ROWS) / (1 + expected_odds)
            effects = _falling_away(effects, information, term.range, term.direction)
        self._odds *= np.exp(effects - term.effects)[term.codes]
        term.effects = effects


def _falling_away(effects: Floats, weights: Floats, part: Part, direction: int) -> Floats:
    """Fit the effects by a curve that peaks in a range, and never rises again away from it.

    So a range explains the slope beside it, and not a second peak. Nulls get no effect.
    """
    from scipy import optimize

    bins = part.column.ordinary_bins
    peak = 0 if not part.start else bins if part.stop == bins else (part.start + part.stop) // 2
    fitted = np.zeros(len(effects))
    for side, rises in ((slice(0, peak), direction > 0), (slice(peak, bins), direction < 0)):
        if side.start < side.stop:
            fit = optimize.isotonic_regression(
                effects[side], weights=weights[side], increasing=rises
            )
            fitted[side] = fit.x
    return fitted
