"""The test rows are not new to a model that was trained on this frame."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import polars as pl

from imbalance_plugin.audit.baselines import class_clustering
from imbalance_plugin.audit.checks.duplicates import (
    compared_columns,
    duplicates,
    possible_copies,
    rows_with_hashes,
)
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.dtypes import TEXT, comparable
from imbalance_plugin.columns.schema.identifiers import normalized_id
from imbalance_plugin.columns.schema.times import time_axis
from imbalance_plugin.errors import counted, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.duplicates import canonical, find_duplicates, row_hash
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.related.keeping import named_groups
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.search import find_groups
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import (
    collected,
    column,
    count_rows,
    selected,
    series,
    unused_name,
)
from imbalance_plugin.table.samples import sample_rows, sample_size
from imbalance_plugin.table.stacked import StackedTable
from imbalance_plugin.table.table import FrameTable, Table, shards

# A judgement: a smaller excess of equal rows can arise just because a part differs from the whole.
_ODDS_FLOOR = 1.25
# A judgement: a split of single rows leaves far more of the test rows in a divided group, and a
# slightly different border between groups leaves far fewer.
_MOSTLY = 0.25
_NEARLY_UNIQUE = 0.99  # A judgement: a column is still a row id if a few rows were loaded twice.
_UNORDERED = ("ambiguous text", "time of day")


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
                yield from _shared_keys(subject, test, (name,), "id", _ids_by_chance(subject, name))
        if subject.options.time in shared:
            yield from _earlier_rows(subject, test, subject.options.time)
        elif subject.options.infers_groups:
            yield from _divided_groups(subject, test, shared)
        if features := [name for name in compared_columns(subject) if name in shared]:
            yield from _equal_rows(subject, test, features, shared)
        else:
            subject.note("compared no rows, since test shares no feature with this frame")


def _both(subject: Subject, test: AnyFrame, names: Sequence[str]) -> list[AnyFrame]:
    """Select these columns of this frame and of the test frame, in dtypes that both can take."""
    in_train, in_test = subject.schema, test.collect_schema()
    return [
        frame.select(
            canonical(schema, name, _common_dtype(in_train[name], in_test[name])) for name in names
        )
        for frame, schema in ((subject.frame, in_train), (test, in_test))
    ]


def _common_dtype(in_train: pl.DataType, in_test: pl.DataType) -> pl.DataType:
    if in_train == in_test or in_test == pl.Null:
        return in_train
    for coarser in (pl.Float32(), pl.Float64()):
        if coarser in (in_train, in_test):
            return coarser
    if in_train.is_integer() and in_test.is_integer():
        return pl.Int128()
    return in_train if comparable(in_train, in_test) or in_train.is_nested() else pl.String()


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
            rows=provenance.is_new_row().fill_null(False),
        )


def _names_the_same_rows(subject: Subject, test: AnyFrame, name: str) -> bool:
    """Return whether equal values of this column in the two frames mean the same row.

    That is false for an id that many rows share, such as a country's, and for a counter that starts
    again in each frame.
    """
    in_train = series(subject.sample().rows, name).filter(subject.sample().classes == 0)
    in_test = series(sample_rows(FrameTable(test), [name], seed=subject.options.seed).rows, name)
    if (
        in_train.drop_nulls().n_unique() < _NEARLY_UNIQUE * in_train.count()
        or in_test.n_unique() < len(in_test) / 2
    ):
        return False
    ids = column(name).cast(pl.Int64, strict=False)
    counts_up = ids.min().is_in([0, 1]) & (ids.max() - ids.min() + 1 == pl.len())
    sides = _both(subject, test, [name])
    return not all(collected(side.select(counts_up)).item() for side in sides)


def _ids_by_chance(subject: Subject, name: str) -> float:
    """Return how many ids both frames may share by chance, given how many repeat in this one."""
    ids = series(subject.sample().rows, name).drop_nulls()
    repeats = (len(ids) - ids.n_unique()) * (subject.rows / max(1, len(subject.sample().rows))) ** 2
    assert subject.options.test is not None
    # For each pair within this frame, chance puts 2 * test rows / training rows across the frames.
    expected = 2 * repeats * count_rows(subject.options.test) / subject.rows
    return expected + 4 * math.sqrt(expected) + 2 * bool(repeats)


def _shared_keys(
    subject: Subject, test: AnyFrame, names: tuple[str, ...], noun: str, tolerated: float = 0
) -> Iterator[Finding]:
    in_train, in_test = (
        side.lazy()
        .select(
            normalized_id(side.collect_schema(), name).alias(f"key{i}")
            for i, name in enumerate(names)
        )
        .drop_nulls()
        for side in _both(subject, test, names)
    )
    keys = in_train.collect_schema().names()
    sides = (shards(side, pl.struct(keys).hash(), subject.rows) for side in (in_train, in_test))
    common = (a.join(b, on=keys, how="semi").unique() for a, b in zip(*sides, strict=True))
    if (count := sum(both.select(pl.len()).collect().item() for both in common)) > tolerated:
        option = f"group={names[0] if len(names) == 1 else list(names)!r}"
        yield Finding(
            severity="error",
            column=names[0],
            message=f"This frame and the test frame share {counted(count, noun)} in "
            f"{listed(names)}.",
            remedy=f"Split again: .imbalance.split({_target_code(subject)}, {option}).",
            evidence={"columns": names, f"shared_{noun}s": count},
            rows=_rows_in_both(subject, test, names, _id_hash(subject.schema, names)),
        )


def _id_hash(schema: pl.Schema, names: Sequence[str]) -> pl.Expr:
    parts = [normalized_id(schema, name).alias(f"key{at}") for at, name in enumerate(names)]
    return pl.when(pl.all_horizontal(x.is_not_null() for x in parts)).then(pl.struct(parts).hash())


def _rows_in_both(
    subject: Subject, test: AnyFrame, names: Sequence[str], hashed: pl.Expr
) -> pl.Expr | None:
    """Select, in either frame, the rows whose hash both have.

    Return None if the dtypes differ, or if the test rows are too many to hold a hash of each.
    """
    if any(subject.schema[name] != test.collect_schema()[name] for name in names):
        return None
    if count_rows(test) > sample_size(FrameTable(test), names):
        return None
    hashed = hashed.alias("hash")
    in_test = collected(selected(test, names)).select(hashed)["hash"]
    shared = rows_with_hashes(subject.frame, hashed, in_test.drop_nulls())
    return hashed.is_in(shared["hash"].implode()).fill_null(False)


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
    in_train, in_test = (
        rows.select(time_axis(FrameTable(rows), time).values)
        if subject.schema[time] in TEXT
        else rows
        for rows in _both(subject, test, [time])
    )
    last = collected(in_train.select(pl.first().max())).to_series().alias("last")
    return float(collected(in_test.select((pl.first() < pl.lit(last).first()).mean())).item() or 0)


def _joined(subject: Subject, test: AnyFrame, shared: tuple[str, ...]) -> tuple[Table, str]:
    """Return both frames as one table, and its column of labels. Test rows may lack a label."""
    target = subject.options.target
    if target is not None and target in test.collect_schema():
        sides = _both(subject, test, [*shared, target])
    else:
        target = unused_name("label", subject.schema)
        sides = [
            side.with_columns(pl.lit(0).alias(target)) for side in _both(subject, test, shared)
        ]
    return StackedTable([FrameTable(side) for side in sides]), target


def _related(subject: Subject, shared: tuple[str, ...]) -> tuple[Table, RelatedGroups | None]:
    """Search both frames together, as a default split of their rows would."""
    test, target = subject.options.test, subject.options.target
    assert test is not None
    table, label = _joined(subject, test, shared)
    labels = RowLabels.of(table, label)
    duplicates = find_duplicates(table, labels, subject.options.group)
    grouping = None
    if target is not None and subject.options.infers_groups:
        searched = table
        if label != target:  # Only this frame has labels.
            in_train = _both(subject, test, shared)[0].lazy()
            own_labels = selected(subject.frame, [target]).lazy()
            searched = FrameTable(pl.concat([in_train, own_labels], how="horizontal"))
            labels = RowLabels.of(searched, target)
        grouping = find_groups(searched, labels, duplicates)
    return table, RelatedGroups(grouping, duplicates) if grouping or duplicates else None


def _share_divided(subject: Subject, test: AnyFrame, names: Sequence[str], keys: pl.Expr) -> float:
    """Return the share of the test rows whose group has a row in this frame."""
    in_train, in_test = _both(subject, test, names)
    rows = sample_rows(FrameTable(in_test), names, seed=subject.options.seed).rows
    groups = rows.select(keys.hash().filter(keys.is_not_null())).to_series()
    known = rows_with_hashes(in_train, keys.hash().alias("hash"), groups)["hash"]
    return float(groups.is_in(known.implode()).sum() / rows.height)


def _divided_groups(subject: Subject, test: AnyFrame, shared: Sequence[str]) -> Iterator[Finding]:
    floor = subject.options.floors["split_contamination"]
    table, related = subject.shared(_related, tuple(shared))
    if related is None or (found := related.grouping) is None:
        return
    # A split by time may leave a customer, or one day, on both sides. That is no leak.
    moments = (n for n in shared if subject.readings[n].time_form not in (None, *_UNORDERED))
    if any(_share_before_the_end(subject, test, name) < floor for name in moments):
        return
    shares = [
        _share_divided(subject, test, each.columns, each.keys(table))
        for each in (found, *found.others)
    ]
    # Periods and clusters have no exact borders, so the split may have drawn them differently.
    least = _MOSTLY if found.kind in ("period", "near duplicates") else floor
    if shares[0] >= max(least, floor) and min(shares) >= floor:
        # A split can keep only one grouping whole, so report only if all are divided.
        yield Finding(
            severity="error",
            column=found.column,
            message=f"{found.described()}, and {percent(shares[0])} of the test rows have such a "
            "row in this frame.",
            remedy=f"Join the parts, and split again with .imbalance.split({subject.target!r}), "
            "which keeps such rows together.",
            evidence={"share": shares[0], "correlation": found.correlation},
        )


class _LookUp(NamedTuple):
    """The hashes of the sampled test rows that this frame also has, and the counts of test rows."""

    known: pl.Series
    sampled: int
    total: int


def _look_up(subject: Subject, names: tuple[str, ...]) -> _LookUp:
    """Look for a sample of the test rows in this frame, by their values in these columns."""
    assert subject.options.test is not None
    in_train, in_test = _both(subject, subject.options.test, names)
    drawn = sample_rows(FrameTable(in_test), names, seed=subject.options.seed)
    hashed = row_hash(drawn.rows.schema, names, ignore_spelling=True)
    hashes = drawn.rows.select(hashed)["hash"]
    found = rows_with_hashes(possible_copies(in_train, drawn.rows, names), hashed, hashes)
    return _LookUp(hashes.filter(hashes.is_in(found["hash"].implode())), len(hashes), drawn.total)


def _equal_rows(
    subject: Subject, test: AnyFrame, names: Sequence[str], shared: Sequence[str]
) -> Iterator[Finding]:
    known, sampled, total = subject.shared(_look_up, tuple(names))
    if sampled < total:
        subject.note(f"looked up a sample of {sampled:,} of the {total:,} test rows")
    # Two entities with the same attributes can share all their rows.
    size = 1.0 if subject.options.target is None else subject.shared(class_clustering)[0]
    across = Share(len(known), sampled, design_effect=size)

    own = subject.shared(duplicates, tuple(names))
    repeated = (own.agreeing + own.conflicting > 0)[subject.sample().proportional]
    # Duplicates come in pairs.
    within = Share(repeated.sum(), len(repeated), design_effect=2 * size)
    floor = subject.options.floors["split_contamination"]
    # This reads both frames. The exact test may load 50 MB of SciPy, so it comes afterwards.
    verdict = _divides_duplicates(subject, test, shared) if across.value >= floor else None
    p_value: float | None = float(stats.two_share_test(across, within))
    subject.tested(p_value or 0)
    odds_ratio = float(stats.ratio(stats.odds(across.value), stats.odds(within.value)))
    is_more = across.value - within.value >= floor and odds_ratio >= _ODDS_FLOOR
    if verdict is not None:
        is_more, p_value = verdict, None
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
            rows=_rows_in_both(
                subject, test, names, row_hash(subject.schema, names, ignore_spelling=True)
            ),
            p_value=p_value,
        )


def _divides_duplicates(subject: Subject, test: AnyFrame, shared: Sequence[str]) -> bool | None:
    """Return whether a default split would have kept these equal rows together.

    Return None if the two frames together hold no duplicates beyond chance.
    """
    table, related = subject.shared(_related, tuple(shared))
    if related is None or related.duplicates is None:
        return None
    floor, equal = subject.options.floors["split_contamination"], related.duplicates
    if grouping := named_groups(table.schema, subject.options.group) or related.grouping:
        groups = grouping.keys(table)
        if _share_divided(subject, test, grouping.columns, groups) < floor:
            # A default split also divides duplicates that link too many groups, so use its keys.
            related = RelatedGroups(grouping, equal)
            return _share_divided(subject, test, related.columns, related.keys(table)) >= floor
    known, sampled, _ = subject.shared(_look_up, equal.columns)
    by_chance = known.is_in(pl.Series(equal.common, dtype=pl.UInt64).implode())
    return bool((~by_chance).sum() / sampled >= floor)
