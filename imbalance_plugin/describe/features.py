"""Run ``df.imbalance.features``: list each column's inferred kind, and explain it in words.

The explanation has the reason that type inference gives, and then one sentence for each constraint
that a default resample would learn for the column.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.dtypes import is_measurable
from imbalance_plugin.columns.roles import grouping
from imbalance_plugin.columns.rules.dependencies import Dependence, Order, ZeroWith
from imbalance_plugin.columns.rules.discovery import (
    Rulebook,
    Tie,
    book_numbers,
    learn,
    ruled_columns,
)
from imbalance_plugin.columns.rules.domains import ValueRule
from imbalance_plugin.columns.rules.evidence import as_line, rule_sample_size
from imbalance_plugin.columns.rules.formulas import Formula
from imbalance_plugin.columns.schema.inference import InferredColumn
from imbalance_plugin.errors import listed, quoted
from imbalance_plugin.lazy import AnyFrame, Frame, batches, deferred, step_name
from imbalance_plugin.related.features import infer_features
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.table.names import Names, count_rows, existing, series
from imbalance_plugin.table.samples import sample_positions
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import FrameTable

_DESCRIPTION = pl.Schema(dict.fromkeys(["column", "kind", "reason"], pl.String()))
_TIES = (Formula, Dependence, ZeroWith, Order)  # Those that say most come first.
# More rules than this are only counted, so that a column's reason stays readable.
_MOST_SENTENCES = 4
# A judgement: a smaller class obeys many rules by chance, so it is left out if a larger one grows.
_TINY_CLASS = 10
# A judgement: a target with more distinct values holds amounts, and not classes.
_MOST_CLASSES = 1000


def features(
    frame: Frame,
    target: str | None,
    *,
    features: Features | None,
    by: Names | None,
    kinds: Kinds | None,
) -> Frame:
    schema = frame.collect_schema()
    target = None if target is None else existing(schema, "target", target)
    excluded = grouping(schema, "by", by, target)
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=excluded
    )
    if isinstance(frame, pl.LazyFrame):
        return deferred(step_name("features", target), _DESCRIPTION, _description, frame, choice)
    return _description(frame, choice).collect()


def _description(frame: AnyFrame, choice: FeatureChoice) -> pl.LazyFrame:
    """Infer the kinds, learn the constraints, and return one row for each column."""
    table = FrameTable(frame)
    readings = infer_features(table, choice).columns
    ruled = ruled_columns(table.schema, readings, choice)
    rows, books, labels = _sample(table, choice.target, list(ruled))
    rulebooks = learn(rows, books, ruled)

    said: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for book, rulebook in enumerate(rulebooks):
        for name, sentence in dict.fromkeys(_sentences(rulebook, rows, readings)):
            said[name][sentence].append(book)
    described = []
    for name, reading in readings.items():
        sentences = []
        for sentence, own in said[name].items():
            classes = listed([label for book in own for label in labels[book]], 3) if labels else ""
            start = "It" if len(own) == len(rulebooks) else f"In class {classes}, it"
            sentences.append(f"{start} {sentence}.")
        if (unshown := len(sentences) - _MOST_SENTENCES) > 1:
            sentences[_MOST_SENTENCES:] = [f"{unshown:,} more rules hold it."]
        rules = [rulebook.values.get(name, ValueRule()) for rulebook in rulebooks]
        is_closed = rules and all(rule.menu is not None for rule in rules)
        described.append(
            (
                name,
                "discrete" if is_closed else reading.kind,
                " ".join([reading.reason, *sentences]),
            )
        )
    return pl.LazyFrame(described, _DESCRIPTION, orient="row")


def _sample(
    table: FrameTable, target: str | None, names: list[str]
) -> tuple[pl.DataFrame, Ints, list[list[Any]]]:
    """Draw the rows that a default resample learns its constraints from.

    Each class that would grow has its own set of constraints, though the smallest may share one.
    Return the rows, the number of each row's set (-1 for none), and the class labels of each set.
    """
    total, size = count_rows(table.frame), rule_sample_size(table.schema)
    marks, labels = np.zeros(total, np.int8), []
    books = np.zeros(total, np.int8)
    marks[sample_positions(total, size)] = 1
    if target is not None and is_measurable(table.schema[target]):
        strata, _ = table.once(count_strata, (target,))
        keys = strata.keys.to_series()
        counts = strata.counts * keys.is_not_null().to_numpy()
        grows = (counts > 0) & (counts < counts.max(initial=0))
        if counts[grows].max(initial=0) >= FEW_ROWS:  # Tiny classes would only add noise.
            grows &= counts >= _TINY_CLASS
        if grows.any() and len(strata) <= _MOST_CLASSES:
            codes = np.concatenate([strata.codes(part) for part in batches(table.frame, [target])])
            numbers = book_numbers(counts, grows, len(names)).astype(np.int8)
            books = numbers[codes]
            marks[(counts == 0)[codes]] = 0
            for book in range(numbers.max() + 1):
                members = np.flatnonzero(books == book)
                marks[members[sample_positions(len(members), size)]] = 1
                labels.append(keys.filter(numbers == book).to_list())
    if not names:
        return pl.DataFrame(), books[:0], labels
    return table.take(np.flatnonzero(marks), names), books[marks > 0], labels


def _sentences(
    rulebook: Rulebook, rows: pl.DataFrame, readings: Mapping[str, InferredColumn]
) -> Iterator[tuple[str, str]]:
    """Yield each column with what a rule says of it, to follow the word "it"."""

    def shown(name: str, value: float | None) -> str:
        if value is None:
            return "missing"
        values = series(rows, name)
        found = values[int(np.argmax(as_line(values) == value))]
        return f"{found:.7g}" if values.dtype == pl.Float32 else quoted(found).removesuffix(".0")

    for name, rule in rulebook.values.items():
        if rule.menu is not None:
            yield name, "has a closed set of values"
        elif rule.grid and (rule.grid.spacing != 1 or readings[name].kind != "whole"):
            is_plain = rows.schema[name].is_numeric()
            steps = f"steps of {rule.grid.spacing:.12g}" if is_plain else "even steps"
            yield name, f"moves in {steps}"
        if rule.apart:
            yield name, f"never blends {' or '.join(shown(name, each) for each in rule.apart)}"

    def rank(tie: Tie) -> tuple[int, int]:
        """A route explains a distance better than a flight's number and its time do."""
        leaders = tie.leaders if isinstance(tie, Dependence) else ()
        return _TIES.index(type(tie)), math.prod(map(levels, leaders))

    levels = functools.cache(lambda name: series(rows, name).n_unique())
    in_formulas = [set(tie.columns) for tie in rulebook.ties if isinstance(tie, Formula)]
    for tie in sorted(rulebook.ties, key=rank):
        if isinstance(tie, Formula):
            yield from ((name, f"keeps {tie}") for name in tie.columns)
        elif isinstance(tie, Dependence):
            yield tie.follower, f"follows from {' and '.join(map(repr, tie.leaders))}"
            for name in set(tie.leaders) - rulebook.held:
                partners = "".join(f" with {each!r}" for each in tie.leaders if each != name)
                yield name, f"decides {tie.follower!r}{partners and ' together'}{partners}"
        elif isinstance(tie, ZeroWith):
            yield tie.follower, f"is 0 wherever {tie.leader!r} is {shown(tie.leader, tie.value)}"
        elif not any(each.issuperset(tie.columns) for each in in_formulas):
            low, high = tie.columns
            yield low, f"is {'below' if tie.is_strict else 'never above'} {high!r}"
            yield high, f"is {'above' if tie.is_strict else 'never below'} {low!r}"
