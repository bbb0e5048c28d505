"""Turn a frame of any dtypes into a matrix of finite floats, learning only from training rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.frames.columns import existing, series
from imbalance_plugin.frames.features import is_category

_MOST_LEVELS = 32
_FARTHEST = 1e30  # Trees work in float32.


class ModelEncoder:
    """For a classifier: standardized numbers, flags for nulls, and flags for common levels."""

    def __init__(self, training: pl.DataFrame) -> None:
        self._schema = training.schema
        self._numbers: dict[str, tuple[float, float, bool]] = {}
        self._levels: dict[str, _Levels] = {}
        for name, dtype in training.schema.items():
            if is_category(dtype):
                self._levels[name] = _Levels.of(training, name)
            else:
                known = _known(numbers(training, name))
                has_nulls = len(known) < training.height
                center, spread = (known.mean(), known.std()) if len(known) else (0, 0)
                self._numbers[name] = (center, spread or 1, has_nulls)

    def encode(self, frame: pl.DataFrame) -> Floats:
        require_like(frame.schema, self._schema)
        columns = []
        for name, (center, spread, has_nulls) in self._numbers.items():
            values = (numbers(frame, name) - center) / spread
            columns.append(np.nan_to_num(values))
            if has_nulls:
                columns.append(np.isnan(values))
        for name, levels in self._levels.items():
            ranks = levels.ranks(frame, name)
            columns.extend(ranks == rank for rank in range(min(len(levels.counts), _MOST_LEVELS)))
        return _matrix(columns)


class DetectorEncoder:
    """For a detector: how far each value is from the typical, in robust standard deviations.

    One more column, the last, holds the surprise of the row's most surprising missing number.
    """

    def __init__(self, normal: pl.DataFrame) -> None:
        self._schema = normal.schema
        self._numbers: dict[str, _Scale] = {}
        self._levels: dict[str, _Levels] = {}
        for name, dtype in normal.schema.items():
            if is_category(dtype):
                self._levels[name] = _Levels.of(normal, name)
            else:
                self._numbers[name] = _Scale.of(numbers(normal, name))

    def encode(self, frame: pl.DataFrame) -> Floats:
        require_like(frame.schema, self._schema)
        columns, missing = [], np.zeros(frame.height)
        for name in self._schema:
            if name in self._levels:
                levels = self._levels[name]
                surprises = _surprise(np.append(levels.counts, 0), levels.counts[0])
                columns.append(surprises[levels.ranks(frame, name)])
            else:
                scale = self._numbers[name]
                values = scale.deviations(numbers(frame, name))
                columns.append(np.nan_to_num(values))
                missing = np.maximum(missing, np.isnan(values) * scale.null_surprise)
        return _matrix([*columns, missing])


def require_like(schema: pl.Schema, training: pl.Schema) -> None:
    """Raise unless a frame has each training feature, as the same kind of value."""

    def kind(dtype: pl.DataType) -> object:
        if dtype.is_numeric() or dtype == pl.Boolean:
            return "number"
        return "text" if is_category(dtype) else dtype.base_type()

    for name, dtype in training.items():
        found = schema[existing(schema, "features", name)]
        if pl.Null not in (found, dtype) and kind(found) != kind(dtype):
            raise ImbalanceError(
                f"Feature {name!r} is {found} here, and was {dtype} in training. Cast it to match."
            )


def numbers(frame: pl.DataFrame, name: str) -> Floats:
    """Return a feature as floats, with NaN for null."""
    values = series(frame, name)
    if values.dtype in (pl.Datetime, pl.Duration):
        values = values.dt.cast_time_unit("us")
    if values.dtype.is_temporal():
        values = values.to_physical()
    floats = values.cast(pl.Float64).to_numpy()
    if infinite := int(np.isinf(floats).sum()):
        raise ImbalanceError(
            f"Feature {name!r} is infinite in {counted(infinite)}. Replace those values with null "
            "or a finite number, or leave the column out of features."
        )
    return np.asarray(floats.clip(-_FARTHEST, _FARTHEST))


@dataclass(frozen=True)
class _Scale:
    """How a number varies among normal rows. If it never does, any change is ``least`` far."""

    median: float
    spread: float
    least: float
    null_surprise: float

    @classmethod
    def of(cls, values: Floats) -> _Scale:
        known = _known(values)
        least = float(_surprise(0, len(known))) if len(known) and not np.ptp(known) else 0
        null_surprise = float(_surprise(len(values) - len(known), len(known)))
        return cls(*_median_and_spread(known), least, null_surprise)

    def deviations(self, values: Floats) -> Floats:
        away = (values - self.median) / self.spread
        return np.asarray(np.sign(away) * np.maximum(np.abs(away), self.least))


@dataclass(frozen=True)
class _Levels:
    """The levels of a category, null among them, from the commonest down."""

    texts: pl.Series
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, frame: pl.DataFrame, name: str) -> _Levels:
        table = _text(frame, name).value_counts().sort("count", "text", descending=[True, False])
        return cls(table["text"], table["count"].to_numpy().astype(np.int64))

    def ranks(self, frame: pl.DataFrame, name: str) -> NDArray[np.int64]:
        """Return the place of each row's level. One never seen comes after all others."""
        places = pl.int_range(len(self.texts), eager=True)
        found = _text(frame, name).replace_strict(self.texts, places, default=len(self.texts))
        return found.to_numpy()


def _text(frame: pl.DataFrame, name: str) -> pl.Series:
    values = series(frame, name)
    # A flag may come back from a file or from NumPy as 0 and 1.
    return (
        (values.cast(pl.Boolean) if values.dtype.is_numeric() else values)
        .cast(pl.String)
        .alias("text")
    )


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _matrix(columns: Sequence[NDArray[np.generic]]) -> Floats:
    return np.clip(np.column_stack(columns).astype(np.float64, copy=False), -_FARTHEST, _FARTHEST)


def _surprise(count: NDArray[np.int64] | int, commonest: int) -> Floats:
    """Return how far out a normal density falls as this count does against the commonest."""
    return np.asarray(np.sqrt(2 * np.log(np.maximum(1, (commonest + 0.5) / (count + 0.5)))))


def _median_and_spread(known: Floats) -> tuple[float, float]:
    """Return the median, and the median deviation from it scaled to a standard deviation.

    Where most values are one and the same, that would be 0. So it is taken among the values that
    differ, and scaled by the share of rows that lie further out.
    """
    if not len(known):
        return 0, np.inf
    median = float(np.median(known))
    deviations = np.abs(known - median)
    if not np.median(deviations):
        deviations = deviations[deviations > 0]
    if not len(deviations):
        return median, (abs(median) or 1) / float(_surprise(0, len(known)))
    further = len(deviations) / len(known) / 2
    return median, float(np.median(deviations)) / NormalDist().inv_cdf(1 - further / 2)
