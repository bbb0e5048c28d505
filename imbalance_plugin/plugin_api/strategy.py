"""The interface of a resampling strategy, which chooses the rows that the core then builds.

A strategy never sees or makes a frame. It reads a `Task` and yields edits, which name rows by
their numbers in that task. The core checks the edits and turns them into rows, so dtypes, nulls,
carried columns, provenance, ``by`` and laziness are the same for every strategy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from imbalance_plugin.errors import ImbalanceError, PluginError
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.small_classes import SmallClasses
from imbalance_plugin.plugin_api.task import Task

Effect = Literal["grow", "shrink", "clean", "free"]
Needs = Literal["counts", "grown", "batches", "all"]


@dataclass(frozen=True)
class Keep:
    """Keep these rows. Unless the strategy's effect is ``"grow"``, all other rows are dropped.

    There are two exceptions, which stay without being named: a class that already has its wanted
    size when shrinking, and a class in `Task.spared` when cleaning.

    ``weights`` says how many rows of its class each one stands for, usually the inverse of its
    inclusion probability. They must be above 0, and only their proportions within a class matter.
    Any other row counts as 1. With ``reweight=True`` they go into ``sample_weight``.
    """

    rows: ArrayLike
    weights: ArrayLike | None = None


@dataclass(frozen=True)
class Copy:
    """Add a copy of each of these rows, once for each time that it is named."""

    rows: ArrayLike


@dataclass(frozen=True)
class Blend:
    """Add interpolated rows at ``source + step * (neighbor - source)``, in the source's class.

    A negative step moves away from the neighbor, and the neighbor may be of another class.
    Categories come from the nearer parent, unless ``donors`` names the rows to take them from. That
    is a matrix with a row for each new row, and a column for each column of `Points.categories`.
    """

    source: ArrayLike
    neighbor: ArrayLike
    step: ArrayLike
    donors: ArrayLike | None = None


@dataclass(frozen=True)
class Shift:
    """Add a copy of each of these rows, moved by an offset in the units of `Points.numbers`.

    ``offsets`` is broadcast as in NumPy, so a single column moves every number alike.
    A row keeps its categories, unless ``donors`` names a row to take each from, as in `Blend`.
    """

    rows: ArrayLike
    offsets: ArrayLike
    donors: ArrayLike | None = None


Edit = Keep | Copy | Blend | Shift
"""What a strategy yields."""


class Strategy(ABC):
    """The base class of resampling strategies.

    A subclass sets ``effect`` and ``needs``, and implements `edits`.

    Attributes
    ----------
    effect
        ``"grow"`` adds rows and ``"shrink"`` removes them, until each class has its wanted size.
        ``"clean"`` only removes rows, and ``"free"`` may do anything; neither takes sizes.
    needs
        What the strategy must see, which sets the memory of a lazy query: only the class
        ``"counts"``, the features of the classes that are ``"grown"``, or those of ``"all"`` rows.
        With ``"batches"`` it sees all rows too, but only through `Task.batches` and
        `Task.points`, so that they are never in memory together.
    small_class
        The largest class, in rows, that may be passed to `edits_at_once`. With 0, none is.
    follows_key
        Whether it supports ``key=``. If so, it must make every random choice with `Task.draw`.

    Examples
    --------
    >>> class KeepFirst(imb.Strategy):
    ...     effect = "shrink"
    ...     def edits(self, task):
    ...         for code, size in task.shrinking():
    ...             yield imb.Keep(task.rows(code)[:size])
    >>> df = pl.DataFrame({"x": range(100), "y": [0] * 70 + [1] * 30})
    >>> df.imbalance.resample("y", KeepFirst()).filter(y=0)["x"].max()
    29
    """

    effect: Effect = "grow"
    needs: Needs = "all"
    small_class: int = 0
    follows_key: bool = False

    @abstractmethod
    def edits(self, task: Task) -> Iterable[Edit]:
        """Yield the edits for one frame or ``by`` group. Use only ``task.rng`` for randomness."""

    def edits_at_once(self, classes: SmallClasses) -> Iterable[Edit]:
        """Do what `edits` does, for the classes of many small groups. This only saves time.

        It is not called on a subclass that overrides `edits` without overriding this method.
        """
        raise PluginError("it sets small_class, but does not implement edits_at_once.")


class Chain:
    """Strategies that run one after another, each on the output of the one before it.

    A cleaner that follows a growing step cleans every class. Provenance columns refer to the rows
    of the frame that the chain was given.

    Parameters
    ----------
    *steps
        Names, `Strategy` objects or other chains.
    balance, counts
        As in ``resample``. They apply to each step that has no sizes of its own. By default, the
        sizes of the ``resample`` call are used.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [i**0.5 for i in range(300)], "y": [0] * 280 + [1] * 20})
    >>> both_ways = imb.Chain(imb.strategy("smote", balance=0.25), "random_under")
    >>> df.imbalance.resample("y", both_ways)["y"].unique_counts().to_list()
    [70, 70]
    """

    effect = "chain"
    needs = "all"
    balance: float | None = None  # Pickles of 0.1.0 and 0.2.0 need these two defaults.
    counts: int | Mapping[Any, int] | None = None

    def __init__(
        self,
        *steps: str | Strategy | Chain,
        balance: float | None = None,
        counts: int | Mapping[Any, int] | None = None,
    ) -> None:
        if not steps:
            raise ImbalanceError("A Chain needs at least one step.")
        self.steps, self.balance, self.counts = steps, balance, counts

    def __repr__(self) -> str:
        sizes = {"balance": self.balance, "counts": self.counts}
        given = [f"{name}={size!r}" for name, size in sizes.items() if size is not None]
        return f"Chain({', '.join([*map(repr, self.steps), *given])})"


def strategy(
    name: str,
    *,
    balance: float | None = None,
    counts: int | Mapping[Any, int] | None = None,
    **options: Any,
) -> Strategy | Chain:
    """Create the strategy of this name with its options, for a `Chain` or for later use.

    With ``balance`` or ``counts``, it has sizes of its own, as a step of a chain or a candidate of
    ``compare`` may. It is then a `Chain` of one step.

    Examples
    --------
    >>> imb.strategy("smote", k_neighbors=3)
    Smote(k_neighbors=3, categorical='nearer')
    """
    created: Strategy | Chain = registry.create("strategy", name, options)
    if balance is None and counts is None:
        return created
    return Chain(created, balance=balance, counts=counts)
