"""Run ``df.imbalance.sample``: check its options, choose the rows, and weight them if asked.

With equal chances, the sample is the second part of a two-way split, so ``split/`` chooses it. With
``chance=``, `chances.py` does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.roles import number_column
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.errors import ImbalanceError, counted, listed, quoted, type_name
from imbalance_plugin.lazy import Frame, by_position, step_name
from imbalance_plugin.log import log_step
from imbalance_plugin.options import fixed_seed, one_of, random_stream
from imbalance_plugin.sampling.chances import Chances, draw_by_chance
from imbalance_plugin.split import run as splits
from imbalance_plugin.split.assignment import assign
from imbalance_plugin.split.classes import Classes
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import Reader
from imbalance_plugin.split.sizes import Sizes, rounded_quotas
from imbalance_plugin.table.bottom_k import RandomNumbers
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import Names, column, count_rows, existing, unused_name
from imbalance_plugin.table.strata import rows_where
from imbalance_plugin.table.table import FrameTable, Table


def sample(
    frame: Frame, target: Names | None, chance: str | pl.Expr | None, reweight: bool, **options: Any
) -> Frame:
    request = SampleRequest.of(frame.collect_schema(), target, chance, reweight, **options)
    if target is not None and chance is None and not reweight:
        return splits.sample(frame, target, **{**options, "seed": request.split.seed})
    if isinstance(frame, pl.DataFrame):
        return _sampled(frame, request)
    name = step_name("sample", target, request.split.seed)
    return row_step(name, request.result_schema, _sampled, frame, request)


def _sampled(frame: Frame, request: SampleRequest) -> Frame:
    return select(FrameTable(frame), request).of(frame)


@dataclass(frozen=True)
class SampleRequest:
    """The checked options of ``sample``.

    ``extra_columns`` are working columns: each row's chance, and if no target was given, one class
    for all rows. ``split`` is the equivalent split of the input with those columns.
    """

    split: SplitRequest
    extra_columns: tuple[pl.Expr, ...]
    has_target: bool
    chance: str | pl.Expr | None
    reweight: bool
    result_schema: pl.Schema

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        target: Names | None,
        chance: str | pl.Expr | None = None,
        reweight: bool = False,
        *,
        n: int | None = None,
        fraction: float | None = None,
        **given: Any,
    ) -> SampleRequest:
        options: dict[str, Any] = dict.fromkeys(["group", "key", "bins", "seed"])
        options |= {"stable": False, **given}
        if options["key"] and not options["stable"]:
            options["seed"] = fixed_seed(options["seed"], keyed=True)
        one_of("reweight", reweight, [True, False])
        sizes, extra, has_target = Sizes.sample(n, fraction), [], target is not None
        if target is None:
            if options["bins"] is not None:
                raise ImbalanceError("bins= needs a target to cut into bins.")
            target = unused_name("all rows", schema)
            extra.append(pl.lit(True).alias(target))
        if chance is not None:
            if options["group"] or options["stable"]:
                raise ImbalanceError(
                    "chance= draws an exact number of single rows, so it goes with neither group= "
                    "nor stable=True. With key=, most rows stay when others are added."
                )
            extra.append(_chance_column(schema, chance).alias(unused_name("chance", schema)))
        if reweight and WEIGHT in schema:
            number_column(schema, "weight", WEIGHT)
        working = pl.LazyFrame(schema=schema).with_columns(extra).collect_schema()
        split = SplitRequest.of(working, sizes, target, time=None, gap=None, **options)
        if chance is not None and working[split.targets[0]] == pl.List:
            raise ImbalanceError("chance= cannot go with lists of labels. Leave the target out.")
        result = pl.Schema({**schema, WEIGHT: pl.Float64()}) if reweight else schema
        return cls(split, tuple(extra), has_target, chance, reweight, result)


def _chance_column(schema: pl.Schema, chance: object) -> pl.Expr:
    if isinstance(chance, str):
        chance = column(existing(schema, "chance", chance))
    if not isinstance(chance, pl.Expr):
        raise ImbalanceError(
            f"chance= must be the name of a column, or an expression; got {type_name(chance)}."
        )
    for name in chance.meta.root_names():
        existing(schema, "chance", name)
    found = pl.LazyFrame(schema=schema).select(chance).collect_schema()
    if len(found) != 1:
        raise ImbalanceError(f"chance= must give one column; it gives {listed(found) or 'none'}.")
    number_column(found, "chance", found.names()[0])
    return chance.cast(pl.Float64)


@dataclass(frozen=True)
class Selection:
    """The sorted positions of the sampled rows, and with ``reweight``, their inverse chances."""

    numbers: Ints
    weights: Floats | None

    def within(self, rows: slice) -> Selection:
        """Return the part of the selection within these rows, with positions from their start."""
        own = slice(*self.numbers.searchsorted([rows.start, rows.stop]))
        weights = None if self.weights is None else self.weights[own]
        return Selection(self.numbers[own] - rows.start, weights)

    def of(self, frame: Frame) -> Frame:
        """Return the selected rows. If the frame has weights, they are multiplied by the new."""
        added = {} if self.weights is None else {WEIGHT: pl.Float64}
        return by_position(frame, lambda rows, at: self.within(at)._taken(rows), added)

    def _taken(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows[self.numbers]
        if self.weights is None:
            return rows
        own = pl.Series(WEIGHT, self.weights)
        return rows.with_columns(own * rows[WEIGHT].cast(pl.Float64) if WEIGHT in rows else own)


def select(table: Table, request: SampleRequest) -> Selection:
    """Decide which rows are drawn. All warnings and refusals come from here, before any row."""
    split, table = request.split, table.with_columns(request.extra_columns)
    if request.chance is None:
        return _by_split(table.select(split.schema.names()).read_once(), request)
    chance = request.extra_columns[-1].meta.output_name()
    needed = [*(split.targets if request.has_target else ()), *split.key, chance]
    return _by_chance(table.select(list(dict.fromkeys(needed))).read_once(), request, chance)


def _by_split(table: Table, request: SampleRequest) -> Selection:
    split = request.split
    assignment = assign(table, split)
    classes, rule = assignment.classes, assignment.rule
    if split.key or split.stable:
        found = table.map_batches(functools.partial(_drawn_classes, classes, rule.reader))
    else:  # A rule by position must see the batches one at a time, in order.
        read = functools.partial(_drawn_classes, classes, functools.cache(rule.reader))
        found = map(read, table.map_batches(pl.DataFrame.clone))
    is_drawn, codes = map(np.concatenate, zip(*found, strict=True))
    numbers = np.flatnonzero(is_drawn)
    if not request.reweight:
        return Selection(numbers, None)
    if split.stable:
        return Selection(numbers, np.full(len(codes), float(1 / split.sizes.shares[-1])))
    counts, drawn = classes.strata.counts, assignment.placed[:, -1]
    return Selection(numbers, counts[codes] / drawn[codes])


def _drawn_classes(
    classes: Classes, reader: Callable[[], Reader], batch: pl.DataFrame
) -> tuple[Mask, Ints]:
    is_drawn = reader()(batch) == 1
    return is_drawn, classes.codes(rows_where(batch, is_drawn))


def _by_chance(table: Table, request: SampleRequest, chance: str) -> Selection:
    split = request.split
    classes = Classes.of(table, split) if request.has_target else None
    counts = classes.strata.counts if classes else np.array([sum(table.map(count_rows))])
    names = classes.members[2] if classes else []
    wanted = split.sizes.resolved(int(counts.sum()))
    sizes = rounded_quotas(counts, wanted, random_stream("split", split.own_seed))[:, -1]
    if counts.sum() and not sizes.any():
        split.caller.warn("size_moved", "The sample is empty: that fraction rounds to 0. Pass n=.")
    elif missing := [name for name, size in zip(names, sizes, strict=False) if not size]:
        split.caller.warn(
            "class_missing_from_part",
            f"The sample has no row of {listed(missing)}, whose share is too small for one. Ask "
            "for more rows, or leave the target out.",
        )
    numbers: Ints = np.empty(0, np.int64)
    weights: Floats = np.empty(0)
    if sizes.any():
        numbers, weights = draw_by_chance(
            table,
            Chances(chance, classes.codes if classes else None),
            counts,
            sizes,
            RandomNumbers(split.key, f"sample {split.seed}"),
            lambda code: f" of class {quoted(names[code])}" if classes else "",
        )
    if request.reweight and (
        never := sum(table.map_batches(functools.partial(_count_zeros, chance)))
    ):
        split.caller.refuse(
            "uncovered",
            f"chance= is 0 in {counted(never)}. Those are never drawn, so no weights can make the "
            "sample stand for them. Give every row a chance, as with .clip(0.001), or filter them "
            "away first.",
        )
    options = {
        "target": request.has_target and split.targets,
        "chance": str(request.chance),
        "key": split.key,
        "reweight": request.reweight,
    }
    log_step(
        "sample", options, split.seed, {"before": int(counts.sum()), "after": int(sizes.sum())}
    )
    return Selection(numbers, weights if request.reweight else None)


def _count_zeros(chance: str, batch: pl.DataFrame) -> int:
    return int((batch[chance] == 0).sum())
