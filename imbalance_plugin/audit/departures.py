"""Set each statistic of tonight's periods beside its past, and keep those that are unusual."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.audit.baselines import (
    history_of,
    our_reading,
    reference_of,
    their_summary,
)
from imbalance_plugin.audit.usual import ERRORS, FEWEST_FIGURES, ordinary, usual
from imbalance_plugin.columns.privacy import BUCKETS, MANY_LEVELS
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.history import FEWEST_ROWS, PAIRS, PARTS, History, Statistic
from imbalance_plugin.profile.measures import Counting, Measures, measure_sample
from imbalance_plugin.profile.relations import FEWEST_IN_CLASS

# A share must move by so many points, or so many times over unless it is tiny on both sides.
_POINTS, _LEVEL_POINTS, _TIMES, _TINY = 0.02, 0.04, 5, 0.002
_MOSTLY_LISTED, _SMALL_AMONG_MANY = 0.1, 0.01
_EXPECTED_ROWS, _VANISHES_BY_CHANCE, _HARDLY_EVER = 8, 0.002, 0.02
_SIZE_FLOOR, _SIZE_MARGIN, _SIZE_GAP = math.log(1.25), math.log(4), math.log(6)
_SHARE_MARGIN = 0.25
_QUANTILE_FLOOR, _RANK_FLOOR = 0.25, 0.04
_CLASS_FLOOR = 0.25
_HOURS_FLOOR, _FOCUS_FLOOR = 1.5, 0.15  # A clock change moves the day by an hour.
_HOURS_MARGIN, _ONE_MOMENT = 2.5, 0.99
_TOGETHER = 0.2
# Replacing all of 200 equally common levels moves about a fifth of the rows to other buckets.
_BUCKET_FLOOR = 0.05


@dataclass(frozen=True)
class Departure:
    """A statistic whose ``figure`` is unusual in the period with this ``start``.

    Attributes
    ----------
    low, high
        The range of the ordinary past periods.
    past
        Its figure in each period of the history.
    excess
        How far out it is: 1 or more.
    effect
        The change in standard deviations, for a floor that the user has raised.
    """

    statistic: Statistic
    start: float
    figure: float
    low: float
    high: float
    past: Floats
    excess: float
    effect: float = math.inf

    @property
    def center(self) -> float:
        return float(np.nanmedian(self.past))


def departures(subject: Subject) -> list[Departure]:
    """Return all that is unusual in any period, or nothing if the reference has no history."""
    history = subject.shared(history_of)
    if history is None or not subject.rows:
        return []
    delivery, theirs = subject.shared(our_reading).delivery, subject.shared(their_summary)
    assert delivery is not None
    measures = subject.shared(our_measures)
    found: list[Departure] = []
    ungated = {name for name in theirs.columns if history.follows_the_clock(name)}
    for at, period in enumerate(delivery.periods):
        # A much smaller period differs more by chance than this one can.
        least = max(FEWEST_ROWS, min(period.rows, float(np.median(history.rows))) / 4)
        judge = _Judge(history, measures, at, period.start, history.rows >= least)
        for key in measures.figures:
            if key.topic == "nulls" or (key.column not in ungated or key.column == theirs.target):
                found += judge.departures(key, theirs.columns.get(key.column), subject)
    # A class's mean is news only where the whole column hides the change.
    moved = {x.statistic.column for x in found if x.statistic.topic not in ("class_mean", *PAIRS)}
    return [
        x for x in found if x.statistic.topic != "class_mean" or x.statistic.column not in moved
    ]


def our_measures(subject: Subject) -> Measures:
    """Measure in our periods what the history knows of its own."""
    history, reading = subject.shared(history_of), subject.shared(our_reading)
    assert history is not None
    columns, reference = reading.summary.columns, reference_of(subject)
    known = [key for key in history.series if key.column in subject.schema]
    known = [key for key in known if key.column in reading.comparable]
    levels = {
        key.column: history.levels.get(key.column, [])
        for key in known
        if key.topic == "unlisted" and key.column in columns and reference.matches(key.column)
    }
    nulls, keys = (
        [key.column for key in known if key.topic == each] for each in ("nulls", "repeats")
    )
    counting = Counting(reading.periods, subject.weights, nulls, levels, keys)
    measures, _ = counting.measure(subject.table, subject.rows)
    if (time := columns.get(history.clock.time)) is not None:
        # Rows with no time may belong to any period, so each gets their share of the whole.
        measures.put([Statistic("nulls", time.name)], time.nulls / time.rows, time.rows)
    measure_sample(measures, reading.sample, subject.options.target, reading.measurable(known))
    return measures


@dataclass(frozen=True)
class _Judge:
    """Judges the period with the number ``at``, by the past periods that are ``large`` enough."""

    history: History
    measures: Measures
    at: int
    start: float
    large: Mask

    def departures(
        self, key: Statistic, column: Column | None, subject: Subject
    ) -> Iterator[Departure]:
        past = np.where(self.large, self.history.figures(key), np.nan)
        figure, rows = self.measures.figures[key][self.at], self.measures.rows[key][self.at]
        if math.isnan(figure) or np.isfinite(past).sum() < FEWEST_FIGURES:
            return
        found: list[Departure | None] = []
        if key.topic == "level" and _comes_and_goes(column, max(figure, np.nanmedian(past))):
            return
        if key.topic in ("level", "unlisted") and column and column.levels is None:
            # The quantiles tell of a number's other changes.
            found = [self._vanished(key, past, figure, rows) if key.topic == "level" else None]
        elif key.topic in ("nulls", "zeros", "repeats", "level"):
            judges = (self._vanished, self._share, self._lost)
            found = [next(filter(None, (judge(key, past, figure, rows) for judge in judges)), None)]
        elif key.topic == "unlisted":
            found = [self._unlisted(key, past, figure, rows)]
        elif key.topic == "constant" and key.column != subject.options.target:
            found = [self._constant(key, past, figure, rows, column)]
        elif key.topic in PAIRS:
            found = [self._pair(key, past, figure, rows)]
        elif key.topic == "bucket" and key.detail == 0:
            found = [self._buckets(key, rows)]
        elif key.topic == "cosine":
            found = self._time_of_day(key, rows)
        elif key.topic == "class_mean":
            moments = subject.shared(their_summary).relations.class_means.get(key)
            found = [self._class_mean(key, past, figure, rows, moments.variance if moments else 0)]
        elif key.topic in ("size", "quantile") and column and column.numbers is not None:
            judge = self._size if key.topic == "size" else self._quantile
            found = [judge(key, past, figure, rows, column)]
        yield from filter(None, found)

    def _beyond(
        self,
        key: Statistic,
        past: Floats,
        figure: float,
        floor: float,
        scale: Callable[[Any], Any] = np.asarray,
        margin: float = math.inf,
    ) -> Departure | None:
        scaled, now = scale(past), float(scale(figure))
        if not abs(now - np.median(scaled[np.isfinite(scaled)])) > floor:
            return None
        bounds = usual(self.history, scaled, self.start, floor, margin)
        if not (excess := bounds.excess(now)):
            return None
        kept = past[(scaled >= bounds.low) & (scaled <= bounds.high)]
        return Departure(key, self.start, figure, kept.min(), kept.max(), past, excess)

    def _share(self, key: Statistic, past: Floats, figure: float, rows: float) -> Departure | None:
        # On this scale the standard error of any share is the same.
        floor = ERRORS / 2 / math.sqrt(rows)
        found = self._beyond(key, past, figure, floor, _arcsine, _SHARE_MARGIN)
        if found is None or (key.topic in ("nulls", "repeats") and figure < found.low < 0.5):
            return None  # Fewer faults are no fault.
        smaller, larger = sorted([figure, found.low if figure < found.low else found.high])
        is_wide = larger - smaller >= (_LEVEL_POINTS if key.topic == "level" else _POINTS)
        if not (is_wide or (larger >= _TINY and larger >= _TIMES * smaller)):
            return None
        variance = (figure * (1 - figure) + found.center * (1 - found.center)) / 2
        return replace(found, effect=abs(figure - found.center) / (math.sqrt(variance) or 0.5))

    def _lost(self, key: Statistic, past: Floats, figure: float, rows: float) -> Departure | None:
        """Find a column with no value at all, however widely its share of nulls has swung."""
        known = past[np.isfinite(past)]
        if (
            key.topic != "nulls"
            or figure < 1
            or known[-1] == 1
            or (known == 1).mean() > _HARDLY_EVER
        ):
            return None
        found = Departure(key, self.start, 1, known.min(), known[known < 1].max(), past, 1)
        return found if known.mean() ** rows < _VANISHES_BY_CHANCE / 10 else None

    def _unlisted(
        self, key: Statistic, past: Floats, figure: float, rows: float
    ) -> Departure | None:
        """Judge the values with no series. Where those are many, ask if the listed are gone."""
        if np.nanmedian(past) <= _MOSTLY_LISTED:
            found = self._share(key._replace(topic="level"), past, figure, rows)
            is_many = found and figure - found.high >= _LEVEL_POINTS
            return replace(found, statistic=key) if found and is_many else None
        levels = self.history.levels.get(key.column, [])
        listed = sum(self.history.figures(Statistic("level", key.column, x)) for x in levels)
        # The listed levels were the commonest partly by luck, so expect half as many.
        found = self._vanished(key, np.where(self.large, listed, np.nan), 1 - figure, rows / 2)
        return found and Departure(key, self.start, 1, 1 - found.high, 1 - found.low, past, 1)

    def _buckets(self, key: Statistic, rows: float) -> Departure | None:
        """Judge how far the mix of a column's hash buckets is from its usual mix."""
        keys = [key._replace(detail=bucket) for bucket in range(BUCKETS)]
        past = np.where(self.large, [self.history.figures(each) for each in keys], np.nan).T
        now = np.array([self.measures.figures[each][self.at] for each in keys])
        mix, latest = np.nanmean(past, axis=0), past[np.isfinite(past[:, 0])][-1]
        distances = np.abs(past - mix).sum(axis=1) / 2
        # An accepted change is the latest period.
        figure = min(float(np.abs(now - each).sum()) / 2 for each in (mix, latest))
        # By chance, the total variation has this mean, and a deviation of 0.3 / sqrt(rows).
        by_chance = float(np.sqrt(mix * (1 - mix) / (2 * np.pi * rows)).sum())
        beyond_chance = by_chance + ERRORS * 0.3 / math.sqrt(rows) + _BUCKET_FLOOR
        if figure < beyond_chance:
            return None
        # Distances grow by a factor, and one below the median is as good as the median.
        distances = np.maximum(distances, max(np.nanmedian(distances), 1 / PARTS))
        found = self._beyond(key, distances, figure, math.log(2), np.log, _SIZE_FLOOR)
        return found if found and figure > found.high else None

    def _vanished(
        self, key: Statistic, past: Floats, figure: float, rows: float
    ) -> Departure | None:
        """Find a level that came in every period but at most one, and has no row now."""
        known = past[np.isfinite(past)]
        if key.topic not in ("level", "unlisted") or figure > 0 or self._has_gaps(past):
            return None
        if (known == 0).sum() > 1 or known[-1] == 0:
            return None
        expected = rows * float(np.quantile(known, 0.25))
        if expected < max(_EXPECTED_ROWS, math.log(self._at_risk(key, rows) / _VANISHES_BY_CHANCE)):
            return None
        known = known[known > 0]
        effect = math.sqrt(2 * np.median(known))
        return Departure(key, self.start, 0, known.min(), known.max(), past, 1, effect)

    def _has_gaps(self, past: Floats) -> bool:
        """A profile that was added lacks a pair or a level just where it was weak or rare."""
        return bool(np.isfinite(past).sum() < 0.9 * self.large.sum())

    def _at_risk(self, key: Statistic, rows: float) -> int:
        """Count a column's levels that are so small that chance might take one away."""
        levels = self.history.levels.get(key.column, [])
        shares = (
            np.nan_to_num(self.history.figures(Statistic("level", key.column, x))) for x in levels
        )
        return 1 + sum(
            _EXPECTED_ROWS / 2 < rows * each.mean() < 2 * _EXPECTED_ROWS for each in shares
        )

    def _constant(
        self, key: Statistic, past: Floats, figure: float, rows: float, column: Column | None
    ) -> Departure | None:
        """Find numbers that are all equal, as chance would hardly make them."""
        if column is None or column.levels is not None or column.numbers is None:
            return None  # The shares of a category's levels say it better.
        is_new = figure == 1 and rows >= FEWEST_IN_CLASS and np.nansum(past) <= 1
        is_sure = (column.numbers.equal.max() / column.numbers.count) ** rows < 1e-6
        return Departure(key, self.start, 1, 0, 0, past, 1) if is_new and is_sure else None

    def _size(
        self, key: Statistic, past: Floats, figure: float, rows: float, column: Column
    ) -> Departure | None:
        assert column.numbers is not None
        if rows < FEWEST_IN_CLASS:  # So few rows may all come from one end of the column.
            low, high = column.numbers.quantiles([0.001, 0.999])
            if low <= figure <= high or low <= -figure <= high:
                return None
        floor = max(_SIZE_FLOOR, ERRORS * column.numbers.log_size[1] / math.sqrt(rows))
        past = np.where(past > 0, past, np.nan)
        found = self._beyond(key, past, figure, floor, np.log, _SIZE_MARGIN)
        # An accepted change of unit makes the range wide, and mostly empty.
        if found is None and (known := past[past > 0]).size:
            gap = np.abs(np.log(known / figure)).min() / max(floor, _SIZE_GAP)
            if gap > 1:
                found = Departure(key, self.start, figure, known[-1], known[-1], past, gap)
        return found and replace(found, effect=abs(figure - found.center) / column.numbers.spread)

    def _quantile(
        self, key: Statistic, past: Floats, figure: float, rows: float, column: Column
    ) -> Departure | None:
        numbers, center = column.numbers, float(np.nanmedian(past))
        assert numbers is not None
        # Where few values lie, or none, a quantile moves far by chance. So count the rows passed.
        below, through = numbers.ranks(np.sort([center, figure]))
        ranks = np.array([through[0], max(below[1], through[0])]) / numbers.count
        if np.ptp(_arcsine(ranks)) < ERRORS / 2 / math.sqrt(rows) or np.ptp(ranks) < _RANK_FLOOR:
            return None
        spread = numbers.spread
        found = self._beyond(
            key, past, figure, _QUANTILE_FLOOR, lambda x: np.arcsinh((x - center) / spread)
        )
        return found and replace(found, effect=abs(figure - center) / spread)

    def _class_mean(
        self, key: Statistic, past: Floats, figure: float, rows: float, variance: float
    ) -> Departure | None:
        if rows < FEWEST_IN_CLASS or not variance:
            return None
        floor = max(_CLASS_FLOOR, (ERRORS + 50 / rows) / math.sqrt(rows)) * math.sqrt(variance)
        if key.detail[1] is not None:  # The share of a rare level leaps with each row.
            floor = max(floor, ERRORS / rows)
        found = self._beyond(key, past, figure, floor)
        return found and replace(found, effect=abs(figure - found.center) / math.sqrt(variance))

    def _pair(self, key: Statistic, past: Floats, figure: float, rows: float) -> Departure | None:
        known = past[np.isfinite(past)]
        center = float(np.median(known))
        is_kept = ordinary(known, _TOGETHER)
        # Unlike a broken period, an accepted change is the latest.
        weakest = (np.sign(center) * np.append(known[is_kept], known[-1])).min()
        drop = abs(center) - np.sign(center) * figure
        if weakest < _TOGETHER or np.sign(center) * figure >= weakest / 2 or self._has_gaps(past):
            return None
        errors = np.array([drop / (ERRORS - 1), (weakest - np.sign(center) * figure) / 3])
        if (excess := errors.min() * math.sqrt(rows)) < 1:
            return None
        low, high = known[is_kept].min(), known[is_kept].max()
        return Departure(key, self.start, figure, low, high, past, excess, drop)

    def _time_of_day(self, key: Statistic, rows: float) -> list[Departure | None]:
        """Judge the hour around which the moments lie, and how closely they do."""
        sine = key._replace(topic="sine")
        past = np.where(
            self.large, self.history.figures(key) + 1j * self.history.figures(sine), np.nan
        )
        if key.column != self.history.clock.time and np.nanmedian(np.abs(past)) > _ONE_MOMENT:
            return []  # It stamps the period as a whole, like the time of its load.
        now = complex(*(self.measures.figures[each][self.at] for each in (key, sine)))
        usually, error = np.nanmean(past), ERRORS / math.sqrt(2 * rows)
        focus = key._replace(topic="focus")
        found = [self._beyond(focus, np.abs(past), abs(now), max(_FOCUS_FLOOR, error))]
        if min(float(abs(usually)), abs(now)) > error / 2:
            hour = np.angle(usually) * 12 / np.pi % 24
            hours, figure = (hour + np.angle(each / usually) * 12 / np.pi for each in (past, now))
            floor = max(_HOURS_FLOOR, error / abs(usually) * 12 / np.pi)
            of_hour = key._replace(topic="hour")
            found.insert(0, self._beyond(of_hour, hours, figure, floor, margin=_HOURS_MARGIN))
        return found


def _comes_and_goes(column: Column | None, share: float) -> bool:
    """Tell a small level among many, such as one product or one aircraft."""
    levels = column and column.levels
    return bool(levels and len(levels.counts) > MANY_LEVELS and share < _SMALL_AMONG_MANY)


def _arcsine(shares: Any) -> Any:
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))
