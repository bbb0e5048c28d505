"""The bars that draw a shifted feature beside the reference."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.phrases import segment_name, shown_value
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import are_numbers, cells, same_precision

Bar = tuple[str, float, float]

_MOST_BARS = 8  # So many pairs of bars can be read at a glance.


def shift_chart(finding: Finding, current: Column, reference: Column) -> dict[str, Any]:
    """Give each range or level its ``name``, our ``share`` and the ``reference_share``."""
    found = (
        _ranges(current, reference)
        if are_numbers(current, reference)
        else _levels(current, reference)
    )
    bars = [
        {
            "name": name,
            "share": float(a / current.rows),
            "reference_share": float(b / reference.rows),
        }
        for name, a, b in found
        if a or b
    ]
    return {"column": finding.column, "distance": finding.evidence["distance"], "bars": bars}


def may_name_either(levels: list[Any], current: Column, reference: Column) -> Mask:
    return current.may_name(levels) | reference.may_name(levels)


def blurred_for_both(values: Floats, current: Column, reference: Column) -> Floats:
    """Return numbers of either side as a report may hold them."""
    first, second = same_precision(current, reference)
    return replace(current, numbers=first + second).blur(values)


def _levels(current: Column, reference: Column) -> list[Bar]:
    """Show the levels that differ most, in the order of their sizes."""
    table = cells(current, reference)
    gaps = np.abs(table.current / current.rows - table.reference / reference.rows)[
        : len(table.levels)
    ]
    order = np.argsort(-gaps, kind="stable")
    shown = np.sort(order[may_name_either(table.levels, current, reference)[order]][:_MOST_BARS])
    bars = [
        (segment_name(table.levels[at]), table.current[at], table.reference[at]) for at in shown
    ]
    others = (
        current.rows - table.current[shown].sum(),
        reference.rows - table.reference[shown].sum(),
    )
    return [*bars, ("other values", *others)]


def _ranges(current: Column, reference: Column) -> list[Bar]:
    """Cut where both sides have rows, so that one a hundred times too large is still in view."""
    sides = same_precision(current, reference)
    cuts = np.union1d(*(side.knots for side in sides))
    is_menu = len(cuts) <= _MOST_BARS and all(side.is_exact for side in sides)
    if is_menu and np.array_equal(cuts, blurred_for_both(cuts, current, reference)):
        names, cuts = [shown_value(value, reference.dtype) for value in cuts], cuts[:-1]
    else:
        mixed = sum(side.ranks(cuts)[1] / side.count for side in sides) / 2
        places = np.searchsorted(mixed, np.arange(1, _MOST_BARS) / _MOST_BARS)
        cuts = _rounded(
            np.unique(blurred_for_both(cuts[places], current, reference)),
            whole=all(side.whole for side in sides),
        )
        edges = [shown_value(cut, reference.dtype) for cut in cuts]
        names = [f"up to {edge}" for edge in edges] + [f"over {edges[-1]}"]
    counts = (np.diff([0, *side.ranks(cuts)[1], side.count]).clip(0) for side in sides)
    return [*zip(names, *counts, strict=True), ("null", current.nulls, reference.nulls)]


def _rounded(cuts: Floats, *, whole: bool) -> Floats:
    """Keep one digit more than it takes to tell each cut from its neighbors."""
    gaps = np.diff(cuts)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) if len(gaps) else [1e-6]
    digits = (1 - math.floor(math.log10(gap)) for gap in nearest)
    return np.unique(
        [round(float(cut), min(n, 0) if whole else n) for cut, n in zip(cuts, digits, strict=True)]
    )
