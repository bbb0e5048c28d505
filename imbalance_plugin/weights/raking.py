"""Find the most uniform weights that give a sample the wanted shares in several columns.

A row's weight is the exponential of a sum, with one part for each column. The shares are met where
a convex function of those parts has its minimum, and Newton's method finds that point. For
categories this gives the weights of raking (Deming and Stephan, 1940). With numbers and a penalty
it is entropy balancing (Hainmueller, 2012).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.threads import stop_if_interrupted

_MOST_STEPS = 100  # Newton's method needs far fewer, unless the goals cannot be met.
_MOST_HALVINGS = 30  # The line search gives up at a billionth of a step.
EXACT = 1e-12
"""Shares that differ by less are equal but for the rounding errors of their sums."""

# A penalized fit stops at this error in a share, which is a fraction of one sampled row. It also
# stops after this many products with the Hessian, which bounds the time on wide tables.
_ROUGH, _MOST_ROUGH_PRODUCTS = 1e-7, 300
_NO_OVERFLOW = 100.0  # A limit on log weights, far below the 709 at which exp overflows.
# A float has 53 bits, so it adds multiples of this without error up to a total of 2**33.
_SUMMABLE_STEP = 2.0**-20


@dataclass(frozen=True)
class Placement:
    """The cell of each row.

    A number between two knots belongs partly to the next cell too, and ``onward`` is that fraction.
    """

    cells: Ints
    onward: Floats | None = None

    def effects(self, coefficients: Floats) -> Floats:
        """Give each row the coefficient of its cell."""
        effects = coefficients[self.cells]
        if self.onward is not None:
            effects += self.onward * np.diff(coefficients, append=0)[self.cells]
        return effects

    def totals(self, mass: Floats, size: int, *, exact: bool = False) -> Floats:
        """Add up the mass of the rows in each of ``size`` cells.

        With ``exact``, masses with a mean near 1 are rounded so that their sums have no rounding
        error. The totals of a table's batches then add up alike wherever the batches were cut,
        which matters because the solver magnifies a difference in the last digit.
        """

        def by_cell(values: Floats) -> Floats:
            values = rounded(values, _SUMMABLE_STEP) if exact else values
            return np.bincount(self.cells, values, size).astype(np.float64)

        totals = by_cell(mass)
        if self.onward is not None:
            totals -= np.diff(by_cell(mass * self.onward), prepend=0)
        return totals


@dataclass(frozen=True)
class Constraint:
    """The share that each cell should have. With a ridge ``penalty``, it is met only roughly.

    If it is not known in which cell some rows belong, the shares are those among the ``known``.
    """

    placement: Placement
    goals: Floats
    penalty: float = 0.0
    known: Mask | None = None

    def reached(self, mass: Floats) -> Floats:
        """Return the share that each cell has, given each row's share of the total weight."""
        if self.known is not None:
            counted = mass * self.known
            mass = counted / (counted.sum() or 1) * mass.sum()
        return self.placement.totals(mass, len(self.goals))


def rake(
    constraints: Sequence[Constraint], shares: Floats, offsets: Floats, max_weight: float
) -> tuple[list[Floats], Floats]:
    """Return each constraint's coefficients, and the logarithm of each row's weight before its cap.

    A row stands for its ``shares`` of the table, and begins at its offset, which may be minus
    infinity. If the constraints cannot all hold, the result is a compromise. Its mean is always 1.
    """
    from scipy import optimize

    everything = Constraint(Placement(np.zeros(len(shares), np.int64)), np.ones(1))
    problem = _Dual([*constraints, everything], shares, offsets, np.log(max_weight))
    coefficients = problem.minimum()
    logs = offsets + problem.design @ coefficients

    def excess(shift: float) -> float:
        return float((shares * capped(logs + shift, max_weight)).sum() - 1)

    logs += optimize.brentq(excess, -2 * _NO_OVERFLOW, 2 * _NO_OVERFLOW, xtol=1e-15)
    return np.split(coefficients, np.cumsum([len(c.goals) for c in constraints]))[:-1], logs


