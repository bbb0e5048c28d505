"""Choose the rule that a request calls for, and fit it to the rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.options import random_stream
from imbalance_plugin.split import split_warnings
from imbalance_plugin.split.classes import Classes, cross_table
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import ByHash, ByKey, ByPosition, Rule, require_unique
from imbalance_plugin.split.sizes import CrossTable, rounded_quotas
from imbalance_plugin.table.table import Table


@dataclass(frozen=True)
class Assignment:
    rule: Rule
    classes: Classes
    placed: CrossTable
    """How many rows of each stratum the rule puts in each part."""


def assign(table: Table, request: SplitRequest) -> Assignment:
    """Read the columns of ``request.schema`` a few times. Every warning and refusal is here."""
    classes = Classes.of(table, request)
    request = replace(request, sizes=request.sizes.resolved(classes.rows))
    if request.key:
        require_unique(table, request.key, classes.rows)
    rng = random_stream("split", request.seed)

    def rule_for(quotas: CrossTable) -> Rule:
        if request.key:
            return ByKey.of(table, request, classes, quotas)
        return ByPosition(classes, quotas, request.seed)

    rule: Rule
    trained = None
    # Groups and lists need SciPy, which takes longer to import than most splits take to run.
    if request.time is not None:
        from imbalance_plugin.split.times import by_time

        rule, placed, trained = by_time(table, request, classes)
    elif request.stable:
        rule = ByHash(request)
        summarize = functools.partial(_count, rule, classes, len(request.sizes))
        placed = functools.reduce(np.add, table.map_batches(summarize))
    elif request.group:
        from imbalance_plugin.split.groups import by_group

        rule, placed = by_group(table, request, classes, rng, rule_for)
    else:
        if classes.is_multilabel:
            from imbalance_plugin.split.multilabel import iterative_quotas

            placed = iterative_quotas(classes, request.sizes, rng)
        else:
            placed = rounded_quotas(classes.strata.counts, request.sizes, rng)
        rule = rule_for(placed)
    split_warnings.warn(table, request, classes, placed, trained)
    return Assignment(rule, classes, placed)


def _count(rule: Rule, classes: Classes, parts: int, batch: pl.DataFrame) -> CrossTable:
    return cross_table(classes.codes(batch), rule.reader()(batch), (len(classes.strata), parts))
