"""`parallel_map` gives what a loop would, whichever item ends first."""

import contextvars
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import imbalance_plugin as imb
from imbalance_plugin import threads

DELAYS = [0.05, 0, 0.02, 0, 0.01, 0]


def test_the_results_are_in_the_order_of_the_items():
    assert imb.parallel_map(lambda delay: time.sleep(delay) or delay, DELAYS) == DELAYS


def test_the_first_items_error_is_raised_and_no_thread_is_left():
    def fail(delay):
        time.sleep(delay)
        raise IndexError(delay)

    with pytest.raises(IndexError, match=r"0\.05"):
        imb.parallel_map(fail, DELAYS)
    assert not [thread for thread in threading.enumerate() if "imbalance" in thread.name]


def test_the_function_sees_the_callers_context_variables():
    variable, context = contextvars.ContextVar("variable"), contextvars.copy_context()
    context.run(variable.set, "mine")
    assert context.run(imb.parallel_map, variable.get, [None] * 3) == ["mine"] * 3


def test_the_blas_limit_is_lifted_when_the_map_that_set_it_ends_first():
    def blas_threads(_=None):
        return {pool["num_threads"] for pool in threads._pools_of("blas").info()}

    np.eye(2) @ np.eye(2)  # Loads BLAS.
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def second():
        first_began.wait(30)
        imb.parallel_map(lambda _: second_began.set() or first_ended.wait(30), [0, 1])

    before, other = blas_threads(), threading.Thread(target=second)
    other.start()
    imb.parallel_map(lambda _: first_began.set() or second_began.wait(30), [0, 1])
    during = blas_threads()
    first_ended.set()
    other.join()
    assert (during, blas_threads()) == ({1}, before)


def test_the_blas_limit_covers_a_library_that_is_loaded_after_its_first_use():
    program = """
import numpy, threadpoolctl
from imbalance_plugin.threads import one_blas_thread
with one_blas_thread():
    pass
import scipy.linalg
with threadpoolctl.threadpool_limits(2), one_blas_thread():
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
assert all(pool["num_threads"] == 1 for pool in pools), pools
"""
    subprocess.run([sys.executable, "-c", program], check=True)
