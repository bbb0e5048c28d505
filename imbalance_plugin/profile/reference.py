"""The ``reference=`` option. A frame is compared through its profile, so both take one path."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import polars as pl

from imbalance_plugin.columns.choice import FeatureChoice, Features, Kind, Kinds
from imbalance_plugin.columns.dtypes import comparable, dtype_name, is_embedding, is_measurable
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.row_weights import (
    RowWeights,
    WeightOption,
    weight_for_other,
    weight_in_force,
)
from imbalance_plugin.errors import Caller, ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.cross_tables import as_rows
from imbalance_plugin.profile.profile import Profile, summary_of
from imbalance_plugin.profile.run import ProfileRequest
from imbalance_plugin.profile.scan import SummaryPlan
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.table import FrameTable, other_frame

_DISTRIBUTION_COLUMNS = {"count", "share", "ratio"}
_TALLY_COLUMNS = {*_DISTRIBUTION_COLUMNS, "len", "proportion"}


@dataclass(frozen=True)
class Reference:
    """What a frame is compared with, as far as the two schemas tell. No row has been read.

    Attributes
    ----------
    source
        The Profile or the frame that was given.
    schema
        Its columns.
    features
        Those of its features that the call asks for. The current frame may lack some, or hold
        them in another type.
    choice
        The features of the current frame.
    weight
        The option as it applies to a frame. A profile was weighted when it was made.
    """

    source: Profile | AnyFrame
    schema: pl.Schema
    features: tuple[str, ...]
    choice: FeatureChoice
    weight: WeightOption
    caller: Caller

    @classmethod
    def checked(
        cls,
        given: object,
        choice: FeatureChoice,
        *,
        features: Features | None,
        kinds: Kinds | None,
        weight: WeightOption,
        excluded: Iterable[str | None] = (),
        with_its_target: bool = True,
    ) -> Reference:
        """Check the option. ``choice`` is what the other arguments gave for the current frame.

        ``with_its_target`` makes a profile's target a feature, if the call does not name it.
        """
        if isinstance(given, Profile):
            source: Profile | AnyFrame = given
            summary = summary_of(given)
            schema = summary.schema
            with_its_target &= summary.target in choice.candidates
            offered = [name for name in schema if name != summary.target or with_its_target]
        else:
            source = other_frame("reference", given, or_profile=True)
            schema = source.collect_schema()
            _refuse_distribution(schema, choice)
            by_default = FeatureChoice.checked(schema, target=None, features=None, kinds=None)
            offered = [
                name
                for name, dtype in schema.items()
                if name in by_default.candidates
                or (name in choice.candidates and (is_measurable(dtype) or is_embedding(dtype)))
            ]
        if not set(schema) & set(choice.schema):
            raise ImbalanceError("reference= has no column in common with this frame.")
        picked = offered if features is None else _selected(schema, features)
        unwanted = {*excluded, *(kinds or ())}  # A column in kinds= is a candidate, or carried.
        wanted = {*choice.candidates, *(name for name in picked if name not in unwanted)}
        names = tuple(name for name in offered if name in wanted and name != choice.target)
        is_frame = not isinstance(source, Profile)
        its_weight = weight_for_other("reference", schema, weight) if is_frame else None
        reference = cls(source, schema, names, choice, its_weight, Caller.find())
        if choice.target is not None:
            reference.require_comparable(choice.target)
        return reference

    @property
    def frame(self) -> AnyFrame | None:
        return None if isinstance(self.source, Profile) else self.source

    def rows(self) -> FrameTable:
        """Return the rows of a frame, or those that a table of counts stands for."""
        assert self.frame is not None
        return FrameTable(as_rows(self.frame, self.weight, self.choice.schema))

    def weighted_rows(
        self, target: str | None, caller: Caller
    ) -> tuple[FrameTable, RowWeights | None]:
        """Return those rows and their weights, which are judged by ``target`` if it is there."""
        table, its_target = self.rows(), target if target in self.schema else None
        return table, weight_in_force(table, self.weight, its_target, caller)

    def class_shares(self, target: str) -> dict[Any, float]:
        """Return the share of each label. It is empty if the reference lacks the column."""
        return self.summary().shares_of(target) if self.matches(target) else {}

    @property
    def columns(self) -> list[str]:
        """The names of all its columns. A profile has a dtype in ``schema`` only for some."""
        outlined = summary_of(self.source).outlines if isinstance(self.source, Profile) else ()
        return [*self.schema, *outlined]

    @property
    def stored_clock(self) -> Clock | None:
        """How a profile that was made with ``time`` cuts its periods."""
        history = summary_of(self.source).history if isinstance(self.source, Profile) else None
        return None if history is None else history.clock

    @cached_property
    def shared_features(self) -> tuple[str, ...]:
        """The features that both sides have, in types that can be compared."""
        return tuple(name for name in self.features if self.matches(name))

    def matches(self, name: str) -> bool:
        current, schema = self.choice.schema, self.schema
        return name in current and name in schema and comparable(current[name], schema[name])

    def require_comparable(self, name: str) -> None:
        """Refuse a column whose values must match, if the two sides hold it in unlike types."""
        if name in self.schema and not self.matches(name):
            raise ImbalanceError(
                f"Column {name!r} is {dtype_name(self.choice.schema[name])} here and "
                f"{dtype_name(self.schema[name])} in the reference, so no value would match. "
                "Cast one to the other's type."
            )

    def summary(
        self,
        segments: Sequence[str] = (),
        group: Sequence[str] = (),
        *,
        whole: bool = False,
        infers_groups: bool = False,
        time: str | None = None,
        every: str | timedelta | float | None = None,
        rows: FrameTable | None = None,
    ) -> Summary:
        """Return the reference's summary. A frame is read for this, in bounded memory.

        Unless ``whole`` is set, a frame's summary has only single columns, with no pairs and no
        history. A caller that has a table of its `rows` may pass it, to share what that has read.
        """
        choice = self.choice
        kinds = {name: kind for name, kind in choice.kinds.items() if name in self.shared_features}
        segments = tuple(name for name in segments if name in self.schema)
        if isinstance(self.source, Profile):
            kinds |= dict.fromkeys(segments, "category")
            return summary_of(self.source).with_kinds(kinds).without_unique_levels()
        target = choice.target if choice.target in self.schema else None
        its_choice = FeatureChoice(self.schema, target, self.features, {}, kinds, choice.by_default)
        grouped = tuple(group) if set(group) <= set(self.schema) else ()
        request = ProfileRequest(
            its_choice, segments, grouped, self.weight, self.caller, time, every, infers_groups
        )
        read = request.summary if whole else request.columns
        # A history counts the rows as they were delivered, so a cross-table is not expanded for it.
        table = rows or self.rows()
        if time is not None and table.frame is not self.source:
            table = FrameTable(self.source)
        return read(table).without_unique_levels()

    @property
    def stored_numbers(self) -> set[str]:
        """The columns that a profile's pairs and means treat as numbers, despite ``kinds=``."""
        columns = summary_of(self.source).columns if isinstance(self.source, Profile) else {}
        return {name for name, each in columns.items() if each.kind not in ("category", "carried")}

    def plan_like(self, summary: Summary, weights: RowWeights | None) -> SummaryPlan:
        """Plan to summarize the shared features, each as the kind that it has in the reference."""
        kinds = {name: summary.columns[name].kind for name in self.shared_features}
        compared: dict[str, Kind] = {
            name: kind for name, kind in kinds.items() if kind != "carried"
        }
        return SummaryPlan(compared, weights=weights)


def _refuse_distribution(schema: pl.Schema, choice: FeatureChoice) -> None:
    others = set(schema) - {choice.target}
    is_tally = choice.target in schema and others <= _TALLY_COLUMNS
    foreign = (others & _TALLY_COLUMNS) - set(choice.schema)
    if foreign and (is_tally or others >= _DISTRIBUTION_COLUMNS):
        raise ImbalanceError(
            "reference= looks like class counts, as from distribution(). Its rows are not "
            "a sample of the population. Pass reference=history.imbalance.profile(target), or "
            "give the shares as expected={label: share}."
        )


def _selected(schema: pl.Schema, features: Features) -> Iterable[str]:
    """Apply selectors to the reference too, or ``cs.numeric()`` would miss a column turned text."""
    for item in [features] if isinstance(features, str | pl.Expr) else features:
        with suppress(ImbalanceError):  # It names a column that the reference lacks.
            yield from FeatureChoice.checked(
                schema, target=None, features=item, kinds=None
            ).candidates
