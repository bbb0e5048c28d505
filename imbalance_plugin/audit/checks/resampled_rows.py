"""The table holds rows that resampling made."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.columns.dtypes import comparable
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.errors import quoted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.scan import with_groups
from imbalance_plugin.related import blends
from imbalance_plugin.related.resampled import by_mark, by_provenance, by_values, mark_of
from imbalance_plugin.table.names import collected, column, selected
from imbalance_plugin.table.samples import sample_rows
from imbalance_plugin.table.table import FrameTable

_MOST_CLASSES = 8
_LEAST_SHARE, _LEAST_RATIO = 0.3, 5
_BITS = (8, 16, 32)  # With less evidence than this, a dense class would stand out too.


class ResampledRows(Check):
    """Rows were resampled, so they cannot be tested on. With ``test``, only that frame matters."""

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        test = subject.options.test
        frame = subject.frame if test is None else test
        table, evidence = FrameTable(frame), by_mark(mark_of(frame))
        if test is None:  # split_contamination reads the provenance of a test frame.
            evidence = by_provenance(table) or evidence
        if not evidence and subject.target in table.schema:
            others = [name for name in table.schema if name not in subject.features]
            evidence = by_values(table, table, [subject.target], others)
            evidence = evidence or _among_all(subject, test)
        if evidence:
            yield Finding(
                severity="warning" if test is None else "error",
                message=f"{'This' if test is None else 'The test'} frame {evidence}. Scores on "
                "such rows would be too good.",
                remedy=f"Split the original rows with .imbalance.split({subject.target!r}), and "
                "resample only the training part.",
            )


def _among_all(subject: Subject, test: AnyFrame | None) -> str | None:
    """Compare the classes by how many of their rows are blends, wherever those lie."""
    target, schema = subject.target, subject.schema
    theirs = schema if test is None else test.collect_schema()
    shared = {
        name: schema[name]
        for name in subject.features
        if name in theirs and theirs[name].is_numeric()
    }
    columns = blends.measured_columns(pl.Schema(shared), [target])
    if not columns or not comparable(schema[target], theirs[target]):
        return None
    sample = asked = subject.sample().rows[[target, *columns]]
    whole: AnyFrame = subject.frame
    if test is not None:  # A split divides a blend from its parents, so look in both parts.
        types = dict.fromkeys(columns, pl.Float64()) | {target: schema[target]}
        ours, test = (
            each.lazy().select(column(name).cast(types[name], strict=False) for name in types)
            for each in (whole, test)
        )
        whole = pl.concat([ours, test], parallel=False)
        asked = sample_rows(FrameTable(test), [target, *columns], seed=subject.options.seed).rows

    def is_in(label: Any) -> pl.Expr:
        return column(target) == pl.lit(label, schema[target])

    def drawn(own: pl.DataFrame) -> Floats:
        own = own.sample(min(own.height, 2 * blends.ASKED_ROWS), shuffle=True, seed=0)
        return blends.points_of(own, columns)

    @functools.cache
    def among_real(label: Any, rows: int) -> Floats:
        """Sparse rows on a line seem more surprising, so thin the class to the suspects' size."""
        own = _shuffled(subject).filter(is_in(label)).head(rows)
        if len(points := drawn(own)) < blends.FEWEST_ROWS:
            return np.zeros(0)
        return blends.surprises(points, blends.nearest(blends.points_of(own, columns), points))

    labels = list(subject.counts)[:_MOST_CLASSES]
    for grown in labels:
        count, points = subject.counts[grown], drawn(asked.filter(is_in(grown)))
        if count > blends.LARGEST_SHARE * subject.labelled or len(points) < blends.FEWEST_ROWS:
            continue
        is_sampled_whole = test is None and sample.select(is_in(grown).sum()).item() == count
        source = FrameTable(sample if is_sampled_whole else selected(whole, [target, *columns]))
        pool = blends.ClassRows.of(source, target, grown, count, columns).around(points)
        first = blends.surprises(points[: blends.FEWEST_ROWS], pool)
        if (first >= _BITS[0]).mean() < _LEAST_SHARE / 2:
            continue
        suspects = np.append(first, blends.surprises(points[blends.FEWEST_ROWS :], pool))
        for bits, label in itertools.product(_BITS, labels):
            is_blend = suspects >= bits
            if label == grown or is_blend.mean() <= _LEAST_SHARE:
                continue
            real = among_real(label, count) >= bits
            if blends.stands_out(is_blend, real) and is_blend.mean() >= _LEAST_RATIO * real.mean():
                return (
                    f"seems to hold rows that SMOTE made: about {percent(is_blend.mean())} of "
                    f"class {quoted(grown)} lie between two other rows of their class, and "
                    f"{percent(real.mean())} of class {quoted(label)}"
                )
    return None


def _shuffled(subject: Subject) -> pl.DataFrame:
    """Return the sample in a random order, in which the rows of a group stay together."""
    rows = subject.sample().rows.sample(fraction=1, shuffle=True, seed=0)
    keyed, group = with_groups(rows, subject.options.group, subject.entity_tie)
    if not group:
        return rows
    keys = collected(keyed.select(group_key(keyed.collect_schema(), group))).to_series()
    return rows[keys.hash().arg_sort()]
