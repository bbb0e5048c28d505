"""Rows that share a value in a column that names an entity, whatever the column is called."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.dtypes import TEXT, is_embedding
from imbalance_plugin.columns.schema.identifiers import normalized_id
from imbalance_plugin.columns.schema.proposals import (
    proposal,
    proposes_day_numbers,
    proposes_entity,
    proposes_individual,
)
from imbalance_plugin.columns.texts import PLACEHOLDER
from imbalance_plugin.related.agreement import FALSE_ALARMS, Agreement
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.samples import (
    CodedSample,
    comparable_values,
    group_sizes,
    has_fractions,
)
from imbalance_plugin.related.signs import signs_of
from imbalance_plugin.related.sources.base import Confirm, KeySource
from imbalance_plugin.table.names import series

FEWEST_GROUPS = 5
"""With fewer groups, no split of whole groups has five folds, or a test part of a fifth."""
SEVERAL_GROUPS = 10
"""Fewer groups than this may well be regions or shifts, so they need two signs of an entity."""

# A name like an identifier's is a sign of an entity if the groups are many and small. Each pair is
# the fewest groups and the most rows in a typical one. They are judgements, which leave out
# countries and merchants, and take in schools and accounts.
_MANY_AND_SMALL = ((20, 19), (50, 100), (1000, np.inf))
# A judgement: without such a name, there must be more groups than a list of job codes has.
_MANY_SMALL_CODES = (200, 19)
# One value with this share of the rows, and five times as many as the next, is a default.
_DEFAULT_SHARE, _DEFAULT_LEAD = 0.05, 5
_ROWS_A_GROUP = 1.9  # The least mean size of a group. It admits pairs, a few of which lack a row.
# A judgement: if this share of a class lies in groups that hold no other class, the label belongs
# to the group, even if the groups are numbered in the order of their labels.
_OWN_LABEL = 0.9


class Columns(KeySource):
    def keys(self) -> Iterator[tuple[Grouping, pl.Expr | None, Ints]]:
        sample, schema = self.context.sampler.uniform, self.context.schema
        # Only a limited number of columns get a sample of their own, so likely ids go first.
        for place in sorted(range(len(sample.names)), key=self._unlikeliness):
            name, codes = sample.names[place], sample.codes[place]
            is_other = name in self.context.time_forms or is_embedding(schema[name])
            if sample.levels[place] < FEWEST_GROUPS or is_other or proposes_day_numbers(name):
                continue
            # Amounts repeat by chance, and each would take a sample of its own.
            is_amount = has_fractions(series(sample.rows, name))
            exact = comparable_values(schema, name)
            shared = f"share a value of {name!r}"
            grouping = Grouping(name, "entity", exact, shared, repr(name), is_amount=is_amount)
            if self._is_plainly_unrelated(grouping, codes):
                continue
            key = _entity_key(sample, name, codes)
            own = self._codes_of(key, codes, schema[name])
            # Exact values are far faster to sample by, and will do unless the spellings vary.
            is_exact = own.max() == codes.max() and (own < 0).sum() == (codes < 0).sum()
            yield replace(grouping, key=key), None if is_amount else exact if is_exact else key, own

    def _codes_of(self, key: pl.Expr, exact: Ints, dtype: pl.DataType) -> Ints:
        """Code the uniform sample. Text that seldom repeats in it is only counted, in any order."""
        sampler = self.context.sampler
        if dtype in TEXT and not sampler.shows_groups(group_sizes(exact)):
            codes = sampler.uniform.unordered_codes(key)
            if not sampler.shows_groups(group_sizes(codes)):
                return codes
        return np.asarray(sampler.uniform.coded([key])[0])

    def _is_plainly_unrelated(self, grouping: Grouping, codes: Ints) -> bool:
        """Return whether a quick test on the uniform sample already rules out this column."""
        sampler, sample = self.context.sampler, self.context.sampler.uniform
        sizes = group_sizes(codes)
        if not (grouping.is_amount or sampler.shows_groups(sizes)):
            return False
        if self.context.schema[grouping.column] in TEXT and 2 * codes.max() > len(codes):
            # Each row of an entity may spell it in another way.
            grouping = replace(grouping, key=_entity_key(sample, grouping.column, codes))
            codes = sample.unordered_codes(grouping.key)
        elif (default := _default(sizes, len(codes))) is not None:
            codes = np.where(codes == default, -1, codes)
        return not self.context.criterion.met_by(grouping, sample, codes, FALSE_ALARMS)

    def _unlikeliness(self, place: int) -> tuple[bool, bool]:
        name = self.context.sampler.uniform.names[place]
        return not (proposal(name) or proposes_entity(name)), self.context.schema[name].is_float()

    def confirm(self, grouping: Grouping) -> Confirm:
        return functools.partial(entity_evidence, grouping, self.context.order_is_evidence)


def entity_evidence(
    grouping: Grouping,
    order_is_evidence: bool,
    sample: CodedSample,
    groups: Ints,
    found: Agreement,
) -> list[str] | None:
    """Return the signs that the groups are entities, if there are enough of them."""
    is_grouped = groups >= 0
    known, in_class = groups[is_grouped], sample.classes[is_grouped] == found.class_number
    sizes = np.bincount(known)
    signs = signs_of(sample, groups, grouping.column)
    evidence = signs.clauses(order_is_evidence=order_is_evidence)
    # An amount can also sort a table or form a key, but the label then changes smoothly with it.
    by_layout_alone = not signs.clauses(order_is_evidence=False) or (
        signs.key and len(evidence) == 1
    )
    if evidence and by_layout_alone and not found.neighbors_differ:
        hits = np.bincount(known, in_class)
        is_pure = hits[hits == sizes].sum() >= _OWN_LABEL * hits.sum()
        evidence = evidence if signs.key and is_pure else []
    # A measurement repeats a few values by chance, so require about two rows in each group.
    is_whole = sample.has_whole_groups or sample.share == 1
    if is_whole and len(known) < _ROWS_A_GROUP * np.count_nonzero(sizes) and not grouping.is_named:
        return None
    if sign := _identifier_sign(grouping, sample, sizes):
        evidence.append(sign)
    needed = 1 if np.count_nonzero(sizes > 1) >= SEVERAL_GROUPS else 2
    return evidence if len(evidence) >= needed else None


def _identifier_sign(grouping: Grouping, sample: CodedSample, sizes: Ints) -> str | None:
    if grouping.kind == "entity" and proposes_individual(grouping.column):
        return "its name suggests an individual"
    count, rows = sample.table_groups(sizes)
    if grouping.is_named or grouping.kind == "stem":
        is_sign = any(count >= fewest and rows <= most for fewest, most in _MANY_AND_SMALL)
    else:
        fewest, most = _MANY_SMALL_CODES
        is_sign = (
            count >= fewest and rows <= most and _are_codes(series(sample.rows, grouping.column))
        )
    return "it is an identifier with many small groups" if is_sign else None


def _are_codes(values: pl.Series) -> bool:
    """Return whether the values are bytes, or words of letters and digits, like ``c0417``."""
    if values.dtype not in TEXT:
        return values.dtype == pl.Binary
    text = values.drop_nulls().cast(pl.String).str.strip_chars()
    is_code = text.str.contains(r"^\S*(\p{L}\S*\d|\d\S*\p{L})\S*$")
    return 2 * int(is_code.sum()) > len(text)


def _entity_key(sample: CodedSample, name: str, codes: Ints) -> pl.Expr:
    """Select a column's entities. A value that stands for "unknown", like a guest's 0, is null."""
    schema, values = sample.rows.schema, series(sample.rows, name)
    key = normalized_id(schema, name) if values.dtype in TEXT else comparable_values(schema, name)
    if values.dtype in TEXT:
        # A condition would compute the key twice. Empty text is a placeholder too.
        key = key.str.replace(PLACEHOLDER, "").replace("", None)
    if (default := _default(group_sizes(codes), len(codes))) is not None:
        value = sample.rows[[int(np.argmax(codes == default))]].select(key).to_series()
        key = pl.when(~key.is_in(value.implode())).then(key)
    if values.dtype in TEXT and str(values[int(codes.argmax())]).strip().isdecimal():
        # Numbers give the same parts, whether they are stored as numbers or as text.
        others = pl.when(key.is_not_null()).then(key.hash().reinterpret(signed=True))
        return pl.coalesce(key.cast(pl.Int64, strict=False), others)
    return key


def _default(sizes: Ints, rows: int) -> int | None:
    """Return the code of a value that is so common that it must stand for "unknown"."""
    if (most := sizes.max()) < _DEFAULT_SHARE * rows:
        return None
    return int(sizes.argmax()) if most >= _DEFAULT_LEAD * np.partition(sizes, -2)[-2] else None
