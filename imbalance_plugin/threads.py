"""Run NumPy work on as many threads as Polars uses."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")

_PROGRESS_DELAY_SECONDS = 2
_WORKER = "imbalance-worker"


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], *, progress: str | None = None
) -> list[Result]:
    """Apply a function to each item on a thread pool, and return the results in order.

    With ``progress``, a long run shows a bar of that title on a terminal or in a notebook.
    Ctrl-C drops the items that have not started. A map inside a map stays on its thread.
    """
    if len(items) < 2 or threading.current_thread().name.startswith(_WORKER):
        return [function(item) for item in items]
    with _blas.single_threaded():
        pool = ThreadPoolExecutor(pl.thread_pool_size(), _WORKER)
        try:
            results = pool.map(function, items)
            return list(with_progress(results, progress, len(items)) if progress else results)
        finally:
            pool.shutdown(cancel_futures=True)


def with_progress(items: Iterator[Item], title: str, total: int | None = None) -> Iterator[Item]:
    """Pass items through, with a progress bar once that has taken a while. Logs get no bar."""
    if threading.current_thread() is not threading.main_thread():
        items = _until_interrupted(items)
    if "ipykernel" not in sys.modules and not (sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    bar: Iterable[Item] = tqdm(items, title, total, leave=False, delay=_PROGRESS_DELAY_SECONDS)
    return iter(bar)


def _until_interrupted(items: Iterator[Item]) -> Iterator[Item]:
    """Let Ctrl-C stop a lazy step. Python tells only the main thread, which waits in Polars."""
    probe = pl.Series([0])
    for item in items:
        probe.sum()  # Once a running query is interrupted, any call into Polars raises.
        yield item


@contextmanager
def one_openmp_thread() -> Iterator[None]:
    """Hold scikit-learn, once imported, to one thread. The limit is this thread's alone."""
    with _blas.single_threaded(), _pools_of("openmp").limit(limits=1):
        yield


@functools.cache
def _pools_of(api: str) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=api)


class _Blas:
    """Holds BLAS to one thread while any pool runs, so that the two do not fight for cores.

    The limit is process-wide. Pools overlap, so the first sets it and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pools = 0
        self._limit: Any = None

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        with self._lock:
            if not self._pools:
                self._limit = _pools_of("blas").limit(limits=1)
            self._pools += 1
        try:
            yield
        finally:
            with self._lock:
                self._pools -= 1
                if not self._pools:
                    self._limit.restore_original_limits()


_blas = _Blas()
