"""Rows belong to groups whose labels agree, so a split of single rows would leak."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.duplicates import EqualRows, find_duplicates
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.search import find_groups


class RelatedRows(Check):
    """Rows of one entity, day or cluster agree in their label, so a split must keep them whole."""

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        options = subject.options
        if options.test is not None or (found := subject.shared(inferred_groups)) is None:
            return
        if found.is_time and found.column == options.time:
            return
        remedy = f"Split with .imbalance.split({subject.target!r}), which keeps them together."
        if found.kind == "period":
            remedy = (
                f"Test on later rows: .imbalance.split({subject.target!r}, time={found.column!r})."
            )
        yield Finding(
            # With a reference, the rows are probably about to be scored, and not split.
            severity="warning" if options.population is None else "info",
            column=found.column,
            message=f"{RelatedGroups(found, None).described()} Scores after a split of single "
            "rows would be too good.",
            remedy=remedy,
            evidence={"kind": found.kind, "groups": found.count, "correlation": found.correlation},
        )


def inferred_groups(subject: Subject) -> Grouping | None:
    """Return the groups that a default split keeps whole. Call it through ``subject.shared``."""
    if not subject.options.infers_groups or subject.why_not_categorical:
        return None
    # Duplicates agree in their label too, and have a finding of their own.
    labels = RowLabels.of(subject.table, subject.target)
    return find_groups(subject.table, labels, subject.shared(copied_rows))


def copied_rows(subject: Subject) -> EqualRows | None:
    """Look for duplicates. To do so once in an audit, use ``subject.shared``."""
    return find_duplicates(subject.table, RowLabels.of(subject.table, subject.target))
