"""Validate the arguments of ``resample`` against the schema, before any row is read.

The result is one `ResampleRequest` for each step of the call. A lazy query thus reports a wrong
argument at once, and not when it is collected.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, get_args

import polars as pl

from imbalance_plugin.columns import provenance as provenance_columns
from imbalance_plugin.columns.bins import Bins, CutPoints
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.dtypes import is_number
from imbalance_plugin.columns.labels import keys_from_text, label_column
from imbalance_plugin.columns.roles import grouping, key_columns, number_column
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.columns.rules.user_rules import Rules, UserRule, checked_rules
from imbalance_plugin.errors import Caller, ImbalanceError, PluginError, counted, listed, quoted
from imbalance_plugin.options import fixed_seed, one_of, proportion, round_half_up, whole_number
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.strategy import Chain, Effect, Needs, Strategy
from imbalance_plugin.table.names import Names, refuse_clash, unused_name

# imbalanced-learn's names for our options, so that the error can point to the right one.
_RENAMED_OPTIONS = {"random_state": "seed=", "sampling_strategy": "balance= or counts="}
_SIZED = ("grow", "shrink")  # The effects of the strategies that accept balance= or counts=.

Counts = int | Mapping[Any, int]


@dataclass(frozen=True)
class ResampleRequest:
    """The validated options of one step.

    Attributes
    ----------
    schema
        That of the step's input, with the ``extra_columns``.
    extra_columns
        What is added to the input first: the starting weights, and with ``bins``, each row's bin,
        which then serves as ``target``.
    first_to_need_features
        The name of the chain's first strategy that reads features, if any does.
    spares_smallest
        Whether a cleaning strategy leaves the smallest class alone. After oversampling it does not.
    """

    schema: pl.Schema
    extra_columns: tuple[pl.Expr, ...]
    target: str
    bins: Bins | None
    by: tuple[str, ...]
    key: tuple[str, ...]
    choice: FeatureChoice
    rules: tuple[UserRule, ...]
    strategy: Strategy
    strategy_name: str
    first_to_need_features: str | None
    goal: Goal
    spares_smallest: bool
    scale: bool
    approximate: bool
    reweight: bool
    has_weights: bool
    adds_provenance: bool
    seed: tuple[int, int]  # The place in the chain, and the seed of the call.
    caller: Caller

    @property
    def strata_columns(self) -> tuple[str, ...]:
        return (*self.by, self.target)

    @property
    def working_schema(self) -> pl.Schema:
        """The schema that this step hands to the next."""
        if not self.adds_provenance:
            return self.schema
        return pl.Schema({**self.schema, **provenance_columns.SCHEMA})

    @property
    def result_schema(self) -> pl.Schema:
        """The schema that the user gets, if this is the last step."""
        schema = self.working_schema
        if not self.bins:
            return schema
        return pl.Schema({name: dtype for name, dtype in schema.items() if name != self.target})


def checked_requests(
    schema: pl.Schema,
    target: str,
    strategy: str | Strategy | Chain,
    *,
    balance: float | None = None,
    counts: Counts | None = None,
    features: Features | None = None,
    kinds: Kinds | None = None,
    rules: Rules | None = (),
    by: Names | None = None,
    key: Names | None = None,
    bins: CutPoints | None = None,
    reweight: bool = False,
    scale: bool = True,
    approximate: bool = False,
    provenance: bool = False,
    seed: int | None = None,
    **options: Any,
) -> list[ResampleRequest]:
    """Return one request for a strategy, or one for each step of a chain."""
    binning = None if bins is None else Bins.of(schema, target, bins)
    target = binning.column if binning else label_column(schema, target)
    by = grouping(schema, "by", by, target)
    sized_steps = _with_sizes(_flattened(strategy, options), balance, counts)
    steps = [(step.name, step.strategy) for step in sized_steps]
    for option, value in {
        "reweight": reweight,
        "scale": scale,
        "approximate": approximate,
        "provenance": provenance,
    }.items():
        one_of(option, value, [True, False])
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=by
    )
    user_rules = checked_rules(schema, rules)
    has_provenance = provenance_columns.present(schema) == provenance_columns.SCHEMA.names()
    if provenance and not has_provenance:
        refuse_clash(schema, provenance_columns.SCHEMA)
    if keys := key_columns(schema, key):
        _check_key(steps)
    seed = fixed_seed(seed, keyed=bool(keys))

    in_use = (target, *by, *choice.candidates)
    has_weights = WEIGHT in schema and is_number(schema[WEIGHT]) and WEIGHT not in in_use
    rewrites = reweight or (has_weights and any(step.effect != "clean" for _, step in steps))
    extra_columns = [starting_weights(schema, in_use)] if rewrites else []
    if binning:
        target = unused_name(f"bin of {target}", schema)
        extra_columns.append(binning.number().alias(target))
        choice = replace(choice, target=target)
    if extra_columns:
        schema = pl.LazyFrame(schema=schema).with_columns(extra_columns).collect_schema()

    needing = next((name for name, step in steps if step.needs != "counts"), None)
    if needing and not choice.candidates:
        raise without_features(needing)
    effects = [step.effect for _, step in steps]
    requests = []
    for place, (name, step) in enumerate(steps):
        request = ResampleRequest(
            schema=schema,
            extra_columns=tuple(extra_columns),
            target=target,
            bins=binning,
            by=by,
            key=keys if step.follows_key else (),
            choice=choice,
            rules=user_rules,
            strategy=step,
            strategy_name=name,
            first_to_need_features=needing,
            goal=Goal.of(sized_steps[place], sized_steps, schema[target]),
            spares_smallest="grow" not in effects[:place],
            scale=scale,
            approximate=approximate,
            reweight=reweight,
            has_weights=has_weights or (reweight and place > 0),
            adds_provenance=provenance and not has_provenance and place == 0,
            seed=(place, seed),
            caller=Caller.find(),
        )
        requests.append(request)
        schema = request.working_schema
    return requests


def _check_key(steps: Sequence[tuple[str, Strategy]]) -> None:
    """Raise unless some step can choose rows by ``key=``, while the keys are still unique."""
    places = [place for place, (_, step) in enumerate(steps) if step.follows_key]
    if not places:
        raise ImbalanceError(
            f"The strategy {steps[0][0]!r} cannot choose its rows by key=. Leave that out, or use "
            "undersample or oversample."
        )
    for name, step in steps[: places[-1]]:
        if step.effect in ("grow", "free"):
            raise ImbalanceError(
                f"The new rows of {name!r} repeat the keys of their sources, so a later step "
                "cannot choose by key=. Put the step that removes rows first."
            )


def without_features(strategy_name: str | None) -> ImbalanceError:
    return ImbalanceError(
        f"The strategy {strategy_name!r} needs features, and there are none: "
        ".imbalance.features() says why each column is only carried along. Name columns in "
        "features=, or use oversample or undersample."
    )


def starting_weights(schema: pl.Schema, in_use: Sequence[str]) -> pl.Expr:
    """Return the weights before rescaling: the frame's ``sample_weight``, or 1 for each row."""
    if WEIGHT not in schema:
        return pl.lit(1.0, pl.Float64).alias(WEIGHT)
    if WEIGHT in in_use:
        raise ImbalanceError(
            f"reweight=True rewrites {WEIGHT!r}, so that column cannot also be the target, a "
            "feature, the size or in by=. Rename it first."
        )
    return number_column(schema, "weight", WEIGHT)


