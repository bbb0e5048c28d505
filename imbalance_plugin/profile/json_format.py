"""Write a profile as JSON, and read it back without trusting the file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import TEXT, dtype_name
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.privacy import BUCKETS
from imbalance_plugin.profile import json_layout as layout
from imbalance_plugin.profile.column import Clustering, Column, Weighing
from imbalance_plugin.profile.history import (
    AMOUNTS,
    PAIRS,
    PARTS,
    QUANTILES,
    TOPICS,
    History,
    Statistic,
)
from imbalance_plugin.profile.json_input import loaded
from imbalance_plugin.profile.levels import Levels, commonest_first
from imbalance_plugin.profile.numbers import Moments, Numbers, as_written
from imbalance_plugin.profile.relations import Relations, Strength
from imbalance_plugin.profile.summary import FORMAT_VERSION, Outline, Summary

FORMAT = "imbalance-plugin profile"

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


def written(summary: Summary) -> str:
    """Return what may be saved, with a line for each column so that two files can be compared."""
    summary = summary.withheld()
    head: dict[str, Any] = {
        "format": FORMAT,
        "format_version": summary.format_version,
        "rows": summary.rows,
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
        "pairs": [[*key, *overall, *within] for key, (overall, within) in relations.pairs.items()],
        "class_means": [
            [*_statistic_entry(key, summary), *vars(moments).values()]
            for key, moments in relations.class_means.items()
        ],
    }
    if history is not None:
        head["history"] = {
            **vars(history.clock),
            "is_delivered": history.is_delivered,
            "starts": _figures_entry(history.starts),
            "rows": _figures_entry(history.rows),
            "marks": history.marks,
        }
        lists["series"] = [
            [
                *_statistic_entry(key, summary),
                _figures_entry(figures if key.topic in AMOUNTS else np.rint(figures * PARTS)),
            ]
            for key, figures in history.series.items()
        ]
    texts = {key: ",\n".join(map(_compact, lines)) for key, lines in lists.items()}
    return (
        _compact(head)[:-1] + "".join(f',"{k}":[\n{text}\n]' for k, text in texts.items()) + "}\n"
    )


def parsed(text: str | bytes) -> Summary:
    return loaded(text, "profile", FORMAT_VERSION, layout.Profile, _summary)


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


def _statistic_entry(key: Statistic, summary: Summary) -> Statistic:
    return _with_levels(key, summary, _spelled)


def _with_levels(
    key: Statistic, summary: Summary, convert: Callable[[Any, pl.DataType], Any]
) -> Statistic:
    """Convert the label and the level that a statistic may name."""
    if key.topic not in ("level", "class_mean"):
        return key
    dtype = summary.columns[key.column].dtype
    if key.topic == "level":
        return key._replace(detail=convert(key.detail, dtype))
    label, level = key.detail
    label = convert(label, summary.columns[str(summary.target)].dtype)
    return key._replace(detail=(label, None if level is None else convert(level, dtype)))


def _figures_entry(figures: Floats) -> list[float | None]:
    return [None if math.isnan(each) else as_written(each) for each in figures.tolist()]


def _spelled(level: Any, dtype: pl.DataType) -> Any:
    """Give a level in a form that JSON can hold. `_level` reads it back, given the dtype."""
    if dtype.is_float():
        return float(level) + 0.0 if math.isfinite(level) else str(level)
    if dtype.is_integer():
        return int(level) if abs(level) < layout.MOST_ROWS else str(int(level))
    if isinstance(level, timedelta):
        return str(level // timedelta(microseconds=1))
    return level if isinstance(level, bool) else str(level)


def _level(spelled: Any, dtype: pl.DataType) -> Any:
    if dtype.is_float():
        return float(spelled) if spelled in ("inf", "-inf") else msgspec.convert(spelled, float)
    if dtype.is_integer() and type(spelled) is str and abs(int(spelled)) >= layout.MOST_ROWS:
        return int(spelled)
    if dtype.is_integer() or dtype == pl.Boolean:
        return msgspec.convert(spelled, int if dtype.is_integer() else bool)
    text = msgspec.convert(spelled, str)
    return text if dtype in TEXT else _PARSERS[dtype.base_type()](text)


def _summary(content: layout.Profile) -> Summary:
    target, segments = content.target, content.segments
    columns = {entry.name: _column(entry, content.rows) for entry in content.columns}
    _require(len(columns) == len(content.columns), "a column occurs twice")
    for name in segments if target is None else (target, *segments):
        _require(columns[name].levels is not None, f"column {name!r} has no levels")
    crossed = {each.columns: each.counts for each in content.crossings}
    if target is not None:
        classes = {each.name: each.classes for each in content.columns if each.classes is not None}
        crossed = {(name, target): classes[name] for name in segments} | crossed
    summary = Summary(
        content.rows,
        columns,
        target,
        segments,
        {(a, b): _crossing(counts, columns[a], columns[b]) for (a, b), counts in crossed.items()},
        content.group,
        content.mean_weight,
        is_withheld=content.format_version > 1,  # Version 1 held values of single rows.
        outlines={x.name: Outline(x.dtype, x.nulls, x.repeats) for x in content.outlines},
        tie=content.tie,
        format_version=max(content.format_version, 2),  # Version 1 is read, and never written.
    )
    return replace(
        summary, relations=_relations(content, summary), history=_history(content, summary)
    )


def _crossing(entries: layout.Crossing, first: Column, second: Column) -> Levels:
    counts = {(_level(a, first.dtype), _level(b, second.dtype)): n for a, b, n in entries}
    return Levels(commonest_first(counts))


def _statistic(topic: str, name: str, detail: Any, summary: Summary) -> Statistic:
    _require(topic in TOPICS, "a statistic is unknown")
    if topic in PAIRS:
        _require({name, detail} <= summary.columns.keys(), "a pair names an unknown column")
    elif topic not in ("level", "class_mean"):
        details = {"quantile": QUANTILES, "bucket": range(BUCKETS)}.get(topic, [None])
        _require(detail in details, "a statistic is unknown")
    return _with_levels(Statistic(topic, name, detail), summary, _level)


def _relations(content: layout.Profile, summary: Summary) -> Relations:
    pairs, means = {}, {}
    for topic, name, other, overall, rows, within, class_rows in content.pairs:
        _require(topic in PAIRS, "a pair is of an unknown kind")
        strengths = Strength(overall, float(rows)), Strength(within, float(class_rows))
        pairs[_statistic(topic, name, other, summary)] = strengths
    for topic, name, detail, count, mean, variance in content.class_means:
        _require(topic == "class_mean", "a class's statistic is unknown")
        means[_statistic(topic, name, detail, summary)] = Moments(float(count), mean, variance)
    return Relations(pairs, means)


def _history(content: layout.Profile, summary: Summary) -> History | None:
    if (entry := content.history) is None:
        return None
    clock = Clock(entry.time, entry.every, entry.zone)
    _require(clock.is_sound, "its periods have no known length or time zone")
    _require(content.series is not None, "its history is incomplete")
    series = {}
    for topic, name, detail, figures in content.series or ():
        found = np.array(figures, float) / (1 if topic in AMOUNTS else PARTS)
        _require(topic in AMOUNTS or not (np.abs(found) > 2).any(), "a share is out of range")
        series[_statistic(topic, name, detail, summary)] = found
    starts, rows = np.array(entry.starts), np.array(entry.rows)
    lengths = {len(entry.marks), *map(len, [starts, rows, *series.values()])}
    _require(len(lengths) == 1, "its history is incomplete")
    _require(bool((np.diff(starts) > 0).all()), "its periods are out of order")
    return History(clock, starts, rows, series, entry.marks, entry.is_delivered)


def _column(entry: layout.Column, rows: float) -> Column:
    name, dtype, kind = entry.name, _dtype(entry.dtype), entry.kind
    _require(kind != "category" or entry.levels is not None, f"column {name!r} has no levels")
    column = Column(
        name,
        dtype,
        kind,
        rows,
        entry.nulls,
        _numbers(entry.numbers) if entry.numbers else None,
        _levels(entry.levels, dtype) if entry.levels and kind == "category" else None,
        Clustering(**_by_level(entry.clustering, dtype)) if entry.clustering else Clustering(),
        Weighing(**_by_level(entry.weighing, dtype)) if entry.weighing else None,
        is_declared=entry.is_declared,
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


def dtype_named(name: str) -> pl.DataType | None:
    """Return the dtype of this name, unless it is one that no feature can have."""
    with suppress(ValueError, KeyError):
        return _dtype(name)
    return None


def _dtype(name: str) -> pl.DataType:
    if array := re.fullmatch(r"Array\((Float\d\d), (\d{1,9})\)", name):
        return pl.Array(_DTYPES[array[1]], int(array[2]))
    _require(name in _DTYPES, f"the dtype {name!r} is unknown")
    return _DTYPES[name]


def _numbers(entry: layout.Numbers) -> Numbers:
    knots, equal, between = (np.array(x, float) for x in (entry.values, entry.equal, entry.between))
    _require(len(knots) == len(equal) == len(between) + 1, "its quantiles are incomplete")
    _require(bool((np.diff(knots) > 0).all()), "its quantiles are out of order")
    moments = Moments(entry.count, entry.mean, entry.variance)
    return Numbers(knots, equal, between, moments, entry.whole, entry.repeats, entry.is_blurred)


def _levels(entry: layout.Levels, dtype: pl.DataType) -> Levels:
    counts = commonest_first({_level(level, dtype): count for level, count in entry.counts})
    return replace(Levels(**msgspec.structs.asdict(entry)), counts=counts)


def _by_level(entry: layout.Clustering | layout.Weighing, dtype: pl.DataType) -> dict[str, Any]:
    """Return the fields of an entry that has a figure for each level, and one for null."""
    figures = {x if x is None else _level(x, dtype): figure for x, figure in entry.by_level}
    return msgspec.structs.asdict(entry) | {"by_level": figures}


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
