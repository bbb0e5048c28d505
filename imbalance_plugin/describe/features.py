"""Run ``df.imbalance.features``: list each column's inferred kind, and explain it in words.

The explanation has the reason that type inference gives, and then one sentence for each rule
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
from imbalance_plugin.columns.rules.dependencies import (
    ConditionalZero,
    FunctionalDependency,
    Inequality,
)
from imbalance_plugin.columns.rules.discovery import (
    Relation,
    RuleSet,
    columns_with_rules,
    discover_rules,
    rule_set_numbers,
)
from imbalance_plugin.columns.rules.domains import Domain
from imbalance_plugin.columns.rules.evidence import float_values, rule_sample_size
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
# The most informative come first.
_RELATIONS = (Formula, FunctionalDependency, ConditionalZero, Inequality)
# More rules than this are only counted, so that a column's reason stays readable.
_MAX_SENTENCES = 4
# A judgement: a smaller class obeys many rules by chance, so it is left out if a larger one grows.
_TINY_CLASS = 10
# A judgement: a target with more distinct values holds amounts, and not classes.
_MAX_CLASSES = 1000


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
    """Infer the kinds, learn the rules, and return one row for each column."""
    table = FrameTable(frame)
    inferred = infer_features(table, choice).columns
    with_rules = columns_with_rules(table.schema, inferred, choice)
    rows, set_numbers, labels = _sample(table, choice.target, list(with_rules))
    rule_sets = discover_rules(rows, set_numbers, with_rules)

    statements: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, rule_set in enumerate(rule_sets):
        for name, sentence in dict.fromkeys(_sentences(rule_set, rows, inferred)):
            statements[name][sentence].append(number)
    described = []
    for name, inferred_column in inferred.items():
        sentences = []
        for sentence, numbers in statements[name].items():
            classes = [label for number in numbers for label in labels[number]] if labels else []
            start = "It" if len(numbers) == len(rule_sets) else f"In class {listed(classes, 3)}, it"
            sentences.append(f"{start} {sentence}.")
        if (unshown := len(sentences) - _MAX_SENTENCES) > 1:
            sentences[_MAX_SENTENCES:] = [f"{unshown:,} more rules apply to it."]
        domains = [rule_set.domains.get(name, Domain()) for rule_set in rule_sets]
        is_closed = domains and all(domain.closed_set is not None for domain in domains)
        described.append(
            (
                name,
                "discrete" if is_closed else inferred_column.kind,
                " ".join([inferred_column.reason, *sentences]),
            )
        )
    return pl.LazyFrame(described, _DESCRIPTION, orient="row")


def _sample(
    table: FrameTable, target: str | None, names: list[str]
) -> tuple[pl.DataFrame, Ints, list[list[Any]]]:
    """Draw the rows that a default resample learns its rules from.

    Each class that would grow has its own set of rules, though the smallest may share one.
    Return the rows, the number of each row's set (-1 for none), and the class labels of each set.
    """
    total, size = count_rows(table.frame), rule_sample_size(table.schema)
    marks, labels = np.zeros(total, np.int8), []
    set_numbers = np.zeros(total, np.int8)
    marks[sample_positions(total, size)] = 1
    if target is not None and is_measurable(table.schema[target]):
        strata, _ = table.once(count_strata, (target,))
        keys = strata.keys.to_series()
        counts = strata.counts * keys.is_not_null().to_numpy()
        grows = (counts > 0) & (counts < counts.max(initial=0))
        if counts[grows].max(initial=0) >= FEW_ROWS:
            grows &= counts >= _TINY_CLASS
        if grows.any() and len(strata) <= _MAX_CLASSES:
            codes = np.concatenate([strata.codes(part) for part in batches(table.frame, [target])])
            numbers = rule_set_numbers(counts, grows, len(names)).astype(np.int8)
            set_numbers = numbers[codes]
            marks[(counts == 0)[codes]] = 0
            for number in range(numbers.max() + 1):
                members = np.flatnonzero(set_numbers == number)
                marks[members[sample_positions(len(members), size)]] = 1
                labels.append(keys.filter(numbers == number).to_list())
    if not names:
        return pl.DataFrame(), set_numbers[:0], labels
    return table.take(np.flatnonzero(marks), names), set_numbers[marks > 0], labels


def _sentences(
    rule_set: RuleSet, rows: pl.DataFrame, inferred: Mapping[str, InferredColumn]
) -> Iterator[tuple[str, str]]:
    """Yield each column with a phrase that describes one of its rules, to follow the word "It"."""

    def shown(name: str, value: float | None) -> str:
        if value is None:
            return "missing"
        values = series(rows, name)
        found = values[int(np.argmax(float_values(values) == value))]
        return f"{found:.7g}" if values.dtype == pl.Float32 else quoted(found).removesuffix(".0")

    for name, domain in rule_set.domains.items():
        if domain.closed_set is not None:
            yield name, "has a closed set of values"
        elif domain.grid and (domain.grid.spacing != 1 or inferred[name].kind != "whole"):
            is_plain = rows.schema[name].is_numeric()
            steps = f"steps of {domain.grid.spacing:.12g}" if is_plain else "even steps"
            yield name, f"moves in {steps}"
        if domain.point_masses:
            masses = " or ".join(shown(name, each) for each in domain.point_masses)
            yield name, f"is never interpolated to or from {masses}"

    def rank(relation: Relation) -> tuple[int, int]:
        """Sort by type, and then put first the determinants that have the fewest combinations."""
        determinant = relation.determinant if isinstance(relation, FunctionalDependency) else ()
        return _RELATIONS.index(type(relation)), math.prod(map(levels, determinant))

    levels = functools.cache(lambda name: series(rows, name).n_unique())
    in_formulas = [
        set(relation.columns) for relation in rule_set.relations if isinstance(relation, Formula)
    ]
    for relation in sorted(rule_set.relations, key=rank):
        if isinstance(relation, Formula):
            yield from ((name, f"obeys {relation}") for name in relation.columns)
        elif isinstance(relation, FunctionalDependency):
            yield (
                relation.dependent,
                f"is determined by {' and '.join(map(repr, relation.determinant))}",
            )
            for name in set(relation.determinant) - rule_set.inherited:
                partners = [each for each in relation.determinant if each != name]
                together = f" together with {partners[0]!r}" if partners else ""
                yield name, f"determines {relation.dependent!r}{together}"
        elif isinstance(relation, ConditionalZero):
            value = shown(relation.condition, relation.value)
            yield relation.dependent, f"is 0 wherever {relation.condition!r} is {value}"
        elif not any(each.issuperset(relation.columns) for each in in_formulas):
            low, high = relation.columns
            yield low, f"is {'below' if relation.is_strict else 'never above'} {high!r}"
            yield high, f"is {'above' if relation.is_strict else 'never below'} {low!r}"
