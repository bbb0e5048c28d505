"""Measure how much each small class overlaps the others (Napierala and Stefanowski, 2016)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.checks.leaks import without_duplicates
from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.schema.inference import InferredColumn, InferredSchema
from imbalance_plugin.errors import quoted
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.options import random_stream
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import series

_NEIGHBORS = 5  # As in the paper.
_MAX_QUERIES = 2_000  # The standard error of a share is then about one point.
_MAX_CLASSES = 10  # Each class then gets at least 200 of those queries.
_MIN_RATIO = 1.5  # From this ratio on, class_imbalance no longer calls the classes balanced.
_KINDS = ("safe", "borderline", "rare", "outlier")


class MinorityOverlap(Check):
    """How much each small class overlaps the others.

    A row is safe with 4 or 5 of its 5 nearest neighbors in its class, borderline with 2 or 3,
    and an outlier with none. With 1 it is rare, unless that neighbor has two or more of the class
    among its own neighbors. Duplicates count once, since a row's copies would make it look safe.
    """

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        sample, names = subject.sample(), list(subject.counts)
        proportional_first = np.argsort(~sample.proportional, kind="stable")
        distinct = np.sort(without_duplicates(subject, proportional_first))
        classes, proportional = sample.classes[distinct], sample.proportional[distinct]
        sizes = (
            subject.tally["count"].to_numpy() * np.bincount(classes) / np.bincount(sample.classes)
        )
        smallest_first = np.argsort(-sizes, kind="stable")[::-1]
        small = [code for code in smallest_first if sizes[code] * _MIN_RATIO <= sizes.max()]
        if not small:
            return
        if len(distinct) < sample.rows.height:
            subject.note("counted duplicate rows once")
        features = [name for name in subject.features if name not in subject.identifiers]
        if not features or proportional.sum() <= _NEIGHBORS:
            subject.skip(f"It needs a feature, and more than {_NEIGHBORS} rows.")
            return
        # These rows are too few to be each other's neighbors, so they would look scattered
        # anywhere.
        if tiny := [code for code in small if sizes[code] <= _NEIGHBORS]:
            subject.note(f"left out the classes with {_NEIGHBORS} rows or fewer")
            if not (small := small[len(tiny) :]):
                return
        if len(small) > _MAX_CLASSES:
            subject.note(f"looked at the {_MAX_CLASSES} smallest classes")
            small = small[:_MAX_CLASSES]
        if not proportional.all():
            subject.note("searched a sample, in which a class looks more scattered than it is")

        kinds = {name: subject.kinds[name] for name in features}
        points = _points(sample.rows[distinct], kinds, proportional)
        shuffled = random_stream("shuffle", subject.options.seed).permutation(len(points))
        for code in small:
            in_class = classes == code
            rows = shuffled[in_class[shuffled]][: _MAX_QUERIES // len(small)]
            if len(rows) < sizes[code]:
                subject.note(f"judged a sample of up to {len(rows):,} rows of each class")
            found = Share(_count_kinds(points, rows, in_class, proportional), len(rows))
            parts = dict(zip(_KINDS, found.value, strict=True))
            summary = ", ".join(f"{share:.0%} {kind}" for kind, share in parts.items())
            intervals = zip(_KINDS, found.interval(), strict=True)
            yield Finding(
                severity="info",
                column=subject.target,
                message=f"By their {_NEIGHBORS} nearest neighbors, the rows of class "
                f"{quoted(names[code])} are {summary}.",
                remedy=_remedy(parts),
                evidence={
                    "label": names[code],
                    "rows": len(rows),
                    **parts,
                    **{f"{kind}_interval": interval for kind, interval in intervals},
                },
            )


def _points(rows: pl.DataFrame, kinds: dict[str, Kind], proportional: Array) -> Points:
    """Encode the features, with the scales that they have in the ``proportional`` rows."""
    table = pl.DataFrame({f"x{i}": series(rows, name) for i, name in enumerate(kinds)})
    floats = pl.selectors.float().as_expr()
    table = table.with_columns(pl.when(floats.is_finite()).then(floats))
    columns = {f"x{i}": InferredColumn(kind, "") for i, kind in enumerate(kinds.values())}
    encoding = Encoding.of(table.schema, InferredSchema(columns))
    points = encoding.points(table)
    return Points(
        points.numbers, points.categories, encoding.standardized(points[proportional]).weights
    )


def _count_kinds(points: Points, rows: Array, in_class: Array, among: Array) -> Array:
    """Count the safe, borderline, rare and outlying ``rows``, by neighbors ``among`` these."""
    neighbors = nearest_neighbors(points, _NEIGHBORS, of=rows, among=among).rows
    same_class = in_class[neighbors].sum(axis=1)
    lone = neighbors[same_class == 1]
    second_neighbors = nearest_neighbors(
        points, _NEIGHBORS, of=lone[in_class[lone]], among=among
    ).rows
    rare = np.count_nonzero(in_class[second_neighbors].sum(axis=1) <= 1)
    safe, outliers = np.count_nonzero(same_class >= 4), np.count_nonzero(same_class == 0)
    return np.array([safe, len(rows) - safe - rare - outliers, rare, outliers])


def _remedy(parts: dict[str, float]) -> str:
    if parts["safe"] >= 0.5:
        return "The class mostly stands apart, so a plain model with a tuned threshold may do."
    if parts["rare"] + parts["outlier"] >= 0.5:
        return "The class is scattered among the others. Better features help more than resampling."
    return "The class borders on others. Weights or resampling will trade precision for recall."
