"""Run functions on the caller's Dask client, in a way that survives the loss of a worker."""

from __future__ import annotations

import pickle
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

_RETRIES = 2
_QUEUED_PER_THREAD = 3


class Cluster:
    def __init__(self, client: Client | None, storage_options: object) -> None:
        self.storage = Storage.of(storage_options)
        try:
            self._client: Any = client or get_client()
        except ValueError:
            raise ImbalanceError(
                "There is no Dask client. Create a distributed.Client first, or pass client=."
            ) from None

    @property
    def threads(self) -> int:
        return max(1, int(sum(self._client.nthreads().values())))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = f"{funcname(function)}-{uuid.uuid4()}"
        # Our large arguments are meant: unlike scattered data, Dask can send them again.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self._client.submit(
                _call, self.storage, function, *arguments, key=key, retries=_RETRIES
            )

    def share(self, value: object) -> Any:
        """Send a value once. As an argument of a task, the result stands for that value."""
        return self.submit(_Shared, cloudpickle.dumps(value))

    def map(
        self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Result]:
        """Yield the result of each call in order, with only a few calls under way at a time."""
        window = _QUEUED_PER_THREAD * self.threads
        running: deque[Any] = deque()
        try:
            for arguments in calls:
                running.append(self.submit(function, *arguments))
                if len(running) > window:
                    yield _first_result(running)
            while running:
                yield _first_result(running)
        except GeneratorExit:
            self._client.cancel(list(running))
            raise
        except BaseException:
            # A cancelled task runs on, and could write a file after the caller has cleaned up.
            with suppress(Exception):
                wait(list(running))  # type: ignore[no-untyped-call]
            raise


def _first_result(running: deque[Any]) -> Any:
    result = running[0].result()
    running.popleft()  # Only now: after Ctrl-C, this task too is still under way.
    return result


class _Shared:
    """A value that goes on to other workers as the bytes that it came in.

    A worker sends a value on one thread while a task reads it on another, and Polars deadlocks if
    a frame is pickled while its dtypes are being read.
    """

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self.value = pickle.loads(pickled)

    def __reduce__(self) -> tuple[type[_Shared], tuple[bytes]]:
        return _Shared, (self._pickled,)


def _call(storage: Storage, function: Callable[..., Result], *arguments: Any) -> Result:
    values = (each.value if isinstance(each, _Shared) else each for each in arguments)
    return storage.call(function, *values)
