"""The size of each class."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import Names, grouping, like, quotient, refuse_clash
from imbalance_plugin.lazy import Frame


def distribution(frame: Frame, target: str, *, by: Names | None) -> Frame:
    schema = frame.collect_schema()
    target = labels.label_column(schema, target)
    groups: dict[str, str] = group_aliases(schema, by, target)
    refuse_clash([*groups.values(), target], ["count", "share", "ratio"])

    def per_group(expr: pl.Expr) -> pl.Expr:
        return expr.over(list(groups)) if groups else expr

    count = pl.col("count")
    table = (
        label_counts(frame.lazy(), target, groups)
        .drop_nulls("label")
        .with_columns(
            share=quotient(count, per_group(count.sum())), ratio=per_group(count.max()) / count
        )
    )
    return like(frame, table.rename({**groups, "label": target}))


def group_aliases(schema: pl.Schema, by: Names | None, target: str) -> dict[str, str]:
    """Map a working name to each ``by`` column, so that no name of the user's can collide."""
    return {f"group{i}": name for i, name in enumerate(grouping(schema, "by", by, target))}


def label_counts(frame: pl.LazyFrame, target: str, groups: dict[str, str]) -> pl.LazyFrame:
    """Count each ``label``, null included: by group, then largest first, then by label."""
    schema = frame.collect_schema()
    keys = {**groups, "label": target}
    return (
        frame.group_by(labels.values(schema, name).alias(alias) for alias, name in keys.items())
        .len("count")
        .sort(
            *groups,
            "count",
            "label",
            descending=[*(False for _ in groups), True, False],
            nulls_last=True,
        )
    )
