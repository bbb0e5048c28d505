"""The options of a split, checked against the schema alone."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from imbalance_plugin.columns import labels, provenance
from imbalance_plugin.columns.bins import Bins, CutPoints
from imbalance_plugin.columns.dtypes import has_order, storage_dtype
from imbalance_plugin.columns.roles import GroupOption, grouping, key_columns, time_column
from imbalance_plugin.columns.schema.split_markers import is_held_out_part, is_training_part
from imbalance_plugin.errors import Caller, ImbalanceError, listed
from imbalance_plugin.options import Purpose, fixed_seed, random_stream
from imbalance_plugin.split.gaps import Gap as Gap
from imbalance_plugin.split.gaps import check_gap, gap_columns
from imbalance_plugin.split.sizes import Sizes
from imbalance_plugin.table.names import Names, all_existing, unused_name
from imbalance_plugin.table.table import Table

Moment = str | date | timedelta | float
BinsOption = int | CutPoints | Mapping[str, int | CutPoints]

BINS_ADVICE = "Pass bins=10 to stratify by its quantiles, or pass a list of cut points as bins=."


@dataclass(frozen=True)
class SplitRequest:
    sizes: Sizes
    targets: tuple[str, ...]
    bins: dict[str, Bins | int]
    """For each binned target, its bins, or the number of quantile bins to find."""
    group: tuple[str, ...]
    time: str | None
    gap: Gap | None
    key: tuple[str, ...]
    stable: bool
    seed: int
    schema: pl.Schema
    """The columns that decide a row's part, or that a warning needs."""
    caller: Caller
    at: Moment | None = None  # Pickles of 0.3.0 need the default.
    """The moment at which test starts. It overrules the shares in ``sizes``."""
    looks: bool = False
    """Whether to look for related rows."""
    is_resampled: bool = False
    """Whether the rows are known to be resampled, and the caller has allowed that."""
    found: tuple[pl.Expr, ...] = ()
    """The column that is the ``group``, if we found it and the frame lacks it."""

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        sizes: Sizes,
        target: Names,
        *,
        group: GroupOption,
        time: str | None,
        gap: Gap | None,
        key: Names | None,
        stable: bool,
        bins: BinsOption | None,
        seed: int | None,
        at: Moment | None = None,
    ) -> SplitRequest:
        targets = all_existing(schema, "target", target)
        binned = _bins(schema, targets, bins)
        _check_targets(schema, targets, binned)
        groups, keys = grouping(schema, "group", group, targets), key_columns(schema, key)
        time = time_column(schema, time, targets)
        check_gap(schema, time, gap, targets)
        if at is not None and time is None:
            raise ImbalanceError("at= needs time=, the column that orders the rows.")
        if not isinstance(stable, bool):
            raise ImbalanceError(f"stable= must be True or False; got {stable!r}.")
        if stable:
            _check_stable(sizes, {name: schema[name] for name in groups + keys}, time, seed)
        caller = Caller.find()
        _check_order(sizes.names, time, stable, caller)
        used = {*targets, *groups, *keys, time, *gap_columns(gap), *provenance.present(schema)[:1]}
        return cls(
            sizes=sizes,
            targets=targets,
            bins=binned,
            group=groups,
            time=time,
            gap=gap,
            at=at,
            key=keys,
            stable=stable,
            seed=fixed_seed(seed),
            schema=pl.Schema({name: dtype for name, dtype in schema.items() if name in used}),
            caller=caller,
            looks=group is not False and time is None and sizes.kind != "sample",
        )

    def grouped_by(self, groups: pl.Expr, table: Table) -> SplitRequest:
        name = unused_name("related rows", table.schema)
        found = (groups.alias(name),)
        schema = pl.Schema({**self.schema, name: table.with_columns(found).schema[name]})
        return replace(self, group=(name,), found=found, schema=schema)

    def deciding(self, table: Table) -> Table:
        """Select the columns of ``schema``, which decide each row's part."""
        rows = table.with_columns(self.found) if self.found else table
        return rows.select(self.schema.names())

    @functools.cached_property
    def own_seed(self) -> int:
        """A seed derived from ``seed``, so that samples, keyed splits and stable parts differ."""
        if self.stable or not (self.key or self.sizes.kind == "sample"):
            return self.seed
        purpose: Purpose = "subset" if self.sizes.kind == "sample" else "split"
        return int(random_stream(purpose, self.seed, 3).integers(2**63))


