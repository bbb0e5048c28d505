"""Read ``score=`` when it gives a score for each class: as a dict of columns, or as an Array."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT, is_number
from imbalance_plugin.columns.labels import keys_from_text
from imbalance_plugin.columns.roles import number_column
from imbalance_plugin.errors import ImbalanceError, counted, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import column, existing, known_values

Score = str | Mapping[Any, str]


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
    """

    names: tuple[str, ...]
    labels: tuple[Any, ...] | None
    size: int
    found: pl.Series | None = None
    places: tuple[int, ...] = ()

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
            return [number_column(schema, "score", name) for name in self.names]
        dtype = schema[existing(schema, "score", self.names[0])]
        if not (isinstance(dtype, pl.Array) and is_number(dtype.inner) and dtype.size == self.size):  # type: ignore[arg-type]
            raise ImbalanceError(
                f"score: column {self.names[0]!r} is {dtype}, and must be an Array of "
                f"{self.size} numbers."
            )
        scores = column(self.names[0]).arr
        return [scores.get(place).cast(pl.Float64).fill_nan(None) for place in range(self.size)]

    def matched(self, frame: AnyFrame, target: str) -> ClassScores:
        """Find the score of each label that occurs, or raise if one has none."""
        labels = known_values(frame.collect_schema(), target).alias("label")
        found = frame.lazy().select(labels.drop_nulls().unique()).collect().to_series()
        # Text sorts as scikit-learn sorts its classes, whatever order an Enum declares.
        found = found.gather((found.cast(pl.String) if found.dtype in TEXT else found).arg_sort())
        if self.labels is None:
            if len(found) not in (0, self.size):
                raise ImbalanceError(
                    f"Column {self.names[0]!r} has {counted(self.size, 'score')} in a row, and "
                    f"{target!r} has {counted(len(found), 'label')}: {listed(found)}. So it is "
                    "unknown which score is whose. Pass score= as a dict from each label to its "
                    "column."
                )
            return replace(self, found=found, places=tuple(range(len(found))))
        if lacking := [label for label in found if label not in self.labels]:
            raise ImbalanceError(
                f"score= has no column for the label {listed(lacking)} of {target!r}. Its keys "
                f"are {listed(self.labels)}."
            )
        return replace(self, found=found, places=tuple(map(self.labels.index, found)))

    def place(self, labels: pl.Expr) -> pl.Expr:
        """Return which score belongs to each of these labels."""
        places = pl.Series(self.places, dtype=pl.Int64)
        return labels.replace_strict(self.found, places, default=None)

    def of_own_class(self, schema: pl.Schema, target: str) -> pl.Expr:
        """Select the score that each row has for its true class."""
        return pl.concat_list(self.each(schema)).list.get(self.place(known_values(schema, target)))
