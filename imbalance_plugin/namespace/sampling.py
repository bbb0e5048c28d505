from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    from imbalance_plugin.columns.bins import CutPoints
    from imbalance_plugin.table.names import Names


class SamplingMethods(Methods[Frame]):
    @forwards("split.run")
    def sample(
        self,
        target: Names,
        *,
        n: int | None = None,
        fraction: float | None = None,
        group: Names | None = None,
        key: Names | None = None,
        stable: bool = False,
        bins: int | CutPoints | Mapping[str, int | CutPoints] | None = None,
        seed: int | None = None,
    ) -> Frame:
        """Draw rows without replacement, with each class within one row of its share.

        Parameters
        ----------
        n, fraction
            The size of the sample, in rows or as a share. Pass one of them.
        target, group, key, stable, bins, seed
            As in `split`.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 900 + [1] * 100})
        >>> df.imbalance.sample("y", n=50)["y"].sum()
        5
        """
