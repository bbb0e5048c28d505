"""Prepare a `Builder`: learn the rules of the classes that get new rows, and find the bounds."""

from __future__ import annotations

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.rules.discovery import (
    RuleSet,
    columns_with_rules,
    discover_rules,
    rule_set_numbers,
)
from imbalance_plugin.columns.rules.evidence import rule_sample_size
from imbalance_plugin.columns.schema.inference import InferredColumn, InferredSchema, infer_schema
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.edits import Recipes
from imbalance_plugin.resample.request import ResampleRequest
from imbalance_plugin.resample.source import Held, Source, bounds
from imbalance_plugin.table.names import series
from imbalance_plugin.table.samples import sample_positions
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import Table


def prepared_builder(
    source: Source,
    request: ResampleRequest,
    class_sizes: ClassSizes,
    inferred: InferredSchema,
    held: Held | None,
    parents: pl.DataFrame,
    recipes: Recipes,
) -> Builder:
    """Return the builder for these recipes. If they only duplicate rows, it needs no rules.

    ``parents`` are the ``held`` rows, with the weights and provenance that new rows start from.
    """
    if held is None or not recipes.are_synthetic:
        return Builder(parents)
    for rule in request.rules:
        rule.require_row_wise(parents)

    columns = dict(inferred.columns)
    if request.bins:
        columns[request.bins.column] = _inferred_target(source.table, request.bins.column)
    with_rules = columns_with_rules(request.schema, columns, request.choice)
    set_numbers = _set_numbers(request, class_sizes, held, recipes, len(with_rules))
    clipped = inferred.of_kind("whole", "continuous") if recipes.leaves_parents else ()
    return Builder(
        parents,
        Encoding.of(request.schema, inferred),
        columns,
        held.strata,
        set_numbers,
        _rule_sets(source, class_sizes, held, set_numbers, with_rules, votes=recipes.have_donors),
        request.strata_columns,
        bounds(source.table, clipped) if clipped else None,
        request.bins,
        [(rule, rule.holds(parents)) for rule in request.rules],
    )


def _inferred_target(table: Table, target: str) -> InferredColumn:
    choice = FeatureChoice.checked(table.schema, target=None, features=target, kinds=None)
    return infer_schema(table, choice)[target]


def _set_numbers(
    request: ResampleRequest, class_sizes: ClassSizes, held: Held, recipes: Recipes, columns: int
) -> Ints:
    """Return the number of each stratum's rule set, or -1. A class has the same in all groups."""
    strata = class_sizes.strata
    grows = np.zeros(len(strata), bool)
    if request.strategy.effect == "grow":
        grows[class_sizes.growing()] = True
    else:
        for batch in recipes.batches():
            grows[held.strata[batch["source"].to_numpy()]] = True
    keys = strata.keys[:, -1:]
    labels = Strata.of(keys, keys.columns).codes(keys) if request.by else np.arange(len(strata))
    numbers = rule_set_numbers(
        np.bincount(labels, strata.counts), np.bincount(labels, grows) > 0, columns
    )
    return np.where(grows, numbers[labels], -1)


def _rule_sets(
    source: Source,
    class_sizes: ClassSizes,
    held: Held,
    set_numbers: Ints,
    with_rules: dict[str, InferredColumn],
    *,
    votes: bool,
) -> list[RuleSet]:
    """Learn rules from a sample of the table, plus a sample of each class that gets new rows."""
    if not with_rules:
        return [RuleSet()] * (set_numbers.max() + 1)
    of_held, size = set_numbers[held.strata], rule_sample_size(source.table.schema)
    members = [np.flatnonzero(of_held == number) for number in range(set_numbers.max() + 1)]
    own = np.concatenate([rows[sample_positions(len(rows), size)] for rows in members])
    names, sample = list(with_rules), source.sample(held)
    # Rules must not be learned from rows outside the resampled groups, such as test rows.
    is_fresh = (class_sizes.group_numbers() > 0)[sample.strata] & ~np.isin(
        sample.numbers, held.numbers[own], assume_unique=True
    )
    chosen = np.append(own, len(held.strata) + np.flatnonzero(is_fresh))
    rows = pl.concat([held.frame[names], sample.frame[names]], rechunk=False)[chosen]
    strata = np.append(held.strata[own], sample.strata[is_fresh])

    def all_values(number: int, name: str) -> pl.Series:
        return series(held.frame, name)[members[number]]

    return discover_rules(rows, set_numbers[strata], with_rules, all_values=all_values, votes=votes)
