"""Encode a frame of any dtypes as a matrix of finite floats, for a model or an anomaly detector.

An encoder learns its scales and levels from the training rows alone, and is pickled with the model.
So the names of these classes and of their attributes must not change. `neighbors.encoding` is the
encoding for distances.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.dtypes import as_matrix, family, is_category
from imbalance_plugin.columns.privacy import may_learn, on_grid, short_hashes
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.table.names import existing, series

# Only this many levels of a category are one-hot encoded, which bounds the width of the matrix. It
# is set by judgment, and stored models depend on it.
INDICATED_LEVELS = 32
# Values are clipped to this, since scikit-learn's trees use float32, which ends near 3e38.
FARTHEST = 1e30

_Key = str | tuple[str, int]
"""A column of numbers, or one coordinate of an embedding."""


class ModelEncoder:
    """Encodes for a classifier: standardized numbers, null indicators and one-hot common levels.

    Text is always a category. ``categories`` also names those that are stored as numbers. If a
    category is in ``learnable``, only the levels with those short hashes can be learned.
    """

    def __init__(
        self,
        training: pl.DataFrame,
        categories: Collection[str],
        learnable: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._schema = training.schema
        self._numbers: dict[_Key, tuple[float, float, bool]] = {}
        self._levels: dict[str, _Levels] = {}
        for name, dtype in training.schema.items():
            # A number with only two values needs no one-hot encoding.
            if is_category(dtype) or (name in categories and _has_many_values(training, name)):
                self._levels[name] = _Levels.of(training, name, (learnable or {}).get(name))
                continue
            for key, values in _coordinates(training, name, dtype):
                known = _known(values)
                center, spread = (known.mean(), known.std()) if len(known) else (0, 0)
                self._numbers[key] = (center, spread or 1, len(known) < training.height)

    def encode(self, frame: pl.DataFrame, ranks: Mapping[str, Ints] | None = None) -> Floats:
        """Return the matrix. ``ranks`` saves time if the caller already has those of the frame."""
        ranks = self.ranks(frame) if ranks is None else ranks
        columns: list[NDArray[np.generic]] = []
        for name, dtype in self._schema.items():
            for key, values in () if name in self._levels else _coordinates(frame, name, dtype):
                center, spread, has_nulls = self._numbers[key]
                is_null = np.isnan(values)
                columns.append(np.where(is_null, 0, (values - center) / spread))
                if has_nulls:
                    columns.append(is_null)
        for name, levels in self._levels.items():
            indicated = np.arange(min(len(levels.counts), INDICATED_LEVELS))
            columns.append(ranks[name][:, None] == indicated)
        matrix = _matrix([np.empty((frame.height, 0)), *columns])
        return matrix if matrix.shape[1] else np.zeros((frame.height, 1))

    def ranks(self, frame: pl.DataFrame) -> dict[str, Ints]:
        """Check the frame, and return the place of each row's level in each category."""
        require_like(frame.schema, self._schema)
        return _ranks(frame, self._levels)

    def many_levels(self, ranks: Mapping[str, Ints]) -> Ints | None:
        """Return ordinal codes for any categories that have too many levels for one-hot columns."""
        many = [name for name, each in self._levels.items() if len(each.counts) > INDICATED_LEVELS]
        return np.column_stack([ranks[name] for name in many]) if many else None

    def unknown_levels(self, frame: pl.DataFrame) -> dict[str, int]:
        """Count, in each category, the rows whose level was not learned."""
        return {
            name: int((ranks == len(self._levels[name].counts)).sum())
            for name, ranks in self.ranks(frame).items()
        }


