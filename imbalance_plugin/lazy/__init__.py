"""Run Python code as a step of a lazy query. Only this package uses Polars' unstable APIs.

A step has two halves. Its *plan* is a function that runs while Polars plans the query (see
`deferred`). It may read the input, warn and raise, all before a sink has opened its file, and it
returns a LazyFrame. If the step only filters rows or adds a column, that is an expression over the
user's own query, so that Polars can push filters down. New rows come from a *stream*, which yields
batches while the query runs (see `streamed`).

The package also finds the files that a query reads (`scans_of`) and writes (`sink_paths`), so that
a step can protect an input that the query overwrites.

On a Polars that lacks one of the unstable APIs, a step collects its input, and holds its whole
result in memory.
"""

from imbalance_plugin.lazy.detaching import detached, detached_batches, survives_ipc
from imbalance_plugin.lazy.polars_api import (
    AnyFrame,
    Frame,
    by_dtype,
    computed,
    is_row_wise,
    numbered,
    to_bytes,
    write_exactly,
)
from imbalance_plugin.lazy.scans import Scan, scans_of
from imbalance_plugin.lazy.steps import (
    _named_step,  # noqa: F401 (pickles of 0.3.0 look for it here)
    after_the_rows,
    by_position,
    deferred,
    guarded,
    masked,
    planned,
    sink_paths,
    step_name,
    unguarded,
)
from imbalance_plugin.lazy.streams import OUR_NAME, batches, concatenated, joined, streamed

__all__ = [
    "OUR_NAME",
    "AnyFrame",
    "Frame",
    "Scan",
    "after_the_rows",
    "batches",
    "by_dtype",
    "by_position",
    "computed",
    "concatenated",
    "deferred",
    "detached",
    "detached_batches",
    "guarded",
    "is_row_wise",
    "joined",
    "masked",
    "numbered",
    "planned",
    "scans_of",
    "sink_paths",
    "step_name",
    "streamed",
    "survives_ipc",
    "to_bytes",
    "unguarded",
    "write_exactly",
]
