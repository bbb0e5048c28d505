"""The columns of labels, predictions and scores that a call names, and how they are read."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.dtypes import TEXT, is_number
from imbalance_plugin.columns.roles import GroupOption, group_key, grouping, number_column
from imbalance_plugin.columns.row_weights import (
    WeightOption,
    is_amount,
    refuse_bad_weights,
    weight_column,
    weight_in_force,
)
from imbalance_plugin.columns.schema.split_markers import find_split_markers, is_training_row
from imbalance_plugin.describe.distribution import group_aliases
from imbalance_plugin.errors import Caller, ImbalanceError, SamplingBiasWarning, counted, quoted
from imbalance_plugin.lazy import AnyFrame, Frame, deferred, step_name
from imbalance_plugin.log import log_step
from imbalance_plugin.metrics.bookkeeping import Bookkeeping
from imbalance_plugin.metrics.class_scores import ClassScores, Score
from imbalance_plugin.metrics.clusters import CLUSTER
from imbalance_plugin.metrics.error_clusters import find_error_clusters, likeness_of
from imbalance_plugin.related.resampled import (
    by_mark,
    by_provenance,
    by_values,
    mark_of,
    refuse_to_score,
)
from imbalance_plugin.slices.binning import FEWEST_ROWS
from imbalance_plugin.slices.conditions import can_be_named
from imbalance_plugin.slices.missing_labels import (
    REMEDY,
    about_unlabelled,
    is_made_up_for,
    unlabelled_slices,
    weighted_share,
)
from imbalance_plugin.slices.samples import searched_columns
from imbalance_plugin.slices.tables import SliceRequest
from imbalance_plugin.stats.shares import BEYOND_CHANCE, Share, two_share_test
from imbalance_plugin.table.names import Names, collected, column, existing, known_values, quotient
from imbalance_plugin.table.table import FrameTable

# A judgement: a class whose outputs are null five points more often than the others' is refused.
_UNEVEN = 0.05


@dataclass(frozen=True)
class Predictions:
    """The checked columns and options of one call.

    Internal tables rename the columns to ``actual``, ``predicted``, ``score`` and ``weight``.
    ``groups`` maps an internal name to each column of ``by``. ``cluster`` numbers the sets of
    related rows that an interval counts as one unit, and ``group`` has the columns that define
    them. If ``group`` is None, `ready` infers them. ``called`` is what messages call the frame.
    With a score for each class, there are ``class_scores`` in the place of ``score``.
    """

    schema: pl.Schema
    target: str
    prediction: str | None
    score: str | None
    positive: Any
    weight: str | None
    weight_option: WeightOption
    groups: dict[str, str]
    caller: Caller
    group: tuple[str, ...] | None
    cluster: pl.Expr | None
    resampled_by: str | None
    called: str = "This frame"
    class_scores: ClassScores | None = None
    recorded_positive: Any = None  # From the frame's `Bookkeeping`, once `ready`.
    likeness: float = 1.0  # Of the rows in a cluster, as `cluster_effect` takes it.

    @classmethod
    def checked(
        cls,
        frame: AnyFrame,
        target: str,
        *,
        prediction: str | None = None,
        score: Score | None = None,
        positive: Any = None,
        weight: WeightOption = None,
        by: Names | None = None,
        group: GroupOption = False,
        intervals: bool = True,
        takes_class_scores: bool = False,
    ) -> Predictions:
        schema = frame.collect_schema()
        target = labels.label_column(schema, target)
        if prediction is None and score is None:
            raise ImbalanceError("Name a column of predictions, or one of scores.")
        if prediction is not None:
            _shared_dtype(schema, target, labels.label_column(schema, prediction, "prediction"))
        class_scores = ClassScores.checked(schema, target, score) if takes_class_scores else None
        single = None if class_scores or score is None else existing(schema, "score", score)
        if single is not None:
            number_column(schema, "score", single)
        found = weight_column(schema, weight, target)
        if class_scores and positive is not None:
            raise ImbalanceError("score= gives a score for every class, so leave out positive=.")
        if score is None and positive is not None:
            raise ImbalanceError("positive= is the label that a score rises with. Pass score= too.")
        groups = group_aliases(schema, by, target)
        named = grouping(schema, "group", group, target)
        return cls(
            *(schema, target, prediction, single, positive, found, weight, groups, Caller.find()),
            group=None if group is None and intervals else named,
            cluster=group_key(schema, named) if named and intervals else None,
            resampled_by=mark_of(frame),
            class_scores=class_scores,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "tie" in state:  # Pickles of 0.3.0 hold the clusters under that name.
            vars(self)["cluster"] = vars(self).pop("tie")

    @classmethod
    def of_fit_on(
        cls, fit_on: AnyFrame, target: str, score: Score, *, weight: WeightOption, **options: Any
    ) -> Predictions:
        """Check the labelled frame that a method learns from."""
        for name in (target, score, weight):
            if isinstance(name, str):
                existing(fit_on.collect_schema(), "fit_on", name)
        checked = cls.checked(fit_on, target, score=score, weight=weight, **options)
        return replace(checked, called="The frame in fit_on=")

    @property
    def label_dtype(self) -> pl.DataType:
        """The dtype that holds both labels and predictions."""
        return _shared_dtype(self.schema, self.target, self.prediction or self.target)

    @property
    def count_dtype(self) -> Any:
        return pl.get_index_type() if self.weight is None else pl.Float64

    @property
    def _bookkeeping(self) -> Bookkeeping:
        return Bookkeeping.of(self.schema)

    @property
    def _named_columns(self) -> list[str]:
        """The model's outputs, the weights, and the columns of ``by``."""
        names = (self.prediction, self.score, self.weight, *self.groups.values())
        of_classes = self.class_scores.names if self.class_scores else ()
        return [name for name in (*names, *of_classes) if name is not None]

    def answer(
        self,
        frame: Frame,
        compute: Callable[..., pl.LazyFrame],
        columns: dict[str, Any],
        *others: object,
    ) -> Frame:
        """Return ``compute(frame, self, *others)``: now, or for a LazyFrame when it is collected.

        ``compute`` must give the ``by`` columns and then ``columns``, in that order. They are
        renamed by position.
        """
        groups: dict[str, Any] = {name: self.schema[name] for name in self.groups.values()}
        schema = pl.Schema({**groups, **columns})
        if isinstance(frame, pl.LazyFrame):
            name = step_name(compute.__name__.lstrip("_"), self.target)
            return deferred(name, schema, self._table, compute, schema.names(), frame, *others)
        return self._table(compute, schema.names(), frame, *others).collect()

    def ready(self, frame: AnyFrame) -> Predictions:
        """Refuse resampled rows, and infer the clusters unless ``group`` settles them."""
        table = FrameTable(frame)  # It counts the classes once for all the checks.
        refuse_to_score(self.caller, self._resampled(table), self.called)
        self._warn_of_selective_labels(table)
        if self.class_scores:
            matched = self.class_scores.matched(frame, self.target, self.caller)
            return replace(self, class_scores=matched)._with_clusters(table)
        return self._with_recorded_positive(frame)._with_clusters(table)

    def _with_recorded_positive(self, frame: AnyFrame) -> Predictions:
        if self.positive is not None or (name := self._bookkeeping.positive) is None:
            return self
        found = frame.lazy().select(pl.col(name).unique()).collect().to_series()
        return replace(self, recorded_positive=found.item()) if len(found) == 1 else self

    def _with_clusters(self, table: FrameTable) -> Predictions:
        if self.group is not None:
            return self
        if name := self._bookkeeping.group:
            return replace(self, group=(name,), cluster=group_key(self.schema, (name,)))
        return self._with_inferred_clusters(table)

    def _warn_of_selective_labels(self, table: FrameTable) -> None:
        """Warn if labels are missing far more often in some slice, such as that of low scores."""
        unlabelled = known_values(self.schema, self.target).null_count()
        frame = table.frame
        if collected(frame.select(unlabelled)).item() < FEWEST_ROWS:
            return
        # Each group of ``by`` has figures of its own, so it does no harm if one lacks labels.
        left_out = [
            self.weight,
            *self.groups.values(),
            *(self.group or ()),
            self._bookkeeping.group,
        ]
        choice = FeatureChoice.checked(
            self.schema, target=self.target, features=None, kinds=None, excluded=left_out
        )
        columns = tuple(filter(can_be_named, searched_columns(choice, left_out)))
        request = SliceRequest(choice, columns, None, self.group, 1)
        for found in unlabelled_slices(table, request):
            share = weighted_share(frame, self.target, self.weight, found) if self.weight else None
            if is_made_up_for(share, found):
                continue
            message = f"{about_unlabelled(self.target, found)} {REMEDY}"
            self.caller.warn("selective_labels", message, SamplingBiasWarning)

    def _with_inferred_clusters(self, table: FrameTable) -> Predictions:
        predicted, is_wrong, scores = pl.lit(0), pl.lit(False), None
        if self.prediction is not None:
            actual, predicted = (
                known_values(self.schema, name).cast(self.label_dtype)
                for name in (self.target, self.prediction)
            )
            is_wrong = actual != predicted
        if self.score is not None:
            scores = number_column(self.schema, "score", self.score)
        elif self.class_scores:
            scores = self.class_scores.of_own_class(self.schema, self.target)
        # Rows with equal outputs agree in their errors without being one entity.
        found = find_error_clusters(
            table,
            self.target,
            predicted=predicted,
            is_wrong=is_wrong,
            scores=scores,
            but=self._named_columns,
            no_groups=self._bookkeeping.numbering,
        )
        if found is None:
            return replace(self, group=())
        counted_as_one = {
            "groups": found.grouping and f"rows that {found.grouping.shared}",
            "duplicates": found.duplicates is not None,
        }
        log_step("intervals", {"target": self.target}, None, counted_as_one)
        clusters = found.keys(table)
        if self.groups:  # A group of ``by`` that is one day asks about the rows of that day.
            by = [known_values(self.schema, name) for name in self.groups.values()]
            clusters = pl.when(clusters.n_unique().over(by) > 1).then(clusters)
        alone = clusters.is_null()
        cluster = pl.when(alone).then(alone.cum_sum().cast(pl.UInt64)).otherwise(clusters.hash())
        # Only a group that one column holds can be applied to other rows too.
        is_column = found.duplicates is None and len(found.columns) == 1
        group = tuple(found.columns) if is_column else ()
        return replace(self, group=group, cluster=cluster, likeness=likeness_of(found))

    def per_group(self, expr: pl.Expr) -> pl.Expr:
        return expr.over(list(self.groups)) if self.groups else expr

    def rows(self, frame: AnyFrame, **outputs: pl.Expr) -> pl.LazyFrame:
        """Select the groups, ``actual``, ``weight``, any ``cluster``, and these outputs."""
        keys = {**self.groups, "actual": self.target}
        name = self.weight
        if name is not None and self.weight_option is None:
            name = (
                name if weight_in_force(FrameTable(frame), None, self.target, self.caller) else None
            )
        weight = pl.lit(1) if name is None else known_values(self.schema, name)
        if self.cluster is not None:
            outputs[CLUSTER] = self.cluster
        return frame.lazy().select(
            *(known_values(self.schema, name).alias(key) for key, name in keys.items()),
            weight=weight.cast(pl.Float64),
            **outputs,
        )

    def complete(self, table: pl.DataFrame, alias: str, name: str, rows: pl.Expr) -> pl.DataFrame:
        """Drop the rows that lack a label or an output, and refuse invalid weights.

        The output is the column ``alias`` of the table, which the user knows as ``name``. ``rows``
        gives the number of input rows that each line of the table stands for.
        """

        def count(condition: pl.Expr) -> int:
            return int(table.select(rows.filter(condition).sum()).item())

        is_by_design = self._bookkeeping.nulls_are_by_design
        for key, source in (("actual", self.target), (alias, name)):
            if key == alias and not is_by_design and (uneven := _uneven_nulls(table, alias, rows)):
                self.caller.refuse(
                    "null_predictions",
                    f"Column {source!r} is null in {uneven}, so figures that leave those rows out "
                    "are biased. Fill them with what the model's user would get, or drop them.",
                )
                table = table.drop_nulls(key)
            elif table[key].has_nulls():
                self.caller.warn(
                    "null_labels" if key == "actual" else "null_predictions",
                    f"Column {source!r} is null in {counted(count(pl.col(key).is_null()))}, which "
                    "the result leaves out. Fill or drop those rows to choose for yourself.",
                )
                table = table.drop_nulls(key)
        if self.weight is not None:
            refuse_bad_weights(self.weight, count(~is_amount(pl.col("weight"))))
        return table

    def _resampled(self, table: FrameTable) -> str | None:
        """Describe the evidence that rows to be scored were resampled, if there is any.

        If ``by`` separates a training part from held-out ones, only the held-out rows matter.
        """
        frame, by = table.frame, list(self.groups.values())
        trains = []
        for name in find_split_markers(table, by) if by else ():
            values = frame.lazy().select(column(name).unique()).collect().to_series()
            training = values.filter(is_training_row(name, values))
            trains.append(column(name).is_in(training.implode()).fill_null(False))
        if trains:
            table = FrameTable(frame.lazy().filter(~pl.all_horizontal(trains)))
        return (
            by_provenance(table)
            or by_mark(None if trains else self.resampled_by)
            or by_values(table, table, [self.target], self._named_columns)
        )

    def _table(
        self,
        compute: Callable[..., pl.LazyFrame],
        names: list[str],
        frame: AnyFrame,
        *others: object,
    ) -> pl.LazyFrame:
        table = compute(frame, self, *others)
        if self.groups:
            table = table.sort(list(self.groups), nulls_last=True, maintain_order=True)
        # In memory, where sums are added in the same order on every run.
        result = table.select(*self.groups, pl.exclude(self.groups)).collect(engine="in-memory")
        result.columns = names
        return result.lazy()


