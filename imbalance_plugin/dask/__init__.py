"""Describe, profile, check, split, resample, sample and mix Parquet files on a Dask cluster.

Dask schedules and retries the tasks. Each task runs Polars on a range of rows in one file, with the
same code as on a single machine. The files must be on an object store, or at the same paths for the
client and every worker.
"""

try:
    import distributed  # noqa: F401
    import obstore  # noqa: F401
except ImportError as error:
    raise ImportError(
        "imbalance_plugin.dask needs Dask and obstore: install the extra 'dask'."
    ) from error

from imbalance_plugin.dask._describe import check, distribution, profile
from imbalance_plugin.dask._resample import resample
from imbalance_plugin.dask._sampling import mix, sample
from imbalance_plugin.dask._split import split

__all__ = ["check", "distribution", "mix", "profile", "resample", "sample", "split"]
