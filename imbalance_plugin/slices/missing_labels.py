"""Find selective labels: a slice in which labels are missing far more often than elsewhere.

If only approved applicants get an outcome, any rate among the labelled rows is that of the
approved. This is the selective labels problem.
"""

from __future__ import annotations

import math
from dataclasses import replace

from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.errors import counted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.phrases import percent
from imbalance_plugin.slices.search import MORE
from imbalance_plugin.slices.significance import LEAST_ODDS_RATIO
from imbalance_plugin.slices.tables import CountedSlice, SliceRequest, marked_slices
from imbalance_plugin.table.names import known_values, unused_name
from imbalance_plugin.table.table import Table

# The floors of the audit's test for missing features: twice the odds, and five points more.
_LEAST_ODDS_RATIO, _LEAST_GAP = 2.0, 0.05

REMEDY = (
    "Dropping the unlabelled rows does not cure this. If the slice has some labels, weight the "
    "labelled rows to stand for all: .imbalance.with_weights(target, reference=df.drop(target)). "
    "Otherwise label a random sample of it, or state results for the other rows only."
)


def unlabelled_slices(table: Table, request: SliceRequest) -> list[CountedSlice]:
    """Return the slices whose labels are missing far more often than the rest's, best first."""
    target = str(request.choice.target)
    name = unused_name("unlabelled", table.schema)
    marked = table.with_columns([known_values(table.schema, target).is_null().alias(name)])
    # A row without a label needs no weight, so each counts once.
    request = replace(request, choice=replace(request.choice, target=name), weights=None)
    return list(filter(_is_far_more, marked_slices(marked, request, wanted=[MORE])))


def weighted_share(frame: AnyFrame, target: str, weight: str, found: CountedSlice) -> float | None:
    """Return the slice's share of the weight, or None unless only labelled rows have any."""
    schema = frame.collect_schema()
    weights = RowWeights(weight, 1.0).relative(schema)
    inside, unlabelled, total = (
        frame.lazy()
        .select(
            inside=weights.filter(found.slice.expression(schema)).sum(),
            unlabelled=weights.filter(known_values(schema, target).is_null()).sum(),
            total=weights.sum(),
        )
        .collect()
        .row(0)
    )
    return inside / total if total and not unlabelled else None


def is_made_up_for(share: float | None, found: CountedSlice) -> bool:
    """Return whether a slice's `weighted_share` is about its share of all rows, labelled or not."""
    if share is None:
        return False
    odds = share * (1 - found.size), found.size * (1 - share)
    # They must also close most of the gap that the missing labels leave, however small that is.
    unweighted = (1 - found.expected) / max(1 - found.share, 1e-12)
    return max(odds) < min(LEAST_ODDS_RATIO, math.sqrt(unweighted)) * min(odds)


def about_unlabelled(target: str, found: CountedSlice) -> str:
    return (
        f"Column {target!r} has no label in {percent(found.share)} of the {counted(found.rows)} "
        f"{found.where}, against {percent(found.expected)} elsewhere. So class shares and scores "
        "from the labelled rows may not hold for all rows."
    )


def _is_far_more(found: CountedSlice) -> bool:
    inside, outside = found.share, found.expected
    has_the_odds = inside * (1 - outside) >= _LEAST_ODDS_RATIO * outside * (1 - inside)
    return has_the_odds and inside - outside >= _LEAST_GAP
