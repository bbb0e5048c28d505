"""The types in a report's JSON: all that printing and the page rely on.

A layout is a type, a tuple of allowed types or values, a list of the layout of each item, or a dict
of the layout of each key. The key ``str`` stands for any key. One that ends in ``?`` may be absent,
as in the files of older releases. Keys that a later release adds are passed over.
"""

from __future__ import annotations

from types import NoneType
from typing import Any

from imbalance_plugin.plugin_api.check import SEVERITIES

_NUMBER, _TEXT = (int, float), (str, NoneType)
_LABEL = (bool, int, float, str, NoneType)
_POINT = {"period?": str, "value": _NUMBER, "text": str}
_RATE = {"value": _LABEL, "rows": int, "count": _NUMBER, "interval": [_NUMBER]}
_BAR = {"name": str, "share": _NUMBER, "reference_share": _NUMBER}
_FINDING = {
    **dict.fromkeys(["code", "message", "remedy"], str),
    **dict.fromkeys(["column", "repeats?", "slice?"], _TEXT),
    "severity": SEVERITIES,
    "evidence": dict,
    "p_value": (*_NUMBER, NoneType),
    "bias": bool,
}
_RATES = {
    "kind": ("segment", "period"),
    "column": str,
    "label": _LABEL,
    "overall": _NUMBER,
    "levels_left_out": int,
    "levels": [_RATE],
}
CLASS_SLICE = {
    **dict.fromkeys(["rate", "overall_rate"], _NUMBER),
    "label": _LABEL,
    "columns": [str],
    "slice_rows": int,
    "rate_interval": [_NUMBER],
}
"""The evidence of a ``class_slice``, which the page draws."""
_HISTORY = {"code": str, "column": _TEXT, "title": str, "tonight": _POINT}
REPORT = {
    "target": _TEXT,
    "rows": int,
    "classes": [{"label": _LABEL, "count": int, "weighted_share?": _NUMBER}],
    "findings": [_FINDING],
    "sampling_bias": ("differs", "consistent", "undetermined"),
    "skipped": {str: str},
    "notes": {str: [str]},
    "rates?": [_RATES],
    "shifts?": [{"column": str, "distance": _NUMBER, "bars": [_BAR]}],
    "histories?": [{**_HISTORY, "periods": [_POINT], "usual": [_POINT]}],
    "version?": _TEXT,
    "options?": (dict, NoneType),
}


def require_layout(value: Any, layout: Any, place: str) -> None:
    """Raise a TypeError that names the first place where a value does not fit the layout."""
    allowed = (type(layout),) if isinstance(layout, list | dict) else layout
    allowed = allowed if isinstance(allowed, tuple) else (allowed,)
    if type(value) not in allowed and value not in allowed:
        raise TypeError(f"{place} cannot be {value!r:.40}")
    if isinstance(layout, list):
        for at, item in enumerate(value):
            require_layout(item, layout[0], f"{place}[{at}]")
    elif isinstance(layout, dict):
        for key, inner in layout.items():
            for name in value if key is str else [key.removesuffix("?")]:
                if name in value or name == key:
                    require_layout(value[name], inner, f"{place}.{name}")