class DetectorEncoder:
    """Encodes for an anomaly detector: each value becomes a robust z-score.

    A level, or a null, gets the z-score that is as rare as it is (see `_surprise`). One more
    column, the last, holds the highest such score among the row's missing numbers.
    """

    def __init__(self, normal: pl.DataFrame, categories: Collection[str]) -> None:
        self._schema = normal.schema
        self._numbers: dict[_Key, _Scale] = {}
        self._levels: dict[str, _Levels] = {}
        for name, dtype in normal.schema.items():
            if name in categories:
                self._levels[name] = _Levels.of(normal, name)
            else:
                for key, values in _coordinates(normal, name, dtype):
                    self._numbers[key] = _Scale.of(values)

    @property
    def features(self) -> list[str]:
        return self._schema.names()

    def encode(self, frame: pl.DataFrame) -> Floats:
        require_like(frame.schema, self._schema)
        columns, missing, ranks = [], np.zeros(frame.height), _ranks(frame, self._levels)
        for name, dtype in self._schema.items():
            if name in self._levels:
                levels = self._levels[name]
                counts = np.append(levels.counts, levels.others)
                surprises = _surprise(counts, counts[0])
                columns.append(surprises[ranks[name]])
                continue
            for key, values in _coordinates(frame, name, dtype):
                scale = self._numbers[key]
                deviations = scale.deviations(values)
                columns.append(np.nan_to_num(deviations))
                missing = np.maximum(missing, np.isnan(deviations) * scale.null_surprise)
        return _matrix([*columns, missing])


def require_like(schema: pl.Schema, training: pl.Schema) -> None:
    """Raise unless a frame has each training feature, as the same kind of value."""

    def kind(dtype: pl.DataType) -> object:
        if isinstance(dtype, pl.Array | pl.List):  # pandas gives an embedding back as lists.
            return "embedding", kind(dtype.inner)  # type: ignore[arg-type]
        return family(dtype)

    for name, dtype in training.items():
        found = schema[existing(schema, "features", name)]
        if found != dtype and pl.Null not in (found, dtype) and kind(found) != kind(dtype):
            raise ImbalanceError(
                f"Feature {name!r} is {found} here, and was {dtype} in training. Cast it to match."
            )


def require_finite(frame: pl.DataFrame) -> None:
    """Raise if a feature holds an infinity, which neither encoder takes."""
    for name, dtype in frame.schema.items():
        if dtype.is_float() or dtype == pl.Array:
            list(_coordinates(frame, name, dtype))


def _coordinates(
    frame: pl.DataFrame, name: str, dtype: pl.DataType
) -> Iterator[tuple[_Key, Floats]]:
    """Yield a feature that had this dtype in training as columns of floats, with NaN for null."""
    values = series(frame, name)
    if not isinstance(dtype, pl.Array):
        floats = values if values.dtype == pl.Float64 else _physical(values).cast(pl.Float64)
        yield name, _finite(name, floats.to_numpy())
        return
    try:
        embedding = values.cast(pl.Array(pl.Float64, dtype.size))
    except pl.exceptions.PolarsError:
        raise ImbalanceError(
            f"Feature {name!r} had {counted(dtype.size, 'value')} a row in training, and has "
            "another number here. Pass embeddings from the same model."
        ) from None
    for place, coordinate in enumerate(_finite(name, as_matrix(embedding)).T):
        yield (name, place), coordinate


def _physical(values: pl.Series) -> pl.Series:
    if values.dtype in (pl.Datetime, pl.Duration):
        values = values.dt.cast_time_unit("us")
    return values.to_physical() if values.dtype.is_temporal() else values


def _finite(name: str, floats: Floats) -> Floats:
    if np.isinf(floats).any():
        raise infinite_feature(name, floats)
    return np.asarray(floats.clip(-FARTHEST, FARTHEST))


def infinite_feature(name: str, floats: Floats) -> ImbalanceError:
    rows = int(np.isinf(floats).reshape(len(floats), -1).any(axis=1).sum())
    return ImbalanceError(
        f"Feature {name!r} is infinite in {counted(rows)}, so it has no distance or scale. Replace "
        "those values with null or a finite number, or leave the column out of features=."
    )


