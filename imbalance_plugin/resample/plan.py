"""Decide everything about a resample, and find every warning and refusal, before a row is built."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Mask
from imbalance_plugin.errors import Warn
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.settings import searching
from imbalance_plugin.resample import provenance_columns, safeguards
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.decision import decide
from imbalance_plugin.resample.recipes import Recipes
from imbalance_plugin.resample.request import Request
from imbalance_plugin.resample.source import Source


@dataclass(frozen=True)
class Plan:
    """Which rows stay, as `decide` marks them, and the new rows with what builds them."""

    kept: Mask | None
    recipes: Recipes
    builder: Builder

    @classmethod
    def of(
        cls,
        source: Source,
        request: Request,
        class_sizes: ClassSizes,
        warn: Warn,
        batch_rows: int | None,
    ) -> Plan:
        safeguards.warn_of_mixed_parts(source, request, warn)
        growing = None if request.strategy.needs == "all" else np.flatnonzero(class_sizes.growing())
        held = source.hold(growing) if growing is None or len(growing) else None
        parents = request.schema.to_frame() if held is None else held.frame
        safeguards.warn_of_numbers_as_text(parents, request, warn)

        encoding, recipes = Encoding.of(parents, request.features), Recipes(batch_rows)
        with searching(approximate=request.approximate, caller=request.caller):
            kept = decide(request, class_sizes, held, encoding, recipes, warn)
        clipped = encoding.numbers if recipes.leaves_parents else ()
        if held is not None and request.adds_provenance:
            parents = provenance_columns.as_originals(parents, pl.Series(held.numbers))
        builder = Builder(parents, encoding, source.bounds(clipped) if clipped else None)
        return cls(kept, recipes, builder)
