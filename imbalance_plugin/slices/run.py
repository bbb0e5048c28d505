"""The method ``slices``: search a sample, and then count each slice in the whole table."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.dtypes import is_category, is_measurable
from imbalance_plugin.columns.roles import GroupOption, grouping
from imbalance_plugin.columns.row_weights import (
    WEIGHT,
    RowWeights,
    TrueShares,
    WeightOption,
    weight_column,
    weight_for_other,
    weight_in_force,
)
from imbalance_plugin.errors import Caller, ImbalanceError, listed, quoted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.options import whole_number
from imbalance_plugin.profile.cross_tables import as_rows
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.slices.conditions import can_be_named
from imbalance_plugin.slices.samples import can_stack, other_columns, searched_columns
from imbalance_plugin.slices.tables import (
    ClassSearch,
    CountedSlice,
    SliceRequest,
    marked_slices,
    reference_slices,
    smaller_classes,
)
from imbalance_plugin.table.names import (
    column,
    columns_read,
    count_rows,
    existing,
    refuse_clash,
    unused_name,
)
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import FrameTable, Table, other_frame

_FIGURES = ("share", "share_low", "share_high", "expected", "p_value")
_SCHEMA = pl.Schema({"slice": pl.String, "rows": pl.Int64} | dict.fromkeys(_FIGURES, pl.Float64))
_MOST_CLASSES = 20  # Each takes a search of its own, so this bounds the time.


def slices(
    frame: AnyFrame,
    target: str | pl.Expr | None,
    *,
    reference: object,
    positive: Any,
    features: Features | None,
    kinds: Kinds | None,
    weight: WeightOption,
    group: GroupOption,
    n: int,
) -> pl.DataFrame:
    options = _SliceOptions(features, kinds, weight, group, whole_number("n", n), Caller.find())
    if reference is not None:
        if positive is not None or isinstance(target, pl.Expr):
            raise ImbalanceError(
                "reference= compares two tables, so it takes neither positive= nor an expression. "
                "Filter both tables first, or leave reference= out."
            )
        return _against_reference(FrameTable(frame), target, reference, options)
    if target is None:
        raise ImbalanceError(
            "slices needs a target, a Boolean expression such as pl.col('y') != pl.col('guess'), "
            "or a frame as reference=."
        )
    if isinstance(target, pl.Expr):
        return _of_expression(frame, target, positive, options)
    return _of_classes(FrameTable(frame), target, positive, options)


@dataclass(frozen=True)
class _SliceOptions:
    """The options that all three forms of the call share, as they were given."""

    features: Features | None
    kinds: Kinds | None
    weight: WeightOption
    group: GroupOption
    n: int
    caller: Caller

    def request(
        self,
        table: Table,
        target: str | None,
        but: Sequence[str] = (),
        *,
        true_shares: TrueShares = dict,
    ) -> SliceRequest:
        """Check the options. The columns ``but`` are left out, unless ``features=`` names them."""
        schema = table.schema
        group = grouping(schema, "group", self.group, target)
        excluded = [*but, *group, weight_column(schema, self.weight, target)]
        choice = FeatureChoice.checked(
            schema, target=target, features=self.features, kinds=self.kinds, excluded=excluded
        )
        columns = searched_columns(choice, excluded)
        if unnamed := [name for name in columns if not can_be_named(name)]:
            self.caller.warn(
                "features_left_out",
                f"A slice is written in SQL, which cannot name {listed(unnamed)}. Rename such a "
                "column to have it searched.",
            )
        return SliceRequest(
            choice,
            tuple(filter(can_be_named, columns)),
            weight_in_force(table, self.weight, target, self.caller, true_shares),
            None if self.group is None else group,
            self.n,
            () if self.group is not None else tuple(other_columns(choice, excluded)),
        )


def _of_classes(table: Table, target: str, positive: Any, options: _SliceOptions) -> pl.DataFrame:
    target = labels.label_column(table.schema, target)
    strata, _ = table.once(count_strata, (target,))
    classes = strata.keys.to_series().drop_nulls()
    labels.check_classes(target, strata.keys.to_series(), strata.counts, options.caller, "score")
    counts, has_several = strata.counts[: len(classes)], len(classes) > 2 and positive is None
    if has_several:
        refuse_clash([target], _SCHEMA)
    if positive is None:
        wanted = smaller_classes(counts)
    elif (label := labels.from_text(positive, classes.dtype)) in classes.to_list():
        wanted = [classes.to_list().index(label)]
    else:
        raise ImbalanceError(
            f"positive= is {quoted(positive)}, which no row of {target!r} has. The labels found "
            f"are {listed(classes)}."
        )
    if len(wanted) > _MOST_CLASSES:
        options.caller.warn(
            "class_left_out",
            f"Column {target!r} has {len(classes):,} classes, and only the {_MOST_CLASSES} that "
            "follow the largest in size are searched. Name another with positive=.",
        )
    request, found = options.request(table, target), []
    if wanted and request.columns:
        found = ClassSearch.drawn(table, request).slices(wanted[:_MOST_CLASSES])
    result = _as_frame(found)
    if has_several:
        places = pl.Series([each.stratum for each in found], dtype=pl.Int64)
        result.insert_column(1, classes.gather(places).alias(target))
    return result


def _of_expression(
    frame: AnyFrame, marker: pl.Expr, positive: Any, options: _SliceOptions
) -> pl.DataFrame:
    schema = frame.collect_schema()
    if positive is not None:
        raise ImbalanceError("positive= names a class of a target column. Leave it out.")
    for name in marker.meta.root_names():
        existing(schema, "target", name)
    if (dtypes := frame.lazy().select(marker).collect_schema().dtypes()) != [pl.Boolean]:
        raise ImbalanceError(
            f"The expression must give one Boolean column, and gives {listed(dtypes) or 'none'}. "
            "Compare it with something, as in pl.col('y') != pl.col('guess')."
        )
    own = columns_read(schema, marker)
    name = unused_name("marker", schema)
    table = FrameTable(frame.with_columns(marker.alias(name)))
    if options.weight is None and weight_column(schema, None, None):
        options = replace(options, weight=_default_weight(table, name, own, options.caller))
    return _as_frame(marked_slices(table, options.request(table, name, own)))


def _default_weight(
    table: FrameTable, marker: str, own: Sequence[str], caller: Caller
) -> WeightOption:
    """Use ``sample_weight``, unless it balances the classes of a column that the marker reads."""
    marked = FrameTable(table.frame.filter(column(marker).is_not_null()))
    dtypes = {name: table.schema[name] for name in own}
    classes = [name for name, dtype in dtypes.items() if is_category(dtype) or dtype.is_integer()]
    return WEIGHT if all(weight_in_force(marked, None, x, caller) for x in classes) else False


def _against_reference(
    table: Table, target: str | None, reference: object, options: _SliceOptions
) -> pl.DataFrame:
    if isinstance(reference, Profile):
        raise ImbalanceError(
            "slices needs the rows of the reference, and a Profile holds only summaries. Pass the "
            "frame that it was made from, or use differences() to compare single columns."
        )
    given = other_frame("reference", reference)
    its_weight = weight_for_other("reference", given.collect_schema(), options.weight)
    other = FrameTable(as_rows(given, its_weight, table.schema))
    if not count_rows(other.frame):
        raise ImbalanceError("reference= has no rows. Look for a filter or join that emptied it.")
    target = None if target is None else labels.label_column(table.schema, target)
    true_shares = functools.partial(_class_shares, other, target, its_weight)
    request = options.request(table, target, true_shares=true_shares)
    names = [*request.columns, *([target] if target and can_be_named(target) else [])]
    names = [name for name in names if is_measurable(table.schema[name])]
    shared = [name for name in names if can_stack(table.schema, other.schema, name)]
    if not shared:
        raise ImbalanceError(
            "The frame and the reference share no feature of the same name and type. The frame "
            f"has {listed(names) or 'none'}, and the reference {listed(other.schema)}."
        )
    wanted = names if options.features is not None else [n for n in names if n in other.schema]
    lacks_target = [target] * (target not in other.schema)  # A reference needs no labels.
    if unlike := [name for name in wanted if name not in (*shared, *lacks_target)]:
        options.caller.warn(
            "features_left_out",
            f"The reference lacks {listed(unlike)}, or holds another type there, so that is left "
            "out. Give both sides the same names and types.",
        )
    weights = weight_in_force(
        other,
        its_weight,
        target if target in shared else None,
        options.caller,
    )
    others = tuple(name for name in request.others if can_stack(table.schema, other.schema, name))
    request = replace(request, columns=tuple(shared), others=others)
    return _as_frame(reference_slices(table, request, other, weights))


def _class_shares(table: FrameTable, target: str | None, weight: WeightOption) -> dict[Any, float]:
    """Return the weighted share of each label. It is empty if the table lacks the target."""
    if target is None or target not in table.schema:
        return {}
    name = weight_column(table.schema, weight, target)
    weights = None if name is None else RowWeights(name, 1.0)
    plan = SummaryPlan({target: "category"}, weights=weights)
    return summarize(table.frame, plan).shares_of(target)


def _as_frame(found: Sequence[CountedSlice]) -> pl.DataFrame:
    rows = [
        (each.slice.sql, each.rows, each.share, *each.interval, each.expected, each.p_value)
        for each in found
    ]
    # As in Holm's method, no slice gets a smaller p-value than one that ranks before it.
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(pl.col("p_value").cum_max())
