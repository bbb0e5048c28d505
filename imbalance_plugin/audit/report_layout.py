"""The types of a report's JSON, which msgspec checks as it reads.

They cover all that printing and the page rely on. Keys that a later release adds are passed over.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from imbalance_plugin.plugin_api.check import Finding

Verdict = Literal["differs", "consistent", "undetermined"]

_Label = bool | int | float | str | None
_Rows = Annotated[int, Meta(ge=0)]
_SomeRows = Annotated[int, Meta(ge=1)]
_NOT_EMPTY = Meta(min_length=1)
_PAIR = Meta(min_length=2, max_length=2)


class _Class(Struct):
    label: _Label
    count: _SomeRows


class _Rate(TypedDict):
    value: _Label
    rows: _SomeRows
    count: int | float
    interval: Annotated[list[float], _PAIR]


class _Rates(TypedDict):
    kind: Literal["segment", "period"]
    column: str
    label: _Label
    overall: float
    levels_left_out: _Rows
    levels: Annotated[list[_Rate], _NOT_EMPTY]


class _Bar(TypedDict):
    name: str
    share: float
    reference_share: float


class _Shift(TypedDict):
    column: str
    distance: float
    bars: Annotated[list[_Bar], _NOT_EMPTY]


class _Point(TypedDict):
    period: NotRequired[str]
    value: float
    text: str


class _History(TypedDict):
    code: str
    column: str | None
    title: str
    periods: Annotated[list[_Point], _NOT_EMPTY]
    tonight: _Point
    usual: Annotated[list[_Point], _PAIR]


class SavedReport(Struct):
    """The fields of a `Report`. Those with a default are missing from files of older releases."""

    target: str | None
    rows: _Rows
    classes: list[_Class]
    findings: tuple[Finding, ...]
    sampling_bias: Verdict
    skipped: dict[str, str]
    notes: dict[str, list[str]]
    rates: tuple[_Rates, ...] = ()
    shifts: tuple[_Shift, ...] = ()
    histories: tuple[_History, ...] = ()
    version: str | None = None
    options: dict[str, Any] | None = None
