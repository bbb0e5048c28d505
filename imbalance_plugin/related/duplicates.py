"""Find out whether a table holds more duplicates than chance explains.

Rows are sampled by a hash of their values, so a row is sampled together with its duplicates, and
the order of the rows does not matter. A few columns with many values are read first, since they are
enough to show that most tables have no duplicates.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice
from imbalance_plugin.columns.dtypes import TEXT, is_embedding, is_measurable
from imbalance_plugin.columns.schema.inference import InferredColumn, infer_schema
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.columns.schema.times import TimeAccumulator
from imbalance_plugin.lazy import detached
from imbalance_plugin.related.chance_duplicates import beyond_chance, chance_of_rows
from imbalance_plugin.related.labels import RowLabels, glance
from imbalance_plugin.related.samples import dense_ranks, has_fractions
from imbalance_plugin.stats.shares import BEYOND_CHANCE
from imbalance_plugin.table.names import known_values, series
from imbalance_plugin.table.samples import row_cells
from imbalance_plugin.table.table import Table

LEAST_SHARE = 0.01
"""Fewer repeats than this share of a class hardly move a score."""

# These bound the time and the memory. 8,192 rows show 1% of duplicates as 80 rows.
_CLASS_ROWS, _FEWEST_CLASS_ROWS, _SAMPLED_CELLS = 2**13, 2**8, 2**21
_MOST_TIMES = 100  # More repeats of one row add no evidence.
_MAY_BE_AN_ID = 0.9  # A column with a larger share of distinct values may be left uncompared.
# With this many possible combinations for each row, chance repeats are far below LEAST_SHARE.
_SPARE_VARIETY = 1e4
_MOST_PROBES, _PROBED_COLUMNS = 12, 40  # These only bound the time.
# Polars copies rows to hash them. In slices of this size, 28 columns hash three times as fast.
_HASHED_ROWS = 2**15


@dataclass(frozen=True)
class EqualRows:
    """The duplicates of a table: rows that are equal in these ``columns``.

    ``share`` is the share of all rows that repeat another. ``common`` has the hashes of the rows
    that repeat by chance.
    """

    columns: tuple[str, ...]
    share: float
    common: tuple[int, ...] = ()

    def hashes(self, schema: pl.Schema) -> pl.Expr:
        return row_hash(schema, self.columns, ignore_spelling=True)

    def keys(self, schema: pl.Schema) -> pl.Expr:
        """Return a key that equal rows share. It is null for rows that are equal by chance."""
        common = pl.Series(self.common, dtype=pl.UInt64).implode()
        return pl.when(~self.hashes(schema).is_in(common)).then(self.hashes(schema))

    def described(self) -> str:
        share = f"{self.share:.0%}" if self.share >= LEAST_SHARE else "Under 1%"
        return f"{share} of the rows repeat another, and chance cannot explain so many."


def is_compared(column: InferredColumn) -> bool:
    """Return whether rows are compared by this column. An id would make every row differ."""
    return column.kind != "carried" or column.is_free_text


def is_content(dtype: pl.DataType) -> bool:
    """Return whether a column of this dtype is compared although it is not a feature.

    ``features=`` cannot name such a column, so the user did not choose to leave it out.
    """
    return not (is_measurable(dtype) or is_embedding(dtype))


def row_hash(
    schema: pl.Schema, columns: Sequence[str], *, ignore_spelling: bool = False
) -> pl.Expr:
    """Hash these columns of each row.

    ``ignore_spelling`` ignores case and surrounding white space in text.
    """
    parts = [canonical(schema, name, schema[name]) for name in columns]
    if ignore_spelling:
        parts = [
            part.str.strip_chars().str.to_lowercase() if schema[name] in TEXT else part
            for name, part in zip(columns, parts, strict=True)
        ]
    return pl.struct(part.alias(f"part{i}") for i, part in enumerate(parts)).hash().alias("hash")


def canonical(schema: pl.Schema, name: str, dtype: pl.DataType) -> pl.Expr:
    """Select a column so that it can be compared with a column of this dtype in another frame."""
    wanted = pl.String() if dtype in (pl.Categorical, pl.Enum) else dtype
    return known_values(schema, name).cast(wanted, strict=False)


def find_duplicates(table: Table, labels: RowLabels, but: Collection[str] = ()) -> EqualRows | None:
    """Return the duplicates, or None if no class has enough. The columns in ``but`` are ignored."""
    schema, set_aside = table.schema, {*labels.columns, *ADDED_COLUMNS, *but}
    choice = FeatureChoice.checked(
        schema, target=labels.columns[0], features=None, kinds=None, excluded=set_aside
    )
    if not choice.candidates or not labels.rows:
        return None
    # Duplicates are equal in any subset of the columns, so a few columns can rule them out. The
    # factor of 4 allows for sampling error.
    probes = _probes(table.once(glance), choice.candidates, labels.rows)
    if probes and _repeats(_sample(table, labels, probes, ()), labels).max() < LEAST_SHARE / 4:
        return None
    inferred = infer_schema(table, choice)
    columns = tuple(
        name
        for name, dtype in schema.items()
        if (name in choice.candidates and is_compared(inferred[name]))
        or (name not in set_aside and is_content(dtype) and dtype != pl.Object)
    )
    return _beyond_chance(table, labels, columns) if columns else None


def _probes(first: pl.DataFrame, names: Sequence[str], rows: int) -> list[str]:
    """Choose a few columns for the first check, with enough values to tell all rows apart.

    Columns that may be ids or times are skipped, since the full check may not compare them.
    """
    variety, schema = {}, first.schema
    for name in sorted(names[:_PROBED_COLUMNS], key=lambda name: not schema[name].is_float()):
        values = series(first, name).drop_nulls()
        if not is_measurable(values.dtype) or proposal(name) or _may_be_times(values):
            continue
        # The inverse of the chance that two rows are equal, with one pair added as a margin.
        counts = values.unique_counts().to_numpy().astype(float)
        is_measurement = values.dtype.is_float() and has_fractions(values)
        if is_measurement or len(counts) <= _MAY_BE_AN_ID * len(values):
            variety[name] = len(values) ** 2 / (counts @ (counts - 1) + 2)
        if np.prod(list(variety.values())) > _SPARE_VARIETY * rows:
            break
    ranked = sorted(variety, key=variety.__getitem__, reverse=True)[:_MOST_PROBES]
    enough = np.cumprod([float(variety[name]) for name in ranked]).searchsorted(
        _SPARE_VARIETY * rows
    )
    return ranked[: enough + 1]


def _may_be_times(values: pl.Series) -> bool:
    return not values.dtype.is_temporal() and not TimeAccumulator().with_rows(values).has_others


def _shares(labels: RowLabels, cells: int) -> Floats:
    """Return the share of each stratum that is sampled."""
    counts = labels.strata.counts
    most = min(_CLASS_ROWS, max(_FEWEST_CLASS_ROWS, _SAMPLED_CELLS // cells // len(counts)))
    return np.minimum(1, most / counts)


def _sample(
    table: Table, labels: RowLabels, hashed: Sequence[str], kept: Sequence[str]
) -> pl.DataFrame:
    """Sample the distinct rows by their hash.

    The result has each row's ``hash``, its ``stratum``, the ``share`` of that stratum that was
    sampled, the ``times`` that it occurs, and its values in the ``kept`` columns.
    """
    cells = row_cells(table.once(glance)[list(kept)]) if kept else 1
    shares = _shares(labels, cells)
    draw = functools.partial(
        _draw, labels, row_hash(table.schema, hashed, ignore_spelling=True), kept, shares
    )
    parts = list(table.select([*labels.columns, *hashed]).map_batches(draw))
    rows = _distinct(pl.concat(parts)) if len(parts) > 1 else parts[0]
    return rows.with_columns(share=pl.Series(shares[rows["stratum"].to_numpy()]))


def _draw(
    labels: RowLabels, hashed: pl.Expr, kept: Sequence[str], shares: Floats, batch: pl.DataFrame
) -> pl.DataFrame:
    parts = [rows.select(hashed) for rows in batch.iter_slices(_HASHED_ROWS)]
    hashes = pl.concat(parts or [batch.select(hashed)]).to_series().to_numpy()
    codes = labels.codes(batch)
    last = np.array([(int(share * 2**32) << 32) - 1 for share in shares], np.uint64)
    at = np.flatnonzero(hashes <= last.take(codes))
    rows = {"hash": hashes[at], "stratum": codes[at], "times": np.ones(len(at), np.int64)}
    values = {f"value{i}": series(batch, name).gather(at) for i, name in enumerate(kept)}
    return detached(_distinct(pl.DataFrame(rows | values)))


def _distinct(rows: pl.DataFrame) -> pl.DataFrame:
    if np.diff(np.sort(rows["hash"].to_numpy())).all():
        return rows
    strata = rows["stratum"].to_numpy().astype(np.int64)
    sets = dense_ranks(pl.Series(dense_ranks(rows["hash"]) * (strata.max() + 1) + strata))
    firsts = np.sort(pl.Series(sets).arg_unique().to_numpy())
    times = np.bincount(sets, rows["times"].to_numpy()).astype(np.int64)
    return rows[firsts].with_columns(times=times[sets[firsts]])


def _repeats(sample: pl.DataFrame, labels: RowLabels) -> Floats:
    """Return the share of each stratum's rows that repeat an earlier one."""
    strata, times = sample["stratum"].to_numpy(), sample["times"].to_numpy()
    rows = np.bincount(strata, times, len(labels.strata))
    return np.asarray(np.bincount(strata, times - 1, len(rows)) / rows.clip(1))


