"""SVM-SMOTE, as a plugin."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

import imbalance_plugin as imb

Rows = NDArray[np.integer[Any]]

# Fitting an SVM takes quadratic time, so a larger table is fitted in small patches along the class
# boundary. Both sizes are chosen for speed: a fit on that many rows takes a fraction of a second.
_FULL_FIT_ROWS = 2_000
_PATCH_ROWS = 300
# The kernel width comes from the variance of this many rows, whose standard error is about 2%.
_VARIANCE_ROWS = 5_000


@imb.hookimpl
def imbalance_strategies() -> dict[str, type[imb.Strategy]]:
    return {"svm_smote": SvmSmote}


@dataclass(kw_only=True)
class SvmSmote(imb.Strategy):
    """Generate rows from the support vectors of an SVM that separates a class from the rest.

    A support vector with many neighbors of other classes is interpolated toward its own class, and
    a safe one is extrapolated away from it.

    Nguyen, Cooper and Kamei (2011), "Borderline Over-sampling for Imbalanced Data
    Classification". ``out_step`` is the longest outward step, and ``full_fit`` fits the SVM on
    every row, however many there are.
    """

    k_neighbors: int = 5
    m_neighbors: int = 10
    out_step: float = 0.5
    full_fit: bool = False

    def __post_init__(self) -> None:
        for name in ("k_neighbors", "m_neighbors"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
                raise imb.ImbalanceError(
                    f"{name}= must be a whole number, 1 or more; got {value!r}."
                )
        if not isinstance(self.out_step, Real) or not 0 <= float(self.out_step) <= 1:
            raise imb.ImbalanceError(f"out_step= must be from 0 to 1; got {self.out_step!r}.")

    def edits(self, task: imb.Task) -> Iterator[imb.Edit]:
        for code, gain in task.growing():
            rows = task.rows(code)
            around = imb.surroundings(task, code, self.m_neighbors)
            chosen = (around.safe | around.danger) & np.isin(
                rows, self._support_vectors(task, code, around)
            )
            if not chosen.any():
                because = "is a support vector with a neighbor of its class"
                yield from imb.plain_smote(task, code, self.k_neighbors, because=because)
                continue
            neighbors = imb.class_neighbors(task, code, self.k_neighbors, rows[chosen])
            reach = np.where(around.safe[chosen], -self.out_step, 1.0)[:, None]
            yield from imb.interpolate(task, rows[chosen], neighbors, gain, reach=reach)

    def _support_vectors(self, task: imb.Task, code: int, around: imb.Surroundings) -> Rows:
        """Return the support vectors of an SVM that separates this class from the rest."""
        from sklearn import svm

        points, is_member = task.points(), task.classes == code
        sample = points[:: max(1, len(points) // _VARIANCE_ROWS)].matrix()
        gamma = 1 / (sample.var(axis=0).sum() or 1)

        def fit(rows: Rows) -> Rows:
            model = svm.SVC(gamma=gamma, random_state=0)
            model.fit(points[rows].matrix(), is_member[rows])
            support: Rows = rows[model.support_]
            return support

        if self.full_fit or len(points) <= _FULL_FIT_ROWS:
            return fit(np.arange(len(points)))
        patches = list(_boundary_patches(points, is_member, around))
        return np.concatenate(imb.parallel_map(fit, patches, progress="Fitting SVMs"))


def _boundary_patches(
    points: imb.Points, is_member: NDArray[np.bool_], around: imb.Surroundings
) -> Iterator[Rows]:
    """Yield compact subsets of the class, each with its neighbors from other classes."""
    members = np.flatnonzero(is_member)
    foreign = np.where(around.foreign, around.rows, -1)
    # A row deep inside its class has no foreign neighbor yet, and an SVM needs both sides.
    inside = ~around.foreign.any(axis=1)
    foreign[inside, :1] = imb.nearest_neighbors(
        points, 1, of=members[inside], among=~is_member
    ).rows
    for patch in _median_splits(points[members].matrix(), np.arange(len(members))):
        yield np.union1d(members[patch], foreign[patch][foreign[patch] >= 0])


def _median_splits(coordinates: NDArray[np.float64], rows: Rows) -> Iterator[Rows]:
    """Split rows at the median of the column of highest variance, until each part is small."""
    if len(rows) <= _PATCH_ROWS:
        yield rows
        return
    widest = coordinates[rows].var(axis=0).argmax()
    for half in np.array_split(rows[np.argsort(coordinates[rows, widest], kind="stable")], 2):
        yield from _median_splits(coordinates, half)
