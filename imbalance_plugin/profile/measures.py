"""Measure the statistics of each period, for a profile's history and for a gate alike."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Ints, Words
from imbalance_plugin.columns.dtypes import MOMENTS, TIMES_OF_DAY
from imbalance_plugin.columns.privacy import BUCKETS, buckets_of
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.columns.values import LARGEST_AVERAGED, level_codes
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.history import FEWEST_ROWS, PAIRS, QUANTILES, Statistic
from imbalance_plugin.profile.pairs import strengths
from imbalance_plugin.profile.quantile_sketch import Moments
from imbalance_plugin.profile.relations import class_moments
from imbalance_plugin.profile.stratified_sample import Periods, Sample, slices
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.names import known_values, series
from imbalance_plugin.table.table import Table

DAY = 86_400
_PERIOD_BITS = 11  # A delivery has up to 1,001 periods, and a history fewer.

# A quantile is the mean of the values whose ranks are this near. It then moves smoothly as the
# shares of a few distinct values change.
_BAND = 0.04


@dataclass
class Measures:
    """The ``figures`` of each statistic by period, and the ``rows`` that each rests on."""

    count: int
    figures: dict[Statistic, Floats] = field(default_factory=dict)
    rows: dict[Statistic, Floats] = field(default_factory=dict)

    def put(self, keys: Sequence[Statistic], figures: Any, rows: Any) -> None:
        """Take arrays with a line for each key, and a column for each period."""
        shape = len(keys), self.count
        rows = np.broadcast_to(rows, shape)
        self.figures.update(zip(keys, np.where(rows > 0, figures, np.nan), strict=True))
        self.rows.update(zip(keys, rows, strict=True))


@dataclass(frozen=True)
class Counting:
    """What to count in every row of each period.

    Attributes
    ----------
    nulls, levels, keys
        The columns whose nulls, whose listed levels, and whose repeats are counted.
    marked
        The columns that make up a period's checksum.
    """

    periods: Periods
    weights: RowWeights | None
    nulls: Sequence[str]
    levels: Mapping[str, Sequence[Any]]
    keys: Sequence[str]
    marked: Sequence[str] = ()

    def measure(self, table: Table, rows: float) -> tuple[Measures, Floats]:
        """Read a table of so many rows. Return the measures, and each period's checksum."""
        measures, sums = Measures(self.periods.count), defaultdict[Any, Any](float)
        if not (self._columns and self.periods.count and rows):
            return measures, np.zeros(self.periods.count)
        # All rows of a value are kept or none, so a part of the values shows the repeats of all.
        chance = min(1, capacity.held_values / rows / max(1, len(self.keys) / 4))
        hashes: dict[str, list[Words]] = defaultdict(list)
        for totals, kept in table.map(functools.partial(self._read, chance)):
            for key, total in totals.items():
                sums[key] += total
            for name, parts in kept.items():
                hashes[name] += parts

        def share(part: Array, whole: Array) -> Floats:
            return np.asarray(part / np.maximum(whole, 1e-300))

        weight = sums["weight"] + np.zeros(measures.count)
        worth = share(weight, sums["squares"])  # What a unit of weight tells (Kish, 1965).
        for name in dict.fromkeys([*self.nulls, *self.levels]):
            nulls = sums["nulls", name]
            measures.put([Statistic("nulls", name)], share(nulls, weight), weight * worth)
        for name, levels in self.levels.items():
            counts = sums["levels", name] + np.zeros((len(levels) + 1, measures.count))
            known = counts.sum(axis=0)
            keys = [Statistic("unlisted", name), *(Statistic("level", name, x) for x in levels)]
            measures.put(keys, share(counts, known), known * worth)
            is_constant = np.count_nonzero(counts, axis=0) + (counts[0] > 0) == 1
            measures.put([Statistic("constant", name)], is_constant, known * worth)
        for name, parts in hashes.items():
            found = np.sort(np.concatenate(parts))
            periods = (found & np.uint64(2**_PERIOD_BITS - 1)).astype(np.intp)
            seen = np.bincount(periods, minlength=measures.count)
            repeats = np.bincount(periods[1:][found[1:] == found[:-1]], minlength=measures.count)
            measures.put([Statistic("repeats", name)], share(repeats, seen), seen)
        return measures, sums["checksum"] + np.zeros(measures.count)

    @property
    def _columns(self) -> list[str]:
        return [*self.nulls, *self.levels, *self.keys, *self.marked]

    def _read(
        self, chance: float, piece: AnyFrame
    ) -> tuple[dict[Any, Any], dict[str, list[Words]]]:
        sums, hashes = defaultdict[Any, Any](float), defaultdict(list)
        weighed = [self.weights.column] if self.weights else []
        for rows in slices(piece, [*self._columns, *self.periods.columns, *weighed]):
            places = self.periods.of(rows)
            if (places < 0).any():
                rows, places = rows.filter(places >= 0), places[places >= 0]
            for key, total in self._sums(rows, places):
                sums[key] += total
            for name in self.keys:
                values = rows.select(known_values(rows.schema, name)).to_series().alias("")
                hashes[name].append(_hashes_by_period(values, places, chance))
        return sums, hashes

    def _sums(self, rows: pl.DataFrame, places: Ints) -> Iterator[tuple[Any, Any]]:
        count = self.periods.count
        weights = self.weights.of(rows) if self.weights else None
        total = np.bincount(places, weights, count)
        yield "weight", total
        yield "squares", total if weights is None else np.bincount(places, weights**2, count)
        if self.marked:
            hashes = hashed(rows, self.marked, "checksum")
            yield "checksum", np.bincount(places, (hashes >> 44).astype(float), count)
        for name in dict.fromkeys([*self.nulls, *self.levels]):
            values, nulls = series(rows, name), np.zeros(count)
            values = values.fill_nan(None) if values.dtype.is_float() else values
            if values.has_nulls():
                at = values.is_null().to_numpy()
                nulls = nulls + np.bincount(
                    places[at], weights if weights is None else weights[at], count
                )
                yield ("nulls", name), nulls
            if (levels := self.levels.get(name)) is not None:
                cells = level_codes(values, levels) * count + places
                counts = np.bincount(cells, weights, (len(levels) + 1) * count).astype(float)
                counts[:count] = (counts[:count] - nulls).round(9)
                yield ("levels", name), counts.reshape(-1, count)


