"""Turn feature columns of any dtype into the `Points` that the neighbor search works on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import as_matrix, is_category
from imbalance_plugin.columns.encoding import infinite_feature
from imbalance_plugin.columns.schema.inference import InferredSchema
from imbalance_plugin.neighbors.points import BLOCK_ROWS, Points
from imbalance_plugin.table.names import series
from imbalance_plugin.threads import parallel_map

# Values are clipped to this, so that a sum of squares cannot overflow even after weighting. Such a
# value is far from all others either way.
_CLIPPED_AT = 1e140


@dataclass(frozen=True)
class Encoding:
    """Which features are numbers and which are categories, in the order that points hold them.

    ``numbers`` gives the columns of `Points.numbers` that each feature fills: one, or several for
    an embedding. ``flags`` are the categories that hold only 0 and 1.
    """

    numbers: Mapping[str, range]
    categories: tuple[str, ...]
    flags: frozenset[str]

    @classmethod
    def of(cls, schema: pl.Schema, inferred: InferredSchema) -> Encoding:
        features = inferred.features
        categories = tuple(name for name in features if inferred[name].kind == "category")
        numbers, start = {}, 0
        for name in features:
            if inferred[name].kind != "category":
                numbers[name] = range(start, start + getattr(schema[name], "size", 1))
                start = numbers[name].stop
        flags = [n for n in categories if schema[n] == pl.Boolean or inferred[n].values is not None]
        return cls(numbers, categories, frozenset(flags))

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories]

    @property
    def width(self) -> int:
        """How many columns `Points.numbers` has."""
        return sum(map(len, self.numbers.values()))

    def points(self, frame: pl.DataFrame, *, hashed: bool = False) -> Points:
        """Encode a frame's rows, each feature with a weight of 1.

        Categories are numbered from 1, or ``hashed`` to codes that agree from frame to frame.
        """
        columns = [as_floats(name, series(frame, name)) for name in self.numbers]
        numbers = np.empty((frame.height, self.width))

        def transpose(start: int) -> None:
            rows = slice(start, start + BLOCK_ROWS)
            numbers[rows] = np.vstack([values[rows].T for values in columns]).T

        if columns:
            parallel_map(transpose, range(0, frame.height, BLOCK_ROWS))
        categories = np.empty((frame.height, len(self.categories)), np.int32)
        for place, name in enumerate(self.categories):
            values = series(frame, name)
            if values.dtype.is_float():
                values = values.fill_nan(None)
            codes = values.cast(pl.Int32) + 1 if name in self.flags else _codes(values, hashed)
            categories[:, place] = codes.fill_null(0).to_numpy()
        return Points(numbers, categories, np.ones(self.width))

    def standardized(self, points: Points) -> Points:
        """Weight the points so that each feature, an embedding too, has a variance of 1, or 0."""
        points = points.standardized()
        return Points(points.numbers, points.categories, self.shared_in_blocks(points.weights))

    def shared_in_blocks(self, weights: Floats) -> Floats:
        """Give all dimensions of an embedding one weight, so that it counts as one feature.

        The last axis of ``weights`` has the inverse standard deviation of each numeric column.
        """
        weights = weights.copy()
        for block in self.numbers.values():
            if len(block) > 1:
                own = weights[..., block.start : block.stop]
                own[:] = inverse(np.linalg.norm(inverse(own), axis=-1, keepdims=True))
        return weights


def inverse(values: Floats) -> Floats:
    """Return ``1 / values``, with 0 for 0. It turns standard deviations into weights, or back."""
    return np.asarray(np.divide(1, values, out=np.zeros_like(values), where=values > 0))


def _codes(values: pl.Series, hashed: bool) -> pl.Series:
    # As text, since a Categorical's own codes depend on the whole process.
    plain = values.cast(pl.String) if is_category(values.dtype) else values
    if hashed:
        return (plain.hash() % (2**31 - 2) + 1).set(plain.is_null(), None)
    return plain.rank("dense")


def as_floats(name: str, values: pl.Series) -> Floats:
    """Return a numeric feature as `Points.numbers` holds it: a vector, or a matrix for an Array."""
    if values.dtype.is_temporal():
        values = values.to_physical()
    numbers = as_matrix(values) if values.dtype == pl.Array else values.cast(pl.Float64).to_numpy()
    least, greatest = (end.reduce(numbers, axis=None, initial=0) for end in (np.fmin, np.fmax))
    largest = float(max(-least, greatest))
    if largest == np.inf:
        raise infinite_feature(name, numbers)
    if values.dtype.is_integer() and largest > 2**53:
        # A float cannot tell such integers apart, but it can hold their distances from the least.
        spread = values - values.bottom_k(1)
        if not (spread < 0).any():  # Negative only where the subtraction wrapped around.
            return spread.cast(pl.Float64).to_numpy()
    return numbers.clip(-_CLIPPED_AT, _CLIPPED_AT) if largest > _CLIPPED_AT else numbers
