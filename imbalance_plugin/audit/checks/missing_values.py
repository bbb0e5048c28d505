"""Checks of missing values, and of the text and the numbers that stand in for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.audit.checks.repeated_header import header_rows
from imbalance_plugin.audit.checks.same_rows import columns_with_same_rows, same_rows_sentence
from imbalance_plugin.audit.reference import as_in_reference, reference_column
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.placeholders import Placeholders, is_one_of, placeholders_in
from imbalance_plugin.columns.privacy import on_grid
from imbalance_plugin.columns.texts import (
    conversion_to_numbers,
    has_formatted_numbers,
    why_numbers_as_text,
)
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import column, column_code, nan_as_null, series
from imbalance_plugin.threads import parallel_map

# In the tables of benchmarks/corpus.py, odds of a missing value that differ by less than this
# factor mostly come from people who skip a question or a test, and not from a leak.
_LEAKING_ODDS = 4


class LabelDependentMissingness(Check):
    """Whether a value is missing depends on the class.

    Each class is compared with the largest. Null, NaN and placeholders all count as missing.
    """

    needs = ("features",)
    least_classes = 2
    yields_to = ("target_proxy",)
    floors: ClassVar = {"label_dependent_missingness": 2.0, "missingness_gap": 0.05}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        found = {
            name: each for name in subject.columns if (each := _missing_by_class(subject, name))
        }
        surest_first = sorted(found, key=lambda name: found[name].p_value or 0)
        masks = {name: _is_missing(subject, name) for name in surest_first}
        for group in columns_with_same_rows(masks):
            first = found[group[0]]
            yield replace(
                first,
                message=first.message + same_rows_sentence(group),
                evidence={**first.evidence, "columns": group},
            )


def _missing_by_class(subject: Subject, name: str) -> Finding | None:
    """Compare the classes' shares of missing values in one column.

    The shares are those of all sampled rows. The test counts only independent rows.
    """
    sample, floors, labels = subject.sample(), subject.options.floors, list(subject.counts)
    missing = _is_missing(subject, name)
    if not missing.any() or missing.all():
        return None

    def by_class(rows: Ints | slice) -> tuple[Ints, Ints]:
        classes = sample.classes[rows]
        hits = np.bincount(classes[missing[rows]], minlength=len(labels))
        return hits, np.bincount(classes, minlength=len(labels))

    hits, independent = by_class(sample.independent)
    p_values = stats.two_share_test(
        Share(hits[1:], independent[1:]), Share(hits[0], independent[0])
    )
    subject.tested(p_values)

    hits, sizes = by_class(slice(None))
    design_effects = sizes / np.maximum(independent, 1)
    each, largest = (Share(hits[at], sizes[at], design_effects[at]) for at in (slice(1, None), 0))
    ratios = stats.ratio(stats.odds(each.value), stats.odds(largest.value))
    wide = np.abs(each.value - largest.value) >= floors["missingness_gap"]
    effects = np.where(wide, stats.fold_change(ratios), 0)
    found = stats.strongest_first(effects, floors["label_dependent_missingness"], p_values)
    if not found:
        return None
    (at,) = found[0]
    codes = subject.shared(placeholders).get(name)
    counting = f", counting {listed(codes.values, most=4)} as missing" if codes else ""
    warns_from = subject.given_floors.get("label_dependent_missingness", _LEAKING_ODDS)
    return Finding(
        severity="warning" if effects[at] >= warns_from else "info",
        column=name,
        message=f"Column {name!r} is missing in {percent(each.value[at])} of class "
        f"{quoted(labels[at + 1])}, against {percent(largest.value)} of class "
        f"{quoted(labels[0])}{counting}.",
        remedy="Drop such a column if it is filled in after the outcome, or if the classes "
        "come from different sources. Dropping its null rows would change the class shares.",
        evidence={
            "label": labels[at + 1],
            "null_rate": each.value[at],
            "null_rate_interval": each.interval()[at],
            "majority_null_rate": largest.value,
            "odds_ratio": ratios[at],
            "odds_ratio_interval": stats.ratio_interval(each, largest, of_odds=True)[at],
        },
        p_value=p_values[at],
    )


def _is_missing(subject: Subject, name: str) -> Mask:
    """Mark the sampled rows in which a column is null, NaN or a placeholder."""
    missing = nan_as_null(column(name), subject.schema[name]).is_null()
    if name in subject.shared(placeholders):
        missing |= _is_placeholder(subject, name)
    return subject.sample().rows.select(missing).to_series().to_numpy()


def _is_placeholder(subject: Subject, name: str) -> pl.Expr:
    return is_one_of(column(name), subject.schema[name], subject.shared(placeholders)[name])


class PlaceholderValues(Check):
    """A column holds text such as ``?``, or a number such as -999, that stands for "missing"."""

    needs = ("features",)
    needs_target = False

    def findings(self, subject: Subject) -> Iterator[Finding]:
        subject.sample()  # The report says so if this is not the whole table.
        found = subject.shared(placeholders)
        if not found:
            return
        marks = [_is_placeholder(subject, name) for name in found]
        counts = subject.frame.lazy().select(mark.sum() for mark in marks).collect()
        masks = subject.sample().rows.select(marks)

        # Columns with the same placeholders share one remedy, which a report prints once.
        alike = defaultdict(list)
        for name in sorted(found, key=lambda name: not found[name].sure):
            severity = as_in_reference(subject, name, found[name].values)
            alike[severity, found[name].sure, tuple(found[name].values)].append(name)
        for (severity, _, _), names in alike.items():
            remedy = _remedy(names, found[names[0]])
            for group in columns_with_same_rows({name: masks[name].to_numpy() for name in names}):
                name = group[0]
                count, share = counts[name][0], counts[name][0] / subject.rows
                message = _message(name, found[name], f"{counted(count)} ({percent(share)})")
                yield Finding(
                    severity=severity,
                    column=name,
                    message=message + same_rows_sentence(group),
                    remedy=remedy,
                    evidence={
                        "values": found[name].values,
                        "count": count,
                        "share": share,
                        "sure": found[name].sure,
                        "columns": group,
                    },
                    rows=pl.any_horizontal(_is_placeholder(subject, each) for each in group),
                )


def _message(name: str, found: Placeholders, rows: str) -> str:
    seen = f"Column {name!r} holds {listed(found.values, most=4)} in {rows}"
    if found.real_range:
        # Each end may be one person's value, so it is rounded outward, to about two digits.
        low, high = map(float, found.real_range)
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
        keys = (*subject.options.group, *subject.options.segments)
        texts = [n for n in subject.columns if subject.schema[n] == pl.String and n not in keys]
        if not texts:
            return
        rows = subject.sample().rows
        reasons = {
            name: reason
            for name in texts
            if (reason := why_numbers_as_text(rows, name, saved=True))
            # Prices can be as distinct as ids, but an id has no currency sign or separator.
            and (name not in subject.identifiers or has_formatted_numbers(rows, name))
        }
        if not reasons:
            return
        remedy = conversion_to_numbers(rows, list(reasons), saved=True)
        header = subject.shared(header_rows)
        for name, reason in reasons.items():
            known = reference_column(subject, name)
            was_text = known is not None and known.dtype in TEXT and known.has_values
            yield Finding(
                severity="info" if was_text else "warning",
                column=name,
                message=reason,
                remedy=remedy,
                evidence={"distinct_values": series(rows, name).n_unique()},
                repeats="repeated_header" if header and name in header.columns else None,
            )


def placeholders(subject: Subject) -> dict[str, Placeholders]:
    """Return the placeholders of each column that has any in the sample."""
    rows = subject.sample().rows
    found = parallel_map(placeholders_in, [series(rows, name) for name in subject.columns])
    return {name: each for name, each in zip(subject.columns, found, strict=True) if each}
