"""Gather the warnings of one run, so that a thousand groups do not give a thousand of them."""

from __future__ import annotations

from imbalance_plugin.errors import Caller

_MOST_OF_A_KIND = 10


class Notes:
    def __init__(self) -> None:
        self._messages: dict[str, dict[str, None]] = {}

    def add(self, code: str, message: str) -> None:
        self._messages.setdefault(code, {})[message] = None

    def warn(self, caller: Caller) -> None:
        for code, distinct in self._messages.items():
            messages = list(distinct)[:_MOST_OF_A_KIND]
            if unshown := len(distinct) - len(messages):
                messages[-1] += f" The same goes for {unshown:,} more."
            for message in messages:
                caller.warn(code, message)
