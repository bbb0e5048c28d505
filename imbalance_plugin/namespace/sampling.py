"""The methods ``sample`` and ``mix`` of ``df.imbalance``. Their code is in ``sampling/``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace.base import Methods, forwards

if TYPE_CHECKING:
    import polars as pl

    from imbalance_plugin.columns.bins import CutPoints
    from imbalance_plugin.table.names import Names


class SamplingMethods(Methods[Frame]):
    @forwards("sampling.sample")
    def sample(
        self,
        target: Names | None = None,
        *,
        n: int | None = None,
        fraction: float | None = None,
        chance: str | pl.Expr | None = None,
        reweight: bool = False,
        group: Names | None = None,
        key: Names | None = None,
        stable: bool = False,
        bins: int | CutPoints | Mapping[str, int | CutPoints] | None = None,
        seed: int | None = None,
    ) -> Frame:
        """Sample rows without replacement, with equal or given chances. They keep their order.

        Parameters
        ----------
        target
            Stratifies the sample: each class is within one row of its share, as in `split`. A
            ``chance`` is then relative to the other rows of the class.
        n, fraction
            The size of the sample, in rows or as a share. Pass one of them.
        chance
            A column or an expression of numbers, 0 or more. A row's chance to be drawn is in
            proportion to it, up to 1. It cannot be used with ``group`` or ``stable``.
        reweight
            Add the column ``sample_weight``, or multiply the one that is there, with the inverse
            of each row's chance. Weighted totals then estimate those of the input, so a chance of
            0 is refused.
        group, key, stable, bins, seed
            As in `split`, but with ``key`` the seed is 0 by default.

        Examples
        --------
        >>> df = pl.DataFrame({"y": [0] * 900 + [1] * 100})
        >>> df.imbalance.sample("y", n=50)["y"].sum()
        5
        >>> drawn = df.imbalance.sample(n=190, chance=1 + 99 * pl.col("y"), reweight=True)
        >>> drawn.group_by("y", "sample_weight").len().sort("y").rows()
        [(0, 10.0, 90), (1, 1.0, 100)]
        """

    @forwards("sampling.mix")
    def mix(
        self,
        target: Names,
        *,
        n: float | None = None,
        size: str | None = None,
        shares: Mapping[Any, float] | None = None,
        temperature: float | None = None,
        max_repeats: int | None = None,
        key: Names | None = None,
        reweight: bool = False,
        seed: int | None = None,
    ) -> Frame:
        """Shrink some classes and repeat others, until each has its share of a total size.

        Each class meets its total to within the size of one row, and its rows appear equally often,
        give or take one. Rows that stay are in order, and their repeats follow, so shuffle before
        you train. If a column names parts, as that of `with_split` does, only the training rows
        are mixed and counted.

        Parameters
        ----------
        target
            The column of class labels, or several whose combinations are the classes. Rows where
            one is null stay as they are, and count toward ``n``.
        n
            The wanted total of ``size``. By default, that of the input.
        size
            A column of numbers, 0 or more, such as a count of tokens. By default each row is 1.
        shares
            ``{label: share}``, with tuples for several columns. Classes that it leaves out divide
            what remains of 1, in proportion to their totals.
        temperature
            Instead of ``shares``: each is in proportion to ``total ** (1 / temperature)``, so 1
            keeps them as they are. With neither, all classes get equal totals.
        max_repeats
            How often a row may appear. If a class falls short, the others make up the total.
        key
            Columns that identify each row, as in `resample`.
        reweight
            Add or rescale ``sample_weight``, so that each class keeps its total weight, as in
            `resample`.
        seed
            Fixes the result. By default one is drawn at this call, or it is 0 with ``key``.

        Examples
        --------
        >>> docs = pl.DataFrame({"language": ["en"] * 90 + ["sw"] * 10, "tokens": 100})
        >>> mixed = docs.imbalance.mix("language", size="tokens", n=8000, max_repeats=3)
        >>> mixed.group_by("language").sum().sort("language").rows()
        [('en', 5000), ('sw', 3000)]
        """
