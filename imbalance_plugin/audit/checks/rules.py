"""The user's own rules, from ``rules=``."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.rules.user_rules import UserRule
from imbalance_plugin.errors import counted
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject


class BrokenRule(Check):
    """Some rows break one of the user's rules."""

    needs = ("rules",)
    needs_target = False
    least_classes = 0
    _summaries_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        rules = subject.options.rules
        if not rules:
            return
        count = functools.partial(_count_breaches, list(rules.values()))
        totals = np.sum(list(subject.table.map_batches(count)), axis=0).tolist()
        for (name, rule), rows in zip(rules.items(), totals, strict=True):
            if rows:
                share, columns = rows / subject.rows, set(rule.named)
                which = f"rules[{name}], {rule.expression}," if name.isdigit() else repr(name)
                yield Finding(
                    severity="error",
                    column=columns.pop() if len(columns) == 1 else None,
                    message=f"The rule {which} is broken in {counted(rows)} ({percent(share)}).",
                    remedy="Mend those rows at the source, or set them aside with quarantine().",
                    evidence={"rule": name, "count": rows, "share": share},
                    rows=~rule.expression.fill_null(True),
                )


def _count_breaches(rules: Sequence[UserRule], batch: pl.DataFrame) -> Ints:
    for rule in rules:
        rule.require_row_wise(batch)
    return np.array([np.count_nonzero(~rule.holds(batch)) for rule in rules])
