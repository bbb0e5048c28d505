"""Whether a value is missing depends on the class."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.audit.placeholders import Placeholders, is_one_of, placeholders
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.errors import listed, quoted
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.labels import nan_as_null
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class LabelDependentMissingness(Check):
    """Whether a value is missing depends on the class.

    Each class is compared with the largest. Null, NaN and placeholders all count as missing.
    """

    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"label_dependent_missingness": 2.0, "missingness_gap": 0.05}

    def findings(self, subject: Subject) -> Iterable[Finding]:
        found = [finding for name in subject.columns for finding in _compare(subject, name)]
        return sorted(found, key=lambda finding: finding.p_value or 0)


def _compare(subject: Subject, name: str) -> Iterator[Finding]:
    sample, floors, names = subject.sample(), subject.options.floors, list(subject.counts)
    stand_ins = subject.shared(placeholders).get(name)
    missing = _is_missing(series(sample.rows, name), stand_ins)[sample.independent]
    if not missing.any() or missing.all():
        return
    classes = sample.classes[sample.independent]
    counts, sizes = (np.bincount(c, minlength=len(names)) for c in (classes[missing], classes))
    each, largest = Share(counts[1:], sizes[1:]), Share(counts[0], sizes[0])
    p_values = stats.two_share_test(each, largest)
    subject.tested(p_values)

    ratios = stats.ratio(stats.odds(each.value), stats.odds(largest.value))
    wide = np.abs(each.value - largest.value) >= floors["missingness_gap"]
    effects = np.where(wide, stats.fold_change(ratios), 0)
    found = stats.strongest_first(effects, floors["label_dependent_missingness"], p_values)
    counting = f", counting {listed(stand_ins.values, most=4)} as missing" if stand_ins else ""
    for (at,) in found[:1]:
        yield Finding(
            column=name,
            message=f"Column {name!r} is missing in {percent(each.value[at])} of class "
            f"{quoted(names[at + 1])}, against {percent(largest.value)} of class "
            f"{quoted(names[0])}{counting}.",
            remedy="Drop such a column if it is filled in after the outcome, or if the classes "
            "come from different sources. Dropping its null rows would change the class shares.",
            evidence={
                "label": names[at + 1],
                "null_rate": each.value[at],
                "null_rate_interval": each.interval()[at],
                "majority_null_rate": largest.value,
                "odds_ratio": ratios[at],
                "odds_ratio_interval": stats.ratio_interval(each, largest, of_odds=True)[at],
            },
            p_value=p_values[at],
        )


def _is_missing(values: pl.Series, stand_ins: Placeholders | None) -> Array:
    missing = nan_as_null(pl.first(), values.dtype).is_null()
    if stand_ins:
        missing |= is_one_of(pl.first(), values.dtype, stand_ins)
    return values.to_frame("value").select(missing).to_series().to_numpy()
