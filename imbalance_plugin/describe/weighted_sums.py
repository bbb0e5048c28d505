"""The sums of weights that go beside a table of class counts, and the shares that they give.

Counts are always shown too, so weights that balance the classes mislead nobody here. Unlike in a
score, they are used like any others.
"""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from imbalance_plugin.columns.row_weights import is_amount, refuse_bad_weights
from imbalance_plugin.stats.share_intervals import WeightSums, share_interval
from imbalance_plugin.table.exact_sums import STREAMED_DIGITS
from imbalance_plugin.table.names import quotient

SHARES = ("weighted_share", "weighted_share_low", "weighted_share_high")


def sums(weight: pl.Expr, is_counted: pl.Expr) -> dict[str, pl.Expr]:
    """Return the aggregations for one label: its ``total`` weight, and the sum of their squares.

    A row may have several labels, and ``is_counted`` under one of them. A row without a label is
    counted under none, and needs no weight. So ``whole`` adds up to the labelled rows' weight.
    """
    valid = pl.when(is_amount(weight)).then(weight).otherwise(0.0)
    return {
        "total": valid.sum(),
        "total_squares": valid.pow(2).sum(),
        "whole": (valid * is_counted).sum(),
        "whole_squares": (valid.pow(2) * is_counted).sum(),
        "invalid": (is_counted & ~is_amount(weight)).sum(),
    }


def checked(counts: pl.DataFrame, name: str) -> pl.DataFrame:
    """Refuse invalid weights, and round the sums so that each run gives the same."""
    refuse_bad_weights(name, int(counts["invalid"].sum()))
    totals = pl.col("total", "total_squares", "whole", "whole_squares")
    return counts.drop("invalid").with_columns(totals.round_sig_figs(STREAMED_DIGITS))


def with_shares(counts: pl.LazyFrame, per_group: Callable[[pl.Expr], pl.Expr]) -> pl.LazyFrame:
    """Add each label's ``weighted_share`` of its group, and the two ends of its interval."""
    part, whole, rest = (WeightSums.named(name) for name in ("total", "whole", "rest"))

    def unseen(side: WeightSums) -> pl.Expr:
        return pl.when(side.total > 0).then(side.effective_weight).otherwise(whole.effective_weight)

    interval = share_interval(
        "weighted_share",
        part,
        rest,
        unseen_part=pl.col("unseen_part"),
        unseen_rest=pl.col("unseen_rest"),
        effect=pl.lit(1.0),
    )
    # In stages, since the interval repeats its inputs hundreds of times.
    return (
        counts.with_columns(per_group(pl.sum("whole")), per_group(pl.sum("whole_squares")))
        .with_columns(
            rest=(whole.total - part.total).clip(0),
            rest_squares=(whole.squares - part.squares).clip(0),
        )
        .with_columns(unseen_part=unseen(part), unseen_rest=unseen(rest))
        .with_columns(weighted_share=quotient(part.total, whole.total).fill_nan(None), **interval)
    )


def ratio() -> pl.Expr:
    """Return the aggregation that gives the heaviest class's weight over the lightest's."""
    totals = pl.col("total").filter(pl.col("label").is_not_null())
    return pl.when(totals.len() > 1).then((totals.max() / totals.min()).fill_nan(None))
