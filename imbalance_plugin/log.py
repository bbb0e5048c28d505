"""Log one record for each step that samples, splits or resamples: options, seed and counts."""

from __future__ import annotations

import logging
import reprlib
from collections.abc import Mapping
from typing import Any

_logger = logging.getLogger("imbalance_plugin")

_brief = reprlib.Repr()
_brief.maxdict = _brief.maxlist = _brief.maxtuple = 12
_brief.maxstring = _brief.maxother = 200


def is_logging() -> bool:
    """Return whether `log_step` leaves a record, so that a caller can skip preparing one."""
    return _logger.isEnabledFor(logging.INFO)


def log_step(
    method: str, options: Mapping[str, Any], seed: int | None, counts: Mapping[str, Any]
) -> None:
    """Leave one INFO record, which also has these four as attributes.

    Options that are not in use are left out. Pass no rows, and no values but labels.
    """
    if not is_logging():
        return
    used = {name: value for name, value in options.items() if _is_in_use(value)}
    call = _pairs(used if seed is None else {**used, "seed": seed})
    facts = {"method": method, "options": used, "seed": seed, "counts": dict(counts)}
    _logger.info("%s(%s): %s", method, call, _pairs(counts), extra=facts)


def _is_in_use(value: object) -> bool:
    is_empty = isinstance(value, tuple | list | dict) and not value
    return not (value is None or value is False or is_empty)


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_brief.repr(value)}" for name, value in values.items())
