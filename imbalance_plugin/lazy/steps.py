"""Run the plan of a step while Polars plans the query, once for each collect or sink.

A plan that reads its input three times would run the previous step's plan three times, and a chain
of steps would take exponential time. So each *run*, which is one collect or sink, caches its plans.
The cache is kept in a context variable, and another collect reads the data afresh. Where one step
directly follows another, it also takes that step's plan (`planned`) and its stream (`batches`)
without a query in between. Otherwise each read would start one nested query for each earlier step.
"""

from __future__ import annotations

import contextvars
import functools
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import polars as pl

from imbalance_plugin.errors import Caller
from imbalance_plugin.lazy import polars_api
from imbalance_plugin.lazy.blocking_threads import on_polars_thread, pending_plan, wait_for_room
from imbalance_plugin.lazy.detaching import detached, text_copies
from imbalance_plugin.lazy.polars_api import AnyFrame, Frame, numbered
from imbalance_plugin.lazy.scans import wants_only_paths
from imbalance_plugin.lazy.sinks import Sink, paths_of, sinks_of_call
from imbalance_plugin.lazy.streams import (
    OUR_NAME,
    batches,
    concatenated,
    cut,
    is_stream,
    python_source,
    streamed,
    with_batches,
)

_Change = Callable[[pl.DataFrame, slice], pl.DataFrame]

_UNGUARDED = "_imbalance_unguarded"
_STEP = "_imbalance_step"
# If a step keeps less than this share of the rows, it copies their text. Any result then holds at
# most twice its own text, and no step copies more than half of it.
_FEW_KEPT = 0.5

# Weak, since a run's plans hold this context inside Polars, a cycle that Python could never free.
_run: contextvars.ContextVar[Callable[[], _Run | None]] = contextvars.ContextVar(
    "run", default=lambda: None
)


def deferred(
    name: str, schema: pl.Schema, plan: Callable[..., pl.LazyFrame], *arguments: object
) -> pl.LazyFrame:
    """Return a LazyFrame that calls ``plan(*arguments)`` at each collect, and gives its rows.

    Pass the step's input among the arguments. ``name`` is what ``explain`` shows. The query can be
    pickled if ``plan`` can.
    """
    if polars_api.CAN_STREAM:
        # A union buffers some hundred MB, and our own reads need no guard.
        arguments = tuple(getattr(each, _UNGUARDED, each) for each in arguments)
        step = _named_step(name, schema, functools.partial(plan, *arguments))
        result = step.lazy()
        vars(result)[_STEP] = step
        return result
    _warn_of_fallback()
    one_row = pl.LazyFrame({"row": [0]})
    whole = functools.partial(on_polars_thread, _in_memory, plan, arguments)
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


def by_position(frame: Frame, change: _Change, added: Mapping[str, Any]) -> Frame:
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
        yield from _changed_batches(rows, change, columns, start)

    if not polars_api.CAN_STREAM:
        return streamed(result, produce)
    return python_source(
        result,
        lambda columns, predicate, limit: cut(
            produce(columns, None if limit else predicate), predicate, limit
        ),
    )


def _changed_batches(
    frame: pl.LazyFrame, change: _Change, columns: list[str], start: int = 0
) -> Iterator[pl.DataFrame]:
    schema = frame.collect_schema()
    for batch in batches(frame, [name for name in columns if name in schema] or schema.names()[:1]):
        changed = change(batch, slice(start, start := start + batch.height))
        yield detached(changed) if changed.height < _FEW_KEPT * batch.height else changed


def masked(frame: pl.LazyFrame, mask: pl.Series) -> pl.LazyFrame:
    """Keep the rows at which a mask is true. The query must give its rows in a fixed order.

    Polars applies the mask itself where it can, since a stream needs a second query, with buffers
    of its own. A stream is still used in three cases:

    - A filter follows, for which a stream can skip rows.
    - The input is a stream already, or an earlier step chose rows by position.
    - Few rows are kept, and they have nested or binary values, which only Python can detach.
    """
    run = _run.get()() or _Run()

    def keep(rows: pl.DataFrame, at: slice) -> pl.DataFrame:
        return rows.filter(mask[at])

    keeps_few = mask.sum() < _FEW_KEPT * len(mask)
    texts, others = text_copies(frame.collect_schema()) if keeps_few else ([], [])
    if run.is_filtered or run.has_positions or is_stream(frame) or others:
        return by_position(frame, keep, {})
    run.has_positions = True
    # A pass in Python is slower than the scan, and would let the buffers of Polars' filter fill up.
    in_python = functools.partial(_changed_batches, frame, keep)
    return with_batches(frame.filter(mask).with_columns(texts), in_python)


