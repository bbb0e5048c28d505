"""Helpers for all charts: import Altair on demand, and pass users' text to it safely."""

from __future__ import annotations

import re
from types import ModuleType
from typing import Any

import polars as pl

_MARKUP = re.compile("<(?=/|!--)")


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


def chart_data(table: pl.DataFrame) -> Any:
    """Give Altair a table's rows, with their text made `inert`."""
    rows = [
        {name: inert(value) if isinstance(value, str) else value for name, value in row.items()}
        for row in table.iter_rows(named=True)
    ]
    return altair().Data(values=rows)


def inert(text: str) -> str:
    """Keep a user's text from closing the script tag in which Altair writes a chart, unescaped.

    An invisible word joiner goes after the ``<``, so the text looks the same.
    """
    return _MARKUP.sub("<\u2060", text)
