"""Choose the rule that a request calls for, and fit it to the rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.frames.scan import Scan
from imbalance_plugin.split import split_warnings
from imbalance_plugin.split.classes import Classes, Table, cross_table
from imbalance_plugin.split.keys import require_unique
from imbalance_plugin.split.quotas import rounded_quotas
from imbalance_plugin.split.request import Request
from imbalance_plugin.split.rules import SEED_PURPOSE, ByHash, ByKey, ByPosition, Rule


@dataclass(frozen=True)
class Assignment:
    rule: Rule
    classes: Classes
    placed: Table
    """How many rows of each stratum the rule puts in each part."""


def assign(scan: Scan, request: Request) -> Assignment:
    """Read the columns of ``request.schema`` a few times. Every warning and refusal is here."""
    classes = Classes.of(scan, request)
    request = replace(request, sizes=request.sizes.resolved(classes.rows))
    if request.key:
        require_unique(scan, request.key, classes.rows)
    rng = np.random.default_rng([SEED_PURPOSE, request.seed])

    def rule_for(quotas: Table) -> Rule:
        if request.key:
            return ByKey.of(scan, request, classes, quotas)
        return ByPosition(classes, quotas, request.seed)

    rule: Rule
    trained = None
    # Groups and lists need SciPy, which takes longer to import than most splits take to run.
    if request.time is not None:
        from imbalance_plugin.split.times import by_time

        rule, placed, trained = by_time(scan, request, classes)
    elif request.stable:
        rule = ByHash(request)
        summarize = functools.partial(_count, rule, classes, len(request.sizes))
        placed = functools.reduce(np.add, scan.map(summarize))
    elif request.group:
        from imbalance_plugin.split.groups import by_group

        rule, placed = by_group(scan, request, classes, rng, rule_for)
    else:
        if classes.is_multilabel:
            from imbalance_plugin.split.multilabel import iterative_quotas

            placed = iterative_quotas(classes, request.sizes, rng)
        else:
            placed = rounded_quotas(classes.strata.counts, request.sizes, rng)
        rule = rule_for(placed)
    split_warnings.warn(scan, request, classes, placed, trained)
    return Assignment(rule, classes, placed)


def _count(rule: Rule, classes: Classes, parts: int, batch: pl.DataFrame) -> Table:
    return cross_table(classes.codes(batch), rule.reader()(batch), (len(classes.strata), parts))
