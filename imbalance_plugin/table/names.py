"""Small helpers that select, check and add columns, whatever their names.

Polars reads names such as ``*`` and ``^a.*$`` as patterns. Reach a user's columns through `column`,
`series` and `selected`, which take every name literally.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

import polars as pl

from imbalance_plugin.errors import ImbalanceError, suggestion, type_name
from imbalance_plugin.lazy import AnyFrame, Frame, computed

Names = str | Sequence[str]


def column(name: str) -> pl.Expr:
    """Select exactly this column. ``pl.col`` would read ``*`` and ``^a.*$`` as patterns."""
    return pl.selectors.by_name(name).as_expr() if is_pattern(name) else pl.col(name)


def array_items(name: str, size: int) -> list[pl.Expr]:
    """Select each item of an Array column. Polars 2.0 would read a value even from a null Array."""
    if_known = pl.when(column(name).is_not_null())
    return [if_known.then(column(name).arr.get(place)) for place in range(size)]


def column_code(*names: str) -> str:
    """Write the code that selects exactly these columns, for a user to paste."""
    arguments = ", ".join(map(repr, names))
    if any(map(is_pattern, names)):
        return f"pl.selectors.by_name({arguments}).as_expr()"
    return f"pl.col({arguments})"


def name_code(name: str) -> str:
    """Write the argument by which a method such as ``drop`` takes exactly this column."""
    return f"pl.selectors.by_name({name!r})" if is_pattern(name) else repr(name)


def is_pattern(name: str) -> bool:
    """Return whether Polars would read this name as a pattern."""
    return name == "*" or (name[:1], name[-1:]) == ("^", "$")


def series(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return a column without its name, which Series methods would also read as a pattern."""
    return frame[name].alias("")


def selected(frame: AnyFrame, names: Sequence[str]) -> AnyFrame:
    """Keep exactly these columns, in this order."""
    if isinstance(frame, pl.DataFrame):
        return frame[list(names)]
    # The same object is returned if possible, since `lazy.batches` reads our own streams faster.
    is_whole = frame.collect_schema().names() == list(names)
    return frame if is_whole else frame.select(pl.selectors.by_name(names))


def columns_read(schema: pl.Schema, expr: pl.Expr) -> list[str]:
    """Return the columns that an expression reads, by name or through a selector."""
    if expr.meta.is_column_selection():
        return pl.LazyFrame(schema=schema).select(expr).collect_schema().names()
    return [*dict.fromkeys(name for each in expr.meta.pop() for name in columns_read(schema, each))]


def quotient(dividend: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    """Divide each row exactly. Given a scalar, Polars may multiply by its inverse instead."""
    return dividend / (divisor + 0 * dividend)


def existing(schema: pl.Schema, option: str, name: object) -> str:
    """Return the name of one column, or raise if the frame lacks it."""
    if not isinstance(name, str):
        raise ImbalanceError(f"{option} must be the name of a column; got {type_name(name)}.")
    if name not in schema:
        raise ImbalanceError(f"{option}: there is no column {name!r}. {suggestion(name, schema)}")
    return name


def all_existing(schema: pl.Schema, option: str, names: Names | None) -> tuple[str, ...]:
    """Return an option that takes a name, a list of names or ``None`` as distinct names."""
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = [names]
    return tuple(dict.fromkeys(existing(schema, option, name) for name in names))


def refuse_clash(names: Iterable[str], added: Iterable[str]) -> None:
    """Raise if a column that we would add shares its name with one of the user's."""
    taken = set(names)
    for name in added:
        if name in taken:
            raise ImbalanceError(
                f"The result gets a column {name!r}, and the frame has one already. "
                f"Rename it first: .rename({{{name!r}: {name + '_'!r}}})."
            )


def new_column(schema: pl.Schema, name: object) -> str:
    """Return the ``name`` option of a method that appends a column, or raise."""
    if not isinstance(name, str):
        raise ImbalanceError(f"name= must be the name of the new column; got {name!r}.")
    refuse_clash(schema, [name])
    return name


def unused_name(name: str, taken: Collection[str]) -> str:
    """Return a name for a working column that is not among those ``taken``."""
    while name in taken:
        name += "_"
    return name


def aggregated(
    table: pl.LazyFrame, groups: Collection[str], figures: dict[str, pl.Expr]
) -> pl.LazyFrame:
    """Reduce a table to one row for each group, in order. With no groups, it is one group."""
    if groups:
        # Polars 2.2 panics when it groups by a sorted Extension of Binary, such as a UUID.
        schema = table.collect_schema()
        wrapped = [name for name in groups if schema[name].is_extension()]
        return (
            table.with_columns(column(name).ext.storage() for name in wrapped)
            .group_by(list(groups), maintain_order=True)
            .agg(**figures)
            .with_columns(column(name).ext.to(schema[name]) for name in wrapped)
        )
    # Polars 2.0 can repeat the row, or give none for an empty table. The first of none is null.
    return table.select(**figures).select(pl.all().first())


def like(frame: Frame, result: pl.LazyFrame) -> Frame:
    """Return ``result`` collected if ``frame`` is a DataFrame, and otherwise lazy."""
    return result.collect() if isinstance(frame, pl.DataFrame) else result


def collected(frame: AnyFrame) -> pl.DataFrame:
    return frame if isinstance(frame, pl.DataFrame) else frame.collect()


def count_rows(frame: AnyFrame) -> int:
    if isinstance(frame, pl.DataFrame):
        return frame.height
    return int(frame.select(pl.len()).collect().item())


def nan_as_null(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return expr.fill_nan(None) if dtype.is_float() else expr


def known_values(schema: pl.Schema, name: str) -> pl.Expr:
    """Select a column of labels or group keys, in which NaN counts as null."""
    return nan_as_null(column(name), schema[name])


def known_series(frame: pl.DataFrame, name: str) -> pl.Series:
    """As `known_values`, for a frame that is at hand."""
    values = series(frame, name)
    return values.fill_nan(None) if values.dtype.is_float() else values


def with_computed(
    frame: Frame,
    name: str,
    function: Callable[[pl.DataFrame], pl.Series],
    columns: Sequence[str],
    dtype: pl.DataType,
) -> Frame:
    """Add or replace a column, whose value in each row follows from that row's ``columns``."""
    columns = list(dict.fromkeys(columns)) or frame.collect_schema().names()[:1]
    if isinstance(frame, pl.LazyFrame):
        return frame.with_columns(computed(function, columns, dtype).alias(name))
    values = function(frame[columns]) if frame.height else pl.Series(dtype=dtype)
    return frame.with_columns(values.alias(name))
