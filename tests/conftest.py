import contextlib

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

from imbalance_plugin.plugin_api import registry
from imbalance_plugin.settings import capacity
from tests.tables import in_batches

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=15,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=300)
settings.load_profile("quick")

# These files are slow as a whole: they try every strategy, start processes, or fit many models.
SLOW = (
    "compare/test_compare",
    "dask_cluster/",
    "estimators/test_estimators",
    "metrics/test_shares",
    "plugins/test_contract",
    "resample/test_sizes",
    "split/test_split_input_changes",
    "split/test_split_snapshots",
    "split/test_split_strata",
    "test_changing_inputs",
    "test_examples",
    "test_long_runs",
    "test_model_promises",
    "test_promises",
    "test_stress",
)


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(SLOW):
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def resize():
    """Change the sizes of batches and samples for one test."""
    with contextlib.ExitStack() as stack:
        yield lambda **sizes: stack.enter_context(capacity.changed(**sizes))


@pytest.fixture
def small_batches(resize):
    """Leave small batches unjoined, so that a small table still crosses their boundaries."""
    resize(joined_rows=0)


@pytest.fixture(params=["joined", "unjoined"])
def either_batching(request):
    """Run a test with small batches joined, as they are by default, and with them left apart."""
    if request.param == "unjoined":
        request.getfixturevalue("small_batches")


@pytest.fixture
def streaming(resize, small_batches):
    """Treat even a small lazy input as one too large to hold."""
    resize(built_cells=200)
    resize(spool_bytes=500)


@pytest.fixture(params=["eager", "lazy", pytest.param("streamed", marks=pytest.mark.slow)])
def frame(request):
    """Turn a DataFrame into each kind of input in turn."""
    if request.param == "streamed":
        request.getfixturevalue("streaming")
        return in_batches
    return pl.DataFrame.lazy if request.param == "lazy" else pl.DataFrame.clone


@pytest.fixture
def fresh_registry(monkeypatch):
    """Discover plugins anew, and forget the ones that the test registers."""
    monkeypatch.setattr(registry, "_plugins", None)
