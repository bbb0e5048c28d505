"""Count the strata of a table, and tell which stratum each row of a batch belongs to.

A stratum is one distinct combination of values in some columns, such as one class. Its *code* is
its position among the sorted strata. A row can be addressed as "the i-th row of this stratum", so a
method can choose rows from the counts alone, and pick them out in a later pass.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import AnyFrame, Frame, masked
from imbalance_plugin.table.names import known_series, known_values
from imbalance_plugin.table.table import Table

# Up to here, one comparison for each stratum is faster than a join or a sort.
_FEW_STRATA = 6
# From here on, leaving out the commonest value repays its cost. This too affects only speed.
_MANY_ROWS = 50_000
# The attribute in which a filtered query keeps its input and its mask.
_FILTER = "_imbalance_filter"


@dataclass(frozen=True)
class Strata:
    """The distinct rows of ``columns``, sorted with nulls last, and how often each occurs."""

    columns: tuple[str, ...]
    keys: pl.DataFrame
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, frame: AnyFrame, columns: Sequence[str]) -> Strata:
        """Count the strata in one pass over those columns."""
        if isinstance(frame, pl.DataFrame) and len(columns) == 1:
            key = known_series(frame, columns[0]).alias("key0")
            if key.dtype == pl.Boolean:
                return cls(tuple(columns), *_flag_counts(key))
            table = _value_counts(key)
        else:
            table = frame.lazy().group_by(_keys(frame.collect_schema(), columns)).len().collect()
        names = table.columns[:-1]
        table = table.sort(names, nulls_last=True)
        return cls(tuple(columns), table[names], table["len"].to_numpy().astype(np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The position at which each stratum would begin, if the rows were sorted by stratum."""
        return np.cumsum(self.counts) - self.counts

    def codes(self, batch: pl.DataFrame) -> Ints:
        """Return the code of each row's stratum."""
        dtype = np.min_scalar_type(len(self))
        if len(self.columns) == 1 and len(self) <= _FEW_STRATA:
            numbers = pl.Series(np.arange(len(self), dtype=dtype))
            chosen, matched = pl.Series(np.zeros(batch.height, dtype)), 0
            values, known = known_series(batch, self.columns[0]), self.keys.to_series()
            # The operator starts no query, which matters in a small call, but cannot match null.
            is_plain = not (values.has_nulls() or known.has_nulls() or values.dtype.is_nested())
            for code in range(len(self)):
                key = known.slice(code, 1)
                match = values == key if is_plain else values.eq_missing(key)
                matched += int(match.sum())
                # Converting the mask for NumPy would take many times as long.
                chosen = numbers.slice(code, 1).zip_with(match, chosen) if code else chosen
            codes = chosen.to_numpy(writable=True)
        else:
            keys = batch.select(_keys(batch.schema, self.columns))
            found = keys.join(
                self.keys.with_row_index("code"),
                on=keys.columns,
                nulls_equal=True,
                maintain_order="left",
            )
            codes, matched = found["code"].to_numpy().astype(dtype), found.height
        if matched != batch.height:
            raise changed()
        return codes


def count_strata(table: Table, columns: tuple[str, ...]) -> tuple[Strata, list[Strata]]:
    """Count the strata of a whole table, and the same strata in each of its pieces."""
    found = list(table.map(functools.partial(Strata.of, columns=columns)))
    if len(found) == 1:
        return found[0], found
    keys = pl.concat(each.keys for each in found)
    distinct = Strata.of(keys, keys.columns)
    counts = np.zeros((len(found), len(distinct)), np.int64)
    for line, each in zip(counts, found, strict=True):
        line[distinct.codes(each.keys)] = each.counts
    whole = Strata(columns, distinct.keys, counts.sum(axis=0))
    return whole, [replace(whole, counts=line) for line in counts]


class Cursor:
    """Follows one pass over a frame, and counts how many rows of each stratum have gone by.

    It raises if the counts differ from those of the strata, which means that the input has changed.
    """

    def __init__(self, strata: Strata) -> None:
        self._strata = strata
        self._seen = np.zeros_like(strata.counts)

    def advance(self, batch: pl.DataFrame) -> Ints:
        """Count the next batch, and return the stratum of each of its rows."""
        codes = self._strata.codes(batch)
        self._seen = self._seen + sizes_of(codes, len(self._strata))
        if (self._seen > self._strata.counts).any():
            raise changed()
        return codes

    def look_up(self, batch: pl.DataFrame, values: NDArray[Any]) -> NDArray[Any]:
        """Count the next batch, and return the entry of ``values`` for each of its rows.

        ``values`` has one entry for each row of the frame, sorted by stratum.
        """
        first = self._strata.starts + self._seen
        codes = self.advance(batch)
        sizes = self._strata.starts + self._seen - first
        found = np.ones(len(codes), values.dtype)
        if len(sizes) <= _FEW_STRATA:
            for code, (start, size) in enumerate(zip(first, sizes, strict=True)):
                own = values[start : start + size]
                if not (own == 1).all():  # A class that stays whole has only ones, so skip it.
                    found[codes == code] = own
        else:
            found[np.argsort(codes, kind="stable")] = values[spans(first, sizes)]
        return found

    def finish(self) -> None:
        """Raise if the pass has seen fewer rows than were counted."""
        if (self._seen != self._strata.counts).any():
            raise changed()


