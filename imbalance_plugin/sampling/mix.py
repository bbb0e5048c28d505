"""Shrink some classes and repeat others, until each has its share of a total size.

This is ``df.imbalance.mix``. `shares.py` sets the wanted total of each class. All rows of a class
are repeated as often as they fit into that total, and a bottom-k sample of them makes up the
remainder. So the rows of a class appear equally often, give or take one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask, Words
from imbalance_plugin.columns import labels as label_rules
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.dtypes import is_number
from imbalance_plugin.columns.roles import key_columns, number_column
from imbalance_plugin.columns.row_weights import WEIGHT, is_amount
from imbalance_plugin.errors import Caller, ImbalanceError, Warn, counted, listed, quoted
from imbalance_plugin.lazy import AnyFrame, Frame, batches, by_position, step_name, streamed
from imbalance_plugin.log import log_step
from imbalance_plugin.options import fixed_seed, one_of, whole_number
from imbalance_plugin.resample import safeguards
from imbalance_plugin.resample.parts import part_columns, refuse_marked_parts, training_strata
from imbalance_plugin.resample.request import starting_weights
from imbalance_plugin.resample.reweighting import weight_factors
from imbalance_plugin.resample.source import CountedPiece, Kept, Source
from imbalance_plugin.sampling.shares import MixtureOptions, above_zero, shown
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.bottom_k import BottomK, RandomNumbers, RandomOrder
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import Names, all_existing, series
from imbalance_plugin.table.samples import row_cells
from imbalance_plugin.table.strata import Strata, repeated_positions, rows_where, sizes_of
from imbalance_plugin.table.table import FrameTable, Table

_REMEDY = "Lower n="


def mix(frame: Frame, target: Names, **options: Any) -> Frame:
    request = MixRequest.of(frame.collect_schema(), target, **options)
    refuse_marked_parts(frame, request.targets, request.caller)
    if isinstance(frame, pl.DataFrame):
        return _mixed(frame, request)
    return row_step(step_name("mix", target, request.seed), request.schema, _mixed, frame, request)


def _mixed(frame: Frame, request: MixRequest) -> Frame:
    frame = frame.with_columns(request.extra_columns)
    plan = MixPlan.of(FrameTable(frame), request)
    rows = plan.factors.of(frame)
    stays = plan.times > 0
    if plan.times.max() < 2:
        return rows_where(rows, stays)
    # This is a stream, as the repeats are. Polars' own filter beside one would double the buffers.
    staying = by_position(rows, lambda batch, at: rows_where(batch, stays[at]), {})
    # Read only this range of rows again, which is short if the table is sorted by class.
    repeated = plan.times > 1
    start, stop = int(repeated.argmax()), len(repeated) - int(repeated[::-1].argmax())
    return _then_repeats(staying, rows.slice(start, stop - start), plan.times[start:stop])


def _then_repeats(staying: Frame, rows: Frame, times: Ints) -> Frame:
    """Return the rows that stay, followed by ``times - 1`` more copies of each of ``rows``."""
    if isinstance(rows, pl.DataFrame):
        return pl.concat([staying, *_repeats(rows, times, 2**32, rows.columns)], rechunk=False)
    batch_rows = max(1, capacity.built_cells // row_cells(rows))
    repeats = functools.partial(_repeats, rows, times, batch_rows)
    return pl.concat([staying, streamed(rows.collect_schema(), repeats)], parallel=False)


def _repeats(
    frame: AnyFrame, times: Ints, batch_rows: int, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    start = 0
    for batch in batches(frame, columns):
        own, start = times[start : start + batch.height], start + batch.height
        for positions in repeated_positions(np.maximum(own, 1) - 1, batch_rows):
            yield copies(batch, positions)


def copies(rows: pl.DataFrame, positions: Ints) -> pl.DataFrame:
    """Return the rows at these positions, marked as copies if they have provenance columns."""
    marks = provenance.of_new_rows(rows, pl.DataFrame({"source": positions}))
    return rows[positions].with_columns(**marks)


@dataclass(frozen=True)
class MixRequest:
    """The checked options of ``mix``. ``schema`` is that of the input with ``extra_columns``."""

    schema: pl.Schema
    extra_columns: tuple[pl.Expr, ...]
    targets: tuple[str, ...]
    n: float | None
    size: str | None
    mixture: MixtureOptions
    key: tuple[str, ...]
    reweight: bool
    has_weights: bool
    seed: int
    caller: Caller

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        target: Names,
        *,
        n: float | None = None,
        size: str | None = None,
        shares: Any = None,
        temperature: float | None = None,
        max_repeats: int | None = None,
        key: Names | None = None,
        reweight: bool = False,
        seed: int | None = None,
    ) -> MixRequest:
        if not (targets := all_existing(schema, "target", target)):
            raise ImbalanceError("target must name at least one column.")
        dtypes = [schema[label_rules.label_column(schema, name)] for name in targets]
        one_of("reweight", reweight, [True, False])
        if size is not None:
            number_column(schema, "size", size)
        if n is not None:
            is_whole = isinstance(n, float) and n.is_integer()  # As in n=1e6.
            n = above_zero("n", n) if size else whole_number("n", int(n) if is_whole else n)
        keys, in_use = key_columns(schema, key), (*targets, size or "")
        has_weights = WEIGHT in schema and is_number(schema[WEIGHT]) and WEIGHT not in in_use
        extra = (starting_weights(schema, in_use),) if reweight or has_weights else ()
        return cls(
            schema=pl.LazyFrame(schema=schema).with_columns(extra).collect_schema(),
            extra_columns=extra,
            targets=targets,
            n=n,
            size=size,
            mixture=MixtureOptions.checked(dtypes, shares, temperature, max_repeats),
            key=keys,
            reweight=reweight,
            has_weights=has_weights,
            seed=fixed_seed(seed, keyed=bool(keys)),
            caller=Caller.find(),
        )


@dataclass(frozen=True)
class WeightFactors:
    """The factor for each stratum's row weights, or None if the result has no weights."""

    strata: Strata
    factors: Floats | None

    def of(self, frame: Frame) -> Frame:
        return CountedPiece(self.strata, 0).staying(frame, self.factors, numbered=False)


