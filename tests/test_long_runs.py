"""Progress bars and Ctrl-C."""

import io
import subprocess
import sys

import pytest

from imbalance_plugin import threads
from tests.tables import blobs

INTERRUPTED = """
import atexit, os, signal, sys, time

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

import polars as pl
import imbalance_plugin as imb

done = []
atexit.register(lambda: print(len(done)))

def work(number):
    if number == 5:
        os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.01)
    done.append(number)

class Slow(imb.Strategy):
    effect = "clean"

    def edits(self, task):
        yield imb.Keep(imb.parallel_map(work, range(2000), progress="Work"))

table = pl.DataFrame({"x": range(9), "y": [0, 0, 1] * 3})
getattr(table, sys.argv[1])().imbalance.resample("y", Slow()).lazy().collect()
"""

# Python raises KeyboardInterrupt as a call into C returns. Try each such moment in turn.
INTERRUPTED_ANYWHERE = """
import itertools, sys, time

import polars as pl
import imbalance_plugin as imb
from imbalance_plugin.lazy import batches

query = pl.LazyFrame({"x": range(9)})
job = {
    "map": lambda: imb.parallel_map(time.sleep, [0.001] * 6),
    "read": lambda: list(batches(query)),
}[sys.argv[1]]
job()

for moment in itertools.count():
    returns = itertools.count()

    def interrupt(frame, event, _):
        if event == "c_return" and next(returns) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        job()
        sys.setprofile(None)
    except (KeyboardInterrupt, RuntimeError):  # Thread.start may turn one into the other.
        continue
    if next(returns) <= moment:
        break
print(moment)
"""


def run_script(script, argument):
    command = [sys.executable, "-c", script, argument]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("kind", ["clone", "lazy"])
def test_ctrl_c_drops_the_work_that_is_left(kind):
    run = run_script(INTERRUPTED, kind)
    assert "KeyboardInterrupt" in run.stderr
    assert int(run.stdout) < 2000


@pytest.mark.parametrize("job", ["map", "read"])
def test_ctrl_c_at_any_moment_leaves_nothing_stuck(job):
    run = run_script(INTERRUPTED_ANYWHERE, job)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout) > 10


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_shows_on_a_terminal_and_not_in_a_log(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(threads, "_PROGRESS_DELAY_SECONDS", 0)
    blobs(3000, 2000, columns=20).imbalance.smote("y")
    assert ("Neighbors" in stderr.getvalue()) == is_terminal == bool(stderr.getvalue())
