"""Summarize the table under audit as its reference's profile does, so the two can be compared."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from imbalance_plugin.frames.features import Kind
from imbalance_plugin.plugins.check import Check
from imbalance_plugin.plugins.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.run import summarize_pieces
from imbalance_plugin.profile.scan import Plan
from imbalance_plugin.profile.summary import Summary


class SummaryCheck(Check):
    """A check that reads the table only through summaries, and so also runs on Dask."""

    needs: ClassVar[tuple[str, ...]] = ("profile",)
    needs_target = False


def reference_of(subject: Subject) -> Reference:
    options = subject.options
    schema, features = options.reference_schema, options.reference_features
    return Reference(options.profile, schema, features, options.choice)


def their_summary(subject: Subject) -> Summary:
    return reference_of(subject).summary(subject.options.segments)


def our_columns(subject: Subject, kinds: Mapping[str, Kind]) -> Mapping[str, Column]:
    options = subject.options
    plan = Plan(
        kinds,
        options.target if options.target in kinds else None,
        tuple(name for name in options.segments if name in kinds),
        options.group,
    )
    return summarize_pieces(options.each_piece, plan).columns if kinds else {}


def feature_pairs(subject: Subject) -> dict[str, tuple[Column, Column]]:
    """Return our column and the reference's for each feature that both have, segments apart."""
    theirs = subject.shared(their_summary)
    kinds = reference_of(subject).plan_like(theirs).kinds
    features = {name: kind for name, kind in kinds.items() if name not in subject.options.segments}
    ours = our_columns(subject, features)
    return {name: (column, theirs.columns[name]) for name, column in ours.items()}