@dataclass(frozen=True)
class MixPlan:
    """How many ``times`` each row appears, and with what weight."""

    times: Ints
    factors: WeightFactors

    @classmethod
    def of(cls, table: Table, request: MixRequest) -> MixPlan:
        """Read the table and decide. All warnings and refusals come from here, before any row."""
        with request.caller.gathering() as warn:
            parts = part_columns(table, request.targets, (), request.caller, warn)
            columns = (*parts, *request.targets)
            sizes = [request.size] if request.size else []
            weights = [WEIGHT] * request.has_weights
            needed = table.select(list(dict.fromkeys([*columns, *request.key, *sizes, *weights])))
            source = Source.of(needed, columns)
            strata, is_training = source.strata, training_strata(source.strata, parts)
            mixed = _mixed_strata(strata, is_training, request, warn)
            labels = _labels(strata, mixed, request.targets)

            unit = _size_unit(needed, request.size, int(strata.counts.sum()))
            numbers = RandomNumbers(request.key, f"mix {request.seed}")
            ranker = functools.partial(_ranked, strata, request.size, unit)
            order = RandomOrder(needed, strata.counts, numbers, ranker)
            totals = order.totals() if request.size else strata.counts
            found = totals[mixed].astype(np.float64) * unit
            others = float(totals[is_training & ~mixed].sum()) * unit
            wanted = request.n or float(totals[is_training].sum()) * unit
            if wanted <= others > 0:
                raise ImbalanceError(
                    f"The rows without a label stay as they are, and their total of "
                    f"{shown(others)} leaves nothing of n={shown(wanted)}. Filter them away, or "
                    "give them a label."
                )
            quotas = totals.astype(np.float64)
            quotas[mixed] = request.mixture.totals(labels, found, wanted, others) / unit
            epochs = np.divide(quotas, totals, out=np.ones(len(totals)), where=totals > 0)
            _refuse_too_large(table, strata, epochs)

            passes, extra, reached = _passes_and_remainders(order, strata, totals, epochs, request)
            times, rows = _repeat_counts(order, passes, extra)
            _warn_of_extremes(labels, strata.counts[mixed], rows[mixed], request.mixture, warn)
            factors = WeightFactors(strata, _factors(source, request, times, rows, mixed))
        _log(request, parts, labels, found, reached[mixed] * unit)
        return cls(times, factors)


