"""A call to ``resample``, checked as far as the schema allows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import polars as pl

from imbalance_plugin.errors import Caller, ImbalanceError, PluginError, listed
from imbalance_plugin.frames import provenance as provenance_columns
from imbalance_plugin.frames.columns import Names, grouping, refuse_clash
from imbalance_plugin.frames.features import Features, feature_columns
from imbalance_plugin.frames.labels import label_column
from imbalance_plugin.options import fixed_seed, one_of
from imbalance_plugin.plugins import registry
from imbalance_plugin.plugins.strategy import Effect, Needs, Strategy
from imbalance_plugin.resample.goal import Counts, Goal

_OWN_OPTIONS = ("balance", "counts", "features", "by", "scale", "provenance", "seed")
_RENAMED_OPTIONS = {"random_state": "seed", "sampling_strategy": "balance or counts"}


@dataclass(frozen=True)
class Request:
    schema: pl.Schema
    target: str
    by: tuple[str, ...]
    features: tuple[str, ...]
    strategy: Strategy
    strategy_name: str
    goal: Goal
    scale: bool
    adds_provenance: bool
    seed: int
    caller: Caller

    @classmethod
    def checked(
        cls,
        schema: pl.Schema,
        target: str,
        strategy: str | Strategy,
        *,
        balance: float | None = None,
        counts: Counts | None = None,
        features: Features | None = None,
        by: Names | None = None,
        scale: bool = True,
        provenance: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> Request:
        target = label_column(schema, target)
        by = grouping(schema, "by", by, target)
        name, strategy = chosen_strategy(strategy, options)
        one_of("scale", scale, [True, False])
        one_of("provenance", provenance, [True, False])

        columns = feature_columns(schema, features, target=target, excluded=by)
        if strategy.needs != "counts" and not columns:
            raise ImbalanceError(
                f"The strategy {name!r} needs features, and there are none: identifiers, dates and "
                "nested columns are only carried along. Name columns in features, or use "
                "oversample or undersample."
            )
        has_provenance = provenance_columns.present(schema) == provenance_columns.SCHEMA.names()
        if provenance and not has_provenance:
            refuse_clash(schema, provenance_columns.SCHEMA)
        return cls(
            schema=schema,
            target=target,
            by=by,
            features=() if strategy.needs == "counts" else columns,
            strategy=strategy,
            strategy_name=name,
            goal=Goal.checked(name, strategy.effect, balance, counts),
            scale=scale,
            adds_provenance=provenance and not has_provenance,
            seed=fixed_seed(seed),
            caller=Caller.find(),
        )

    @property
    def result_schema(self) -> pl.Schema:
        added = provenance_columns.SCHEMA if self.adds_provenance else {}
        return pl.Schema({**self.schema, **added})


def chosen_strategy(strategy: object, options: Mapping[str, Any]) -> tuple[str, Strategy]:
    """Return the strategy that a name or an object stands for, and what to call it."""
    for theirs, ours in _RENAMED_OPTIONS.items():
        if theirs in options:
            raise ImbalanceError(f"There is no option {theirs!r}. Pass {ours}.")
    if isinstance(strategy, str):
        name = strategy
        strategy = registry.create("strategy", name, options, other_options=_OWN_OPTIONS)
        if not isinstance(strategy, Strategy):
            raise PluginError(f"The factory of {name!r} gave {strategy!r}, not an imb.Strategy.")
    elif not isinstance(strategy, Strategy):
        raise ImbalanceError(
            f"strategy must be a name from imb.strategies() or an imb.Strategy object; "
            f"got {strategy!r}."
        )
    elif options:
        raise ImbalanceError(
            f"A strategy object has its options already, so {listed(options)} cannot be applied. "
            "Pass them when you create it."
        )
    else:
        name = type(strategy).__name__

    effect, needs = strategy.effect, strategy.needs
    sees_enough = effect == "grow" or needs == "all" or (needs == "counts" and effect != "free")
    if effect not in get_args(Effect) or needs not in get_args(Needs) or not sees_enough:
        raise PluginError(
            f"The strategy {name!r} declares effect={effect!r} with needs={needs!r}. The effects "
            f"are {listed(get_args(Effect))}, and the needs {listed(get_args(Needs))}. Only a "
            "growing strategy can need 'grown', and a free one needs 'all'."
        )
    return name, strategy
