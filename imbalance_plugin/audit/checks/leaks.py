"""Checks of whether one column alone predicts the label, out of fold.

The model is a lookup table, as in the One Rule classifier (OneR). The column is cut into bins, and
each bin predicts the class that has the largest share of its rows there. Every class has the same
total weight, both in the cuts and in the score, so a rare class counts as much as a common one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Ints
from imbalance_plugin.audit.checks.related_rows import copied_rows
from imbalance_plugin.columns.dtypes import is_category, is_measurable
from imbalance_plugin.options import random_stream
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import ClassSample, Subject
from imbalance_plugin.related.samples import dense_ranks
from imbalance_plugin.settings import INNER_FOLDS
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import name_code, series
from imbalance_plugin.table.ordering import stable_order
from imbalance_plugin.threads import parallel_map

# A bin that straddles the border of two classes then costs at most 3% of one class's recall.
_BINS_PER_CLASS = 32
_MAX_CLASSES = 100  # The table of votes grows with the square of the number of classes.
_MAX_ROWS = 40_000  # The standard error of an accuracy is then at most a quarter of a point.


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
    """One column alone predicts the label almost perfectly."""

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
    """How well one column predicts the label.

    For each class, ``sizes`` counts its rows, ``hits`` those that were predicted correctly, and
    ``predicted`` the rows of any class that were assigned to it. If rows are related, these count
    them all, and ``independent`` holds the result on independent rows, on which the test rests.
    ``groups`` then counts the independent rows of each class.
    """

    column: str
    hits: Array
    predicted: Array
    sizes: Array
    independent: Prediction | None = None
    groups: Array | None = None

    @property
    def accuracy(self) -> float:
        """The balanced accuracy: the mean recall of the classes."""
        return float((self.hits / self.sizes).mean())

    @property
    def chance(self) -> float:
        return 1 / len(self.sizes)

    @property
    def skill(self) -> float:
        """The balanced accuracy, rescaled so that guessing gives 0 and no mistake gives 1."""
        return (self.accuracy - self.chance) / (1 - self.chance)

    @property
    def p_value(self) -> float:
        if self.independent:
            return self.independent.p_value
        # Each row is used both to fit and to test, so a lucky pair of rows scores twice. The square
        # root corrects for that.
        tails = stats.at_least(self.hits, self.sizes.sum(), self.sizes, self.predicted)
        if len(tails) > 2:  # Many small classes can show together what none shows alone.
            rows = self.sizes.sum()
            by_chance = np.array((self.sizes * self.predicted).sum() / rows**2)
            tails = np.append(tails, stats.binomial_test(Share(self.hits.sum(), rows), by_chance))
        return min(1.0, float(np.sqrt(tails.min())) * (len(tails) if len(tails) > 2 else 1))

    @property
    def summary(self) -> str:
        return (
            f"a balanced accuracy of {percent(self.accuracy)} out of fold, where guessing "
            f"gets {percent(self.chance)}"
        )

    @property
    def evidence(self) -> dict[str, Any]:
        design_effects = 1 if self.groups is None else np.maximum(self.sizes / self.groups, 1)
        recalls = Share(self.hits, self.sizes, design_effects)
        return {
            "balanced_accuracy": self.accuracy,
            "balanced_accuracy_interval": recalls.interval().mean(axis=0),
            "chance": self.chance,
            "skill": self.skill,
            "rows": self.sizes.sum(),
        }


def predictors(subject: Subject, columns: Sequence[str], floor: float) -> Iterator[Prediction]:
    """Yield the columns whose skill reaches the floor, best first.

    A column must reach it twice: on independent rows, so that it cannot score by recognizing a
    group, and on all rows, so that the reported figure is true of the table.
    """
    if not columns:
        return
    sample, distinct = subject.sample(), subject.shared(_distinct_rows)
    usable = np.flatnonzero(np.bincount(sample.classes[distinct]) >= INNER_FOLDS)[:_MAX_CLASSES]
    if len(usable) < len(subject.counts):
        subject.note(
            f"used {len(usable):,} of the {len(subject.counts):,} classes: it tests up to "
            f"{_MAX_CLASSES} classes, and each needs at least {INNER_FOLDS} distinct rows"
        )
    independent, tested = _rows_to_test(subject, usable)
    if np.isin(sample.classes[independent], tested[1:]).sum() < INNER_FOLDS:
        subject.skip(f"It needs {INNER_FOLDS} independent rows besides those of the largest class.")
        return
    folds = _Folds.of(subject, independent, tested)
    scored = parallel_map(functools.partial(folds.score, sample, subject.identifiers), columns)
    found = [each for each in scored if each.skill >= floor]
    subject.tested([each.p_value for each in found] + [1] * (len(columns) - len(found)))
    if found and len(independent) < sample.rows.height:
        shuffled = random_stream("shuffle", subject.options.seed).permutation(sample.rows.height)
        folds = _Folds.of(subject, shuffled, usable)
        groups = np.bincount(sample.classes[independent])[usable]
        on_all = (folds.score(sample, subject.identifiers, each.column) for each in found)
        found = [
            replace(whole, independent=each, groups=groups)
            for whole, each in zip(on_all, found, strict=True)
        ]
    yield from sorted((each for each in found if each.skill >= floor), key=lambda p: -p.skill)


def _rows_to_test(subject: Subject, usable: Ints) -> tuple[Ints, Ints]:
    """Return independent rows, and those of the ``usable`` classes that can be tested on them."""
    independent = subject.shared(_independent_rows)
    groups = np.bincount(subject.sample().classes[independent], minlength=len(subject.counts))
    groups = groups[usable]
    if (groups == 1).all():
        # The groups then give the label away themselves, and may well be made by a copy of it.
        return subject.shared(_distinct_rows), usable
    # A class in two groups can be learned from one and tested on the other. That misses a noisy
    # proxy more often, so it is done only if most classes would otherwise go untested.
    has_enough = groups >= INNER_FOLDS
    return independent, usable[has_enough if 2 * has_enough.sum() > len(usable) else groups > 1]


def _distinct_rows(subject: Subject) -> Ints:
    return without_duplicates(subject, subject.sample().originals)


def _independent_rows(subject: Subject) -> Ints:
    return without_duplicates(subject, subject.sample().independent)


def without_duplicates(subject: Subject, positions: Ints) -> Ints:
    """Keep the first of each class's duplicates among these sampled rows.

    Rows that are equal by chance all stay.
    """
    sample, copies = subject.sample(), subject.shared(copied_rows)
    if copies is None:
        return positions
    groups = sample.rows.select(copies.keys(subject.schema)).to_series().gather(positions)
    pairs = pl.DataFrame({"group": groups, "class": sample.classes[positions]})
    return np.compress(pairs.to_struct().is_first_distinct() | groups.is_null(), positions)


@dataclass(frozen=True)
class _Folds:
    """The ``positions`` of some sampled rows, with the class and the fold of each."""

    positions: Ints
    classes: Ints
    folds: Ints

    @classmethod
    def of(cls, subject: Subject, shuffled: Ints, usable: Ints) -> _Folds:
        """Assign the rows of the ``usable`` classes to stratified folds, and renumber those."""
        classes = subject.sample().classes[shuffled]
        ranks = pl.DataFrame({"class": classes}).select(pl.int_range(pl.len()).over("class"))
        rank = ranks.to_series().to_numpy()
        most = _MAX_ROWS // len(usable)
        if (rank >= most).any():
            subject.note(f"scored each column on a sample of at most {most:,} rows of each class")
        keep = np.isin(classes, usable) & (rank < most)
        return cls(shuffled[keep], np.searchsorted(usable, classes[keep]), rank[keep] % INNER_FOLDS)

    def score(self, sample: ClassSample, identifiers: Sequence[str], name: str) -> Prediction:
        values = series(sample.rows, name).gather(self.positions)
        guesses = _out_of_fold(values, name in identifiers, self.classes, self.folds)
        sizes = np.bincount(self.classes)
        hits = np.bincount(self.classes[guesses == self.classes], minlength=len(sizes))
        return Prediction(name, hits, np.bincount(guesses, minlength=len(sizes)), sizes)


def _out_of_fold(values: pl.Series, is_code: bool, classes: Array, folds: Array) -> Array:
    """Predict the class of each row from a lookup table that was fitted on the other folds."""
    unordered = is_code or is_category(values.dtype)
    ranks = value_ranks(values)
    order = stable_order(ranks)
    ranks, classes, folds = ranks[order], classes[order], folds[order]
    count = int(classes.max()) + 1
    bin_each_value = unordered and ranks[-1] <= len(ranks) / 2

    guesses = np.empty_like(classes)
    for fold in range(INNER_FOLDS):
        held_out, learned = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        known, labels = ranks[learned], classes[learned]
        weights = 1 / np.bincount(labels)[labels]
        firsts = np.flatnonzero(np.diff(known, prepend=-1) > 0)
        if bin_each_value:
            bins = np.arange(len(firsts))
        else:
            bins = ((np.cumsum(weights) - weights)[firsts] * _BINS_PER_CLASS + 1e-6).astype(int)
        cells = bins.repeat(np.diff(firsts, append=len(known))) * count + labels
        votes = np.bincount(cells, weights, (bins[-1] + 1) * count).reshape(-1, count)
        # A row takes the bin of the nearest value, so two bins meet halfway between their values.
        lasts = np.flatnonzero(bins[1:] != bins[:-1])
        borders = (known[firsts[lasts]] + known[firsts[lasts + 1]]) / 2
        nearest = np.append(bins[lasts], bins[-1])[borders.searchsorted(ranks[held_out])]
        guesses[order[held_out]] = votes.argmax(axis=1)[nearest]
    return guesses


def value_ranks(values: pl.Series) -> Array:
    """Number the distinct values in order, from 1. Null is 0."""
    return dense_ranks(values) + 1
