"""Checks of missing values, and of the text and the numbers that stand in for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.baselines import as_in_reference, their_column
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.placeholders import Placeholders, is_one_of, placeholders_in
from imbalance_plugin.columns.privacy import on_grid
from imbalance_plugin.columns.texts import conversion_to_numbers, why_numbers_as_text
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import column, column_code, nan_as_null, series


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
    if len(sample.independent) < sample.rows.height:
        counting += ", where related rows count once"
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


class PlaceholderValues(Check):
    """A column holds text such as ``?``, or a number such as -999, that stands for "missing"."""

    needs = ("features",)
    needs_target = False

    def findings(self, subject: Subject) -> Iterator[Finding]:
        subject.sample()  # The report says so if this is not the whole table.
        found = subject.shared(placeholders)
        if not found:
            return
        marks = (is_one_of(column(name), subject.schema[name], found[name]) for name in found)
        counts = subject.frame.lazy().select(mark.sum() for mark in marks).collect()

        # Columns with the same placeholders share one remedy, which a report prints once.
        alike = defaultdict(list)
        for name in sorted(found, key=lambda name: not found[name].sure):
            alike[found[name].sure, *found[name].values].append(name)
        for names in alike.values():
            remedy = _remedy(names, found[names[0]])
            for name in names:
                count, share = counts[name][0], counts[name][0] / subject.rows
                yield Finding(
                    severity=as_in_reference(subject, name, found[name].values),
                    column=name,
                    message=_message(name, found[name], f"{counted(count)} ({percent(share)})"),
                    remedy=remedy,
                    evidence={
                        "values": found[name].values,
                        "count": count,
                        "share": share,
                        "sure": found[name].sure,
                    },
                )


def _message(name: str, found: Placeholders, rows: str) -> str:
    seen = f"Column {name!r} holds {listed(found.values, most=4)} in {rows}"
    if found.usual:
        # Each end may be one person's value, so it is rounded outward, to about two digits.
        low, high = map(float, found.usual)
        step = max(abs(low), abs(high)) / 10
        ends = on_grid(low, step, ROUND_FLOOR), on_grid(high, step, ROUND_CEILING)
        least, greatest = (f"{end:.12g}" for end in ends)
        seen += f", and otherwise {least}" + (f" to {greatest}" if least != greatest else "")
    return f'{seen}. That means "missing".' if found.sure else f'{seen}. Does that mean "missing"?'


def _remedy(names: Sequence[str], found: Placeholders) -> str:
    values = found.values[0] if len(found.values) == 1 else found.values
    code = f"{column_code(*names)}.replace({values!r}, None)"
    return f"{'Make it null' if found.sure else 'Where it does, make it null'}: {code}."


class NumbersAsText(Check):
    """A column holds numbers as text."""

    needs = ("features",)
    needs_target = False

    def findings(self, subject: Subject) -> Iterator[Finding]:
        codes = (*subject.options.group, *subject.options.segments)
        reasons = {
            name: reason
            for name in subject.columns
            if subject.schema[name] == pl.String
            and name not in codes
            and (reason := why_numbers_as_text(subject.sample().rows, name, saved=True))
            and name not in subject.identifiers
        }
        remedy = (
            conversion_to_numbers(subject.sample().rows, list(reasons), saved=True)
            if reasons
            else ""
        )
        for name, reason in reasons.items():
            distinct = series(subject.sample().rows, name).n_unique()
            known = their_column(subject, name)
            was_text = known is not None and known.dtype in TEXT and known.has_values
            yield Finding(
                severity="info" if was_text else "warning",
                column=name,
                message=reason,
                remedy=remedy,
                evidence={"distinct_values": distinct},
            )


def placeholders(subject: Subject) -> dict[str, Placeholders]:
    """Return the placeholders of each column that has any in the sample."""
    rows = subject.sample().rows
    found = {name: placeholders_in(series(rows, name)) for name in subject.columns}
    return {name: each for name, each in found.items() if each}
