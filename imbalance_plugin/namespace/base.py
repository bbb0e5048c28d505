from __future__ import annotations

from typing import Generic

import polars as pl

from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.lazy import Frame


class Methods(Generic[Frame]):
    def __init__(self, frame: Frame) -> None:
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
            raise ImbalanceError(
                f"Expected a Polars DataFrame or LazyFrame; got {type_name(frame)}. "
                "Convert it with pl.from_pandas, pl.from_arrow or pl.from_numpy."
            )
        self._frame: Frame = frame
