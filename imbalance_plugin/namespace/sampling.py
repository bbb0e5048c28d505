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
        """Draw a sample without replacement, with equal or given chances. Rows keep their order.

        Parameters
        ----------
        target
            The column or columns to stratify by. Each class then gets its share of the sample to
            within one row, as in `split`, and a ``chance`` is relative to the other rows of the
            same class.
        n, fraction
            The size of the sample, as a number of rows or as a share of them. Pass one of the two.
        chance
            A column or an expression of numbers that are 0 or more. A row's probability of being
            drawn is proportional to its number, but at most 1. This cannot be combined with
            ``group`` or ``stable``.
        reweight
            Whether to weigh each row by the inverse of its probability, so that weighted totals
            estimate those of the input. The weights go into the column ``sample_weight``, or
            multiply it if it exists. A ``chance`` of 0 is then refused.
        group, key, stable, bins, seed
            As in `split`, except that the seed is 0 by default if you pass ``key``.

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

        Each class reaches its total to within the size of one row. The rows of a class are repeated
        equally often, give or take one. The rows that are kept come first, in their original order,
        and the repeats follow, so shuffle the result before you train on it. If a column marks a
        split, as that of `with_split` does, only the training rows are counted and mixed.

        Parameters
        ----------
        target
            The column of class labels, or several columns whose combinations are the classes. Rows
            with a null label are kept as they are, and count toward ``n``.
        n
            The total ``size`` that the result should have. By default it is that of the input.
        size
            The column that holds each row's size, such as a count of tokens. Sizes must be 0 or
            more. By default each row has the size 1.
        shares
            The share of each class, as ``{label: share}``. With several target columns, the labels
            are tuples. Classes that you leave out divide the remaining share in proportion to their
            totals.
        temperature
            An alternative to ``shares``. Each share is then proportional to ``total ** (1 /
            temperature)``, so a temperature of 1 keeps the shares as they are. If you pass neither
            option, all classes get equal totals.
        max_repeats
            The largest number of times that a row may appear. If a class then falls short of its
            total, the other classes make up the difference.
        key
            Columns that identify each row, as in `resample`.
        reweight
            Whether to add or rescale ``sample_weight`` so that each class keeps its total weight,
            as in `resample`.
        seed
            Makes the result reproducible. By default, a random seed is drawn when you call the
            method. With ``key``, the default is 0.

        Examples
        --------
        >>> docs = pl.DataFrame({"language": ["en"] * 90 + ["sw"] * 10, "tokens": 100})
        >>> mixed = docs.imbalance.mix("language", size="tokens", n=8000, max_repeats=3)
        >>> mixed.group_by("language").sum().sort("language").rows()
        [('en', 5000), ('sw', 3000)]
        """