def _beyond_chance(table: Table, labels: RowLabels, columns: tuple[str, ...]) -> EqualRows | None:
    sample = _sample(table, labels, columns, columns).sort("stratum", "hash")
    repeats, counts = _repeats(sample, labels), labels.strata.counts
    if repeats.max() < LEAST_SHARE:
        return None
    each = np.arange(sample.height).repeat(sample["times"].clip(1, _MOST_TIMES).to_numpy())
    strata, times = (
        sample[name].to_numpy().astype(np.int64)[each] for name in ("stratum", "times")
    )
    chance, places = chance_of_rows(sample.select("^value.*$")[each], each, strata)
    sampled = np.bincount(strata, minlength=len(counts)).clip(1)
    scale = np.ones(len(counts))
    scale[strata] = 1 / sample["share"].to_numpy()[each]
    observed, expected, p_values = beyond_chance(
        chance, places, strata, 1 - 1 / times, scale, both_sampled=np.ones(len(counts))
    )
    is_many = (observed - expected) / sampled >= LEAST_SHARE
    if not (is_many & (p_values <= BEYOND_CHANCE / len(counts))).any():
        return None
    # Rows that chance repeats very often are not kept together, as they could overfill a part.
    by_chance = chance.by_values / sample["share"].to_numpy()
    common = sample["hash"].filter(by_chance >= _MOST_TIMES / 10)
    return EqualRows(columns, float(repeats @ counts / counts.sum()), tuple(common))
