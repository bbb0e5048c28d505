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
from imbalance_plugin.plugins.strategy import Chain, Effect, Needs, Strategy
from imbalance_plugin.resample.goal import Counts, Goal

_OWN_OPTIONS = ("balance", "counts", "features", "by", "scale", "approximate", "provenance", "seed")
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
    spares_smallest: bool
    scale: bool
    approximate: bool
    adds_provenance: bool
    seed: tuple[int, int]  # The place in the chain, and the seed of the call.
    caller: Caller

    @property
    def strata_columns(self) -> tuple[str, ...]:
        return (*self.by, self.target)

    @property
    def result_schema(self) -> pl.Schema:
        added = provenance_columns.SCHEMA if self.adds_provenance else {}
        return pl.Schema({**self.schema, **added})


def checked_requests(
    schema: pl.Schema,
    target: str,
    strategy: str | Strategy | Chain,
    *,
    balance: float | None = None,
    counts: Counts | None = None,
    features: Features | None = None,
    by: Names | None = None,
    scale: bool = True,
    approximate: bool = False,
    provenance: bool = False,
    seed: int | None = None,
    **options: Any,
) -> list[Request]:
    """Return one request for a strategy, or one for each step of a chain."""
    target = label_column(schema, target)
    by = grouping(schema, "by", by, target)
    steps = steps_of(strategy, options)
    for option, value in {
        "scale": scale,
        "approximate": approximate,
        "provenance": provenance,
    }.items():
        one_of(option, value, [True, False])
    columns = feature_columns(schema, features, target=target, excluded=by)
    has_provenance = provenance_columns.present(schema) == provenance_columns.SCHEMA.names()
    if provenance and not has_provenance:
        refuse_clash(schema, provenance_columns.SCHEMA)
    seed = fixed_seed(seed)

    effects = [step.effect for _, step in steps]
    sized = next((effects.index(effect) for effect in ("grow", "shrink") if effect in effects), 0)
    requests = []
    for place, (name, step) in enumerate(steps):
        if step.needs != "counts" and not columns:
            raise ImbalanceError(
                f"The strategy {name!r} needs features, and there are none: identifiers, dates and "
                "nested columns are only carried along. Name columns in features, or use "
                "oversample or undersample."
            )
        sizes = (balance, counts) if place == sized else (None, None)
        request = Request(
            schema=schema,
            target=target,
            by=by,
            features=() if step.needs == "counts" else columns,
            strategy=step,
            strategy_name=name,
            goal=Goal.checked(name, step.effect, *sizes),
            spares_smallest="grow" not in effects[:place],
            scale=scale,
            approximate=approximate,
            adds_provenance=provenance and not has_provenance and place == 0,
            seed=(place, seed),
            caller=Caller.find(),
        )
        requests.append(request)
        schema = request.result_schema
    return requests


def steps_of(strategy: object, options: Mapping[str, Any]) -> list[tuple[str, Strategy]]:
    """Return the strategies that a name or an object stands for, and what to call each."""
    for theirs, ours in _RENAMED_OPTIONS.items():
        if theirs in options:
            raise ImbalanceError(f"There is no option {theirs!r}. Pass {ours}.")
    if isinstance(strategy, str):
        name = strategy
        strategy = registry.create("strategy", name, options, other_options=_OWN_OPTIONS)
        if not isinstance(strategy, Strategy | Chain):
            raise PluginError(f"The factory of {name!r} gave {strategy!r}, not an imb.Strategy.")
    elif not isinstance(strategy, Strategy | Chain):
        hint = " Run it with strategy='imblearn', sampler=..." * hasattr(strategy, "fit_resample")
        raise ImbalanceError(
            "strategy must be a name from imb.strategies(), an imb.Strategy object or an "
            f"imb.Chain; got {strategy!r}.{hint}"
        )
    elif options:
        raise ImbalanceError(
            f"A strategy object has its options already, so {listed(options)} cannot be applied. "
            "Pass them when you create it."
        )
    else:
        name = type(strategy).__name__
    if isinstance(strategy, Chain):
        return [step for link in strategy.steps for step in steps_of(link, {})]

    effect, needs = strategy.effect, strategy.needs
    sees_enough = effect == "grow" or needs == "all" or (needs == "counts" and effect != "free")
    if effect not in get_args(Effect) or needs not in get_args(Needs) or not sees_enough:
        raise PluginError(
            f"The strategy {name!r} declares effect={effect!r} with needs={needs!r}. The effects "
            f"are {listed(get_args(Effect))}, and the needs {listed(get_args(Needs))}. Only a "
            "growing strategy can need 'grown', and a free one needs 'all'."
        )
    return [(name, strategy)]
