"""Validate the arguments of ``audit`` and ``check`` against the schema, without reading rows."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from numbers import Real
from typing import Any, TypedDict, Unpack

import polars as pl

from imbalance_plugin.audit.floors import floors_by_check
from imbalance_plugin.errors import Caller, ImbalanceError, quoted
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import Names, grouping
from imbalance_plugin.frames.features import FeatureChoice, Features, Kinds, is_measurable
from imbalance_plugin.frames.periods import validate_time
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.options import fixed_seed, known_shares, number, one_of, whole_number
from imbalance_plugin.plugins import registry
from imbalance_plugin.plugins.subject import AuditOptions


class Arguments(TypedDict, total=False):
    """The options of ``audit``. `compare` and Dask leave out those that they do not offer."""

    features: Features | None
    kinds: Kinds | None
    segments: Names | None
    time: str | None
    every: str | timedelta | float | None
    group: Names | None
    classes: Iterable[Any] | None
    expected: Mapping[Any, float] | None
    reference: Any
    test: Any
    max_ratio: float | None
    min_count: int | None
    floors: Mapping[str, float] | None
    ignore: Names
    seed: int | None


@dataclass(frozen=True)
class Request:
    """The options, which of them the caller ``named``, and each check and its floors by code."""

    options: AuditOptions
    named: frozenset[str]
    checks: Mapping[str, Callable[..., Any]]
    floors: Mapping[str, Mapping[str, float]]
    ignore: frozenset[str]
    caller: Caller

    @classmethod
    def of(cls, schema: pl.Schema, target: str, **given: Unpack[Arguments]) -> Request:
        target = labels.label_column(schema, target)
        features, time, every = given.get("features"), given.get("time"), given.get("every")
        classes, expected = given.get("classes"), given.get("expected")
        max_ratio, min_count = given.get("max_ratio"), given.get("min_count")
        validate_time(schema, time, every, target)
        groups = grouping(schema, "group", given.get("group"), target)
        checks = registry.factories("check")
        floors = floors_by_check(checks, given.get("floors"))
        choice = FeatureChoice.checked(
            schema,
            target=target,
            features=features,
            kinds=given.get("kinds"),
            excluded=[*groups, *([time] if time else [])],
        )
        options = AuditOptions(
            target=target,
            features=tuple(name for name in choice.candidates if is_measurable(schema[name])),
            choice=choice,
            segments=_segments(schema, given.get("segments"), target),
            time=time,
            every=every,
            group=groups,
            classes=None if classes is None else _labels("classes", classes, schema, target),
            expected=None if expected is None else _shares(expected, schema, target),
            reference=_other_frame("reference", given.get("reference")),
            test=_other_frame("test", given.get("test")),
            max_ratio=None if max_ratio is None else number("max_ratio", max_ratio, least=1),
            min_count=None if min_count is None else whole_number("min_count", min_count),
            floors={},
            seed=fixed_seed(given.get("seed")),
        )
        _require_comparable(schema, options)
        named = {name for name, value in vars(options).items() if _is_given(value)}
        if features is None:
            named.discard("features")
        if "expected" in named or target in schema_of(options.reference):
            named.add("baseline")
        ignored = known_codes("ignore", given.get("ignore"), checks)
        return cls(options, frozenset(named), checks, floors, ignored, Caller.find())


def known_codes(option: str, codes: Names | None, known: Iterable[str]) -> frozenset[str]:
    if isinstance(codes, str) or not isinstance(codes, Iterable):
        codes = [] if codes is None else [codes]
    chosen = list(codes)
    for code in chosen:
        one_of(option, code, known)
    return frozenset(chosen)


def schema_of(frame: AnyFrame | None) -> pl.Schema:
    return pl.Schema() if frame is None else frame.collect_schema()


def comparable(ours: pl.DataType, theirs: pl.DataType) -> bool:
    """Tell whether equal values of two dtypes mean the same thing."""
    return pl.Null in (ours, theirs) or _kind(ours) == _kind(theirs)


def _kind(dtype: pl.DataType) -> object:
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number"
    return dtype if dtype.is_nested() else dtype.base_type()


def _is_given(value: object) -> bool:
    return value is not None and not (isinstance(value, tuple) and not value)


def _segments(schema: pl.Schema, segments: Names | None, target: str) -> tuple[str, ...]:
    chosen = grouping(schema, "segments", segments, target)
    for name in chosen:
        if not is_measurable(schema[name]) and schema[name] != pl.Null:
            raise ImbalanceError(
                f"segments: column {name!r} is {schema[name]}. Unpack it into plain columns."
            )
    return chosen


def _labels(option: str, given: object, schema: pl.Schema, target: str) -> tuple[Any, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ImbalanceError(f"{option} must be a list of labels; got {given!r}.")
    plain = [label.item() if hasattr(label, "item") else label for label in given]
    if not plain:
        raise ImbalanceError(f"{option} is empty. Name the classes, or leave it out.")
    dtype = schema[target]
    plain = [labels.from_text(label, dtype) for label in plain]
    kinds: dict[object, Any] = {"text": str, "number": Real, pl.Date: date}
    for label in plain:
        if label is None or not isinstance(label, kinds.get(_kind(dtype), object)):
            raise ImbalanceError(
                f"{option} names the label {quoted(label)} ({type(label).__name__}), but column "
                f"{target!r} is {dtype}. Give labels of the column's type."
            )
    return tuple(dict.fromkeys(plain))


def _shares(expected: object, schema: pl.Schema, target: str) -> dict[Any, float]:
    shares = labels.keys_from_text("expected", known_shares("expected", expected), schema[target])
    return dict(zip(_labels("expected", shares, schema, target), shares.values(), strict=True))


def _other_frame(option: str, frame: object) -> AnyFrame | None:
    if frame is None or isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    pyarrow = sys.modules.get("pyarrow")  # Whoever holds one of its tables has imported it.
    if pyarrow and isinstance(frame, pyarrow.Table | pyarrow.RecordBatch):
        return pl.DataFrame(frame)
    raise ImbalanceError(
        f"{option} must be a Polars frame or a PyArrow table; got {type(frame).__name__}. "
        "Convert it with pl.from_pandas, or read it with pl.scan_parquet."
    )


def _require_comparable(schema: pl.Schema, options: AuditOptions) -> None:
    for option, frame, keys in (
        ("reference", options.reference, [options.target, *options.segments]),
        ("test", options.test, options.group),
    ):
        theirs = schema_of(frame)
        if frame is not None and not set(theirs) & set(schema):
            raise ImbalanceError(f"{option} has no column in common with this frame.")
        for name in keys:
            if name in theirs and not comparable(schema[name], theirs[name]):
                raise ImbalanceError(
                    f"Column {name!r} is {schema[name]} here and {theirs[name]} in {option}, so "
                    "no value would match. Cast one to the other's type."
                )
    for name in options.group if options.test is not None else ():
        if name not in schema_of(options.test):
            raise ImbalanceError(f"test lacks the group column {name!r}. Keep it when you split.")
