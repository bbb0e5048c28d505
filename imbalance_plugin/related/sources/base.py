"""What a source of related rows is given, and what it proposes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.schema.times import TimeForm
from imbalance_plugin.related.agreement import Agreement
from imbalance_plugin.related.criterion import Criterion
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.samples import CodedSample, SampleDrawer

Confirm = Callable[[CodedSample, Ints, Agreement], Sequence[str] | None]


@dataclass(frozen=True)
class Context:
    """What all sources share."""

    schema: pl.Schema
    sampler: SampleDrawer
    time_forms: Mapping[str, TimeForm]
    order_is_evidence: bool
    criterion: Criterion


@dataclass(frozen=True, eq=False)
class Proposal:
    """A grouping, with a sample on which to test it.

    Attributes
    ----------
    groups
        The group of each sampled row, as a number from 0, or -1 if it stands alone.
    confirm
        Is called if the labels agree, with a sample, its groups and their agreement. It
        returns the evidence that the groups are no ordinary feature, or None if they may be.
    """

    grouping: Grouping
    sample: CodedSample
    groups: Ints
    confirm: Confirm


class GroupSource(ABC):
    """Proposes groupings. To add one, write a subclass in this package and list it in `SOURCES`.

    All sources are made before any proposes, so ask the sampler for rows in ``__init__``. They are
    then all drawn in one pass.
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def proposals(self) -> Iterator[Proposal]: ...


class KeySource(GroupSource):
    """A source whose groups follow from each row alone."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._asked = []
        for grouping, key, codes in self.keys():
            if (draw := context.sampler.of_groups(key, codes)) is not None:
                self._asked.append((grouping, key, codes, draw))

    @abstractmethod
    def keys(self) -> Iterator[tuple[Grouping, pl.Expr | None, Ints]]:
        """Yield each grouping, a key to sample it by, and its codes in the uniform sample."""

    @abstractmethod
    def confirm(self, grouping: Grouping) -> Confirm: ...

    def proposals(self) -> Iterator[Proposal]:
        for grouping, key, codes, draw in self._asked:
            sample = draw()
            groups = codes
            if key is not None and sample is not self.context.sampler.uniform:
                groups = sample.coded([key])[0]
            yield Proposal(grouping, sample, groups, self.confirm(grouping))
