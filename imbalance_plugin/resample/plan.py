"""Plan one resampling step: make every decision, warning and refusal before any row is built.

`ResamplePlan.of` counts the classes, sets their wanted sizes, reads the rows that the strategy
needs, runs the strategy, and learns the rules for new rows. Eager frames, lazy frames and Dask
tables all go through it, so they give the same result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.columns.schema.inference import InferredSchema, value_questions
from imbalance_plugin.errors import Message, Warn, listed
from imbalance_plugin.log import is_logging, log_step
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.settings import searching
from imbalance_plugin.related.features import infer_features
from imbalance_plugin.resample import safeguards
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.decision import Decision, decide
from imbalance_plugin.resample.duplicates import warn_of_duplicates
from imbalance_plugin.resample.edits import Recipes, nearer_parents
from imbalance_plugin.resample.parts import part_columns
from imbalance_plugin.resample.preparation import prepared_builder
from imbalance_plugin.resample.request import ResampleRequest, without_features
from imbalance_plugin.resample.reweighting import weight_factors
from imbalance_plugin.resample.source import CountedPiece, Held, Source, rescaled
from imbalance_plugin.resample.strategies.at_random import RandomOver
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import Table, no_rows

_NOTHING_INFERRED = InferredSchema({})
# If no rows are held, this many are read to look for numbers stored as text.
# Such a column shows in any rows, so the number only bounds the read.
_CHECKED_ROWS = 4096
_REMEDY = "Lower balance= or counts="


@dataclass(frozen=True)
class ResamplePlan:
    """Everything that is needed to produce the result of one step.

    Attributes
    ----------
    pieces
        The rows that stay in each piece of the input.
    factors
        What each stratum's weights are multiplied by, or None if they do not change.
    recipes, builder
        The new rows, and what builds them.
    inferred
        The column kinds of the call's input. Every step of a chain uses the same ones.
    """

    pieces: list[CountedPiece]
    factors: Floats | None
    recipes: Recipes
    builder: Builder
    inferred: InferredSchema

    @classmethod
    def of(
        cls,
        table: Table,
        request: ResampleRequest,
        warn: Warn,
        batch_rows: int | None,
        inferred: InferredSchema | None = None,
    ) -> ResamplePlan:
        """Plan one step. Without ``batch_rows``, the new rows will be built all at once."""
        warn = log = _WarningLog(warn)
        others = [request.target, *request.choice.kinds]
        meant = (*request.by, *request.choice.candidates)
        parts = part_columns(table, others, meant, request.caller, warn)
        request = replace(request, by=tuple(dict.fromkeys([*request.by, *parts])))
        source = Source.of(table, request.strata_columns)
        class_sizes = ClassSizes.of(source.strata, request, parts, warn)
        # In these cases rows are numbered, and the numbers must fit Polars' index type.
        if (
            table.frame is not None
            or request.adds_provenance
            or request.strategy.needs == "batches"
        ):
            safeguards.refuse_too_many_rows(source.strata, class_sizes.added_rows, _REMEDY)
        if batch_rows is None and isinstance(table.frame, pl.DataFrame):
            safeguards.refuse_too_much_memory(table.frame, class_sizes.added_rows, _REMEDY)
        held, of_input = _held_and_inferred(source, request, class_sizes, inferred)
        inferred = of_input
        empty = no_rows(table)
        if request.strategy.needs == "counts":
            inferred = _NOTHING_INFERRED
        else:
            at_hand = empty if held is None else held.frame
            if request.strategy.needs == "batches":
                first = np.arange(min(_CHECKED_ROWS, source.strata.counts.sum()))
                at_hand = table.take(first, inferred.features)
            safeguards.refuse_misread_columns(at_hand, request, inferred, warn)
        encoding = Encoding.of(request.schema, inferred)
        deciding = _copying_if_only_text(request, class_sizes, inferred, warn)
        with searching(approximate=request.approximate, caller=request.caller):
            decision = decide(source, deciding, class_sizes, held, encoding, batch_rows, warn)
        recipes = decision.recipes
        if held is None and recipes:
            numbers = recipes.narrow_to_parents().astype(int)
            rows = table.take(numbers, request.schema.names())
            held = Held(rows, source.strata.codes(rows), numbers)

        factors = None
        if request.reweight or (request.has_weights and request.strategy.effect != "clean"):
            factors = _weight_factors(source, request, class_sizes, decision, held)
        parents = empty if held is None or not recipes else _parents(held, request, factors)
        builder = prepared_builder(source, request, class_sizes, inferred, held, parents, recipes)
        # Skip this if the strategy has already warned that it makes duplicates.
        if request.strategy.effect == "grow" and "copied_rows" not in log.codes:
            warn_of_duplicates(
                builder, recipes, [*request.strata_columns, *inferred.features], warn
            )
        if is_logging():
            _log(request, parts, source.strata, decision.sizes)
        return cls(source.keeping(decision.kept), factors, recipes, builder, of_input)


class _WarningLog:
    """Passes warnings on, and remembers their codes."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self.codes: set[str] = set()

    def __call__(self, code: str, message: Message) -> None:
        self.codes.add(code)
        self._warn(code, message)


