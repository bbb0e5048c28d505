"""Run functions on the caller's Dask client, in a way that survives the loss of a worker."""

from __future__ import annotations

import math
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.utils import funcname
from distributed import Client, get_client, wait

from imbalance_plugin.dask._storage import Storage
from imbalance_plugin.errors import ImbalanceError

Result = TypeVar("Result")

# A convention: two retries outlast a brief network fault, and a real error still shows soon.
_RETRIES = 2
# One task runs, one is ready, and one covers a slower task whose result must be yielded first.
_TASKS_PER_THREAD = 3
# How often to look for new workers. It is the interval at which Dask's adaptive scaling adds them.
_POLL_SECONDS = 1


class Cluster:
    """A Dask client, and the storage options whose secrets are redacted from its tasks' errors."""

    def __init__(self, client: Client | None, storage_options: object) -> None:
        self.storage = Storage.of(storage_options)
        self._threads, self._counted_at = 1, -math.inf
        try:
            self._client: Any = client or get_client()
        except ValueError:
            raise ImbalanceError(
                "There is no Dask client. Create a distributed.Client first, or pass client=."
            ) from None

    @property
    def threads(self) -> int:
        """The number of worker threads. It is kept up to date, since workers can join late."""
        if time.monotonic() - self._counted_at >= _POLL_SECONDS:
            self._threads = max(1, int(sum(self._client.nthreads().values())))
            self._counted_at = time.monotonic()
        return self._threads

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = f"{funcname(function)}-{uuid.uuid4()}"
        # Large arguments are deliberate: unlike scattered data, they survive a lost worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self._client.submit(
                _call, self.storage, function, *arguments, key=key, retries=_RETRIES
            )

    def broadcast(self, value: object) -> Any:
        """Broadcast a value. Return a future, which a task receives as the value itself."""
        return self.submit(_Broadcast, cloudpickle.dumps(value))

    def map(
        self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Result]:
        """Yield the result of each call in order, with only a few calls pending per thread."""
        pending: deque[Any] = deque()
        try:
            for arguments in calls:
                pending.append(self.submit(function, *arguments))
                while len(pending) > _TASKS_PER_THREAD * self.threads:
                    if pending[0].done():
                        yield _first_result(pending)
                    else:
                        with suppress(TimeoutError):  # Wake up to give new workers their tasks.
                            wait(pending[0], _POLL_SECONDS)  # type: ignore[no-untyped-call]
            while pending:
                yield _first_result(pending)
        except GeneratorExit:
            self._client.cancel(list(pending))
            raise
        except BaseException:
            # Wait, since a cancelled task keeps running and could write after the cleanup.
            with suppress(Exception):
                wait(list(pending))  # type: ignore[no-untyped-call]
            raise


def _first_result(pending: deque[Any]) -> Any:
    result = pending[0].result()
    pending.popleft()  # Not before, so that the cleanup after Ctrl-C also waits for this task.
    return result


class _Broadcast:
    """A value that is pickled only once. Workers forward the original bytes to each other.

    A worker sends a value on one thread while a task reads it on another, and Polars deadlocks if
    a frame is pickled while its dtypes are being read.
    """

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self.value = pickle.loads(pickled)

    def __reduce__(self) -> tuple[type[_Broadcast], tuple[bytes]]:
        return _Broadcast, (self._pickled,)


def _call(storage: Storage, function: Callable[..., Result], *arguments: Any) -> Result:
    values = (each.value if isinstance(each, _Broadcast) else each for each in arguments)
    return storage.call(function, *values)
