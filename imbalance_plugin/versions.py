"""The package's version, and `show_versions`, which prints those of its dependencies too."""

from __future__ import annotations

import importlib.metadata
import platform

import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import polars_api
from imbalance_plugin.neighbors import kernels

__version__ = "0.4.0"

_REQUIRED = ["polars", "numpy", "scikit-learn", "scipy", "pyarrow", "pluggy", "threadpoolctl"]
_OPTIONAL = ["altair", "dask", "pandas", "imbalanced-learn"]


def show_versions() -> None:
    """Print the versions and settings that a bug report needs.

    Examples
    --------
    >>> imb.show_versions()
    imbalance-plugin: ...
    polars: ...
    """
    facts = {
        "imbalance-plugin": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "threads": pl.thread_pool_size(),
        "lazy steps": "streamed" if polars_api.CAN_STREAM else "held in memory",
        "search kernel": _kernel(),
        **{package: _version(package) for package in [*_REQUIRED, *_OPTIONAL]},
    }
    for name, value in facts.items():
        print(f"{name + ':':<18}{value}")


def _kernel() -> str:
    try:
        return f"{kernels.current_kernel()} (available: {', '.join(kernels.available_kernels())})"
    except ImbalanceError as error:
        return str(error)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
