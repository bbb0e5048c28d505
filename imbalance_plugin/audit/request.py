"""Validate the arguments of ``audit`` and ``check`` against the schema, without reading rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, TypedDict, Unpack

import polars as pl

from imbalance_plugin.audit.reference import may_learn_history
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.dtypes import comparable, family, is_measurable
from imbalance_plugin.columns.periods import Moment, validate_time
from imbalance_plugin.columns.roles import grouping, segment_columns
from imbalance_plugin.columns.row_weights import WeightOption, weight_column
from imbalance_plugin.columns.rules.user_rules import Rules, UserRule, checked_rules
from imbalance_plugin.errors import Caller, ImbalanceError, quoted, suggestion
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.options import fixed_seed, known_shares, number, one_of, whole_number
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.check import Check
from imbalance_plugin.plugin_api.subject import AuditOptions
from imbalance_plugin.profile.profile import Profile, summary_of
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.names import Names
from imbalance_plugin.table.table import other_frame

NamedRules = Rules | Mapping[str, pl.Expr]

_OF_LABELS = ("classes", "expected", "max_ratio", "min_count")

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class Arguments(TypedDict, total=False):
    """The options of ``audit``. `compare` and Dask leave out those that they do not offer."""

    features: Features | None
    kinds: Kinds | None
    segments: Names | None
    time: str | None
    every: str | timedelta | float | None
    period: Moment | None
    group: Names | Literal[False] | None
    weight: WeightOption
    classes: Iterable[Any] | None
    expected: Mapping[Any, float] | None
    reference: Any
    test: Any
    rules: NamedRules | None
    max_ratio: float | None
    min_count: int | None
    floors: Mapping[str, float] | None
    ignore: Names
    checks: Iterable[Check]
    seed: int | None


@dataclass(frozen=True)
class AuditRequest:
    """The options, which of them the caller ``named``, and each check and its floors by code.

    A check is a registered factory, or a `Check` object that the caller gave. ``given_floors`` has
    the caller's own by column, and under None those for all. ``ignore`` holds codes, and entries
    such as ``"code:column"``. ``call`` describes the arguments, for the report.
    """

    options: AuditOptions
    named: frozenset[str]
    checks: Mapping[str, Check | Callable[..., Any]]
    given_floors: Mapping[str | None, Mapping[str, float]]
    ignore: frozenset[str]
    caller: Caller
    call: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        target: str | None,
        is_gate: bool = False,
        /,
        **given: Unpack[Arguments],
    ) -> AuditRequest:
        options = _options(schema, target, given, is_gate=is_gate)
        registered = registry.factories("check")
        checks: dict[str, Any] = {**registered, **given_checks(given.get("checks"), registered)}
        columns = [*schema, *(options.population.columns if options.population else ())]
        floors = _given_floors(checks, given.get("floors"), columns)
        named = {name for name, value in vars(options).items() if _is_given(value)}
        if given.get("features") is None:
            named.discard("features")
        if not options.rules:
            named.discard("rules")
        if options.period is not None:
            named.add("periods")
        if (reference := options.population) is not None:
            named |= {"profile"} if reference.frame is None else {"profile", "reference"}
            if reference.frame is not None or options.segments:
                named.add("segmentation")
            history = (
                None if reference.frame is not None else summary_of(given["reference"]).history
            )
            if may_learn_history(options) or (history and history.is_long_enough):
                named.add("history")
            if may_learn_history(options) or history:
                named.add("periods")
        if "expected" in named or (reference and options.target in reference.schema):
            named.add("baseline")
        for entry in _as_list(given.get("ignore")):
            _code_and_column("ignore", entry, checks, [*columns, *options.rules])
        call = {
            name: _described(value)
            for name, value in given.items()
            if _is_given(value) or value is False
        }
        return cls(options, frozenset(named), checks, floors, options.ignore, Caller.find(), call)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "looks_for_tie" in (old := dict(vars(self.options))):  # A pickle of 0.3.0.
            old["infers_groups"] = old.pop("looks_for_tie")
            vars(self)["options"] = AuditOptions(**old, ignore=self.ignore)

    def options_for(self, code: str) -> AuditOptions:
        """Return the options that a check reads. A plugin's also gets the time of the profile."""
        options, reference = self.options, self.options.population
        if options.time or reference is None or registry.is_built_in("check", code):
            return options
        clock = reference.stored_clock
        if clock is None or clock.time not in options.choice.schema:
            return options
        return replace(options, time=clock.time, every=clock.every)


