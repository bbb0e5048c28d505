"""Rows whose file names or compound ids differ only in their last part.

``patient12_slice3.png`` and ``patient12_slice4.png`` have the stem ``patient12``.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema.identifiers import FREE_TEXT_SHARE, normalized_id
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.sources.base import Confirm, KeySource
from imbalance_plugin.related.sources.columns import entity_evidence
from imbalance_plugin.table.names import series

_STEM = r"^(\S+)[-_/\\#:][^-_/\\#:\s]+$"
_FIRST_ROWS = 64  # These rule out most text, and so only save time.


class Stems(KeySource):
    def keys(self) -> Iterator[tuple[Grouping, pl.Expr, Ints]]:
        sample, schema = self.context.sampler.uniform, self.context.schema
        for name, levels in zip(sample.names, sample.levels, strict=True):
            is_varied = schema[name] in TEXT and levels >= FREE_TEXT_SHARE * len(sample)
            if not is_varied or name in self.context.time_forms:
                continue
            some = series(sample.rows, name).gather(sample.shuffled[:_FIRST_ROWS]).cast(pl.String)
            if 2 * some.str.strip_chars().str.contains(_STEM).sum() < some.count():
                continue
            key = normalized_id(schema, name).str.extract(_STEM)
            shared = f"differ only in the last part of {name!r}"
            yield Grouping(name, "stem", key, shared, "such set"), key, sample.coded([key])[0]

    def confirm(self, grouping: Grouping) -> Confirm:
        return functools.partial(entity_evidence, grouping, self.context.order_is_evidence)
