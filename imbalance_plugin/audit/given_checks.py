"""The checks that an audit runs: the registered ones, and the objects given as ``checks=``."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.plugins.check import Check

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def given_checks(checks: object, registered: Mapping[str, Any]) -> dict[str, Check]:
    """Give each object its code: that of its registered class, or its class name in snake case."""
    several = isinstance(checks, Iterable) and not isinstance(checks, str)
    by_code: dict[str, Check] = {}
    for check in checks if several else [] if checks is None else [checks]:  # type: ignore[attr-defined]
        if not isinstance(check, Check):
            hint = f" Write {check.__name__}()." if isinstance(check, type) else ""
            raise ImbalanceError(
                f"checks= must be a list of imb.Check objects; got {check!r}.{hint}"
            )
        name = type(check).__name__
        own = [code for code, factory in registered.items() if factory is type(check)]
        code = own[0] if own else _WORD_START.sub("_", name).lower()
        if code in by_code or (not own and code in (*registered, "error", "warning")):
            raise ImbalanceError(
                f"checks: the code of {name} would be {code!r}, which is taken. Give this check "
                "a class with a name of its own."
            )
        by_code[code] = check
    return by_code
