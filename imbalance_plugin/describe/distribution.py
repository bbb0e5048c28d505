"""The size of each class."""

from __future__ import annotations

import functools

import polars as pl

from imbalance_plugin.errors import Caller
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import Names, grouping, like, quotient, refuse_clash
from imbalance_plugin.lazy import AnyFrame, Frame, deferred


def distribution(frame: Frame, target: str, *, by: Names | None) -> Frame:
    groups = checked_groups(frame.collect_schema(), target, by)
    return like(frame, with_shares(checked_counts(frame, target, groups), target, groups))


def checked_groups(schema: pl.Schema, target: str, by: Names | None) -> dict[str, str]:
    groups = group_aliases(schema, by, labels.label_column(schema, target))
    refuse_clash([*groups.values(), target], ["count", "share", "ratio"])
    return groups


def with_shares(counts: pl.LazyFrame, target: str, groups: dict[str, str]) -> pl.LazyFrame:
    """Turn what `label_counts` gives into the distribution."""

    def per_group(expr: pl.Expr) -> pl.Expr:
        return expr.over(list(groups)) if groups else expr

    count = pl.col("count")
    return (
        counts.drop_nulls("label")
        .with_columns(
            share=quotient(count, per_group(count.sum())), ratio=per_group(count.max()) / count
        )
        .rename({**groups, "label": target})
    )


def group_aliases(schema: pl.Schema, by: Names | None, target: str) -> dict[str, str]:
    """Map a working name to each ``by`` column, so that no name of the user's can collide."""
    return {f"group{i}": name for i, name in enumerate(grouping(schema, "by", by, target))}


def checked_counts(frame: AnyFrame, target: str, groups: dict[str, str]) -> pl.LazyFrame:
    """Return `label_counts`, with a warning of labels that are probably one class."""
    counts = label_counts(frame.lazy(), target, groups)
    if frame.collect_schema()[target] not in labels.TEXT:
        return counts
    plan = functools.partial(_warn_of_variants, counts, target, Caller.find())
    return plan() if isinstance(frame, pl.DataFrame) else deferred(counts.collect_schema(), plan)


def _warn_of_variants(counts: pl.LazyFrame, target: str, caller: Caller) -> pl.LazyFrame:
    table = counts.collect()
    labels.warn_of_variants(target, table["label"], caller.warn)
    return table.lazy()


def label_counts(frame: pl.LazyFrame, target: str, groups: dict[str, str]) -> pl.LazyFrame:
    """Count each ``label``, null included: by group, then largest first, then by label."""
    schema = frame.collect_schema()
    keys = {**groups, "label": target}
    aliased = (labels.values(schema, name).alias(alias) for alias, name in keys.items())
    return largest_first(frame.group_by(aliased).len("count"), groups)


def largest_first(counts: pl.LazyFrame, groups: dict[str, str]) -> pl.LazyFrame:
    descending = [*(False for _ in groups), True, False]
    return counts.sort(*groups, "count", "label", descending=descending, nulls_last=True)
