"""Keep one-hot columns valid where a strategy takes each category from a row of its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask

_ROUNDING = 1e-6


@dataclass(frozen=True)
class FlagRules:
    """What holds for the 0/1 columns of every parent, and so must hold for a new row.

    Some sums never change, as one-hot columns add up to 1. And some pairs are never both set,
    which is all that is left of that where one level was dropped.
    """

    flags: Mask
    fixed_sums: Floats
    exclusive: NDArray[np.float32]

    @classmethod
    def of(cls, flags: Mask) -> FlagRules:
        """Learn the rules from a line of flags for each parent."""
        rows = _with_one(flags)
        together = rows.T @ rows
        sizes, directions = np.linalg.eigh(together)
        exclusive = (together[:-1, :-1] == 0).astype(np.float32)
        return cls(flags, directions[:, sizes < _ROUNDING + 1e-14 * sizes[-1]], exclusive)

    def broken(self, donors: Ints) -> Mask:
        """Mark the new rows that break a rule, given the parent that each flag is taken from."""
        made = np.take_along_axis(self.flags, donors, axis=0)
        off = np.abs(_with_one(made) @ self.fixed_sums).max(axis=1, initial=0) > _ROUNDING
        return np.asarray(off | ((made @ self.exclusive > 0) & made).any(axis=1))


def _with_one(flags: Mask) -> Floats:
    return np.column_stack([flags, np.ones(len(flags))])