def drawn_from_each(rng: np.random.Generator, lengths: Ints, size: int) -> Ints:
    """Draw ``size`` rows at random from blocks of these lengths, and count those from each.

    The counts have the multivariate hypergeometric distribution.
    """
    # Toss a coin for each row, then flip a few at random to make the total exact. No row is
    # favored, and unlike NumPy's hypergeometric draw this works past a billion.
    taken: Ints = rng.binomial(lengths, size / max(1, lengths.sum()))
    surplus = int(taken.sum()) - size
    flippable = taken if surplus > 0 else lengths - taken
    flips = rng.choice(flippable.sum(), abs(surplus), replace=False)
    flipped = np.searchsorted(np.cumsum(flippable), flips, side="right")
    taken -= np.sign(surplus) * np.bincount(flipped, minlength=len(lengths))
    return taken


def rows_where(frame: Frame, mask: Mask) -> Frame:
    """Filter a frame by a NumPy mask. A query must give its rows in a fixed order."""
    if isinstance(frame, pl.LazyFrame):
        return _filtered_query(frame, mask)
    if np.count_nonzero(mask) * 20 < len(mask):  # A filter would still walk every column whole.
        return frame[np.flatnonzero(mask)]
    return frame.filter(pl.Series(mask))


def _filtered_query(query: pl.LazyFrame, mask: Mask) -> pl.LazyFrame:
    """Filter a query. A filter of our own filter becomes one, or a chain would take quadratic time.

    That is not done once most rows are gone, as later filters are then cheap and their masks small.
    """
    unfiltered, earlier = getattr(query, _FILTER, (None, None))
    if earlier is not None and len(earlier) <= 2 * len(mask):
        if earlier.sum() != len(mask):
            raise changed()
        both = np.zeros(len(earlier), bool)
        both[earlier.to_numpy()] = mask
        query, mask = cast(pl.LazyFrame, unfiltered), both
    bits = pl.Series(mask)  # The query holds it, and it takes an eighth of the memory.
    result = masked(query, bits)
    vars(result)[_FILTER] = query, bits
    return result


def repeated_positions(times: Ints, batch_rows: int) -> Iterator[Ints]:
    """Yield ``np.arange(len(times)).repeat(times)`` in batches."""
    ends = np.cumsum(times, dtype=np.int64)
    for start in range(0, int(times.sum()), batch_rows):
        low, high = np.searchsorted(ends, [start, start + batch_rows], side="right")
        positions = np.arange(low, min(high + 1, len(times)))
        reached = np.minimum(ends[positions], start + batch_rows)
        yield positions.repeat(np.diff(reached, prepend=start))


def _flag_counts(key: pl.Series) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """Return the sorted keys of a Boolean column and their counts, which need no hashing."""
    trues, nulls = int(key.sum()), key.null_count()
    counts = {False: key.len() - trues - nulls, True: trues, None: nulls}
    present = [value for value in counts if counts[value]]
    keys = pl.Series(key.name, present, pl.Boolean).to_frame()
    return keys, np.array([counts[value] for value in present], np.int64)


def _value_counts(key: pl.Series) -> pl.DataFrame:
    """Count values faster than ``group_by``, by not hashing the one that seems the commonest."""
    if key.dtype.is_nested() or key.len() <= _MANY_ROWS:
        return key.value_counts(name="len")
    commonest = key.gather_every(key.len() // 100).value_counts(sort=True).to_series().head(1)
    others = key.filter(key.ne_missing(commonest))
    count = pl.Series("len", [key.len() - others.len()], pl.get_index_type())
    return pl.concat([others.value_counts(name="len"), pl.DataFrame([commonest, count])])


def sizes_of(codes: Ints, strata: int) -> Ints:
    """Count how often each code occurs."""
    if strata <= _FEW_STRATA:
        return np.array([np.count_nonzero(codes == code) for code in range(strata)], np.int64)
    return np.bincount(codes, minlength=strata)


def spans(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate the integer ranges that have these ``starts`` and ``lengths``."""
    return np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)


def _keys(schema: pl.Schema, columns: Sequence[str]) -> list[pl.Expr]:
    return [known_values(schema, name).alias(f"key{i}") for i, name in enumerate(columns)]


def changed() -> ImbalanceError:
    """Return the error for an input that gave different rows in two passes."""
    return ImbalanceError(
        "The input gave different class counts on two reads, so the result would be wrong. Run it "
        "again once its files are complete, or write the input to a file and scan that."
    )