def _bins(
    schema: pl.Schema, targets: tuple[str, ...], bins: BinsOption | None
) -> dict[str, Bins | int]:
    if bins is None:
        return {}
    if not isinstance(bins, Mapping):
        ordered = [name for name in targets if has_order(schema[name])]
        if len(ordered) > 1 and isinstance(bins, Iterable):
            raise ImbalanceError(
                f"The cut points could be meant for any of {listed(ordered)}. Name the column, "
                f"as in bins={{{ordered[-1]!r}: {bins!r}}}."
            )
        bins = dict.fromkeys(ordered or targets, bins)
    elif not bins or not set(bins) <= set(targets):
        raise ImbalanceError(
            f"The keys of bins= must be among the targets, {listed(targets)}; got {bins!r}."
        )
    return {name: Bins.or_count(schema, name, each) for name, each in bins.items()}


def _check_targets(schema: pl.Schema, targets: tuple[str, ...], bins: Collection[str]) -> None:
    if not targets:
        raise ImbalanceError("target must name at least one column.")
    for name in targets:
        dtype = schema[name]
        if isinstance(dtype, pl.List):
            if len(targets) > 1:
                raise ImbalanceError(
                    f"Column {name!r} holds lists of labels, so it must be the only target. "
                    "Add the other labels to its lists with pl.concat_list."
                )
            labels.label_list_column(schema, name)
        elif name not in bins:
            if dtype in (pl.Datetime, pl.Duration, pl.Time):
                raise ImbalanceError(
                    f"Column {name!r} is {dtype}, which cannot hold class labels. {BINS_ADVICE}"
                )
            labels.label_column(schema, name)


def _check_stable(
    sizes: Sizes, ids: Mapping[str, pl.DataType], time: str | None, seed: int | None
) -> None:
    if time is not None:
        raise ImbalanceError(
            "stable=True cannot go with time=, since new rows move the cut. Filter on a fixed "
            "date instead."
        )
    for name, dtype in ids.items():
        # A nested value's hash rests on how Polars writes JSON, which may change.
        if storage_dtype(dtype).is_nested():
            raise ImbalanceError(
                f"Column {name!r} is {dtype}, which cannot serve as an id with stable=True. "
                "Unpack it into plain columns."
            )
    if not ids:
        raise ImbalanceError("stable=True needs key= or group=, to know a row when it returns.")
    if seed is None:
        raise ImbalanceError("stable=True needs seed=, or each call would give other parts.")
    if sizes.count is not None:
        raise ImbalanceError("stable=True cannot meet a row count. Pass a fraction.")


def _check_order(names: Sequence[str], time: str | None, stable: bool, caller: Caller) -> None:
    """Refuse an order of parts that matters and looks unintended, such as alphabetical order."""
    first = next(filter(is_training_part, names), None)
    before = [] if first is None else names[: names.index(first)]
    if stable and before and list(names) == sorted(names):
        caller.refuse(
            "stable_part_order",
            f"The parts in sizes are in alphabetical order, {listed(names)}, as when a YAML or "
            "JSON writer sorts its keys. With stable=True the order decides which rows each part "
            f"gets, so these are not the parts that you get with {first!r} first. Put the training "
            "part first, unless your stored parts were made in this order.",
        )
    if time is not None and (early := list(filter(is_held_out_part, before))):
        caller.refuse(
            "time_part_order",
            f"With time=, the parts follow one another as in sizes, so {listed(early)} would lie "
            f"before {first!r}, and a model would be tested on its past. Put the training part "
            "first.",
        )