def _options(
    schema: pl.Schema, target: str | None, given: Arguments, *, is_gate: bool
) -> AuditOptions:
    if target is not None:
        target = labels.label_column(schema, target)
    for option in _OF_LABELS if target is None else ():
        if given.get(option) is not None:
            raise ImbalanceError(f"{option}= is about classes, so name the target column too.")
    features, kinds, time = given.get("features"), given.get("kinds"), given.get("time")
    validate_time(schema, time, given.get("every"), target)
    source, test = given.get("reference"), given.get("test")
    test = None if test is None else other_frame("test", test)
    stored = summary_of(source) if isinstance(source, Profile) else Summary(0, {})

    group = grouping(schema, "group", given.get("group") or None, target)
    is_open = not group and given.get("group") is not False
    if is_open and _can_group(stored.group, schema, target, test):
        group = stored.group
    weight = given.get("weight")
    clock = stored.history.on_calendar().clock if stored.history else None
    stored_time, period = clock.time if clock else None, given.get("period")
    if period is not None and clock is not None:
        clock.start_of("period=", period)
    elif period is not None and time is None:
        raise ImbalanceError(
            "period= names a period of the time column. Pass time= too, or a reference= that is a "
            "Profile made with time=."
        )
    excluded = [*group, time, stored_time, weight_column(schema, weight, target)]
    if stored.is_of_a_model and stored.mean_weight is None:
        weight = False  # A model meets rows as they come, whatever they weigh.
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=excluded
    )
    segments, reference = segment_columns(schema, given.get("segments"), target), None
    if source is not None:
        # A nightly job leaves out the target because its labels arrive late.
        is_nightly = is_gate or stored.history is not None or stored.is_of_a_model
        reference = Reference.checked(
            source,
            choice,
            features=features,
            kinds=kinds,
            weight=weight,
            excluded=excluded,
            with_its_target=not is_nightly,
        )
        for name in segments:
            reference.require_comparable(name)
        further = [name for name in stored.segments if name != target and reference.matches(name)]
        segments = tuple(dict.fromkeys([*segments, *further]))
    if test is not None:
        _require_comparable_test(schema, test.collect_schema(), group)

    classes, expected = given.get("classes"), given.get("expected")
    max_ratio, min_count = given.get("max_ratio"), given.get("min_count")
    return AuditOptions(
        target=target,
        features=tuple(name for name in choice.candidates if is_measurable(schema[name])),
        choice=choice,
        segments=segments,
        time=time,
        every=given.get("every"),
        group=group,
        classes=None if classes is None else _labels("classes", classes, schema, str(target)),
        expected=None if expected is None else _shares(expected, schema, str(target)),
        population=reference,
        test=test,
        max_ratio=None if max_ratio is None else number("max_ratio", max_ratio, least=1),
        min_count=None if min_count is None else whole_number("min_count", min_count),
        seed=fixed_seed(given.get("seed")),
        weight=weight,
        infers_groups=is_open and not group,
        rules=_named_rules(schema, given.get("rules")),
        period=period,
        ignore=frozenset(_as_list(given.get("ignore"))),
    )


def _named_rules(schema: pl.Schema, rules: NamedRules | None) -> dict[str, UserRule]:
    if not isinstance(rules, Mapping):
        return {str(rule.place): rule for rule in checked_rules(schema, rules)}
    return dict(zip(map(str, rules), checked_rules(schema, list(rules.values())), strict=True))


def known_codes(option: str, codes: Names | None, known: Iterable[str]) -> frozenset[str]:
    chosen = _as_list(codes)
    for code in chosen:
        one_of(option, code, known)
    return frozenset(chosen)


def _as_list(codes: Names | None) -> list[str]:
    if isinstance(codes, str) or not isinstance(codes, Iterable):
        return [] if codes is None else [codes]
    return list(codes)


def _code_and_column(
    option: str, entry: object, codes: Collection[str], columns: Sequence[str]
) -> tuple[str, str | None]:
    """Read ``"code"`` or ``"code:column"``. A plugin's code may have a colon of its own."""
    starts = [code for code in codes if str(entry).startswith(f"{code}:")]
    if not isinstance(entry, str) or entry in codes or not starts:
        is_unknown = isinstance(entry, str) and entry not in codes
        one_of(option, str(entry).partition(":")[0] if is_unknown else entry, codes)
        return str(entry), None
    code = max(starts, key=len)
    name = entry.removeprefix(f"{code}:")
    if name not in columns:
        raise ImbalanceError(f"{option}: there is no column {name!r}. {suggestion(name, columns)}")
    return code, name


def _described(value: Any) -> Any:
    """Give an argument as plain data. A table is only named, so that a report holds no rows."""
    if isinstance(value, Mapping):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [
            _described(item)
            for item in (sorted(value, key=str) if isinstance(value, Set) else value)
        ]
    if isinstance(value, str | int | float | None):
        return value
    return (
        str(value) if isinstance(value, Real | date | timedelta | pl.Expr) else type(value).__name__
    )


