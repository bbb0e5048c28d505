"""Weigh rows: by their class, or so that a sample matches known shares."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.errors import Caller, ImbalanceError, counted
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import new_column
from imbalance_plugin.frames.strata import Cursor, Strata
from imbalance_plugin.lazy import AnyFrame, Frame, batches, deferred, streamed
from imbalance_plugin.weights import raking
from imbalance_plugin.weights.schemes import Scheme, Weighting


def class_weights(
    frame: AnyFrame, target: str, *, scheme: Scheme, beta: float | None
) -> dict[Any, float]:
    target = labels.label_column(frame.collect_schema(), target)
    weighting = Weighting.checked(scheme, beta)
    strata = Strata.of(frame, [target])
    labelled = _labelled(strata, Caller.find())
    weights = _by_scheme(weighting, strata.counts[labelled])
    return dict(zip(strata.keys.to_series().drop_nulls(), weights.tolist(), strict=True))


def with_weights(
    frame: Frame,
    target: str,
    *,
    scheme: Scheme,
    beta: float | None,
    expected: Mapping[Any, float] | None,
    margins: Mapping[str, Mapping[Any, float]] | None,
    name: str,
) -> Frame:
    schema = frame.collect_schema()
    target = labels.label_column(schema, target)
    name = new_column(schema, name)
    known = raking.checked_margins(schema, target, expected, margins)
    if known and scheme != "balanced":
        raise ImbalanceError(
            f"expected and margins set the weights themselves, so scheme={scheme!r} cannot apply. "
            "Pass one or the other."
        )
    request = _Request(target, Weighting.checked(scheme, beta), known, name, Caller.find())
    if isinstance(frame, pl.LazyFrame):
        result = pl.Schema({**schema, name: pl.Float64()})
        return deferred(result, functools.partial(_plan, frame, request, result))
    strata, weights = request.weigh(frame)
    return frame.hstack([weights.gather(strata.codes(frame)).alias(name)])


@dataclass(frozen=True)
class _Request:
    target: str
    weighting: Weighting
    margins: Sequence[raking.Margin]
    name: str
    caller: Caller

    def weigh(self, frame: AnyFrame) -> tuple[Strata, pl.Series]:
        """Count the strata, and return the weight of a row in each."""
        columns = list(dict.fromkeys([self.target, *(margin.column for margin in self.margins)]))
        strata = Strata.of(frame, columns)
        labelled = _labelled(strata, self.caller)
        if unlabelled := int(strata.counts[~labelled].sum()):
            self.caller.warn(
                "null_labels",
                f"Column {self.target!r} has no label in {counted(unlabelled)}, whose weight is "
                "null. Drop those rows before training.",
            )
        counts = strata.counts[labelled]
        weights = np.full(len(strata), np.nan)
        if self.margins:
            levels = dict(zip(columns, strata.keys.filter(labelled), strict=True))
            weights[labelled] = raking.rake(levels, counts, self.margins, self.caller)
        else:
            weights[labelled] = _by_scheme(self.weighting, counts)
        return strata, pl.Series(weights, nan_to_null=True)


def _plan(frame: pl.LazyFrame, request: _Request, schema: pl.Schema) -> pl.LazyFrame:
    strata, weights = request.weigh(frame)

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        needed = {*wanted, *strata.columns} - {request.name}
        cursor = Cursor(strata)
        for batch in batches(frame, [name for name in schema if name in needed]):
            yield batch.hstack([weights.gather(cursor.advance(batch)).alias(request.name)])
        cursor.finish()

    return streamed(schema, produce)


def _labelled(strata: Strata, caller: Caller) -> Mask:
    """Tell which strata have a label, once the target has proved to hold classes."""
    target, keys = strata.columns[0], strata.keys.to_series()
    labelled = keys.is_not_null().to_numpy()
    labels.check_classes(target, keys, int(strata.counts[labelled].sum()), caller.warn)
    return labelled


def _by_scheme(weighting: Weighting, counts: NDArray[np.int64]) -> Floats:
    size = pl.col("size")
    weights = pl.DataFrame({"size": counts}).select(weighting.of_sizes(size, size > 0))
    return weights.to_series().to_numpy()