class _ChainStep(NamedTuple):
    """A strategy, its name in messages, and the ``balance`` and ``counts`` that apply to it."""

    name: str
    strategy: Strategy
    sizes: tuple[Any, Any] | None = None


def steps_of(strategy: object, options: Mapping[str, Any]) -> list[tuple[str, Strategy]]:
    """Return the strategies that a name or an object stands for, and what to call each."""
    return [(step.name, step.strategy) for step in _flattened(strategy, options)]


def without_names(strategy: object) -> Strategy | Chain:
    """Replace strategy names by objects, for a process that lacks our registered plugins."""
    steps = [
        Chain(step.strategy, balance=step.sizes[0], counts=step.sizes[1])
        if step.sizes
        else step.strategy
        for step in _flattened(strategy, {})
    ]
    return steps[0] if len(steps) == 1 else Chain(*steps)


def _with_sizes(steps: list[_ChainStep], balance: object, counts: object) -> list[_ChainStep]:
    """Give these sizes to each step that takes sizes and has none."""
    if balance is None and counts is None:
        return steps
    sizes, sized = (balance, counts), [step.strategy.effect in _SIZED for step in steps]
    if not any(sized):
        raise ImbalanceError(
            f"The strategy {steps[0].name!r} decides the class sizes itself, so it takes neither "
            "balance= nor counts=."
        )
    if all(step.sizes for step in itertools.compress(steps, sized)):
        raise ImbalanceError(
            "Each step has its own balance= or counts= already, so these would go unused. Pass "
            "them in one place."
        )
    return [
        step._replace(sizes=step.sizes or sizes) if takes else step
        for step, takes in zip(steps, sized, strict=True)
    ]


