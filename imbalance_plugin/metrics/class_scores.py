"""Read ``score=`` when it gives a score for each class: as a dict of columns, or as an Array."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT, is_number
from imbalance_plugin.columns.labels import keys_from_text
from imbalance_plugin.columns.roles import number_column
from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed, quoted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.score_order import misplaced_label
from imbalance_plugin.table.names import array_items, existing, known_values

Score = str | Mapping[Any, str]

# Probabilities that were rounded to two digits still add up to 1 within this much for each class.
ROUNDING = 0.005
# A judgement: classes that are too rare to have been in training hold at most this share of rows.
_MOST_UNSEEN = 0.05
_USE_A_DICT = (
    "Pass score= as a dict from each of the model's labels to a column with its score, which "
    "leaves no doubt."
)


@dataclass(frozen=True, eq=False)
class ClassScores:
    """The columns that hold a score for each class.

    Attributes
    ----------
    names, labels
        The columns of a dict and their labels, or else one Array column and None.
    size
        The number of classes.
    found, places
        Once `matched`: the labels that occur in a frame, and which score each of them has.
    unseen
        Once `matched`: the number of those labels that the model does not know. Each has a score
        of 0, after the model's own.
    """

    names: tuple[str, ...]
    labels: tuple[Any, ...] | None
    size: int
    found: pl.Series | None = None
    places: tuple[int, ...] = ()
    unseen: int = 0

    @classmethod
    def checked(cls, schema: pl.Schema, target: str, score: Score | None) -> ClassScores | None:
        """Return None if ``score`` is one column of numbers, or is not given."""
        if isinstance(score, Mapping):
            columns = keys_from_text("score", score, schema[target])
            scores = cls(tuple(columns.values()), tuple(columns), len(columns))
        elif isinstance(score, str) and isinstance(dtype := schema.get(score), pl.Array):
            scores = cls((score,), None, dtype.size)
        else:
            return None
        if scores.size < 2:
            raise ImbalanceError(
                "score= must give a score for each of two or more classes. For one class, pass "
                "its column as score=, and its label as positive=."
            )
        scores.each(schema)
        return scores

    @property
    def called(self) -> str:
        """The name of the scores in a message."""
        return ", ".join(self.names)

    def each(self, schema: pl.Schema) -> list[pl.Expr]:
        """Select the score of each class, with null for NaN. Raise if a frame lacks one."""
        if self.labels is not None:
            zeros = [pl.repeat(0.0, pl.len(), dtype=pl.Float64)] * self.unseen
            return [*(number_column(schema, "score", name) for name in self.names), *zeros]
        dtype = schema[existing(schema, "score", self.names[0])]
        if not (isinstance(dtype, pl.Array) and is_number(dtype.inner) and dtype.size == self.size):  # type: ignore[arg-type]
            raise ImbalanceError(
                f"score: column {self.names[0]!r} is {dtype}, and must be an Array of "
                f"{self.size} numbers."
            )
        scores = array_items(self.names[0], self.size)
        return [each.cast(pl.Float64).fill_nan(None) for each in scores]

    def matched(self, frame: AnyFrame, target: str, caller: Caller) -> ClassScores:
        """Find the score of each label that occurs, and refuse if that is in doubt."""
        labels = known_values(frame.collect_schema(), target).alias("label")
        found = frame.lazy().select(labels.drop_nulls().unique()).collect().to_series()
        # Text sorts as scikit-learn sorts its classes, whatever order an Enum declares.
        found = found.gather((found.cast(pl.String) if found.dtype in TEXT else found).arg_sort())
        if self.labels is None:
            if len(found) not in (0, self.size):
                raise ImbalanceError(
                    f"Column {self.names[0]!r} has {counted(self.size, 'score')} in a row, and "
                    f"{target!r} has {counted(len(found), 'label')}: {listed(found)}. So it is "
                    f"unknown which score is whose. {_USE_A_DICT}"
                )
            matched = replace(self, found=found, places=tuple(range(len(found))))
            if len(found):
                matched._refuse_other_order(frame, target, caller)
            return matched
        if unseen := [label for label in found if label not in self.labels]:
            self._report_unseen(frame, target, found, caller)
        places = tuple(map([*self.labels, *unseen].index, found))
        return replace(self, found=found, places=places, unseen=len(unseen))

    def _refuse_other_order(self, frame: AnyFrame, target: str, caller: Caller) -> None:
        assert self.found is not None
        schema = frame.collect_schema()
        place = self.place(known_values(schema, target))
        if pair := misplaced_label(frame.lazy(), place, self.each(schema)):
            label, other = (quoted(self.found[at]) for at in pair)
            caller.refuse(
                "unmatched_scores",
                f"The scores in {self.names[0]!r} do not seem to be in the order of the sorted "
                f"labels of {target!r}. For example, the score in the place of {other} fits "
                f"{label} far better. The model may know other classes than these rows have. "
                f"{_USE_A_DICT}",
            )

    def _report_unseen(
        self, frame: AnyFrame, target: str, found: pl.Series, caller: Caller
    ) -> None:
        """Warn of rare labels that the model never saw. Refuse if a column may be missing."""
        assert self.labels is not None
        schema, unseen = frame.collect_schema(), found.filter([x not in self.labels for x in found])
        labels = known_values(schema, target)
        total = pl.sum_horizontal(self.each(schema), ignore_nulls=False)
        query = frame.lazy().select(
            rows=labels.is_in(unseen.implode()).sum(),
            labelled=labels.count(),
            add_up=((total - 1).abs() <= ROUNDING * self.size).all(),
        )
        rows, labelled, add_up = query.collect().row(0)
        message = (
            f"score= has no column for the label {listed(unseen)} of {target!r}, which is in "
            f"{counted(rows)}. Its keys are {listed(self.labels)}. Such a label counts as a class "
            "that the model never saw, with a score of 0 in every row. If the model knows it, add "
            "its column. If you merged it into another class for training, do that here too."
        )
        if add_up and rows <= _MOST_UNSEEN * labelled:
            caller.warn("unmatched_scores", message)
        else:
            caller.refuse("unmatched_scores", message)

    def place(self, labels: pl.Expr) -> pl.Expr:
        """Return which score belongs to each of these labels."""
        places = pl.Series(self.places, dtype=pl.Int64)
        return labels.replace_strict(self.found, places, default=None)

    def of_own_class(self, schema: pl.Schema, target: str) -> pl.Expr:
        """Select the score that each row has for its true class."""
        return pl.concat_list(self.each(schema)).list.get(self.place(known_values(schema, target)))
