"""Learn the rules of each class that grows.

A rule must hold in 99% of the rows of that class, or it would erase what makes the class differ.
But a small class shows few rules on its own, so all sampled rows may propose them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice
from imbalance_plugin.columns.dtypes import has_order, is_measurable
from imbalance_plugin.columns.placeholders import placeholder_marks
from imbalance_plugin.columns.rules import dependencies, domains
from imbalance_plugin.columns.rules.dependencies import Combination, Dependence, Order, ZeroWith
from imbalance_plugin.columns.rules.domains import ValueRule
from imbalance_plugin.columns.rules.evidence import EXCEPTIONS, Evidence, as_line, distinct_rows
from imbalance_plugin.columns.rules.formulas import Formula, formulas
from imbalance_plugin.columns.schema.inference import InferredColumn
from imbalance_plugin.table.names import series
from imbalance_plugin.threads import parallel_map

_MOVING = ("discrete", "whole", "continuous")
_FEWEST_ROWS, _ENOUGH_ROWS = 20, 1000
_GLANCED_ROWS, _WIDE = 16, 200
_MOST_BOOKS, _MOST_COLUMNS_IN_BOOKS = 16, 2000

Tie = Dependence | ZeroWith | Order | Formula


@dataclass(frozen=True)
class Rulebook:
    """The rules of one class.

    Attributes
    ----------
    values
        The rule within each column that has one.
    ties
        The rules between columns, as they were found. The other two say how to keep them.
    held
        The columns that always come from the nearer parent.
    checks
        What each new row is checked against.
    """

    values: Mapping[str, ValueRule] = field(default_factory=dict)
    ties: tuple[Tie, ...] = ()
    held: frozenset[str] = frozenset()
    checks: tuple[Combination | Order | Formula, ...] = ()


def book_numbers(counts: Ints, growing: Mask, columns: int) -> Ints:
    """Number the classes that grow, and give -1 to the rest. Past a few, the smallest share one."""
    most = min(_MOST_BOOKS, _MOST_COLUMNS_IN_BOOKS // (columns + 1) + 1)
    numbers, order = np.full(len(counts), -1), np.argsort(-counts, kind="stable")
    numbers[order[growing[order]]] = np.arange(growing.sum()).clip(max=most - 1)
    return numbers


def ruled_columns(
    schema: pl.Schema, readings: Mapping[str, InferredColumn], choice: FeatureChoice
) -> dict[str, InferredColumn]:
    """Return the columns that rules may speak of. Giving a number its kind lifts its rules."""
    return {
        name: reading
        for name, reading in readings.items()
        if is_measurable(schema[name])
        and choice.kinds.get(name) not in _MOVING
        and not (reading.kind == "carried" and name in ADDED_COLUMNS)
        and not (reading.kind == "carried" and reading.is_free_text)
    }


def learn(
    rows: pl.DataFrame,
    books: Ints,
    readings: Mapping[str, InferredColumn],
    *,
    all_values: Callable[[int, str], pl.Series] | None = None,
    votes: bool = False,
) -> list[Rulebook]:
    """Learn a rulebook for each number in ``books``, which has one for each sampled row, or -1.

    Parameters
    ----------
    readings
        Those of `ruled_columns`.
    all_values
        Gives a column in all rows of a book, so that a closed set lacks none of its values.
    votes
        Whether categories may come from several rows.
    """
    count = int(books.max(initial=-1)) + 1
    if not count or not any(votes or reading.kind in _MOVING for reading in readings.values()):
        return [Rulebook()] * count
    sample = _Sample(rows, readings)
    return [
        sample.rulebook(books == book, votes, all_values and (lambda n, b=book: all_values(b, n)))
        for book in range(count)
    ]


class _Sample:
    def __init__(self, rows: pl.DataFrame, readings: Mapping[str, InferredColumn]) -> None:
        self._rows, self._readings, schema = rows, readings, rows.schema
        kinds = np.array([reading.kind for reading in readings.values()])
        is_number = [
            schema[name] == pl.Boolean
            or (
                has_order(schema[name])
                and (reading.kind != "category" or reading.values is not None)
            )
            for name, reading in readings.items()
        ]
        lines = np.array([as_line(series(rows, name)) for name in readings])
        moves, has_levels = np.isin(kinds, _MOVING), ~np.isin(kinds, ("whole", "continuous"))
        self._all = Evidence(tuple(readings), lines, np.array(is_number), moves, has_levels)
        features = [line for line, kind in zip(lines, kinds, strict=True) if kind != "carried"]
        self._distinct = distinct_rows(features)
        self._placeholders: dict[str, tuple[float, ...]] = {}
        for at in np.flatnonzero(moves & (self._all.repeats > 1)):
            numbers, counts = np.unique(lines[at][~np.isnan(lines[at])], return_counts=True)
            if len(codes := numbers[placeholder_marks(numbers, counts)]):
                self._placeholders[self._all.names[at]] = tuple(codes.tolist())

    def rulebook(
        self, is_own: Mask, votes: bool, all_values: Callable[[str], pl.Series] | None
    ) -> Rulebook:
        own = is_own[self._distinct]
        if not own.any():  # Each of its rows is a copy of one in another class.
            own = np.ones_like(own)
        rules = {
            self._all.names[at]: self._value_rule(at, is_own, own, all_values)
            for at in self._worth_a_look(self._distinct[own])
        }
        found = self._ties(own, rules, votes)
        for tie in found:
            if isinstance(tie, ZeroWith):
                for name, value in ((tie.follower, 0.0), (tie.leader, tie.value)):
                    if value is not None and self._readings[name].kind in _MOVING:
                        rule = rules.get(name, ValueRule())
                        rules[name] = replace(rule, apart=tuple({*rule.apart, value}))
        rules = {name: self._with_range(name, rule) for name, rule in rules.items()}
        return Rulebook(rules, found, *self._ways_to_keep(found))

    @cached_property
    def _evidence(self) -> Evidence:
        return self._without_placeholders(self._distinct)

    def _without_placeholders(self, rows: Ints) -> Evidence:
        evidence = self._all[rows]
        for name, codes in self._placeholders.items():
            line = evidence.line(name)
            line[np.isin(line, codes) & (line != 0)] = np.nan  # A zero may well be one in a sum.
        return evidence

    def _worth_a_look(self, own: Ints) -> list[int]:
        """Return the columns that move, but for those with neither a repeat nor few decimals."""
        first = self._all.lines[:, own[:_GLANCED_ROWS], None]
        decimals = np.arange(domains.MOST_DECIMALS + 1)
        fits = domains.on_decimals(first, decimals, domains.are_single(first)) | np.isnan(first)
        has_decimals = (fits | (first == np.rint(first))).mean(axis=1).max(axis=1) > 0.5
        return np.flatnonzero(self._all.moves & (has_decimals | (self._all.repeats > 0))).tolist()

    def _value_rule(
        self, at: int, is_own: Mask, own: Mask, all_values: Callable[[str], pl.Series] | None
    ) -> ValueRule:
        name, line = self._all.names[at], self._all.lines[at]
        codes = self._placeholders.get(name, ())
        known, apart = self._readings[name].values, codes
        if known is None:
            apart = tuple(
                {*codes, *domains.heavy_values(line[is_own]), *domains.heavy_values(line)}
            )
        elif len(np.unique(line[is_own & ~np.isnan(line)])) == len(known):
            return ValueRule(apart=codes, placeholders=codes)
        distinct = line[self._distinct]
        is_plain = ~np.isnan(distinct) & (distinct != np.array(apart)[:, None]).all(axis=0)
        ours, everyone = distinct[is_plain & own], distinct[is_plain]
        if not len(ours):
            return ValueRule(apart=apart, placeholders=codes)
        grid, menu = domains.grid_of(ours, everyone), None
        if (closed := domains.closed_set(ours, everyone, grid)) is not None:
            menu = series(self._rows, name).filter(np.isin(line, closed))
            if all_values:
                more = all_values(name)
                menu.append(more.filter(~np.isnan(as_line(more))))
            menu = menu.unique().sort()
        if known is not None:  # The table's short menu holds, unless the class's is shorter.
            is_shorter = menu is not None and len(menu) + len(codes) < len(known)
            return ValueRule(None, menu if is_shorter else None, apart, codes)
        return ValueRule(grid, menu, apart, codes)

    def _with_range(self, name: str, rule: ValueRule) -> ValueRule:
        line = self._all.line(name)
        others = line[~np.isnan(line) & ~np.isin(line, rule.apart)] if rule.apart else ()
        if not len(others):
            return rule
        low = float(min(others)) if min(rule.apart) < min(others) else -math.inf
        high = float(max(others)) if max(rule.apart) > max(others) else math.inf
        return replace(rule, apart=tuple(sorted(rule.apart)), usual=(low, high))

    def _ties(self, own: Mask, rules: Mapping[str, ValueRule], votes: bool) -> tuple[Tie, ...]:
        ours = self._without_placeholders(self._distinct[own])
        steps = {name: rule.grid.spacing for name, rule in rules.items() if rule.grid}
        sources = [(ours, np.ones(len(ours), bool))]
        if len(ours) < max(_ENOUGH_ROWS, 3 * len(ours.names)) and not own.all():
            sources.append((self._evidence, own))

        def is_ours(tie: Tie) -> bool:
            if isinstance(tie, Order | Formula):
                return bool(tie.keeps(ours.line).mean() >= 1 - EXCEPTIONS)
            return isinstance(tie, Dependence) or tie.holds_in(ours.line)

        def run(search: Callable[[], Iterable[Tie]]) -> list[Tie]:
            return list(filter(is_ours, search()))

        searches: list[Callable[[], Iterable[Tie]]] = []
        for evidence, is_own in sources:
            if len(evidence) >= _FEWEST_ROWS:
                searches += [
                    partial(formulas, evidence, steps),
                    partial(dependencies.dependences, evidence, is_own, rules, votes=votes),
                    partial(dependencies.zeros, evidence),
                    partial(dependencies.orders, evidence),
                ]
        each = parallel_map if len(ours.names) > _WIDE else map
        found = [tie for some in each(run, searches) for tie in some]
        # Two samples can solve one relation for different columns. All rows know best.
        solved = {frozenset(tie.columns): tie for tie in found if isinstance(tie, Formula)}
        # A formula says more than that two of its columns decide a third, and lets them move.
        others = dict.fromkeys(
            tie
            for tie in found
            if not isinstance(tie, Formula)
            and not (
                isinstance(tie, Dependence) and frozenset([*tie.leaders, tie.follower]) in solved
            )
        )
        return (*others, *solved.values())

    def _ways_to_keep(
        self, found: Sequence[Tie]
    ) -> tuple[frozenset[str], tuple[Combination | Order | Formula, ...]]:
        """Hold what follows from columns that never move, and check the rest."""
        moving = {name for name, reading in self._readings.items() if reading.kind in _MOVING}
        followers: dict[tuple[str, ...], list[str]] = defaultdict(list)
        held: set[str] = set()
        for tie in found:
            if isinstance(tie, Dependence):
                followers[tie.leaders].append(tie.follower)
                held |= {*tie.leaders, tie.follower} - moving
            elif isinstance(tie, ZeroWith):
                held |= {tie.leader} - moving
        while fixed := [leaders for leaders in followers if held.issuperset(leaders)]:
            held.update(name for leaders in fixed for name in followers.pop(leaders))

        tied = _widest((*leaders, *others) for leaders, others in followers.items())
        checks: list[Combination | Order | Formula] = [
            Combination.of(columns, self._all.line) for columns in tied
        ]
        checks += [tie for tie in found if isinstance(tie, Order | Formula)]
        return frozenset(held), tuple(checks)


def _widest(sets: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Leave out each set of columns that lies within another."""
    kept: dict[frozenset[str], tuple[str, ...]] = {}
    for columns in sorted(sets, key=len, reverse=True):
        if not any(each.issuperset(columns) for each in kept):
            kept[frozenset(columns)] = columns
    return list(kept.values())