def _hashes_by_period(values: pl.Series, periods: Ints, chance: float) -> Words:
    """Hash the values, keep each with this chance, and put its period into the lowest bits."""
    # The hash of Polars is faster, but changes between releases, so it may not choose the values.
    hashes = values.hash().to_numpy() if chance == 1 else hashed(values.to_frame(), [""], "repeats")
    is_kept = hashes <= np.uint64(int(chance * 2**64) - 1)
    if values.has_nulls():
        is_kept &= values.is_not_null().to_numpy()
    return np.asarray(
        hashes[is_kept] << np.uint64(_PERIOD_BITS) | periods[is_kept].astype(np.uint64)
    )


def measure_sample(
    measures: Measures, sample: Sample, target: str | None, keys: Sequence[Statistic]
) -> None:
    """Add each number's shape and each moment's time of day, and these other statistics."""
    periods = range(measures.count)
    if not periods:
        return
    moments = [name for name, dtype in sample.rows.schema.items() if dtype in TIMES_OF_DAY]
    numbers = [
        name
        for name, dtype in sample.rows.schema.items()
        if name not in sample.categories and dtype not in MOMENTS
    ]
    topics = [("size",), ("zeros",), ("constant",), *(("quantile", q) for q in QUANTILES)]
    fair = [sample.fair(period) for period in periods]
    for names, measure, own in ((numbers, _shapes, topics), (moments, _angles, _ANGLES)):
        if names:
            lines = np.array([sample.places[name] for name in names])[:, None]
            found = np.stack([measure(sample.values[lines, rows]) for rows in fair], axis=-1)
            for (topic, *detail), figures, rows in zip(own, *found, strict=True):
                measures.put([Statistic(topic, name, *detail) for name in names], figures, rows)
    if pairs := [key for key in keys if key.topic in PAIRS]:
        found = np.stack([strengths(sample, target, pairs, each) for each in periods], axis=-1)
        measures.put(pairs, *found)
    for name in sorted(sample.categories & {key.column for key in keys if key.topic == "bucket"}):
        codes = _bucket_codes(series(sample.rows, name))
        counts = np.array([np.bincount(codes[rows], minlength=BUCKETS + 1)[:-1] for rows in fair]).T
        known = counts.sum(axis=0)
        buckets = [Statistic("bucket", name, bucket) for bucket in range(BUCKETS)]
        measures.put(buckets, counts / np.maximum(known, 1), known)
    for means_of, number, values in _class_values(sample, keys):
        each = (class_moments(values[:, sample.fair(period, number)]) for period in periods)
        counts, means, _ = np.stack(list(each), axis=-1)
        measures.put(means_of, means, np.where(counts >= FEWEST_ROWS, counts, 0))


