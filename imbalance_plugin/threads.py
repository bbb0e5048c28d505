"""Run NumPy work on as many threads as Polars uses."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")

_PROGRESS_DELAY_SECONDS = 2


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], *, progress: str | None = None
) -> list[Result]:
    """Apply a function to each item on a thread pool, and return the results in order.

    With ``progress``, a long run shows a bar of that title on a terminal or in a notebook.
    Ctrl-C drops the items that have not started.
    """
    if len(items) < 2:
        return [function(item) for item in items]
    with _blas.single_threaded():
        pool = ThreadPoolExecutor(pl.thread_pool_size())
        try:
            results = pool.map(function, items)
            return list(with_progress(results, progress, len(items)) if progress else results)
        finally:
            pool.shutdown(cancel_futures=True)


def with_progress(items: Iterator[Item], title: str, total: int | None = None) -> Iterator[Item]:
    """Pass items through, with a progress bar once that has taken a while. Logs get no bar."""
    from tqdm.auto import tqdm

    yield from tqdm(
        items, desc=title, total=total, delay=_PROGRESS_DELAY_SECONDS, disable=None, leave=False
    )


class _Blas:
    """Holds BLAS to one thread while any pool runs, so that the two do not fight for cores.

    The limit is process-wide. Pools overlap, so the first sets it and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pools = 0
        self._limit: Any = None

    @functools.cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        with self._lock:
            if not self._pools:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._pools += 1
        try:
            yield
        finally:
            with self._lock:
                self._pools -= 1
                if not self._pools:
                    self._limit.restore_original_limits()


_blas = _Blas()
