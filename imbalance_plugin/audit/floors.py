"""Settle each check's floors: the smallest effects that are worth a finding."""

from __future__ import annotations

from collections.abc import Mapping

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.options import number, one_of


def floors_by_check(checks: Mapping[str, object], given: object) -> dict[str, dict[str, float]]:
    """Return the floors that each check reads: the user's, its own defaults, then the others'.

    Where checks share a key, a third one sees the default of the first, which is the built-in.
    """
    declared = {code: getattr(check, "floors", {}) for code, check in checks.items()}
    defaults: dict[str, list[float]] = {}
    for floors in declared.values():
        for key, floor in floors.items():
            defaults.setdefault(key, []).append(floor)
    if given is not None and not isinstance(given, Mapping):
        raise ImbalanceError(f"floors= must be a dict of codes to numbers; got {given!r}.")
    chosen = {}
    for key, floor in (given or {}).items():
        one_of("floors", key, defaults)
        chosen[key] = number(f"floors[{key!r}]", floor, least=_least(min(defaults[key])))
    first = {key: floors[0] for key, floors in defaults.items()}
    return {code: _overridden({**first, **own}, chosen) for code, own in declared.items()}


def _overridden(floors: dict[str, float], chosen: dict[str, float]) -> dict[str, float]:
    # A floor under 1 cannot be meant for a ratio, so it is for another check with that key.
    return floors | {key: floor for key, floor in chosen.items() if floor >= _least(floors[key])}


def _least(default: float) -> int:
    return int(default > 1)
