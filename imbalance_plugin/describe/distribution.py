"""The methods ``distribution``, a row for each class, and ``summary``, a row for the target."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.columns.bins import Bins, CutPoints, quantile_bins
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.roles import grouping, number_column
from imbalance_plugin.columns.row_weights import WeightOption, weight_column
from imbalance_plugin.describe import weighted_sums
from imbalance_plugin.errors import Caller
from imbalance_plugin.lazy import AnyFrame, Frame, deferred, step_name
from imbalance_plugin.table.names import (
    Names,
    aggregated,
    column,
    existing,
    known_values,
    like,
    quotient,
    refuse_clash,
)
from imbalance_plugin.table.table import FrameTable, Table

LEVELS = pl.Enum(["balanced", "mild", "moderate", "extreme"])


def distribution(
    frame: Frame,
    target: str,
    *,
    by: Names | None,
    bins: int | CutPoints | None,
    weight: WeightOption,
) -> Frame:
    counter = ClassCounter.of(frame.collect_schema(), target, by, bins, weight)
    return like(frame, with_shares(counter.of_frame(frame), counter))


def with_shares(table: pl.LazyFrame, counter: ClassCounter) -> pl.LazyFrame:
    """Add each class's ``share`` and ``ratio`` to its count, and restore the user's names."""
    groups, limits = list(counter.groups), [] if counter.bins is None else ["lower", "upper"]

    def per_group(expr: pl.Expr) -> pl.Expr:
        return expr.over(groups) if groups else expr

    count, has_label = pl.col("count"), pl.col("label").is_not_null()
    known_rows = pl.col("rows").sum() - count.filter(~has_label).sum()
    added = [*limits, "count", "share", "ratio"]
    if limits:
        table = table.sort(*groups, "label", nulls_last=True)
    if counter.weight is not None:
        table = weighted_sums.with_shares(table, per_group)
        added += weighted_sums.SHARES
    refuse_clash([*counter.groups.values(), counter.target], added)
    shares = (
        table.with_columns(share=quotient(count, per_group(known_rows)))
        .filter(has_label)
        .with_columns(ratio=per_group(count.max()) / count)
        .select(*groups, "label", *added)
    )
    return shares.rename({**counter.groups, "label": counter.target})


@dataclass(frozen=True)
class ClassCounter:
    """Counts labels, bins, or the labels in lists, into a table with a row for each ``label``.

    ``count`` is how many rows have that label, or for the null label, how many are null. ``rows``
    differs from it only for lists: there it counts each row once, under its first label. With a
    ``weight`` column, the table also has the sums that `weighted_sums` describes.
    """

    target: str
    dtype: pl.DataType
    groups: dict[str, str]
    bins: Bins | int | None
    caller: Caller
    weight: str | None = None  # Pickles of 0.3.0 need the default.

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        target: str,
        by: Names | None,
        bins: int | CutPoints | None,
        weight: WeightOption,
    ) -> ClassCounter:
        dtype = schema[existing(schema, "target", target)]
        if bins is None:
            (labels.label_list_column if dtype == pl.List else labels.label_column)(schema, target)
        checked = None if bins is None else Bins.or_count(schema, target, bins)
        groups, weights = group_aliases(schema, by, target), weight_column(schema, weight, target)
        return cls(target, dtype, groups, checked, Caller.find(), weights)

    def of_frame(self, frame: AnyFrame) -> pl.LazyFrame:
        """Count a frame. A Python step is used only for quantiles, spellings and weights."""
        counts = self._with_limits(self.counts(frame.lazy()))
        is_text = getattr(self.dtype, "inner", self.dtype) in TEXT
        if not (is_text or isinstance(self.bins, int) or self.weight is not None):
            return counts
        if isinstance(frame, pl.DataFrame):
            return self._plan(frame)
        schema = counts.drop("invalid", strict=False).collect_schema()
        return deferred(step_name("distribution", self.target), schema, self._plan, frame)

    def counts(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Count some rows. The counts of several frames can be added up."""
        if self.dtype == pl.List:
            return _counts_in_lists(frame, self.target, self.groups, self.weight)
        if self.bins is not None:
            frame = frame.with_columns(self._known_bins().number())
        keys = _aliased(frame, {**self.groups, "label": self.target})
        sums = {}
        if self.weight is not None:
            schema = frame.collect_schema()
            has_label = known_values(schema, self.target).is_not_null()
            sums = weighted_sums.sums(number_column(schema, "weight", self.weight), has_label)
        counts = frame.group_by(keys).agg(count=pl.len(), rows=pl.len(), **sums)
        return largest_first(counts, self.groups)

    def of_table(self, table: Table) -> pl.LazyFrame:
        """Count a `Table` at once, by adding up the counts of its pieces."""
        counter = self
        if isinstance(self.bins, int):
            values = table.select([self.target]).read_once()
            counter = replace(self, bins=quantile_bins(values, self.target, self.bins))
        first, *others = table.map(counter._collected_counts)
        if others:
            added = (
                pl.concat([first, *others])
                .group_by(*self.groups, "label")
                .agg(
                    pl.col("count", "rows").cast(pl.UInt64).sum(), pl.exclude("count", "rows").sum()
                )
            )
            fits = added["rows"].sum() < 2**32
            added = (
                added.cast(dict.fromkeys(["count", "rows"], first["count"].dtype))
                if fits
                else added
            )
            first = largest_first(added.lazy(), self.groups).collect()
        if self.weight is not None:
            first = weighted_sums.checked(first, self.weight)
        labels.warn_of_variants(self.target, first["label"], first["count"], self.caller.warn)
        return counter._with_limits(first.lazy())

    def _collected_counts(self, piece: AnyFrame) -> pl.DataFrame:
        return self.counts(piece.lazy()).collect()

    def _plan(self, frame: AnyFrame) -> pl.LazyFrame:
        return self.of_table(FrameTable(frame))

    def _known_bins(self) -> Bins:
        """Until the quantiles are found, a single bin gives the right schema."""
        return self.bins if isinstance(self.bins, Bins) else Bins(self.target, self.dtype, ())

    def _with_limits(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        """Add the ``lower`` and ``upper`` edge of each bin, if the target is binned."""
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


def _counts_in_lists(
    frame: pl.LazyFrame, target: str, groups: dict[str, str], weight: str | None
) -> pl.LazyFrame:
    schema = frame.collect_schema()
    label, sets = pl.col("label"), labels.label_sets(column(target), schema[target])
    is_counted, is_first = (
        label.is_not_null() | pl.col("is_null"),
        label.eq_missing(pl.col("first")),
    )
    weights, sums = {}, {}
    if weight is not None:
        weights = {"weight": number_column(schema, "weight", weight)}
        sums = weighted_sums.sums(pl.col("weight"), is_first & ~pl.col("is_null"))
    counts = (
        frame.select(*_aliased(frame, groups), label=sets, **weights)
        .with_columns(first=label.list.first(), is_null=label.is_null())
        .explode("label", empty_as_null=True, keep_nulls=True)
        .group_by(*groups, "label")
        .agg(count=is_counted.sum(), rows=is_first.sum(), **sums)
    )
    return largest_first(counts, groups)


def _aliased(frame: pl.LazyFrame, aliases: dict[str, str]) -> list[pl.Expr]:
    schema = frame.collect_schema()
    return [known_values(schema, name).alias(alias) for alias, name in aliases.items()]


def summary(
    frame: Frame,
    target: str,
    *,
    by: Names | None,
    bins: int | CutPoints | None,
    weight: WeightOption,
) -> Frame:
    counter = ClassCounter.of(frame.collect_schema(), target, by, bins, weight)
    groups, measures = counter.groups, _measures()
    if counter.weight is not None:
        measures["weighted_ratio"] = weighted_sums.ratio()
    refuse_clash(groups.values(), measures)

    table = aggregated(counter.of_frame(frame), groups, measures)
    return like(frame, table.rename(groups))


def level(ratio: pl.Expr) -> pl.Expr:
    """Name the degree of imbalance that a ratio stands for.

    The limits are a convention: with two classes, the smaller has 40%, 20% or 1% of the rows.
    """
    return (
        pl.when(ratio < 1.5)
        .then(pl.lit("balanced"))
        .when(ratio < 4)
        .then(pl.lit("mild"))
        .when(ratio <= 99)
        .then(pl.lit("moderate"))
        .when(ratio > 99)
        .then(pl.lit("extreme"))
        .cast(LEVELS)
    )


def _measures() -> dict[str, pl.Expr]:
    label = pl.col("label")
    sizes = pl.col("count").filter(label.is_not_null()).cast(pl.Int64)
    classes = label.count()
    ratio = pl.when(classes > 1).then(sizes.max() / sizes.min())
    # Rounded, since a sum of floats moves in its last bits with the order of its terms.
    entropy = (sizes.cast(pl.Float64).entropy() / classes.log()).round(12)
    return {
        "rows": pl.col("rows").sum(),
        "classes": classes,
        "null_labels": pl.col("count").filter(label.is_null()).sum(),
        "majority": label.drop_nulls().first(),
        "minority": label.drop_nulls().last(),
        "imbalance_ratio": ratio,
        "entropy": pl.when(classes > 1).then(entropy).when(classes == 1).then(0.0),
        "imbalance_degree": pl.when(classes > 1).then(_imbalance_degree(sizes, classes)),
        "level": level(ratio),
    }


def _imbalance_degree(sizes: pl.Expr, classes: pl.Expr) -> pl.Expr:
    """Return the imbalance degree of Ortigosa-Hernández, Inza and Lozano (2017).

    With m of K classes below an equal share, the total variation distance from balance is at most m
    / K. The degree is m - 1, plus the part of that distance which is reached.
    """
    shortfall = (sizes.sum() - sizes * classes).clip(lower_bound=0)
    minorities = (shortfall > 0).sum().cast(pl.Int64)
    reached = shortfall.sum() / (sizes.sum() * minorities)
    return pl.when(minorities > 0).then(minorities - 1 + reached).otherwise(0.0)