def _copying_if_only_text(
    request: ResampleRequest, class_sizes: ClassSizes, inferred: InferredSchema, warn: Warn
) -> ResampleRequest:
    """Switch to random oversampling if all features are free text, which has no interpolation."""
    is_text = [inferred[name].is_free_text for name in inferred.features]
    if request.strategy.effect != "grow" or not (is_text and all(is_text)):
        return request
    if class_sizes.added_rows:
        warn(
            "copied_rows",
            f"The only features are free text ({listed(inferred.features)}), which cannot be "
            "interpolated, so the new rows are copies. Add an embedding of the text, or use "
            "oversample.",
        )
    return replace(request, strategy=RandomOver())


def _log(request: ResampleRequest, parts: Sequence[str], strata: Strata, sizes: Ints) -> None:
    goal = request.goal
    options = {
        "target": request.bins.column if request.bins else request.target,
        "strategy": request.strategy_name,
        **{
            name: x
            for name, x in getattr(request.strategy, "__dict__", {}).items()
            if name[0] != "_"
        },
        "balance": float(goal.balance) if goal.takes_sizes and goal.counts is None else None,
        "counts": goal.counts,
        "by": [name for name in request.by if name not in parts],
        "key": request.key,
        "parts": parts,
        "bins": request.bins and request.bins.edges,
        "reweight": request.reweight,
        "approximate": request.approximate,
    }
    classes = pl.DataFrame({"label": strata.keys.to_series(-1), "was": strata.counts, "is": sizes})
    labels, before, after = classes.group_by("label").sum().sort("label")
    counts = {"before": before, "after": after}
    by_label = {name: dict(zip(labels, each, strict=True)) for name, each in counts.items()}
    log_step("resample", options, request.seed[1], by_label)


def _held_and_inferred(
    source: Source,
    request: ResampleRequest,
    class_sizes: ClassSizes,
    inferred: InferredSchema | None,
) -> tuple[Held | None, InferredSchema]:
    """Read the rows that the strategy needs, and infer the column kinds in the same pass."""
    if request.first_to_need_features is None:
        inferred = _NOTHING_INFERRED
    needs, growing, held, values = request.strategy.needs, class_sizes.growing(), None, None
    if needs == "all" or (needs != "batches" and len(growing)):
        questions = value_questions(request.choice) if inferred is None else {}
        held, values = source.hold(
            None if needs == "all" else growing, questions, sampled=needs == "grown"
        )
    if inferred is None:
        inferred = infer_features(source.table, request.choice, values=values)
        if not inferred.features:
            raise without_features(request.first_to_need_features)
    return held, inferred


def _parents(held: Held, request: ResampleRequest, factors: Floats | None) -> pl.DataFrame:
    """Return the held rows with the weights and provenance that new rows start from."""
    rows = held.frame if factors is None else rescaled(held.frame, factors[held.strata])
    if request.adds_provenance:
        return provenance.as_originals(rows, pl.Series(held.numbers))
    return rows


def _weight_factors(
    source: Source,
    request: ResampleRequest,
    class_sizes: ClassSizes,
    decision: Decision,
    parents: Held | None,
) -> Floats:
    weights = None
    if request.has_weights:
        before = after = source.weight_totals(None)
        if decision.kept is not None:
            after = source.weight_totals(decision.kept)
        if parents is not None:
            after = after + _weights_of_new_rows(decision, parents, len(source.strata))
        weights = before, after
    rows, group_of = (source.strata.counts, decision.totals), class_sizes.group_numbers()
    return weight_factors(rows, weights, group_of, class_sizes.name, reweight=request.reweight)


def _weights_of_new_rows(decision: Decision, parents: Held, strata: int) -> Floats:
    """Return each stratum's total weight of new rows. Each has its nearer parent's weight."""
    children = np.zeros(parents.frame.height, np.int64)
    for recipes in decision.recipes.batches():
        children += np.bincount(nearer_parents(recipes, parents.strata), minlength=len(children))
    weights = children * parents.frame[WEIGHT].to_numpy()
    return np.bincount(parents.strata, weights, strata).astype(np.float64)
