"""Altair is optional, so every chart gets it from here."""

from __future__ import annotations

from types import ModuleType


def altair() -> ModuleType:
    """Import Altair, or say how to install it."""
    try:
        import altair
    except ModuleNotFoundError as error:
        if error.name != "altair":
            raise
        raise ModuleNotFoundError(
            "Charts need Altair, which is not installed. Install the plot extra of "
            "imbalance-plugin, or run: pip install altair",
            name="altair",
        ) from None
    return altair
