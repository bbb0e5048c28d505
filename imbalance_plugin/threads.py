"""Run NumPy work on as many threads as Polars uses."""

from __future__ import annotations

import contextvars
import functools
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")

# A run that is shorter than this ends before anyone wonders about it, and shows no bar.
_PROGRESS_DELAY_SECONDS = 2
# A judgement: one thread takes this many rows through a tree in well under a millisecond.
_FEW_ROWS_TO_PREDICT = 1000
_WORKER = "imbalance-worker"


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], *, progress: str | None = None
) -> list[Result]:
    """Apply a function to each item on a thread pool, and return the results in order.

    With ``progress``, a long run shows a bar of that title on a terminal or in a notebook.
    Ctrl-C drops the items that have not started. A map inside a map stays on its thread. The
    function sees the caller's context variables.

    Examples
    --------
    >>> imb.parallel_map(len, ["a", "bcd"])
    [1, 3]
    """
    if len(items) < 2 or threading.current_thread().name.startswith(_WORKER):
        return [function(item) for item in items]
    with _blas.single_threaded(), closing(_on_threads(function, items)) as results:
        return list(with_progress(results, progress, len(items)) if progress else results)


def _on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result]:
    """Yield the function's results in order, from a pool of threads.

    This is not a ThreadPoolExecutor, since Ctrl-C can leave one of its locks held, and it then
    hangs.
    """
    waiting = deque(enumerate(items))
    finished: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
    context = contextvars.copy_context()

    def work() -> None:
        with suppress(IndexError):  # Nothing is waiting.
            while True:
                place, item = waiting.popleft()
                try:
                    finished.put((place, context.copy().run(function, item), None))
                except BaseException as error:
                    finished.put((place, None, error))

    started = []
    outcomes: dict[int, tuple[Result, BaseException | None]] = {}
    try:
        for _ in range(min(len(items), pl.thread_pool_size())):
            worker = threading.Thread(target=work, name=_WORKER, daemon=True)
            worker.start()
            started.append(worker)
        for wanted in range(len(items)):
            while wanted not in outcomes:
                place, result, error = finished.get()
                outcomes[place] = result, error
            result, error = outcomes.pop(wanted)
            if error is not None:
                raise error
            yield result
    finally:
        waiting.clear()
        for worker in started:
            worker.join()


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
    for item in items:
        stop_if_interrupted()
        yield item


def stop_if_interrupted() -> None:
    """Let Ctrl-C stop a lazy step. Python tells only the main thread, which waits in Polars."""
    pl.Series([0]).sum()  # Once a running query is interrupted, any call into Polars raises.


@contextmanager
def one_openmp_thread() -> Iterator[None]:
    """Hold scikit-learn, once imported, to one thread. The limit is this thread's alone."""
    with _blas.single_threaded(), _pools_of("openmp").limit(limits=1):
        yield


@contextmanager
def threads_to_predict(rows: int) -> Iterator[None]:
    """Hold scikit-learn to one thread if it has only a few rows to predict.

    Boosting wakes its threads once for each tree, and waits for the last of them. For a few rows
    that costs more than the prediction, and far more on a busy machine.
    """
    with _pools_of("openmp").limit(limits=1) if rows < _FEW_ROWS_TO_PREDICT else nullcontext():
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's products on one thread. Small ones are faster so, and repeat to the last bit."""
    with _blas.single_threaded():
        yield


def _pools_of(api: str) -> Any:
    # An import can load another library with a pool, as that of SciPy does.
    return _loaded_pools(api, len(sys.modules))


@functools.lru_cache(maxsize=2)
def _loaded_pools(api: str, modules: int) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=api)


class _Blas:
    """Limits BLAS to one thread while any pool runs, so that the two do not compete for cores.

    The limit is process-wide, and pools overlap. threadpoolctl lets only the thread that set a
    limit lift it, so a dedicated thread, the keeper, holds it until the last pool ends.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pools: set[object] = set()
        self._keeper: threading.Thread | None = None
        self._release: SimpleQueue[None] = SimpleQueue()

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        pool = object()
        try:
            with self._lock:
                self._pools.add(pool)
                if self._keeper is None:
                    self._start_keeper()
            with _pools_of("blas").limit(limits=1):  # Some builds have a limit for each thread.
                yield
        finally:
            with self._lock:
                self._pools.discard(pool)
                if not self._pools and (keeper := self._keeper):
                    self._keeper = None
                    self._release.put(None)
                    if keeper.is_alive():
                        keeper.join()

    def _start_keeper(self) -> None:
        blas = _pools_of("blas")
        is_set: SimpleQueue[None] = SimpleQueue()
        release = self._release = SimpleQueue()

        def keep() -> None:
            with blas.limit(limits=1):
                is_set.put(None)
                release.get()

        self._keeper = threading.Thread(target=keep, daemon=True)
        self._keeper.start()
        is_set.get()


_blas = _Blas()
