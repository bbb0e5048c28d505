"""Rows of a class repeat each other."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.audit.duplicates import (
    duplicates,
    only_copies_are_equal,
    row_code,
    telling_columns,
    unexplained_duplicates,
)
from imbalance_plugin.audit.phrases import every_column_but, percent
from imbalance_plugin.errors import quoted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject

_LARGE_SHARE = 0.1
_FEWEST_COPIES = 20


class DuplicateRows(Check):
    """More rows of a class repeat each other than chance explains."""

    needs = ("features",)
    needs_target = False
    floors: ClassVar = {"duplicate_rows": 0.01}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["duplicate_rows"]
        for p_value, evidence in unexplained_duplicates(subject, floor, conflicting=False):
            label = evidence["label"]
            where = "In this frame" if label is None else f"In class {quoted(label)}"
            yield Finding(
                column=subject.target,
                message=f"{where}, {percent(evidence['share'])} of the rows "
                f"({evidence['count']:,}) repeat another row in "
                f"{every_column_but(evidence['ignored_columns'])}, beyond what chance explains.",
                remedy=subject.shared(_remedy),
                evidence=evidence,
                p_value=p_value,
            )
        if not subject.log.skipped:
            _note_the_commonest_row(subject)


def _remedy(subject: Subject) -> str:
    """Offer to drop rows only where no real row would go with them."""
    cause = (
        "Copies on both sides of a split inflate scores. Look for a file loaded twice, a join "
        "that multiplied rows, or resampling before the split."
    )
    sample = subject.sample()
    hashes = subject.shared(duplicates, telling_columns(subject)).hashes
    distinct = pl.DataFrame({"row": hashes, "class": sample.classes}).n_unique()
    if distinct == sample.rows.hash_rows().n_unique() and only_copies_are_equal(subject):
        return f"{cause} Drop the copies: .unique(maintain_order=True)."
    return (
        f"{cause} Mend the source, since dropping equal rows could drop real ones too. See them: "
        f".filter({row_code(subject, with_target=True)}.is_duplicated())."
    )


def _note_the_commonest_row(subject: Subject) -> None:
    hashes = subject.shared(duplicates, telling_columns(subject)).hashes
    hashes = hashes[subject.sample().proportional]
    *_, second, first = 0, 0, *np.sort(np.unique(hashes, return_counts=True)[1])[-2:]
    if first >= max(_FEWEST_COPIES, _LARGE_SHARE * len(hashes), 2 * second):
        subject.note(
            f"saw one row make up {percent(first / len(hashes))} of the table, which may be a "
            "default for missing data"
        )
