"""The size of each class."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from imbalance_plugin.errors import Caller
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.bins import Bins, CutPoints
from imbalance_plugin.frames.columns import (
    Names,
    column,
    existing,
    grouping,
    like,
    quotient,
    refuse_clash,
)
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.lazy import AnyFrame, Frame, batches, deferred


def distribution(
    frame: Frame, target: str, *, by: Names | None, bins: int | CutPoints | None
) -> Frame:
    counter = ClassCounter.of(frame.collect_schema(), target, by, bins)
    return like(frame, with_shares(counter.table(frame), counter))


def with_shares(table: pl.LazyFrame, counter: ClassCounter) -> pl.LazyFrame:
    """Turn a counter's table into the distribution."""
    groups, limits = list(counter.groups), [] if counter.bins is None else ["lower", "upper"]
    refuse_clash([*counter.groups.values(), counter.target], [*limits, "count", "share", "ratio"])

    def per_group(expr: pl.Expr) -> pl.Expr:
        return expr.over(groups) if groups else expr

    count, has_label = pl.col("count"), pl.col("label").is_not_null()
    known_rows = pl.col("rows").sum() - count.filter(~has_label).sum()
    shares = (
        table.with_columns(share=quotient(count, per_group(known_rows)))
        .filter(has_label)
        .select(*groups, "label", *limits, "count", "share", ratio=per_group(count.max()) / count)
    )
    if limits:
        shares = shares.sort(*groups, "label", nulls_last=True)
    return shares.rename({**counter.groups, "label": counter.target})


@dataclass(frozen=True)
class ClassCounter:
    """Counts labels, bins, or the labels in lists, into a table with a row for each ``label``.

    ``count`` is how many rows have that label, or for the null label, how many are null. ``rows``
    differs from it only for lists: there it counts each row once, under its first label.
    """

    target: str
    dtype: pl.DataType
    groups: dict[str, str]
    bins: Bins | int | None
    caller: Caller

    @classmethod
    def of(
        cls, schema: pl.Schema, target: str, by: Names | None, bins: int | CutPoints | None
    ) -> ClassCounter:
        dtype = schema[existing(schema, "target", target)]
        if bins is None:
            (labels.label_list_column if dtype == pl.List else labels.label_column)(schema, target)
        checked = None if bins is None else Bins.or_count(schema, target, bins)
        return cls(target, dtype, group_aliases(schema, by, target), checked, Caller.find())

    def table(self, frame: AnyFrame) -> pl.LazyFrame:
        """Count a frame. A Python step is used only to find quantiles or to compare spellings."""
        counts = self._with_limits(self.counts(frame.lazy()))
        is_text = getattr(self.dtype, "inner", self.dtype) in labels.TEXT
        if not (is_text or isinstance(self.bins, int)):
            return counts
        if isinstance(frame, pl.DataFrame):
            return self._plan(frame)
        return deferred(counts.collect_schema(), self._plan, frame)

    def counts(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Count some rows. The counts of several frames can be added up."""
        if self.dtype == pl.List:
            return _counts_in_lists(frame, self.target, self.groups)
        if self.bins is not None:
            frame = frame.with_columns(self._known_bins().number())
        return label_counts(frame, self.target, self.groups).with_columns(rows="count")

    def finished(self, counts: pl.DataFrame) -> pl.LazyFrame:
        """Turn the `counts` of all rows into the table."""
        labels.warn_of_variants(self.target, counts["label"], self.caller.warn)
        return self._with_limits(counts.lazy())

    def _plan(self, frame: AnyFrame) -> pl.LazyFrame:
        counter = self
        if isinstance(self.bins, int):  # These need NumPy, which plain counts do without.
            from imbalance_plugin.frames.quantile_bins import quantile_bins
            from imbalance_plugin.frames.scan import LocalScan

            values = batches(frame, [self.target])
            held = Spool(values) if isinstance(frame, pl.LazyFrame) else list(values)
            scan = LocalScan(held or [pl.DataFrame(schema={self.target: self.dtype})])
            counter = replace(self, bins=quantile_bins(scan, self.target, self.bins))
        return counter.finished(counter.counts(frame.lazy()).collect())

    def _known_bins(self) -> Bins:
        """Until the quantiles are found, a single bin gives the right schema."""
        return self.bins if isinstance(self.bins, Bins) else Bins(self.target, self.dtype, ())

    def _with_limits(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        if self.bins is None:
            return counts
        limits = self._known_bins().limits().with_row_index("label").cast({"label": pl.UInt32})
        return counts.join(limits.lazy(), on="label", how="left", maintain_order="left")


def group_aliases(schema: pl.Schema, by: Names | None, target: str) -> dict[str, str]:
    """Map a working name to each ``by`` column, so that no name of the user's can collide."""
    return {f"group{i}": name for i, name in enumerate(grouping(schema, "by", by, target))}


def label_counts(frame: pl.LazyFrame, target: str, groups: dict[str, str]) -> pl.LazyFrame:
    """Count each ``label``, null included: by group, then largest first, then by label."""
    keys = _aliased(frame, {**groups, "label": target})
    return largest_first(frame.group_by(keys).len("count"), groups)


def largest_first(counts: pl.LazyFrame, groups: dict[str, str]) -> pl.LazyFrame:
    descending = [*(False for _ in groups), True, False]
    return counts.sort(*groups, "count", "label", descending=descending, nulls_last=True)


def _counts_in_lists(frame: pl.LazyFrame, target: str, groups: dict[str, str]) -> pl.LazyFrame:
    label, sets = pl.col("label"), labels.label_sets(column(target), frame.collect_schema()[target])
    counts = (
        frame.select(*_aliased(frame, groups), label=sets)
        .with_columns(first=label.list.first(), is_null=label.is_null())
        .explode("label", empty_as_null=True, keep_nulls=True)
        .group_by(*groups, "label")
        .agg(
            count=(label.is_not_null() | pl.col("is_null")).sum(),
            rows=label.eq_missing(pl.col("first")).sum(),
        )
    )
    return largest_first(counts, groups)


def _aliased(frame: pl.LazyFrame, aliases: dict[str, str]) -> list[pl.Expr]:
    schema = frame.collect_schema()
    return [labels.values(schema, name).alias(alias) for alias, name in aliases.items()]
