"""What each row must satisfy to stay out of quarantine, and the first of those that it breaks."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.audit.judgement import code_of
from imbalance_plugin.audit.reference import comparable_statistics, reference_summary
from imbalance_plugin.columns.rules.user_rules import UserRule
from imbalance_plugin.drift.delivery import TimeBounds
from imbalance_plugin.drift.history import History
from imbalance_plugin.drift.limits import ControlLimits
from imbalance_plugin.drift.periods import slices
from imbalance_plugin.drift.statistic import Statistic, period_of
from imbalance_plugin.drift.statistics.duplicates import RepeatedRows, Repeats
from imbalance_plugin.drift.violations import judged_statistics
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.table.names import known_values


@dataclass(frozen=True, eq=False)
class Requirement:
    """The ``rows`` that break it, and the ``reason`` that they are given.

    Attributes
    ----------
    statistic, rule
        What it comes from.
    key, key_columns
        If it forbids repeats, what a repeat shares with an earlier row, and the columns for that.
    """

    reason: str
    rows: pl.Expr
    statistic: Statistic | None = None
    rule: UserRule | None = None
    key: pl.Expr | None = None
    key_columns: Sequence[str] = ()


def row_constraints(subject: Subject, ignore: Collection[str]) -> list[Requirement]:
    """Return the user's rules, and then what the reference has never had, column by column."""
    found = [
        Requirement(f"broken_rule:{name}", ~rule.expression.fill_null(True), rule=rule)
        for name, rule in subject.options.rules.items()
        if not (len({*rule.named}) == 1 and f"broken_rule:{rule.named[0]}" in ignore)
    ]
    if subject.options.population is not None and subject.shared(reference_summary).rows:
        found += _of_the_reference(subject)
    found = [x for x in found if x.reason not in ignore and x.reason.split(":")[0] not in ignore]
    # A copy of a row repeats its key too, so a unique key spares the search of all columns.
    has_key = any(type(each.statistic) is Repeats for each in found)
    return [each for each in found if not (has_key and isinstance(each.statistic, RepeatedRows))]


def _of_the_reference(subject: Subject) -> Iterator[Requirement]:
    known, schema = subject.shared(reference_summary), subject.schema
    baseline, starts = known.baseline, []
    if (history := known.history) is not None and history.clock and history.clock.fits(schema):
        bounds, start = TimeBounds.of(history), history.clock.starts(schema)
        time, is_too_old, is_too_new = history.clock.time, start < bounds[0], start > bounds[1]
        if subject.options.period is None or bounds.earliest <= _period(subject, history):
            yield Requirement(f"stale_rows:{time}", is_too_old.fill_null(False))
        yield Requirement(f"future_rows:{time}", is_too_new.fill_null(False))
        latest = subject.frame.lazy().select(start.filter(~is_too_new).max()).collect().item()
        starts = [] if latest is None else [latest]
    statistics = judged_statistics(baseline, known.target, max(starts, default=0))
    places = {name: at for at, name in enumerate(schema)}
    statistics = sorted(
        comparable_statistics(subject, statistics),
        key=lambda each: (places.get(str(each.column), math.inf), isinstance(each, Repeats)),
    )
    limits = ControlLimits(baseline, statistics) if statistics else None
    for line, each in enumerate(statistics):
        assert limits is not None
        # Which weekday a row is of does not decide whether it is malformed.
        limit = functools.partial(limits.limit, line, starts, in_any_season=True)
        if (rows := each.constraint(schema, baseline, limit)) is not None:
            reason = ":".join([code_of(subject, each), *each.columns])
            found = Requirement(reason, rows, each)
            if isinstance(each, Repeats):
                times = (
                    [baseline.clock.time]
                    if period_of(schema, baseline.clock) and baseline.clock
                    else []
                )
                names = list(dict.fromkeys([*each.key_columns(schema), *times]))
                found = replace(found, key=each.key(schema, baseline), key_columns=names)
            yield found


def _period(subject: Subject, history: History) -> float:
    assert history.clock is not None
    return history.clock.start_of("period=", subject.options.period)


def first_broken(
    subject: Subject, constraints: Sequence[Requirement]
) -> tuple[Ints, dict[Any, int]]:
    """Number each row by the first constraint that it breaks, from 1, or else 0.

    Also count those rows by label. This takes one read, and one more of each key.
    """
    searches = {
        at: _RepeatSearch(subject, each.key, each.key_columns)
        for at, each in enumerate(constraints)
        if each.key is not None
    }
    marks = {str(at): x.rows for at, x in enumerate(constraints) if x.key is None and not x.rule}
    dtype, target = np.min_scalar_type(len(constraints)), subject.options.target
    parts, labels = [np.empty(0, dtype)], Counter[Any]()
    for batch in slices(subject.frame, subject.schema.names()):
        broken, evaluated = np.zeros(batch.height, dtype), batch.lazy().select(**marks).collect()
        for at, each in reversed(list(enumerate(constraints))):
            if each.rule is not None:
                each.rule.require_row_wise(batch)
                broken[~each.rule.holds(batch)] = at + 1
            elif each.key is not None:
                broken[searches[at].repeats_in(batch)] = at + 1
            elif evaluated[str(at)].any():
                broken[evaluated[str(at)].to_numpy()] = at + 1
        if target is not None:
            labels.update(batch.filter(broken > 0).select(known_values(batch.schema, target))[:, 0])
        parts.append(broken)
    return np.concatenate(parts), labels


class _RepeatSearch:
    """Finds the rows whose key an earlier row had, batch by batch. It holds the repeated keys."""

    def __init__(self, subject: Subject, key: pl.Expr, columns: Sequence[str]) -> None:
        self._key = key.alias("key")
        keys = subject.table.select(columns)
        self._repeated = pl.Series(keys.repeats(self._known_hashes, subject.rows)).implode()
        self._seen = subject.schema.to_frame().select(self._key)

    def repeats_in(self, batch: pl.DataFrame) -> Ints:
        """Return the positions of the repeats. Hashes shortlist them, and the values decide."""
        if not len(self._repeated[0]):
            return np.empty(0, np.int64)
        keys = batch.select(self._key).to_series()
        places = (keys.hash().is_in(self._repeated) & keys.is_not_null()).arg_true().to_numpy()
        both = pl.concat([self._seen, keys.gather(places).to_frame()])
        is_first = both.to_series().is_first_distinct()
        is_repeat = ~is_first.slice(self._seen.height).to_numpy()
        self._seen = both.filter(is_first)
        return np.asarray(places[is_repeat])

    def _known_hashes(self, batch: pl.DataFrame) -> Words:
        return batch.select(self._key).to_series().drop_nulls().hash().to_numpy()
