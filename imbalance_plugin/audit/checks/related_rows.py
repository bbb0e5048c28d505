"""Rows share an entity or a day, and with it their label."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.copies import Copies, find_copies
from imbalance_plugin.related.outcomes import Outcomes
from imbalance_plugin.related.ties import tie_of
from imbalance_plugin.related.together import about_tie


class RelatedRows(Check):
    """Rows that share an entity or a day agree in their label, so a split must keep them whole."""

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        options, tie = subject.options, subject.tie
        if tie is None or tie.column == options.time or options.test is not None:
            return
        # Copies agree in their label too, and have a finding of their own.
        if copies := subject.shared(copied_rows):
            outcomes = Outcomes.of(subject.table, subject.target)
            if (tie := tie_of(subject.table, outcomes, copies.hashes(subject.schema))) is None:
                return
        yield Finding(
            # Beside a reference, the rows are on their way to a model, and not to a split.
            severity="warning" if options.population is None else "info",
            column=tie.column,
            message=f"{about_tie(tie)}. Scores after a split of single rows would be too good.",
            remedy=f"Split with .imbalance.split({subject.target!r}), which keeps them together.",
            evidence={"kind": tie.kind, "groups": tie.count, "correlation": tie.correlation},
        )


def copied_rows(subject: Subject) -> Copies | None:
    """Look for copies. To do so once in an audit, use ``subject.shared``."""
    return find_copies(subject.table, Outcomes.of(subject.table, subject.target))
