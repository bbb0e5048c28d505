"""The types and ranges of a profile's JSON, which msgspec checks as it reads.

A field has a default if an older version lacks it, or if it does not apply to every profile.
"""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.privacy import BUCKETS
from imbalance_plugin.profile.numbers import LARGEST, LARGEST_AVERAGED

MOST_ROWS = 2**53  # JavaScript would round a larger number.

Whole = Annotated[int, Meta(ge=0, le=MOST_ROWS)]
Count = Whole | Annotated[float, Meta(ge=0, le=MOST_ROWS)]  # Weights make counts fractional.
Number = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
Size = Annotated[float, Meta(ge=0, le=LARGEST)]
Positive = Annotated[float, Meta(ge=1e-300, le=LARGEST)]
AtLeastOne = Annotated[float, Meta(ge=1, le=MOST_ROWS)]
Share = Annotated[float, Meta(ge=0, le=1 + 1e-9)]
Strength = Annotated[float, Meta(ge=-2, le=2)]
Level = bool | int | float | str
Detail = Level | tuple[Level, Level | None] | None
Crossing = list[tuple[Level, Level, Count]]


class Numbers(Struct):
    count: Count
    mean: Annotated[float, Meta(ge=-LARGEST_AVERAGED, le=LARGEST_AVERAGED)]
    variance: Size
    whole: bool
    repeats: bool
    values: list[Number]
    equal: list[Count]
    between: list[Count]
    is_blurred: bool = False


class Levels(Struct):
    counts: list[tuple[Level, Count]]
    rest: Count
    slack: Count
    pooled_levels: Whole
    maybe_listed: Count
    buckets: Annotated[tuple[Count, ...], Meta(min_length=BUCKETS, max_length=BUCKETS)] = ()


class Clustering(Struct):
    group_size: AtLeastOne
    correlation: Share
    by_level: list[tuple[Level | None, Share]]
    are_people: bool = True


class Weighing(Struct):
    squares: Size
    by_level: list[tuple[Level | None, Size]]
    heaviest: Size


class Column(Struct):
    name: str
    dtype: str
    kind: Kind
    nulls: Count
    numbers: Numbers | None = None
    levels: Levels | None = None
    classes: Crossing | None = None
    clustering: Clustering | None = None
    weighing: Weighing | None = None
    is_declared: bool = False


class Outline(Struct):
    name: str
    dtype: str
    nulls: Share | None
    repeats: Share | None


class SegmentCrossing(Struct):
    columns: tuple[str, str]
    counts: Crossing


class History(Struct):
    time: str
    every: str | Positive
    zone: str | None
    is_delivered: bool
    starts: list[Number]
    rows: list[AtLeastOne]
    marks: tuple[tuple[int, ...], ...]


class Profile(Struct):
    format_version: int
    rows: Whole
    target: str | None
    segments: tuple[str, ...]
    group: tuple[str, ...]
    columns: list[Column]
    tie: str | None = None
    mean_weight: Positive | None = None
    outlines: tuple[Outline, ...] = ()
    crossings: tuple[SegmentCrossing, ...] = ()
    pairs: tuple[tuple[str, str, str, Strength, Count, Strength, Count], ...] = ()
    class_means: tuple[tuple[str, str, Detail, Count, Number, Size], ...] = ()
    history: History | None = None
    series: tuple[tuple[str, str, Detail, list[Number | None]], ...] | None = None
