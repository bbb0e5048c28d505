"""Checks of whether one column alone predicts the label, out of fold.

The model is a table: cut the column into bins, and let each bin vote for the class of which it
holds the largest part. Every class weighs the same, both in the cuts and in the score, so a rare
class counts as much as a common one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.checks.related_rows import copied_rows
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.columns.dtypes import is_category, is_measurable
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import name_code, nan_as_null, series

_FOLDS = 5
_BINS_PER_CLASS = 32
_MOST_CLASSES = 100
_MOST_ROWS = 40_000


class IdentifierLeak(Check):
    """An identifier predicts the label."""

    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"identifier_leak": 0.3}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["identifier_leak"]
        for found in predictors(subject, subject.identifiers, floor):
            name = found.column
            remedy = f"Keep it out of every model: .drop({name_code(name)})."
            values = series(subject.sample().rows, name).drop_nulls()
            if values.n_unique() <= values.len() / 2:
                remedy = (
                    f"Its values repeat, so split with group={name!r}. Then keep it out of the "
                    "features of every model."
                )
            yield Finding(
                column=name,
                message=f"Column {name!r} looks like an identifier, yet it predicts the label "
                f"with {found.summary}.",
                remedy=remedy,
                evidence=found.evidence,
                p_value=found.p_value,
            )


class TargetProxy(Check):
    """One column alone all but gives the label away."""

    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"target_proxy": 0.95}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        ids = subject.identifiers
        names = [n for n in subject.columns if is_measurable(subject.schema[n]) and n not in ids]
        for found in predictors(subject, names, subject.options.floors["target_proxy"]):
            yield Finding(
                column=found.column,
                message=f"Column {found.column!r} alone predicts the label with {found.summary}.",
                remedy="Unless its value is known before the outcome, leave it out: "
                f".drop({name_code(found.column)}).",
                evidence=found.evidence,
                p_value=found.p_value,
            )


@dataclass(frozen=True)
class Prediction:
    """The ``hits`` of one column in each class, and how often it ``named`` each class."""

    column: str
    hits: Array
    named: Array
    sizes: Array

    @property
    def accuracy(self) -> float:
        """The balanced accuracy: the mean recall of the classes."""
        return float((self.hits / self.sizes).mean())

    @property
    def chance(self) -> float:
        return 1 / len(self.sizes)

    @property
    def skill(self) -> float:
        """0 for guessing, 1 for never being wrong."""
        return (self.accuracy - self.chance) / (1 - self.chance)

    @property
    def p_value(self) -> float:
        # Each row is both tested and learned from, so a lucky pair of rows scores twice. The
        # square root takes that second count back.
        tails = stats.at_least(self.hits, self.sizes.sum(), self.sizes, self.named)
        return min(1.0, float(np.sqrt(tails.min())) * (len(tails) if len(tails) > 2 else 1))

    @property
    def summary(self) -> str:
        return (
            f"a balanced accuracy of {percent(self.accuracy)} out of fold, where guessing "
            f"gets {percent(self.chance)}"
        )

    @property
    def evidence(self) -> dict[str, Any]:
        return {
            "balanced_accuracy": self.accuracy,
            "balanced_accuracy_interval": Share(self.hits, self.sizes).interval().mean(axis=0),
            "chance": self.chance,
            "skill": self.skill,
            "rows": self.sizes.sum(),
        }


def predictors(subject: Subject, columns: Sequence[str], floor: float) -> Iterator[Prediction]:
    """Yield the columns whose skill reaches the floor, best first."""
    if not columns:
        return
    sample = subject.sample()
    places, classes, folds = _rows_in_folds(subject, subject.shared(_separate), sample.classes)
    sizes = np.bincount(classes)
    if len(sizes) < 2:
        subject.skip(f"It needs two classes with {_FOLDS} independent rows each.")
        return
    found = []
    for name in columns:
        values = series(sample.rows, name).gather(places)
        guesses = _out_of_fold(values, name in subject.identifiers, classes, folds)
        hits = np.bincount(classes[guesses == classes], minlength=len(sizes))
        found.append(Prediction(name, hits, np.bincount(guesses, minlength=len(sizes)), sizes))
    subject.tested([each.p_value if each.skill >= floor else 1 for each in found])
    yield from sorted((each for each in found if each.skill >= floor), key=lambda p: -p.skill)


def _separate(subject: Subject) -> Array:
    """Of the independent rows, keep one of each class among copies."""
    sample, copies = subject.sample(), subject.shared(copied_rows)
    places = sample.independent
    if copies is None:
        return places
    groups = sample.rows.select(copies.groups(subject.schema)).to_series().gather(places)
    pairs = pl.DataFrame({"group": groups, "class": sample.classes[places]})
    return np.compress(pairs.to_struct().is_first_distinct() | groups.is_null(), places)


def _rows_in_folds(subject: Subject, places: Array, classes: Array) -> tuple[Array, Array, Array]:
    """Pick rows of each class that has enough, number those classes, and deal out the folds."""
    classes = classes[places]
    usable = np.flatnonzero(np.bincount(classes) >= _FOLDS)[:_MOST_CLASSES]
    if len(usable) < len(subject.counts):
        subject.note(
            f"used {len(usable):,} of the {len(subject.counts):,} classes: those with {_FOLDS} "
            f"independent rows, and {_MOST_CLASSES} at most"
        )
    ranks = pl.DataFrame({"class": classes}).select(pl.int_range(pl.len()).over("class"))
    rank = ranks.to_series().to_numpy()
    most = _MOST_ROWS // max(len(usable), 1)
    if (rank >= most).any():
        subject.note(f"scored each column on a sample of at most {most:,} rows of each class")
    keep = np.isin(classes, usable) & (rank < most)
    return places[keep], np.searchsorted(usable, classes[keep]), rank[keep] % _FOLDS


def _out_of_fold(values: pl.Series, is_code: bool, classes: Array, folds: Array) -> Array:
    unordered = is_code or is_category(values.dtype)
    ranks = value_ranks(values)
    order = np.argsort(ranks, kind="stable")
    ranks, classes, folds = ranks[order], classes[order], folds[order]
    count = int(classes.max()) + 1
    bin_each_value = unordered and ranks[-1] <= len(ranks) / 2

    guesses = np.empty_like(classes)
    for fold in range(_FOLDS):
        held_out = folds == fold
        known, labels = ranks[~held_out], classes[~held_out]
        weights = 1 / np.bincount(labels)[labels]
        is_first = np.diff(known, prepend=-1) > 0
        if bin_each_value:
            bins = np.arange(is_first.sum())
        else:
            bins = ((np.cumsum(weights) - weights)[is_first] * _BINS_PER_CLASS + 1e-6).astype(int)
        cells = bins[np.cumsum(is_first) - 1] * count + labels
        votes = np.bincount(cells, weights, (bins[-1] + 1) * count).reshape(-1, count)
        seen = known[is_first]
        nearest = np.searchsorted((seen[1:] + seen[:-1]) / 2, ranks[held_out])
        guesses[order[held_out]] = votes.argmax(axis=1)[bins[nearest]]
    return guesses


def value_ranks(values: pl.Series) -> Array:
    """Number the distinct values in order, from 1. Null is 0."""
    if is_category(values.dtype):
        values = values.cast(pl.String)
    rank = nan_as_null(pl.first(), values.dtype).rank("dense").fill_null(0)
    return values.to_frame("value").select(rank).to_series().to_numpy().astype(np.int64)
