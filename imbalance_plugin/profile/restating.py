"""Replace or remove periods of a summary that has a history."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from imbalance_plugin.columns.periods import Moment
from imbalance_plugin.drift.history import History
from imbalance_plugin.drift.statistic import Statistic
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.drift.statistics.relations import ClassMean, Pair
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.frequent_items import FrequentItems
from imbalance_plugin.profile.relations import Relations
from imbalance_plugin.profile.summary import Summary, aligned


def without(summary: Summary, periods: Iterable[Moment]) -> Summary:
    history = _history(summary, "without")
    assert history.clock is not None
    starts = np.unique([history.clock.start_of("Each period", each) for each in periods])
    return replace(
        summary,
        history=history.without(starts),
        restated_rows=summary.restated_rows - round(history.rows_at(starts).sum()),
        is_withheld=False,
    )


def updated(summary: Summary, other: Summary) -> Summary:
    """Replace the periods that ``other`` also has, and add its new ones.

    Only the rows of the new periods are added to the summaries of whole columns.
    """
    for each in (summary, other):
        _history(each, "update")
    unknown_target = None if summary.target in other.outlines else summary.target
    summary, other = aligned(_with_target_of(summary, other), _with_target_of(other, summary))
    history, incoming = _history(summary, "update"), _history(other, "update")
    if not history.rows_at(incoming.starts).any():
        return summary + other
    incoming = incoming.without(incoming.starts[history.late_parts(incoming)])
    held = history.rows_at(incoming.starts)
    rows = summary.rows + summary.restated_rows + round(incoming.rows.sum() - held.sum())

    summary = _with_late_labels(summary, other, incoming)
    new_part = _thinned(other, round(incoming.rows[held == 0].sum()), summary.relations)
    # If the rerun has no labels, keep the statistics of the labels that arrived earlier.
    incoming = incoming.replacing(history, lambda key: _rests_on(key, unknown_target))
    kept = replace(summary, history=history.without(incoming.starts))
    both = kept + replace(new_part, history=incoming)
    return replace(both, restated_rows=rows - both.rows)


def _rests_on(statistic: Statistic, target: str | None) -> bool:
    return target is not None and (target in statistic.columns or isinstance(statistic, ClassMean))


def _history(summary: Summary, method: str) -> History:
    if summary.history is None:
        raise ImbalanceError(
            f"{method}() works on the periods of a history, and a profile here has none. Make it "
            "with time=."
        )
    return summary.history


def _with_target_of(summary: Summary, other: Summary) -> Summary:
    """Add the other summary's target to a summary that was made before any labels arrived."""
    target = other.target
    if summary.target is not None or target is None or summary.history is None:
        return summary
    column = summary.columns.get(target)
    column = column and column.as_kind("category")
    if column is None or column.levels is None or column.levels.rest:
        known, rows = other.columns[target], summary.rows
        column = Column(target, known.dtype, "category", rows, rows, levels=FrequentItems())
    pairs = {
        key: each for key, each in summary.relations.pairs.items() if target not in key.columns
    }
    return replace(
        summary,
        target=target,
        columns={**summary.columns, target: column},
        outlines={target: other.outlines[target], **summary.outlines},
        crossings={**summary.crossings, **{(x, target): FrequentItems() for x in summary.segments}},
        relations=Relations(pairs),
        history=summary.history.keeping(
            lambda key: not (isinstance(key, Pair) and target in key.columns)
        ),
    )


def _with_late_labels(summary: Summary, other: Summary, incoming: History) -> Summary:
    """Add the labels that arrived late for rows that the summary has already counted."""
    target, history = summary.target, summary.history
    if target is None or history is None:
        return summary

    def labelled(side: History, starts: np.ndarray) -> float:
        shares = 1 - np.nan_to_num(side.figures(Nulls(target)), nan=1)
        return float((side.rows * shares)[np.isin(side.starts, starts)].sum())

    column, labels = summary.columns[target], other.columns[target]
    gained = labelled(incoming, history.starts) - labelled(history, incoming.starts)
    gained = int(min(round(gained), column.nulls, labels.rows - labels.nulls))
    if gained <= 0:
        return summary
    both = column + labels.thinned(gained, gained)
    column = replace(both, rows=column.rows, nulls=column.nulls - gained)
    return replace(summary, columns={**summary.columns, target: column})


def _thinned(summary: Summary, rows: int, known: Relations) -> Summary:
    """Scale a summary down to ``rows`` rows, and drop the relations that are already ``known``."""
    part, relations = rows / summary.rows, summary.relations
    return replace(
        summary,
        rows=rows,
        columns={
            name: each.thinned(rows, round((each.rows - each.nulls) * part))
            for name, each in summary.columns.items()
        },
        crossings={
            names: each.thinned(round(each.count * part))
            for names, each in summary.crossings.items()
        },
        relations=Relations(
            {key: each for key, each in relations.pairs.items() if key not in known.pairs},
            {k: each for k, each in relations.class_means.items() if k not in known.class_means},
        ),
    )
