"""Make the profile of a table: check the options, read the kinds, then summarize the rows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.errors import Caller, ImbalanceError
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import Names, grouping
from imbalance_plugin.frames.distinct import EachPiece, in_one_piece
from imbalance_plugin.frames.features import FeatureChoice, Features, Kind, Kinds, is_measurable
from imbalance_plugin.frames.kinds import read_kinds_of_pieces
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.levels import WORKING_LEVELS
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.scan import Plan, summarize
from imbalance_plugin.profile.summary import Summary


def profile(
    frame: AnyFrame,
    target: str | None,
    *,
    features: Features | None,
    kinds: Kinds | None,
    segments: Names | None,
    group: Names | None,
) -> Profile:
    request = ProfileRequest.checked(
        frame.collect_schema(),
        target,
        features=features,
        kinds=kinds,
        segments=segments,
        group=group,
    )
    return request.profile(in_one_piece(frame))


@dataclass(frozen=True)
class ProfileRequest:
    """The options of a profile, checked against the schema."""

    choice: FeatureChoice
    segments: tuple[str, ...]
    group: tuple[str, ...]

    @classmethod
    def checked(
        cls,
        schema: pl.Schema,
        target: str | None,
        *,
        features: Features | None,
        kinds: Kinds | None,
        segments: Names | None,
        group: Names | None,
    ) -> ProfileRequest:
        target = None if target is None else labels.label_column(schema, target)
        groups = grouping(schema, "group", group, target)
        choice = FeatureChoice.checked(
            schema, target=target, features=features, kinds=kinds, excluded=groups
        )
        return cls(choice, segment_columns(schema, segments, target), groups)

    def profile(self, each_piece: EachPiece) -> Profile:
        """Read the table, and refuse a target that holds no classes."""
        summary = self.summary(each_piece)
        if summary.target is not None:
            _check_classes(summary, summary.target)
        return Profile(summary)

    def summary(self, each_piece: EachPiece, spared: int = 0) -> Summary:
        """Read the table into what its profile holds.

        A summary that is never stored may keep up to ``spared`` levels of nearly unique text.
        """
        choice, target = self.choice, self.choice.target
        readings = read_kinds_of_pieces(each_piece, choice)
        kinds: dict[str, Kind] = dict.fromkeys(
            self.segments if target is None else (target, *self.segments), "category"
        )
        for name, dtype in choice.schema.items():
            if name in choice.candidates:
                kinds.setdefault(name, readings[name].kind)
            elif dtype == pl.Null and choice.by_default and name not in self.group:
                kinds.setdefault(name, "continuous")  # It may be a feature on another day.
        plan = Plan(kinds, target, self.segments, self.group)
        return summarize_pieces(each_piece, plan).without_private_levels(spared=spared).shrunk()


def summarize_pieces(each_piece: EachPiece, plan: Plan) -> Summary:
    pieces: Iterable[Summary] = each_piece(functools.partial(summarize, plan=plan))
    return functools.reduce(operator.add, pieces).with_kinds(plan.kinds)


def segment_columns(
    schema: pl.Schema, segments: Names | None, target: str | None
) -> tuple[str, ...]:
    chosen = grouping(schema, "segments", segments, target)
    for name in chosen:
        if not is_measurable(schema[name]) and schema[name] != pl.Null:
            raise ImbalanceError(
                f"segments: column {name!r} is {schema[name]}. Unpack it into plain columns."
            )
    return chosen


def _check_classes(summary: Summary, target: str) -> None:
    levels = summary.columns[target].levels
    assert levels is not None
    if levels.rest:
        raise ImbalanceError(
            f"Column {target!r} has over {WORKING_LEVELS:,} different values, so it is an id or a "
            "measurement and not a class label. Leave out the target to profile it as a feature."
        )
    labels.check_classes(target, pl.Series([*levels.counts]), int(levels.count), Caller.find().warn)
