"""The entry points of the neighbor search, which check their input and choose a method.

`nearest_neighbors` is the public one, and `farthest_distances` is its opposite. `has_nearer` and
`nearest_or_outsiders` answer narrower questions for the strategies. They are far cheaper than a
full search, since most queries are settled by the first few hundred candidates, and then stop.
"""

from __future__ import annotations

import reprlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.neighbors import partitions, tiles, tree
from imbalance_plugin.neighbors.kernels import current_kernel
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.ranking import Ranking, exact_distances, find_duplicates
from imbalance_plugin.neighbors.settings import current_settings, run_here, warn_if_slow
from imbalance_plugin.options import one_of, whole_number
from imbalance_plugin.table.spool import require_memory

# The AVX kernels are about this many times faster than NumPy, so a tree needs more rows to win.
_VECTOR_KERNEL_LEAD = 3

_TIE_BREAK = 1e-3  # As a coordinate, it changes a distance by under a millionth.

# Stopping early is about this many times faster than a full search, with the same effect.
_EARLY_STOP_LEAD = 20


class Neighbors(NamedTuple):
    """One row for each query, nearest first: the neighbors' ``rows`` and their ``distances``."""

    rows: Ints
    distances: Floats


def nearest_neighbors(
    points: Points | ArrayLike,
    k: int,
    *,
    of: ArrayLike | None = None,
    among: ArrayLike | None = None,
    approximate: bool | None = None,
    rng: np.random.Generator | None = None,
) -> Neighbors:
    """Find the ``k`` points nearest to each point.

    A point is never its own neighbor, though its duplicates are. The search runs on Polars' number
    of threads, and its memory grows linearly with the points.

    Parameters
    ----------
    points
        What `Task.points` returns, or a plain matrix with one row for each point.
    k
        How many neighbors to find.
    of
        Positions in ``points`` whose neighbors are wanted, or a mask of them. By default, all.
    among
        Positions in ``points`` that may be neighbors, or a mask of them. By default, all.
    approximate
        Look only in nearby partitions, enough of them to find about 98% of the true neighbors.
        By default the search is exact, unless ``resample`` was given ``approximate=True``.
    rng
        Breaks ties for the last place at random, so that no row is chosen far more often than its
        equals. Without it, the earlier of two rows wins if their computed distances are equal.
        Rounding can tell apart two distances that are equal on paper.

    Examples
    --------
    >>> imb.nearest_neighbors([[0.0], [1.0], [5.0]], k=1).rows.tolist()
    [[1], [0], [1]]
    """
    if not isinstance(points, Points):
        points = Points.of(points)
    k = whole_number("k", k)
    one_of("approximate", approximate, [None, True, False])
    queries = _positions("of", of, len(points))
    is_candidate = np.zeros(len(points), bool)
    is_candidate[_positions("among", among, len(points))] = True
    candidates = np.flatnonzero(is_candidate)
    wanted = k + bool(is_candidate[queries].any())
    if not len(queries):
        return Neighbors(np.empty((0, k), np.int64), np.empty((0, k)))
    if wanted > len(candidates):
        raise ImbalanceError(
            f"Cannot find {counted(k, 'neighbor')} among {counted(len(candidates))}, since a row "
            "is not its own neighbor. Ask for fewer."
        )
    require_memory(
        32 * len(queries) * wanted,  # A row and a distance, and a copy of each.
        f"{counted(k, 'neighbor')} for each of {counted(len(queries))}",
        "Ask for fewer neighbors.",
    )

    # One more neighbor shows whether the last place is tied.
    more = rng is not None and wanted < len(candidates)
    rows, squared = _others(points, queries, candidates, k + more, approximate)
    if rng is not None and more:
        tied = np.flatnonzero(squared[:, k - 1] == squared[:, k])
        rows, squared = np.ascontiguousarray(rows[:, :k]), squared[:, :k]
        if len(tied):
            places = rng.permutation(len(points))
            rows[tied] = _untied(
                points, queries[tied], candidates, squared[tied], places, approximate
            )
    return Neighbors(rows, np.sqrt(squared))


def _others(
    points: Points, queries: Ints, candidates: Ints, k: int, approximate: bool | None
) -> tiles.Found:
    """Search for neighbors other than the query itself."""
    if not np.isin(queries, candidates, kind="table").any():
        return _search(points, queries, candidates, k, approximate)
    rows, squared = _search(points, queries, candidates, k + 1, approximate)
    # Drop the query itself, or the spare neighbor if earlier duplicates crowded it out.
    spare = rows == queries[:, None]
    spare[:, -1] |= ~spare.any(axis=1)
    return rows[~spare].reshape(-1, k), squared[~spare].reshape(-1, k)


