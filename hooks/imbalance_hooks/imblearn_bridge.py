"""Run any object with ``fit_resample``, such as a sampler of imbalanced-learn."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

import imbalance_plugin as imb

Array = NDArray[Any]


@imb.hookimpl
def imbalance_strategies() -> dict[str, type[imb.Strategy]]:
    return {"imblearn": Bridge}


@dataclass(kw_only=True)
class Bridge(imb.Strategy):
    """Run a sampler that has ``fit_resample`` on the numeric features. It sets the class sizes.

    The sampler gets unscaled values and the real labels. A row that it returns unchanged is matched
    to its input row. A new row takes its non-numeric columns from the nearest input row of its
    class.
    """

    effect = "free"

    sampler: Any

    def __post_init__(self) -> None:
        if isinstance(self.sampler, type) or not hasattr(self.sampler, "fit_resample"):
            raise imb.ImbalanceError(
                f"sampler= must be an object with a fit_resample method; got {self.sampler!r}."
            )

    def edits(self, task: imb.Task) -> Iterator[imb.Edit]:
        before, is_number = _numeric_features(task)
        # scikit-learn takes no dates as labels.
        labels = np.array(
            [str(label) if isinstance(label, date) else label for label in task.labels]
        )
        sampler = self._seeded(task)
        after, after_labels = sampler.fit_resample(before.copy(), labels[task.classes])
        after, classes = np.asarray(after, np.float64), _codes(labels, np.ravel(after_labels))
        if after.shape != (len(classes), before.shape[1]) or np.isinf(after).any():
            raise imb.PluginError(
                f"its sampler must return {before.shape[1]} finite columns and a label for each "
                f"row; it returned shape {after.shape} and {len(classes):,} labels."
            )

        sources = _equal_rows(
            np.column_stack([before, task.classes]), np.column_stack([after, classes])
        )
        # Only the sampler knows which of several equal rows it kept.
        picked = np.asarray(getattr(sampler, "sample_indices_", []))
        if len(picked) == len(after) > 0 and picked.max() < len(before):
            same = (task.classes[picked] == classes) & (before[picked] == after).all(axis=1)
            sources[same] = picked[same]
        kept, first = np.unique(sources[sources >= 0], return_index=True)
        yield imb.Keep(kept)
        yield imb.Copy(np.delete(sources[sources >= 0], first))

        weights = np.ones(len(is_number))
        weights[is_number] = task.points().weights
        for code in np.unique(classes[sources < 0]):
            rows, synthetic = task.rows(code), after[(sources < 0) & (classes == code)]
            both = np.vstack([before[rows], synthetic]) * weights
            is_new = np.arange(len(both)) >= len(rows)
            nearest = rows[imb.nearest_neighbors(both, 1, of=is_new, among=~is_new).rows[:, 0]]
            yield imb.Shift(nearest, np.nan_to_num(synthetic - before[nearest])[:, is_number])

    def _seeded(self, task: imb.Task) -> Any:
        """Clone a scikit-learn style sampler, and seed each ``random_state`` that is unset."""
        if not hasattr(self.sampler, "get_params"):
            return self.sampler
        from sklearn import base

        sampler = base.clone(self.sampler)
        for name, value in sampler.get_params().items():
            if name.endswith("random_state") and value is None:
                sampler.set_params(**{name: int(task.rng.integers(2**31))})
        return sampler


def _numeric_features(task: imb.Task) -> tuple[Array, Array]:
    """Return the numeric features in the frame's order, and a mask of the non-categorical ones.

    A binary column keeps its 0 and 1. Other numeric categories, such as zip codes, become ranks.
    """
    points = task.points()
    numbers, categories = iter(points.numbers.T), iter(points.categories.T)
    columns, is_number = [], []
    for name, dtype in task.features.items():
        values = next(categories if name in task.categorical else numbers)
        if name not in task.categorical:
            columns.append(values)
        elif dtype.is_numeric() or dtype == pl.Boolean:
            columns.append(np.where(values > 0, values - 1.0, np.nan))
        else:
            continue
        is_number.append(name not in task.categorical)
    if not columns:
        raise imb.ImbalanceError(
            "The sampler gets only numeric features, and there are none. Use a built-in strategy: "
            "those take text and categories too."
        )
    return np.column_stack(columns), np.array(is_number)


def _codes(labels: Array, returned: Array) -> Array:
    """Convert the labels that the sampler returned to class codes."""
    code_of = {label: code for code, label in enumerate(labels.tolist())}
    try:
        return np.array([code_of[label] for label in returned.tolist()], np.int64)
    except KeyError as error:
        raise imb.PluginError(f"its sampler returned the unknown label {error}.") from None


def _equal_rows(before: Array, after: Array) -> Array:
    """For each row of ``after``, return the index of an equal row in ``before``, or -1.

    Duplicates are matched in rotation, so that none is dropped while another is copied.
    """
    both = np.ascontiguousarray(np.vstack([before, after]))
    _, row_ids = np.unique(both.view(f"V{both[0].nbytes}").ravel(), return_inverse=True)
    old, new = row_ids[: len(before)], row_ids[len(before) :]
    old_order, new_order = np.argsort(old, kind="stable"), np.argsort(new, kind="stable")
    occurrence = np.empty(len(new), np.int64)
    occurrence[new_order] = np.arange(len(new)) - np.searchsorted(new[new_order], new[new_order])
    duplicates = np.bincount(old, minlength=len(both))[new]
    position = np.searchsorted(old[old_order], new) + occurrence % np.maximum(duplicates, 1)
    return np.where(duplicates > 0, old_order.take(position, mode="clip"), -1)
