"""The bars that draw a shifted feature beside the reference."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.audit.phrases import segment_name
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import are_numbers, cells, same_precision
from imbalance_plugin.profile.profile import shown_value

Bar = tuple[str, float, float]

_MOST_BARS = 8


def shift_chart(finding: Finding, ours: Column, theirs: Column) -> dict[str, Any]:
    """Give each range or level its ``name``, our ``share`` and the ``reference_share``."""
    found = _ranges(ours, theirs) if are_numbers(ours, theirs) else _levels(ours, theirs)
    bars = [
        {"name": name, "share": float(a / ours.rows), "reference_share": float(b / theirs.rows)}
        for name, a, b in found
        if a or b
    ]
    return {"column": finding.column, "distance": finding.evidence["distance"], "bars": bars}


def may_name_either(levels: list[Any], ours: Column, theirs: Column) -> Mask:
    return ours.may_name(levels) | theirs.may_name(levels)


def blurred_for_both(values: Floats, ours: Column, theirs: Column) -> Floats:
    """Return numbers of either side as a report may hold them."""
    first, second = same_precision(ours, theirs)
    return replace(ours, numbers=first + second).blur(values)


def _levels(ours: Column, theirs: Column) -> list[Bar]:
    """Show the levels that differ most, in the order of their sizes."""
    table = cells(ours, theirs)
    gaps = np.abs(table.ours / ours.rows - table.theirs / theirs.rows)[: len(table.levels)]
    order = np.argsort(-gaps, kind="stable")
    shown = np.sort(order[may_name_either(table.levels, ours, theirs)[order]][:_MOST_BARS])
    bars = [(segment_name(table.levels[at]), table.ours[at], table.theirs[at]) for at in shown]
    others = ours.rows - table.ours[shown].sum(), theirs.rows - table.theirs[shown].sum()
    return [*bars, ("other values", *others)]


def _ranges(ours: Column, theirs: Column) -> list[Bar]:
    """Cut where both sides have rows, so that one a hundred times too large is still in view."""
    sides = same_precision(ours, theirs)
    cuts = np.union1d(*(side.knots for side in sides))
    is_menu = len(cuts) <= _MOST_BARS and all(side.is_exact for side in sides)
    if is_menu and np.array_equal(cuts, blurred_for_both(cuts, ours, theirs)):
        names, cuts = [shown_value(value, theirs.dtype) for value in cuts], cuts[:-1]
    else:
        mixed = sum(side.ranks(cuts)[1] / side.count for side in sides) / 2
        places = np.searchsorted(mixed, np.arange(1, _MOST_BARS) / _MOST_BARS)
        cuts = _rounded(
            np.unique(blurred_for_both(cuts[places], ours, theirs)),
            whole=all(side.whole for side in sides),
        )
        edges = [shown_value(cut, theirs.dtype) for cut in cuts]
        names = [f"up to {edge}" for edge in edges] + [f"over {edges[-1]}"]
    counts = (np.diff([0, *side.ranks(cuts)[1], side.count]).clip(0) for side in sides)
    return [*zip(names, *counts, strict=True), ("null", ours.nulls, theirs.nulls)]


def _rounded(cuts: Floats, *, whole: bool) -> Floats:
    """Keep one digit more than it takes to tell each cut from its neighbors."""
    gaps = np.diff(cuts)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) if len(gaps) else [1e-6]
    digits = (1 - math.floor(math.log10(gap)) for gap in nearest)
    return np.unique(
        [round(float(cut), min(n, 0) if whole else n) for cut, n in zip(cuts, digits, strict=True)]
    )