def _uneven_nulls(table: pl.DataFrame, alias: str, rows: pl.Expr) -> str | None:
    """Describe the class whose outputs are null clearly more often than the others', if any is."""
    if not table[alias].has_nulls():
        return None
    lines = table.select("actual", rows=rows, nulls=rows * pl.col(alias).is_null())
    classes = lines.group_by("actual").agg(pl.all().cast(pl.Int64).sum()).sort("actual")
    nulls, sizes = classes["nulls"].to_numpy(), classes["rows"].to_numpy()
    own, rest = Share(nulls, sizes), Share(nulls.sum() - nulls, sizes.sum() - sizes)
    is_sure = two_share_test(own, rest) * len(sizes) < BEYOND_CHANCE
    gaps = np.where(is_sure, own.value - rest.value, 0)
    if gaps[at := int(gaps.argmax())] < _UNEVEN:
        return None
    return (
        f"{nulls[at]:,} of the {counted(int(sizes[at]))} of class {quoted(classes['actual'][at])}, "
        f"and in {rest.hits[at]:,} of the other {rest.rows[at]:,}"
    )


def ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    """Divide, and give null where the denominator is 0."""
    return pl.when(whole > 0).then(quotient(part, whole))


def weight_unit(rows: pl.DataFrame) -> float:
    """Return a power of two near the largest weight. In that unit, no product overflows."""
    return math.ldexp(0.5, math.frexp(cast(float, rows["weight"].max() or 1))[1])


def _shared_dtype(schema: pl.Schema, target: str, prediction: str) -> pl.DataType:
    actual, predicted = schema[target], schema[prediction]
    if actual == predicted:
        return actual
    if actual in TEXT and predicted in TEXT:
        return pl.String()
    if is_number(actual) and is_number(predicted):
        both = [pl.DataFrame(schema={"label": dtype}) for dtype in (actual, predicted)]
        return pl.concat(both, how="vertical_relaxed").dtypes[0]
    raise ImbalanceError(
        f"Column {target!r} is {actual} and {prediction!r} is {predicted}, so no prediction can "
        "equal its label. Cast one to the other, or pass a column of scores to metrics as score=."
    )


def joined(left: pl.LazyFrame, right: pl.LazyFrame, groups: list[str]) -> pl.LazyFrame:
    """Join two tables that have one row for each group."""
    if not groups:
        return left.join(right, how="cross")
    return left.join(right, on=groups, how="full", coalesce=True, nulls_equal=True)
