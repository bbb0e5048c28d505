"""Find the entity or the day whose rows agree in their label far beyond chance.

One pass tallies the groups of each column that could be such a *tie*. Groups are sampled whole, by
the hash of their value, so memory is bounded and the order of the rows changes nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.choice import ADDED_COLUMNS
from imbalance_plugin.columns.dtypes import TEXT, is_measurable
from imbalance_plugin.columns.schema.proposals import (
    proposal,
    proposes_day_numbers,
    proposes_entity,
)
from imbalance_plugin.columns.schema.times import as_day, time_forms
from imbalance_plugin.columns.texts import PLACEHOLDER
from imbalance_plugin.related.outcomes import Outcomes
from imbalance_plugin.table.names import column, known_values, series
from imbalance_plugin.table.table import Table
from imbalance_plugin.threads import parallel_map

FEWEST_GROUPS = 20

_LEAST_CORRELATION = 0.05
# In a very rare class the correlation stays low, even if a neighbor makes it many times likelier.
_LEAST_LIFT = 3
_FALSE_ALARMS = 0.002
# The most rows that the middle row's group may have, unless the name says that it is an entity.
_SMALL_GROUP, _SMALL_NAMED_GROUP = 20, 100
_MANY_ENTITIES, _MANY_NUMBERS = 50, 100
_SAMPLED_ROWS, _SAMPLED_CELLS, _ENOUGH_GROUPS = 2**16, 2**21, 2**11
_NEARLY_ALL = 0.95
_DAYS_IN_A_MONTH = 31
_MOST_TIES = 5


@dataclass(frozen=True, eq=False)
class Tie:
    """A column whose rows belong together.

    Attributes
    ----------
    groups
        One value for each group. A row with null stands alone.
    count
        About how many groups there are.
    correlation
        That of the labels of two rows in a group.
    others
        The ties that stay divided when this one is kept whole.
    is_ordered
        Whether it is a day that ``time=`` takes as it is.
    """

    column: str
    kind: Literal["entity", "day"]
    groups: pl.Expr
    count: int = 0
    correlation: float = 0.0
    others: tuple[Tie, ...] = ()
    is_ordered: bool = False

    @property
    def is_named(self) -> bool:
        """Whether it is an entity whose name says that it is one."""
        is_key = proposal(self.column) == "identifier" or proposes_entity(self.column)
        return self.kind == "entity" and is_key

    @property
    def noun(self) -> str:
        return "day" if self.kind == "day" else repr(self.column)

    @property
    def crossing(self) -> Tie | None:
        """Another entity that has as good a claim as this one."""
        return next((other for other in self.others if other.is_named), None)


def find_tie(table: Table, target: str) -> Tie | None:
    """Return the tie of a table, if it has one."""
    return tie_of(table, Outcomes.of(table, target))


def tie_of(table: Table, outcomes: Outcomes, copies: pl.Expr | None = None) -> Tie | None:
    """Return the tie. Rows with one hash in ``copies`` count once."""
    if outcomes.rows < 2 * FEWEST_GROUPS or not outcomes.is_rare.any():
        return None
    candidates = list(_candidates(table, {*outcomes.columns, *ADDED_COLUMNS}))
    tallies = _tallies(table, outcomes, candidates, copies)
    eligible = {tie: groups for tie, groups in tallies.items() if _has_the_shape(tie, groups)}
    ties = []
    for tie, groups in eligible.items():
        correlation, p_value = _agreement(groups)
        if p_value <= _FALSE_ALARMS / len(eligible) and (
            not _is_bare_number(tie, groups) or _has_an_attribute(table, tie, groups, outcomes)
        ):
            count = round(groups.height / groups["share"][0])
            ties.append((_cleaned(tie, table.schema, count, correlation), groups))
    return _chosen(table, dict(ties)) if ties else None


def _candidates(table: Table, excluded: Collection[str]) -> Iterator[Tie]:
    schema = table.schema
    names = [name for name in schema if name not in excluded]
    forms = time_forms(table, names)
    for name in names:
        dtype = schema[name]
        values = column(name).cast(pl.String) if dtype in TEXT else known_values(schema, name)
        is_key = proposal(name) or proposes_entity(name)
        if name in forms:
            if forms[name] != "time of day":
                is_ordered = forms[name] != "ambiguous text"
                yield Tie(name, "day", as_day(name, dtype, forms[name]), is_ordered=is_ordered)
        elif dtype in TEXT or dtype.is_integer() or (is_key and dtype.is_numeric()):
            kind: Literal["entity", "day"] = "day" if proposes_day_numbers(name) else "entity"
            yield Tie(name, kind, values, is_ordered=kind == "day" and dtype not in TEXT)


def _tallies(
    table: Table, outcomes: Outcomes, candidates: Sequence[Tie], copies: pl.Expr | None
) -> dict[Tie, pl.DataFrame]:
    """Give the ``hash``, ``value``, ``rows`` and ``rare`` rows of a ``share`` of the groups."""
    budget = min(_SAMPLED_ROWS, max(2 * _ENOUGH_GROUPS, _SAMPLED_CELLS // max(1, len(candidates))))
    shares = dict.fromkeys(candidates, min(1, budget / outcomes.rows))
    shares |= {tie: 1 for tie in shares if tie.kind == "day"}
    tallies = {}
    while shares:
        needed = [*outcomes.columns, *(tie.column for tie in shares)]
        rows = table if copies is not None else table.select(needed)
        found = [pl.DataFrame()] * len(shares)
        for batch in rows.map_batches(functools.partial(_tally, outcomes, shares, copies)):
            found = [_added(*both, budget) for both in zip(found, batch, strict=True)]
        wider = {}
        for (tie, share), cells in zip(shares.items(), found, strict=True):
            tallies[tie] = _groups(cells, share)
            # Large groups are few, so a sample of them is too small.
            may_be_large = tie.kind == "day" or proposes_entity(tie.column)
            if may_be_large and share < 1 and tallies[tie].height < _ENOUGH_GROUPS / 2:
                wider[tie] = min(1, share * _ENOUGH_GROUPS / (tallies[tie].height + 1))
        shares = wider
    return tallies


def _tally(
    outcomes: Outcomes, shares: Mapping[Tie, float], copies: pl.Expr | None, batch: pl.DataFrame
) -> list[pl.DataFrame]:
    codes = outcomes.codes(batch)
    marks = {"labelled": outcomes.is_labelled.take(codes), "rare": outcomes.is_rare.take(codes)}
    labels, keys = pl.DataFrame(marks), ["value"]
    if copies is not None:
        labels = labels.with_columns(copy=batch.select(copies).to_series())
        keys.append("copy")

    def of_one(tie: Tie) -> pl.DataFrame:
        values = batch.select(tie.groups.alias("value")).to_series()
        rows = labels.with_columns(values)
        if shares[tie] < 1:
            rows = rows[np.flatnonzero(values.hash().to_numpy() <= int(shares[tie] * 2**64))]
        cells = rows.group_by(keys).agg(
            rows=pl.sum("labelled").cast(pl.Int64), rare=pl.sum("rare").cast(pl.Int64)
        )
        cells = cells.filter(pl.col("value").is_not_null() & (pl.col("rows") > 0))
        cells = cells.with_columns(hash=cells["value"].hash())
        if values.dtype == pl.String:  # Joining copies the text out of its batch.
            return cells.with_columns(pl.col("value").str.head(40) + " ")
        return cells

    return parallel_map(of_one, list(shares))


def _added(ours: pl.DataFrame, theirs: pl.DataFrame, budget: int) -> pl.DataFrame:
    both = pl.concat([ours, theirs]) if ours.width else theirs
    # Merging each time that the size passes a power of two keeps the work linear.
    before, after = ((each.height // budget).bit_length() for each in (ours, both))
    return _merged(both) if after > before else both


def _merged(cells: pl.DataFrame) -> pl.DataFrame:
    keys = [name for name in ("hash", "copy") if name in cells.columns]
    return cells.group_by(keys).agg(pl.first("value"), pl.sum("rows", "rare")).select(cells.columns)


def _groups(cells: pl.DataFrame, share: float) -> pl.DataFrame:
    cells = _merged(cells)
    if "copy" in cells.columns:
        once = cells.drop("copy").with_columns(
            rare=(pl.col("rare") > 0).cast(pl.Int64), rows=pl.lit(1, pl.Int64)
        )
        cells = _merged(once)
    is_real = ~_is_placeholder(pl.col("value"), cells.schema["value"])
    return cells.filter(is_real).sort("hash").with_columns(share=pl.lit(share, pl.Float64))


def _is_placeholder(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.String:
        return values.str.strip_chars().str.contains(PLACEHOLDER)
    return values == -1 if dtype.is_signed_integer() or dtype.is_float() else values.is_null()


def _cleaned(tie: Tie, schema: pl.Schema, count: int, correlation: float) -> Tie:
    dtype = pl.LazyFrame(schema=schema).select(tie.groups).collect_schema().dtypes()[0]
    groups = pl.when(~_is_placeholder(tie.groups, dtype)).then(tie.groups)
    return replace(tie, groups=groups, count=count, correlation=correlation)


def _has_the_shape(tie: Tie, groups: pl.DataFrame) -> bool:
    """Tell entities and days from categories, by the number and the sizes of the groups."""
    sizes = np.sort(groups["rows"].to_numpy())
    if (sizes > 1).sum() < FEWEST_GROUPS:
        return False
    name, count = tie.column, len(sizes) / groups["share"][0]
    middle = sizes[sizes.cumsum().searchsorted(sizes.sum() / 2)]
    if tie.kind == "day":  # Small numbers are rather the days of a month, or of a week.
        return not groups["value"].dtype.is_integer() or count > _DAYS_IN_A_MONTH
    if proposes_entity(name) and (proposal(name) == "identifier" or count >= _MANY_ENTITIES):
        return True
    if tie.is_named or _is_panel(groups):
        return bool(middle <= _SMALL_NAMED_GROUP)
    if _is_bare_number(tie, groups):
        return bool(1 < middle <= _SMALL_GROUP and count >= _MANY_NUMBERS)
    return bool(middle <= _SMALL_GROUP)


def _is_panel(groups: pl.DataFrame) -> bool:
    """Tell many groups of one size, which no amount or category has."""
    sizes = groups["rows"]
    is_even = (sizes == sizes.median()).sum() >= _NEARLY_ALL * len(sizes)
    return bool(is_even and sizes.median() != 1 and len(sizes) >= _MANY_NUMBERS)


def _is_bare_number(tie: Tie, groups: pl.DataFrame) -> bool:
    """Tell numbers, as such or as text, under a name that says nothing."""
    if tie.kind == "day" or tie.is_named:
        return False
    values = groups["value"]
    if values.dtype != pl.String:
        return True
    return 2 * values.str.strip_chars().cast(pl.Float64, strict=False).count() > len(values)


def _agreement(groups: pl.DataFrame) -> tuple[float, float]:
    """Return the correlation of two labels in a group, and its p-value: 1 if it is slight.

    Each row weighs the same. A rare class makes the statistic skewed, so its first three cumulants
    under independence are matched by a gamma distribution.
    """
    rows, rare = (groups[name].to_numpy().astype(float) for name in ("rows", "rare"))
    rate = rare.sum() / rows.sum()
    variance, third = rate * (1 - rate), rate * (1 - rate) * (1 - 2 * rate)
    rows, rare = rows[rows > 1], rare[rows > 1]
    if not variance:
        return 0.0, 1.0
    weights, pairs = 1 / (rows - 1), rows * (rows - 1) / 2
    squares = rare * (1 - rate) ** 2 + (rows - rare) * rate**2
    products = weights @ ((rare - rows * rate) ** 2 - squares) / 2
    correlation = float(products / (rows.sum() / 2 * variance))
    if correlation < min(_LEAST_CORRELATION, (_LEAST_LIFT - 1) * rate / (1 - rate)):
        return correlation, 1.0
    from scipy import special

    spread = math.sqrt(weights**2 @ pairs) * variance
    skew = weights**3 @ (pairs * third**2 + 2 * pairs * (rows - 2) * variance**3) / spread**3
    shape = 4 / max(skew, 1e-3) ** 2
    score = (products - weights.max() / 2) / spread  # Less half a step, since it counts pairs.
    tail = special.gammaincc(shape, max(0, shape + score * math.sqrt(shape)))
    return min(correlation, 1.0), float(tail)


def _has_an_attribute(table: Table, tie: Tie, groups: pl.DataFrame, outcomes: Outcomes) -> bool:
    """Tell whether a column is constant in each group, and does not follow the group's number.

    A person has a year of birth. An amount has at most a band, which moves with it. A panel is no
    amount, and may well be sorted by its attributes.
    """
    schema, unfit = table.schema, {tie.column, *outcomes.columns, *ADDED_COLUMNS}
    others = {
        name: column(name).cast(pl.String) if schema[name] in TEXT else known_values(schema, name)
        for name in schema
        if name not in unfit and is_measurable(schema[name])
    }
    for values in _constant_within(table, tie, groups, others).values():
        ranks = values.rank().fill_null(0).to_numpy()
        commonest = values.value_counts()["count"].to_numpy().max() / len(values)
        is_own = commonest < 2 / 3 and _neighbors_agree(ranks) < 1 / 2
        if is_own or (commonest < 1 and _is_panel(groups)):
            return True
    return False


def _neighbors_agree(values: Floats) -> float:
    centered = values - values.mean()
    return float(centered[1:] @ centered[:-1] / (centered @ centered))


def _constant_within(
    table: Table, tie: Tie, groups: pl.DataFrame, others: Mapping[str, pl.Expr]
) -> dict[str, pl.Series]:
    """Return those of ``others`` that hardly vary in a group, with a value for each in order."""
    wanted = groups.filter(pl.col("rows") > 1)["hash"].head(2 * _ENOUGH_GROUPS)
    summarize = functools.partial(_extremes, tie.groups, wanted, list(others.values()))
    found = pl.DataFrame()
    for batch in table.select([tie.column, *others]).map_batches(summarize):
        found = pl.concat([found, batch]) if found.width else batch
        found = found.group_by("group").agg(pl.col("^low.*$").min(), pl.col("^high.*$").max())
    order = pl.col("group").cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    found = found.sort(order, "group")
    return {
        name: series(found, f"low{at}")
        for at, name in enumerate(others)
        if found[f"low{at}"].eq_missing(found[f"high{at}"]).sum() >= _NEARLY_ALL * found.height
    }


def _extremes(
    groups: pl.Expr, wanted: pl.Series, others: Sequence[pl.Expr], batch: pl.DataFrame
) -> pl.DataFrame:
    rows = batch.filter(groups.hash().is_in(wanted.implode()))
    return rows.group_by(groups.alias("group")).agg(
        *(each.min().alias(f"low{at}") for at, each in enumerate(others)),
        *(each.max().alias(f"high{at}") for at, each in enumerate(others)),
    )


def _chosen(table: Table, ties: Mapping[Tie, pl.DataFrame]) -> Tie:
    """Take a named entity before another, and that before a day. Then widen it if one holds it."""

    def holders(tie: Tie) -> list[Tie]:
        others = {each.column: each.groups for each in ties if each is not tie}
        constant = _constant_within(table, tie, ties[tie], others) if others else {}
        return [each for each in ties if each.column in constant]

    ranked = sorted(ties, key=lambda tie: (tie.kind == "day", not tie.is_named, -tie.correlation))
    around = {tie: holders(tie) for tie in ranked[:_MOST_TIES]}
    wider = [each for each in around[ranked[0]] if each.is_named and each in around]
    best = min([ranked[0], *wider], key=lambda tie: tie.count)
    # A tie that lies inside this one is kept with it. An attribute of the entity, or a second way
    # to write the day, is no news.
    others = [
        tie
        for tie in around
        if tie is not best
        and best not in around[tie]
        and tie not in around[best]
        and not tie.kind == best.kind == "day"
    ]
    return replace(best, others=tuple(others))
