"""Keep a table's group out of its features."""

from __future__ import annotations

from collections.abc import Mapping

from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.schema.accumulators import Question, ValueAccumulator
from imbalance_plugin.columns.schema.inference import InferredSchema, infer_schema
from imbalance_plugin.related.ties import find_tie
from imbalance_plugin.table.table import Table

_REASON = "It is an identifier whose rows agree in their label, so it is the table's group."


def infer_features(
    table: Table,
    choice: FeatureChoice,
    every_column: bool = False,
    values: Mapping[Question, ValueAccumulator] | None = None,
) -> InferredSchema:
    """Infer the schema, and carry an identifier that would be a category if it is the group.

    A model will meet new groups, so what it learns about the old ones is of no use.
    """
    inferred = infer_schema(table, choice, every_column, values)
    possible = [name for name in inferred.features if inferred[name].levels]
    if choice.by_default and choice.target is not None and possible and len(inferred.features) > 1:
        tie = table.once(find_tie, choice.target)
        if tie and tie.column in possible:
            return inferred.carrying(tie.column, _REASON)
    return inferred
