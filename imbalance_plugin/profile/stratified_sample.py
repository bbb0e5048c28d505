"""Read a table once, to summarize its columns, count its statistics and sample its rows.

The sample is stratified by period and class, and drawn as the rows stream by. Each row gets a
random key, and is kept if that is below its stratum's chance.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.values import (
    as_floats,
)
from imbalance_plugin.drift.measure import MeasurePlan, Tally
from imbalance_plugin.drift.periods import NotableClasses, PeriodCounts, Periods
from imbalance_plugin.drift.sample import PeriodSample
from imbalance_plugin.lazy import AnyFrame, detached
from imbalance_plugin.options import random_stream
from imbalance_plugin.profile.entities import Entities, can_identify, keys_of, with_sharing
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.names import series
from imbalance_plugin.table.samples import MOST_SAMPLED_CELLS
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import Table

# The rows that are sampled from a period. A thousand give its median to within 0.04 standard
# deviations.
_MOST_ROWS, _USUAL_ROWS, _FEWEST_ROWS = 20_000, 1000, 100
# A large period gets one row in this many, which costs about a tenth as much as reading them all.
_ONE_IN = 16


def class_counts(table: Table, target: str | None) -> dict[Any, float]:
    """Count each class. The count is shared with the reading of the columns."""
    if target is None:
        return {}
    strata, _ = table.once(count_strata, (target,))
    labels = strata.keys.to_series().drop_nulls()
    largest = np.argsort(-strata.counts[: len(labels)], kind="stable")[:1000]
    return dict(zip(labels.gather(largest), strata.counts[largest].tolist(), strict=True))


class TableScan(NamedTuple):
    summary: Summary
    sample: PeriodSample
    tally: Tally


def scan_table(
    table: Table,
    plan: SummaryPlan,
    counts: PeriodCounts,
    periods: Periods,
    measuring: MeasurePlan,
    *,
    summarizes: bool = True,
) -> TableScan:
    """Read a table. Unless it ``summarizes``, the ``plan`` only says which columns to sample."""
    names = [name for name, kind in plan.kinds.items() if kind != "carried"]
    candidates = {
        name: dtype
        for name, dtype in table.schema.items()
        if summarizes and can_identify(dtype) and name not in (plan.target, *periods.columns)
    }
    others = [name for name in candidates if name not in names]
    chances = _chances(counts, periods, len(names))
    drawing = _Drawing(names, others, periods, counts.classes, chances, measuring)
    summarized = plan if summarizes else SummaryPlan({}, weights=plan.weights)
    summary, drawn, tally = functools.reduce(
        lambda a, b: (a[0] + b[0], a[1] + b[1], a[2].merge(b[2])),
        table.map(functools.partial(drawing.read, summarized)),
    )
    drawn = drawn or [drawing.nothing(table.schema)]
    rows = pl.concat((rows for rows, _ in drawn), rechunk=True)
    keys, places, classes, weights = np.hstack([facts for _, facts in drawn])
    sample = PeriodSample(
        pl.DataFrame({name: series(rows, name) for name in names}),
        keys,
        places.astype(np.int64),
        classes.astype(np.int64),
        weights if plan.weights else None,
        chances,
        counts.classes.labels,
        frozenset(name for name in names if plan.kinds[name] == "category"),
        plan.target,
    )
    if not summarizes:
        return TableScan(summary, sample, tally)
    summary = summary.with_kinds(plan.kinds)
    fair = np.flatnonzero(keys < chances[-1, 0])
    shuffled = rows[fair[np.argsort(keys[fair])]] if rows.width else rows
    hashes = {name: series(shuffled, name).to_numpy() for name in others}
    hashes |= {name: keys_of(series(shuffled, name)) for name in names if candidates}
    features = {name: each for name, each in summary.columns.items() if name != plan.target}
    shared = with_sharing(table, features, shuffled, Entities(hashes, candidates, summary.rows))
    return TableScan(replace(summary, columns={**summary.columns, **shared}), sample, tally)


def _chances(counts: PeriodCounts, periods: Periods, columns: int) -> Floats:
    """Return the chance of a row in each period and class, as `PeriodSample` describes them."""
    rows = counts.by_period(periods)
    sizes = [_size(rows.sum(), len(rows), columns)] * len(rows) + [_size(0, 1, columns)]
    rows = np.vstack([rows, counts.totals])
    rows[:, 0] = rows.sum(axis=1)
    shares = np.array([1] + [0.5] * len(counts.classes.labels))
    return np.asarray(np.minimum(1, np.outer(sizes, shares) / np.maximum(rows, 1)))


def _size(rows: float, periods: int, columns: int) -> float:
    """Choose the rows for each period, so that the work is a small part of reading them all."""
    periods = max(periods, 1)
    wanted = max(_USUAL_ROWS, _MOST_ROWS / periods, rows / periods / _ONE_IN)
    return max(
        _FEWEST_ROWS, min(wanted, _MOST_ROWS, MOST_SAMPLED_CELLS / periods / max(columns, 1))
    )


@dataclass(frozen=True)
class _Drawing:
    """Samples rows. It keeps the values of ``names``, and only the hashes of the ``others``."""

    names: list[str]
    others: list[str]
    periods: Periods
    classes: NotableClasses
    chances: Floats
    measuring: MeasurePlan

    def read(
        self, plan: SummaryPlan, piece: AnyFrame
    ) -> tuple[Summary, list[tuple[pl.DataFrame, Floats]], Tally]:
        rng, drawn, tally = random_stream("sample", 0), [], Tally(self.measuring)
        # Keep a row if any of four samples needs it: that of its period or of the whole table, each
        # for its class or for all classes.
        limits = np.maximum(self.chances, self.chances[:, :1])
        limits = np.maximum(limits, limits[-1])

        def draw(batch: pl.DataFrame) -> None:
            tally.add(batch)
            keys, classes = rng.random(batch.height), self.classes.of(batch)
            kept = np.flatnonzero(keys < limits.max(axis=0)[classes])
            places = self.periods.of(batch[self.periods.columns or batch.columns[:1]][kept])
            wanted = keys[kept] < limits[places, classes[kept]]
            kept, rows = kept[wanted], batch[kept[wanted]]
            weights = plan.weights.of(rows) if plan.weights else np.ones(len(kept))
            facts = np.array([keys[kept], places[wanted], classes[kept], weights])
            drawn.append((self._compact(rows), facts))

        also = [*self.names, *self.others, *self.periods.columns, *self.measuring.columns]
        also += filter(None, [self.classes.target])
        return summarize(piece, plan, watch=draw, also=also), drawn, tally

    def nothing(self, schema: Mapping[str, pl.DataType]) -> tuple[pl.DataFrame, Floats]:
        return self._compact(pl.DataFrame(schema=schema)), np.empty((4, 0))

    def _compact(self, rows: pl.DataFrame) -> pl.DataFrame:
        columns = {name: series(rows, name) for name in self.names}
        plain = {name: as_floats(x) if x.dtype == pl.Array else x for name, x in columns.items()}
        keys = {name: keys_of(series(rows, name)) for name in self.others}
        return detached(pl.DataFrame({**plain, **keys}))
