"""How far each small class lies among the others, after Napierala and Stefanowski (2016)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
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

_NEIGHBORS = 5
_MOST_QUERIES = 2_000
_MOST_CLASSES = 10
_SMALL = 1.5
_KINDS = ("safe", "borderline", "rare", "outlier")


class MinorityOverlap(Check):
    """How far each small class lies among the others.

    A row is safe with 4 or 5 of its 5 nearest neighbors in its class, borderline with 2 or 3,
    and an outlier with none. With 1 it is rare, unless that neighbor has more company.
    """

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        names, sizes = list(subject.counts), list(subject.counts.values())
        small = [code for code, size in enumerate(sizes) if size * _SMALL <= sizes[0]][::-1]
        if not small:
            return
        sample = subject.sample()
        features = [name for name in subject.features if name not in subject.identifiers]
        if not features or sample.proportional.sum() <= _NEIGHBORS:
            subject.skip(f"It needs a feature, and more than {_NEIGHBORS} rows.")
            return
        if len(small) > _MOST_CLASSES:
            subject.note(f"looked at the {_MOST_CLASSES} smallest classes")
            small = small[:_MOST_CLASSES]
        if not sample.proportional.all():
            subject.note("searched a sample, in which a class looks more scattered than it is")

        points = _points(sample.rows, {n: subject.kinds[n] for n in features}, sample.proportional)
        shuffled = random_stream("shuffle", subject.options.seed).permutation(len(points))
        for code in small:
            ours = sample.classes == code
            rows = shuffled[ours[shuffled]][: _MOST_QUERIES // len(small)]
            if len(rows) < sizes[code]:
                subject.note(f"judged a sample of up to {len(rows):,} rows of each class")
            found = Share(_count_kinds(points, rows, ours, sample.proportional), len(rows))
            parts = dict(zip(_KINDS, found.value, strict=True))
            told = ", ".join(f"{share:.0%} {kind}" for kind, share in parts.items())
            intervals = zip(_KINDS, found.interval(), strict=True)
            yield Finding(
                severity="info",
                column=subject.target,
                message=f"By their {_NEIGHBORS} nearest neighbors, the rows of class "
                f"{quoted(names[code])} are {told}.",
                remedy=_remedy(parts),
                evidence={
                    "label": names[code],
                    "rows": len(rows),
                    **parts,
                    **{f"{kind}_interval": interval for kind, interval in intervals},
                },
            )


def _points(rows: pl.DataFrame, kinds: dict[str, Kind], typical: Array) -> Points:
    table = pl.DataFrame({f"x{i}": series(rows, name) for i, name in enumerate(kinds)})
    floats = pl.selectors.float().as_expr()
    table = table.with_columns(pl.when(floats.is_finite()).then(floats))
    readings = {f"x{i}": InferredColumn(kind, "") for i, kind in enumerate(kinds.values())}
    encoding = Encoding.of(table.schema, InferredSchema(readings))
    points = encoding.points(table)
    return Points(points.numbers, points.categories, encoding.standardized(points[typical]).weights)


def _count_kinds(points: Points, rows: Array, ours: Array, among: Array) -> Array:
    neighbors = nearest_neighbors(points, _NEIGHBORS, of=rows, among=among).rows
    friends = ours[neighbors].sum(axis=1)
    lone = neighbors[friends == 1]
    theirs = nearest_neighbors(points, _NEIGHBORS, of=lone[ours[lone]], among=among).rows
    rare = np.count_nonzero(ours[theirs].sum(axis=1) <= 1)
    safe, outliers = np.count_nonzero(friends >= 4), np.count_nonzero(friends == 0)
    return np.array([safe, len(rows) - safe - rare - outliers, rare, outliers])


def _remedy(parts: dict[str, float]) -> str:
    if parts["safe"] >= 0.5:
        return "The class mostly stands apart, so a plain model with a tuned threshold may do."
    if parts["rare"] + parts["outlier"] >= 0.5:
        return "The class is scattered among the others. Better features help more than resampling."
    return "The class borders on others. Weights or resampling will trade precision for recall."
