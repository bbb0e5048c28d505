"""Design effects for intervals on rows that come in clusters, such as those of one customer.

Each interval is worked out for independent rows, and its variance is then multiplied by a design
effect. That is the sandwich estimate of Liang and Zeger (1986): the rows' influences on the figure
are added within each cluster before they are squared. Rows that stand alone have an effect of 1.

Users name the clusters in ``group=``. In this package, a *group* is one of the groups of ``by=``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.metrics.share_intervals import WeightSums
from imbalance_plugin.stats.design_effect import effective_size

CLUSTER = "cluster"
GROUP = "imb_group"
"""The column in which a comparison's predictions number their groups."""

# With this many clusters or fewer, the variance that clustering adds is doubled, because a few
# heavy clusters may well be missing. Like the other allowances for few clusters, it is set by the
# coverage in benchmarks/intervals.py.
_FEW_CLUSTERS = 12


def cluster_effect(
    clustered: pl.Expr,
    independent: pl.Expr,
    *,
    size: pl.Expr,
    clusters: pl.Expr,
    informative: pl.Expr,
) -> pl.Expr:
    """Return the design effect, from a figure's ``clustered`` and ``independent`` variances.

    ``clusters`` is the effective number of clusters, and ``size`` their mean size. ``informative``
    is the effective number of those that contribute to the variance. A lucky sample has few of
    them, and understates the effect. With none, as when no prediction is wrong, the effect is taken
    to be the size, as if the rows of a cluster were duplicates.
    """
    informative = informative.fill_nan(0)
    seen = (clustered / independent - 1).fill_nan(0).clip(0)
    most = pl.max_horizontal(seen, size.fill_nan(1) - 1)
    unknown = 1 / (1 + (2 * informative).pow(2))
    excess = seen * (1 + 1 / informative.clip(1)) * (1 - unknown) + most * unknown
    return 1 + excess * (1 + (_FEW_CLUSTERS / clusters.fill_nan(0)).pow(3).clip(0, 1))


@dataclass(frozen=True)
class ClusteredShare:
    """The sums that give the design effect on a share, ``part / (part + rest)``.

    Each cluster has some weight in the part, and some in the rest. The fields are the sums over all
    clusters of the squares of those two weights, and of their product.
    """

    part: pl.Expr
    rest: pl.Expr
    product: pl.Expr

    @classmethod
    def named(cls, share: str) -> ClusteredShare:
        return cls(*(pl.col(f"{share}_clustered_{name}") for name in ("part", "rest", "product")))

    @staticmethod
    def sums(share: str, part: str, rest: str) -> dict[str, pl.Expr]:
        """Return the aggregations over a table of clusters that make the columns for `named`."""
        inside, outside = pl.col(part), pl.col(rest)
        terms = {"part": inside * inside, "rest": outside * outside, "product": inside * outside}
        return {f"{share}_clustered_{name}": term.sum() for name, term in terms.items()}

    def effect(self, part: WeightSums, rest: WeightSums) -> pl.Expr:
        share = part.total / (part.total + rest.total)
        up, down = (1 - share).pow(2), share.pow(2)
        sides = (part.total, self.part), (rest.total, self.rest)
        whole = self.part + self.rest + 2 * self.product
        return cluster_effect(
            up * self.part + down * self.rest - 2 * share * (1 - share) * self.product,
            up * part.squares + down * rest.squares,
            size=whole / (part.squares + rest.squares),
            clusters=effective_size(part.total + rest.total, whole),
            informative=pl.min_horizontal(
                pl.when(total > 0).then(effective_size(total, squares)).otherwise(0)
                for total, squares in sides
            ),
        )


def effects_on_mean(lines: pl.LazyFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return the design ``effect`` on the mean of a ``value``, for each key.

    Each line of the table stands for the rows of one cluster that have one value. It has their
    ``total`` weight, and the sum of the ``squares`` of their weights.
    """
    value, total, squares = pl.col("value"), pl.col("total"), pl.col("squares")
    distance = value - ((value * total).sum() / total.sum()).over(keys)
    clusters = totals_by(
        lines.with_columns(influence=distance * total, independent=distance.pow(2) * squares),
        [*keys, CLUSTER],
        **{name: pl.sum(name) for name in ("total", "squares", "influence", "independent")},
    )
    clustered, whole = pl.col("influence").pow(2), total.pow(2).sum()
    effect = cluster_effect(
        clustered.sum(),
        pl.sum("independent"),
        size=whole / squares.sum(),
        clusters=effective_size(total.sum(), whole),
        informative=effective_size(clustered.sum(), clustered.pow(2).sum()),
    )
    return totals_by(clusters, keys, effect=effect).collect(engine="in-memory")


def totals_by(lines: pl.LazyFrame, keys: Sequence[str], **sums: pl.Expr) -> pl.LazyFrame:
    """Aggregate by key in a fixed order, so that no last digit changes between runs."""
    return lines.group_by(keys, maintain_order=True).agg(**sums)
