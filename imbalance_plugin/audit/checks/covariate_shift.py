"""A feature is distributed differently than in the reference."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.duplicates import canonical
from imbalance_plugin.audit.identifiers import identifiers
from imbalance_plugin.audit.phrases import percent, segment_name
from imbalance_plugin.audit.request import comparable, schema_of
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.errors import listed
from imbalance_plugin.frames.design_effect import mean_design_effect
from imbalance_plugin.frames.features import is_category
from imbalance_plugin.frames.samples import group_key, uniform_sample
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject

_MOST_LEVELS = 50


class CovariateShift(Check):
    needs = ("reference",)
    floors: ClassVar = {"covariate_shift": 0.1}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        options, schema = subject.options, schema_of(subject.options.reference)
        assert options.reference is not None
        shared = [name for name in options.features if name in schema]
        names = [name for name in shared if comparable(subject.schema[name], schema[name])]
        if unlike := [name for name in shared if name not in names]:
            subject.note(f"left out {listed(unlike)}, of another type in the reference")
            subject.compared(False)
        if names:
            ids = subject.shared(identifiers)
            names = [name for name in names if name not in (*ids, *options.segments)]
        if not names:
            subject.note("found no feature to compare with the reference")
            return
        ours, theirs = (
            _Side(subject, frame, names) for frame in (subject.frame, options.reference)
        )
        if not theirs.rows.height:
            subject.skip("The reference has no rows.")
            return
        found: list[Finding] = []
        for name in names:
            numeric = not is_category(subject.schema[name])
            shifts = _level_shifts(name, ours, theirs, nulls_only=numeric)
            if numeric:
                shifts += _mean_shift(name, ours, theirs)
            found += _judge(subject, name, shifts)
        yield from sorted(found, key=lambda each: -abs(each.evidence["standardized_difference"]))


class _Side:
    """A sample of one of the two frames."""

    def __init__(self, subject: Subject, frame: AnyFrame, names: list[str]) -> None:
        group = subject.options.group if set(subject.options.group) <= set(schema_of(frame)) else ()
        columns = list(dict.fromkeys([*names, *group]))
        self.rows, total = uniform_sample(frame, columns, subject.options.seed)
        if self.rows.height < total:
            subject.note(f"compared samples of up to {self.rows.height:,} rows")
        self._schema, self._own_schema = subject.schema, self.rows.schema
        self._groups = None
        if group:
            self._groups = self.rows.select(group_key(self._own_schema, group))["group"].to_numpy()

    def values(self, name: str) -> pl.Series:
        dtype = pl.Float64() if self._schema[name].is_numeric() else self._schema[name]
        return (
            self.rows[[name]].select(canonical(self._own_schema, name, dtype).alias("")).to_series()
        )

    def design_effect(self, values: Array, among: Any = slice(None)) -> float:
        return 1.0 if self._groups is None else mean_design_effect(values, self._groups[among])


@dataclass(frozen=True)
class _Shift:
    """A standardized difference, with its standard error, and how to say it."""

    difference: float
    error: float
    p_value: float
    words: str
    evidence: dict[str, Any]


def _judge(subject: Subject, name: str, shifts: list[_Shift]) -> Iterator[Finding]:
    floor = subject.options.floors["covariate_shift"]
    subject.tested([shift.p_value for shift in shifts])
    subject.compared(all(abs(s.difference) + stats.Z * s.error < floor for s in shifts))
    if large := [shift for shift in shifts if abs(shift.difference) > floor]:
        shift = min(large, key=lambda shift: (shift.p_value, -abs(shift.difference)))
        yield Finding(
            column=name,
            message=f"Column {name!r} {shift.words} in the reference, a standardized difference "
            f"of {shift.difference:.2f}.",
            remedy="Find out how the rows were picked, and score the model on rows like the "
            "reference. Resampling the classes does not cure this.",
            evidence={
                **shift.evidence,
                "standardized_difference": shift.difference,
                "standardized_difference_interval": [
                    shift.difference + sign * stats.Z * shift.error for sign in (-1, 1)
                ],
            },
            p_value=shift.p_value,
            bias=True,
        )


def _mean_shift(name: str, *sides: _Side) -> list[_Shift]:
    from scipy import special

    moments = []
    for side in sides:
        values = side.values(name)
        numbers = (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.Float64)
        finite = (numbers.abs() < 1e150).fill_null(False).to_numpy()
        kept = numbers.to_numpy()[finite]
        if len(kept) < 2:
            return []
        size = len(kept) / side.design_effect(kept, finite)
        constant = kept.min() == kept.max()  # Its mean and variance would hold rounding errors.
        moments.append((kept[0], 0, size) if constant else (kept.mean(), kept.var(ddof=1), size))
    means, variances, sizes = np.array(moments).T
    gap, spread = means[0] - means[1], np.sqrt(variances.mean())
    if not spread:
        spread = abs(gap) / 2 or 1.0
    # Welch's test and the pooled one are each too eager in one tail of a skewed column.
    pooled = np.average(variances, weights=sizes) * (1 / sizes).sum()
    error = np.sqrt(max((variances / sizes).sum(), pooled)) / spread
    error = error or float(np.sqrt((1 / sizes).sum()))
    p_value = 2 * special.stdtr(max(sizes.min() - 1, 1), -abs(gap) / spread / error)
    if values.dtype.is_temporal():
        words = f"is {'higher' if gap > 0 else 'lower'} on average than"
    else:
        words = f"has a mean of {means[0]:,.6g}, against {means[1]:,.6g}"
    evidence = {"mean": means[0], "reference_mean": means[1]}
    return [_Shift(gap / spread, error, p_value, words, evidence)]


def _level_shifts(name: str, *sides: _Side, nulls_only: bool) -> list[_Shift]:
    columns = [side.values(name) for side in sides]
    if nulls_only:
        levels = [None] if any(values.has_nulls() for values in columns) else []
    else:
        counts = pl.concat(columns).alias("level").value_counts()
        levels = counts.sort("count", "level", descending=True)["level"][:_MOST_LEVELS].to_list()
    if not levels:
        return []
    found = []
    for side, values in zip(sides, columns, strict=True):
        masks = [values.eq_missing(level).to_numpy() for level in levels]
        effects = np.array([side.design_effect(mask) for mask in masks])
        found.append(Share(np.count_nonzero(masks, axis=1), len(values), effects))
    ours, theirs = (share.value for share in found)
    spread = np.sqrt((ours * (1 - ours) + theirs * (1 - theirs)) / 2)
    differences = (ours - theirs) / np.where(spread > 0, spread, 0.5)
    errors = np.sqrt(sum(share.design_effect / share.rows for share in found))
    p_values = stats.two_share_test(*found)
    return [
        _Shift(
            differences[at],
            errors[at],
            p_values[at],
            f"is {segment_name(level)} in {percent(ours[at])} of the rows, against "
            f"{percent(theirs[at])}",
            {"value": level, "share": ours[at], "reference_share": theirs[at]},
        )
        for at, level in enumerate(levels)
    ]
