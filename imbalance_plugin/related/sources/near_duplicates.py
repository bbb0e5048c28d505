"""Rows that lie far nearer to each other than to the rest.

Those are copies with a little noise, visits to one site on a map, or rows of one person who has
fixed attributes and no id. Distances are between ranks, so no unit or outlier matters. A row is in
a *tight cluster* if the distances to its nearest neighbors take a sudden jump.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.dtypes import as_matrix, is_embedding
from imbalance_plugin.columns.schema.accumulators import MOST_VALUES
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.errors import listed
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.samples import CodedSample, has_fractions
from imbalance_plugin.related.sources.base import Context, GroupSource, Proposal
from imbalance_plugin.table.names import known_values, series
from imbalance_plugin.table.table import Table
from imbalance_plugin.threads import one_blas_thread

_ROWS, _FIRST_QUERIES, _MOST_COLUMNS = 2000, 160, 24  # These bound the time to a few milliseconds.
# Judgements: a cluster has at most 31 rows of the sample, and at most a fortieth of it. Larger
# clusters are real structure in the data, which new rows will share.
_LARGEST_CLUSTER, _FEWEST_CLUSTERS = 31, 40
# With a jump of 3 in 5% of the rows, and labels that differ by 3.5 standard errors across it, one
# of 145 independent tables passed, and copies with noise of 0.05 deviations were found.
_JUMP, _TIGHT_SHARE, _CLEARLY = 3, 0.05, 3.5
# The label must agree this much better inside the jump, as a correlation. A label that follows
# the features smoothly gains under 0.1, since only the rows near its border can differ.
_LEAST_GAIN = 0.2
# A judgement: the gain must be larger if rows are close in only some columns, since such rows are
# often not duplicates. One flight on two days is an example.
_LEAST_GAIN_IN_PART = 0.5
_CLOSE = 0.02  # In ranks. Noise of 0.02 deviations leaves nine in ten pairs this close.
_LINKS = 10  # Linking each row to so many neighbors connects even a large cluster.
_BLOCK_ROWS = 80  # The distances of so many rows fit in a CPU cache.
_REGION_COLUMNS = 4  # A box in more columns is wider in each, so it cuts fewer clusters.


@dataclass(frozen=True, eq=False)
class NearDuplicateClusters(Grouping):
    """Single-linkage clusters, with links of up to ``radius`` in the columns ``space``."""

    space: tuple[str, ...] = ()
    radius: float = 0.0

    @property
    def columns(self) -> list[str]:
        return list(self.space)

    def keys(self, table: Table) -> pl.Expr:
        """Cluster all rows of a table. This holds their values in the ``space``."""
        rows = pl.concat(table.select(self.space).map_batches(pl.DataFrame.clone))
        points = _ranked(_values(rows, self.space), None)
        hashes = rows.select(self.key).to_series()
        firsts = hashes.arg_unique().to_numpy()
        firsts = firsts[hashes.gather(firsts).arg_sort().to_numpy()]  # Ignore the row order.
        clusters = _connected(points[firsts], self.radius)
        # Each cluster is named by one of its rows, so that it keeps its name as the table grows.
        _, named_by, places = np.unique(clusters, return_index=True, return_inverse=True)
        names = hashes.gather(firsts[named_by[places]])
        return self.key.replace(hashes.gather(firsts), names)


class NearDuplicates(GroupSource):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        uniform, schema = context.sampler.uniform, context.schema
        self._names = [
            name
            for name, levels in zip(uniform.names, uniform.levels, strict=True)
            if levels > MOST_VALUES and name not in context.time_forms and not proposal(name)
            if is_embedding(schema[name]) or schema[name].is_numeric()
            if not (schema[name].is_integer() and levels == len(uniform))  # That is a counter.
        ][:_MOST_COLUMNS]
        self._samples: list[Callable[[], CodedSample]] = []
        if len(all_values := _values(uniform.rows, self._names)) > 1:
            self._sorted_values = [np.sort(values) for values in all_values]
            # A uniform sample breaks up small clusters, and one region holds too few large ones, so
            # both samples are tried.
            self._samples = [*self._region(), lambda: uniform]

    def _region(self) -> list[Callable[[], CodedSample]]:
        """Ask for all rows in a box around the middle of the table, if that is not the whole."""
        sampler, schema = self.context.sampler, self.context.schema
        uniform = sampler.uniform
        names = [name for name in self._names if schema[name].is_numeric()][:_REGION_COLUMNS]
        share = uniform.share * _ROWS / len(uniform)
        if share >= 1 or not names:
            return []
        # Each column in turn narrows the rows that the ones before it left.
        places, inside = np.arange(len(uniform)), pl.lit(True)
        for name in names:
            own = _values(uniform.rows, [name])[0][places]
            if not np.isfinite(own).any():
                continue
            half = share ** (1 / len(names)) / 2
            known = np.sort(own[~np.isnan(own)])
            ends = np.array([0.5 - half, 0.5 + half]) * (len(known) - 1)
            low, high = np.interp(ends, np.arange(len(known)), known)
            inside &= known_values(schema, name).cast(pl.Float64).is_between(low, high)
            places = places.compress((own >= low) & (own <= high))
        return [sampler.where(inside, share)]

    def proposals(self) -> Iterator[Proposal]:
        for draw in self._samples:
            sample = draw()
            if len(sample) > _ROWS:
                sample = sample.take(np.sort(sample.shuffled[:_ROWS]))
            if len(sample) < 2 * _FEWEST_CLUSTERS:
                continue
            points = _ranked(_values(sample.rows, self._names), self._sorted_values)
            searched = []
            with one_blas_thread():
                for space, columns in self._spaces(points):
                    is_part = len(space) < len(self._names)
                    jump = _jump(sample, points[:, columns], space, is_part)
                    searched.append((jump, columns, space))
            (gain, radius), columns, space = max(searched, key=lambda each: each[0])
            if gain:
                yield self._proposal(sample, points[:, columns], space, radius)
                return

    def _spaces(self, points: Floats) -> Iterator[tuple[Sequence[str], Ints]]:
        """Yield all columns, and then the subset in which rows cluster, such as coordinates."""
        yield self._names, np.arange(points.shape[1])
        if points.shape[1] == len(self._names) > 2:
            columns = _clustered_columns(points)
            if 1 < len(columns) < len(self._names):
                yield [self._names[at] for at in columns], columns

    def _proposal(
        self, sample: CodedSample, points: Floats, space: Sequence[str], radius: float
    ) -> Proposal:
        schema = self.context.schema
        key = pl.struct(known_values(schema, name) for name in space).hash()
        shared = f"are nearly equal in {listed(space, most=3)}"
        grouping = NearDuplicateClusters(
            space[0], "near duplicates", key, shared, "such set", space=tuple(space), radius=radius
        )
        return Proposal(grouping, sample, _connected(points, radius), lambda *_: [])


def _values(rows: pl.DataFrame, names: Sequence[str]) -> list[Floats]:
    """Return these columns as floats, with NaN for null. An embedding gives its first few."""
    columns: list[Floats] = []
    for values in map(functools.partial(series, rows), names):
        if is_embedding(values.dtype):
            columns.extend(as_matrix(values).T[:_MOST_COLUMNS].astype(np.float64))
        else:
            columns.append(values.cast(pl.Float64).to_numpy())
    return columns


def _ranked(columns: Sequence[Floats], among: Sequence[Floats] | None) -> Floats:
    """Return a matrix of each value's rank from 0 to 1, in its column or ``among`` sorted ones.

    NaN is last.
    """
    ranks = np.empty((len(columns[0]), len(columns)))
    for place, own in enumerate(columns):
        order = own.argsort()  # Sorted values are found several times faster.
        ordered = own[order] if among is None else among[place]
        ranks[order, place] = ordered.searchsorted(own[order]) / len(ordered)
    return ranks


def _tight_clusters(points: Floats) -> tuple[Ints, Ints, Ints, Floats] | None:
    """Find the rows that are in a tight cluster, or return None if too few are.

    Return those rows, the nearest neighbor of each, its first neighbor beyond the jump in distance,
    and the distance to that neighbor.
    """
    k, every_row = min(_LARGEST_CLUSTER, len(points) // _FEWEST_CLUSTERS), np.arange(len(points))
    first = every_row[:: len(points) // _FIRST_QUERIES + 1]
    if _may_jump(points, first, k).mean() < _TIGHT_SHARE:
        return None
    asked = np.flatnonzero(_may_jump(points, every_row, k))
    neighbors, distances = nearest_neighbors(points, k, of=asked, approximate=False)
    jumps = distances[:, 1:] > _JUMP * distances[:, :-1]
    if len(rows := np.flatnonzero(jumps.any(axis=1))) < _TIGHT_SHARE * len(points):
        return None
    # Take the last jump, since two rows may be especially close within a cluster.
    past = k - 1 - jumps[rows, ::-1].argmax(axis=1)
    return asked[rows], neighbors[rows, 0], neighbors[rows, past], distances[rows, past]


def _may_jump(points: Floats, asked: Ints, k: int) -> Mask:
    """Mark the rows whose ``k`` least distances may have a jump. No row with a jump is missed.

    Rough distances, without the rows that they lead to, cost a fraction of a neighbor search.
    """
    centered = (points - 0.5).astype(np.float32)
    norms = np.einsum("ij,ij->i", centered, centered)
    # A query's product with these terms is its squared distance to each row, less its own norm.
    terms = np.vstack([-2 * centered.T, norms])
    queries = np.hstack([centered[asked], np.ones((len(asked), 1), np.float32)])
    least = np.empty((len(asked), k + 1))
    for start in range(0, len(asked), _BLOCK_ROWS):
        products = queries[start : start + _BLOCK_ROWS] @ terms
        products.partition(k)
        least[start : start + _BLOCK_ROWS] = products[:, : k + 1]
    squared = np.sort(least)[:, 1:] + norms[asked, None]  # The very least is the row's own.
    error = (points.shape[1] + 2) ** 2 * np.finfo(np.float32).eps  # A bound on the rounding.
    return np.asarray((squared[:, 1:] + error > _JUMP**2 * (squared[:, :-1] - error)).any(axis=1))


def _jump(
    sample: CodedSample, points: Floats, space: Sequence[str], is_part: bool
) -> tuple[int, float]:
    """Test whether labels agree more within tight clusters than just outside (McNemar's test).

    Return the net number of rows that agree only within, or 0 if that is not significant. Also
    return a radius that is well below the distance to the next cluster.
    """
    # Two columns may only be a code and its price, so require fractions in both, as coordinates
    # have.
    if points.shape[1] == 2 and not all(has_fractions(series(sample.rows, n)) for n in space):
        return 0, 0.0
    if (tight := _tight_clusters(points)) is None:
        return 0, 0.0
    classes, (rows, nearest, beyond, distances) = sample.classes, tight
    inside, outside = (classes[rows] == classes[others] for others in (nearest, beyond))
    gained, lost = np.count_nonzero(inside & ~outside), np.count_nonzero(outside & ~inside)
    differ_by_chance = 1 - np.square(np.bincount(classes) / len(classes)).sum()
    # Two rows of a cluster often give the same evidence, which doubles the variance.
    gain = _LEAST_GAIN_IN_PART if is_part else _LEAST_GAIN
    least = max(gain * differ_by_chance * len(rows), _CLEARLY * np.sqrt(2 * (gained + lost)))
    if gained - lost <= least:
        return 0, 0.0
    # Where the label changes, the jump surely leads to another cluster.
    return int(gained - lost), float(np.median(distances[inside & ~outside])) / 2


def _clustered_columns(points: Floats) -> Ints:
    """Return the columns in which rows cluster together.

    The rows are sorted by each column in turn. Another column clusters with that one if consecutive
    rows are then close in it far more often than by chance.
    """
    best, most = np.empty(0, int), 0.0
    by_chance = _share_of_close_steps(points) + 1 / len(points)
    # Twice as often as by chance, and by five standard errors.
    least_excess = np.maximum(by_chance, 5 * np.sqrt(by_chance / len(points)))
    # Ranks in a sample stay distinct in 16 bits, which NumPy sorts by radix.
    orders = (points.T * (2**16 - 1)).astype(np.uint16).argsort(kind="stable")
    for place, order in enumerate(orders):
        excess = _share_of_close_steps(points.take(order, axis=0)) - by_chance
        stands_out = excess > least_excess
        stands_out[place] = False
        if (total := float(excess[stands_out].sum())) > most:
            best, most = np.union1d(np.flatnonzero(stands_out), [place]), total
    return best


def _share_of_close_steps(points: Floats) -> Floats:
    """Return, for each column, how often a row is close to the one before it."""
    steps = points[1:] - points[:-1]
    close = np.flatnonzero(np.abs(steps, out=steps) < _CLOSE)
    return np.bincount(close % points.shape[1], minlength=points.shape[1]) / len(steps)


def _connected(points: Floats, radius: float) -> Ints:
    """Number the sets of rows that steps of at most this length connect (single linkage)."""
    from scipy import sparse

    distinct, places = np.unique(points, axis=0, return_inverse=True)
    if (k := min(_LINKS, len(distinct) - 1)) < 1:
        return np.zeros(len(points), np.int64)
    neighbors, distances = nearest_neighbors(distinct, k, approximate=True)
    rows, columns = np.nonzero(distances <= radius)
    links = (np.ones(len(rows), bool), (rows, neighbors[rows, columns]))
    graph = sparse.coo_array(links, shape=(len(distinct),) * 2)
    return np.asarray(
        sparse.csgraph.connected_components(graph, directed=False)[1][places], np.int64
    )
