"""A stratified hold-out split."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed
from imbalance_plugin.frames import labels, provenance
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.frames.strata import Cursor, Strata, rows_where
from imbalance_plugin.lazy import AnyFrame, Frame, batches, deferred, streamed
from imbalance_plugin.options import fixed_seed, proportion, round_half_up
from imbalance_plugin.split.quotas import held_out_counts

_SEED_PURPOSE = 2  # So that a split and a resample with one seed draw unrelated numbers.


@dataclass(frozen=True)
class _Request:
    target: str
    share: Fraction
    seed: int
    caller: Caller


def split(frame: Frame, target: str, *, test_size: float, seed: int | None) -> tuple[Frame, Frame]:
    schema = frame.collect_schema()
    request = _Request(
        labels.label_column(schema, target),
        proportion("test_size", test_size),
        fixed_seed(seed),
        Caller.find(),
    )
    if isinstance(frame, pl.DataFrame):
        strata, in_test = _assign(frame, request)
        mask = Cursor(strata).look_up(frame, in_test)
        return rows_where(frame, ~mask), rows_where(frame, mask)
    snapshot = _Snapshot(frame, request)
    train, test = (deferred(schema, functools.partial(snapshot.part, t)) for t in (False, True))
    return train, test


class _Snapshot:
    """One read of a lazy input, which both parts share.

    Two reads may give the rows in two orders, and parts drawn from each would overlap.
    """

    def __init__(self, frame: pl.LazyFrame, request: _Request) -> None:
        self._frame = frame
        self._request = request
        self._lock = threading.Lock()
        self._taken: tuple[Spool, Strata, NDArray[np.bool_]] | None = None

    def part(self, test: bool) -> pl.LazyFrame:
        schema = self._frame.collect_schema()
        with self._lock:
            if self._taken is None:
                rows = Spool(batches(self._frame))
                self._taken = (rows, *_assign(rows.lazy(schema), self._request))
        rows, strata, in_test = self._taken

        def produce(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
            cursor = Cursor(strata)
            for batch in rows.batches():
                yield rows_where(batch[list(columns)], cursor.look_up(batch, in_test) == test)

        return streamed(schema, produce)

    def __reduce__(self) -> NoReturn:
        raise ImbalanceError(
            "The parts of a lazy split share a snapshot that lives in this process, so they "
            "cannot be pickled. Pass key= with a column of unique ids, or collect them first."
        )


def _assign(frame: AnyFrame, request: _Request) -> tuple[Strata, NDArray[np.bool_]]:
    """Return the strata, and which rows are in test, in stratum order."""
    strata = Strata.of(frame, [request.target])
    classes = strata.keys.to_series()
    labelled = int(strata.counts[classes.is_not_null().to_numpy()].sum())
    labels.require_categorical(request.target, classes.drop_nulls(), labelled)
    rng = np.random.default_rng([_SEED_PURPOSE, request.seed])
    sizes = held_out_counts(strata.counts, request.share, rng)
    _warn(frame, request, strata, int(sizes.sum()))

    in_test = np.zeros(strata.counts.sum(), bool)
    for start, count, size in zip(strata.starts, strata.counts, sizes, strict=True):
        in_test[start + rng.choice(count, size, replace=False, shuffle=False)] = True
    return strata, in_test


def _warn(frame: AnyFrame, request: _Request, strata: Strata, test_rows: int) -> None:
    warn, classes = request.caller.warn, strata.keys.to_series()
    if message := labels.variants_message(request.target, classes):
        warn("label_variants", message)
    if lone := classes.filter(strata.counts == 1).drop_nulls().to_list():
        warn(
            "class_missing_from_part",
            f"Column {request.target!r} has only 1 row of {listed(lone)}. Such a row goes to "
            "train, so test lacks the class. Collect more rows, or merge it with another class.",
        )
    wanted = round_half_up(int(strata.counts.sum()) * request.share)
    if test_rows != wanted:
        warn(
            "size_moved",
            f"Test has {counted(test_rows)} and not {wanted:,}, so that each class is in train, "
            "and in test if it has two rows. Merge the rare classes to get the size you asked for.",
        )
    if provenance.ORIGIN in provenance.present(frame.collect_schema()) and (
        new := frame.lazy().select(provenance.is_new_row().sum()).collect().item()
    ):
        warn(
            "split_after_resample",
            f"This frame has {counted(new)} made by resampling. Their parents will land in the "
            "other part, so that even pure noise scores well. Split first, then resample the "
            "training part alone.",
        )
