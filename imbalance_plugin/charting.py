"""What all charts share. Each subject draws its own, in its `charts.py`."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import polars as pl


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
    return altair().Data(values=table.to_dicts())
