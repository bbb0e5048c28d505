"""Find the columns that are a sum or a product of others.

A product is a sum of logarithms, so one search finds both. The inverse of the columns' Gram matrix
shows at once which of them the others predict. Each of those is then fitted on as few columns as
will do, and its formula counts if it gives the column's values to within their rounding.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.rules.domains import are_single
from imbalance_plugin.columns.rules.evidence import EXCEPTIONS, Evidence, Line, is_telling

_SPARE_ROWS, _GLANCED_ROWS, _FITTED_ROWS = 16, 192, 2048
_PREDICTED = 0.1  # The error of a prediction, over that of a constant.
_NOTABLE = 1e-3  # A coefficient, between standardized columns.
_MOST_TERMS, _MOST_FITS, _MOST_MISSES = 64, 64, 8
_KEPT_IN_A_FIT = 0.97
_BY_CHANCE = 0.1  # How often shuffled columns may keep a formula that holds only roughly.


@dataclass(frozen=True)
class Formula:
    """``result`` is ``constant`` plus its weighted ``terms``, or times their powers.

    It may be off by ``slack`` and by a share ``error`` of its terms. If ``is_exact``, the table
    holds the very floats that the formula gives, and so a new row's must not be rounded.
    """

    result: str
    terms: tuple[str, ...]
    weights: tuple[float, ...]
    constant: float
    multiplies: bool
    slack: float = field(default=0, compare=False)
    error: float = field(default=0, compare=False)
    is_exact: bool = field(default=False, compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.result, *self.terms)

    def value(self, line: Line) -> Floats:
        pairs = list(zip(map(line, self.terms), self.weights, strict=True))
        with np.errstate(all="ignore"):
            if not self.multiplies:
                return np.asarray(sum(term * weight for term, weight in pairs) + self.constant)
            above = (term**power for term, power in pairs if power > 0)
            below = (term**-power for term, power in pairs if power < 0)
            product = functools.reduce(operator.mul, above, 1.0)
            return np.asarray(functools.reduce(operator.truediv, below, product) * self.constant)

    def gaps(self, line: Line) -> Floats:
        """Return how far each row is off, beyond the error of floats. NaN where it has a null."""
        result = line(self.result)
        with np.errstate(all="ignore"):
            size = np.abs(result)
            for name, weight in zip(self.terms, self.weights, strict=True):
                size = size if self.multiplies else size + np.abs(line(name) * weight)
            return np.asarray(np.abs(self.value(line) - result) - self.error * size)

    def keeps(self, line: Line) -> Mask:
        return np.asarray(~(self.gaps(line) > self.slack))

    def __str__(self) -> str:
        parts = []
        for name, weight in zip(self.terms, self.weights, strict=True):
            size = "" if abs(weight) == 1 else f"{abs(weight):g}"
            if self.multiplies:
                parts.append(f"{'*' if weight > 0 else '/'} {name!r}{size and ' ** '}{size}")
            else:
                parts.append(f"{'+' if weight > 0 else '-'} {size}{size and ' * '}{name!r}")
        parts.sort(key=lambda part: part[0] in "-/")
        if self.constant != self.multiplies or parts[0][0] in "-/":
            parts.insert(0, f"+ {self.constant:g}")
        return f"{self.result!r} = {' '.join(parts)[2:]}"


def formulas(evidence: Evidence, steps: Mapping[str, float]) -> list[Formula]:
    """Find formulas in which a column moves, given the spacing of each column that has a grid."""
    found: list[Formula] = []
    for multiplies in (False, True):
        solved = {formula.result for formula in found if len(formula.terms) == 1}
        for window in _windows(np.flatnonzero(evidence.is_number), len(evidence)):
            window = window[[evidence.names[at] not in solved for at in window]]
            few = _terms(evidence.lines[window, : _GLANCED_ROWS + 2 * len(window)], multiplies)
            # A first look is enough to tell that there is nothing, unless nulls spoil it.
            if np.isnan(few).any() or _predictions(few, evidence.moves[window]):
                new = list(_in_window(evidence, window, multiplies, steps))
                solved.update(formula.result for formula in new)
                found += new
    return found


def _windows(columns: Ints, rows: int) -> list[Ints]:
    """With more columns than the rows can fit, look at neighbors, and at the two ends together."""
    width = (rows - _SPARE_ROWS) // 2
    if min(width, len(columns)) < 2:
        return []
    if len(columns) <= width:
        return [columns]
    starts = range(-(width // 2), len(columns) - width // 2, max(width // 2, len(columns) // 64))
    return [np.sort(np.roll(columns, -start)[:width]) for start in starts]


def _terms(lines: Floats, multiplies: bool) -> Floats:
    return np.log(np.abs(np.where(lines == 0, np.nan, lines))) if multiplies else lines


def _standardized(lines: Floats) -> tuple[Floats, Floats]:
    """Return complete lines and a constant one, and their scales.

    Each row is shrunk to one length. That keeps every formula, and takes the pull out of outliers.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        centered = (
            lines - np.sort(lines[:, :_GLANCED_ROWS])[:, [min(lines.shape[1], _GLANCED_ROWS) // 2]]
        )
        scales = np.abs(centered).mean(axis=1)
        scales[~(scales > 0)] = np.inf
        scaled = np.nan_to_num(np.vstack([centered / scales[:, None], np.ones(lines.shape[1])]))
    scaled /= np.sqrt(np.einsum("ij,ij->j", scaled, scaled))
    return scaled, scales


def _predictions(lines: Floats, wanted: Mask) -> dict[int, Floats]:
    """Return each ``wanted`` line that the others predict, best first, and how much each counts."""
    missing, kept = np.isnan(lines), np.ones(len(lines), bool)
    gaps = missing.sum(axis=0)
    for worst in np.argsort(-missing.sum(axis=1), kind="stable"):
        if np.count_nonzero(gaps == 0) >= max(2 * kept.sum() + _SPARE_ROWS, len(gaps) / 20):
            break
        gaps, kept[worst] = gaps - missing[worst], False
    if not (wanted & kept).any():
        return {}
    scaled, _ = _standardized(lines[kept][:, gaps == 0])
    gram = scaled @ scaled.T
    inverse = np.linalg.inv(gram + np.diag(1e-9 * gram.diagonal() + 1e-12))
    weights = inverse / inverse.diagonal()[:, None]
    errors = np.abs(weights[:-1] @ scaled).sum(axis=1) / (np.abs(scaled[:-1]).sum(axis=1) + 1e-300)
    errors[~scaled[:-1].any(axis=1) | ~wanted[kept]] = np.inf
    places, found = np.flatnonzero(kept), {}
    for at in np.argsort(errors.round(3), kind="stable")[
        : min(_MOST_FITS, (errors < _PREDICTED).sum())
    ]:
        found[int(places[at])] = np.zeros(len(lines))
        found[int(places[at])][kept] = np.abs(weights[at, :-1])
    return found


def _in_window(
    evidence: Evidence, window: Ints, multiplies: bool, steps: Mapping[str, float]
) -> Iterator[Formula]:
    lines = _terms(evidence.lines[window, : _FITTED_ROWS + 2 * len(window)], multiplies)
    names, solved, misses = [evidence.names[at] for at in window], np.zeros(len(window), bool), 0
    for at, weights in _predictions(lines, evidence.moves[window]).items():
        while not solved[at] and misses < _MOST_MISSES:  # It may be a term of several formulas.
            others = np.argsort(-weights.round(4), kind="stable")[:_MOST_TERMS]
            others = others[(weights[others] > _NOTABLE) & ~solved[others] & (others != at)]
            fitted = _fit(lines[at], lines[others]) if len(others) else np.empty(0)
            relation = {names[at]: -1.0} | {
                names[each]: weight for each, weight in zip(others, fitted, strict=True) if weight
            }
            formula = _best_formula(evidence, relation, multiplies, steps)
            if formula is None:
                misses += len(window) > _MOST_TERMS  # A wide table of smooth curves has no end.
                break
            solved[names.index(formula.result)] = True
            yield formula


def _fit(result: Floats, terms: Floats) -> Floats:
    """Fit a line on as few others as will do, without the rows that fit worst."""
    lines = np.vstack([terms, result])
    lines = lines[:, ~np.isnan(lines).any(axis=0)]
    if lines.shape[1] < len(lines) + _SPARE_ROWS:
        return np.zeros(len(terms))
    scaled, scales = _standardized(lines)
    wanted, scaled = scaled[-2], np.delete(scaled, -2, axis=0)

    def solve(used: Mask) -> tuple[Floats, float]:
        """Return the weights of some lines, and the squared error that they leave."""
        weights, own = np.zeros(len(used)), gram[np.ix_(used, used)]
        weights[used] = np.linalg.solve(own + 1e-13 * np.diag(own.diagonal() + 1), products[used])
        return weights, float(np.square(weights @ scaled - wanted)[rows].sum())

    used, rows = np.ones(len(scaled), bool), np.ones(len(wanted), bool)
    for _ in range(4):
        gram, products = scaled[:, rows] @ scaled[:, rows].T, scaled[:, rows] @ wanted[rows]
        weights, least = solve(used)
        errors = np.abs(weights @ scaled - wanted)
        rows = errors <= max(np.quantile(errors, _KEPT_IN_A_FIT), 1e-7)
    for at in np.argsort(np.abs(weights[:-1]).round(6), kind="stable"):
        used[at] = False
        used[at] = solve(used)[1] > 2 * least + 1e-12 * len(wanted)
    return np.asarray(solve(used)[0][:-1] * scales[-1] / scales[:-1])


def _best_formula(
    evidence: Evidence, relation: Mapping[str, float], multiplies: bool, steps: Mapping[str, float]
) -> Formula | None:
    """Solve a relation for one of its columns: one that moves, and if it can, the total."""
    names = [name for name in evidence.names if name in relation]
    signs = [relation[name] > 0 for name in names]

    def rank(name: str) -> tuple[bool, bool, int]:
        is_total = signs.count(relation[name] > 0) == 1
        return not evidence.moves[evidence.names.index(name)], not is_total, -names.index(name)

    for result in sorted(names, key=rank)[:4] if len(names) > 1 else ():
        terms = [name for name in names if name != result]
        weights = np.array([relation[name] / -relation[result] for name in terms])
        for formula in _roundings(evidence, result, terms, weights, multiplies):
            if checked := _checked(evidence, formula, steps):
                return checked
    return None


def _roundings(
    evidence: Evidence, result: str, terms: Sequence[str], weights: Floats, multiplies: bool
) -> Iterator[Formula]:
    """Yield a fit with ever more digits, since people write formulas with few."""
    if multiplies:
        choices = [np.rint(2 * weights) / 2]
    else:
        choices = [np.rint(weights), *(_to_digits(weights, digits) for digits in (2, 4, 10))]
    for choice in choices:
        if not choice.all() or (np.abs(choice / weights - 1) > 0.1).any():
            continue
        formula = Formula(result, tuple(terms), tuple(choice.tolist()), +multiplies, multiplies)
        yield formula
        with np.errstate(all="ignore"):
            undo = np.divide if multiplies else np.subtract
            rests = undo(evidence.line(result), formula.value(evidence.line))
        if len(rests := rests[np.isfinite(rests)]):
            for digits in (4, 12):
                yield replace(formula, constant=_to_digits(np.median(rests)[None], digits).item())


def _to_digits(values: Floats, digits: int) -> Floats:
    return np.array([float(f"{value:.{digits}g}") for value in values])


def _checked(evidence: Evidence, formula: Formula, steps: Mapping[str, float]) -> Formula | None:
    """Return a formula with the slack that it needs, if that is no more than rounding explains."""
    line, allowed = evidence.line, steps.get(formula.result, 0) / 2
    for name, weight in zip(formula.terms, formula.weights, strict=True):
        if allowed and not formula.multiplies:  # Each term may have been rounded on its own.
            allowed += min(steps.get(name, 0) * abs(weight), steps[formula.result]) / 2
    is_single = any(
        are_single(first).all() and (first % 1).any()
        for name in formula.columns
        for first in [np.nan_to_num(line(name)[:_GLANCED_ROWS])]
    )
    formula = replace(formula, error=1e-6 if is_single else 1e-9)
    gaps = formula.gaps(line)
    known = np.isfinite(gaps)
    rows, broken = int(known.sum()), np.count_nonzero(gaps[known] > allowed)
    if broken > EXCEPTIONS * rows or not rows:
        return None
    slack = float(gaps[gaps <= allowed].max(initial=0))
    is_exact = (formula.value(line) == line(formula.result))[known].mean() >= 1 - EXCEPTIONS
    formula = replace(formula, slack=0 if is_exact else slack, is_exact=bool(is_exact))

    def shuffled(name: str) -> Floats:
        return np.roll(line(name)[known], rows // 2 if name == formula.result else 0)

    by_chance = np.count_nonzero(formula.keeps(shuffled))
    tells = is_telling(broken, rows - by_chance, rows, len(evidence.names) ** 2)
    return formula if tells and (not formula.slack or by_chance <= _BY_CHANCE * rows) else None
