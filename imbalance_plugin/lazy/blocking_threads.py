"""Keep nested queries from using up Polars' pool of blocking threads, which would deadlock it.

Polars runs each Python step on a thread of that pool, and a query inside the step needs another.
"""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from imbalance_plugin.errors import ImbalanceError

Result = TypeVar("Result")

_THREAD_LIMIT_VARIABLE = "POLARS_MAX_BLOCKING_THREAD_COUNT"

_polars_threads_held: set[object] = set()
_plans_asked_for: set[object] = set()
_plans_running: set[object] = set()


def on_polars_thread(wait: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that blocks one of Polars' threads while it runs a nested query.

    The nested query needs a thread from the same pool, so raise if none would be left.
    """
    token = object()
    _polars_threads_held.add(token)
    try:
        most = _thread_limit()
        if len(_polars_threads_held) >= most:
            raise ImbalanceError(
                f"Too many lazy imbalance steps are running at once: they would hold all {most:,} "
                "of Polars' blocking threads, and wait for ever. Pass fewer queries to each "
                f"pl.collect_all, use by= in one query, or raise {_THREAD_LIMIT_VARIABLE} before "
                "Python starts."
            )
        return wait(*arguments)
    finally:
        _polars_threads_held.discard(token)


def pending_plan(resolve: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap the function that makes a plan, so that `wait_for_room` counts it until it has run."""
    key = object()

    def counted(**options: Any) -> Result:
        _plans_running.add(key)
        try:
            return resolve(**options)
        finally:
            _plans_asked_for.discard(key)
            _plans_running.discard(key)

    _plans_asked_for.add(key)
    weakref.finalize(counted, _plans_asked_for.discard, key)  # Polars may never call it.
    return counted


def wait_for_room() -> None:
    """Wait until few enough plans are pending, so that Polars' thread pool cannot deadlock.

    Polars takes a blocking thread for each plan at once, even for one that only waits for its turn.
    If those fill the pool, the running plans can never read. Each may need several threads, so
    pending plans get an eighth of the pool.
    """
    while _plans_running and len(_plans_asked_for) >= _thread_limit() / 8:
        time.sleep(0.005)


def _thread_limit() -> int:
    return int(os.environ.get(_THREAD_LIMIT_VARIABLE, 512))  # Polars' default.
