"""Say in which slice the trouble behind a gate's finding lies, such as the rows of one source.

The rows to blame are marked, and the search finds where the marks gather. Marks can gather by
nature too, as large amounts do in some shops, so `blame.py` judges each slice that is found.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from imbalance_plugin.audit.blame import Marks, is_to_blame
from imbalance_plugin.audit.causes import is_searched
from imbalance_plugin.audit.judgement import in_period
from imbalance_plugin.audit.reference import reference_column
from imbalance_plugin.audit.slicing import slice_request
from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.values import as_floats
from imbalance_plugin.drift.expressions import Extreme
from imbalance_plugin.drift.shares import RowShare
from imbalance_plugin.drift.statistic import Violation
from imbalance_plugin.drift.statistics.levels import Level
from imbalance_plugin.errors import counted
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.slices.binning import FEWEST_ROWS
from imbalance_plugin.slices.conditions import Condition, Slice, can_be_named
from imbalance_plugin.slices.estimates import count
from imbalance_plugin.slices.search import MORE
from imbalance_plugin.slices.tables import ClassSearch, CountedSlice, has_both_marks
from imbalance_plugin.table.names import column, columns_read, known_values, series, unused_name
from imbalance_plugin.table.samples import sample_rows
from imbalance_plugin.table.table import Table

_MOST_LOCATED = 3  # Each takes a search, and the first findings are the likeliest causes.
# The findings about damage to some rows. Those of the second kind mark a row by comparing it with
# other rows, which a cluster cannot do one piece at a time.
_OF_SINGLE_ROWS = ("covariate_shift", "segment_coverage", "broken_rule")
_OF_LABELS = ("prevalence_mismatch", "unexpected_class", "null_labels")
_OF_REPEATS = ("duplicate_rows", "broken_key", "row_count")

_CANDIDATES = 2  # The best slice may be one where marks are natural.
_DAILY_DISTANCE = 0.15  # A healthy day of the tables of benchmarks/gate.py is seldom further off.
_SURGE = 2  # A level is to blame if its share is so many times the reference's.


def with_slices(
    findings: Sequence[Finding],
    subject: Subject,
    violations: Mapping[tuple[str, str | None], Violation],
) -> tuple[Finding, ...]:
    """Give the leading findings the slice in which their trouble lies, if there is one."""

    def violation_of(finding: Finding) -> Violation | None:
        has_one = "statistic" in finding.evidence
        return violations.get((finding.code, finding.column)) if has_one else None

    # A column that is damaged in the same rows would point to them, and tell nothing.
    damaged = {
        each.column
        for each in findings
        if (found := violation_of(each)) and each.rows is not None
        if not isinstance(found.statistic, Level)
    }
    located = list(findings)
    places = [at for at, x in enumerate(findings) if _can_be_located(subject, x, violation_of(x))]
    for at in places[:_MOST_LOCATED]:
        finding = located[at] = _located(subject, findings[at], violation_of(findings[at]), damaged)
        for other, each in enumerate(located) if "slice_rows" in finding.evidence else ():
            # Values that have moved within a slice are also missing from their usual range there.
            if is_searched(each) and finding.column in each.evidence["columns"]:
                located[other] = replace(each, repeats=finding.code)
    return tuple(sorted(located, key=lambda each: is_searched(each) and bool(each.repeats)))


def _can_be_located(subject: Subject, finding: Finding, violation: Violation | None) -> bool:
    if finding.repeats or finding.severity == "info":
        return False
    if violation is None:
        return finding.code in ("covariate_shift", "broken_rule")
    of_repeats = _OF_REPEATS if subject.table.frame is not None else ()
    return finding.code in (*_OF_SINGLE_ROWS, *_OF_LABELS, *of_repeats)


def _located(
    subject: Subject, finding: Finding, violation: Violation | None, damaged: Collection[str | None]
) -> Finding:
    if violation and isinstance(violation.statistic, Level) and not violation.is_high:
        return _with_lost_level(subject, finding)
    period = pl.lit(True) if violation is None else in_period(subject, violation.at)
    for marks in _marks(subject, finding, violation, period):
        own = [] if finding.code in _OF_REPEATS else columns_read(subject.schema, marks.rows)
        judged = period
        if finding.column is not None and finding.column in subject.schema:
            # A row with no value cannot show damage to values, and so is no evidence against it.
            judged &= marks.rows | known_values(subject.schema, finding.column).is_not_null()
        if found := _slice_of(subject, marks, judged, {*damaged, *own, finding.column}):
            rows = found.slice.expression(subject.schema) & period
            (inside,) = count(subject.table, [rows], columns_read(subject.schema, rows), None)
            return replace(
                finding,
                slice=found.shown_sql,
                message=f"{finding.message} The trouble lies in the {counted(inside.rows)} "
                f"{found.where}.",
                evidence={**finding.evidence, "slice_rows": inside.rows},
            )
    return finding


def _with_lost_level(subject: Subject, finding: Finding) -> Finding:
    """A level that has lost its rows is its own slice. The message names it already."""
    name = str(finding.column)
    if "value" not in finding.evidence or not can_be_named(name):
        return finding
    level = Condition(name, subject.schema[name], "level", finding.evidence["value"])
    return replace(finding, slice=Slice((level,)).sql)


def _marks(
    subject: Subject, finding: Finding, violation: Violation | None, period: pl.Expr
) -> Iterator[Marks]:
    """Yield ways to mark the rows to blame, starting with the one that should miss fewest."""
    statistic = None if violation is None else violation.statistic
    # The rows beyond an extreme's limit are only the worst of those in another unit.
    if finding.code == "covariate_shift" and (
        finding.rows is None or isinstance(statistic, Extreme)
    ):
        name = str(finding.column)
        known = reference_column(subject, name)
        if known is not None and known.has_values and name in subject.schema:
            own = unused_name("is_judged", subject.schema)
            rows = sample_rows(subject.table.with_columns([period.alias(own)]), [name, own]).rows
            yield from _unusual_values(subject.schema, series(rows.filter(rows[own]), name), known)
    if finding.rows is not None:
        is_share = violation is not None and isinstance(statistic, RowShare) and violation.is_high
        yield Marks(finding.rows, violation.limit.usual if violation and is_share else 0.0)


def _unusual_values(schema: pl.Schema, values: pl.Series, known: Column) -> Iterator[Marks]:
    """Mark the values whose share has risen most clearly over their share of the reference."""
    from scipy import special

    if len(values) < FEWEST_ROWS:
        return
    name, is_number = known.name, values.dtype.is_numeric()
    values = values.fill_nan(None) if values.dtype.is_float() else values
    nulls = known_values(schema, name).is_null()
    options = [(nulls, values.null_count() / len(values), known.nulls / known.rows)]
    distance = 0.0
    if is_number and known.numbers is not None and values.count():
        numbers, number = np.sort(as_floats(values.drop_nulls())), known_values(schema, name)
        cuts = np.unique(known.numbers.quantiles(np.linspace(0, 1, 201)))
        below, through = (numbers.searchsorted(cuts, x) / len(values) for x in ("left", "right"))
        usual_below, usual_through = (each / known.rows for each in known.numbers.ranks(cuts))
        filled, usual_filled = len(numbers) / len(values), 1 - known.nulls / known.rows
        distance = float(np.abs(through - usual_through).max())
        for test, shares, usual in (
            (number.cast(pl.Float64).lt, below, usual_below),
            (number.cast(pl.Float64).eq, through - below, usual_through - usual_below),
            (number.cast(pl.Float64).gt, filled - through, usual_filled - usual_through),
        ):
            options += zip(map(test, cuts.tolist()), shares, usual, strict=True)
    elif values.dtype in TEXT and known.levels is not None and not known.levels.rest:
        counts = values.drop_nulls().cast(pl.String).alias("level").value_counts(sort=True).rows()
        usual_shares = {
            level: known.levels.counts.get(level, 0) / known.rows for level, _ in counts
        }
        risen = {x: n for x, n in counts if n >= _SURGE * usual_shares[x] * len(values)}
        is_risen = (
            column(name).cast(pl.String).is_in(pl.Series(list(risen), dtype=pl.String).implode())
        )
        usual_share = sum(usual_shares[level] for level in risen)
        options.append((is_risen, sum(risen.values()) / len(values), usual_share))

    tests, now, before = zip(*options, strict=True)
    # What the reference never had may still come once in as many rows again.
    shares, usual = np.clip(now, 0, 1), np.clip(before, 1 / (known.rows + 2), 1 - 1e-9)
    surprise = special.rel_entr(shares, usual) + special.rel_entr(1 - shares, 1 - usual)
    best = int(np.where(shares > usual, surprise, 0).argmax())
    if shares[best] > usual[best]:
        yield Marks(tests[best], float(usual[best]), distance - _DAILY_DISTANCE, name)


def _slice_of(
    subject: Subject, marks: Marks, judged: pl.Expr, but: Collection[str | None]
) -> CountedSlice | None:
    name = unused_name("marked", subject.schema)
    table: Table = subject.table.with_columns(
        [pl.when(judged).then(marks.rows.fill_null(False)).alias(name)]
    )
    request = slice_request(subject, _CANDIDATES, but)
    # Damage to a source is one event, however many rows it has, so no grouping may weaken it.
    request = replace(request, choice=replace(request.choice, target=name), group=())
    if not (request.columns and has_both_marks(table, name)):
        return None
    search = ClassSearch.drawn(table, request)
    search = replace(search, kinds={n: _kind(table.schema[n], k) for n, k in search.kinds.items()})
    for widths in ([1, 2], [1]):
        found = search.slices([1], wanted=[MORE], widths=widths)
        best = next((x for x in found if is_to_blame(subject, x, marks)), None)
        if best or not found:
            return best
    return None


def _kind(dtype: pl.DataType, inferred: Kind) -> Kind:
    """Take codes and ids for levels. A range of amounts is seldom where damage comes from."""
    return "carried" if dtype.is_float() and inferred == "continuous" else "category"
