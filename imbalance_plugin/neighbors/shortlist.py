"""Shortlist the candidates that could be among a query's nearest, in NumPy or in compiled code.

Each query has a *limit*, an upper bound on the squared distance to its k-th neighbor. A shortlister
takes a *tile*, which is a range of the candidates, and lowers the limits by what it finds there. It
returns every pair whose estimated distance is within the limit. This is the only step that differs
between the kernels.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.estimates import Estimates, Estimator, QueryBlock

DONE = -np.inf
"""The limit of a query that needs no more candidates, and so costs no more time."""

# Candidates that are first tested together, by their least estimate. It affects only speed.
_GROUP = 32
_COMPILED_PAIR = np.dtype([("query", np.int32), ("candidate", np.int32), ("estimate", np.float32)])


class Pairs(NamedTuple):
    """Indices of queries in their block, indices of candidates, and their estimated distances."""

    queries: Ints
    candidates: Ints
    estimates: Estimates


class Shortlister(Protocol):
    def __call__(self, tile: slice, limits: Estimates) -> Pairs:
        """Lower ``limits`` in place, and return the pairs within them. No tile may come twice."""


def shortlister(estimator: Estimator, probe: QueryBlock, k: int) -> Shortlister:
    """Start the search for the ``k`` nearest candidates of a block of queries."""
    return (_InNumpy if estimator.kernel == "numpy" else _Compiled)(estimator, probe, k)


class _Compiled:
    """The shortlister that calls ``_kernel.c``."""

    def __init__(self, estimator: Estimator, probe: QueryBlock, k: int) -> None:
        self._estimator = estimator
        self._probe = probe
        self._least = np.full((len(probe.terms), k), np.inf, np.float32)

    def __call__(self, tile: slice, limits: Estimates) -> Pairs:
        from imbalance_plugin.neighbors import _kernel

        estimator, probe = self._estimator, self._probe
        packed = _kernel.shortlist(
            estimator.kernel,
            estimator.terms[tile],
            estimator.codes[tile],
            probe.terms,
            probe.codes,
            estimator.sign,
            estimator.growth,
            probe.slack,
            self._least,
            limits,
        )
        pairs = np.frombuffer(packed, _COMPILED_PAIR)
        return Pairs(pairs["query"], pairs["candidate"] + np.int64(tile.start), pairs["estimate"])


class _InNumpy:
    """The shortlister that needs no compiler.

    It spreads the candidates over some slots, and keeps each slot's least estimate. Those belong to
    different candidates, so the k-th least of them bounds the k-th neighbor.
    """

    def __init__(self, estimator: Estimator, probe: QueryBlock, k: int) -> None:
        self._estimator = estimator
        self._probe = probe
        self._k = k
        self._places = np.arange(len(probe.terms))
        self._slot_minima = np.full((max(32, 6 * k), len(probe.terms)), np.inf, probe.terms.dtype)
        self._next_slot = 0
        self._scratch = np.empty(0, probe.terms.dtype)

    def __call__(self, tile: slice, limits: Estimates) -> Pairs:
        if not (active := limits[self._places] > DONE).all():
            self._places = self._places[active]
            self._probe = QueryBlock._make(part[active] for part in self._probe)
            self._slot_minima = self._slot_minima.compress(active, axis=1)
        places, k = self._places, self._k
        estimates = self._estimate(tile)
        # Most of the work is on the least estimate of each group of evenly spaced candidates.
        minima = estimates.reshape(_GROUP, -1).min(axis=0).reshape(-1, len(places))
        self._update_slots(minima if 2 * k <= len(minima) else estimates)
        kth = np.partition(self._slot_minima, k - 1, axis=0)[k - 1]
        limits[places] = np.minimum(limits[places], self._estimator.ceiling(kth, self._probe))
        rows, columns, values = _within(estimates, minima, limits[places])
        return Pairs(places[columns], rows + tile.start, values)

    def _estimate(self, tile: slice) -> Estimates:
        """Return the estimates from a tile's candidates (down) to the queries (across)."""
        estimator, probe = self._estimator, self._probe
        terms = estimator.terms[tile]
        cells = len(terms) * len(probe.terms)
        if len(self._scratch) < cells:
            self._scratch = np.empty(cells, terms.dtype)
        estimates = self._scratch[:cells].reshape(len(terms), -1)
        np.matmul(terms, probe.terms.T, out=estimates)
        add_mismatch = np.add if estimator.sign > 0 else np.subtract
        for codes, query_codes in zip(estimator.codes[tile].T, probe.codes.T.copy(), strict=True):
            add_mismatch(estimates, codes[:, None] != query_codes, out=estimates)
        return estimates

    def _update_slots(self, estimates: Estimates) -> None:
        """Lower the slots' minima by these estimates, taking the slots in rotation."""
        while len(estimates):
            slots = self._slot_minima[self._next_slot : self._next_slot + len(estimates)]
            np.minimum(slots, estimates[: len(slots)], out=slots)
            estimates = estimates[len(slots) :]
            self._next_slot = (self._next_slot + len(slots)) % len(self._slot_minima)


def _within(
    estimates: Estimates, minima: Estimates, limits: Estimates
) -> tuple[Ints, Ints, Estimates]:
    """Return the row, column and value of each estimate within its column's limit."""
    width = estimates.shape[1]
    groups = np.flatnonzero(minima <= limits)
    members = estimates.reshape(_GROUP, -1).take(groups, axis=1)
    hits = np.flatnonzero(members <= limits[groups % width])
    member, group = np.divmod(hits, max(1, len(groups)))
    rows, columns = np.divmod(member * minima.size + groups[group], width)
    return rows, columns, members.ravel()[hits]