@dataclass(frozen=True)
class _Scale:
    """The robust center and spread of a number among the normal rows.

    If the number is constant there, any other value gets a z-score of at least ``least``.
    """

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
    """The levels of a category that a model may learn, including null, most common first.

    ``texts`` holds their short hashes, and ``others`` is the mean count of the remaining levels.
    """

    texts: pl.Series
    counts: NDArray[np.int64]
    # Pickles of 0.1.0 and 0.2.0 need these defaults. They hold every level, by its name.
    are_numbers: bool = False
    others: float = 0

    @classmethod
    def of(cls, frame: pl.DataFrame, name: str, among: Sequence[int] | None = None) -> _Levels:
        are_numbers = not is_category(frame.schema[name])
        found = _text(series(frame, name), are_numbers).value_counts()
        is_learned = may_learn(name, found["text"], found["count"])
        if among is not None:
            is_learned &= np.isin(short_hashes(found["text"]), among)
        learned, others = found.filter(is_learned), found.filter(~is_learned)["count"]
        table = learned.group_by(short_hashes(learned["text"])).agg(pl.sum("count"))
        table = table.sort("count", "key", descending=[True, False])
        return cls(
            pl.Series(table["key"].to_list(), dtype=pl.UInt32),
            table["count"].to_numpy().astype(np.int64),
            are_numbers,
            float(others.sum()) / max(len(others), 1),
        )

    def places(self, keys: pl.Series) -> Ints:
        """Return the place of each key in ``texts``. One that is not listed comes last."""
        if self.texts.dtype == pl.String:
            numbers = pl.int_range(len(self.texts), eager=True)
            return keys.replace_strict(self.texts, numbers, default=len(self.texts)).to_numpy()
        return places_among(self.texts.to_numpy(), keys.to_numpy())


def places_among(known: NDArray[np.generic], keys: NDArray[np.generic]) -> Ints:
    """Return the place of each key among some distinct ones, or their number if it is absent."""
    if not len(known):
        return np.zeros(len(keys), np.int64)
    order = known.argsort()
    places = order[known.searchsorted(keys, sorter=order).clip(max=len(known) - 1)]
    return np.where(known[places] == keys, places, len(known))


def _ranks(frame: pl.DataFrame, categories: Mapping[str, _Levels]) -> dict[str, Ints]:
    """Return the place of each row's level in each category."""
    texts = [_text(series(frame, name), each.are_numbers) for name, each in categories.items()]
    if not texts:
        return {}
    # One call hashes all columns, since for a single row the calls cost more than the hashing.
    hashes, rows = short_hashes(pl.concat(texts)), frame.height
    return {
        name: levels.places(
            texts[at] if levels.texts.dtype == pl.String else hashes.slice(at * rows, rows)
        )
        for at, (name, levels) in enumerate(categories.items())
    }


def _text(values: pl.Series, are_numbers: bool) -> pl.Series:
    """Return each level as canonical text. A file or NumPy may turn True into 1, and 7 into 7.0."""
    if not are_numbers:
        values = values.cast(pl.Boolean) if values.dtype.is_numeric() else values
    elif values.dtype.is_integer() or values.dtype.is_temporal():
        values = _physical(values)
    else:
        floats = values.cast(pl.Float64).fill_nan(None)
        whole = floats.cast(pl.Int128, strict=False).cast(pl.String)
        is_whole = (floats == floats.floor()) & whole.is_not_null()
        values = whole.zip_with(is_whole.fill_null(False), floats.cast(pl.String))
    return (values if values.dtype == pl.String else values.cast(pl.String)).alias("text")


def _has_many_values(frame: pl.DataFrame, name: str) -> bool:
    return _text(series(frame, name), are_numbers=True).drop_nulls().n_unique() > 2


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _matrix(columns: Sequence[NDArray[np.generic]]) -> Floats:
    return np.clip(np.column_stack(columns).astype(np.float64, copy=False), -FARTHEST, FARTHEST)


def _surprise(count: Floats | int, commonest: float) -> Floats:
    """Convert a count to a z-score: where a normal density is ``count / commonest`` of its peak.

    Half a row is added to both counts, so that a count of 0 gets a finite score.
    """
    return np.asarray(np.sqrt(2 * np.log(np.maximum(1, (commonest + 0.5) / (count + 0.5)))))


def _median_and_spread(known: Floats) -> tuple[float, float]:
    """Return the median, and the median absolute deviation scaled to a standard deviation.

    If most values are equal, that deviation is 0. It is then taken among the other values, and
    scaled by the normal quantile for the share of rows that lie further out.
    """
    if not len(known):
        return 0, np.inf
    median = float(np.median(known))
    # The median is stored with the model and may be one person's value, so round it to about a
    # hundredth of the spread.
    if typical := float(np.median(np.abs(known - median))):
        median = on_grid(median, typical / 100)
    deviations = np.abs(known - median)
    if not np.median(deviations):
        deviations = deviations[deviations > 0]
    if not len(deviations):
        return median, (abs(median) or 1) / float(_surprise(0, len(known)))
    further = len(deviations) / len(known) / 2
    return median, float(np.median(deviations)) / NormalDist().inv_cdf(1 - further / 2)
