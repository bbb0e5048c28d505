"""Read labels beside predictions or scores, and reduce them to the tables that metrics need.

There are two. The *cells* count each pair of label and prediction. The *curve* has a row for each
distinct score, from the highest down, so tied scores are always on one side of a threshold.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from imbalance_plugin.describe.distribution import group_aliases
from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed, quoted
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import Names, existing
from imbalance_plugin.lazy import AnyFrame, Frame, deferred


@dataclass(frozen=True)
class Predictions:
    """The columns of a call. Tables name them ``actual``, ``predicted``, ``score``, ``weight``."""

    schema: pl.Schema
    target: str
    prediction: str | None
    score: str | None
    positive: Any
    weight: str | None
    groups: dict[str, str]
    caller: Caller

    @classmethod
    def checked(
        cls,
        frame: AnyFrame,
        target: str,
        *,
        prediction: str | None = None,
        score: str | None = None,
        positive: Any = None,
        weight: str | None = None,
        by: Names | None = None,
    ) -> Predictions:
        schema = frame.collect_schema()
        target = labels.label_column(schema, target)
        if prediction is None and score is None:
            raise ImbalanceError("Name a column of predictions, or one of scores.")
        if prediction is not None:
            _shared_dtype(schema, target, labels.label_column(schema, prediction, "prediction"))
        for option, name in (("score", score), ("weight", weight)):
            if name is not None and not _is_number(schema[existing(schema, option, name)]):
                raise ImbalanceError(
                    f"{option}: column {name!r} is {schema[name]}. Cast it to numbers."
                )
        if score is None and positive is not None:
            raise ImbalanceError("positive is the label that a score rises with. Pass score too.")
        if score is not None and positive is None and not _is_number(schema[target]):
            raise ImbalanceError(
                f"Which label of {target!r} does {score!r} rise with? Pass it as positive=."
            )
        groups = group_aliases(schema, by, target)
        return cls(schema, target, prediction, score, positive, weight, groups, Caller.find())

    @property
    def label_dtype(self) -> pl.DataType:
        """The dtype that holds both labels and predictions."""
        return _shared_dtype(self.schema, self.target, self.prediction or self.target)

    def answer(
        self,
        frame: Frame,
        compute: Callable[[AnyFrame, Predictions], pl.LazyFrame],
        columns: dict[str, Any],
    ) -> Frame:
        """Return the ``by`` columns and ``columns`` of a table, computed now or at each collect."""
        groups: dict[str, Any] = {name: self.schema[name] for name in self.groups.values()}
        plan = functools.partial(self._table, frame, compute, [*groups, *columns])
        if isinstance(frame, pl.LazyFrame):
            return deferred(pl.Schema({**groups, **columns}), plan)
        return plan().collect()

    def cells(self, frame: AnyFrame) -> pl.LazyFrame:
        """Return the ``count``, and sum of ``squares`` of the weights, of each pair that occurs."""
        assert self.prediction is not None
        rows = self._rows(frame, "predicted", labels.values(self.schema, self.prediction))
        keys = [*self.groups, "actual", "predicted"]
        if self.weight is None:
            table = rows.group_by(keys).agg(rows=pl.len(), count=pl.len(), squares=pl.len())
        else:
            table = _weighed(rows, keys)
        cells = self._complete(table.collect(), "predicted", self.prediction, pl.col("rows"))
        total = int(cells["rows"].sum())
        labels.check_classes(self.target, cells["actual"], total, self.caller.warn)
        if reason := labels.why_not_categorical(
            self.prediction, cells["predicted"].unique(), total
        ):
            raise ImbalanceError(f"{reason} If it is a score, pass it to metrics as score=.")
        cells = cells.cast({"actual": self.label_dtype, "predicted": self.label_dtype})
        found = pl.concat([cells["actual"], cells["predicted"]]).unique().sort()
        actual = set(cells["actual"])
        if alike := [each for each in labels.variants(found) if not actual.issuperset(each)]:
            self.caller.warn(
                "label_variants",
                f"Columns {self.target!r} and {self.prediction!r} have labels that differ only in "
                f"case or spacing, and each counts as its own class: {listed(alike[0])}. If they "
                "mean the same, merge them first.",
            )
        return (
            cells.sort(*keys, "count", "squares")
            .lazy()
            .group_by(keys, maintain_order=True)
            .agg(pl.col("count", "squares").sum())
        )

    def curve(self, frame: AnyFrame) -> pl.LazyFrame:
        """Return each ``score``, its ``hits`` and ``misses``, and ``tp`` and ``fp`` down to it."""
        assert self.score is not None
        scores = labels.values(self.schema, self.score).cast(pl.Float64)
        rows = self._rows(frame, "score", scores).collect().rechunk()
        rows = self._complete(rows, "score", self.score, pl.repeat(1, pl.len()))
        weight, hit = pl.col("weight"), pl.col("hit")
        score, tp, fp = map(pl.col, ("score", "tp", "fp"))
        return (
            rows.with_columns(hit=self._is_positive(rows["actual"]))
            .lazy()
            .filter(weight > 0)
            .sort(*self.groups, "score", descending=True, maintain_order=True)
            .with_columns(
                tp=self.per_group((weight * hit).cum_sum()),
                fp=self.per_group((weight * ~hit).cum_sum()),
            )
            .filter(self.per_group(score.ne_missing(score.shift(-1))))
            .with_columns(
                hits=self.per_group(tp - tp.shift(fill_value=0)),
                misses=self.per_group(fp - fp.shift(fill_value=0)),
            )
        )

    def per_group(self, expr: pl.Expr) -> pl.Expr:
        return expr.over(list(self.groups)) if self.groups else expr

    def aggregate(self, table: pl.LazyFrame, figures: dict[str, pl.Expr]) -> pl.LazyFrame:
        """Reduce a table to one row for each group."""
        if not self.groups:
            return table.select(**figures)
        return table.group_by(list(self.groups)).agg(**figures)

    def _table(
        self,
        frame: AnyFrame,
        compute: Callable[[AnyFrame, Predictions], pl.LazyFrame],
        names: list[str],
    ) -> pl.LazyFrame:
        table = compute(frame, self)
        if self.groups:
            table = table.sort(list(self.groups), nulls_last=True, maintain_order=True)
        # In memory, where sums are added in the same order on every run.
        result = table.select(*self.groups, pl.exclude(self.groups)).collect(engine="in-memory")
        result.columns = names
        return result.lazy()

    def _rows(self, frame: AnyFrame, alias: str, output: pl.Expr) -> pl.LazyFrame:
        keys = {**self.groups, "actual": self.target}
        weight = pl.lit(1) if self.weight is None else labels.values(self.schema, self.weight)
        return frame.lazy().select(
            *(labels.values(self.schema, name).alias(key) for key, name in keys.items()),
            output.alias(alias),
            weight=weight.cast(pl.Float64),
        )

    def _complete(self, table: pl.DataFrame, alias: str, name: str, rows: pl.Expr) -> pl.DataFrame:
        """Drop what has no label or no output, and refuse bad weights. ``rows`` counts a line."""

        def count(condition: pl.Expr) -> int:
            return int(table.select(rows.filter(condition).sum()).item())

        for key, column in (("actual", self.target), (alias, name)):
            if table[key].has_nulls():
                self.caller.warn(
                    "null_labels" if key == "actual" else "null_predictions",
                    f"Column {column!r} is null in {counted(count(pl.col(key).is_null()))}, which "
                    "the result leaves out. Fill or drop those rows to choose for yourself.",
                )
                table = table.drop_nulls(key)
        if self.weight is not None and (bad := count(~_usable(pl.col("weight")))):
            raise ImbalanceError(
                f"weight: column {self.weight!r} is null, negative or infinite in {counted(bad)}. "
                "Give those rows a weight of 0 or more."
            )
        return table

    def _is_positive(self, actual: pl.Series) -> pl.Series:
        classes = actual.unique().sort()
        if self.prediction is None:  # Or else the cells have checked the labels.
            labels.check_classes(self.target, classes, actual.len(), self.caller.warn)
        found = classes.to_list()
        if self.positive is None and not (set(found) <= {0, 1} or set(found) <= {-1, 1}):
            raise ImbalanceError(
                f"Which label of {self.target!r} does {self.score!r} rise with? Pass it as "
                f"positive=. The labels found are {listed(found)}."
            )
        positive = 1 if self.positive is None else self.positive
        if positive in found:
            return actual == classes.slice(found.index(positive), 1)
        if self.positive is not None and found:
            raise ImbalanceError(
                f"positive is {quoted(positive)}, which no row of {self.target!r} has. "
                f"The labels found are {listed(found)}."
            )
        return actual.is_null()


def _weighed(rows: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """Total the weights of each key, in a line for each power of two.

    Streamed sums of floats differ in their last bits from run to run. Weights of one binary
    exponent are whole multiples of one unit, so they can be summed as integers, in any order.
    """
    weight, power, step = pl.col("weight"), pl.col("power"), 2**52
    exponent_bits = weight.reinterpret(dtype=pl.Int64) & (0x7FF * step)
    lines = rows.with_columns(
        power=pl.when(_usable(weight)).then(exponent_bits.clip(step).reinterpret(dtype=pl.Float64))
    )
    sums = {
        name: ((weight / power).pow(degree) * step).cast(pl.Int64).cast(pl.Int128).sum()
        for name, degree in (("count", 1), ("squares", 2))
    }
    return (
        lines.group_by(*keys, "power")
        .agg(rows=pl.len(), **sums)
        .with_columns(
            count=pl.col("count").cast(pl.Float64) / step * power,
            squares=pl.col("squares").cast(pl.Float64) / step * power * power,
            weight=power,
        )
    )


def _usable(weight: pl.Expr) -> pl.Expr:
    return (weight.is_finite() & (weight >= 0)).fill_null(False)


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def _shared_dtype(schema: pl.Schema, target: str, prediction: str) -> pl.DataType:
    actual, predicted = schema[target], schema[prediction]
    if actual == predicted:
        return actual
    if actual in labels.TEXT and predicted in labels.TEXT:
        return pl.String()
    if _is_number(actual) and _is_number(predicted):
        both = [pl.DataFrame(schema={"label": dtype}) for dtype in (actual, predicted)]
        return pl.concat(both, how="vertical_relaxed").dtypes[0]
    raise ImbalanceError(
        f"Column {target!r} is {actual} and {prediction!r} is {predicted}, so no prediction can "
        "equal its label. Cast one to the other, or pass a column of scores to metrics as score=."
    )