def _mixed_strata(strata: Strata, is_training: Mask, request: MixRequest, warn: Warn) -> Mask:
    """Return which strata are mixed: training rows with a label in each column of the target."""
    keys = strata.keys[:, -len(request.targets) :]
    use: label_rules.Use = "score" if request.mixture.shares else "rebalance"
    for name, key in zip(request.targets, keys.filter(is_training), strict=True):
        label_rules.check_classes(name, key, strata.counts[is_training], request.caller, use, warn)
    mixed = (
        is_training & keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    )
    if not mixed.any():
        raise ImbalanceError(
            f"No row has a label in {listed(request.targets)}, so there is nothing to mix. Check "
            "the steps that come before."
        )
    if unlabelled := int(strata.counts[is_training & ~mixed].sum()):
        warn(
            "null_labels",
            f"{listed(request.targets)} is null in {counted(unlabelled)}. Null is not a class, so "
            "those are kept as they are, and count toward n=. To mix them too, use fill_null.",
        )
    return np.asarray(mixed)


def _labels(strata: Strata, mixed: Mask, targets: Sequence[str]) -> list[Any]:
    keys = strata.keys[:, -len(targets) :].filter(mixed)
    if keys.is_duplicated().any():
        raise ImbalanceError(
            f"These rows have several training parts in {listed(strata.columns[: -len(targets)])}. "
            "Mix each on its own, or drop the held-out rows and that column."
        )
    return [row if len(row) > 1 else row[0] for row in keys.rows()]


def _refuse_too_large(table: Table, strata: Strata, epochs: Floats) -> None:
    # The cap keeps an infinite total an integer. A cluster is limited only by 64-bit counts.
    added = round(min(1e30, (epochs - 1).clip(0) @ strata.counts))
    if table.frame is not None or added > 2**60:
        safeguards.refuse_too_many_rows(strata, added, _REMEDY)
    if isinstance(table.frame, pl.DataFrame):
        safeguards.refuse_too_much_memory(table.frame, added, _REMEDY)


def _size_unit(table: Table, size: str | None, rows: int) -> float:
    """Return the unit in which sizes are counted as integers, so that they can serve as ranks.

    It is the smallest power of two at which the total of all rows is sure to fit in 62 bits.
    """
    if size is None:
        return 1.0
    largest, bad = zip(*table.map(functools.partial(_largest_and_bad, size)), strict=True)
    if sum(bad):
        raise ImbalanceError(
            f"size: column {size!r} is null, negative or infinite in {counted(sum(bad))}. Give "
            "those rows a size of 0 or more, as with fill_null(0), or filter them away."
        )
    return math.ldexp(1, math.frexp(max(largest))[1] + rows.bit_length() - 62)


def _largest_and_bad(size: str, piece: AnyFrame) -> tuple[Any, ...]:
    sizes = number_column(piece.collect_schema(), "size", size)
    figures = piece.lazy().select(largest=sizes.max().fill_null(0), bad=(~is_amount(sizes)).sum())
    return figures.collect().row(0)


def _ranked(
    strata: Strata, size: str | None, unit: float, batch: pl.DataFrame, numbers: Words
) -> tuple[Ints, Words, dict[str, np.ndarray]]:
    if size is None:
        return strata.codes(batch), numbers, {}
    lengths = np.ceil(series(batch, size).cast(pl.Float64).to_numpy() / unit).astype(np.int64)
    return strata.codes(batch), numbers, {"length": lengths}


