"""The test rows are not new to a model that was trained on this frame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import polars as pl

from imbalance_plugin.audit.checks.duplicates import (
    compared_columns,
    duplicates,
    rows_with_hashes,
)
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.dtypes import comparable
from imbalance_plugin.errors import counted, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.copies import canonical, row_hash
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import series
from imbalance_plugin.table.samples import uniform_sample
from imbalance_plugin.table.table import shards

_ODDS_FLOOR = 1.25


class SplitContamination(Check):
    """The test rows are not new to a model that was trained on this frame."""

    needs = ("test",)
    needs_target = False
    floors: ClassVar = {"split_contamination": 0.01}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        test, group = subject.options.test, subject.options.group
        assert test is not None
        if test.lazy().head(1).collect().is_empty():
            subject.skip("The test frame has no rows.")
            return
        schema = test.collect_schema()
        shared = [
            name
            for name in subject.columns
            if name in schema and comparable(subject.schema[name], schema[name])
        ]
        yield from _resampled_rows(subject, test)
        if group:
            yield from _shared_keys(subject, test, group, "group")
        for name in subject.identifiers:
            if name in shared and (name,) != group and _is_unique(subject, test, name):
                yield from _shared_keys(subject, test, (name,), "id")
        if features := tuple(name for name in compared_columns(subject) if name in shared):
            yield from _equal_rows(subject, test, features)
        else:
            subject.note("compared no rows, since test shares no feature with this frame")


def _target_code(subject: Subject) -> str:
    return "target" if subject.options.target is None else repr(subject.target)


def _resampled_rows(subject: Subject, test: AnyFrame) -> Iterator[Finding]:
    if provenance.ORIGIN not in provenance.present(test.collect_schema()):
        return
    if count := test.lazy().select(provenance.is_new_row().sum()).collect().item():
        yield Finding(
            severity="error",
            column=provenance.ORIGIN,
            message=f"The test frame holds {counted(count)} that resampling made, so its scores "
            "would be too good.",
            remedy=f"Split first, with .imbalance.split({_target_code(subject)}), and resample "
            "only the training part.",
            evidence={"resampled_rows": count},
        )


def _is_unique(subject: Subject, test: AnyFrame, name: str) -> bool:
    """Tell a row's own id from one such as a country's, which both parts may well share."""
    sample = subject.sample()
    ours = series(sample.rows, name).gather(sample.independent)
    theirs = series(uniform_sample(test, [name], subject.options.seed)[0], name)
    return all(ids.drop_nulls().n_unique() >= 0.99 * ids.count() for ids in (ours, theirs))


def _shared_keys(
    subject: Subject, test: AnyFrame, names: tuple[str, ...], noun: str
) -> Iterator[Finding]:
    ours, theirs = (
        frame.lazy()
        .select(
            canonical(frame.collect_schema(), name, subject.schema[name]).alias(f"key{i}")
            for i, name in enumerate(names)
        )
        .drop_nulls()
        for frame in (subject.frame, test)
    )
    keys = ours.collect_schema().names()
    sides = (shards(side, pl.struct(keys).hash(), subject.rows) for side in (ours, theirs))
    common = (a.join(b, on=keys, how="semi").unique() for a, b in zip(*sides, strict=True))
    if count := sum(both.select(pl.len()).collect().item() for both in common):
        option = f"group={names[0] if len(names) == 1 else list(names)!r}"
        yield Finding(
            severity="error",
            column=names[0],
            message=f"This frame and the test frame share {counted(count, noun)} in "
            f"{listed(names)}.",
            remedy=f"Split again: .imbalance.split({_target_code(subject)}, {option}).",
            evidence={"columns": names, f"shared_{noun}s": count},
        )


def _equal_rows(subject: Subject, test: AnyFrame, names: tuple[str, ...]) -> Iterator[Finding]:
    rows, total = uniform_sample(test, names, subject.options.seed)
    if rows.height < total:
        subject.note(f"looked up a sample of {rows.height:,} of the {total:,} test rows")
    hashes = rows.select(row_hash(rows.schema, names, like=subject.schema))["hash"]
    known = rows_with_hashes(subject.frame, row_hash(subject.schema, names), hashes)["hash"]
    across = Share(int(hashes.is_in(known.implode()).sum()), rows.height)

    own = subject.shared(duplicates, names)
    repeated = (own.agreeing + own.conflicting > 0)[subject.sample().proportional]
    within = Share(repeated.sum(), len(repeated), design_effect=2)  # They come in pairs.
    p_value = float(stats.two_share_test(across, within))
    subject.tested(p_value)
    excess = across.value - within.value >= subject.options.floors["split_contamination"]
    if excess and stats.ratio(stats.odds(across.value), stats.odds(within.value)) >= _ODDS_FLOOR:
        yield Finding(
            message=f"{percent(across.value)} of the test rows equal a row of this frame in every "
            f"feature. Within this frame, {percent(within.value)} of the rows equal another.",
            remedy="Drop those rows from one side, or make both parts with one call of "
            f".imbalance.split({_target_code(subject)}).",
            evidence={
                "share": across.value,
                "share_interval": across.interval(),
                "own_duplicate_rate": within.value,
                "test_rows": total,
            },
            p_value=p_value,
        )
