"""Rows share an entity or a day, and with it their label."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.outcomes import Outcomes
from imbalance_plugin.related.together import Related, about_tie, find_related


class RelatedRows(Check):
    """Rows that share an entity or a day agree in their label, so a split must keep them whole."""

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        options, related = subject.options, subject.shared(related_rows)
        if related is None or related.tie is None or options.test is not None:
            return
        tie = related.tie
        if tie.column in (*options.group, options.time):
            return
        yield Finding(
            # Beside a reference, the rows are on their way to a model, and not to a split.
            severity="warning" if options.population is None else "info",
            column=tie.column,
            message=f"{about_tie(tie)}. Scores after a split of single rows would be too good.",
            remedy=f"Split with .imbalance.split({subject.target!r}), which keeps them together.",
            evidence={"kind": tie.kind, "groups": tie.count, "correlation": tie.correlation},
        )


def related_rows(subject: Subject) -> Related | None:
    """Look for a tie and for copies. To do so once in an audit, use ``subject.shared``."""
    return find_related(subject.table, Outcomes.of(subject.table, subject.target))