def _passes_and_remainders(
    order: RandomOrder, strata: Strata, totals: Ints, epochs: Floats, request: MixRequest
) -> tuple[Ints, BottomK, Floats]:
    """Split each stratum's ``epochs``, its wanted total over its own, into passes and a sample.

    Return the whole passes over each stratum, the rows that appear once more, and the totals that
    this reaches. In each class, one row lies across the wanted total. Those rows are taken by the
    largest remainder method, as many as bring the overall total nearest to the wanted one.
    """
    # Rounding errors must neither cost a whole pass nor decide between equal remainders.
    nearest = epochs.round()
    epochs = np.where(np.abs(epochs - nearest) <= 1e-13 * nearest, nearest, epochs)
    passes = np.floor(epochs).astype(np.int64)
    partial = np.flatnonzero(epochs > passes)
    rest = (epochs - passes)[partial] * totals[partial]
    ranks = np.minimum(rest.astype(np.int64), totals[partial] - 1)
    edge = order.at_ranks(partial, ranks, totals if request.size else None)
    short = rest - (ranks - edge.offsets)
    ties = hashed(strata.keys, strata.keys.columns[-len(request.targets) :], request.seed)
    by_remainder = np.lexsort((ties[partial], -(short / edge.lengths).round(6)))
    count = np.abs(np.append(0, edge.lengths[by_remainder].cumsum()) - short.sum()).argmin()
    taken = np.isin(np.arange(len(partial)), by_remainder[:count])

    extra, reached = order.empty_sample(), np.multiply(passes, totals, dtype=np.float64)
    extra.thresholds[partial] = edge.values + taken
    reached[partial] += ranks - edge.offsets + taken * edge.lengths
    return passes, extra, reached


def _repeat_counts(order: RandomOrder, passes: Ints, extra: BottomK) -> tuple[Ints, Ints]:
    """Return how often each row appears, and how many rows that gives each stratum."""
    narrow = passes.astype(np.min_scalar_type(passes.max() + 1))
    times, rows = [], np.zeros(len(passes), np.int64)
    for own, counts in order.map_batches(functools.partial(_repeat_counts_of_batch, narrow, extra)):
        times.append(own)
        rows += counts
    return np.concatenate(times), rows


def _repeat_counts_of_batch(passes: Ints, extra: BottomK, keyed: pl.DataFrame) -> tuple[Ints, Ints]:
    codes, marks = extra.of(keyed)
    rows = sizes_of(codes, len(passes)) * passes + sizes_of(codes[marks], len(passes))
    return passes[codes] + marks, rows


def _warn_of_extremes(
    labels: list[Any], before: Ints, after: Ints, mixture: MixtureOptions, warn: Warn
) -> None:
    classes = list(zip(labels, before.tolist(), after.tolist(), strict=True))
    for label, count, size in classes if mixture.max_repeats is None else ():
        if safeguards.is_steep(count, size):
            name = f"class {quoted(label)}"
            warn("steep_growth", safeguards.steep_growth(name, count, size, "pass max_repeats="))
    lost = (label for label, _, size in classes if not size)
    if unasked := [label for label in lost if (mixture.shares or {}).get(label) != 0]:
        warn(
            "class_left_out",
            f"The mixture has no row of {listed(unasked)}, since too little of the total was left "
            "for one. Raise n=, or give the class a share in shares=. A share of 0 leaves it out.",
        )


def _factors(
    source: Source, request: MixRequest, times: Ints, rows: Ints, mixed: Mask
) -> Floats | None:
    """Return the factor for each stratum's row weights, or None if the result has no weights."""
    if not request.extra_columns:
        return None
    strata, weights = source.strata, None
    if request.has_weights:
        kept = Kept(times > 0, True, times[times > 0].astype(np.float64))
        weights = source.weight_totals(None), source.weight_totals(kept)
    return weight_factors(
        (strata.counts, rows.astype(np.float64)),
        weights,
        mixed.astype(np.int64),
        lambda stratum: f"class {listed(strata.keys.row(stratum))}",
        reweight=request.reweight,
    )


def _log(
    request: MixRequest, parts: Sequence[str], labels: list[Any], before: Floats, after: Floats
) -> None:
    options = {name: getattr(request, name) for name in ("n", "size", "key", "reweight")}
    options = {"target": request.targets, **options, **vars(request.mixture), "parts": parts}
    totals = {"before": before, "after": after}
    counts = {
        name: {
            label: int(x) if x == int(x) else x
            for label, x in zip(labels, each.tolist(), strict=True)
        }
        for name, each in totals.items()
    }
    log_step("mix", options, request.seed, counts)
