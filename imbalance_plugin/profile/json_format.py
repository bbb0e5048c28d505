"""Write a profile as JSON, and read it back without trusting the file."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
import polars as pl

from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import TEXT, dtype_name
from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.profile.column import Clustering, Column, Weighing
from imbalance_plugin.profile.levels import Levels, commonest_first
from imbalance_plugin.profile.numbers import LARGEST, LARGEST_AVERAGED, Moments, Numbers, as_written
from imbalance_plugin.profile.summary import Summary

FORMAT = "imbalance-plugin profile"
FORMAT_VERSION = 2
MOST_BYTES = 64 * 2**20

_MOST_ROWS = 2**53
_REMEDY = "Make it again with df.imbalance.profile(...).to_json(path)."
_PARSERS: dict[Any, Callable[[str], Any]] = {
    pl.Date: date.fromisoformat,
    pl.Datetime: datetime.fromisoformat,
    pl.Time: time.fromisoformat,
    pl.Decimal: Decimal,
    pl.Duration: lambda text: timedelta(microseconds=int(text)),
}
_DTYPES = {
    dtype_name(dtype): dtype
    for dtype in (
        *(pl.Int8(), pl.Int16(), pl.Int32(), pl.Int64(), pl.Int128()),
        *(pl.UInt8(), pl.UInt16(), pl.UInt32(), pl.UInt64(), pl.UInt128()),
        *(pl.Float16(), pl.Float32(), pl.Float64(), pl.Boolean(), pl.Null()),
        *(pl.String(), pl.Categorical(), pl.Enum([])),
        *(dtype() for dtype in _PARSERS),
    )
}

Value = TypeVar("Value")


def written(summary: Summary) -> str:
    """Return what may be saved, with a line for each column so that two files can be compared."""
    summary = summary.withheld()
    head = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "rows": summary.rows,
        "target": summary.target,
        "segments": summary.segments,
        "group": summary.group,
        "mean_weight": summary.mean_weight,
    }
    lines = [_compact(_column_entry(column, summary)) for column in summary.columns.values()]
    return _compact(head)[:-1] + ',"columns":[\n' + ",\n".join(lines) + "\n]}\n"


def parsed(text: str | bytes) -> Summary:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ImbalanceError(
            f"The profile is not valid JSON, and may have been cut short: {error}. {_REMEDY}"
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ImbalanceError(f"This is JSON, but it is not a profile. {_REMEDY}")
    version = content.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ImbalanceError(
            f"The profile has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade imbalance-plugin to a newer release."
        )
    try:
        _require(_typed(version, int) > 0, "its format_version is unknown")
        return _summary(content)
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ImbalanceError(f"The profile is damaged: {cause[:200]}. {_REMEDY}") from None


def text_of(path_or_text: object) -> str | bytes:
    """Return the JSON that was given, or that a file holds, unless it is too large."""
    text: str | bytes
    if isinstance(path_or_text, str) and re.match(r'\ufeff?\s*(\{\s*("|\}|$)|$)', path_or_text):
        text = path_or_text.removeprefix("\ufeff")
    elif isinstance(path_or_text, str | os.PathLike):
        try:
            with Path(path_or_text).open("rb") as file:
                text = file.read(MOST_BYTES + 1)  # From bytes, json tells the encoding by itself.
        except (OSError, ValueError) as error:
            raise ImbalanceError(
                f"{str(path_or_text)[:200]!r} is neither the JSON of a profile nor a file that "
                f"can be read: {getattr(error, 'strerror', error)}."
            ) from None
    else:
        raise ImbalanceError(f"from_json takes a path or JSON text; got {type_name(path_or_text)}.")
    require_within_limit(text)
    return text


def require_within_limit(text: str | bytes) -> None:
    if len(text) > MOST_BYTES:
        raise ImbalanceError(
            f"The JSON is larger than {MOST_BYTES // 2**20} MB, which is the limit for a profile. "
            "If it is one, make it of fewer columns with features=."
        )


def _compact(content: object) -> str:
    return json.dumps(content, separators=(",", ":"), allow_nan=False)


def _column_entry(column: Column, summary: Summary) -> dict[str, Any]:
    dtype = column.dtype
    entry: dict[str, Any] = {
        "name": column.name,
        "dtype": dtype_name(dtype),
        "kind": column.kind,
        "nulls": column.nulls,
    }
    if (numbers := column.numbers) is not None:
        curve = {"values": numbers.knots, "equal": numbers.equal, "between": numbers.between}
        entry["numbers"] = {
            **vars(numbers.moments),
            "whole": numbers.whole,
            "repeats": numbers.repeats,
            **{key: [as_written(each) for each in array.tolist()] for key, array in curve.items()},
        }
    if (levels := column.levels) is not None:
        counts = [[_spelled(level, dtype), count] for level, count in levels.counts.items()]
        entry["levels"] = {**vars(levels), "counts": counts}
    if summary.target is not None and column.name in summary.segment_classes:
        labels = summary.columns[summary.target].dtype
        entry["classes"] = [
            [_spelled(level, dtype), _spelled(label, labels), count]
            for (level, label), count in summary.segment_classes[column.name].counts.items()
        ]
    parts = {
        "clustering": column.clustering if summary.group else None,
        "weighing": column.weighing,
    }
    for key, part in parts.items():
        if part is not None:
            by_level = [
                [None if level is None else _spelled(level, dtype), figure]
                for level, figure in part.by_level.items()
            ]
            entry[key] = {**vars(part), "by_level": by_level}
    return entry


def _spelled(level: Any, dtype: pl.DataType) -> Any:
    """Give a level in a form that JSON can hold. `_level` reads it back, given the dtype."""
    if dtype.is_float():
        return float(level) + 0.0 if math.isfinite(level) else str(level)
    if dtype.is_integer():
        return int(level)
    if isinstance(level, timedelta):
        return str(level // timedelta(microseconds=1))
    return level if isinstance(level, bool) else str(level)


def _level(spelled: Any, dtype: pl.DataType) -> Any:
    if dtype.is_float():
        return float(spelled) if spelled in ("inf", "-inf") else _number(spelled, -math.inf)
    if dtype.is_integer() or dtype == pl.Boolean:
        return _typed(spelled, int if dtype.is_integer() else bool)
    text = _typed(spelled, str)
    return text if dtype in TEXT else _PARSERS[dtype.base_type()](text)


def _summary(content: dict[str, Any]) -> Summary:
    rows = _count(_typed(content["rows"], int))
    entries = {_typed(each["name"], str): each for each in _typed(content["columns"], list)}
    _require(len(entries) == len(content["columns"]), "a column occurs twice")
    columns = {name: _column(entry, rows) for name, entry in entries.items()}
    target = None if content["target"] is None else _typed(content["target"], str)
    segments, group = (
        tuple(_typed(name, str) for name in _typed(content[key], list))
        for key in ("segments", "group")
    )
    for name in segments if target is None else (target, *segments):
        _require(columns[name].levels is not None, f"column {name!r} has no levels")
    pairs = {}
    if target is not None:
        for name in segments:
            counts = {
                (_level(level, columns[name].dtype), _level(label, columns[target].dtype)): _count(
                    n
                )
                for level, label, n in entries[name]["classes"]
            }
            pairs[name] = Levels(commonest_first(counts))
    if content["format_version"] == 1:  # It knew no weights, and withheld less.
        return Summary(int(rows), columns, target, segments, pairs, group)
    mean = (
        None if content["mean_weight"] is None else _number(content["mean_weight"], 1e-300, LARGEST)
    )
    return Summary(int(rows), columns, target, segments, pairs, group, mean, is_withheld=True)


def _column(entry: dict[str, Any], rows: float) -> Column:
    name, dtype, kind = entry["name"], _dtype(entry["dtype"]), entry["kind"]
    _require(kind in get_args(Kind), f"column {name!r} is of an unknown kind")
    column = Column(
        name,
        dtype,
        kind,
        rows,
        _count(entry["nulls"]),
        _numbers(entry["numbers"]) if "numbers" in entry else None,
        _levels(entry["levels"], dtype) if kind == "category" else None,
        _clustering(entry["clustering"], dtype) if "clustering" in entry else Clustering(),
        _weighing(entry["weighing"], dtype) if "weighing" in entry else None,
    )
    rounding = 0 if column.weighing is None else 1e-3 + 1e-9 * rows
    counted = [part.count for part in (column.numbers, column.levels) if part is not None]
    _require(
        all(abs(count + column.nulls - rows) <= rounding for count in counted)
        and column.nulls <= rows + rounding,
        f"the counts of column {name!r} do not add up to its rows",
    )
    _require(
        bool(counted) or kind == "carried" or not column.has_values,
        f"column {name!r} has neither numbers nor levels",
    )
    return column


def _dtype(name: object) -> pl.DataType:
    if array := re.fullmatch(r"Array\((Float\d\d), (\d{1,9})\)", _typed(name, str)):
        return pl.Array(_DTYPES[array[1]], int(array[2]))
    _require(name in _DTYPES, f"the dtype {name!r} is unknown")
    return _DTYPES[str(name)]


def _numbers(entry: dict[str, Any]) -> Numbers:
    knots = np.array([_number(value, -LARGEST, LARGEST) for value in entry["values"]])
    equal, between = (np.array([*map(_count, entry[key])], float) for key in ("equal", "between"))
    _require(len(knots) == len(equal) == len(between) + 1, "its quantiles are incomplete")
    _require(bool((np.diff(knots) > 0).all()), "its quantiles are out of order")
    mean = _number(entry["mean"], -LARGEST_AVERAGED, LARGEST_AVERAGED)
    moments = Moments(_count(entry["count"]), mean, _number(entry["variance"], 0, LARGEST))
    whole, repeats = (_typed(entry[key], bool) for key in ("whole", "repeats"))
    return Numbers(knots, equal, between, moments, whole, repeats)


def _levels(entry: dict[str, Any], dtype: pl.DataType) -> Levels:
    counts = {_level(level, dtype): _count(count) for level, count in entry["counts"]}
    rest, slack, levels, maybe_listed = (
        _count(entry[key]) for key in ("rest", "slack", "pooled_levels", "maybe_listed")
    )
    return Levels(commonest_first(counts), rest, slack, _typed(levels, int), maybe_listed)


def _clustering(entry: dict[str, Any], dtype: pl.DataType) -> Clustering:
    size = _number(entry["group_size"], 1, _MOST_ROWS)
    return Clustering(size, _number(entry["correlation"], 0, 1), _by_level(entry, dtype, 1))


def _weighing(entry: dict[str, Any], dtype: pl.DataType) -> Weighing:
    squares, heaviest = (_number(entry[key], 0, LARGEST) for key in ("squares", "heaviest"))
    return Weighing(squares, _by_level(entry, dtype, LARGEST), heaviest)


def _by_level(entry: dict[str, Any], dtype: pl.DataType, most: float) -> dict[Any, float]:
    return {
        None if level is None else _level(level, dtype): _number(figure, 0, most)
        for level, figure in entry["by_level"]
    }


def _count(value: object) -> float:
    """Read a number of rows, which weights make fractional."""
    count = value if type(value) is float else _typed(value, int)
    _require(0 <= count <= _MOST_ROWS, "a count is out of range")
    return count


def _number(value: object, least: float, most: float = math.inf) -> float:
    number = float(value) if type(value) is int else _typed(value, float)
    _require(least <= number <= most, "a number is out of range")
    return number


def _typed(value: object, kind: type[Value]) -> Value:
    if type(value) is not kind:
        raise TypeError(f"it has a {type(value).__name__} where a {kind.__name__} belongs")
    return value


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
