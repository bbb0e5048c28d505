"""Checks of whether a class is more or less common in some periods or segments than in the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.baselines import class_clustering
from imbalance_plugin.audit.reference import history_of
from imbalance_plugin.columns.periods import period_name, period_start
from imbalance_plugin.errors import ImbalanceError, counted, quoted
from imbalance_plugin.phrases import percent, segment_name
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.scan import with_groups
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.design_effect import design_effect, typical_sizes, weight_effect
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import known_values

MAX_LEVELS = 1000  # Bounds the table of counts, and the number of tests to correct for.
_DRAWN_SEGMENTS, _DRAWN_CLASSES = 20, 4  # As many as fit in the charts of a report's page.


class LabelDrift(Check):
    """A class is more or less common at one time than at others."""

    needs = ("time",)
    least_classes = 2
    floors: ClassVar = {"label_drift": 1.5}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        time, table = subject.options.time, by_period(subject)
        subject.log.rates += _charts(subject, "period", str(time), table, None)
        periods = len(table.levels)
        has_history = subject.shared(history_of) is not None
        if periods < 2 and has_history:
            return
        if periods < 2:
            span = counted(periods, "period")
            subject.skip(f"Column {time!r} spans {span}, and the check needs at least two.")
            return
        if undated := subject.labelled - int(table.totals[:, 0].sum()):
            subject.note(f"left out {counted(undated)} with no {time!r}")

        # Each period is compared with all the others. A lasting change also moves those others,
        # so the span from each period to the last is tested too, as a change point.
        singles = [(at, at + 1) for at in range(periods == 2, periods)]
        spans = singles + [(at, periods) for at in range(2, periods - 1)]
        counts = np.array([table.counts[start:stop].sum(axis=0) for start, stop in spans])
        overall, _ = subject.shared(class_clustering)
        sizes = np.array([table.group_sizes[a] if b == a + 1 else overall for a, b in spans])

        floor = subject.options.floors["label_drift"]
        found = list(differing_rates(subject, counts, sizes, table.totals, floor))
        reported: dict[Any, bool] = {}
        covered: set[tuple[Any, int]] = set()
        for line, p_value, evidence in found:
            start, stop = spans[line]
            lasting, label = stop > start + 1, evidence["label"]
            # Report either a lasting change or the single periods that differ, but not both.
            if (label in reported and (lasting or reported[label])) or (label, start) in covered:
                continue
            # A high season makes every other period look low, so test again without it.
            if others := [at for each, at in covered if each == label]:
                rest = table.totals - table.counts[others].sum(axis=0)
                again = differing_rates(subject, counts[[line]], sizes[[line]], rest, floor)
                if not any(x["label"] == label and p < stats.ALPHA / periods for _, p, x in again):
                    continue
            reported[label] = lasting
            name = period_name(table.levels[start])
            when = f"from {name} on" if lasting else f"in the period that starts at {name}"
            if not lasting:
                alike = {
                    spans[other][0]
                    for other, _, figures in found
                    if other < len(singles) and figures["label"] == label
                    if (figures["ratio"] > 1) == (evidence["ratio"] > 1)
                }
                start, stop = _run_of_periods(start, alike)
                covered |= {(label, at) for at in range(start, stop)}
            if stop > start + 1 and not lasting:
                season = table.counts[start:stop].sum(axis=0, keepdims=True)
                together = differing_rates(subject, season, np.array([overall]), table.totals, 1)
                evidence = next((x for *_, x in together if x["label"] == label), evidence)
                when = f"in the {stop - start} periods from {period_name(table.levels[start])} on"
            yield Finding(
                severity="info" if has_history else "warning",
                column=time,
                message=f"Class {quoted(label)} is {percent(evidence['rate'])} of the "
                f"{counted(evidence['rows'])} {when}, against "
                f"{percent(evidence['rate_elsewhere'])} at other times.",
                remedy="Find out what changed, or whether recent labels are still to come. Test "
                f"on the latest rows: .imbalance.split({subject.target!r}, time={time!r}).",
                evidence={"start": table.levels[start], "periods": stop - start, **evidence},
                p_value=p_value,
            )


def _run_of_periods(period: int, alike: set[int]) -> tuple[int, int]:
    """Return the start and end of the run of consecutive ``alike`` periods around this one."""
    start, stop = period, period + 1
    while start - 1 in alike:
        start -= 1
    while stop in alike:
        stop += 1
    return start, stop


class SegmentLabelRate(Check):
    """A class is more or less common in one segment than in the rest."""

    needs = ("segments",)
    least_classes = 2
    floors: ClassVar = {"segment_label_rate": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["segment_label_rate"]
        for name in subject.options.segments:
            table = by_segment(subject, name)
            subject.log.rates += _charts(subject, "segment", name, table, _DRAWN_SEGMENTS)
            if table.left_out:
                subject.note(f"tested the {MAX_LEVELS:,} commonest values of {name!r}")
            first = int(len(table.levels) == 2)  # Of two segments, testing one is enough.
            for line, p_value, evidence in differing_rates(
                subject, table.counts[first:], table.group_sizes[first:], table.totals, floor
            ):
                segment = table.levels[first + line]
                yield Finding(
                    severity="info",
                    column=name,
                    message=f"Class {quoted(evidence['label'])} is {percent(evidence['rate'])} of "
                    f"the {counted(evidence['rows'])} where {name!r} is {segment_name(segment)}, "
                    f"against {percent(evidence['rate_elsewhere'])} elsewhere.",
                    remedy="This may be real signal. Make sure that each segment was labelled "
                    f"the same way, and score each apart with by={name!r}.",
                    evidence={"segment": segment, **evidence},
                    p_value=p_value,
                )


@dataclass(frozen=True)
class Breakdown:
    """A contingency table of the classes by the ``levels`` of a column.

    ``counts`` has a line for each level, and a column for each class, largest first.
    Each cell holds its rows, their weight, and the sum of the squares of their weights.
    ``totals`` also counts the ``left_out`` levels. ``group_sizes`` holds the size of the average
    row's group within each level.
    """

    levels: list[Any]
    counts: Array
    totals: Array
    group_sizes: Array
    left_out: int = 0


def by_segment(subject: Subject, name: str) -> Breakdown:
    """Break the classes down by the commonest values of a column. Null is a segment."""
    cells, levels = _count(subject, known_values(subject.schema, name))
    levels = levels.sort("rows", "level", descending=[True, False], nulls_last=True)
    return _breakdown(subject, cells, levels)


def by_period(subject: Subject) -> Breakdown:
    """Break the classes down by period, in order. Rows without a time are left out."""
    time, every = subject.options.time, subject.options.every
    assert time is not None
    cells, levels = _count(subject, period_start(subject.frame, time, every))
    cells, levels = cells.drop_nulls("level"), levels.drop_nulls("level").sort("level")
    if levels.height > MAX_LEVELS:
        raise ImbalanceError(
            f"every={every!r} cuts {time!r} into {levels.height:,} periods, and the limit is "
            f"{MAX_LEVELS:,}. Pass a longer one."
        )
    return _breakdown(subject, cells, levels)


def rates(subject: Subject, counts: Array, group_sizes: Any) -> Share:
    """Return each class's share in each line of ``counts``."""
    _, correlations = subject.shared(class_clustering)
    effect = design_effect(np.reshape(group_sizes, (-1, 1)), correlations)
    _, hits, squares = np.moveaxis(counts, -1, 0)
    total, all_squares = (each.sum(axis=1, keepdims=True) for each in (hits, squares))
    if subject.weights:
        typical_weight = (squares.sum(axis=0) + 1e-12) / (hits.sum(axis=0) + 1e-12)
        effect = effect * weight_effect(hits, squares, total, all_squares, typical_weight)
    return Share(hits, total, effect)


