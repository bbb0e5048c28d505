"""Run functions on the caller's Dask client, in a way that survives the loss of a worker."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import dask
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
        # Our large arguments are meant: unlike scattered data, Dask can send them again.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self._client.submit(function, *arguments, pure=False, retries=_RETRIES)

    def share(self, value: object) -> Any:
        """Send a value once. As an argument of a task, the result stands for that value."""
        return self.submit(pickle.loads, pickle.dumps(value))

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
