"""Check the arguments of ``with_weights`` against the schema, without reading rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.bins import Bins, CutPoints
from imbalance_plugin.columns.choice import Features, Kinds
from imbalance_plugin.columns.labels import keys_from_text, label_column
from imbalance_plugin.columns.row_weights import WEIGHT, WeightOption, weight_column
from imbalance_plugin.columns.values import as_floats
from imbalance_plugin.errors import Caller, ImbalanceError, listed
from imbalance_plugin.options import known_shares, number
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.names import new_column
from imbalance_plugin.weights.differences import checked_reference, no_shared_features
from imbalance_plugin.weights.raking import EXACT
from imbalance_plugin.weights.schemes import Scheme, Weighting

Frames = TypeVar("Frames", bound=pl.DataFrame | pl.LazyFrame)

_ONE_CLASS = "imbalance: one class"

UNKNOWN = -1
"""The code of a null that has no share of its own in a margin."""


@dataclass(frozen=True)
class WeightRequest:
    """The options of one call. Without a limit, ``max_weight`` is infinite."""

    target: str | None
    bins: Bins | None
    weighting: Weighting
    margins: Sequence[Margin]
    reference: Reference | None
    max_weight: float
    weight: WeightOption
    name: str
    caller: Caller

    @classmethod
    def checked(
        cls,
        schema: pl.Schema,
        target: str | None,
        *,
        scheme: Scheme,
        beta: float | None,
        expected: Mapping[Any, float] | None,
        margins: Mapping[str, Mapping[Any, float]] | None,
        reference: object,
        features: Features | None,
        kinds: Kinds | None,
        max_weight: float | None,
        bins: CutPoints | None,
        weight: WeightOption,
        name: str,
    ) -> WeightRequest:
        start = weight_column(schema, weight, target)
        if name not in (WEIGHT, start) or name in (None, target):  # Weights replace earlier ones.
            name = new_column(schema, name)
        if target is None and (bins is not None or (reference is None and not margins)):
            raise ImbalanceError(
                "with_weights needs a target, to balance its classes or cut it into bins=. Without "
                "one, pass reference= or margins= to correct a biased sample."
            )
        cuts = None if bins is None else Bins.of(schema, target, bins)
        if cuts is not None:
            schema = pl.Schema({**schema, cuts.column: pl.UInt32()})
        target = None if target is None else labels.label_column(schema, target)
        known = checked_margins(schema, target, expected, margins)
        if (known or reference is not None) and scheme != "balanced":
            raise ImbalanceError(
                "expected=, margins= and reference= set the weights themselves, so "
                f"scheme={scheme!r} cannot apply. Pass one or the other."
            )
        if reference is None and (features is not None or kinds is not None):
            raise ImbalanceError("features= and kinds= say what to match, so they need reference=.")
        if max_weight is not None and reference is None and not known:
            raise ImbalanceError(
                "max_weight= limits the weights of reference=, expected= and margins=. For gentler "
                "class weights, pass scheme='effective'."
            )
        cap = math.inf if max_weight is None else number("max_weight", max_weight, least=1)
        if cap == 1:
            raise ImbalanceError("max_weight= must be above 1, since the weights have a mean of 1.")
        other = None
        if reference is not None:
            if cuts is not None and isinstance(reference, pl.DataFrame | pl.LazyFrame):
                reference = _binned(reference, cuts.column, bins)
            other = checked_reference(
                schema, reference, target, features, kinds, weight, needs_named=True
            )
            if not (other.shared_features or known or target in other.schema):
                raise no_shared_features(other)
        weighting = Weighting.checked(scheme, beta)
        return cls(target, cuts, weighting, known, other, cap, weight, name, Caller.find())

    @property
    def classes(self) -> str:
        """The column that holds the classes after `with_classes`."""
        return _ONE_CLASS if self.target is None else self.target

    def with_classes(self, frame: Frames) -> Frames:
        """Put bins in place of the target. Without a target, put all rows in one class."""
        if self.target is None:
            return frame.with_columns(pl.lit(0).alias(_ONE_CLASS))  # type: ignore[return-value]
        return frame if self.bins is None else frame.with_columns(self.bins.number())  # type: ignore[return-value]

    def reference_classes(self, summary: Summary) -> Mapping[Any, float]:
        """Count the reference's rows in each class. A profile's quantiles give those of bins."""
        assert self.reference is not None
        if self.target not in summary.columns:
            return {}
        if self.bins is None or not isinstance(self.reference.source, Profile):
            return summary.counts_of(self.target)
        if (numbers := summary.columns[self.bins.column].numbers) is None:
            return {}
        limits = self.bins.limits()
        edges = np.nan_to_num(as_floats(limits["upper"]), nan=np.inf)
        counts = np.diff(numbers.ranks(edges)[1], prepend=0)
        return {number: count for number, count in enumerate(counts.tolist()) if count > 0}


def _binned(
    reference: pl.DataFrame | pl.LazyFrame, target: str, cut_points: object
) -> pl.DataFrame | pl.LazyFrame:
    schema = reference.collect_schema()
    if target not in schema:
        return reference
    return reference.with_columns(Bins.of(schema, target, cut_points).number())


@dataclass(frozen=True)
class Margin:
    """The share that each level of a column should have, and the option that gave the shares.

    ``row`` is what a message calls a row that gets a weight.
    """

    option: str
    column: str
    shares: dict[Any, float]
    row: str = "labelled row"

    @property
    def goals(self) -> Floats:
        """The shares of the named levels, followed by the total share of all other levels."""
        remainder = 1 - sum(self.shares.values())
        return np.array([*self.shares.values(), remainder if remainder > EXACT else 0])

    def codes(self, levels: pl.Series) -> Ints:
        """Give each stratum its level's place in ``goals``, or raise if the two do not match.

        A null is a missing answer, and so `UNKNOWN`. It counts as a level only if it is given a
        share, or if no other level is left to take the remainder.
        """
        found = levels.unique(maintain_order=True).to_list()
        places = {level: place for place, level in enumerate(self.shares)}
        present = set(found)
        if absent := [key for key, share in self.shares.items() if share and key not in present]:
            raise ImbalanceError(
                f"{self.option}= gives a share to {listed(absent)}, which no {self.row} has in "
                f"{self.column!r}, and no weight can make up for missing rows. The values found "
                f"are {listed(found, most=30)}."
            )
        unnamed, remainder = [level for level in found if level not in places], self.goals[-1]
        if None in unnamed and len(found) > 1 and (len(unnamed) > 1 or not remainder):
            unnamed.remove(None)
            places[None] = UNKNOWN
        if unnamed and not remainder:
            raise ImbalanceError(
                f"{self.option}= leaves no share for {listed(unnamed)}, found in {self.column!r}. "
                "Give every value a share, or filter those rows out."
            )
        if remainder and not unnamed:
            raise ImbalanceError(
                f"The shares in {self.option} add up to {1 - remainder:g}, and {self.column!r} has "
                "no other value to take the rest. Make them add up to 1."
            )
        return np.array([places.get(level, len(self.shares)) for level in levels], np.int64)


def checked_margins(
    schema: pl.Schema, target: str | None, expected: object, margins: object
) -> list[Margin]:
    """Return the known shares of the segments, then those of the classes."""
    if not isinstance(margins, Mapping | None):
        raise ImbalanceError(f"margins= must be {{column: {{level: share}}}}; got {margins!r}.")
    if pairs := [name for name in margins or () if isinstance(name, tuple)]:
        raise ImbalanceError(
            f"Each key of margins= must be one column; got {pairs[0]!r}. Pass a table of the "
            f"combinations as reference=, with their counts or shares in {WEIGHT!r}."
        )
    wanted = [
        (f"margins[{name!r}]", label_column(schema, name, "margins"), levels)
        for name, levels in (margins or {}).items()
    ]
    if expected is not None:
        if target is None:
            raise ImbalanceError("expected= gives class shares, so name the column of the classes.")
        if target in (margins or {}):
            raise ImbalanceError(
                f"expected= and margins= both give shares for {target!r}. Keep one."
            )
        wanted.append(("expected", target, expected))
    row = "row" if target is None else "labelled row"
    return [
        Margin(option, name, keys_from_text(option, known_shares(option, given), schema[name]), row)
        for option, name, given in wanted
    ]
