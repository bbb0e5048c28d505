"""What the package `lazy` assumes of Polars' unstable APIs, tested without our code.

Run this first against a new Polars. A failure names the assumption that no longer holds.
"""

import contextvars
import io
import pickle
import uuid

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.lazyframe.resolver import LazyFrameResolver, ResolvedLazyFrameProps
from polars.testing import assert_frame_equal

from imbalance_plugin.lazy import guarded, scans_of
from tests.tables import every_dtype

TABLE = pl.DataFrame({"a": [1, 2, 3, 4], "b": [10, 20, 30, 40]})
asker = contextvars.ContextVar("asker", default=None)


class Resolver(LazyFrameResolver):
    def __init__(self, error=None):
        self.error, self.askers, self.calls = error, [], 0

    def schema(self):
        return TABLE.schema

    @property
    def resolve_lazyframe(self):
        self.askers.append(asker.get())
        return self._resolve

    def _resolve(self, **_):
        self.calls += 1
        if self.error:
            raise self.error
        return TABLE.lazy(), ResolvedLazyFrameProps(version_key=uuid.uuid4().hex)


class TestLazyFrameResolver:
    def test_it_runs_once_at_each_collect_and_not_for_the_schema(self):
        resolver = Resolver()
        query = resolver.lazy()
        assert (query.collect_schema(), resolver.calls) == (TABLE.schema, 0)
        query.collect()
        query.collect()
        assert resolver.calls == 2

    def test_polars_applies_the_later_steps_that_it_ignores(self):
        query = Resolver().lazy()
        assert query.filter(pl.col("a") > 1).select("b").head(2).collect().rows() == [(20,), (30,)]
        assert query.head(2).filter(pl.col("a") > 1).collect().rows() == [(2, 20)]

    @pytest.mark.parametrize("run", [pl.LazyFrame.collect, lambda q: q.sink_batches(print)])
    def test_its_method_is_looked_up_on_the_thread_that_collects(self, run):
        """Otherwise a chain of steps is still right, but reads its source exponentially often."""
        resolver = Resolver()
        query, context = resolver.lazy(), contextvars.copy_context()
        resolver.askers.clear()
        context.run(asker.set, "me")
        context.run(run, query)
        assert set(resolver.askers) == {"me"}

    def test_its_error_keeps_its_type_and_comes_before_a_sink_opens_its_file(self, tmp_path):
        path = tmp_path / "out.parquet"
        path.write_bytes(b"yesterday")
        with pytest.raises(ZeroDivisionError):
            Resolver(ZeroDivisionError()).lazy().sink_parquet(path)
        assert path.read_bytes() == b"yesterday"

    def test_it_can_be_pickled(self):
        assert_frame_equal(pickle.loads(pickle.dumps(Resolver().lazy())).collect(), TABLE)


class TestIoSource:
    def asked(self, later):
        requests = []

        def source(columns, predicate, limit, batch_size):
            requests.append((columns, predicate, limit))
            yield TABLE if columns is None else TABLE[columns] if columns else TABLE.drop("*")

        result = later(register_io_source(source, schema=TABLE.schema, explain_name="x")).collect()
        return result, *requests[0]

    def test_it_is_told_the_columns_and_the_limit(self):
        assert self.asked(lambda query: query.select("b").head(2))[1:] == (["b"], None, 2)

    def test_a_limit_after_a_filter_is_not_pushed_before_it(self):
        _, _, predicate, limit = self.asked(lambda query: query.filter(pl.col("a") > 1).head(2))
        assert (predicate.meta.root_names(), limit) == (["a"], None)

    def test_a_batch_without_columns_still_counts_its_rows(self):
        assert self.asked(lambda query: query.select(pl.len()))[0].item() == 4


def test_sink_batches_keeps_the_order_waits_for_us_and_stops_on_true():
    made, taken = [], []

    def source(*_):
        for number in range(10_000):
            made.append(number)
            yield pl.DataFrame({"n": [number]})

    def take(batch):
        taken.extend(batch["n"])
        return len(taken) >= 20

    register_io_source(source, schema={"n": pl.Int64}).sink_batches(take)
    assert taken == list(range(20))
    assert len(made) < 1000


def test_pipe_with_dtype_passes_the_expression_and_its_dtype():
    named = pl.col("a").pipe_with_dtype(lambda expr, dtype: expr.cast(pl.String) + str(dtype))
    assert TABLE.select(named)["a"][0] == "1Int64"


def test_the_newest_ipc_keeps_every_dtype():
    table, buffer = every_dtype(30), io.BytesIO()
    table.write_ipc(buffer, compat_level=pl.CompatLevel.newest())
    assert_frame_equal(pl.read_ipc(buffer.getvalue()), table, check_exact=True)


def test_hive_schema_sets_the_dtype_of_a_folder_column(tmp_path):
    (folder := tmp_path / "site=01").mkdir()
    TABLE.write_parquet(folder / "0.parquet")
    options = {"hive_partitioning": True, "hive_schema": {"site": pl.String}}
    assert pl.read_parquet(folder / "0.parquet", **options)["site"][0] == "01"


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize(
    "after",
    [
        lambda q: q,
        lambda q: q.filter(pl.col("x") > 0.5).select("n"),
        lambda q: q.head(1),
        lambda q: q.tail(1),
        lambda q: q.select(pl.len()),
        lambda q: q.sort("x").head(1),
        lambda q: q.group_by("n").len(),
        lambda q: q.join(q, on="n"),
        lambda q: q.unique("n"),
    ],
)
def test_the_branch_that_guards_an_input_is_never_run(after, engine):
    def unreadable(*_):
        raise AssertionError("It was read.")

    rows = pl.LazyFrame({"n": [1], "x": [1.0]})
    query = guarded(rows, [register_io_source(unreadable, schema={"x": pl.Float64, "z": pl.Int8})])
    query.collect_schema()
    assert after(query).collect(engine=engine).equals(after(rows).collect())


def test_a_serialized_query_names_each_path(tmp_path):
    paths = [str(tmp_path / name) for name in ("a", "é" * 100, f"{'b' * 200}/{'c' * 200}")]
    for path in paths:
        pl.DataFrame({"x": [1]}).write_parquet(path, mkdir=True)
    query = pl.concat([pl.scan_parquet(paths), pl.scan_parquet(tmp_path / "a*")])
    query.collect_schema()
    assert {path for scan in scans_of(query) for path in scan.paths} == {
        *paths,
        str(tmp_path / "a*"),
    }