def _flattened(strategy: object, options: Mapping[str, Any]) -> list[_ChainStep]:
    """Resolve a name, a strategy or nested chains into a flat list of validated steps."""
    for old, new in _RENAMED_OPTIONS.items():
        if old in options:
            raise ImbalanceError(f"There is no option {old!r}. Pass {new}.")
    if isinstance(strategy, str):
        name = strategy
        strategy = registry.create("strategy", name, options)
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
        steps = [step for inner in strategy.steps for step in _flattened(inner, {})]
        return _with_sizes(steps, strategy.balance, strategy.counts)

    effect, needs = strategy.effect, strategy.needs
    sees_enough = (
        effect == "grow" or needs in ("batches", "all") or (needs == "counts" and effect != "free")
    )
    if effect not in get_args(Effect) or needs not in get_args(Needs) or not sees_enough:
        raise PluginError(
            f"The strategy {name!r} declares effect={effect!r} with needs={needs!r}. The effects "
            f"are {listed(get_args(Effect))}, and the needs {listed(get_args(Needs))}. Only a "
            "growing strategy can need 'grown', and a free one needs 'batches' or 'all'."
        )
    return [_ChainStep(name, strategy)]


@dataclass(frozen=True)
class Goal:
    """The class sizes that a step must reach, as a ``balance`` or as ``counts``.

    If the counts are ``shared`` by a growing and a shrinking step, each step leaves alone the
    classes that only the other can bring to size.
    """

    effect: Effect
    balance: Fraction = Fraction(1)
    counts: int | dict[Any, int] | None = None
    shared: bool = False

    @classmethod
    def of(cls, step: _ChainStep, chain: Sequence[_ChainStep], labels: pl.DataType) -> Goal:
        effect = step.strategy.effect
        if step.sizes is None:
            return cls(effect)
        balance, counts = step.sizes
        if balance is not None and counts is not None:
            raise ImbalanceError("balance= and counts= both set the class sizes. Pass only one.")
        if counts is None:
            return cls(effect, balance=proportion("balance", balance, allow_one=True))
        if not isinstance(counts, Mapping):
            return cls(effect, counts=whole_number("counts", counts))
        sizes = {
            label: whole_number(f"counts[{quoted(label)}]", size, least=0)
            for label, size in keys_from_text("counts", counts, labels).items()
        }
        effects = {each.strategy.effect for each in chain if each.sizes == step.sizes}
        return cls(effect, counts=sizes, shared=len(effects) > 1)

    @property
    def takes_sizes(self) -> bool:
        return self.effect in _SIZED

    @property
    def named(self) -> list[Any]:
        """The labels that ``counts`` names."""
        return list(self.counts) if isinstance(self.counts, dict) else []

    def require_named_among(self, target: str, labels: Sequence[Any]) -> None:
        if absent := [label for label in self.named if label not in labels]:
            raise ImbalanceError(
                f"counts= names {listed(absent)}, which no row of {target!r} has. "
                f"The labels found are {listed(labels, most=30)}."
            )

    def sizes(
        self, labels: Sequence[Any], counts: Sequence[int], name: Callable[[int], str]
    ) -> list[int]:
        """Return the wanted size of each class. Growing never shrinks one, nor the reverse."""
        if not self.takes_sizes:
            return list(counts)
        grows = self.effect == "grow"
        toward = max if grows else min
        if isinstance(self.counts, dict):
            sizes = [self.counts.get(*pair) for pair in zip(labels, counts, strict=True)]
            for code, (size, count) in enumerate(zip(sizes, counts, strict=True)):
                if toward(size, count) != size and not self.shared:
                    raise ImbalanceError(
                        f"counts= asks for {counted(size)} of {name(code)}, which has {count:,}, "
                        f"and this strategy only {'adds' if grows else 'removes'} rows. Leave "
                        f"the class out, or use {'undersample' if grows else 'oversample'} for it."
                    )
            return list(map(toward, sizes, counts))
        size = self.counts or _scaled(toward(counts), *self.balance.as_integer_ratio(), grows)
        return [toward(size, count) for count in counts]


@functools.lru_cache(4096)  # Fractions are slow, and many groups have classes of one size.
def _scaled(count: int, numerator: int, denominator: int, grows: bool) -> int:
    balance = Fraction(numerator, denominator)
    return round_half_up(count * balance if grows else count / balance)
