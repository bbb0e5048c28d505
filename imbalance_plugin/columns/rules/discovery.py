"""Discover the rules of each class that gets new rows. This is known as constraint discovery.

A rule must hold in 99% of the rows of that class. A rule of the other classes alone would erase
what makes this one differ. But a small class has too few rows to show a rule, so the sample of the
whole table may propose candidates, which are then checked on the class.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice
from imbalance_plugin.columns.dtypes import has_order, is_measurable
from imbalance_plugin.columns.placeholders import placeholder_marks
from imbalance_plugin.columns.rules import domains
from imbalance_plugin.columns.rules.dependencies import (
    ConditionalZero,
    FunctionalDependency,
    Inequality,
    SeenCombination,
    conditional_zeros,
    functional_dependencies,
    inequalities,
)
from imbalance_plugin.columns.rules.domains import Domain
from imbalance_plugin.columns.rules.evidence import (
    MAX_VIOLATIONS,
    MIN_ROWS,
    Evidence,
    distinct_rows,
    float_values,
    tally,
)
from imbalance_plugin.columns.rules.formulas import Formula, formulas
from imbalance_plugin.columns.schema.inference import InferredColumn
from imbalance_plugin.table.names import series
from imbalance_plugin.threads import one_blas_thread, parallel_map

_INTERPOLATED = ("discrete", "whole", "continuous")
# A class with fewer rows also gets candidates from the table's sample. In this many, the 1% that
# may violate a rule are ten rows. Set by judgment.
_ENOUGH_ROWS = 1000
# To save time, this many rows tell whether a column may be rounded at all.
_FIRST_LOOK_ROWS = 16
# With more columns, the searches run on threads. That changes no result.
_WIDE = 200
# With more columns, BLAS is limited, as its threads would mostly wait. They wasted a third of a
# call's CPU time at 39 columns, and none at 17, where setting the limit only costs time.
_NARROW = 20
# Each rule set costs a search of all columns, so these bound the time with many classes.
_MAX_RULE_SETS, _MAX_COLUMNS_IN_ALL_SETS = 16, 2000

Relation = FunctionalDependency | ConditionalZero | Inequality | Formula


@dataclass(frozen=True)
class RuleSet:
    """The rules of one class.

    Attributes
    ----------
    domains
        The values that each column may take, if they are restricted.
    relations
        The rules between columns, as they were found. `features` describes these to the user, and
        the next two attributes enforce them.
    inherited
        The columns that a new row always copies from its nearer parent.
    constraints
        What each new row is checked against, and repaired to satisfy.
    """

    domains: Mapping[str, Domain] = field(default_factory=dict)
    relations: tuple[Relation, ...] = ()
    inherited: frozenset[str] = frozenset()
    constraints: tuple[SeenCombination | Inequality | Formula, ...] = ()


def rule_set_numbers(counts: Ints, growing: Mask, columns: int) -> Ints:
    """Return the number of each class's rule set, or -1 for a class that does not grow.

    If too many classes grow, the smallest share the last set.
    """
    most = min(_MAX_RULE_SETS, _MAX_COLUMNS_IN_ALL_SETS // (columns + 1) + 1)
    numbers, order = np.full(len(counts), -1), np.argsort(-counts, kind="stable")
    numbers[order[growing[order]]] = np.arange(growing.sum()).clip(max=most - 1)
    return numbers


def columns_with_rules(
    schema: pl.Schema, inferred: Mapping[str, InferredColumn], choice: FeatureChoice
) -> dict[str, InferredColumn]:
    """Return the columns that can be part of a rule.

    A numeric column whose kind the user gave in ``kinds=`` is exempt from all learned rules.
    """
    return {
        name: column
        for name, column in inferred.items()
        if is_measurable(schema[name])
        and choice.kinds.get(name) not in _INTERPOLATED
        and not (column.kind == "carried" and name in ADDED_COLUMNS)
        and not (column.kind == "carried" and column.is_free_text)
    }


def discover_rules(
    rows: pl.DataFrame,
    set_numbers: Ints,
    inferred: Mapping[str, InferredColumn],
    *,
    all_values: Callable[[int, str], pl.Series] | None = None,
    votes: bool = False,
) -> list[RuleSet]:
    """Return the rule sets that these sampled rows show.

    Parameters
    ----------
    set_numbers
        The number of each row's rule set, or -1 if its class does not grow.
    inferred
        The result of `columns_with_rules`.
    all_values
        Given the number of a rule set and a column, returns that column in all rows of the class.
        A closed set then also has the values that the sample missed.
    votes
        Whether each category of a new row is chosen by a vote, and so may come from another row.
    """
    count = int(set_numbers.max(initial=-1)) + 1
    if not count or not any(votes or column.kind in _INTERPOLATED for column in inferred.values()):
        return [RuleSet()] * count
    finder = _RuleFinder(rows, inferred)
    with one_blas_thread() if len(inferred) > _NARROW else nullcontext():
        return [
            finder.rule_set(set_numbers == each, votes, all_values and partial(all_values, each))
            for each in range(count)
        ]


class _RuleFinder:
    """A sample that is prepared once, and then searched for the rules of each class.

    The mask ``in_class`` marks a class among all sampled rows, and ``is_own`` marks it among the
    distinct ones.
    """

    def __init__(self, rows: pl.DataFrame, inferred: Mapping[str, InferredColumn]) -> None:
        self._rows, self._inferred, schema = rows, inferred, rows.schema
        kinds = np.array([column.kind for column in inferred.values()])
        is_number = [_is_amount(schema[name], column) for name, column in inferred.items()]
        matrix = np.array([float_values(series(rows, name)) for name in inferred])
        is_interpolated = np.isin(kinds, _INTERPOLATED)
        has_levels = ~np.isin(kinds, ("whole", "continuous"))
        self._all = Evidence(
            tuple(inferred), matrix, np.array(is_number), is_interpolated, has_levels
        )
        features = [column for column, kind in zip(matrix, kinds, strict=True) if kind != "carried"]
        self._distinct = distinct_rows(features)
        self._tally = cache(self._all.tally)
        self._placeholders: dict[str, tuple[float, ...]] = {}
        for at in np.flatnonzero(is_interpolated & (self._all.repeats > 1)).tolist():
            numbers, counts = self._tally(at)
            if len(codes := numbers[placeholder_marks(numbers, counts)]):
                self._placeholders[self._all.names[at]] = tuple(codes.tolist())

    def rule_set(
        self, in_class: Mask, votes: bool, all_values: Callable[[str], pl.Series] | None
    ) -> RuleSet:
        is_own = in_class[self._distinct]
        if not is_own.any():  # Each row of the class duplicates one of another class.
            is_own = np.ones_like(is_own)
        by_column = {
            self._all.names[at]: self._domain(at, in_class, is_own, all_values)
            for at in self._domain_candidates(self._distinct[is_own])
        }
        found = self._relations(is_own, by_column, votes)
        self._add_point_masses(found, by_column)
        by_column = {name: self._with_range(name, domain) for name, domain in by_column.items()}
        return RuleSet(by_column, found, *self._enforcement(found))

    def _add_point_masses(self, found: Sequence[Relation], by_column: dict[str, Domain]) -> None:
        """Enforce each conditional zero, by making the values on both its sides point masses."""
        for zero in (relation for relation in found if isinstance(relation, ConditionalZero)):
            for name, value in ((zero.dependent, 0.0), (zero.condition, zero.value)):
                if value is not None and self._inferred[name].kind in _INTERPOLATED:
                    domain = by_column.get(name, Domain())
                    point_masses = tuple({*domain.point_masses, value})
                    by_column[name] = replace(domain, point_masses=point_masses)

    @cached_property
    def _evidence(self) -> Evidence:
        return self._without_placeholders(self._distinct)

    def _without_placeholders(self, rows: Ints) -> Evidence:
        evidence = self._all[rows]
        for name, codes in self._placeholders.items():
            column = evidence.column(name)
            column[np.isin(column, codes) & (column != 0)] = np.nan  # A sum may hold a real 0.
        return evidence

    def _domain_candidates(self, rows: Ints) -> list[int]:
        """Return the interpolated columns that repeat a value, or whose values look rounded."""
        first = self._all.values[:, rows[:_FIRST_LOOK_ROWS], None]
        decimals = np.arange(domains.MAX_DECIMALS + 1)
        fits = domains.has_decimals(first, decimals, domains.fits_float32(first)) | np.isnan(first)
        # This only shortlists, so half of the rows are enough.
        is_rounded = (fits | (first == np.rint(first))).mean(axis=1).max(axis=1) > 0.5
        is_candidate = self._all.is_interpolated & (is_rounded | (self._all.repeats > 0))
        return np.flatnonzero(is_candidate).tolist()

    def _domain(
        self, at: int, in_class: Mask, is_own: Mask, all_values: Callable[[str], pl.Series] | None
    ) -> Domain:
        """Learn the domain of the column at index ``at``."""
        name, column = self._all.names[at], self._all.values[at]
        codes = self._placeholders.get(name, ())
        known, point_masses = self._inferred[name].values, codes
        if known is None:
            in_table = domains.spikes(*self._tally(at))
            point_masses = tuple({*codes, *domains.spikes(*tally(column[in_class])), *in_table})
        elif len(tally(column[in_class])[0]) == len(known):
            return Domain(point_masses=codes, placeholders=codes)
        distinct = column[self._distinct]
        is_ordinary = domains.is_ordinary(distinct, point_masses)
        of_class, of_table = distinct[is_ordinary & is_own], distinct[is_ordinary]
        if not len(of_class):
            return Domain(point_masses=point_masses, placeholders=codes)
        grid, closed_set = domains.grid_of(of_class, of_table), None
        if (closed := domains.closed_set_of(of_class, of_table, grid)) is not None:
            closed_set = series(self._rows, name).filter(np.isin(column, closed))
            if all_values:
                more = all_values(name)
                closed_set.append(more.filter(~np.isnan(float_values(more))))
            closed_set = closed_set.unique().sort()
        if known is not None:  # A discrete column keeps its values, unless the class has fewer.
            is_shorter = closed_set is not None and len(closed_set) + len(codes) < len(known)
            return Domain(None, closed_set if is_shorter else None, point_masses, codes)
        return Domain(grid, closed_set, point_masses, codes)

    def _with_range(self, name: str, domain: Domain) -> Domain:
        """Add the range of the ordinary values, so that no new value drifts toward a point mass."""
        column, masses = self._all.column(name), domain.point_masses
        if not masses or not len(others := column[domains.is_ordinary(column, masses)]):
            return domain
        least, greatest = float(others.min()), float(others.max())
        low = least if min(masses) < least else -math.inf
        high = greatest if max(masses) > greatest else math.inf
        return replace(domain, point_masses=tuple(sorted(masses)), ordinary_range=(low, high))

    def _relations(
        self, is_own: Mask, by_column: Mapping[str, Domain], votes: bool
    ) -> tuple[Relation, ...]:
        """Find the rules between columns that hold in one class."""
        of_class = self._without_placeholders(self._distinct[is_own])
        steps = {name: domain.grid.spacing for name, domain in by_column.items() if domain.grid}
        sources = [(of_class, np.ones(len(of_class), bool))]
        # The search for formulas needs over two rows for each column, so a wide table needs more.
        if len(of_class) < max(_ENOUGH_ROWS, 3 * len(of_class.names)) and not is_own.all():
            sources.append((self._evidence, is_own))

        def holds_in_class(relation: Relation) -> bool:
            if isinstance(relation, Inequality | Formula):
                return bool(relation.holds(of_class.column).mean() >= 1 - MAX_VIOLATIONS)
            return isinstance(relation, FunctionalDependency) or relation.holds_in(of_class.column)

        def run(search: Callable[[], Iterable[Relation]]) -> list[Relation]:
            return list(filter(holds_in_class, search()))

        searches: list[Callable[[], Iterable[Relation]]] = []
        for evidence, in_class in sources:
            if len(evidence) >= MIN_ROWS:
                searches += [
                    partial(formulas, evidence, steps),
                    partial(functional_dependencies, evidence, in_class, by_column, votes=votes),
                    partial(conditional_zeros, evidence),
                    partial(inequalities, evidence),
                ]
        each = parallel_map if len(of_class.names) > _WIDE else map
        return _without_redundant([relation for some in each(run, searches) for relation in some])

    def _enforcement(
        self, found: Sequence[Relation]
    ) -> tuple[frozenset[str], tuple[SeenCombination | Inequality | Formula, ...]]:
        """Return the columns to inherit from the nearer parent, and the constraints to check.

        A column whose determinant is inherited is inherited too, which needs no check.
        """
        interpolated = {
            name for name, column in self._inferred.items() if column.kind in _INTERPOLATED
        }
        dependents: dict[tuple[str, ...], list[str]] = defaultdict(list)
        inherited: set[str] = set()
        for relation in found:
            if isinstance(relation, FunctionalDependency):
                dependents[relation.determinant].append(relation.dependent)
                inherited |= {*relation.determinant, relation.dependent} - interpolated
            elif isinstance(relation, ConditionalZero):
                inherited |= {relation.condition} - interpolated
        while fixed := [
            determinant for determinant in dependents if inherited.issuperset(determinant)
        ]:
            inherited.update(name for determinant in fixed for name in dependents.pop(determinant))

        linked = _maximal_sets(
            (*determinant, *others) for determinant, others in dependents.items()
        )
        constraints: list[SeenCombination | Inequality | Formula] = [
            SeenCombination.of(columns, self._all.column) for columns in linked
        ]
        constraints += [
            relation for relation in found if isinstance(relation, Inequality | Formula)
        ]
        return frozenset(inherited), tuple(constraints)


def _is_amount(dtype: pl.DataType, column: InferredColumn) -> bool:
    """Return whether a column can be part of a formula or an inequality.

    A carried identifier cannot. Its numbers are only labels, and since a new row copies them, any
    column that was computed from them would be copied too.
    """
    if column.kind == "carried" and column.identifies:
        return False
    is_code = column.kind == "category" and column.values is None
    return dtype == pl.Boolean or (has_order(dtype) and not is_code)


def _without_redundant(found: Sequence[Relation]) -> tuple[Relation, ...]:
    """Drop the relations that were found twice, or that a formula implies."""
    # The two samples may solve one formula for different columns. The table's comes last, and wins.
    solved = {frozenset(each.columns): each for each in found if isinstance(each, Formula)}

    def is_implied(relation: Relation) -> bool:
        """A dependency among a formula's columns would only forbid new values."""
        return (
            isinstance(relation, FunctionalDependency)
            and frozenset([*relation.determinant, relation.dependent]) in solved
        )

    others = (each for each in found if not isinstance(each, Formula) and not is_implied(each))
    return (*dict.fromkeys(others), *solved.values())


def _maximal_sets(sets: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Return the sets of columns that are not a subset of another."""
    kept: dict[frozenset[str], tuple[str, ...]] = {}
    for columns in sorted(sets, key=len, reverse=True):
        if not any(each.issuperset(columns) for each in kept):
            kept[frozenset(columns)] = columns
    return list(kept.values())
