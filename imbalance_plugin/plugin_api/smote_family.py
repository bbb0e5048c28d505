"""The steps that SMOTE and its variants share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.errors import PluginError, counted
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugin_api.neighbor_warnings import only_duplicates, too_few_rows
from imbalance_plugin.plugin_api.strategy import Blend, Copy
from imbalance_plugin.plugin_api.task import Task


class Surroundings(NamedTuple):
    """The nearest neighbors of each row of a class, among all classes.

    ``rows`` holds the neighbors, and ``foreign`` marks those of another class. As in
    Borderline-SMOTE (Han, Wang and Mao, 2005), a row is ``safe`` if fewer than half of its
    neighbors are foreign, noise if all are, and otherwise in ``danger``.
    """

    rows: Ints
    foreign: Mask

    @property
    def safe(self) -> Mask:
        return np.asarray(2 * self.foreign.sum(axis=1) < self.foreign.shape[1])

    @property
    def danger(self) -> Mask:
        return np.logical_not(self.safe | self.foreign.all(axis=1))


def surroundings(task: Task, code: int, count: int, *, option: str = "m_neighbors") -> Surroundings:
    """Find the ``count`` nearest neighbors, of any class, of each row of the class ``code``.

    If the task has too few rows, fewer are used, with a warning that names ``option``.
    """
    if len(task.classes) < task.counts.sum():
        raise PluginError("it looked for rows of other classes. Declare needs = 'all'.")
    most = len(task.classes) - 1
    if count > most:
        task.warn(
            "few_neighbors",
            f"{task.name(code)} is among {counted(most + 1)}, too few for {option}={count}, so "
            f"{most} were used. Collect more rows, or pass {option}={most}.",
        )
    rows = nearest_neighbors(task.points(), min(count, most), of=task.rows(code), rng=task.rng).rows
    return Surroundings(rows, task.classes[rows] != code)


def class_neighbors(task: Task, code: int, k_neighbors: int, seeds: Ints | None = None) -> Ints:
    """Return the nearest neighbors of ``seeds`` within their class. By default all rows are seeds.

    A class that is too small gets fewer neighbors, and a warning. A class of one row gets none.
    """
    rows = task.rows(code)
    k = min(k_neighbors, len(rows) - 1)
    if k < k_neighbors or not k:
        task.warn(*too_few_rows(task.name(code), len(rows), k_neighbors))
    if not k:
        return np.empty((1, 0), np.int64)
    of = None if seeds is None else np.searchsorted(rows, seeds)
    found = nearest_neighbors(task.points(rows), k, of=of, rng=task.rng)
    if not found.distances.any():
        task.warn(*only_duplicates(task.name(code), len(rows)))
    return rows[found.rows]


def interpolate(
    task: Task, seeds: Ints, neighbors: Ints, total: int, *, weights: Any = None, reach: Any = 1.0
) -> Iterator[Blend | Copy]:
    """Yield ``total`` new rows, each on the line from a seed to one of its neighbors.

    Parameters
    ----------
    task
        The task that is being resampled.
    seeds
        The rows from which new rows are generated.
    neighbors
        The neighbors of each seed, as `class_neighbors` returns them. If there are none, the seeds
        are copied.
    total
        How many rows to make.
    weights
        Each seed's relative share of the new rows. By default the shares are equal.
    reach
        The longest step, as a fraction of the way to the neighbor. Steps are uniform between 0 and
        this. It broadcasts against ``neighbors``, and a negative value extrapolates instead.

    Examples
    --------
    >>> class FromSafeRows(imb.Strategy):
    ...     def edits(self, task):
    ...         for code, gain in task.growing():
    ...             seeds = task.rows(code)[imb.surroundings(task, code, 5).safe]
    ...             if len(seeds):
    ...                 neighbors = imb.class_neighbors(task, code, 5, seeds)
    ...                 yield from imb.interpolate(task, seeds, neighbors, gain)
    ...             else:
    ...                 yield from imb.plain_smote(task, code, 5, because="is safe")
    >>> df = pl.DataFrame({"x": [i**0.5 for i in range(100)], "y": [0] * 80 + [1] * 20})
    >>> df.imbalance.resample("y", FromSafeRows())["y"].sum()
    80
    """
    reaches = np.broadcast_to(reach, neighbors.shape).ravel() if np.ndim(reach) else None
    k = neighbors.shape[1]
    for chosen in task.spread(len(seeds), total, weights):
        if not k:
            yield Copy(seeds[chosen])
            continue
        pairs = chosen * k + task.rng.integers(k, size=len(chosen), dtype=np.int32)
        steps = task.rng.random(len(chosen))
        steps *= reach if reaches is None else reaches[pairs]
        yield Blend(seeds.take(chosen), neighbors.take(pairs), steps)


def plain_smote(task: Task, code: int, k_neighbors: int, *, because: str) -> Iterator[Blend | Copy]:
    """Fall back to plain SMOTE, with a warning, when a variant finds no seed rows in a class.

    ``because`` completes the warning's "No row of class 'fraud' ...", as ``"is safe"`` would.
    """
    rows = task.rows(code)
    task.warn(
        "smote_fallback",
        f"No row of {task.name(code)} ({counted(len(rows))}) {because}, so plain SMOTE grew "
        "the class. Use 'smote' to ask for that.",
    )
    gain = int(task.sizes[code] - task.counts[code])
    yield from interpolate(task, rows, class_neighbors(task, code, k_neighbors), gain)
