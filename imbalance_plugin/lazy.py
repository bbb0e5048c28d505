"""Run Python code as a step of a lazy query. Only this module uses Polars' unstable APIs.

A step has two halves. Its *plan* is a function that runs while Polars plans the query (see
`deferred`). It may read the input, warn and raise, all before a sink has opened its file, and it
returns a LazyFrame. If the step only filters rows or adds a column, that is an expression over the
user's own query, so that Polars can push filters down. New rows come from a *stream*, which yields
batches while the query runs (see `streamed`).

A plan that reads its input three times would run the previous step's plan three times, and a chain
of steps would take exponential time. So each *run*, which is one collect or sink, caches its plans.
The cache is kept in a context variable, and another collect reads the data afresh. Where one step
directly follows another, it also takes that step's plan (`planned`) and its stream (`batches`)
without a query in between. Otherwise each read would start one nested query for each earlier step.

The module also finds the files that a query reads (`scans_of`) and writes (`sink_paths`), so that a
step never overwrites its own input.

On a Polars that lacks one of the unstable APIs, a step collects its input, and holds its whole
result in memory.
"""

from __future__ import annotations

import atexit
import contextvars
import functools
import inspect
import io
import itertools
import os
import re
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, TypeVar, cast

import polars as pl

from imbalance_plugin.errors import Caller, ImbalanceError
from imbalance_plugin.settings import capacity

try:
    from polars.io.plugins import register_io_source
    from polars.lazyframe.resolver import LazyFrameResolver, ResolvedLazyFrameProps

    CAN_STREAM = hasattr(pl.LazyFrame, "sink_batches")
except ImportError:
    LazyFrameResolver = object  # type: ignore[assignment, misc]
    CAN_STREAM = False

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
AnyFrame = pl.DataFrame | pl.LazyFrame
Result = TypeVar("Result")
# A query is held weakly: it holds the run inside Polars, where the garbage collector cannot see.
_Sink = str | pl.PartitionBy | Callable[[], pl.LazyFrame | None]

OUR_NAME = "imbalance"

_UNGUARDED = "_imbalance_unguarded"
_STEP = "_imbalance_step"
_STREAM = "_imbalance_stream"
_FOLDERS = "_imbalance_sink_folders"
_HEADER_BYTES = 79  # "DSL_VERSION", two version numbers and a hash of the format.
_FALLBACK_BATCH_ROWS = 2**17  # About the size of a batch of Polars' streaming engine.
_SECONDS_TO_END_READS = 10  # A stuck read delays the exit of the process by no more than this.

_THREAD_LIMIT_VARIABLE = "POLARS_MAX_BLOCKING_THREAD_COUNT"

_readers: dict[threading.Thread, Callable[[], None]] = {}  # Each with the way to abandon it.
_polars_threads_held: set[object] = set()
_plans_asked_for: set[object] = set()
_plans_running: set[object] = set()
# Weak, since a run's plans hold this context inside Polars, a cycle that Python could never free.
_run: contextvars.ContextVar[Callable[[], _Run | None]] = contextvars.ContextVar(
    "run", default=lambda: None
)

_wants_only_scans = contextvars.ContextVar("wants_only_scans", default=False)


def deferred(
    name: str, schema: pl.Schema, plan: Callable[..., pl.LazyFrame], *arguments: object
) -> pl.LazyFrame:
    """Return a LazyFrame that calls ``plan(*arguments)`` at each collect, and gives its rows.

    Pass the step's input among the arguments. ``name`` is what ``explain`` shows. The query can be
    pickled if ``plan`` can.
    """
    if CAN_STREAM:
        # A union buffers some hundred MB, and our own reads need no guard.
        arguments = tuple(getattr(each, _UNGUARDED, each) for each in arguments)
        step = _named_step(name, schema, functools.partial(plan, *arguments))
        result = step.lazy()
        vars(result)[_STEP] = step
        return result
    _warn_of_fallback()
    one_row = pl.LazyFrame({"row": [0]})
    whole = functools.partial(_on_polars_thread, _in_memory, plan, arguments)
    return one_row.map_batches(whole, schema=schema)


def planned(frame: pl.LazyFrame) -> pl.LazyFrame:
    """From a plan, return the plan of the step that gave this very frame, or else the frame."""
    step: _LazyStep | None = getattr(frame, _STEP, None)
    run = _run.get()()
    return frame if step is None or run is None else step.plan_in(run)


