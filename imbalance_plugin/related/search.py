"""The one entry point: find the groups of related rows and the duplicates of a table."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.choice import ADDED_COLUMNS
from imbalance_plugin.columns.schema.times import time_forms
from imbalance_plugin.related.agreement import FALSE_ALARMS, Agreement
from imbalance_plugin.related.criterion import FOR_A_SPLIT, Criterion
from imbalance_plugin.related.duplicates import EqualRows, find_duplicates
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.samples import CodedSample, SampleDrawer, group_sizes
from imbalance_plugin.related.signs import pairs_within
from imbalance_plugin.related.sources import COLUMN_SOURCES, SOURCES
from imbalance_plugin.related.sources.base import Context, GroupSource, Proposal
from imbalance_plugin.related.sources.columns import FEWEST_GROUPS
from imbalance_plugin.table.table import FrameTable, Table

# Fewer rows make under 20 pairs, too few to show agreement at the level of FALSE_ALARMS.
_FEWEST_ROWS = 40
_MOST_CONFIRMED = 30  # The proposals that agree best are examined. This only bounds the time.
# A group with over a fifth of the rows cannot fit a test part. Among a few groups, it may have
# nearly twice its even share.
_LARGEST_SHARE, _LARGEST_AMONG_FEW = 0.2, 1.75
# Judgements: one grouping is nested in another if the other keeps this share of its pairs of rows
# together. Two groupings cross if each keeps under half of the other's pairs together.
_NESTED, _CROSSING = 0.99, 0.5
_NAMED_LEAD = 3  # A judgement: users expect a named entity, unless it leaks far less than another.
# A judgement: a looser limit, since clusters of near duplicates join a few entities by chance.
_MOSTLY_NESTED = 0.8


def find_related(
    table: Table,
    labels: RowLabels,
    but: Collection[str] = (),
    *,
    key: Sequence[str] = (),
    sources: Sequence[type[GroupSource]] = SOURCES,
) -> RelatedGroups | None:
    """Return the groups whose labels agree beyond chance, and the duplicates, if there are any.

    Parameters
    ----------
    but
        Columns in which duplicates may differ.
    key
        Columns that name each row. With them, the order of the rows is no evidence.
    """
    duplicates = find_duplicates(table, labels, but)
    grouping = find_groups(table, labels, duplicates, key=key, sources=sources)
    return RelatedGroups(grouping, duplicates) if grouping or duplicates else None


def find_groups(
    table: Table,
    labels: RowLabels,
    duplicates: EqualRows | None,
    *,
    key: Sequence[str] = (),
    but: Collection[str] = (),
    sources: Sequence[type[GroupSource]] = SOURCES,
    criterion: Criterion = FOR_A_SPLIT,
    previews: bool = False,
) -> Grouping | None:
    """Return the best grouping, if any. Each set of ``duplicates`` counts as one row.

    The columns in ``but`` are neither groups nor signs of any. ``previews`` first reads only the
    keys and the labels, which show that most tables have no groups. It suits sources and a
    criterion that need no other column to measure agreement.
    """
    unusable = {*labels.columns, *ADDED_COLUMNS, *but}
    names = [
        n
        for n, dtype in table.schema.items()
        if n not in unusable and dtype not in (pl.Object, pl.Null)
    ]
    if not (names and sources) or labels.rows < _FEWEST_ROWS or labels.is_labelled.sum() < 2:
        return None
    counted_once = duplicates.keys(table.schema) if duplicates else None
    sampler = SampleDrawer(table, labels, names, key, counted_once)
    if len(sampler.uniform) < _FEWEST_ROWS:
        return None
    forms = time_forms(FrameTable(sampler.uniform.rows), names)
    context = Context(table.schema, sampler, forms, order_is_evidence=not key, criterion=criterion)
    # Each column with enough values is one test, whichever source tries it (Bonferroni).
    level = FALSE_ALARMS / max(1, int((sampler.uniform.levels >= FEWEST_GROUPS).sum()))
    started = [source(context) for source in sources]
    if previews and sampler.can_preview:
        with sampler.preview():
            if not _agreeing(started, criterion, level):
                return None
    return _chosen(_confirmed(_agreeing(started, criterion, level)), criterion)


def find_group_column(table: Table, target: str) -> Grouping | None:
    """Search only for an entity or a day that a column holds. Use it through ``table.once``."""
    labels = RowLabels.of(table, target)
    return find_groups(table, labels, None, sources=COLUMN_SOURCES, previews=True)


def _agreeing(
    sources: Sequence[GroupSource], criterion: Criterion, level: float
) -> list[tuple[Proposal, Agreement]]:
    """Return the proposals whose labels agree, each with its agreement, best first."""
    proposals = [each for source in sources for each in source.proposals()]
    proposals = [each for each in proposals if _can_be_split(each.groups)]
    agreeing = [
        (each, found)
        for each in proposals
        if (found := criterion.met_by(each.grouping, each.sample, each.groups, level))
    ]
    return sorted(agreeing, key=lambda pair: _preference(pair[0], pair[1].correlation))


def _confirmed(agreeing: Sequence[tuple[Proposal, Agreement]]) -> list[Proposal]:
    """Return those of the proposals that are no ordinary feature."""
    confirmed = []
    for each, found in agreeing[:_MOST_CONFIRMED]:
        if _only_names_classes(each.sample.classes, each.groups):
            continue
        if (evidence := _evidence(each, each.sample, each.groups, found)) is not None:
            groups = _groups_in(each.sample, each)
            count = each.sample.table_groups(group_sizes(groups))[0]
            grouping = replace(
                each.grouping, evidence=tuple(evidence), count=count, correlation=found.correlation
            )
            confirmed.append(replace(each, grouping=grouping))
    return confirmed


def _evidence(
    proposal: Proposal, sample: CodedSample, groups: Ints, found: Agreement
) -> Sequence[str] | None:
    """Return the evidence that the groups are related, or None. Weak agreement needs two signs."""
    evidence = proposal.confirm(sample, groups, found)
    return evidence if found.is_strong or len(evidence or ()) > 1 else None


def _preference(proposal: Proposal, correlation: float) -> tuple[float, bool, bool]:
    """Return a sort key that puts first the grouping that a split of rows would leak most.

    In a tie, times and float columns come last.
    """
    grouping, sizes = proposal.grouping, group_sizes(proposal.groups)
    paired = sizes[sizes > 1].sum() / len(proposal.groups)
    leak = correlation * paired * (_NAMED_LEAD if grouping.is_named else 1)
    is_float = proposal.sample.rows.schema[grouping.column].is_float()
    return -round(leak, 2), grouping.is_time, is_float and grouping.kind == "entity"


def _can_be_split(groups: Ints) -> bool:
    sizes = group_sizes(groups)
    if np.count_nonzero(sizes > 1) < FEWEST_GROUPS:
        return False
    most = max(_LARGEST_SHARE, _LARGEST_AMONG_FEW / np.count_nonzero(sizes))
    return bool(sizes.max() <= most * len(groups))


def _only_names_classes(classes: Ints, groups: Ints) -> bool:
    """Return whether most classes each lie in one group, as a species does in its genus.

    Holding such a group out would hold out its class.
    """
    classes, groups = classes[groups >= 0], groups[groups >= 0]
    width = int(groups.max()) + 1
    cells, rows = np.unique(classes * width + groups, return_counts=True)
    class_rows = np.bincount(classes)
    return bool(2 * rows[rows >= 0.9 * class_rows[cells // width]].sum() > len(classes))


def _chosen(confirmed: Sequence[Proposal], criterion: Criterion) -> Grouping | None:
    """Choose the best grouping, or a coarser one that contains it and whose labels still agree."""
    if not confirmed:
        return None
    best = next((each for each in confirmed if _explains(each, confirmed[0])), confirmed[0])
    rest = [each for each in confirmed if each is not best]
    while outer := next((each for each in rest if _should_widen(best, each, criterion)), None):
        rest.remove(outer)
        best = outer
    # Report only the groupings that cross this one, and not those that are nested with it.
    others = [
        each.grouping
        for each in rest
        if max(_share_inside(each, best), _share_inside(best, each)) < _CROSSING
        and not (each.grouping.is_time and best.grouping.is_time)
    ]
    return replace(best.grouping, others=tuple(others))


def _explains(period: Proposal, other: Proposal) -> bool:
    """Return whether autocorrelation in time explains why another proposal's groups agree.

    A slowly changing measurement keeps each value for a while, and so looks like an entity. Unlike
    a real entity, the same value comes back in other periods.
    """
    if period.grouping.kind != "period" or other.grouping.is_named:
        return False
    is_float = other.sample.rows.schema[other.grouping.column].is_float()
    return other.grouping.kind != "entity" or is_float or _share_inside(other, period) < _CROSSING


def _groups_in(sample: CodedSample, proposal: Proposal) -> Ints:
    """Return the group that a proposal gives each row of any sample."""
    if sample is proposal.sample and proposal.grouping.kind != "period":
        return proposal.groups
    return np.asarray(sample.coded([proposal.grouping.key])[0])


def _share_inside(inner: Proposal, outer: Proposal) -> float:
    """Return the share of the pairs of rows grouped by ``inner`` that ``outer`` groups too."""
    first, second = _groups_in(inner.sample, outer)[pairs_within(inner.sample, inner.groups)]
    return float(np.mean((first == second) & (first >= 0)))


def _should_widen(inner: Proposal, outer: Proposal, criterion: Criterion) -> bool:
    if outer.grouping.kind == "near duplicates":
        return False
    share = _share_inside(inner, outer)
    if inner.grouping.kind == "near duplicates" and outer.grouping.kind != "period":
        # Prefer a column that gives about the same groups: it is exact, and a user can name it.
        agrees_as_well = outer.grouping.correlation >= inner.grouping.correlation
        return share >= (_CROSSING if agrees_as_well else _MOSTLY_NESTED)
    if share < _NESTED:
        return False
    # With one row of each inner group, only the outer groups can make labels agree.
    sample = outer.sample
    inner_groups = _groups_in(sample, inner)[sample.shuffled]
    is_first = inner_groups < 0
    is_first[np.unique(inner_groups, return_index=True)[1]] = True
    places = np.sort(sample.shuffled[is_first])
    sample, groups = sample.take(places), outer.groups[places]
    if not _can_be_split(groups):
        return False
    found = criterion.agreement(sample, groups)
    return found.p_value <= FALSE_ALARMS and _evidence(outer, sample, groups, found) is not None
