"""Find selective labels: a slice in which labels are missing far more often than elsewhere.

If only approved applicants get an outcome, any rate among the labelled rows is that of the
approved. This is the selective labels problem.
"""

from __future__ import annotations

from dataclasses import replace

from imbalance_plugin.errors import counted
from imbalance_plugin.phrases import percent
from imbalance_plugin.slices.search import MORE
from imbalance_plugin.slices.tables import CountedSlice, SliceRequest, marked_slices
from imbalance_plugin.table.names import known_values, unused_name
from imbalance_plugin.table.table import Table

# The floors of the audit's test for missing features: twice the odds, and five points more.
_LEAST_ODDS_RATIO, _LEAST_GAP = 2.0, 0.05

REMEDY = (
    "Label a random sample of that slice too, or state results for the labelled kind of rows only. "
    "Dropping the unlabelled rows does not cure this."
)


def unlabelled_slice(table: Table, request: SliceRequest) -> CountedSlice | None:
    """Return the best slice whose labels are missing far more often than the rest's, if any."""
    target = str(request.choice.target)
    name = unused_name("unlabelled", table.schema)
    marked = table.with_columns([known_values(table.schema, target).is_null().alias(name)])
    # A row without a label needs no weight, so each counts once.
    request = replace(request, choice=replace(request.choice, target=name), weights=None)
    return next(filter(_is_far_more, marked_slices(marked, request, wanted=[MORE])), None)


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
