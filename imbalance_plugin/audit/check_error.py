"""The error that stops a pipeline at a gate."""

from __future__ import annotations

from typing import Any

from imbalance_plugin.audit.report import Report
from imbalance_plugin.errors import ImbalanceError


class CheckError(ImbalanceError):
    """A table failed the gate that ``check`` set. ``report`` holds all that was found."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.report), vars(self)
