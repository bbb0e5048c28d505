"""The definition of the search in plain float64, and points that are hard to search."""

import numpy as np

from imbalance_plugin.neighbors.search import has_nearer

HARD = {
    "gaussian": lambda rng: rng.normal(size=(900, 30)),
    "large offset": lambda rng: rng.normal(size=(900, 20)) + 1.7e9 * (np.arange(20) == 0),
    "far clusters": lambda rng: rng.normal(size=(900, 5)) + 1e7 * rng.integers(2, size=(900, 1)),
    "heavy tails": lambda rng: rng.standard_cauchy(size=(900, 4)) ** 3,
    "huge": lambda rng: rng.normal(size=(900, 3)) * 1e100,
    "tiny": lambda rng: rng.normal(size=(900, 3)) * 1e-30,
    "ties": lambda rng: rng.integers(4, size=(900, 5)).astype(float),
    "identical": lambda rng: np.ones((900, 3)),
    "half identical": lambda rng: rng.normal(size=(900, 9)) * rng.integers(2, size=(900, 1)),
    "sorted": lambda rng: np.sort(rng.normal(size=(900, 1)), axis=0),
    "nulls": lambda rng: np.where(rng.random((900, 4)) < 0.2, np.nan, rng.normal(size=(900, 4))),
}


def all_distances(points, of=slice(None)):
    """Return the squared distances from some points (down) to all of them (across)."""
    squared = np.zeros((len(points.numbers[of]), len(points)))
    for values, weight in zip(points.numbers.T, points.weights, strict=True):
        squared += np.nan_to_num((values[of, None] - values) * weight) ** 2
    mismatches = np.zeros(squared.shape, np.int8)
    for codes in [*np.isnan(points.numbers).T, *points.categories.T]:
        mismatches += codes[of, None] != codes
    return squared + mismatches


def plain_search(points, k, of=None, among=None):
    every = np.arange(len(points))
    of, among = every if of is None else of, every if among is None else np.sort(among)
    squared = np.where(of[:, None] == among, np.inf, all_distances(points, of)[:, among])
    return among[squared.argsort(axis=1, kind="stable")[:, :k]]


def check_nearer(points, k, of, among, than):
    squared = all_distances(points, of)
    bounds = np.take_along_axis(squared, than[:, None], axis=1)
    squared = squared[:, among]
    precede = (squared < bounds) | ((squared == bounds) & (among < than[:, None]))
    expected = (precede & (among != of[:, None])).sum(axis=1) >= k
    assert np.array_equal(has_nearer(points, k, of=of, among=among, than=than), expected)