def _untied(
    points: Points,
    queries: Ints,
    candidates: Ints,
    squared: Floats,
    places: Ints,
    approximate: bool | None,
) -> Ints:
    """Search again for queries whose last neighbor is tied, and break the ties at random.

    ``places`` is a random permutation of the points. It is added as a feature with a tiny weight.
    """
    k, rows = squared.shape[1], np.empty(squared.shape, np.int64)
    # A search among many duplicates would take quadratic time. Instead, each set of duplicates is
    # put in a random cyclic order, a ring, in which each row takes the k rows that follow it.
    groups = np.full(len(points), -1)
    groups[candidates] = find_duplicates(points, candidates).first
    ring = candidates[np.argsort((groups * len(points) + places)[candidates])]
    starts, ends = (groups[ring].searchsorted(groups[queries], side) for side in ("left", "right"))
    in_ring, at = ends - starts > k, np.empty(len(points), np.int64)
    at[ring] = np.arange(len(ring))
    start, size = starts[in_ring, None], (ends - starts)[in_ring, None]
    rows[in_ring] = ring[start + (at[queries[in_ring], None] - start + np.arange(1, k + 1)) % size]
    if not in_ring.all():
        last = squared[~in_ring, -1]
        weight = _TIE_BREAK * np.sqrt(last[last > 0].min(initial=1)) / len(points)
        numbers, weights = (
            np.column_stack([points.numbers, places]),
            np.append(points.weights, weight),
        )
        apart = Points(numbers, points.categories, weights)
        rows[~in_ring] = _others(apart, queries[~in_ring], candidates, k, approximate)[0]
    return rows


def _search(
    points: Points, queries: Ints, candidates: Ints, k: int, approximate: bool | None
) -> tiles.Found:
    """Choose among a k-d tree, approximate search and brute force, and run it."""
    settings, kernel = current_settings(), current_kernel()
    approximate = settings.approximate if approximate is None else approximate
    # Where the choice could change the result, it must not depend on the kernel.
    lead = 1 if approximate or kernel in ("numpy", "portable") else _VECTOR_KERNEL_LEAD
    if tree.suits(points, len(queries), len(candidates) // lead):
        method = tree.search
    elif approximate:
        if partitions.suits(len(queries), len(candidates), k):
            return partitions.search(points, queries, candidates, k, settings.run)
        method = tiles.search
    else:
        warn_if_slow(points, len(queries), len(candidates))
        method = tiles.search
    return settings.run(method, points, [(queries, candidates)], k)[0]


def _positions(name: str, chosen: ArrayLike | None, count: int) -> Ints:
    """Return an argument that picks among ``count`` points, by position or mask, as positions."""
    every = np.arange(count)
    if chosen is None:
        return every
    with suppress(TypeError, ValueError):
        picks = np.atleast_1d(np.asarray(chosen))
        if not picks.size:
            return every[:0]
        is_mask = picks.dtype == bool and picks.shape == every.shape
        if is_mask or (picks.dtype.kind in "iu" and -count <= picks.min() <= picks.max() < count):
            return np.ravel(every[picks])
    raise ImbalanceError(
        f"{name} must be whole positions below {count:,}, or a Boolean mask with one value for "
        f"each point; got {reprlib.repr(chosen)}."
    )


def farthest_distances(points: Points, k: int, *, of: Ints, among: Ints) -> Floats:
    """Return each row's distances to the ``k`` farthest in ``among``, the least of them first."""
    ranking = Ranking.empty(points, of, k, sign=-1)
    tiles.rank(ranking, np.sort(among))
    return np.sqrt(-ranking.squared[:, ::-1])


def has_nearer(points: Points, k: int, *, of: Ints, among: Ints, than: Ints) -> Mask:
    """Return whether each row in ``of`` has ``k`` rows of ``among`` nearer than its rival.

    ``than`` has the rival of each row. The order is that of `nearest_neighbors`: by distance, then
    by row, and without the row itself.
    """
    places = k + bool(np.isin(of, among).any())
    rivals, bounds = than.astype(np.int64)[:, None], exact_distances(points, of, than)[:, None]
    if tree.suits(points, len(of), len(among) // _EARLY_STOP_LEAD):
        rows, squared = tree.search(points, of, np.sort(among), places)
        nearer = (squared < bounds) | ((squared == bounds) & (rows < rivals))
    else:
        rows, squared = rivals.repeat(places, axis=1), bounds.repeat(places, axis=1)
        tiles.rank(Ranking(points, of, rows, squared), np.sort(among), stop_early=True)
        nearer = rows != rivals
    return np.asarray((nearer & (rows != of[:, None])).sum(axis=1) >= k)


def nearest_or_outsiders(points: Points, k: int, *, members: Ints) -> Ints:
    """Return the ``k`` nearest rows of each of ``members``, of which there are more than ``k``.

    If none of a row's ``k`` nearest is a member, the search may stop early and give `tiles.UNNAMED`
    for all of them.
    """
    settings = current_settings()
    outsiders = np.delete(np.arange(len(points)), members)
    is_plain = settings.run is run_here and not settings.approximate
    if not is_plain or tree.suits(points, len(members), len(points)):
        return nearest_neighbors(points, k, of=members).rows
    warn_if_slow(points, len(members), len(outsiders))
    rows = nearest_neighbors(points, k, of=members, among=members).rows
    squared = exact_distances(points, members.repeat(k), rows.ravel()).reshape(rows.shape)
    tiles.rank(Ranking(points, members, rows, squared), outsiders, stop_early=True)
    return rows
