"""Decide which columns the models of a comparison read, and in what way."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.anomaly.scoring import require_features
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice, Kinds
from imbalance_plugin.columns.schema.inference import InferredSchema, infer_schema
from imbalance_plugin.columns.schema.proposals import proposes_person
from imbalance_plugin.related.features import infer_features
from imbalance_plugin.table.table import FrameTable


@dataclass(frozen=True)
class ModelColumns:
    """The columns that models may read.

    Attributes
    ----------
    kinds
        The kind of each feature.
    times, texts
        The columns whose place in the calendar, or whose words, our encoding adds.
    others
        All that a pipeline with its own encoder gets besides the features.
    """

    inferred: InferredSchema
    kinds: Kinds
    times: tuple[str, ...]
    texts: tuple[str, ...]
    others: tuple[str, ...]

    @classmethod
    def of(
        cls,
        table: pl.DataFrame,
        choice: FeatureChoice,
        withheld: Collection[str | None],
        *,
        has_groups: bool,
    ) -> ModelColumns:
        """Read a table. ``withheld`` has the columns of the group, the weights and the gap."""
        rows = FrameTable(table)
        plain, inferred = (infer(rows, choice, True) for infer in (infer_schema, infer_features))
        groups = [name for name in plain.features if name not in inferred.features]
        # With group=False, an identifier that repeats is a category like any other.
        if not has_groups and all(plain[name].kind == "category" for name in groups):
            inferred, groups = plain, []
        features, unfit = inferred.features, {*withheld, *groups, *ADDED_COLUMNS, *choice.declined}
        others = [name for name in inferred.columns if name not in (*features, *unfit)]
        others = others if choice.by_default else []
        readable = [name for name in (*features, *others) if not proposes_person(name)]
        times = [n for n in readable if inferred[n].time_form not in (None, "ambiguous text")]
        texts = [name for name in readable if inferred[name].is_free_text]
        require_features((*features, *times, *texts))
        kinds = {name: inferred[name].kind for name in features}
        return cls(inferred, kinds, tuple(times), tuple(texts), tuple(others))

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(self.kinds)

    @property
    def derived(self) -> tuple[str, ...]:
        """The times and texts that are no features themselves."""
        return tuple(name for name in (*self.times, *self.texts) if name not in self.kinds)
