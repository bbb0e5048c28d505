"""Discover the columns that are a sum or a product of others, such as ``total = price * items``.

A product is a sum of logarithms, so one search by linear regression finds both:

1. Each row of the inverse Gram matrix holds the regression of one column on all the others. So one
   inversion shows which columns are predictable.
2. Each of those is fitted by trimmed least squares, and backward elimination drops needless terms.
3. The coefficients are rounded, and the formula is accepted if it reproduces the column to within
   the rounding of its values.

A ``matrix`` here has one row for each column of the table.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.rules.domains import fits_float32
from imbalance_plugin.columns.rules.evidence import (
    MAX_VIOLATIONS,
    ColumnGetter,
    Evidence,
    is_significant,
)

# A regression needs this many rows beyond its terms, or it would fit noise. Set by judgment.
_SPARE_ROWS = 16
# To save time, a first look and a fit use only this many rows. A formula is verified on all.
_FIRST_LOOK_ROWS, _FITTED_ROWS = 192, 2048
# A column is fitted if the others predict it with at most this share of a constant's error, and a
# term is tried if its standardized coefficient is at least the second number. Both only shortlist,
# so they are loose.
_PREDICTED, _NOTABLE = 0.1, 1e-3
# These bound the time on a wide table: the terms of a formula, and the fits and the failed fits
# of one window.
_MAX_TERMS, _MAX_FITS, _MAX_MISSES = 64, 64, 8
# A fit trims three times the share of rows that may violate a rule, so that none of those stays.
_KEPT_IN_A_FIT = 0.97
# A formula that holds only within a tolerance may hold in at most this share of shuffled rows, or
# the tolerance explains it. Set by judgment.
_BY_CHANCE = 0.1


@dataclass(frozen=True)
class Formula:
    """``result = constant + sum(weight * term)``, or ``result = constant * prod(term ** weight)``.

    A row may be off by ``tolerance``, plus ``relative_error`` times the size of its terms. If
    ``is_exact``, the table holds exactly the floats that the formula gives, so a new row's result
    must not be rounded.
    """

    result: str
    terms: tuple[str, ...]
    weights: tuple[float, ...]
    constant: float
    is_product: bool
    tolerance: float = field(default=0, compare=False)
    relative_error: float = field(default=0, compare=False)
    is_exact: bool = field(default=False, compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.result, *self.terms)

    def value(self, column: ColumnGetter) -> Floats:
        pairs = list(zip(map(column, self.terms), self.weights, strict=True))
        with np.errstate(all="ignore"):
            if not self.is_product:
                return np.asarray(sum(term * weight for term, weight in pairs) + self.constant)
            numerators = (term**power for term, power in pairs if power > 0)
            denominators = (term**-power for term, power in pairs if power < 0)
            product = functools.reduce(operator.mul, numerators, 1.0)
            return np.asarray(
                functools.reduce(operator.truediv, denominators, product) * self.constant
            )

    def residuals(self, column: ColumnGetter) -> Floats:
        """Return how far each row is off, beyond floating-point error, or NaN if it has a null."""
        result = column(self.result)
        with np.errstate(all="ignore"):
            size = np.abs(result)
            for name, weight in zip(self.terms, self.weights, strict=True):
                size = size if self.is_product else size + np.abs(column(name) * weight)
            return np.asarray(np.abs(self.value(column) - result) - self.relative_error * size)

    def holds(self, column: ColumnGetter) -> Mask:
        return np.asarray(~(self.residuals(column) > self.tolerance))

    def __str__(self) -> str:
        parts = []
        for name, weight in zip(self.terms, self.weights, strict=True):
            size = "" if abs(weight) == 1 else f"{abs(weight):g}"
            if self.is_product:
                parts.append(f"{'*' if weight > 0 else '/'} {name!r}{size and ' ** '}{size}")
            else:
                parts.append(f"{'+' if weight > 0 else '-'} {size}{size and ' * '}{name!r}")
        parts.sort(key=lambda part: part[0] in "-/")
        if self.constant != self.is_product or parts[0][0] in "-/":
            parts.insert(0, f"+ {self.constant:g}")
        return f"{self.result!r} = {' '.join(parts)[2:]}"


Completion = Callable[[Formula], Formula | None]
"""Returns a formula with its constant and tolerance if it holds in the sample, or else None."""


def formulas(evidence: Evidence, steps: Mapping[str, float]) -> list[Formula]:
    """Find formulas with an interpolated column. ``steps`` has the spacing of each known grid."""
    found: list[Formula] = []
    # The fits of different columns often round to the same formula.
    completed = functools.cache(functools.partial(_completed, evidence, steps))
    for is_product in (False, True):
        solved = {formula.result for formula in found if len(formula.terms) == 1}
        for window in _windows(np.flatnonzero(evidence.is_number), len(evidence)):
            window = window[[evidence.names[at] not in solved for at in window]]
            few = _linearized(
                evidence.values[window, : _FIRST_LOOK_ROWS + 2 * len(window)], is_product
            )
            # A few rows are enough to rule out any formula, unless they have nulls.
            if np.isnan(few).any() or _predictable_columns(few, evidence.is_interpolated[window]):
                new = list(_formulas_in(evidence, window, is_product, completed))
                solved.update(formula.result for formula in new)
                found += new
    return found


def _windows(columns: Ints, rows: int) -> list[Ints]:
    """Return the sets of columns to search. That is one set of all, if there are enough rows.

    Otherwise they are overlapping windows of adjacent columns, one of which joins the last columns
    to the first.
    """
    width = (rows - _SPARE_ROWS) // 2
    if min(width, len(columns)) < 2:
        return []
    if len(columns) <= width:
        return [columns]
    # Windows overlap by half, unless that would make more than about 64 of them.
    starts = range(-(width // 2), len(columns) - width // 2, max(width // 2, len(columns) // 64))
    return [np.sort(np.roll(columns, -start)[:width]) for start in starts]


def _linearized(matrix: Floats, is_product: bool) -> Floats:
    """Return the values, or for a product their logarithms, in which a formula is linear."""
    return np.log(np.abs(np.where(matrix == 0, np.nan, matrix))) if is_product else matrix


def _standardized(matrix: Floats) -> tuple[Floats, Floats]:
    """Center and scale columns that have no nulls, add an intercept, and also return the scales.

    Each observation is then scaled to length 1. That preserves every linear relation, and takes
    away the leverage of outliers.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        first = np.sort(matrix[:, :_FIRST_LOOK_ROWS])
        centered = matrix - first[:, [first.shape[1] // 2]]  # The median of the first rows.
        scales = np.abs(centered).mean(axis=1)
        scales[~(scales > 0)] = np.inf
        scaled = np.vstack([centered / scales[:, None], np.ones(matrix.shape[1])])
    if not np.isfinite(scaled).all():
        scaled = np.nan_to_num(scaled)
    scaled /= np.sqrt(np.einsum("ij,ij->j", scaled, scaled))
    return scaled, scales


def _predictable_columns(matrix: Floats, wanted: Mask) -> dict[int, Floats]:
    """Map each ``wanted`` column that the others predict to the sizes of their coefficients.

    The best predicted column comes first.
    """
    missing, kept = np.isnan(matrix), np.ones(len(matrix), bool)
    nulls = missing.sum(axis=0)
    # Drop the columns with most nulls, until the complete rows are enough for a regression, and
    # are more than a sliver of the sample.
    for worst in np.argsort(-missing.sum(axis=1), kind="stable"):
        if np.count_nonzero(nulls == 0) >= max(2 * kept.sum() + _SPARE_ROWS, len(nulls) / 20):
            break
        nulls, kept[worst] = nulls - missing[worst], False
    if not (wanted & kept).any():
        return {}
    scaled, _ = _standardized(matrix[kept].compress(nulls == 0, axis=1))
    gram = scaled @ scaled.T
    # An exact formula makes the matrix singular, so a tiny ridge is added.
    inverse = np.linalg.inv(gram + np.diag(1e-9 * gram.diagonal() + 1e-12))
    weights = inverse / inverse.diagonal()[:, None]
    errors = np.abs(weights[:-1] @ scaled).sum(axis=1) / (np.abs(scaled[:-1]).sum(axis=1) + 1e-300)
    errors[~scaled[:-1].any(axis=1) | ~wanted[kept]] = np.inf
    places, found = np.flatnonzero(kept), {}
    # Rounding before a sort keeps the order from depending on the noise of floats.
    best_first = np.argsort(errors.round(3), kind="stable")
    for at in best_first[: min(_MAX_FITS, (errors < _PREDICTED).sum())]:
        found[int(places[at])] = np.zeros(len(matrix))
        found[int(places[at])][kept] = np.abs(weights[at, :-1])
    return found


def _formulas_in(
    evidence: Evidence, window: Ints, is_product: bool, completed: Completion
) -> Iterator[Formula]:
    """Yield the sums, or else the products, among the columns of one window."""
    matrix = _linearized(evidence.values[window, : _FITTED_ROWS + 2 * len(window)], is_product)
    names, solved, misses = [evidence.names[at] for at in window], np.zeros(len(window), bool), 0
    for at, weights in _predictable_columns(matrix, evidence.is_interpolated[window]).items():
        while not solved[at] and misses < _MAX_MISSES:  # It may be a term of several formulas.
            others = np.argsort(-weights.round(4), kind="stable")[:_MAX_TERMS]
            others = others[(weights[others] > _NOTABLE) & ~solved[others] & (others != at)]
            fitted = _sparse_fit(matrix[at], matrix[others]) if len(others) else np.empty(0)
            relation = {names[at]: -1.0} | {
                names[each]: weight for each, weight in zip(others, fitted, strict=True) if weight
            }
            formula = _best_formula(evidence, relation, is_product, completed)
            if formula is None:
                # In a wide table of smooth curves, every column is predictable, so give up early.
                misses += len(window) > _MAX_TERMS
                break
            solved[names.index(formula.result)] = True
            yield formula


def _sparse_fit(result: Floats, terms: Floats) -> Floats:
    """Regress ``result`` on as few ``terms`` as possible, and return a weight for each, or 0."""
    matrix = np.vstack([terms, result])
    matrix = matrix.compress(~np.isnan(matrix).any(axis=0), axis=1)
    if matrix.shape[1] < len(matrix) + _SPARE_ROWS:
        return np.zeros(len(terms))
    scaled, scales = _standardized(matrix)
    wanted, scaled = scaled[-2], np.delete(scaled, -2, axis=0)

    def solve(used: Mask) -> tuple[Floats, float]:
        """Return the weights of the ``used`` terms, and the squared error that they leave."""
        weights = np.zeros(len(used))
        weights[used] = np.linalg.solve(gram[used][:, used], products[used])
        return weights, float(np.square(weights @ scaled - wanted)[rows].sum())

    used, rows = np.ones(len(scaled), bool), np.ones(len(wanted), bool)
    last_kept = int(_KEPT_IN_A_FIT * (len(wanted) - 1))
    # Refit without the rows that fit worst. A few rounds are enough to shed the exceptions.
    for _ in range(4):
        kept = scaled.compress(rows, axis=1)
        gram, products = kept @ kept.T, kept @ wanted[rows]
        gram += 1e-13 * np.diag(gram.diagonal() + 1)
        weights, least = solve(used)
        errors = np.abs(weights @ scaled - wanted)
        rows = errors <= max(np.partition(errors, last_kept)[last_kept], 1e-7)
    # Backward elimination: a term stays only if the squared error would double without it.
    for at in np.argsort(np.abs(weights[:-1]).round(6), kind="stable"):
        used[at] = False
        used[at] = solve(used)[1] > 2 * least + 1e-12 * len(wanted)
    return np.asarray(solve(used)[0][:-1] * scales[-1] / scales[:-1])


def _best_formula(
    evidence: Evidence, relation: Mapping[str, float], is_product: bool, completed: Completion
) -> Formula | None:
    """Solve a linear relation for one of its columns, and return the formula if it holds.

    An interpolated column is preferred as the result, then a total, and then the last column.
    """
    names = [name for name in evidence.names if name in relation]
    signs = [relation[name] > 0 for name in names]

    def rank(name: str) -> tuple[bool, bool, int]:
        is_total = signs.count(relation[name] > 0) == 1
        is_interpolated = evidence.is_interpolated[evidence.names.index(name)]
        return not is_interpolated, not is_total, -names.index(name)

    if len(names) < 2:
        return None
    error = _relative_error(evidence, names)
    # To save time, only the likeliest few results are tried.
    for result in sorted(names, key=rank)[:4]:
        terms = [name for name in names if name != result]
        weights = np.array([relation[name] / -relation[result] for name in terms])
        for rounded in _roundings(weights, is_product):
            formula = Formula(
                result, tuple(terms), rounded, +is_product, is_product, relative_error=error
            )
            if checked := completed(formula):
                return checked
    return None


def _relative_error(evidence: Evidence, names: Sequence[str]) -> float:
    """Return the floating-point error that a formula among these columns may have."""
    first = np.nan_to_num([evidence.column(name)[:_FIRST_LOOK_ROWS] for name in names])
    is_float32 = (fits_float32(first).all(axis=1) & (first != np.floor(first)).any(axis=1)).any()
    # Both limits are well above the rounding error of a float32, or of a float64.
    return 1e-6 if is_float32 else 1e-9


def _roundings(weights: Floats, is_product: bool) -> Iterator[tuple[float, ...]]:
    """Yield fitted weights with more and more digits, since real formulas tend to have few."""
    if is_product:
        choices = [np.rint(2 * weights) / 2]  # Whole powers, and square roots.
    else:
        choices = [np.rint(weights), *(_to_digits(weights, digits) for digits in (2, 4, 10))]
    for choice in dict.fromkeys(tuple(each.tolist()) for each in choices):  # Many round alike.
        # Rounding that moves a weight by over a tenth gives another formula than was fitted.
        if all(choice) and not (np.abs(np.divide(choice, weights) - 1) > 0.1).any():
            yield choice


def _completed(evidence: Evidence, steps: Mapping[str, float], formula: Formula) -> Formula | None:
    """Return the formula if it holds as it is or with a fitted constant, of few digits or more."""
    if checked := _verified(evidence, formula, steps):
        return checked
    with np.errstate(all="ignore"):
        undo = np.divide if formula.is_product else np.subtract
        remainders = undo(evidence.column(formula.result), formula.value(evidence.column))
    if not len(remainders := np.sort(remainders[np.isfinite(remainders)])):
        return None
    # A sort is several times as fast as the selection that `np.median` makes.
    median = remainders[(len(remainders) - 1) // 2 : len(remainders) // 2 + 1].mean(keepdims=True)
    for constant in dict.fromkeys(_to_digits(median, digits).item() for digits in (4, 12)):
        if checked := _verified(evidence, replace(formula, constant=constant), steps):
            return checked
    return None


def _to_digits(values: Floats, digits: int) -> Floats:
    return np.array([float(f"{value:.{digits}g}") for value in values])


def _verified(evidence: Evidence, formula: Formula, steps: Mapping[str, float]) -> Formula | None:
    """Return the formula with the tolerance that it needs, or None if that exceeds rounding."""
    column, allowed = evidence.column, steps.get(formula.result, 0) / 2
    for name, weight in zip(formula.terms, formula.weights, strict=True):
        if allowed and not formula.is_product:  # Each term may have been rounded on its own.
            allowed += min(steps.get(name, 0) * abs(weight), steps[formula.result]) / 2
    # Most formulas have more violations in the first rows than all rows together may have.
    first = formula.residuals(lambda name: column(name)[:_FIRST_LOOK_ROWS])
    if np.count_nonzero(np.isfinite(first) & (first > allowed)) > MAX_VIOLATIONS * len(evidence):
        return None
    residuals = formula.residuals(column)
    known = np.isfinite(residuals)
    rows, violated = int(known.sum()), np.count_nonzero(residuals[known] > allowed)
    if violated > MAX_VIOLATIONS * rows or not rows:
        return None
    tolerance = float(residuals[residuals <= allowed].max(initial=0))
    is_exact = (formula.value(column) == column(formula.result))[known].mean() >= 1 - MAX_VIOLATIONS
    formula = replace(formula, tolerance=0 if is_exact else tolerance, is_exact=bool(is_exact))

    def shuffled(name: str) -> Floats:
        values = column(name)[known]
        return np.roll(values, rows // 2) if name == formula.result else values

    by_chance = np.count_nonzero(formula.holds(shuffled))
    is_real = is_significant(violated, rows - by_chance, rows, len(evidence.names) ** 2)
    is_tight = not formula.tolerance or by_chance <= _BY_CHANCE * rows
    return formula if is_real and is_tight else None
