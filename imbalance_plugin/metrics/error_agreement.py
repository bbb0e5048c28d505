"""Decide whether the outcomes within groups agree enough to matter to an interval.

A split is harmed by a high intraclass correlation. An interval is harmed by a high design effect,
``1 + (size - 1) * correlation``, which large groups reach with a very low one. With 500 rows a day,
a correlation of 0.002 doubles a figure's variance.

So weak an agreement is hard to tell from chance, and a sample of the rows hides it. Days and named
entities are few and likely to matter, so they get a second test, which is more sensitive in three
ways. It counts all the rows of each group. It tests a few *signals* that the metrics depend on, in
the place of each outcome alone. And it accepts more false alarms.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.related.agreement import (
    CLEARLY,
    FEWEST_CLASS_ROWS,
    Agreement,
    agreement,
    pair_p_values,
)
from imbalance_plugin.related.criterion import Criterion
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.samples import CodedSample, dense_ranks, group_sizes
from imbalance_plugin.stats.design_effect import mean_group_size
from imbalance_plugin.table.table import FrameTable

IS_HIGH, IS_WRONG, PER_LABEL = 1, 2, 4
"""An outcome is `PER_LABEL` times the number of the label, plus the flags that hold for the row."""


_LEAST_EFFECT = 1.1  # An interval that ignores this design effect still covers 94%.
# A false alarm only widens an interval, while a miss makes it wrong. At half this level, 30 days
# with a design effect near 2 are missed so often that a precision covers only 90%. The tests are
# cautious, so about one grouping of independent rows in twenty passes (benchmarks/intervals.py).
_FALSE_ALARMS = 0.1
_KINDS = 2 * PER_LABEL  # The signals only ask whether a label is the commonest one.


@dataclass(frozen=True, eq=False)
class DesignEffectCriterion(Criterion):
    """The criterion of an interval.

    The ``labels`` are the outcomes of the ``table``. Rows with equal ``duplicates`` count once.
    """

    table: FrameTable
    labels: RowLabels
    duplicates: pl.Expr | None

    def agreement(self, sample: CodedSample, groups: Ints) -> Agreement:
        others = mean_group_size(group_sizes(groups)) - 1
        others /= 1 if sample.has_whole_groups else sample.share
        enough = (_LEAST_EFFECT - 1) / others if others > 0 else math.inf
        return agreement(groups, sample.classes, enough)

    def met_by(
        self, grouping: Grouping, sample: CodedSample, groups: Ints, level: float
    ) -> Agreement | None:
        found = super().met_by(grouping, sample, groups, level)
        is_likely = grouping.kind in ("day", "stem") or grouping.is_named
        if not is_likely or (found and found.neighbors_differ):
            return found
        closer = _agreement_in_signals(self._counts(grouping, sample, groups))
        return closer if closer and (closer.neighbors_differ or not found) else found

    def _counts(self, grouping: Grouping, sample: CodedSample, groups: Ints) -> Floats:
        """Count each kind of outcome in whole groups, which are in the order of their values."""
        if sample.has_whole_groups or len(sample) == self.labels.rows:
            outcomes, rows = self._outcomes[sample.classes], None
        else:
            cells = self._cells(grouping)
            groups = dense_ranks(cells["group"])
            outcomes, rows = cells["outcome"].to_numpy(), cells["rows"].to_numpy()
        kinds = outcomes % PER_LABEL + PER_LABEL * (outcomes // PER_LABEL != self._commonest)
        size = (groups.max(initial=0) + 2) * _KINDS
        counts = np.bincount((groups + 1) * _KINDS + kinds, rows, size).astype(float)
        return counts.reshape(-1, _KINDS)[1:]  # The first line has the rows that are in no group.

    def _cells(self, grouping: Grouping) -> pl.DataFrame:
        """Count the ``rows`` of the whole table by ``group`` and ``outcome``."""
        columns = {"group": grouping.key, "outcome": pl.col(self.labels.columns[0])}
        rows = pl.len()
        if self.duplicates is not None:
            columns["set"] = self.duplicates
            rows = pl.col("set").drop_nulls().n_unique() + pl.col("set").null_count()
        lines = self.table.frame.lazy().select(**columns)
        return lines.group_by("group", "outcome").agg(rows=rows).collect().drop_nulls()

    @cached_property
    def _outcomes(self) -> Ints:
        """The outcome of each stratum. That of rows without one is never read."""
        return self.labels.strata.keys.to_series().fill_null(0).to_numpy().astype(np.int64)

    @cached_property
    def _commonest(self) -> int:
        rows = self.labels.strata.counts * self.labels.is_labelled
        return int(np.bincount(self._outcomes // PER_LABEL, rows).argmax())


def _agreement_in_signals(counts: Floats) -> Agreement | None:
    """Test the signals, given the rows of each kind of outcome in each group."""
    totals, sizes = counts.sum(axis=0), counts @ np.ones(_KINDS)
    signals = _signals(totals)
    counts, sizes = counts[sizes > 1], sizes[sizes > 1]
    if len(sizes) < 2 or not signals.size:
        return None
    variances, thirds = (totals @ signals**power / totals.sum() for power in (2, 3))
    sums = counts @ signals
    products = (sums**2 - counts @ signals**2) / 2  # Their sum over the pairs of rows in a group.
    effects = 1 + 2 * products.sum(axis=0) / (totals.sum() * variances)
    weighted = 1 / (sizes - 1) @ products
    # The labels agree most often, so their test has half of the level, and the others share a half.
    tests = np.where(np.arange(len(variances)) == 0, 2, 2 * (len(variances) - 1))
    p_values = pair_p_values(weighted, variances, thirds, sizes) * tests
    passes = (effects >= _LEAST_EFFECT) & (p_values <= _FALSE_ALARMS)
    if not passes.any():
        return None
    jumps = _neighbors_differ(sums / np.sqrt(variances), sizes)
    best = np.lexsort((p_values, ~jumps, ~passes))[0]
    correlation = min(1.0, weighted[best] / (sizes.sum() / 2 * variances[best]))
    return Agreement(
        float(correlation), float(p_values[best]), is_strong=True, neighbors_differ=jumps[best]
    )


def _signals(totals: Floats) -> Floats:
    """Return a column for each signal, with its value for each kind of outcome. Its mean is 0.

    The first signal is whether the label is the commonest. The others compare a row with those on
    its own side of that question: whether it is wrong, and whether its score is high.
    """
    kinds = np.arange(_KINDS)
    is_rare, is_wrong, is_high = kinds >= PER_LABEL, kinds & IS_WRONG > 0, kinds & IS_HIGH > 0

    def signal(holds: Mask, among: Mask) -> Floats:
        yes, no = totals[among & holds].sum(), totals[among & ~holds].sum()
        is_testable = min(yes, no) >= FEWEST_CLASS_ROWS
        return among * (holds - yes / (yes + no)) if is_testable else np.zeros(_KINDS)

    signals = [
        signal(is_rare, np.ones(_KINDS, bool)),
        signal(is_wrong, is_rare),
        signal(is_wrong, ~is_rare),
        signal(is_high, is_rare),
        # A group tends to shift the scores of all its rows, which shows best in both sides at once.
        signal(is_high, is_rare) + signal(is_high, ~is_rare),
    ]
    return np.array([each for each in signals if each.any()]).T


def _neighbors_differ(sums: Floats, sizes: Floats) -> Mask:
    """Return for each signal whether it jumps from one group to the next, as no trend does.

    ``sums`` are in standard deviations of a row. Chance gives a mean squared step of 1, and groups
    that are independent of each other give their design effect (von Neumann, 1941).
    """
    means = sums / sizes[:, None]
    by_chance = (1 / sizes[1:] + 1 / sizes[:-1])[:, None]
    between_neighbors = (np.diff(means, axis=0) ** 2 / by_chance).mean(axis=0) - 1
    between_any = (sums * means).mean(axis=0) - 1
    # Either the steps are beyond chance, or they explain most of the strongest agreement.
    beyond_chance = CLEARLY * math.sqrt(3 / len(by_chance))
    return np.asarray(between_neighbors > np.minimum(beyond_chance, between_any.max() / 2))