def _is_given(value: object) -> bool:
    return value is not None and value is not False and not (isinstance(value, tuple) and not value)


def _can_group(
    names: tuple[str, ...], schema: pl.Schema, target: str | None, test: AnyFrame | None
) -> bool:
    """Tell whether the frames at hand have the ``group`` columns of a profile."""
    schemas = [schema] if test is None else [schema, test.collect_schema()]
    return target not in names and all(name in each for name in names for each in schemas)


def _labels(option: str, given: object, schema: pl.Schema, target: str) -> tuple[Any, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ImbalanceError(f"{option}= must be a list of labels; got {given!r}.")
    plain = [label.item() if hasattr(label, "item") else label for label in given]
    if not plain:
        raise ImbalanceError(f"{option}= is empty. Name the classes, or leave it out.")
    dtype = schema[target]
    plain = [labels.from_text(label, dtype) for label in plain]
    kinds: dict[object, Any] = {"text": str, "number": (Real, Decimal), pl.Date: date}
    for label in plain:
        if label is None or not isinstance(label, kinds.get(family(dtype), object)):
            raise ImbalanceError(
                f"{option}= names the label {quoted(label)} ({type(label).__name__}), but column "
                f"{target!r} is {dtype}. Give labels of the column's type."
            )
    return tuple(dict.fromkeys(plain))


def _shares(expected: object, schema: pl.Schema, target: str) -> dict[Any, float]:
    shares = labels.keys_from_text("expected", known_shares("expected", expected), schema[target])
    return dict(zip(_labels("expected", shares, schema, target), shares.values(), strict=True))


def _require_comparable_test(schema: pl.Schema, test: pl.Schema, group: tuple[str, ...]) -> None:
    if not set(test) & set(schema):
        raise ImbalanceError("test= has no column in common with this frame.")
    for name in group:
        if name not in test:
            raise ImbalanceError(f"test= lacks the group column {name!r}. Keep it when you split.")
        if not comparable(schema[name], test[name]):
            raise ImbalanceError(
                f"Column {name!r} is {schema[name]} here and {test[name]} in test=, so no value "
                "would match. Cast one to the other's type."
            )


def _given_floors(
    checks: Mapping[str, object], given: object, columns: Sequence[str]
) -> dict[str | None, dict[str, float]]:
    if given is not None and not isinstance(given, Mapping):
        raise ImbalanceError(f"floors= must be a dict of codes to numbers; got {given!r}.")
    defaults = _default_floors(checks)
    chosen: dict[str | None, dict[str, float]] = {None: {}}
    for entry, floor in (given or {}).items():
        key, name = _code_and_column("floors", entry, defaults, columns)
        least = _least(min(defaults[key]))
        chosen.setdefault(name, {})[key] = number(f"floors[{entry!r}]", floor, least=least)
    return {name: chosen[None] | own for name, own in chosen.items()}


def floors_of(
    code: str, checks: Mapping[str, object], given: Mapping[str, float]
) -> dict[str, float]:
    """Return the floors that a check reads: the user's, its own defaults, then the others'.

    Where checks share a key, a third one sees the default of the first, which is the built-in.
    """
    floors = {key: each[0] for key, each in _default_floors(checks).items()}
    floors |= getattr(checks[code], "floors", {})
    # A floor under 1 cannot be meant for a ratio, so it is for another check with that key.
    return floors | {key: floor for key, floor in given.items() if floor >= _least(floors[key])}


def _default_floors(checks: Mapping[str, object]) -> dict[str, list[float]]:
    defaults: dict[str, list[float]] = {}
    for check in checks.values():
        for key, floor in getattr(check, "floors", {}).items():
            defaults.setdefault(key, []).append(floor)
    return defaults


def _least(default: float) -> int:
    return int(default > 1)


def given_checks(checks: object, registered: Mapping[str, Any]) -> dict[str, Check]:
    """Give each object its code: that of its registered class, or its class name in snake case."""
    several = isinstance(checks, Iterable) and not isinstance(checks, str)
    by_code: dict[str, Check] = {}
    for check in checks if several else [] if checks is None else [checks]:  # type: ignore[attr-defined]
        if not isinstance(check, Check):
            hint = f" Write {check.__name__}()." if isinstance(check, type) else ""
            raise ImbalanceError(
                f"checks= must be a list of imb.Check objects; got {check!r}.{hint}"
            )
        name = type(check).__name__
        own = [code for code, factory in registered.items() if factory is type(check)]
        code = own[0] if own else _WORD_START.sub("_", name).lower()
        if code in by_code or (not own and code in (*registered, "error", "warning")):
            raise ImbalanceError(
                f"checks: the code of {name} would be {code!r}, which is taken. Give this check "
                "a class with a name of its own."
            )
        by_code[code] = check
    return by_code
