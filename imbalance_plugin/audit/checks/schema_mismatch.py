"""A feature of the reference is gone, or has another type."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.audit.both_sides import SummaryCheck, reference_of, their_summary
from imbalance_plugin.errors import suggestion
from imbalance_plugin.frames.dtypes import dtype_name
from imbalance_plugin.plugins.check import Finding
from imbalance_plugin.plugins.subject import Subject


class SchemaMismatch(SummaryCheck):
    """A feature of the reference is missing, or has a type whose values mean something else."""

    least_classes = 0

    def findings(self, subject: Subject) -> Iterator[Finding]:
        reference, theirs = reference_of(subject), subject.shared(their_summary)
        for name in dict.fromkeys([*theirs.segments, *reference.features]):
            known = theirs.columns.get(name)
            # An identifier is no feature, and a column of nulls says nothing of its type.
            if known is not None and (known.kind == "carried" or not known.has_values):
                continue
            if not reference.matches(name):
                subject.compared(False)
                yield _mismatch(subject, name)


def _mismatch(subject: Subject, name: str) -> Finding:
    schema = subject.options.reference_schema
    theirs = dtype_name(schema[name])
    ours = dtype_name(subject.schema[name]) if name in subject.schema else None
    if ours is None:
        hint = suggestion(name, [each for each in subject.schema if each not in schema])
        renamed = f" {hint}" if hint.startswith("Did you mean") else ""
        message = f"Column {name!r} of the reference is missing.{renamed}"
        remedy = "Look for a step that dropped or renamed it."
    else:
        message = f"Column {name!r} is {ours}, and {theirs} in the reference."
        remedy = "Look for a change in the source, or in how it is read, and cast the column back."
    return Finding(
        # A frame may hold columns for other purposes. Those of a profile were chosen.
        severity="error" if subject.options.reference is None else "warning",
        column=name,
        message=message,
        remedy=f"{remedy} If that is as intended, name the columns to compare in features=, or "
        "leave this one out of the reference.",
        evidence={"dtype": ours, "reference_dtype": theirs},
    )
