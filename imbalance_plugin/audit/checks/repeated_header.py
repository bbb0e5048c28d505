"""Find rows that repeat the header, as when CSV files are joined end to end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.errors import counted, listed
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.table.names import column, column_code


class RepeatedHeader(Check):
    """Some rows hold the names of the columns instead of values."""

    needs = ("features",)
    needs_target = False

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if (header := subject.shared(header_rows)) is None:
            return
        is_a_class = subject.target in header.columns
        name = subject.target if is_a_class else header.columns[0]
        effect = f" That makes {name!r} a class of the target." if is_a_class else ""
        yield Finding(
            column=name,
            message=f"The header is repeated in {counted(header.count)}, where "
            f"{listed(header.columns, most=5)} hold their own names.{effect}",
            remedy="Read each file with its own header, so that numbers are read as numbers. Or "
            "cast the columns after you drop those rows: "
            f".filter({column_code(name)}.ne_missing({name!r})).",
            evidence={"count": header.count, "columns": header.columns},
            rows=_holds_its_name(name),
        )


@dataclass(frozen=True)
class HeaderRows:
    """The ``count`` of rows that repeat the header, and the ``columns`` that show it."""

    count: int
    columns: list[str]


def header_rows(subject: Subject) -> HeaderRows | None:
    """Search the whole table for rows in which most filled cells equal their column's name."""
    rows = subject.frame.lazy()
    texts = [name for name, dtype in subject.schema.items() if dtype in TEXT]
    totals = rows.select(_holds_its_name(name).sum() for name in texts).collect()
    names = [name for name in texts if totals[name][0]]
    if not names:
        return None

    matches = pl.sum_horizontal(map(_holds_its_name, names))
    filled = pl.sum_horizontal(column(name).is_not_null() for name in subject.schema)
    headers = rows.filter(2 * matches > filled)
    in_headers = headers.select(_holds_its_name(name).sum() for name in names).collect()
    # A tick box is often exported as its own name or nothing. Such a column holds its name in other
    # rows too, or holds nothing else.
    values = rows.select(column(name).count() for name in names).collect()
    columns = [name for name in names if in_headers[name][0] == totals[name][0] < values[name][0]]
    if not columns:
        return None
    return HeaderRows(max(totals[name][0] for name in columns), columns)


def _holds_its_name(name: str) -> pl.Expr:
    return column(name).cast(pl.String).eq_missing(pl.lit(name))
