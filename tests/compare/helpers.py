"""A quick comparison, and a model that tells what it was given."""

from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

LINEAR = "logistic_regression"


def compare(table, **options):
    defaults = {"model": LINEAR, "candidates": [], "k": 2, "seed": 0}
    return table.imbalance.compare("y", **defaults | options)


def scores(result):
    return result.table.drop("seconds")


class Spy(ClassifierMixin, BaseEstimator):
    """Notes the raw rows, labels and weights of each fit, and the rows it is then asked about."""

    calls: ClassVar = []

    def __init__(self, encoder=None):
        self.encoder = encoder

    def fit(self, X, y, sample_weight=None):
        self.seen_ = X.with_columns(y=y, w=1.0 if sample_weight is None else sample_weight)
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        self.calls.append((self.seen_, X))
        chance = 1 / (1 + np.exp(-X["x0"].to_numpy()))
        return np.column_stack([1 - chance, chance])


def rare_share(seen):
    return np.average(seen["y"], weights=seen["w"])
