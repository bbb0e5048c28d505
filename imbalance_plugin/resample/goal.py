"""Turn ``balance`` or ``counts`` into the size that each class must end with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from imbalance_plugin.errors import ImbalanceError, counted, listed, quoted
from imbalance_plugin.options import proportion, round_half_up, whole_number
from imbalance_plugin.plugins.strategy import Effect

Counts = int | Mapping[Any, int]


@dataclass(frozen=True)
class Goal:
    effect: Effect
    balance: Fraction = Fraction(1)
    counts: int | dict[Any, int] | None = None

    @classmethod
    def checked(cls, strategy: str, effect: Effect, balance: object, counts: object) -> Goal:
        if balance is None and counts is None:
            return cls(effect)
        if effect not in ("grow", "shrink"):
            raise ImbalanceError(
                f"The strategy {strategy!r} decides the class sizes itself, so it takes neither "
                "balance= nor counts=."
            )
        if balance is not None and counts is not None:
            raise ImbalanceError("balance= and counts= both set the class sizes. Pass only one.")
        if counts is None:
            return cls(effect, balance=proportion("balance", balance, allow_one=True))
        if not isinstance(counts, Mapping):
            return cls(effect, counts=whole_number("counts", counts))
        sizes = {
            label: whole_number(f"counts[{quoted(label)}]", size, least=0)
            for label, size in counts.items()
        }
        return cls(effect, counts=sizes)

    @property
    def named(self) -> list[Any]:
        """The labels that ``counts`` names."""
        return list(self.counts) if isinstance(self.counts, dict) else []

    def require_named_among(self, target: str, labels: Sequence[Any]) -> None:
        if absent := [label for label in self.named if label not in labels]:
            raise ImbalanceError(
                f"counts= names {listed(absent)}, which no row of {target!r} has. "
                f"The labels found are {listed(labels, most=30)}."
            )

    def sizes(
        self, labels: Sequence[Any], counts: Sequence[int], name: Callable[[int], str]
    ) -> list[int]:
        """Return the wanted size of each class. Growing never shrinks one, nor the reverse."""
        if self.effect not in ("grow", "shrink"):
            return list(counts)
        grows = self.effect == "grow"
        toward = max if grows else min
        if isinstance(self.counts, dict):
            sizes = [self.counts.get(*pair) for pair in zip(labels, counts, strict=True)]
            for code, (size, count) in enumerate(zip(sizes, counts, strict=True)):
                if toward(size, count) != size:
                    raise ImbalanceError(
                        f"counts= asks for {counted(size)} of {name(code)}, which has {count:,}, "
                        f"and this strategy only {'adds' if grows else 'removes'} rows. Leave "
                        f"the class out, or use {'undersample' if grows else 'oversample'} for it."
                    )
            return sizes
        size = self.counts or _scaled(toward(counts), *self.balance.as_integer_ratio(), grows)
        return [toward(size, count) for count in counts]


@functools.lru_cache(4096)  # Fractions are slow, and many groups have classes of one size.
def _scaled(count: int, numerator: int, denominator: int, grows: bool) -> int:
    balance = Fraction(numerator, denominator)
    return round_half_up(count * balance if grows else count / balance)
