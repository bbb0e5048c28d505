"""Write a profile as JSON, and read it back without trusting the file."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar, get_args

import numpy as np
import polars as pl

import imbalance_plugin.drift.statistics  # noqa: F401 (It registers the statistics.)
from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import TEXT, dtype_name, dtype_named
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.privacy import BUCKETS
from imbalance_plugin.columns.values import LARGEST, LARGEST_AVERAGED, commonest_first
from imbalance_plugin.drift.history import History
from imbalance_plugin.drift.statistic import KINDS, PARTS, Statistic
from imbalance_plugin.drift.statistics.duplicates import RepeatedRows, Twins
from imbalance_plugin.drift.statistics.levels import HashBucket, Level
from imbalance_plugin.drift.statistics.numbers import QUANTILES, Quantile
from imbalance_plugin.drift.statistics.relations import ClassMean, Pair
from imbalance_plugin.profile.column import Clustering, Column, SquaredWeights
from imbalance_plugin.profile.frequent_items import FrequentItems
from imbalance_plugin.profile.json_input import loaded
from imbalance_plugin.profile.quantile_sketch import Moments, QuantileSketch, as_written
from imbalance_plugin.profile.relations import Relations, Strength
from imbalance_plugin.profile.summary import FORMAT_VERSION, ColumnSchema, Summary

FORMAT = "imbalance-plugin profile"

_MOST_ROWS = 2**53  # JavaScript would round a larger number.
_PARSERS: dict[Any, Callable[[str], Any]] = {
    pl.Date: date.fromisoformat,
    pl.Datetime: datetime.fromisoformat,
    pl.Time: time.fromisoformat,
    pl.Decimal: Decimal,
    pl.Duration: lambda text: timedelta(microseconds=int(text)),
}

Value = TypeVar("Value")


def written(summary: Summary) -> str:
    """Return what may be saved, with a line for each column so that two files can be compared."""
    summary = summary.withheld()
    head: dict[str, Any] = {
        "format": FORMAT,
        "format_version": summary.format_version,
        "rows": summary.rows + summary.restated_rows,
        **({"pooled_rows": summary.rows} if summary.restated_rows else {}),
        "target": summary.target,
        "segments": summary.segments,
        "group": summary.group,
        "tie": summary.tie,
        "mean_weight": summary.mean_weight,
    }
    relations, history = summary.relations, summary.history
    lists: dict[str, list[Any]] = {
        "columns": [_column_entry(column, summary) for column in summary.columns.values()],
        "outlines": [{"name": name, **vars(each)} for name, each in summary.outlines.items()],
        "crossings": [
            {"columns": names, "counts": _crossing_entry(summary, *names)}
            for names in summary.crossings
            if summary.target not in names
        ],
        "pairs": [
            [key.topic, *key.columns, *overall, *within]
            for key, (overall, within) in relations.pairs.items()
        ],
        "class_means": [
            [*_statistic_entry(key, summary), *vars(moments).values()]
            for key, moments in relations.class_means.items()
        ],
    }
    if history is not None and history.clock is not None:
        head["history"] = {
            **asdict(history.clock),
            "is_delivered": history.is_delivered,
            "starts": _figures_entry(history.starts),
            "rows": _figures_entry(history.rows),
            "marks": history.marks,
        }
        if summary.format_version > 2:
            head["history"] |= {
                "marked": history.marked,
                "leads": sorted(history.leads.items()),
                "earliest": history.earliest
                if history.earliest < history.starts.min(initial=math.inf)
                else None,
            }
        lists["series"] = _series_entries(history, summary)
    elif summary.totals is not None:
        lists["totals"] = _series_entries(summary.totals, summary)
    texts = {key: ",\n".join(map(_compact, lines)) for key, lines in lists.items()}
    return (
        _compact(head)[:-1] + "".join(f',"{k}":[\n{text}\n]' for k, text in texts.items()) + "}\n"
    )


def parsed(text: str | bytes) -> Summary:
    return loaded(text, "profile", FORMAT_VERSION, _summary)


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
            **({"is_blurred": True} if numbers.is_blurred else {}),
            **{key: [as_written(each) for each in array.tolist()] for key, array in curve.items()},
        }
    if (levels := column.levels) is not None:
        counts = [[_spelled(level, dtype), count] for level, count in levels.counts.items()]
        entry["levels"] = {**vars(levels), "counts": counts}
        if buckets := entry["levels"].pop("buckets"):
            entry["levels"]["buckets"] = [as_written(round(each, 4)) for each in buckets]
    if column.is_declared:
        entry["is_declared"] = True
    if (column.name, summary.target) in summary.crossings:
        entry["classes"] = _crossing_entry(summary, column.name, str(summary.target))
    parts = {
        "clustering": column.clustering if summary.group or column.clustering.by_level else None,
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


def _crossing_entry(summary: Summary, first: str, second: str) -> list[list[Any]]:
    dtypes = [summary.columns[name].dtype for name in (first, second)]
    counts = summary.crossings[first, second].counts
    return [[*map(_spelled, levels, dtypes), count] for levels, count in counts.items()]


def _series_entries(history: History, summary: Summary) -> list[list[Any]]:
    """Write each series as a list, or from version 3 on as one figure if it never changes."""
    entries = []
    for key, figures in history.series.items():
        listed = _figures_entry(figures if key.is_amount else np.rint(figures * PARTS))
        is_constant = summary.format_version > 2 and len(set(listed)) == 1
        entries.append([*_statistic_entry(key, summary), listed[0] if is_constant else listed])
    return entries


def _statistic_entry(key: Statistic, summary: Summary) -> list[Any]:
    name = [key.column, *key.path] if key.path else key.column
    return [key.topic, name, _with_levels(key, summary, _spelled).detail]


def _with_levels(
    key: Statistic, summary: Summary, convert: Callable[[Any, pl.DataType], Any]
) -> Statistic:
    """Convert the label and the level that a statistic may name."""
    if not isinstance(key, Level | ClassMean):
        return key
    dtype = summary.columns[str(key.column)].dtype
    if isinstance(key, Level):
        return replace(key, detail=convert(key.detail, dtype))
    label, level = key.detail
    label = convert(label, summary.columns[str(summary.target)].dtype)
    return replace(key, detail=(label, None if level is None else convert(level, dtype)))


def _figures_entry(figures: Floats) -> list[float | None]:
    return [None if math.isnan(each) else as_written(each) for each in figures.tolist()]


def _spelled(level: Any, dtype: pl.DataType) -> Any:
    """Convert a level to a form that JSON can hold. `_level` reads it back, given the dtype."""
    if dtype.is_float():
        return float(level) + 0.0 if math.isfinite(level) else str(level)
    if dtype.is_integer():
        return int(level) if abs(level) < _MOST_ROWS else str(int(level))
    if isinstance(level, timedelta):
        return str(level // timedelta(microseconds=1))
    return level if isinstance(level, bool) else str(level)


def _level(spelled: Any, dtype: pl.DataType) -> Any:
    if dtype.is_float():
        return float(spelled) if spelled in ("inf", "-inf") else _number(spelled, -math.inf)
    if dtype.is_integer() and type(spelled) is str and abs(int(spelled)) >= _MOST_ROWS:
        return int(spelled)
    if dtype.is_integer() or dtype == pl.Boolean:
        return _typed(spelled, int if dtype.is_integer() else bool)
    text = _typed(spelled, str)
    return text if dtype in TEXT else _PARSERS[dtype.base_type()](text)


def _summary(content: dict[str, Any]) -> Summary:
    all_rows = _count(_typed(content["rows"], int))
    rows = _count(_typed(content.get("pooled_rows", all_rows), int))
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
    pairs = {
        (name, target): _crossing(entries[name]["classes"], columns[name], columns[target])
        for name in segments
        if target is not None
    }
    if content["format_version"] == 1:  # It knew no weights, withheld less, and is never written.
        return Summary(int(rows), columns, target, segments, pairs, group, format_version=2)
    mean = (
        None if content["mean_weight"] is None else _number(content["mean_weight"], 1e-300, LARGEST)
    )
    for entry in content["crossings"]:
        a, b = entry["columns"]
        pairs[a, b] = _crossing(entry["counts"], columns[a], columns[b])
    summary = Summary(int(rows), columns, target, segments, pairs, group, mean, is_withheld=True)
    return replace(
        summary,
        outlines={_typed(each["name"], str): _outline(each) for each in content["outlines"]},
        tie=content["tie"] and _typed(content["tie"], str),
        relations=_relations(content, summary),
        history=_history(content, summary) if "history" in content else None,
        format_version=content["format_version"],
        totals=_totals(content["totals"], summary) if "totals" in content else None,
        restated_rows=int(all_rows - rows),
    )


def _crossing(entries: Any, first: Column, second: Column) -> FrequentItems:
    counts = {(_level(a, first.dtype), _level(b, second.dtype)): _count(n) for a, b, n in entries}
    return FrequentItems(commonest_first(counts))


def _outline(entry: dict[str, Any]) -> ColumnSchema:
    shares = (entry[key] and _number(entry[key], 0, 1 + 1e-9) for key in ("nulls", "repeats"))
    return ColumnSchema(
        _typed(entry["dtype"], str), *(each if each is None else float(each) for each in shares)
    )


def _statistic(topic: Any, name: Any, detail: Any, summary: Summary) -> Any:
    _require(topic in KINDS, "a statistic is unknown")
    kind = KINDS[topic]
    if kind in (RepeatedRows, Twins):
        return kind()
    column, *path = (_typed(each, str) for each in (name if type(name) is list else [name]))
    if issubclass(kind, Pair):
        _require({column, detail} <= summary.columns.keys(), "a pair names an unknown column")
    elif kind in (Quantile, HashBucket):
        _require(
            detail in (QUANTILES if kind is Quantile else range(BUCKETS)), "a detail is unknown"
        )
    return _with_levels(kind(column, detail, tuple(path)), summary, _level)


def _relations(content: dict[str, Any], summary: Summary) -> Relations:
    pairs, means = {}, {}
    for topic, name, detail, overall, rows, within, class_rows in content["pairs"]:
        _require(issubclass(KINDS[topic], Pair), "a pair is of an unknown kind")
        pairs[_statistic(topic, name, detail, summary)] = (
            Strength(_number(overall, -2, 2), float(_count(rows))),
            Strength(_number(within, -2, 2), float(_count(class_rows))),
        )
    for topic, name, detail, count, mean, variance in content["class_means"]:
        _require(topic == "class_mean", "a class's statistic is unknown")
        means[_statistic(topic, name, detail, summary)] = Moments(
            float(_count(count)), _number(mean, -LARGEST, LARGEST), _number(variance, 0, LARGEST)
        )
    return Relations(pairs, means)


def _history(content: dict[str, Any], summary: Summary) -> History:
    entry = content["history"]
    every, zone = entry["every"], entry["zone"] and _typed(entry["zone"], str)
    every = every if type(every) is str else _number(every, 1e-300, LARGEST)
    clock = Clock(_typed(entry["time"], str), every, zone)
    _require(clock.is_sound, "its periods have no known length or time zone")
    starts = np.array([_number(each, -LARGEST, LARGEST) for each in entry["starts"]])
    rows = np.array([_number(each, 1, _MOST_ROWS) for each in entry["rows"]])
    marks = tuple(tuple(_typed(mark, int) for mark in each) for each in entry["marks"])
    series = _series(content["series"], summary, len(starts))
    lengths = {len(marks), *(len(each) for each in (starts, rows, *series.values()))}
    _require(len(lengths) == 1, "its history is incomplete")
    _require(bool((np.diff(starts) > 0).all()), "its periods are out of order")
    earliest = starts.min(initial=math.inf) if entry.get("earliest") is None else entry["earliest"]
    return History(
        clock,
        starts,
        rows,
        series,
        marks,
        tuple(_typed(name, str) for name in entry.get("marked", ())),
        {
            _number(at, -LARGEST, LARGEST): _number(x, 0, LARGEST)
            for at, x in entry.get("leads", ())
        },
        _number(float(earliest), -LARGEST),
        _typed(entry["is_delivered"], bool),
    )


def _totals(entries: Any, summary: Summary) -> History:
    series = _series(entries, summary, 1)
    _require(all(len(each) == 1 for each in series.values()), "its totals are incomplete")
    return History(None, np.zeros(1), np.array([float(summary.rows)]), series, ((),))


def _series(entries: Any, summary: Summary, periods: int) -> dict[Statistic, Floats]:
    series = {}
    for topic, name, detail, figures in entries:
        key = _statistic(topic, name, detail, summary)
        most = LARGEST if key.is_amount else 2 * PARTS
        listed = figures if type(figures) is list else [figures]
        found = np.array([math.nan if x is None else _number(x, -most, most) for x in listed])
        found = found if listed is figures else found.repeat(periods)
        series[key] = found if key.is_amount else found / PARTS
    return series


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
        is_declared=_typed(entry.get("is_declared", False), bool),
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
    if (dtype := dtype_named(_typed(name, str))) is None:
        raise ValueError(f"the dtype {name!r} is unknown")
    return dtype


def _numbers(entry: dict[str, Any]) -> QuantileSketch:
    knots = np.array([_number(value, -LARGEST, LARGEST) for value in entry["values"]])
    equal, between = (np.array([*map(_count, entry[key])], float) for key in ("equal", "between"))
    _require(len(knots) == len(equal) == len(between) + 1, "its quantiles are incomplete")
    _require(bool((np.diff(knots) > 0).all()), "its quantiles are out of order")
    mean = _number(entry["mean"], -LARGEST_AVERAGED, LARGEST_AVERAGED)
    moments = Moments(_count(entry["count"]), mean, _number(entry["variance"], 0, LARGEST))
    whole, repeats = (_typed(entry[key], bool) for key in ("whole", "repeats"))
    is_blurred = _typed(entry.get("is_blurred", False), bool)
    return QuantileSketch(knots, equal, between, moments, whole, repeats, is_blurred)


def _levels(entry: dict[str, Any], dtype: pl.DataType) -> FrequentItems:
    counts = {_level(level, dtype): _count(count) for level, count in entry["counts"]}
    rest, slack, levels, maybe_listed = (
        _count(entry[key]) for key in ("rest", "slack", "pooled_levels", "maybe_listed")
    )
    buckets = tuple(map(_count, entry.get("buckets", ())))
    _require(len(buckets) in (0, BUCKETS), "its hash buckets are incomplete")
    return FrequentItems(
        commonest_first(counts), rest, slack, _typed(levels, int), maybe_listed, buckets
    )


def _clustering(entry: dict[str, Any], dtype: pl.DataType) -> Clustering:
    size = _number(entry["group_size"], 1, _MOST_ROWS)
    return Clustering(
        size,
        _number(entry["correlation"], 0, 1),
        _by_level(entry, dtype, 1),
        _typed(entry.get("are_people", True), bool),
    )


def _weighing(entry: dict[str, Any], dtype: pl.DataType) -> SquaredWeights:
    squares, heaviest = (_number(entry[key], 0, LARGEST) for key in ("squares", "heaviest"))
    return SquaredWeights(squares, _by_level(entry, dtype, LARGEST), heaviest)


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
