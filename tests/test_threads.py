"""`parallel_map` gives what a loop would, whichever item ends first."""

import threading
import time

import pytest

import imbalance_plugin as imb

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