def capped(logs: Floats, max_weight: float) -> Floats:
    """Turn log weights into weights of at most ``max_weight``."""
    return np.asarray(np.minimum(np.exp(np.minimum(logs, _NO_OVERFLOW)), max_weight))


def rounded(values: Floats, step: float) -> Floats:
    """Round to the nearest multiple of ``step``."""
    return np.asarray(np.rint(values / step) * step)


class _Dual:
    """The dual of the problem, which is minimized. Its gradient is each cell's gap to its goal."""

    def __init__(
        self, constraints: Sequence[Constraint], shares: Floats, offsets: Floats, log_cap: float
    ) -> None:
        from scipy import sparse

        self.design = sparse.hstack([_matrix(each) for each in constraints], format="csr")
        self._squared = self.design.power(2)
        self._goals = np.concatenate([each.goals for each in constraints])
        self._penalties = np.concatenate([np.full(len(c.goals), c.penalty) for c in constraints])
        self._shares, self._offsets = shares, offsets
        # A rough match needs no last digits, and its work must grow no faster than its columns.
        is_rough = self._penalties.any()
        self._tolerance = _ROUGH if is_rough else EXACT
        self._most_products = _MOST_ROUGH_PRODUCTS if is_rough else math.inf
        self._products = 0
        self._log_cap = min(log_cap, _NO_OVERFLOW)

    def minimum(self) -> Floats:
        point = np.zeros(len(self._goals))
        value, mass, is_free = self._at(point)
        for _ in range(_MOST_STEPS):
            gradient = self.design.T @ mass - self._goals + self._penalties * point
            if np.abs(gradient).max() < self._tolerance or self._products > self._most_products:
                break
            step, before = self._newton_step(gradient, mass * is_free), mass
            for _ in range(_MOST_HALVINGS):
                trial, mass, is_free = self._at(point + step)
                if trial <= value + EXACT * max(1, abs(value)):
                    break
                step /= 2
            point, value = point + step, trial
            if np.abs(mass - before).sum() < EXACT:
                break  # Goals that cannot be met push the coefficients on, but not the weights.
        return point

    def _at(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Return the function's value, the mass of each row, and which rows are below the cap."""
        logs = self._offsets + self.design @ point
        mass = self._shares * np.exp(np.minimum(logs, self._log_cap))
        past_the_cap = np.maximum(logs - self._log_cap, 0)
        penalized = point * (self._penalties * point / 2 - self._goals)
        return (mass * (1 + past_the_cap)).sum() + penalized.sum(), mass, past_the_cap == 0

    def _newton_step(self, gradient: Floats, curvature: Floats) -> Floats:
        from scipy import sparse

        # Adding the gradient keeps a step near 1 where a cell is far off, and fades at the goal.
        damping = self._penalties + np.abs(gradient) + EXACT

        def times_hessian(vector: Floats) -> Any:
            stop_if_interrupted()
            self._products += 1
            return self.design.T @ (curvature * (self.design @ vector)) + damping * vector

        hessian = sparse.linalg.LinearOperator((len(gradient),) * 2, times_hessian, dtype=float)
        scales = sparse.diags_array(1 / (self._squared.T @ curvature + damping))
        return np.asarray(sparse.linalg.cg(hessian, -gradient, rtol=0.01, maxiter=200, M=scales)[0])


def _matrix(constraint: Constraint) -> Any:
    from scipy import sparse

    cells, onward = constraint.placement.cells, constraint.placement.onward
    rows, shape = np.arange(len(cells)), (len(cells), len(constraint.goals))
    if (known := constraint.known) is not None:
        # A row that is spread over the cells as the goals are brings no cell nearer to its goal.
        spread = sparse.csr_array(~known[:, None] * 1.0) @ sparse.csr_array(constraint.goals[None])
        return sparse.csr_array((known * 1.0, (rows, cells)), shape) + spread
    if onward is None:
        return sparse.csr_array((np.ones(len(cells)), (rows, cells)), shape)
    inside = onward > 0
    places = np.append(rows, rows[inside]), np.append(cells, cells[inside] + 1)
    return sparse.csr_array((np.append(1 - onward, onward[inside]), places), shape)
