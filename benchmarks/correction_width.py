"""How does weighing to a reference grow with the columns, and how soon does Ctrl-C stop it?

    python benchmarks/correction_width.py

Both tables have 10,000 rows of normal columns, of which three differ. The interrupts come from a
timer, so this needs Linux or macOS.
"""

import signal
import time
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

import imbalance_plugin  # noqa: F401 (adds .imbalance)


def weighing(columns):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 10_000, columns))
    ours[:, :3] += 0.3
    return partial(pl.DataFrame(ours).imbalance.with_weights, reference=pl.DataFrame(theirs))


def cpu_seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def seconds_to_stop(job, after):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    due = time.perf_counter() + after
    signal.alarm(after)
    with suppress(KeyboardInterrupt):
        job()
        signal.pause()
    return time.perf_counter() - due


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _, narrow, wide = (cpu_seconds(weighing(each)) for each in (5, 100, 1000))  # The first imports.
    print(f"100 columns take {narrow:.1f} CPU seconds, and 1,000 take {wide:.1f}.", flush=True)
    delays = (seconds_to_stop(weighing(1000), after) for after in (1, 5, 15))
    print(f"Ctrl-C stops the latter within {max(delays):.2f} s.")
