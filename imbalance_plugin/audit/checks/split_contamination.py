"""The test rows are not new to a model that was trained on this frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

import polars as pl

from imbalance_plugin.audit.baselines import class_clustering
from imbalance_plugin.audit.checks.duplicates import (
    compared_columns,
    duplicates,
    rows_with_hashes,
)
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.dtypes import TEXT, comparable
from imbalance_plugin.columns.schema.times import time_axis
from imbalance_plugin.errors import counted, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.copies import canonical, find_copies, row_hash
from imbalance_plugin.related.outcomes import Outcomes
from imbalance_plugin.related.ties import find_tie
from imbalance_plugin.related.together import about_tie
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import column, selected, series, unused_name
from imbalance_plugin.table.samples import sample_rows
from imbalance_plugin.table.table import FrameTable, shards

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
        shared = [name for name in subject.columns if name in test.collect_schema()]
        yield from _resampled_rows(subject, test)
        if group:
            yield from _shared_keys(subject, test, group, "group")
        for name in subject.identifiers:
            if name in shared and (name,) != group and _names_the_same_rows(subject, test, name):
                yield from _shared_keys(subject, test, (name,), "id")
        if subject.options.time in shared:
            yield from _earlier_rows(subject, test, subject.options.time)
        elif subject.options.looks_for_tie:
            yield from _shared_tie(subject, test, shared)
        if features := [name for name in compared_columns(subject) if name in shared]:
            yield from _equal_rows(subject, test, features)
        else:
            subject.note("compared no rows, since test shares no feature with this frame")


def _both(subject: Subject, test: AnyFrame, names: Sequence[str]) -> list[pl.LazyFrame]:
    """Select these columns of this frame and of the test frame, in dtypes that both can take."""
    ours, theirs = subject.schema, test.collect_schema()
    return [
        frame.lazy().select(
            canonical(schema, name, _common_dtype(ours[name], theirs[name])) for name in names
        )
        for frame, schema in ((subject.frame, ours), (test, theirs))
    ]


def _common_dtype(ours: pl.DataType, theirs: pl.DataType) -> pl.DataType:
    if ours == theirs or theirs == pl.Null:
        return ours
    for coarser in (pl.Float32(), pl.Float64()):
        if coarser in (ours, theirs):
            return coarser
    if ours.is_integer() and theirs.is_integer():
        return pl.Int128()
    return ours if comparable(ours, theirs) or ours.is_nested() else pl.String()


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


def _names_the_same_rows(subject: Subject, test: AnyFrame, name: str) -> bool:
    """Tell a row's own id from a country's, and from a number that each file counts up anew."""
    ours = series(subject.sample().rows, name).filter(subject.sample().classes == 0)
    theirs = series(sample_rows(FrameTable(test), [name], seed=subject.options.seed).rows, name)
    if ours.drop_nulls().n_unique() < 0.99 * ours.count() or theirs.n_unique() < len(theirs) / 2:
        return False
    ids = column(name).cast(pl.Int64, strict=False)
    counts_up = ids.min().is_in([0, 1]) & (ids.max() - ids.min() + 1 == pl.len())
    sides = _both(subject, test, [name])
    return not all(side.select(counts_up).collect().item() for side in sides)


def _shared_keys(
    subject: Subject, test: AnyFrame, names: tuple[str, ...], noun: str
) -> Iterator[Finding]:
    renamed = {name: f"key{i}" for i, name in enumerate(names)}
    ours, theirs = (side.rename(renamed).drop_nulls() for side in _both(subject, test, names))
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


def _earlier_rows(subject: Subject, test: AnyFrame, time: str) -> Iterator[Finding]:
    share = _share_before_the_end(subject, test, time)
    if share >= subject.options.floors["split_contamination"]:
        yield Finding(
            severity="error",
            column=time,
            message=f"In {time!r}, {percent(share)} of the test rows lie before the last row of "
            "this frame, so a model would be tested on its past.",
            remedy=f"Split again: .imbalance.split({_target_code(subject)}, time={time!r}).",
            evidence={"share": share},
        )


def _share_before_the_end(subject: Subject, test: AnyFrame, time: str) -> float:
    ours, theirs = (
        rows.select(time_axis(FrameTable(rows), time).values)
        if subject.schema[time] in TEXT
        else rows
        for rows in _both(subject, test, [time])
    )
    last = ours.select(pl.first().max()).collect().to_series().alias("last")
    return float(theirs.select((pl.first() < pl.lit(last).first()).mean()).collect().item() or 0)


def _shared_tie(subject: Subject, test: AnyFrame, shared: Sequence[str]) -> Iterator[Finding]:
    """Look in both frames together, since a split can leave each with one row of a group."""
    target, floor = subject.options.target, subject.options.floors["split_contamination"]
    if target is None:
        return
    ours, theirs = _both(subject, test, shared)
    if target in test.collect_schema():
        labelled = pl.concat(_both(subject, test, [*shared, target]), parallel=False)
    else:
        labelled = pl.concat([ours, selected(subject.frame, [target]).lazy()], how="horizontal")
    if (tie := find_tie(FrameTable(labelled), target)) is None:
        return
    # After a cut by time, customers may well return, and one day may lie on both sides.
    moments = (name for name in shared if subject.readings[name].is_time)
    if any(_share_before_the_end(subject, test, name) < floor for name in moments):
        return
    rows = sample_rows(FrameTable(theirs), [tie.column], seed=subject.options.seed).rows
    groups = rows.select(tie.groups.hash().filter(tie.groups.is_not_null())).to_series()
    known = rows_with_hashes(ours, tie.groups.hash().alias("hash"), groups)["hash"]
    if (share := groups.is_in(known.implode()).sum() / rows.height) >= floor:
        yield Finding(
            severity="error",
            column=tie.column,
            message=f"{about_tie(tie)}, and {percent(share)} of the test rows share their "
            f"{tie.noun} with this frame.",
            remedy=f"Join the parts, and split again with .imbalance.split({target!r}), which "
            "keeps such rows together.",
            evidence={"share": share, "correlation": tie.correlation},
        )


def _equal_rows(subject: Subject, test: AnyFrame, names: Sequence[str]) -> Iterator[Finding]:
    ours, theirs = _both(subject, test, names)
    drawn = sample_rows(FrameTable(theirs), names, seed=subject.options.seed)
    rows, total = drawn.rows, drawn.total
    if rows.height < total:
        subject.note(f"looked up a sample of {rows.height:,} of the {total:,} test rows")
    hashed = row_hash(rows.schema, names)
    hashes = rows.select(hashed)["hash"]
    is_known = hashes.is_in(rows_with_hashes(ours, hashed, hashes)["hash"].implode())
    # Two entities with the same attributes can share all their rows.
    size = 1.0 if subject.options.target is None else subject.shared(class_clustering)[0]
    across = Share(int(is_known.sum()), rows.height, design_effect=size)

    own = subject.shared(duplicates, tuple(names))
    repeated = (own.agreeing + own.conflicting > 0)[subject.sample().proportional]
    within = Share(repeated.sum(), len(repeated), design_effect=2 * size)  # They come in pairs.
    p_value: float | None = float(stats.two_share_test(across, within))
    subject.tested(p_value or 0)
    floor = subject.options.floors["split_contamination"]
    odds_ratio = float(stats.ratio(stats.odds(across.value), stats.odds(within.value)))
    is_more = across.value - within.value >= floor and odds_ratio >= _ODDS_FLOOR
    both = pl.concat([ours, theirs], parallel=False)  # Else the second piles up meanwhile.
    if across.value >= floor and _are_copies(both, hashes.filter(is_known)):
        is_more, p_value = True, None
    if is_more:
        yield Finding(
            severity="error",
            message=f"{percent(across.value)} of the test rows equal a row of this frame in every "
            "feature, which is more than chance explains.",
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


def _are_copies(rows: pl.LazyFrame, hashes: pl.Series) -> bool:
    """Tell whether chance explains neither the equal rows of both frames, nor most of these."""
    label = unused_name("label", rows.collect_schema())
    table = FrameTable(rows.with_columns(pl.lit(0).alias(label)))
    copies = find_copies(table, Outcomes.of(table, label))
    return copies is not None and 2 * hashes.is_in(list(copies.common)).sum() < len(hashes)
