"""The table holds rows that resampling made."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from imbalance_plugin.columns.dtypes import comparable
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.related.resampled import by_mark, by_provenance, by_values, mark_of
from imbalance_plugin.table.names import column
from imbalance_plugin.table.table import FrameTable


class ResampledRows(Check):
    """Rows were resampled, so they cannot be tested on. With ``test``, only that frame matters."""

    needs = ("features",)
    least_classes = 2

    def findings(self, subject: Subject) -> Iterator[Finding]:
        test = subject.options.test
        frame = subject.frame if test is None else test
        table, evidence = FrameTable(frame), by_mark(mark_of(frame))
        if test is None:  # split_contamination reads the provenance of a test frame.
            evidence = by_provenance(table) or evidence
        if not evidence and subject.target in table.schema:
            evidence = _by_values(subject, table)
        if evidence:
            yield Finding(
                severity="warning" if test is None else "error",
                message=f"{'This' if test is None else 'The test'} frame {evidence}. Scores on "
                "such rows would be too good.",
                remedy=f"Split the original rows with .imbalance.split({subject.target!r}), and "
                "resample only the training part.",
            )


def _by_values(subject: Subject, table: FrameTable) -> str | None:
    """Test the features of the audited frame, or of the test frame if there is one."""
    target, ours, theirs = subject.target, subject.schema, table.schema
    features = [name for name in subject.features if name in theirs and ours[name].is_numeric()]
    train = None
    if subject.options.test is not None and comparable(ours[target], theirs[target]):
        # A split separates an interpolated row from its parents, so search both frames for them.
        dtypes = dict.fromkeys(features, pl.Float64()) | {target: theirs[target]}
        columns = (column(name).cast(dtype, strict=False) for name, dtype in dtypes.items())
        train = FrameTable(subject.frame.lazy().select(columns))
    return by_values(table.select([target, *features]), None, [target], other_part=train)