def after_the_rows(check: Callable[[], None]) -> None:
    """From a plan, register a check to run after the query's last row. The check may raise."""
    if run := _run.get()():
        run.checks.append(check)


def sink_paths() -> list[str]:
    """From a plan, return the files and folders that the running query will write, if known."""
    run = _run.get()()
    return paths_of(run.sinks) if run else []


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

    def __init__(self, sinks: Sequence[Sink] = ()) -> None:
        self.sinks = sinks
        self.plans: dict[str, pl.LazyFrame] = {}
        self.has_positions = False
        self.is_filtered = False  # Whether Polars has offered a filter to one of the steps.
        self.is_nested = False  # Whether a plan has run a query that holds an earlier step.
        self.checks: list[Callable[[], None]] = []

    def delivered(self, result: pl.LazyFrame, limit: int | None) -> pl.LazyFrame:
        """Return the last plan in a form that Polars can run outside this run's context."""
        schema = result.collect_schema()
        # Once Polars has the rows of a `head`, it would skip the branch that runs the checks.
        if not self.is_nested and (limit is None or not self.checks):
            if not self.checks:
                return result
            return concatenated(result, streamed(schema, self._end), parallel=False)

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

        return python_source(schema, read)

    def _end(self, _: list[str]) -> Iterator[pl.DataFrame]:
        for check in self.checks:
            check()
        yield from ()


class _LazyStep(polars_api.LazyFrameResolver):
    """The node in a Polars query that calls a step's plan when the query is collected."""

    def __init__(self, schema: pl.Schema, plan: Callable[[], pl.LazyFrame]) -> None:
        self._schema = schema
        self._plan = plan
        self._key = uuid.uuid4().hex

    def schema(self) -> pl.Schema:
        return self._schema

    def __reduce__(self) -> tuple[Any, ...]:
        if wants_only_paths.get():
            return object, ()
        return _named_step, (type(self).__name__, self._schema, self._plan)

    @property
    def resolve_lazyframe(
        self,
    ) -> Callable[..., tuple[pl.LazyFrame, polars_api.ResolvedLazyFrameProps]]:
        # Polars looks this up on the thread that collects, then calls it on another one. The
        # lookup is thus the one moment at which we can tell who is asking.
        context, sinks = contextvars.copy_context(), []
        if _run.get()() is None:
            wait_for_room()
            sinks = sinks_of_call()

        def resolve(
            *, limit: int | None, filters: Sequence[object], **_: object
        ) -> tuple[pl.LazyFrame, Any]:
            return context.run(on_polars_thread, self._resolve, sinks, limit, bool(filters))

        return pending_plan(resolve)

    def plan_in(self, run: _Run) -> pl.LazyFrame:
        """Return the result of the plan, which is called once in each run."""
        if self._key not in run.plans:
            run.plans[self._key] = self._plan()
        return run.plans[self._key]

    def _resolve(
        self, sinks: list[Sink], limit: int | None, is_filtered: bool
    ) -> tuple[pl.LazyFrame, Any]:
        is_last, run = _run.get()() is None, _run.get()() or _Run(sinks)
        _run.set(weakref.ref(run))
        run.is_filtered |= is_filtered
        run.is_nested |= not is_last
        result = run.delivered(self.plan_in(run), limit) if is_last else self.plan_in(run)
        # Without a version, Polars would reuse the plan of an earlier collect.
        return result, polars_api.ResolvedLazyFrameProps(version_key=uuid.uuid4().hex)


def _named_step(name: str, schema: pl.Schema, plan: Callable[[], pl.LazyFrame]) -> _LazyStep:
    """Make a step in a subclass of this name, since ``explain`` shows the name of the class."""
    return cast(_LazyStep, type(name, (_LazyStep,), {})(schema, plan))
