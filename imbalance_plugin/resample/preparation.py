"""Gather what a `Builder` needs: the rules of the classes that get new rows, and their limits."""

from __future__ import annotations

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.rules.discovery import Rulebook, book_numbers, learn, ruled_columns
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
    """``parents`` are the ``held`` rows, with the weights and provenance to start from."""
    if held is None or not recipes.are_synthetic:
        return Builder(parents)
    for rule in request.rules:
        rule.require_one_row(parents)

    columns = dict(inferred.columns)
    if request.bins:
        columns[request.bins.column] = _inferred_target(source.table, request.bins.column)
    ruled = ruled_columns(request.schema, columns, request.choice)
    books = _books(request, class_sizes, held, recipes, len(ruled))
    clipped = inferred.of_kind("whole", "continuous") if recipes.leaves_parents else ()
    return Builder(
        parents,
        Encoding.of(request.schema, inferred),
        columns,
        held.strata,
        books,
        _rulebooks(source, class_sizes, held, books, ruled, votes=recipes.have_donors),
        request.strata_columns,
        bounds(source.table, clipped) if clipped else None,
        request.bins,
        [(rule, rule.keeps(parents)) for rule in request.rules],
    )


def _inferred_target(table: Table, target: str) -> InferredColumn:
    choice = FeatureChoice.checked(table.schema, target=None, features=target, kinds=None)
    return infer_schema(table, choice)[target]


def _books(
    request: ResampleRequest, class_sizes: ClassSizes, held: Held, recipes: Recipes, columns: int
) -> Ints:
    """Number the rulebook of each stratum that gets new rows. A label has one in all groups."""
    strata = class_sizes.strata
    grows = np.zeros(len(strata), bool)
    if request.strategy.effect == "grow":
        grows[class_sizes.growing()] = True
    else:
        for batch in recipes.batches():
            grows[held.strata[batch["source"].to_numpy()]] = True
    keys = strata.keys[:, -1:]
    labels = Strata.of(keys, keys.columns).codes(keys) if request.by else np.arange(len(strata))
    numbers = book_numbers(
        np.bincount(labels, strata.counts), np.bincount(labels, grows) > 0, columns
    )
    return np.where(grows, numbers[labels], -1)


def _rulebooks(
    source: Source,
    class_sizes: ClassSizes,
    held: Held,
    books: Ints,
    ruled: dict[str, InferredColumn],
    *,
    votes: bool,
) -> list[Rulebook]:
    """Learn from a sample of the table, joined with one of each class that gets new rows."""
    if not ruled:
        return [Rulebook()] * (books.max() + 1)
    of_held, size = books[held.strata], rule_sample_size(source.table.schema)
    members = [np.flatnonzero(of_held == book) for book in range(books.max() + 1)]
    own = np.concatenate([rows[sample_positions(len(rows), size)] for rows in members])
    names, sample = list(ruled), source.sample(held)
    # Rows in no group, such as those of a test part, must teach nothing.
    is_fresh = (class_sizes.group_numbers() > 0)[sample.strata] & ~np.isin(
        sample.numbers, held.numbers[own]
    )
    rows = pl.concat([held.frame[names][own], sample.frame[names].filter(is_fresh)])
    strata = np.append(held.strata[own], sample.strata[is_fresh])

    def all_values(book: int, name: str) -> pl.Series:
        return series(held.frame, name).gather(members[book])

    return learn(rows, books[strata], ruled, all_values=all_values, votes=votes)
