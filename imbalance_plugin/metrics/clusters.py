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

from imbalance_plugin.stats.design_effect import cluster_effect, effective_size
from imbalance_plugin.stats.share_intervals import WeightSums

CLUSTER = "cluster"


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

    def effect(self, part: WeightSums, rest: WeightSums, likeness: float) -> pl.Expr:
        share = part.total / (part.total + rest.total)
        up, down = (1 - share).pow(2), share.pow(2)
        sides = (part.total, self.part), (rest.total, self.rest)
        whole = self.part + self.rest + 2 * self.product
        return cluster_effect(
            up * self.part + down * self.rest - 2 * share * (1 - share) * self.product,
            up * part.squares + down * rest.squares,
            size=whole / (part.squares + rest.squares),
            likeness=likeness,
            clusters=effective_size(part.total + rest.total, whole),
            informative=pl.min_horizontal(
                pl.when(total > 0).then(effective_size(total, squares)).otherwise(0)
                for total, squares in sides
            ),
        )


def effects_on_mean(lines: pl.LazyFrame, keys: Sequence[str], likeness: float) -> pl.DataFrame:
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
        likeness=likeness,
        clusters=effective_size(total.sum(), whole),
        informative=effective_size(clustered.sum(), clustered.pow(2).sum()),
    )
    return totals_by(clusters, keys, effect=effect).collect(engine="in-memory")


def totals_by(lines: pl.LazyFrame, keys: Sequence[str], **sums: pl.Expr) -> pl.LazyFrame:
    """Aggregate by key in a fixed order, so that no last digit changes between runs."""
    totals = lines.group_by(keys, maintain_order=True).agg(**sums).collect(engine="in-memory")
    return totals.rechunk().lazy()  # The chunks vary with the threads, and a later sum with them.
