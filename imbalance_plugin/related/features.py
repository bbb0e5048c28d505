"""Keep a table's group out of its features."""

from __future__ import annotations

from collections.abc import Mapping

from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.schema.accumulators import Question, ValueAccumulator
from imbalance_plugin.columns.schema.inference import InferredColumn, InferredSchema, infer_schema
from imbalance_plugin.related.search import find_group_column
from imbalance_plugin.related.sources.columns import FEWEST_GROUPS
from imbalance_plugin.table.table import Table

_REASON = "Its rows agree in their label and look like an entity's, so it is the table's group."


def infer_features(
    table: Table,
    choice: FeatureChoice,
    every_column: bool = False,
    values: Mapping[Question, ValueAccumulator] | None = None,
) -> InferredSchema:
    """Infer the schema, and make the column that holds the table's groups a carried column.

    A model will be used on new groups, so that column is of no use as a feature.
    """
    inferred = infer_schema(table, choice, every_column, values)
    possible = [name for name in choice.guessed(inferred.features) if _may_be_group(inferred[name])]
    if choice.by_default and choice.target is not None and possible and len(inferred.features) > 1:
        group = table.once(find_group_column, choice.target)
        if group and group.kind == "entity" and group.column in possible:
            return inferred.carrying(group.column, _REASON)
    return inferred


def _may_be_group(column: InferredColumn) -> bool:
    """Return whether the column could be a group's id. A continuous measurement could not."""
    has_enough = column.values is None or len(column.values) >= FEWEST_GROUPS
    return column.kind in ("category", "discrete", "whole") and has_enough
