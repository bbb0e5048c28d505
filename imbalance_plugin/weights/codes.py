"""Find whole numbers that behave as codes, such as those of areas, and match them value by value.

Nothing in a column of area numbers says that it is a category, so it is first matched along a
smooth curve. If neighboring values were sampled at unrelated rates, their shares then still differ
by far more than chance explains, which Pearson's chi-squared test shows.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.columns.values import as_floats
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.names import series
from imbalance_plugin.table.table import FrameTable
from imbalance_plugin.weights.matching import Term, term_of_values

_LEAST_ROWS = 5  # The usual least count in a cell of a chi-squared test, here on average.
_FALSE_ALARMS = 1e-3  # For all columns together, so that a true amount keeps its smooth weights.


def code_terms(
    terms: Sequence[Term],
    sample: pl.DataFrame,
    weights: Floats,
    population: Summary,
    *,
    reference: tuple[FrameTable, RowWeights | None] | None,
    declared: Collection[str],
) -> list[Term]:
    """Return a term for each whole number whose single values still differ under these weights.

    ``reference`` has its rows and their weights, unless it is a profile. The ``declared`` columns
    keep the kind that the user gave them.
    """
    columns = {
        term.column: population.columns[term.column].as_kind("category")
        for term in terms
        if term.is_smooth
        and term.column not in declared
        and _may_be_codes(series(sample, term.column), population.columns[term.column])
    }
    if reference and (thinned := [name for name, each in columns.items() if each.levels is None]):
        plan = SummaryPlan(dict.fromkeys(thinned, "category"), weights=reference[1])
        columns |= summarize(reference[0].frame, plan).columns
    found = []
    for name, column in columns.items():
        if column.levels is not None:
            term, p_value = _compared(series(sample, name), weights, column)
            if term is not None and p_value * len(columns) < _FALSE_ALARMS:
                found.append(term)
    return found


def _may_be_codes(values: pl.Series, reference: Column) -> bool:
    is_whole = reference.numbers is not None and reference.numbers.whole
    return is_whole and values.dtype.is_numeric() and values.n_unique() * _LEAST_ROWS <= len(values)


def _compared(values: pl.Series, weights: Floats, reference: Column) -> tuple[Term | None, float]:
    """Return a term that matches the values which both sides have, and the p-value of their gaps.

    The other values keep the share that they have, since one side may merely have rounded them.
    """
    from scipy import special

    assert reference.levels is not None
    known = reference.levels.counts
    levels, places = np.unique(as_floats(values)[weights > 0], return_inverse=True)
    mass, squares = (np.bincount(places, weights[weights > 0] ** power) for power in (1, 2))
    theirs = np.array([known.get(level, 0) for level in levels.tolist()], float)
    if (is_shared := theirs > 0).sum() < 2:
        return None, 1.0
    is_null = np.isnan(levels)
    nulls, others = (
        mass[x].sum() / mass[is_shared].sum() for x in (is_null, ~is_shared & ~is_null)
    )
    mass, squares, theirs = (each[is_shared] for each in (mass, squares, theirs))
    theirs /= reference.typical_weight
    own_size = mass.sum() * mass / squares  # The sample's effective size, at each value's weights.
    own, wanted = mass / mass.sum(), theirs / theirs.sum()
    pooled = (own * own_size + theirs) / (own_size + theirs.sum())
    variances = np.maximum(pooled, wanted) * (1 / own_size + 1 / theirs.sum())
    p_value = special.chdtrc(len(own) - 1, ((own - wanted) ** 2 / variances).sum())
    counts = dict(zip(levels[is_shared].tolist(), theirs.tolist(), strict=True))
    term = term_of_values(reference.name, counts, nulls * theirs.sum(), others * theirs.sum())
    return term, float(p_value)
