"""Describe, profile, check, split, resample, sample and mix Parquet files on a Dask cluster.

Dask schedules, retries and moves data. Polars does the work inside each piece of a file, with the
code that runs on one machine. The files are on an object store, or at the same paths for the
client and every worker.
"""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError("imbalance_plugin.dask needs Dask: install the extra 'dask'.") from error

from imbalance_plugin.dask._describe import check, distribution, profile
from imbalance_plugin.dask._resample import resample
from imbalance_plugin.dask._sampling import mix, sample
from imbalance_plugin.dask._split import split

__all__ = ["check", "distribution", "mix", "profile", "resample", "sample", "split"]
