"""Decide everything about a resample, and find every warning and refusal, before a row is built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.errors import Warn
from imbalance_plugin.frames.features import FeatureChoice
from imbalance_plugin.frames.kinds import Reading, Readings, read_kinds_of_pieces
from imbalance_plugin.frames.value_tally import ValueTally
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.settings import searching
from imbalance_plugin.resample import provenance_columns, safeguards
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.decision import Decision, decide
from imbalance_plugin.resample.kept import Kept
from imbalance_plugin.resample.recipes import Recipes
from imbalance_plugin.resample.request import Request, without_features
from imbalance_plugin.resample.reweighting import weight_factors
from imbalance_plugin.resample.source import Held, Source, bounds, rescaled

_NO_READINGS = Readings({})
_GLANCED_ROWS = 4096


@dataclass(frozen=True)
class Plan:
    """Which rows stay, how the weights of each stratum are rescaled, and the new rows."""

    kept: Kept | None
    factors: Floats | None
    recipes: Recipes
    builder: Builder

    @classmethod
    def of(
        cls,
        source: Source,
        request: Request,
        class_sizes: ClassSizes,
        held: Held | None,
        readings: Readings,
        warn: Warn,
        batch_rows: int | None,
    ) -> Plan:
        safeguards.warn_of_mixed_parts(source, request, warn)
        empty = request.schema.to_frame()
        if request.strategy.needs == "counts":
            readings = _NO_READINGS
        else:
            at_hand = empty if held is None else held.frame
            if request.strategy.needs == "batches":
                safeguards.refuse_too_many_rows(class_sizes)  # They are known by their numbers.
                first = np.arange(min(_GLANCED_ROWS, source.strata.counts.sum()))
                at_hand = source.take(first, readings.features)
            safeguards.warn_of_misread_columns(at_hand, request, readings, warn)
        encoding = Encoding.of(empty, readings.features, readings)
        with searching(approximate=request.approximate, caller=request.caller):
            decision = decide(source, request, class_sizes, held, encoding, batch_rows, warn)
        recipes = decision.recipes
        if held is None and recipes:
            numbers = recipes.narrow_to_parents().astype(int)
            rows = source.take(numbers, request.schema.names())
            held = Held(rows, source.strata.codes(rows), numbers)

        factors = None
        if request.reweight:
            factors = weight_factors(source, request, class_sizes, decision, held)
        else:
            _warn_of_wrong_weights(request, decision, warn)
        parents = empty if held is None or not recipes else _parents(held, request, factors)
        clipped, binned_target = [], None
        if recipes.moves_numbers:
            safeguards.warn_of_counters(source, parents, request, readings, warn)
            if recipes.leaves_parents:
                clipped = list(readings.of_kind("whole", "continuous"))
            if request.bins:
                binned_target = (
                    request.bins,
                    _reading_of_target(source, request.bins.column, empty),
                )
        limits = bounds(source, clipped) if clipped else None
        builder = Builder(parents, encoding, readings, limits, binned_target)
        return cls(decision.kept, factors, recipes, builder)


def read_features(
    source: Source, requests: Sequence[Request], tallies: Mapping[str, ValueTally] | None = None
) -> Readings:
    """Read the kinds once, from the input of a call, so that each step of a chain has the same."""
    using = [request for request in requests if request.strategy.needs != "counts"]
    if not using:
        return _NO_READINGS
    readings = read_kinds_of_pieces(source.each_piece, using[0].choice, tallies)
    if not readings.features:
        raise without_features(using[0].strategy_name)
    return readings


def hold_for_strategy(source: Source, request: Request, class_sizes: ClassSizes) -> Held | None:
    if request.strategy.needs == "all":
        return source.hold(None)
    growing = class_sizes.growing()
    return source.hold(growing) if len(growing) and request.strategy.needs != "batches" else None


def _parents(held: Held, request: Request, factors: Floats | None) -> pl.DataFrame:
    """Return the held rows with the weights and provenance that new rows start from."""
    rows = held.frame if factors is None else rescaled(held.frame, factors[held.strata])
    if request.adds_provenance:
        return provenance_columns.as_originals(rows, pl.Series(held.numbers))
    return rows


def _warn_of_wrong_weights(request: Request, decision: Decision, warn: Warn) -> None:
    kept = decision.kept
    if kept is not None and kept.weights is not None:
        safeguards.warn_of_dropped_weights(request, warn)
    if request.has_weights and (decision.recipes or (kept is not None and not kept.mask.all())):
        safeguards.warn_of_stale_weights(warn)


def _reading_of_target(source: Source, target: str, empty: pl.DataFrame) -> Reading:
    choice = FeatureChoice.checked(empty.schema, target=None, features=target, kinds=None)
    return read_kinds_of_pieces(source.each_piece, choice)[target]
