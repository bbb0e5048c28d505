"""How does weighing to a reference grow with the columns, and how soon does Ctrl-C stop it?

    python benchmarks/correction_width.py

Both tables have 10,000 rows of normal columns, of which three differ. Times are CPU seconds. The
interrupts come from a timer, so this needs Linux or macOS.
"""

import signal
import time
import warnings

import numpy as np
import polars as pl

import imbalance_plugin  # noqa: F401 (adds .imbalance)


def seconds(columns, interrupt_after=0.0):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 10_000, columns))
    ours[:, :3] += 0.3
    rows, reference = pl.DataFrame(ours), pl.DataFrame(theirs)
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, interrupt_after)
    try:
        rows.imbalance.with_weights(reference=reference)
    except KeyboardInterrupt:
        start += interrupt_after
    return time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGINT))
    _, narrow, wide = map(seconds, (5, 100, 1000))  # The first one imports.
    print(f"100 columns take {narrow:.1f} s, and 1,000 take {wide:.1f} s.", flush=True)
    delays = (seconds(1000, share * wide) for share in (0.05, 0.2, 0.6))
    print(f"Ctrl-C stops the latter within {max(delays):.2f} s.")