def _bucket_codes(values: pl.Series) -> Ints:
    """Return the hash bucket of each value. Null gets the number after the last bucket."""
    levels = values.drop_nulls().unique().to_list()
    return np.asarray(np.append(BUCKETS, buckets_of(levels))[level_codes(values, levels)])


def class_means(sample: Sample, keys: Sequence[Statistic]) -> dict[Statistic, Moments]:
    """Measure these means in the whole table."""
    found: dict[Statistic, Moments] = {}
    for own, number, values in _class_values(sample, keys):
        moments = np.array(class_moments(values[:, sample.fair(-1, number)])).tolist()
        found.update(zip(own, map(Moments, *moments), strict=True))
    return {key: moments for key, moments in found.items() if moments.count}


def _class_values(
    sample: Sample, keys: Sequence[Statistic]
) -> Iterator[tuple[list[Statistic], int, Floats]]:
    """Yield each class's statistics, its number, and a line of values for each of them."""
    for number, label in enumerate(sample.labels, start=1):
        own = [key for key in keys if key.topic == "class_mean" and key.detail[0] == label]
        lines = [
            sample.values[sample.places[name]] if level is None else sample.marks(name, level)
            for _, name, (_, level) in own
        ]
        if own:
            yield own, number, np.array(lines, float)


def _shapes(values: Floats) -> Floats:
    """Return figures and then their rows, each with a line for each topic."""
    ordered = np.sort(values if values.shape[1] else np.full((len(values), 1), np.nan))
    known = np.count_nonzero(ordered == ordered, axis=1)[:, None]
    sizes = np.abs(ordered)
    has_size = (sizes > 0) & (sizes < LARGEST_AVERAGED)
    sized = has_size.sum(axis=1)
    logs = np.log(sizes, out=np.zeros_like(sizes), where=has_size).sum(axis=1)
    zeros = (sizes == 0).sum(axis=1) / np.maximum(known[:, 0], 1)
    is_constant = ordered[:, 0] == np.take_along_axis(ordered, known - 1, axis=1)[:, 0]
    steps = np.add.outer(QUANTILES, np.linspace(-_BAND, _BAND, 17)).ravel()
    bands = np.take_along_axis(ordered, (known * steps).astype(np.intp), axis=1)
    quantiles = bands.reshape(len(values), len(QUANTILES), -1).mean(axis=2).T
    figures = [np.exp(logs / np.maximum(sized, 1)), zeros, is_constant, *quantiles]
    return np.array([figures, [sized, *[known[:, 0]] * (len(figures) - 1)]], float)


_ANGLES = [("cosine",), ("sine",)]


def _angles(seconds: Floats) -> Floats:
    """Average the times of day as points on a circle, so that 23:59 is next to 00:01."""
    angles = seconds % DAY * (2 * np.pi / DAY)
    known = np.count_nonzero(angles == angles, axis=1)
    sums = [np.nansum(part(angles), axis=1) for part in (np.cos, np.sin)]
    return np.array([sums / np.maximum(known, 1), [known, known]], float)
