"""Turn feature columns of any dtype into points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.features import is_category
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.threads import parallel_map

# Beyond this, a sum of squares would overflow. Such a value is far from all others either way.
_LARGEST = 1e140
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Encoding:
    """Which features are numbers and which are categories, in the order that points hold them."""

    numbers: tuple[str, ...]
    categories: tuple[str, ...]

    @classmethod
    def of(cls, frame: pl.DataFrame, features: Sequence[str]) -> Encoding:
        flags = {name: _is_categorical(series(frame, name)) for name in features}
        return cls(
            numbers=tuple(name for name in features if not flags[name]),
            categories=tuple(name for name in features if flags[name]),
        )

    def points(self, frame: pl.DataFrame) -> Points:
        """Encode a frame's rows, each feature with a weight of 1."""
        columns = [_as_floats(name, series(frame, name)) for name in self.numbers]
        numbers = np.empty((frame.height, len(columns)))

        def transpose(start: int) -> None:
            rows = slice(start, start + _BLOCK_ROWS)
            numbers[rows] = np.stack([values[rows] for values in columns]).T

        if columns:
            parallel_map(transpose, range(0, frame.height, _BLOCK_ROWS))
        categories = np.empty((frame.height, len(self.categories)), np.int32)
        for place, name in enumerate(self.categories):
            categories[:, place] = _as_codes(series(frame, name)).fill_null(0).to_numpy()
        return Points(numbers, categories, np.ones(len(columns)))


def _is_categorical(values: pl.Series) -> bool:
    if values.dtype.is_integer():
        return values.min() in (0, 1, None) and values.max() in (0, 1, None)
    return is_category(values.dtype)


def _as_codes(values: pl.Series) -> pl.Series:
    if values.dtype.is_integer() or values.dtype == pl.Boolean:
        return values.cast(pl.Int32) + 1
    # Ranks of the text, since a Categorical's own codes depend on the whole process.
    return values.cast(pl.String).rank("dense")


def _as_floats(name: str, values: pl.Series) -> Floats:
    if values.dtype.is_temporal():
        values = values.to_physical()
    numbers = values.cast(pl.Float64).to_numpy()
    largest = float(np.fmax.reduce(np.abs(numbers), initial=0))
    if largest == np.inf:
        raise ImbalanceError(
            f"Feature {name!r} is infinite in {counted(int(np.isinf(numbers).sum()))}, so "
            "distances are undefined. Replace those values with null or a finite number, or leave "
            "the column out of features."
        )
    if values.dtype.is_integer() and largest > 2**53:
        # A float cannot tell such integers apart, but it can hold their distances from the least.
        spread = values - values.bottom_k(1)
        if not (spread < 0).any():  # Negative only where the subtraction wrapped around.
            return spread.cast(pl.Float64).to_numpy()
    return numbers.clip(-_LARGEST, _LARGEST) if largest > _LARGEST else numbers
