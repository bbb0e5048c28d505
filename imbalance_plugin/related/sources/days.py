"""Rows of one day, which can share a storm, an outage or a campaign."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema.proposals import proposes_day_numbers
from imbalance_plugin.columns.schema.times import as_day
from imbalance_plugin.related.agreement import Agreement
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.samples import CodedSample, comparable_values, group_sizes
from imbalance_plugin.related.sources.base import Confirm, KeySource
from imbalance_plugin.related.sources.columns import SEVERAL_GROUPS

_DAYS_IN_A_MONTH = 31  # In the longest month.


class Days(KeySource):
    def keys(self) -> Iterator[tuple[Grouping, pl.Expr, Ints]]:
        sample, schema = self.context.sampler.uniform, self.context.schema
        for name, levels in zip(sample.names, sample.levels, strict=True):
            form = self.context.time_forms.get(name)
            if form and form != "time of day":
                key, is_ordered = as_day(name, schema[name], form), form != "ambiguous text"
            # A column with fewer values more likely holds the day of the month or of the week.
            elif not form and proposes_day_numbers(name) and levels > _DAYS_IN_A_MONTH:
                key, is_ordered = comparable_values(schema, name), schema[name] not in TEXT
            else:
                continue
            shared = f"share a day in {name!r}"
            grouping = Grouping(name, "day", key, shared, "day", is_ordered=is_ordered)
            yield grouping, key, sample.coded([key])[0]

    def confirm(self, grouping: Grouping) -> Confirm:
        return _differ_from_day_to_day


def _differ_from_day_to_day(sample: CodedSample, days: Ints, found: Agreement) -> list[str] | None:
    """Confirm the days as groups if the class's rate jumps from one day to the next.

    A trend or a season also makes the rows of a day agree, but then neighboring days are alike.
    """
    are_enough = np.count_nonzero(group_sizes(days) > 1) >= SEVERAL_GROUPS
    return [] if are_enough and found.neighbors_differ else None
