"""Clusters of worker processes on this machine."""

import os
import signal

from distributed import LocalCluster, WorkerPlugin


def start_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its health check needs a port.
    )


class DieOnce(WorkerPlugin):
    """Kills the first worker that begins a task with this word in its name."""

    def __init__(self, word, marker):
        self.word, self.marker = word, marker

    def transition(self, key, start, finish, **_):
        if self.word in str(key) and finish == "executing" and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
