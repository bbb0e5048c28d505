"""Settings that apply to every search during one resample, and the warning about a slow search.

They are kept in a context variable, so that a strategy need not pass them along.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.errors import Caller, counted
from imbalance_plugin.neighbors.kernels import current_kernel
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.tiles import Found
from imbalance_plugin.threads import parallel_map

Method = Callable[[Points, Ints, Ints, int], Found]
Jobs = Sequence[tuple[Ints, Ints]]
Runner = Callable[[Method, Points, Jobs, int], list[Found]]
"""Applies a search method to each job, which is a pair of queries and candidates."""

# Rough times on one core. A pair of rows costs a term for each number, four for each category, and
# ten more. They decide only whether to warn.
_SECONDS_PER_TERM = {"avx512": 1.5e-11, "avx2": 1.5e-11, "portable": 6e-11, "numpy": 3e-11}
_SLOW_SECONDS = 90  # A judgement: a user would want to hear of a wait that rounds to two minutes.


def run_here(method: Method, points: Points, jobs: Jobs, k: int) -> list[Found]:
    return parallel_map(lambda job: method(points, *job, k), jobs, progress="Neighbors")


@dataclass(frozen=True)
class SearchSettings:
    """Whether to approximate, where jobs run (here or on Dask), and whose line to warn at."""

    approximate: bool = False
    run: Runner = run_here
    caller: Caller | None = None


_settings = contextvars.ContextVar("search_settings", default=SearchSettings())  # noqa: B039 (frozen)
current_settings = _settings.get


@contextmanager
def searching(**changes: Any) -> Iterator[None]:
    """Change some of the `SearchSettings` for the searches inside this block."""
    token = _settings.set(replace(_settings.get(), **changes))
    try:
        yield
    finally:
        _settings.reset(token)


def warn_if_slow(points: Points, queries: int, candidates: int) -> None:
    terms = points.numbers.shape[1] + 4 * points.categories.shape[1] + 10
    pair_seconds = terms * _SECONDS_PER_TERM[current_kernel()]
    seconds = queries * candidates * pair_seconds / pl.thread_pool_size()
    if seconds > _SLOW_SECONDS:
        (current_settings().caller or Caller.find()).warn(
            "slow_search",
            f"An exact search for the neighbors of {counted(queries)} among {candidates:,} takes "
            f"about {counted(round(seconds / 60), 'minute')} on one machine like this. Pass "
            "approximate=True to find about 98% of them, which is much faster on clustered data.",
        )
