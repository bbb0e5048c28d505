"""How much less the rows of a ``group`` tell than independent rows would.

Each interval is worked out for independent rows, and its variance is then multiplied by a design
effect. That is the sandwich estimate of Liang and Zeger (1986): the rows' influences on the figure
are added within each group before they are squared. Rows that stand alone have an effect of 1.

The tables of this package call such a group a ``tie``, since their groups are those of ``by``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.metrics.share_intervals import Weights

TIE = "tie"
GROUP = "imb_group"
"""The column in which a comparison's predictions number their groups."""

# A variance from this many ties of equal weight is doubled: a few heavy ones may well be missing.
# Like the other allowances for few ties, it is set by the coverage in benchmarks/intervals.py.
_FEW_TIES = 12


def tie_effect(
    tied: pl.Expr, apart: pl.Expr, *, size: pl.Expr, ties: pl.Expr, telling: pl.Expr
) -> pl.Expr:
    """Return the design effect, given the variances with the rows ``tied`` and ``apart``.

    The rows lie in as good as so many equal ``ties`` of this ``size``, of which the ``telling``
    ones make up the variance. A lucky sample has few of those, and understates the effect. With
    none, as when no row is wrong, it is taken to be the size, as if a tie's rows were copies.
    """
    telling = telling.fill_nan(0)
    seen = (tied / apart - 1).fill_nan(0).clip(0)
    most = pl.max_horizontal(seen, size.fill_nan(1) - 1)
    unknown = 1 / (1 + (2 * telling).pow(2))
    excess = seen * (1 + 1 / telling.clip(1)) * (1 - unknown) + most * unknown
    return 1 + excess * (1 + (_FEW_TIES / ties.fill_nan(0)).pow(3).clip(0, 1))


@dataclass(frozen=True)
class TiedShare:
    """Sums over the ties, of the squares and the product of their weights on a share's sides."""

    part: pl.Expr
    rest: pl.Expr
    product: pl.Expr

    @classmethod
    def named(cls, share: str) -> TiedShare:
        return cls(*(pl.col(f"{share}_tied_{name}") for name in ("part", "rest", "product")))

    @staticmethod
    def sums(share: str, part: str, rest: str) -> dict[str, pl.Expr]:
        """Total a table with a line for each tie, into the columns that `named` reads."""
        inside, outside = pl.col(part), pl.col(rest)
        terms = {"part": inside * inside, "rest": outside * outside, "product": inside * outside}
        return {f"{share}_tied_{name}": term.sum() for name, term in terms.items()}

    def effect(self, part: Weights, rest: Weights) -> pl.Expr:
        share = part.total / (part.total + rest.total)
        up, down = (1 - share).pow(2), share.pow(2)
        sides = (part.total, self.part), (rest.total, self.rest)
        whole = self.part + self.rest + 2 * self.product
        return tie_effect(
            up * self.part + down * self.rest - 2 * share * (1 - share) * self.product,
            up * part.squares + down * rest.squares,
            size=whole / (part.squares + rest.squares),
            ties=(part.total + rest.total).pow(2) / whole,
            telling=pl.min_horizontal(
                pl.when(total > 0).then(total.pow(2) / squares).otherwise(0)
                for total, squares in sides
            ),
        )


def effects_on_mean(lines: pl.LazyFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Give each key the design ``effect`` on the mean of a ``value``.

    A line holds rows of one tie and value, with their ``total`` weight and its ``squares``.
    """
    value, total, squares = pl.col("value"), pl.col("total"), pl.col("squares")
    distance = value - ((value * total).sum() / total.sum()).over(keys)
    ties = totals_by(
        lines.with_columns(influence=distance * total, apart=distance.pow(2) * squares),
        [*keys, TIE],
        **{name: pl.sum(name) for name in ("total", "squares", "influence", "apart")},
    )
    tied, whole = pl.col("influence").pow(2), total.pow(2).sum()
    effect = tie_effect(
        tied.sum(),
        pl.sum("apart"),
        size=whole / squares.sum(),
        ties=total.sum().pow(2) / whole,
        telling=tied.sum().pow(2) / tied.pow(2).sum(),
    )
    return totals_by(ties, keys, effect=effect).collect(engine="in-memory")


def totals_by(lines: pl.LazyFrame, keys: Sequence[str], **sums: pl.Expr) -> pl.LazyFrame:
    """Total the lines of each key in a fixed order, so that no last digit changes between runs."""
    return lines.group_by(keys, maintain_order=True).agg(**sums)
