"""Take the second frame of a call, such as ``reference=``, ``test=`` or ``fit_on=``."""

from __future__ import annotations

import os
import sys

import polars as pl

from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.lazy import AnyFrame


def other_frame(option: str, frame: object, *, or_profile: bool = False) -> AnyFrame:
    """Return an option as a Polars frame, or raise. ``or_profile`` only words the error."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    pyarrow = sys.modules.get("pyarrow")  # Whoever holds one of its tables has imported it.
    if pyarrow and isinstance(frame, pyarrow.Table | pyarrow.RecordBatch):
        return pl.DataFrame(frame)
    if or_profile and isinstance(frame, str | os.PathLike) and str(frame).endswith(".json"):
        hint = "Load a saved profile with imb.Profile.from_json."
    else:
        hint = "Convert it with pl.from_pandas, or read it with pl.scan_parquet."
    takes = f"{'a Profile, ' * or_profile}a Polars frame or a PyArrow table"
    raise ImbalanceError(f"{option}= must be {takes}; got {type_name(frame)}. {hint}")
