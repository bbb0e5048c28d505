"""Fit the rule that assigns rows to parts, and warn of anything unexpected in the result."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns import labels
from imbalance_plugin.errors import MOST_LISTED, counted, listed, quoted
from imbalance_plugin.log import log_step
from imbalance_plugin.options import random_stream
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.related.keeping import groups_to_keep
from imbalance_plugin.related.resampled import by_provenance, by_values, refuse_to_split
from imbalance_plugin.related.search import find_related
from imbalance_plugin.split.classes import Classes, cross_table
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import ByHash, ByKey, ByPosition, Rule
from imbalance_plugin.split.sizes import CrossTable, rounded_quotas
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.keys import require_unique
from imbalance_plugin.table.names import column_code, series
from imbalance_plugin.table.table import Table, merged

# The size of a part is refused if its chance is under one in a million. The level is that low
# because a nightly job repeats the test every night.
_GREAT_SURPRISE = math.log(1e6)
# A judgement: groups and timestamps rarely divide evenly, so warn only if a size is this far off.
_NOTABLE = 0.1


@dataclass(frozen=True)
class Assignment:
    rule: Rule
    classes: Classes
    placed: CrossTable
    """How many rows of each stratum the rule puts in each part."""
    request: SplitRequest
    """What was asked, with the related rows that were found as its group."""
    table: Table
    """The columns that the rule reads."""


def assign(whole: Table, request: SplitRequest) -> Assignment:
    """Fit the rule, in a few passes over the columns that it needs.

    The warnings and refusals that depend on the rows are all issued from here.
    """
    table = request.deciding(whole).read_once()
    classes = Classes.of(table, request)
    request = replace(request, sizes=request.sizes.resolved(classes.rows))
    if request.sizes.kind != "sample" and not request.is_resampled:
        _refuse_resampled(whole, table, request)
    related = None
    if request.looks and request.stable:
        _refuse_related_rows(whole, classes, request)
    elif request.looks:
        related = groups_to_keep(
            whole, classes.labels, request.group, request.caller, key=request.key
        )
    is_inferred = related is not None and not request.group
    if related:
        _refuse_too_few_groups(request, related)
        request = request.grouped_by(related.keys(whole), whole)
        table = request.deciding(whole).read_once()
    if request.key:
        require_unique(table, request.key, classes.rows)
    rng = random_stream("split", request.own_seed)

    def rule_for(quotas: CrossTable) -> Rule:
        if request.key:
            return ByKey.of(table, request, classes, quotas)
        return ByPosition(classes, quotas, request.own_seed)

    rule: Rule
    trained = None
    # Groups and lists need SciPy, which takes longer to import than most splits take to run.
    if request.time is not None:
        from imbalance_plugin.split.times import by_time

        rule, placed, trained = by_time(table, request, classes)
    elif request.stable:
        rule = ByHash(request)
        summarize = functools.partial(_count, rule, classes, len(request.sizes))
        placed = functools.reduce(np.add, table.map_batches(summarize))
        _refuse_whole_decimal_ids(table, request)
        _refuse_reused_seed(table, request, rule, placed.sum(axis=0))
    elif request.group:
        from imbalance_plugin.split.groups import by_group

        rule, placed = by_group(table, request, classes, rng, rule_for, is_inferred)
        if is_inferred:
            _refuse_unmet_count(request, int(placed[:, -1].sum()))
    else:
        if classes.is_multilabel:
            from imbalance_plugin.split.multilabel import iterative_quotas

            placed = iterative_quotas(classes, request.sizes, rng)
        else:
            placed = rounded_quotas(classes.strata.counts, request.sizes, rng)
        rule = rule_for(placed)
    _warn(table, request, classes, placed, trained)
    _log(request, placed)
    return Assignment(rule, classes, placed, request, table)


def _log(request: SplitRequest, placed: CrossTable) -> None:
    sizes = request.sizes
    options = {
        "target": request.targets,
        "shares": [float(share) for share in sizes.shares],
        **{
            name: getattr(request, name) for name in ("group", "time", "at", "gap", "key", "stable")
        },
        "bins": {name: getattr(bins, "edges", bins) for name, bins in request.bins.items()},
    }
    parts = dict(zip(sizes.names, placed.sum(axis=0).tolist(), strict=True))
    log_step(sizes.kind, options, request.seed, {"rows": parts})


def _count(rule: Rule, classes: Classes, parts: int, batch: pl.DataFrame) -> CrossTable:
    return cross_table(classes.codes(batch), rule.reader()(batch), (len(classes.strata), parts))


def _warn(
    table: Table,
    request: SplitRequest,
    classes: Classes,
    placed: CrossTable,
    trained: CrossTable | None,
) -> None:
    """Issue the warnings.

    For folds by time, ``trained`` counts the strata of each training part.
    """
    for name, key in zip(classes.targets, classes.strata.keys, strict=True):
        found, counts = key, classes.strata.counts
        if classes.is_multilabel:
            found, counts = pl.Series(classes.members[2]), classes.by_class(counts[:, None])[:, 0]
        labels.warn_of_variants(name, found, pl.Series(counts), request.caller.warn)
    messages = [
        ("class_missing_from_part", _missing_classes(request, classes, placed, trained)),
        ("size_moved", _moved_size(request, classes.rows, placed.sum(axis=0).tolist())),
    ]
    for code, message in messages:
        if message:
            request.caller.warn(code, message)


def _missing_classes(
    request: SplitRequest, classes: Classes, placed: CrossTable, trained: CrossTable | None
) -> str | None:
    parts, needs = (
        list(request.sizes.names),
        [priority > 0 for priority in request.sizes.priorities],
    )
    if trained is not None and trained.size:
        placed = np.hstack([placed, trained])
        parts, needs = parts + [f"the training part of {part}" for part in parts], needs * 2
    lacking = (classes.by_class(placed) == 0) & needs
    names = classes.members[2]
    short = [i for i in np.flatnonzero(lacking.any(axis=1)) if names[i] is not None]
    if not short:
        return None
    rows = classes.by_class(classes.strata.counts[:, None])[:, 0].tolist()
    cases = [
        f"{quoted(names[i])} ({counted(rows[i])}) is missing from "
        + _several([parts[part] for part in np.flatnonzero(lacking[i])], ", ")
        for i in short
    ]
    if request.time is not None:
        remedy = "A cut by time cannot move rows. Use fewer or larger parts, or a longer period."
    elif request.stable:
        remedy = "stable=True ignores the labels. Leave it out to stratify."
    elif request.group:
        remedy = (
            "Such a class lies in too few groups. Merge it with others, collect more groups, or "
            "pass group=False if the same groups will recur."
        )
    else:
        merge = "use fewer bins" if classes.bins else "merge the small classes with lump()"
        remedy = f"Collect more rows, ask for fewer or larger parts, or {merge}."
    return (
        f"Not every class of {listed(classes.targets)} reaches every part: "
        f"{_several(cases, '; ')}. {remedy}"
    )


def _moved_size(request: SplitRequest, rows: int, found: list[int]) -> str | None:
    sizes = request.sizes
    wanted = sizes.totals(rows)
    if sizes.kind == "sample" and rows and not wanted[-1] + found[-1]:
        return f"The sample is empty: that fraction of {counted(rows)} rounds to 0. Pass n=."
    slack = [_NOTABLE * size * (sizes.count is None) for size in wanted]
    if request.stable:
        moved = [size == 0 < goal for size, goal in zip(found, wanted, strict=True)]
        cause = "since stable=True leaves the sizes to chance. Collect more rows or groups."
    elif request.time is not None and (sizes.kind == "folds" or request.group):
        return None  # These splits leave rows out, so their sizes cannot be compared.
    elif request.at is not None:
        return None  # at= sets the cut, so no size was asked for.
    elif request.time is not None or request.group:
        least = sizes.count is None
        moved = [abs(f - w) > max(s, least) for f, w, s in zip(found, wanted, slack, strict=True)]
        if request.gap is not None:
            moved[:-1] = [False] * (len(sizes) - 1)
        whole = "each group" if request.time is None else "each timestamp"
        finer = "Smaller groups" if request.time is None else "Finer timestamps"
        cause = f"so that {whole} stays whole. {finer} would come closer."
    else:
        moved = [
            size != goal and (len(sizes) == 2 or abs(size - rows * share) >= 1)
            for size, goal, share in zip(found, wanted, sizes.shares, strict=True)
        ]
        cause = (
            "so that each class is in as many parts as it can be. Merge the rare classes to get "
            "the size you asked for."
        )
    parts = [part for part in np.flatnonzero(moved) if sizes.priorities[part]]
    if not parts:
        return None
    last = parts[-1]
    name = sizes.names[last]
    return (
        f"{name[:1].upper()}{name[1:]} has {counted(found[last])} and not {wanted[last]:,}, {cause}"
    )


def _refuse_resampled(whole: Table, table: Table, request: SplitRequest) -> None:
    plain = [
        name
        for name in request.targets
        if name not in request.bins and not request.schema[name].is_nested()
    ]
    evidence = by_provenance(table) or by_values(whole, table, plain, request.schema.names())
    refuse_to_split(request.caller, evidence)


def _refuse_related_rows(whole: Table, classes: Classes, request: SplitRequest) -> None:
    """Refuse related rows, which a stable split cannot keep together without moving rows."""
    if not request.group and (related := find_related(whole, classes.labels, key=request.key)):
        related.refuse_stable(request.caller)


def _refuse_too_few_groups(request: SplitRequest, related: RelatedGroups) -> None:
    if (found := related.grouping) and 0 < found.count < len(request.sizes):
        request.caller.refuse(
            "related_rows",
            f"{found.described()}, and they form only {found.count} groups, which cannot fill "
            f"{len(request.sizes)} parts. Ask for fewer, or pass group=False to divide the rows.",
        )


def _refuse_unmet_count(request: SplitRequest, rows: int) -> None:
    if request.sizes.count not in (None, rows):
        request.caller.refuse(
            "related_rows",
            f"Related rows stay together, so test can have {counted(rows)} and not "
            f"{request.sizes.count:,}. Name their column in group= to accept that, pass a fraction "
            "as test_size, or pass group=False to divide them.",
        )


def _refuse_whole_decimal_ids(table: Table, request: SplitRequest) -> None:
    for name in (*request.group, *request.key):
        if request.schema[name] == pl.Decimal and all(
            table.map_batches(functools.partial(_is_whole, name))
        ):
            request.caller.refuse(
                "stable_decimal_id",
                f"Column {name!r} holds whole numbers as {request.schema[name]}. stable=True "
                "reads a Decimal as text, so it gives other parts than for the same ids as "
                f"integers. For the parts that integers get, use {column_code(name)}"
                ".cast(pl.Int128). To keep the parts that you have, cast it to pl.String.",
            )


def _refuse_reused_seed(table: Table, request: SplitRequest, rule: Rule, rows: Ints) -> None:
    """Refuse stable parts whose sizes are too far off for chance.

    That happens if the ids were already selected by the same hash, as by a split with this seed.
    """
    shares = np.array(request.sizes.shares, float)
    found, noun = rows, "row"
    if request.group and _surprises(rows, shares).max() > _GREAT_SURPRISE:
        groups = merged(
            table.map_batches(functools.partial(_groups, rule, request)), pl.max("part")
        )
        found, noun = np.bincount(groups["part"].to_numpy(), minlength=len(shares)), "group"
    if (surprises := _surprises(found, shares)).max() > _GREAT_SURPRISE:
        part = len(shares) - 1 - int(surprises[::-1].round(6).argmax())
        name = request.sizes.names[part]
        request.caller.refuse(
            "size_moved",
            f"{name[:1].upper()}{name[1:]} has {counted(int(found[part]), noun)} and not about "
            f"{shares[part] * found.sum():,.0f}, which is beyond chance. These rows seem to be a "
            f"stable part or sample that was drawn with seed={request.seed} too. Use another seed.",
        )


def _surprises(found: Ints, shares: Floats) -> Floats:
    """Return minus the logarithm of Chernoff's bound on the chance of each part's size."""
    sides = np.array([found, found.sum() - found])
    expected = found.sum() * np.array([shares, 1 - shares])
    return np.asarray((sides * np.log(sides.clip(1e-9) / expected.clip(1e-9))).sum(axis=0))


def _groups(rule: Rule, request: SplitRequest, batch: pl.DataFrame) -> pl.DataFrame:
    rows = pl.DataFrame({"group": hashed(batch, request.group, 0), "part": rule.reader()(batch)})
    return rows.group_by("group").max()


def _is_whole(name: str, batch: pl.DataFrame) -> bool:
    ids = series(batch, name)
    return bool((ids == ids.floor()).all())


def _several(phrases: list[str], separator: str) -> str:
    more = len(phrases) - MOST_LISTED
    return separator.join(phrases[:MOST_LISTED] + ([f"and {more:,} more"] if more > 0 else []))
