"""Class weights and the prior correction, as expressions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from imbalance_plugin.describe.expressions import as_label, class_size
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.options import one_of, proportion
from imbalance_plugin.table.names import quotient

Scheme = Literal["balanced", "majority", "effective"]

_BETA = 0.999  # One of the values that Cui et al. tried. A class then counts as 1,000 rows at most.


@dataclass(frozen=True)
class Weighting:
    """A scheme that turns class sizes into class weights."""

    scheme: Scheme
    beta: float

    @classmethod
    def checked(cls, scheme: Scheme, beta: float | None) -> Weighting:
        one_of("scheme", scheme, get_args(Scheme))
        if beta is not None and scheme != "effective":
            raise ImbalanceError(f"beta= belongs to scheme='effective', not to {scheme!r}.")
        return cls(scheme, _BETA if beta is None else float(proportion("beta", beta)))

    def of_sizes(self, size: pl.Expr, once: pl.Expr) -> pl.Expr:
        """Weigh each class by its ``size``. If sizes repeat, ``once`` keeps one per class."""
        size = size.cast(pl.Float64)
        classes = size.filter(once).count()
        if self.scheme == "balanced":
            return size.filter(once).sum() / (size * classes)
        if self.scheme == "majority":
            return size.max() / size
        # Cui, Jia, Lin, Song and Belongie (2019), who scale the weights to sum to the classes.
        inverse = (1 - self.beta**size).pow(-1)
        return quotient(inverse * classes, inverse.filter(once).sum())


def weight(expr: pl.Expr, scheme: Scheme, beta: float | None) -> pl.Expr:
    label = as_label(expr)
    weights = Weighting.checked(scheme, beta).of_sizes(class_size(label), label.is_first_distinct())
    return _named_as(expr, weights)


def correct_prior(expr: pl.Expr, trained: float, actual: float) -> pl.Expr:
    """Elkan (2001), "The Foundations of Cost-Sensitive Learning", theorem 2."""
    before, after = proportion("trained", trained), proportion("actual", actual)
    odds_ratio = float(after / (1 - after) * (1 - before) / before)
    raised = expr * odds_ratio
    return pl.when(expr.is_between(0, 1)).then(raised / (raised + (1 - expr)))


def _named_as(expr: pl.Expr, values: pl.Expr) -> pl.Expr:
    """Give values the name of ``expr``: arithmetic takes the name of its left side."""
    return expr.is_null().cast(pl.Float64) * 0 + values