def step_name(method: str, target: object = None, seed: int | None = None) -> str:
    """Return the name that ``explain`` shows for a step."""
    shown = [ascii(target)] * (target is not None) + [f"seed={seed}"] * (seed is not None)
    return f"{OUR_NAME}.{method}({', '.join(shown)})"


def guarded(result: pl.LazyFrame, inputs: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Show Polars which files a step reads, so that it refuses to sink onto one of them.

    Polars cannot see inside a Python step. So each input is appended to the result as a branch that
    has no rows. Polars checks that branch's files, and only then optimizes it away. ``head(0)`` and
    ``filter(False)`` would not do, since they are optimized away before the check.
    """
    schema, never = result.collect_schema(), pl.lit(1) > pl.lit(2)
    nulls = [pl.lit(None, dtype).alias(name) for name, dtype in schema.items()]
    # Literals alone would not need the input, which Polars might then drop too soon.
    alike = (each.with_columns(nulls).select(pl.selectors.by_name(schema)) for each in inputs)
    # No other filter passes `head`, nor ours `reverse`. Merged or pushed down, it would be run.
    whole = pl.concat([result, *(each.reverse().filter(never).head(1) for each in alike)])
    vars(whole)[_UNGUARDED] = result
    return whole


def unguarded(frame: AnyFrame) -> AnyFrame:
    """Return what `guarded` was given, or any other frame as it is."""
    return getattr(frame, _UNGUARDED, frame)


def computed(
    function: Callable[[pl.DataFrame], pl.Series], columns: Sequence[str], dtype: pl.DataType
) -> pl.Expr:
    """Return an expression that gives each batch of these columns to a function.

    A row's value must depend on that row alone. The function may not run a lazy query.
    """

    def of_batch(values: Sequence[pl.Series]) -> pl.Series:
        batch = pl.DataFrame(dict(zip(columns, values, strict=True)))
        return function(batch) if batch.height else pl.Series(dtype=dtype)

    inputs = [pl.selectors.by_name(name).as_expr() for name in columns]
    return pl.map_batches(inputs, of_batch, return_dtype=dtype, is_elementwise=True)


def by_position(
    frame: Frame, change: Callable[[pl.DataFrame, slice], pl.DataFrame], added: Mapping[str, Any]
) -> Frame:
    """Filter rows or add columns, by calling ``change(batch, slice of its row positions)``.

    ``added`` has the dtypes of new columns. A lazy input must give its rows in a fixed order.

    This is a stream and not a row index, since Polars pushes no filter past an index, and buffers
    some hundred MB for one. If a filter follows, the rows before its first match and after its last
    are skipped.
    """
    if isinstance(frame, pl.DataFrame):
        return change(frame, slice(0, frame.height))
    schema = frame.collect_schema()
    result, run = pl.Schema({**schema, **added}), _run.get()() or _Run()
    # Finding those rows takes a read, so a chain of such steps would read exponentially often.
    skips, run.has_positions = not run.has_positions, True

    def produce(columns: list[str], predicate: pl.Expr | None = None) -> Iterator[pl.DataFrame]:
        start, rows = 0, frame
        untouched = schema.keys() - added.keys()
        if skips and predicate is not None and set(predicate.meta.root_names()) <= untouched:
            row = "_" * (1 + max(map(len, schema)))
            kept = numbered(frame, row).lazy().filter(predicate)
            start, last = kept.select(first=pl.min(row), last=pl.max(row)).collect().row(0)
            if start is None:
                return
            rows = frame.slice(start, last + 1 - start)
        for batch in batches(rows, [n for n in columns if n in schema] or schema.names()[:1]):
            yield change(batch, slice(start, start := start + batch.height))

    if not CAN_STREAM:
        return streamed(result, produce)
    return _python_source(
        result,
        lambda columns, predicate, limit: _cut(
            produce(columns, None if limit else predicate), predicate, limit
        ),
    )


def numbered(frame: AnyFrame, name: str) -> AnyFrame:
    """Add a column of row numbers."""
    if pl.__version__.startswith("2.0."):  # There, `with_row_index` after a step can panic.
        return frame.with_columns(pl.row_index(name))
    return frame.with_row_index(name)  # A filter after this still skips row groups.


def after_the_rows(check: Callable[[], None]) -> None:
    """From a plan, register a check to run after the query's last row. The check may raise."""
    if run := _run.get()():
        run.checks.append(check)


def streamed(
    schema: pl.Schema, produce: Callable[[list[str]], Iterator[pl.DataFrame]]
) -> pl.LazyFrame:
    """Return a LazyFrame of the batches that ``produce`` yields, called anew on each read.

    ``produce`` is told which columns are wanted, never none. It may yield more of them.
    """
    if not CAN_STREAM:
        names = schema.names()
        return pl.concat([schema.to_frame(), *(batch[names] for batch in produce(names))]).lazy()
    return _python_source(schema, lambda columns, *asked: _cut(produce(columns), *asked))


def concatenated(*frames: pl.LazyFrame) -> pl.LazyFrame:
    """Concatenate queries of one schema. Streams become one stream, since Polars buffers each."""
    if not all(hasattr(frame, _STREAM) for frame in frames):
        return pl.concat(frames)

    def read(
        columns: list[str], predicate: pl.Expr | None, limit: int | None
    ) -> Iterator[pl.DataFrame]:
        # A limit counts the rows before the filter, so the filter must then wait.
        early, late = (predicate, None) if limit is None else (None, predicate)
        streams = (getattr(frame, _STREAM)(columns, early, None) for frame in frames)
        return _cut(itertools.chain.from_iterable(streams), late, limit)

    return _python_source(frames[0].collect_schema(), read)


def _cut(
    produced: Iterator[pl.DataFrame], predicate: pl.Expr | None, limit: int | None
) -> Iterator[pl.DataFrame]:
    """Apply the row limit and the filter that Polars pushed down to a stream."""
    while limit != 0 and (batch := next(produced, None)) is not None:
        if limit is not None:
            batch = batch.head(limit)
            limit -= batch.height
        yield batch if predicate is None else batch.filter(predicate)


def _python_source(schema: pl.Schema, read: Callable[..., Iterator[pl.DataFrame]]) -> pl.LazyFrame:
    """Make a LazyFrame of the batches that ``read(columns, predicate, limit)`` yields."""
    context = contextvars.copy_context()

    def source(
        wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = schema.names() if wanted is None else wanted
        needed = {*wanted, *(() if predicate is None else predicate.meta.root_names())}
        columns = [name for name in schema if name in needed] or schema.names()[:1]
        in_context = context.copy().run
        resume = functools.partial(next, read(columns, predicate, limit), None)
        while (batch := in_context(_on_polars_thread, resume)) is not None:
            # Polars buffers a number of batches after each stage, whatever their size.
            rows = max(
                1, int(batch.height * capacity.joined_bytes / max(batch.estimated_size(), 1))
            )
            for part in batch.iter_slices(rows):
                yield part[wanted] if wanted else part.drop("*")

    frame = register_io_source(source, schema=schema, explain_name=OUR_NAME)
    vars(frame)[_STREAM] = read
    return frame


def batches(frame: AnyFrame, columns: Sequence[str] | None = None) -> Generator[pl.DataFrame]:
    """Yield a frame's rows in order, holding a few batches at most. A DataFrame is one batch."""
    if isinstance(frame, pl.DataFrame):
        yield frame if columns is None else frame[list(columns)]
        return
    if read := getattr(frame, _STREAM, None):
        names = list(frame.collect_schema() if columns is None else columns)
        yield from joined(batch[names] for batch in read(names, None, None) if batch.height)
        return
    query = frame if columns is None else frame.select(pl.selectors.by_name(columns))
    if not CAN_STREAM:
        yield from query.collect().iter_slices(_FALLBACK_BATCH_ROWS)
        return
    with closing(_read(query)) as stream:
        yield from joined(stream)


def joined(stream: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small batches, as text files give, because a step pays a fixed cost for each."""
    waiting, rows, size = [], 0, 0.0
    for batch in stream:
        waiting.append(batch)
        rows, size = rows + batch.height, size + batch.estimated_size()
        if rows >= capacity.joined_rows or size >= capacity.joined_bytes:
            yield pl.concat(waiting, rechunk=True)
            waiting, rows, size = [], 0, 0.0
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _read(query: pl.LazyFrame) -> Generator[pl.DataFrame]:
    """Run a query on another thread, and yield its batches one at a time."""
    # Not a Queue of size one: Ctrl-C can leave its lock held, and the cleanup would wait for it.
    handover: SimpleQueue[pl.DataFrame | BaseException | None] = SimpleQueue()
    room: SimpleQueue[None] = SimpleQueue()
    room.put(None)
    abandoned = threading.Event()

    def hand_over(item: pl.DataFrame | BaseException | None) -> bool:
        if not abandoned.is_set():
            room.get()
            handover.put(item)
        return abandoned.is_set()

    def take(batch: pl.DataFrame) -> bool:
        return _on_polars_thread(hand_over, batch) if room.empty() else hand_over(batch)

    def abandon() -> None:
        abandoned.set()
        room.put(None)

    def read() -> None:
        try:
            query.sink_batches(take)
        except BaseException as error:
            hand_over(error)
        else:
            hand_over(None)
        finally:
            del _readers[reader]

    # `collect_batches` would plan on a thread of its own, which lacks our context.
    reader = threading.Thread(target=contextvars.copy_context().run, args=(read,), daemon=True)
    _readers[reader] = abandon
    try:
        reader.start()
        while (item := handover.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.put(None)
            yield item
    finally:
        abandon()


@atexit.register
def _end_reads() -> None:
    """Stop unfinished reads at exit: a thread that is still in Polars would abort the process."""
    deadline = time.monotonic() + _SECONDS_TO_END_READS
    while running := [each for each in [*_readers.items()] if each[0].is_alive()]:
        for _, abandon in running:
            abandon()
        running[0][0].join(0.05)
        if time.monotonic() > deadline:
            return


def _on_polars_thread(wait: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that blocks one of Polars' threads while it runs a nested query.

    The nested query needs a thread from the same pool, so raise if none would be left.
    """
    token = object()
    _polars_threads_held.add(token)
    try:
        most = _thread_limit()
        if len(_polars_threads_held) >= most:
            raise ImbalanceError(
                f"Too many lazy imbalance steps are running at once: they would hold all {most:,} "
                "of Polars' blocking threads, and wait for ever. Pass fewer queries to each "
                f"pl.collect_all, use by= in one query, or raise {_THREAD_LIMIT_VARIABLE} before "
                "Python starts."
            )
        return wait(*arguments)
    finally:
        _polars_threads_held.discard(token)


def _thread_limit() -> int:
    return int(os.environ.get(_THREAD_LIMIT_VARIABLE, 512))  # Polars' default.


def _wait_for_room() -> None:
    """Wait until few enough plans are pending, so that Polars' thread pool cannot deadlock.

    Polars takes a blocking thread for each plan at once, even for one that only waits for its turn.
    If those fill the pool, the running plans can never read. Each may need several threads, so
    pending plans get an eighth of the pool.
    """
    while _plans_running and len(_plans_asked_for) >= _thread_limit() / 8:
        time.sleep(0.005)


def by_dtype(expr: pl.Expr, choose: Callable[[pl.Expr, pl.DataType], pl.Expr]) -> pl.Expr:
    """Let ``choose`` build an expression once the dtype of ``expr`` is known."""
    if hasattr(pl.Expr, "pipe_with_dtype"):
        return expr.pipe_with_dtype(choose)
    return expr.map_batches(
        lambda values: pl.select(choose(pl.lit(values), values.dtype)).to_series(),
        is_elementwise=True,
    )


def is_row_wise(expr: pl.Expr, schema: pl.Schema) -> bool:
    """Return whether the expression's value in a row is known to depend on that row alone."""
    if hasattr(expr.meta, "is_row_separable"):
        return expr.meta.is_row_separable(schema=schema)
    return expr.meta.is_column_selection(allow_aliasing=True)


def to_bytes(frame: pl.DataFrame) -> memoryview:
    """Serialize a frame, dtypes and all, for `polars.read_ipc` in this process."""
    buffer = io.BytesIO()
    write_exactly(frame, buffer)
    return buffer.getbuffer()


def write_exactly(frame: pl.DataFrame, file: IO[bytes]) -> None:
    """Write what `to_bytes` would return, without a copy in between."""
    level = pl.CompatLevel.newest() if hasattr(pl, "CompatLevel") else None
    frame.write_ipc(file, compat_level=level)


def _in_memory(
    plan: Callable[..., pl.LazyFrame], arguments: Sequence[object], _: pl.DataFrame
) -> pl.DataFrame:
    # Collected once, or each read of this plan would run all the steps before it again.
    held = (each.collect().lazy() if isinstance(each, pl.LazyFrame) else each for each in arguments)
    return plan(*held).collect()


@functools.cache
def _warn_of_fallback() -> None:
    Caller.find().warn(
        "lazy_in_memory",
        f"Polars {pl.__version__} lacks an API that imbalance-plugin streams with, so each lazy "
        "step holds its input and its result in memory. The results are the same. For tables "
        "larger than memory, upgrade imbalance-plugin or install Polars 2.2.",
    )


class _Run:
    """The state of one collect: its cached plans, its sinks, and the checks to run at its end."""

    def __init__(self, sinks: Sequence[_Sink] = ()) -> None:
        self.sinks = sinks
        self.plans: dict[str, pl.LazyFrame] = {}
        self.has_positions = False
        self.checks: list[Callable[[], None]] = []

    def delivered(self, result: pl.LazyFrame, limit: int | None) -> pl.LazyFrame:
        """Return the last plan in a form that Polars can run outside this run's context."""
        schema = result.collect_schema()
        # Once Polars has the rows of a `head`, it would skip the branch that runs the checks.
        if len(self.plans) == 1 and (limit is None or not self.checks):
            return (
                pl.concat([result, streamed(schema, self._end)], parallel=False)
                if self.checks
                else result
            )

        # Polars would plan the earlier steps again, were it to find them in the result.
        def read(
            columns: list[str], predicate: pl.Expr | None, limit: int | None
        ) -> Iterator[pl.DataFrame]:
            rows = result if limit is None else result.head(limit)
            for batch in batches(rows if predicate is None else rows.filter(predicate), columns):
                if limit is not None and (limit := limit - batch.height) <= 0:
                    yield from self._end(columns)  # Polars asks for nothing after this batch.
                yield batch
            yield from self._end(columns)

        return _python_source(schema, read)

    def _end(self, _: list[str]) -> Iterator[pl.DataFrame]:
        for check in self.checks:
            check()
        yield from ()


class _LazyStep(LazyFrameResolver):
    """The node in a Polars query that calls a step's plan when the query is collected."""

    def __init__(self, schema: pl.Schema, plan: Callable[[], pl.LazyFrame]) -> None:
        self._schema = schema
        self._plan = plan
        self._key = uuid.uuid4().hex

    def schema(self) -> pl.Schema:
        return self._schema

    def __reduce__(self) -> tuple[Any, ...]:
        if _wants_only_scans.get():
            return object, ()
        return _named_step, (type(self).__name__, self._schema, self._plan)

    @property
    def resolve_lazyframe(self) -> Callable[..., tuple[pl.LazyFrame, ResolvedLazyFrameProps]]:
        # Polars looks this up on the thread that collects, then calls it on another one. The
        # lookup is thus the one moment at which we can tell who is asking.
        context, sinks = contextvars.copy_context(), []
        if _run.get()() is None:
            _wait_for_room()
            sinks = _sinks_of_call()
        key = object()

        def resolve(*, limit: int | None, **_: object) -> tuple[pl.LazyFrame, Any]:
            _plans_running.add(key)
            try:
                return context.run(_on_polars_thread, self._resolve, sinks, limit)
            finally:
                _plans_asked_for.discard(key)
                _plans_running.discard(key)

        _plans_asked_for.add(key)
        weakref.finalize(resolve, _plans_asked_for.discard, key)  # Polars may never call it.
        return resolve

    def plan_in(self, run: _Run) -> pl.LazyFrame:
        """Return the result of the plan, which is called once in each run."""
        if self._key not in run.plans:
            run.plans[self._key] = self._plan()
        return run.plans[self._key]

    def _resolve(self, sinks: list[_Sink], limit: int | None) -> tuple[pl.LazyFrame, Any]:
        is_last, run = _run.get()() is None, _run.get()() or _Run(sinks)
        _run.set(weakref.ref(run))
        result = run.delivered(self.plan_in(run), limit) if is_last else self.plan_in(run)
        # Without a version, Polars would reuse the plan of an earlier collect.
        return result, ResolvedLazyFrameProps(version_key=uuid.uuid4().hex)


def _named_step(name: str, schema: pl.Schema, plan: Callable[[], pl.LazyFrame]) -> _LazyStep:
    """Make a step in a subclass of this name, since ``explain`` shows the name of the class."""
    return cast(_LazyStep, type(name, (_LazyStep,), {})(schema, plan))


@dataclass(frozen=True)
class Scan:
    """The files that one scan reads, and the options that reach them."""

    format: str
    paths: tuple[str, ...]
    """Files, folders, globs or URLs."""
    is_glob: bool
    hidden: tuple[str, ...]
    """Polars skips a file whose name starts with one of these."""
    s3_options: dict[str, str] = field(repr=False)
    client_options: dict[str, str] = field(repr=False)
    has_default_credentials: bool


def scans_of(query: pl.LazyFrame) -> list[Scan] | None:
    """Return the scans of a query that holds no DataFrame, or None if they cannot all be named."""
    try:
        found = [_scan(node) for node in _scan_nodes(_serialized(query)[_HEADER_BYTES:])]
    except (pl.exceptions.PolarsError, ValueError, LookupError, TypeError, RecursionError):
        return None
    # The branches that guard a chain of steps show one scan many times.
    return [scan for place, scan in enumerate(found) if scan not in found[:place]]


def _scan_nodes(data: Any) -> Iterator[Any]:
    """Decode only the branches that lead to a scan. A Series would become a list of its bytes."""
    from msgspec import Raw, msgpack

    tree = msgpack.decode(data, type=dict[str, Raw] | list[Raw] | str)
    if isinstance(tree, dict) and "Scan" in tree:
        yield msgpack.decode(tree["Scan"])
    elif not isinstance(tree, str):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            if re.search(rb"\xb1unified_scan_args", memoryview(branch)):
                yield from _scan_nodes(branch)


def _scan(node: dict[str, Any]) -> Scan:
    def snake_case(name: str) -> str:
        return re.sub(r"\B([A-Z])", r"_\1", name).lower()

    arguments = node["unified_scan_args"]
    cloud = arguments["cloud_options"] or {}
    options = (cloud.get("config") or {}).get("Aws", [])
    provider = cloud.get("credential_provider")
    return Scan(
        next(iter(node["scan_type"])),
        tuple(path["inner"] for path in node["sources"]["Paths"]),
        arguments["glob"],
        tuple(arguments["hidden_file_prefix"] or ()),
        {snake_case(key): value for key, value in options if isinstance(key, str)},
        {snake_case(key["Client"]): value for key, value in options if isinstance(key, dict)},
        provider is None or "AutoInit" in provider,
    )


def _serialized(query: pl.LazyFrame) -> bytes:
    """Only a serialized query names all its paths. It is MessagePack, after a header."""
    token = _wants_only_scans.set(True)
    try:
        return query.serialize()
    finally:
        _wants_only_scans.reset(token)


def sink_paths() -> list[str]:
    """From a plan, return the files and folders that the running query will write, if known."""
    run = _run.get()()
    paths = []
    for sink in run.sinks if run else ():
        if isinstance(sink, str):
            paths.append(sink)
        elif isinstance(sink, pl.PartitionBy):
            paths += _partition_folders(pl.LazyFrame().sink_ipc(sink, lazy=True))
        elif (query := sink()) is not None:
            if _FOLDERS not in vars(query):  # Each step of a `collect_all` asks about each query.
                is_partitioned = "SINK (partition)" in query.explain(optimized=False)
                vars(query)[_FOLDERS] = _partition_folders(query) if is_partitioned else []
            paths += vars(query)[_FOLDERS]
    return paths


def _partition_folders(query: pl.LazyFrame) -> list[str]:
    try:
        data = _serialized(query)
    except pl.exceptions.PolarsError:
        return [Path.cwd().anchor]  # It may write anywhere.
    # Not decoded whole, since a DataFrame in the query would become a list of its bytes.
    key = rb"\xa9base_path\x81\xa5inner(?:([\xa0-\xbf])|\xd9(.)|\xda(..))"
    paths = []
    for found in re.finditer(key, data, re.DOTALL):
        length = found[1][0] - 0xA0 if found[1] else int.from_bytes(found[2] or found[3])
        paths.append(os.fsdecode(data[found.end() : found.end() + length]))
    return paths


def _sinks_of_call() -> list[_Sink]:
    """Return the ``path`` of the sink that Polars is running, or else the queries that it runs.

    Polars does not tell a step where its rows will go, so we read the arguments of the call.
    """
    queries: dict[int, _Sink] = {}
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    while frame is not None and frame.f_globals.get("__name__", "").startswith("polars."):
        given = frame.f_locals
        if frame.f_code.co_name.startswith("sink_"):
            path = given.get("path")
            if isinstance(path, pl.PartitionBy):
                return [path]
            return [os.fsdecode(path)] if isinstance(path, str | os.PathLike) else []
        for value in given.values():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, pl.LazyFrame):
                    queries[id(each)] = weakref.ref(each)
        frame = frame.f_back
    return list(queries.values())
