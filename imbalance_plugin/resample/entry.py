"""Check the very frame that ``resample`` was called on, whose mark no later step can see."""

from __future__ import annotations

from typing import Any

from imbalance_plugin.columns.roles import grouping
from imbalance_plugin.errors import Caller
from imbalance_plugin.lazy import Frame
from imbalance_plugin.resample import run
from imbalance_plugin.resample.parts import refuse_marked_parts


def resample(frame: Frame, target: str, **options: Any) -> Frame:
    by: tuple[str, ...] = grouping(frame.collect_schema(), "by", options["by"], target)
    refuse_marked_parts(frame, (target, *by), Caller.find())
    return run.resample(frame, target, **options)
