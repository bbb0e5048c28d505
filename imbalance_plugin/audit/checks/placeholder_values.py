"""A column holds text or a number that stands for "missing"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.audit.placeholders import Placeholders, is_one_of, placeholders
from imbalance_plugin.errors import counted, listed
from imbalance_plugin.frames.columns import column, column_code
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class PlaceholderValues(Check):
    """A column holds text such as ``?``, or a number such as -999, that stands for "missing"."""

    needs = ("features",)
    needs_target = False

    def findings(self, subject: Subject) -> Iterator[Finding]:
        subject.sample()  # The report says so if this is not the whole table.
        found = subject.shared(placeholders)
        if not found:
            return
        marks = (is_one_of(column(name), subject.schema[name], found[name]) for name in found)
        counts = subject.frame.lazy().select(mark.sum() for mark in marks).collect()

        # Columns with the same placeholders share one remedy, which a report prints once.
        alike = defaultdict(list)
        for name in sorted(found, key=lambda name: not found[name].sure):
            alike[found[name].sure, *found[name].values].append(name)
        for names in alike.values():
            remedy = _remedy(names, found[names[0]])
            for name in names:
                count, share = counts[name][0], counts[name][0] / subject.rows
                yield Finding(
                    column=name,
                    message=_message(name, found[name], f"{counted(count)} ({percent(share)})"),
                    remedy=remedy,
                    evidence={
                        "values": found[name].values,
                        "count": count,
                        "share": share,
                        "sure": found[name].sure,
                    },
                )


def _message(name: str, found: Placeholders, rows: str) -> str:
    seen = f"Column {name!r} holds {listed(found.values, most=4)} in {rows}"
    if found.usual:
        least, greatest = (f"{n:.6g}" if isinstance(n, float) else n for n in found.usual)
        seen += f", and otherwise {least}" + (f" to {greatest}" if least != greatest else "")
    return f'{seen}. That means "missing".' if found.sure else f'{seen}. Does that mean "missing"?'


def _remedy(names: Sequence[str], found: Placeholders) -> str:
    values = found.values[0] if len(found.values) == 1 else found.values
    code = f"{column_code(*names)}.replace({values!r}, None)"
    return f"{'Make it null' if found.sure else 'Where it does, make it null'}: {code}."
