"""Row order predicts the label."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.audit.checks.related_rows import inferred_groups
from imbalance_plugin.audit.reference import history_of, reference_column
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject, tally
from imbalance_plugin.profile.scan import with_groups
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.table.names import known_values
from imbalance_plugin.table.table import shards


class SortedByLabel(Check):
    """A class's rows lie toward one end (Mann-Whitney), or in few runs (Wald-Wolfowitz).

    Both effects go from 0 for shuffled rows to 1 for sorted ones.
    """

    least_classes = 2
    floors: ClassVar = {"sorted_by_label": 0.5}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        found = list(self._among(subject, None))
        # The search for entities reads every column, so it runs only if there is a finding.
        if found and not subject.shared(history_of) and subject.entity_tie:
            subject.log.p_values.clear()
            found = list(self._among(subject, subject.entity_tie))
        yield from found

    def _among(self, subject: Subject, tie: Grouping | None) -> Iterator[Finding]:
        table = _tally_of_units(subject, tie)
        if table.height < 2:
            return
        counts, runs, ranks = (
            table[name].to_numpy().astype(float) for name in ("count", "runs", "rank_sum")
        )
        total = counts.sum()
        others = total - counts
        lean = (2 * ranks - counts * (total + 1)) / (counts * others)
        shuffled_runs = counts * (others + 1) / total
        clumping = (shuffled_runs - runs) / np.maximum(shuffled_runs - 1, 1)
        effects = np.array([np.abs(lean), clumping])

        floor = subject.options.floors["sorted_by_label"]
        p_values = np.ones_like(effects)
        if (effects >= floor).any():
            from scipy import special

            z = effects[0] * np.sqrt(3 * counts * others / (total + 1))
            few_runs = stats.at_least(counts - runs, total, counts - 1, counts)
            p_values = np.array([2 * special.ndtr(-z), few_runs])
        subject.tested(p_values[:, -1] if table.height == 2 else p_values)
        if table.height == 2:
            effects[:, 0] = 0  # Of two classes, reporting the smaller is enough.

        for kind, at in stats.strongest_first(effects, floor, p_values)[:1]:
            label, unit = table["label"][at], "group" if subject.options.group or tie else "row"
            if clumping[at] >= floor:
                where = f"in {counted(int(runs[at]), 'unbroken run')}, where shuffling would give "
                where += f"about {shuffled_runs[at]:,.0f}"
            else:
                where = f"mostly toward the {'end' if lean[at] > 0 else 'start'} of the table"
            # If there is a labelled reference, these rows are probably about to be scored and not
            # split, so their order does no harm.
            is_routine = subject.shared(history_of) or reference_column(subject, subject.target)
            yield Finding(
                severity="info" if is_routine else "warning",
                column=subject.target,
                message=f"Row order predicts the label: the {counted(int(counts[at]), unit)} of "
                f"class {quoted(label)} lie {where}.",
                remedy=_remedy(subject),
                evidence={
                    "label": label,
                    "runs": int(runs[at]),
                    "runs_if_shuffled": shuffled_runs[at],
                    "rank_correlation": lean[at],
                },
                p_value=p_values[kind, at],
            )


def _remedy(subject: Subject) -> str:
    found = subject.shared(inferred_groups) if subject.table.frame is not None else None
    if found and found.kind == "period":
        return (
            f"Rows that are close in {found.column!r} are alike, so do not shuffle them. Test on "
            f"later rows: .imbalance.split({subject.target!r}, time={found.column!r})."
        )
    return (
        "Do not split with head, tail or unshuffled folds, and use no row number as a feature. "
        f"Split with .imbalance.split({subject.target!r})."
    )


def _tally_of_units(subject: Subject, tie: Grouping | None) -> pl.DataFrame:
    """Tally the labelled rows. If there are groups, count only the first row of each."""
    frame, group = with_groups(subject.frame, subject.options.group, tie)
    label = known_values(subject.schema, subject.target)
    if not group and subject.rows == subject.labelled:
        return subject.tally
    keys = [group_key(frame.collect_schema(), group)] if group else []
    rows = frame.lazy().select(*keys, label=label).drop_nulls()
    if group:
        firsts = pl.concat(
            shard.unique("group", keep="first").drop("group").collect()
            for shard in shards(rows.with_row_index(), pl.col("group"), subject.labelled)
        )
        rows = firsts.sort("index").lazy()
    return tally(rows, "label").sort("count", "label", descending=[True, False])
