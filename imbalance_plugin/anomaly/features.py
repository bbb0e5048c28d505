"""Choose the columns that a model learns from, and tell of those that it cannot use."""

from __future__ import annotations

from imbalance_plugin.errors import ImbalanceError, Warn, listed
from imbalance_plugin.frames.features import FeatureChoice, Kinds, is_category, is_identifier
from imbalance_plugin.frames.kinds import Readings, read_kinds
from imbalance_plugin.lazy import AnyFrame


def require_features(names: tuple[str, ...]) -> None:
    if not names:
        raise ImbalanceError(
            "There are no features to learn from: identifiers, dates and nested columns are left "
            "out by default. df.imbalance.features() says why; name columns in features=."
        )


def read_features(frame: AnyFrame, choice: FeatureChoice) -> Readings:
    """Read the kinds of the columns, or raise if none is a feature."""
    readings = read_kinds(frame, choice)
    require_features(readings.features)
    return readings


def warn_of_unused(
    choice: FeatureChoice, readings: Readings, kinds: Kinds | None, warn: Warn
) -> None:
    """Name the columns that only their dtype keeps out. Nobody expects an id to be a feature."""
    unused = [
        name
        for name in readings.of_kind("carried")
        if not (choice.schema[name].is_numeric() or is_category(choice.schema[name]))
        and not (is_identifier(name) or name in (kinds or {}))
    ]
    if choice.by_default and unused:
        warn(
            "columns_left_out",
            f"The detector leaves out {listed(unused)}: dates, times and nested columns are not "
            "features by default. Turn them into numbers to use them, or list the columns that "
            "you want in features=.",
        )
