"""Robust control limits, which decide whether a statistic's new figure is unusual.

On the statistic's scale, each past figure is split into a trend, a seasonal effect, a level and a
residual. A new figure is within the limits if it lies near any level that the statistic has had,
after adjusting for its season. "Near" is a multiple of the larger residuals, or of the sampling
error if that allows more. All parts are medians or order statistics, so a few outlying periods
change none of them.

A history of one period has no residuals, and the rule is then a two-sample z-test.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import Limit, Statistic
from imbalance_plugin.drift.statistics.levels import Level
from imbalance_plugin.drift.statistics.volume import RowCount
from imbalance_plugin.table.time_units import DAY, HOUR

_STANDARD_ERRORS = 4.5  # A normal figure is off by this many standard errors once in 150,000 times.
# Group bookings in the table hotel_rates give a design effect of up to 4. In a period with far more
# rows than the second number, one group matters little, so extra variation is taken to be real.
_MOST_DESIGN_EFFECT, _PARTY_ROWS = 4, 150
# On each side, this share of the periods may be outliers without widening the limit. That leaves
# room for public holidays, a monthly peak or three incidents in four months.
_ODD_SHARE, _FEWEST_ODD = 0.06, 2
# A judgement: a history of under three weeks has seen little variation, so it gets wider limits.
_BRIEF_DAYS, _WIDER_IF_BRIEF = 21, 1.5
# A level is the running median of this many periods, or of a week if they are shorter than a day. A
# change that lasts over half of that window is a new level, and a shorter one is an outlier.
_LEVEL_PERIODS = 11
# A seasonal cycle must reduce the mean log residual by this much, which noise seldom does.
_SEASON_GAIN = 0.05
# The share of differences that must have one sign. Four weeks of noise reach it under 1% of the
# time.
_TREND_AGREEMENT = 0.85
_LONGEST_TREND = 10  # A trend is followed for up to this many lengths of the history.
_WEEK = 7  # In days.


class ControlLimits:
    """The control limits of several statistics. Each array has a row for each statistic.

    With ``accepts_latest``, an outlying latest period is taken for a change that the user accepted.
    """

    def __init__(
        self, history: PeriodSeries, statistics: Sequence[Statistic], *, accepts_latest: bool = True
    ) -> None:
        self.statistics, self._clock = statistics, history.clock
        self.scales = [each.scale(history) for each in statistics]
        self._per_day = self._clock.periods_a_day if self._clock else 1
        span = history.span
        self._starts, rows = history.starts[span], history.rows[span]
        self._typical_rows, self._all_rows = float(np.median(rows)), float(rows.sum())
        self._floors = np.array([each.floor_in(history) for each in statistics])
        self._deviations = np.array([each.deviation for each in statistics], float)
        self._past = np.array([each.reliable_past(history)[span] for each in statistics])
        pairs = zip(self.scales, self._past, strict=True)
        scaled = np.array([scale.forward(line) for scale, line in pairs])

        residuals, adjusted = self._decompose(scaled)
        self._set_spreads(residuals / self._widening(rows))

        latest = _filled(adjusted)[:, -1]
        allowed = self._allowed(rows[-1], np.full(len(latest), rows[-1]))
        gaps = latest - self._levels[:, -1]
        is_odd = (gaps < -allowed[0] / 2) | (gaps > allowed[1] / 2)
        away = latest[:, None] - self._levels
        is_outside = ((away < -allowed[0][:, None]) | (away > allowed[1][:, None])).all(axis=1)
        follows = np.array([each.follows_odd_periods for each in statistics])
        self.has_changed = accepts_latest & is_odd & (follows | is_outside)
        self.knows_latest = np.isfinite(scaled[:, -1])
        self._latest = np.where(self.has_changed, latest, self._levels[:, -1])

    def _decompose(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Fit the trend, season and levels. Return the residuals, and the adjusted figures."""
        self._slopes = _trend(scaled, self._starts)
        scaled = scaled - np.outer(self._slopes, self._starts - self._starts[-1])
        window = max(_LEVEL_PERIODS, _WEEK * min(self._per_day, 24) | 1)
        noise = np.maximum(self._floors / 3, self._deviations / math.sqrt(self._typical_rows))
        self._cycles = self._slots(self._starts)
        self._chosen, self._seasons, fitted, held_out = _seasons(
            scaled - _running_medians(scaled, window), self._cycles, noise
        )
        self._levels = _running_medians(scaled - fitted, window)
        return _residuals(scaled - held_out, self._levels, window), scaled - fitted

    def _set_spreads(self, residuals: Floats) -> None:
        statistics, is_daily = self.statistics, self._per_day == 1
        days = len(self._starts if is_daily else np.unique(self._starts // DAY))
        is_brief = days < _BRIEF_DAYS
        sides = [_spreads(statistics, each, self._floors) for each in (-residuals, residuals)]
        self._spreads = np.array(sides) * (_WIDER_IF_BRIEF if is_brief else 1)
        self._design_effect = _design_effect(statistics, self._past, residuals, self._typical_rows)
        # The hours of one day are correlated, as by the weather, so a few days cannot give each
        # hour its own limits. For an amount, even four weeks cannot: such limits stopped 7% of the
        # hours in the flights table.
        self._keeps_to_season = np.array(
            [is_daily or x.column is None or not (is_brief or x.is_amount) for x in statistics]
        )

    def excesses(
        self, figures: Floats, starts: Sequence[float], rows: float, support: Floats
    ) -> Floats:
        """Return each figure's distance from its nearest level, divided by the allowed distance.

        A result above 1 is outside the limits. The figures come from one judged period with this
        many ``rows``, which covers the clock's periods with these ``starts``. ``support`` is the
        effective sample size of each figure.
        """
        pairs = zip(self.scales, figures, strict=True)
        scaled = np.array([scale.forward(figure) for scale, figure in pairs], float)[:, None]
        levels = np.column_stack([self._levels, self._latest])
        lowest, highest = self._offsets(starts)[:, :, None]
        below, above = self._allowed(rows, support)[:, :, None]
        gaps = np.maximum((levels + lowest - scaled) / below, (scaled - levels - highest) / above)
        return np.asarray(gaps.min(axis=1))

    def limit(
        self,
        line: int,
        starts: Sequence[float],
        rows: float | None = None,
        support: float | None = None,
        figure: float = math.nan,
        *,
        in_any_season: bool = False,
    ) -> Limit:
        """Return one statistic's limits for a period, which by default has the typical size.

        After an accepted change, the usual figure is the old or the new, whichever is nearer to
        ``figure``.
        """
        scale, rows = self.scales[line], rows or self._typical_rows
        lowest, highest = self._offsets(starts, in_any_season=in_any_season)[:, line]
        starts = () if in_any_season else starts
        below, above = self._allowed(rows, np.full(len(self.scales), support or rows))[:, line]
        levels = np.append(self._levels[line], self._latest[line])
        centers = levels[-2:] + (lowest + highest) / 2
        is_latest = abs(centers[1] - scale.forward(figure)) < abs(
            centers[0] - scale.forward(figure)
        )
        edges = levels.min() + lowest - below, levels.max() + highest + above
        usual, low, high = scale.inverse(np.array([centers[int(is_latest)], *edges])).tolist()

        past, cycle = self._past[line], self._chosen[line]
        is_alike = (past >= low) & (past <= high)
        if starts and (in_slot := np.isin(self._cycles[cycle], self._slots(starts)[cycle])).any():
            is_alike &= in_slot
        if not low <= figure <= high or math.isnan(figure):
            seen = past[is_alike]
        else:
            # The figure may lie between two levels, so show only the past on the usual side of it.
            seen = past[is_alike & ((past < figure) == (usual < figure))]
        seen = seen if len(seen) else np.array([usual])
        return Limit(
            usual, low, high, float(seen.min()), float(seen.max()), self._slopes[line] != 0
        )

    def _allowed(self, rows: float, support: Floats) -> Floats:
        """Return how far below and above a level each figure may lie."""
        if len(self._starts) > 1:
            # A large period may hold one large group, so its extra rows are no further evidence.
            support = support * min(1, self._typical_rows / max(rows, 1))
        variance = self._design_effect / np.maximum(support, 1e-9) + 1 / self._all_rows
        errors = self._deviations * np.sqrt(variance)
        between = self._spreads * self._widening(np.array([rows]))[:, 0]
        allowed = np.maximum(between, _STANDARD_ERRORS * errors)
        return np.asarray(np.maximum(allowed, np.maximum(self._floors, 1e-9)))

    def _widening(self, rows: Floats) -> Floats:
        """Return the factors by which small periods get wider limits.

        The exponent is 1/4 and not 1/2, since only part of the variation is sampling error.
        """
        factors = np.maximum(1, self._typical_rows / np.maximum(rows, 1)) ** 0.25
        return np.where(self._deviations[:, None] > 0, factors, 1)

    def _offsets(self, starts: Sequence[float], *, in_any_season: bool = False) -> Floats:
        """Return the least and the most that season and trend add in the periods with these starts.

        Without a start, or in a slot of the cycle that the history lacks, any season is possible.
        """
        found = np.zeros((2, len(self.scales)))
        moments = np.asarray(starts, float)
        if self._clock and self._clock.is_within_a_day:
            # Daylight saving time can shift a pattern by an hour.
            moments = np.add.outer(moments, [-HOUR, 0, HOUR]).ravel()
        for cycle, slots in enumerate(self._slots(moments)):
            lines = self._chosen == cycle
            effects = self._seasons[cycle][lines]
            ends = np.array([np.fmin.reduce(effects, axis=1), np.fmax.reduce(effects, axis=1)])
            if len(slots) and not in_any_season:
                own = effects.take(slots, axis=1, mode="clip")
                is_known = np.isfinite(own).all(axis=1) & self._keeps_to_season[lines]
                ends = np.where(is_known, [own.min(axis=1), own.max(axis=1)], ends)
            found[:, lines] = np.nan_to_num(ends)
        # The trend may continue or stop, so the limits allow for both.
        longest = _LONGEST_TREND * np.ptp(self._starts)
        time = np.clip(max(starts, default=self._starts[-1]) - self._starts[-1], -longest, longest)
        change = self._slopes * time
        return np.asarray(found + np.array([np.minimum(change, 0), np.maximum(change, 0)]))

    def _slots(self, starts: Sequence[float] | Floats) -> list[Ints]:
        """Return each period's place in each cycle. The first cycle has one slot, for no season."""
        moments = np.asarray(starts, float)
        return [
            np.zeros(len(moments), np.int64),
            *(self._clock.slots(moments) if self._clock else ()),
        ]


def usual_rows(history: PeriodSeries) -> Callable[[float], Limit]:
    """Return a function from the start of a period to the limits of its number of rows."""
    limits = ControlLimits(history, [RowCount()], accepts_latest=False)
    return lambda start: limits.limit(0, [start])


def _design_effect(
    statistics: Sequence[Statistic], past: Floats, residuals: Floats, rows: float
) -> float:
    """Estimate the design effect, from how much the shares of common levels vary between periods.

    Rows may come in groups, as when one party books many rooms. One group moves many shares at
    once, including those that have been steady so far.
    """
    shares = _medians(np.sort(past))
    is_common = [isinstance(each, Level) for each in statistics] & (np.abs(shares - 0.5) < 0.45)
    if not is_common.any():
        return 1
    variances = np.nanmean(residuals[is_common] ** 2, axis=1) * rows / Level.deviation**2
    most = min(_MOST_DESIGN_EFFECT, 1 + _PARTY_ROWS / rows)
    return float(np.clip(np.quantile(variances, 0.75), 1, most))


def _trend(values: Floats, starts: Floats) -> Floats:
    """Return each statistic's slope, or 0 unless nearly all its lagged differences have one sign.

    The lag is a whole number of weeks. A single step affects at most half of those differences, so
    it does not count as a trend.
    """
    lag = _WEEK * max(1, len(starts) // 4 // _WEEK)
    if len(starts) < 3 * lag:
        return np.zeros(len(values))
    slopes = (values[:, lag:] - values[:, :-lag]) / (starts[lag:] - starts[:-lag])
    agreeing = np.maximum((slopes > 0).mean(axis=1), (slopes < 0).mean(axis=1))
    return np.where(agreeing >= _TREND_AGREEMENT, _medians(np.sort(slopes)), 0)


def _seasons(
    values: Floats, cycles: list[Ints], noise: Floats
) -> tuple[Ints, list[Floats], Floats, Floats]:
    """Choose each statistic's seasonal cycle by leave-one-out cross-validation.

    Return the chosen cycles, each cycle's effects by slot, the fitted effect on each period, and
    the same effect when it is fitted without that period.
    """

    def loss(residuals: Floats) -> Floats:
        # The logarithm keeps a few outliers from dominating the loss.
        logs = np.log(np.hypot(residuals, noise[:, None] + 1e-12))
        return np.asarray(np.nansum(logs, axis=1) / np.isfinite(values).sum(axis=1).clip(1))

    chosen, effects = np.zeros(len(values), np.int64), [np.zeros((len(values), 1))]
    fitted, held_out, best = np.zeros(values.shape), np.zeros(values.shape), loss(values)
    for cycle, slots in enumerate(cycles[1:], start=1):
        medians, others = _slot_medians(values, slots)
        others = np.nan_to_num(others)
        is_better = (own := loss(values - others)) < best - _SEASON_GAIN
        chosen[is_better], best[is_better] = cycle, own[is_better]
        fitted[is_better], held_out[is_better] = medians[is_better][:, slots], others[is_better]
        effects.append(medians)
    return chosen, effects, fitted, held_out


def _slot_medians(values: Floats, slots: Ints) -> tuple[Floats, Floats]:
    """Return the median of each slot, and for each period, its slot's median without it.

    The medians have an extra last slot of NaN, which stands for any slot that was not seen.
    """
    order, sizes = np.argsort(slots, kind="stable"), np.bincount(slots)
    places = np.empty(len(slots), np.int64)
    places[order] = np.arange(len(slots)) - np.repeat(sizes.cumsum() - sizes, sizes)
    grid = np.full((len(values), len(sizes) + 1, sizes.max() + 1), np.nan)
    grid[:, slots, places] = values
    grid.sort()
    counts = np.isfinite(grid).sum(axis=-1)
    others = np.zeros(values.shape)
    for middle in ((counts - 2) // 2, (counts - 1) // 2):
        here, above = (_at(grid, middle.clip(0) + step)[:, slots] for step in (0, 1))
        others += np.where(values <= here, above, here) / 2
    return _medians(grid), others


def _running_medians(values: Floats, window: int) -> Floats:
    padded = np.pad(_filled(values), [(0, 0), (window // 2, window // 2)], "reflect")
    # Every fifth hour of a week is enough for its median, and still meets each hour of the day.
    windows = sliding_window_view(padded, window, axis=1)[..., :: 5 if window > 100 else 1]
    return np.asarray(np.sort(windows)[..., windows.shape[-1] // 2])


def _residuals(values: Floats, levels: Floats, window: int) -> Floats:
    """Subtract the levels from the values.

    The last few periods may start a new level that the running median does not show yet. Those that
    are much nearer to the latest value are measured from that value instead.
    """
    residuals, recent = values - levels, slice(-(window // 3 + 1), -1)
    from_latest = values[:, recent] - values[:, -1:]
    is_nearer = np.abs(from_latest) < np.abs(residuals[:, recent]) / 2
    residuals[:, recent] = np.where(is_nearer, from_latest, residuals[:, recent])
    return residuals


def _spreads(statistics: Sequence[Statistic], residuals: Floats, floors: Floats) -> Floats:
    """Return how far above its level each statistic may lie, going by its past residuals."""
    tolerances, margins = np.array([(each.tolerance, each.margin) for each in statistics]).T
    # Residuals far beyond the limit are incidents. Drop them first, so that they do not use up the
    # allowance for outliers.
    is_incident = (
        residuals > 2 * np.maximum(tolerances * _trimmed_maximum(residuals), floors)[:, None]
    )
    large = _trimmed_maximum(np.where(is_incident, np.nan, residuals))
    return np.asarray(np.minimum(tolerances * large, large + margins))


def _trimmed_maximum(residuals: Floats) -> Floats:
    """Return each statistic's largest residual after trimming the outliers, and at least 0."""
    counts = np.isfinite(residuals).sum(axis=1)
    odd = np.maximum(_FEWEST_ODD, (_ODD_SHARE * counts).astype(np.int64))
    return np.asarray(np.fmax(_at(np.sort(residuals), (counts - 1 - odd).clip(0)), 0))


def _filled(values: Floats) -> Floats:
    """Replace each NaN by the figure before it, or at the start by the first figure."""
    is_known = np.isfinite(values)
    places = np.where(is_known, np.arange(values.shape[1]), is_known.argmax(axis=1)[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(places, axis=1), axis=1)


def _medians(ordered: Floats) -> Floats:
    """Return the medians along the last axis, which is sorted with NaN last."""
    counts = np.isfinite(ordered).sum(axis=-1)
    return (_at(ordered, (counts - 1).clip(0) // 2) + _at(ordered, counts // 2)) / 2


def _at(ordered: Floats, places: Ints) -> Floats:
    return np.take_along_axis(ordered, places[..., None], axis=-1)[..., 0]