def differing_rates(
    subject: Subject, counts: Array, group_sizes: Array, totals: Array, floor: float
) -> Iterator[tuple[int, float, dict[str, Any]]]:
    """Test each level of ``counts`` against the rest, and yield its index, p-value and evidence."""
    inside = rates(subject, counts, group_sizes)
    rest = rates(subject, totals - counts, subject.shared(class_clustering)[0])
    p_values = stats.two_share_test(inside, rest)
    ratios = stats.ratio(inside.value, rest.value)
    effects = stats.fold_change(ratios)
    if len(totals) == 2:
        # Both classes show the same change, so report the smaller one if possible.
        effects[effects[:, 1] >= floor, 0] = 0
    subject.tested(p_values[:, 1] if len(totals) == 2 else p_values)

    names: Sequence[Any] = list(subject.counts)
    if found := stats.strongest_first(effects, floor, p_values):
        intervals, ratio_intervals = inside.interval(), stats.ratio_interval(inside, rest)
        rate, others = inside.value, rest.value
    for at in found:
        evidence = {
            "label": names[at[1]],
            "count": int(counts[at][0]),
            "rows": int(counts[at[0], :, 0].sum()),
            "rate": rate[at],
            "rate_interval": intervals[at],
            "rate_elsewhere": others[at],
            "ratio": ratios[at],
            "ratio_interval": ratio_intervals[at],
        }
        yield at[0], p_values[at], evidence


