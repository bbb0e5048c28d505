"""Run functions on the caller's Dask client, in a way that survives the loss of a worker."""

from __future__ import annotations

import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import dask
from dask.utils import funcname
from distributed import Client, get_client

from imbalance_plugin.errors import ImbalanceError

Result = TypeVar("Result")

_RETRIES = 2
_QUEUED_PER_THREAD = 3


class Cluster:
    def __init__(self, client: Client | None) -> None:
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
            return self._client.submit(_call, function, *arguments, key=key, retries=_RETRIES)

    def share(self, value: object) -> Any:
        """Send a value once. As an argument of a task, the result stands for that value."""
        return self.submit(_Shared, pickle.dumps(value))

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
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            self._client.cancel(list(running))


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


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*(each.value if isinstance(each, _Shared) else each for each in arguments))