def _count(subject: Subject, key: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows of each label in each level, and each level's rows and group size."""
    label = known_values(subject.schema, subject.target)
    labelled = subject.frame.lazy().filter(label.is_not_null())
    rows = pl.len().cast(pl.Int64)
    sums = {"weight": rows, "squares": rows}
    if subject.weights:
        weight = subject.weights.relative(subject.schema)
        # Rounded, since a streamed sum differs in its last bits.
        sums = {
            "weight": weight.sum().round_sig_figs(9),
            "squares": weight.pow(2).sum().round_sig_figs(9),
        }
    cells = labelled.group_by(level=key, label=label).agg(rows=rows, **sums).collect()
    levels = cells.group_by("level").agg(pl.sum("rows"))
    labelled_rows, group = with_groups(labelled, subject.options.group, subject.entity_tie)
    if not group:
        return cells, levels.with_columns(size=1.0)
    sizes = typical_sizes(labelled_rows, key, group, subject.labelled)
    return cells, levels.join(sizes, on="level", nulls_equal=True)


def _breakdown(subject: Subject, cells: pl.DataFrame, levels: pl.DataFrame) -> Breakdown:
    shown = levels.head(MAX_LEVELS)
    placed = cells.join(subject.tally.select("label").with_row_index("class"), on="label").join(
        shown.select("level").with_row_index("line"), on="level", how="left", nulls_equal=True
    )
    counts = np.zeros((shown.height + 1, subject.tally.height, 3))
    lines = placed["line"].fill_null(shown.height).to_numpy()
    np.add.at(
        counts, (lines, placed["class"].to_numpy()), placed["rows", "weight", "squares"].to_numpy()
    )
    return Breakdown(
        shown["level"].to_list(),
        counts[:-1],
        counts.sum(axis=0),
        shown["size"].to_numpy(),
        left_out=levels.height - shown.height,
    )


def _charts(
    subject: Subject, kind: str, name: str, table: Breakdown, most: int | None
) -> list[dict[str, Any]]:
    """Return chart data: the rate of each small class in each level. The largest is left out."""
    if not table.levels:
        return []
    shares = rates(subject, table.counts[:most], table.group_sizes[:most])
    intervals, values, rows = shares.interval(), shares.value, table.counts[:, :, 0].sum(axis=1)
    return [
        {
            "kind": kind,
            "column": name,
            "label": label,
            "overall": float(table.totals[code, 1] / table.totals[:, 1].sum()),
            "levels_left_out": table.left_out + len(table.levels[most:]) if most else 0,
            "levels": [
                {
                    "value": level,
                    "rows": int(rows[line]),
                    "count": round(
                        float(values[line, code] * rows[line]), 3 if subject.weights else None
                    ),
                    "interval": intervals[line, code].tolist(),
                }
                for line, level in enumerate(table.levels[:most])
            ],
        }
        for code, label in list(enumerate(subject.counts))[1:][-_DRAWN_CLASSES:]
    ]
