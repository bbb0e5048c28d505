"""Reduce scored rows to the table behind the ROC and precision-recall curves.

This *curve* has a line for each distinct score, from the highest down. Tied scores share a line, so
they are always on the same side of a threshold. A *hit* is a row of the positive class, and a
*miss* is any other row.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.roles import number_column
from imbalance_plugin.errors import ImbalanceError, listed, quoted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.predictions import Predictions, weight_unit
from imbalance_plugin.stats.shares import BEYOND_CHANCE
from imbalance_plugin.table.ordering import stable_order
from imbalance_plugin.table.strata import Strata

_RANKED_ROWS = 5000  # This many of each class give the ROC AUC to about 0.01.
_CLEARLY_FALLING = 0.4  # A ROC AUC. Reversed, the score would be a usable one, at 0.6.
_BALANCED = 0.2  # Balancing weights are only roughly even in a part of their table.


def scored_rows(frame: AnyFrame, predictions: Predictions, **others: pl.Expr) -> pl.DataFrame:
    """Return the ``score`` and ``weight`` of each complete row, and whether it is a ``hit``."""
    name = predictions.score
    assert name is not None
    score = number_column(predictions.schema, "score", name)
    rows = predictions.rows(frame, score=score, **others).collect().rechunk()
    rows = predictions.complete(rows, "score", name, pl.repeat(1, pl.len()))
    strata = Strata.of(rows, ["actual"])
    classes, counts = strata.keys.to_series(), pl.Series(strata.counts)
    if predictions.prediction is None:  # Or else the cells have checked the labels.
        labels.check_classes(predictions.target, classes, counts, predictions.caller, "score")
    found, positive = classes.to_list(), predictions.positive
    is_flag = set(found) <= {0, 1} or set(found) <= {-1, 1}
    is_recorded = predictions.recorded_positive is not None
    if is_recorded:
        positive = predictions.recorded_positive
    elif positive is None and is_flag:
        positive = True if classes.dtype == pl.Boolean else 1
        if len(found) == 2 and _is_score_of_rare_zeros(rows, predictions):
            positive = found[0]
    elif positive is None and len(found) == 2:
        is_second = (rows["actual"] == classes.tail(1)).to_numpy()
        positive = found[rarer_class(is_second, _weights(rows, predictions))]
    rows = rows.with_columns(hit=_is_positive(rows["actual"], classes, positive, predictions))
    if predictions.positive is None:
        _refuse_falling(rows, predictions, positive, is_expected=is_flag or is_recorded)
    return rows.drop("actual")


def rarer_class(codes: Ints | Mask, weights: Floats | None) -> int:
    """Return which of the classes 0 and 1 is positive by default: the rarer one by weight.

    Weights that about balance the classes do not count. Of equal classes, it is the second.
    """
    classes = codes == 0, codes == 1
    rows = [np.count_nonzero(each) for each in classes]
    totals = rows if weights is None else [weights[each].sum() for each in classes]
    fewer = int(rows[1] <= rows[0])
    return 1 - fewer if totals[1 - fewer] < (1 - _BALANCED) * totals[fewer] else fewer


def curve(rows: pl.DataFrame, predictions: Predictions, **running: pl.Expr) -> pl.LazyFrame:
    """Return each ``score``, with totals over the rows that score at least as high.

    ``flagged`` counts those rows. ``tp`` and ``fp`` weigh the positive and the negative ones, and
    ``hits`` and ``misses`` are their steps. ``running`` adds cumulative expressions over the
    sorted rows of a group. Weights are in multiples of `weight_unit`.
    """
    score, per_group = pl.col("score"), predictions.per_group
    running |= weight_sums(1, "tp", "fp")
    return (
        sorted_rows(rows, predictions)
        .lazy()
        .select(
            *predictions.groups,
            score,
            flagged=per_group(score.cum_count()),
            **{name: per_group(values) for name, values in running.items()},
        )
        .filter(per_group(score.ne_missing(score.shift(-1))))
        .with_columns(hits=step("tp", predictions), misses=step("fp", predictions))
    )


def sorted_rows(rows: pl.DataFrame, predictions: Predictions) -> pl.DataFrame:
    """Sort each group's rows from the highest score down. Give weights in `weight_unit`."""
    falling = -rows["score"].to_numpy()
    if predictions.weight is None and set(rows.columns) == {"score", "weight", "hit"}:
        # Sorting the scores alone is five times as fast as finding the order of their rows.
        hits, is_hit = np.sort(falling[rows["hit"].to_numpy()]), np.zeros(rows.height, bool)
        falling.sort()
        among_equal_hits = np.arange(len(hits)) - hits.searchsorted(hits)
        is_hit[falling.searchsorted(hits) + among_equal_hits] = True
        scores = np.negative(falling, out=falling)
        return pl.DataFrame({"score": scores, "weight": rows["weight"], "hit": is_hit})
    ordered = rows[stable_order(falling)].with_columns(pl.col("weight") / weight_unit(rows))
    if predictions.groups:
        return ordered.sort(list(predictions.groups), descending=True, maintain_order=True)
    return ordered


def weight_sums(power: int, of_hits: str, of_misses: str) -> dict[str, pl.Expr]:
    """Return cumulative sums for `curve` of a power of each class's weights, under these names."""
    weight, hit = pl.col("weight").pow(power), pl.col("hit")
    return {of_hits: (weight * hit).cum_sum(), of_misses: (weight * ~hit).cum_sum()}


def weight_moments() -> dict[str, pl.Expr]:
    """Return the sums for `curve` that intervals need: squared weights, and the largest ones."""
    weight, hit = pl.col("weight"), pl.col("hit")
    heaviest = {"heaviest_hit": (weight * hit).max(), "heaviest_miss": (weight * ~hit).max()}
    return weight_sums(2, "tp_squares", "fp_squares") | heaviest


def step(total: str, predictions: Predictions) -> pl.Expr:
    """Return what each line of the curve adds to a total."""
    return predictions.per_group(pl.col(total) - pl.col(total).shift(fill_value=0))


def has_weight() -> pl.Expr:
    return pl.col("hits") + pl.col("misses") > 0


def _weights(rows: pl.DataFrame, predictions: Predictions) -> Floats | None:
    return None if predictions.weight is None else rows["weight"].to_numpy()


def _is_positive(
    actual: pl.Series, classes: pl.Series, positive: Any, predictions: Predictions
) -> pl.Series:
    target, found = predictions.target, classes.to_list()
    if positive is None:
        raise ImbalanceError(
            f"Which label of {target!r} does {predictions.score!r} rise with? Pass it as "
            f"positive=. The labels found are {listed(found)}."
        )
    if positive in found:
        return actual == classes.slice(found.index(positive), 1)
    if predictions.positive is not None and found:
        raise ImbalanceError(
            f"positive= is {quoted(positive)}, which no row of {target!r} has. "
            f"The labels found are {listed(found)}."
        )
    return actual.is_null()


def _refuse_falling(
    rows: pl.DataFrame, predictions: Predictions, positive: Any, *, is_expected: bool
) -> None:
    """Refuse scores that are lower in the class that we took to be positive.

    It takes clear evidence to doubt a class that ``is_expected``: a 1, a True, or the one that a
    comparison recorded. It takes none to doubt the rarer of other labels.
    """
    auc, is_clear = _direction(rows["score"].to_numpy(), rows["hit"].to_numpy())
    if is_clear or (auc < 0.5 and not is_expected):
        one = quoted(positive)
        predictions.caller.refuse(
            "falling_scores",
            f"Column {predictions.score!r} is lower where {predictions.target!r} is {one} (a ROC "
            f"AUC of {auc:.2f}), so it seems to be the score of the other class. Pass the label "
            f"that it rises with as positive=. If it is just a bad score, pass positive={one}.",
        )


def _is_score_of_rare_zeros(rows: pl.DataFrame, predictions: Predictions) -> bool:
    """Return whether 1 is the commoner label, and the scores clearly rise with the other one.

    `compare` takes the rarer class to be positive, so its models give such scores.
    """
    is_one = (rows["actual"].cast(pl.Int8) == 1).to_numpy()
    if rarer_class(is_one, _weights(rows, predictions)) == 1:
        return False
    return _direction(rows["score"].to_numpy(), is_one)[1]


def _direction(scores: Floats, is_hit: Mask) -> tuple[float, bool]:
    """Return the ROC AUC of a sample of the rows, and whether the scores clearly fall with hits."""
    kinds = scores[is_hit], scores[~is_hit]
    hits, misses = (np.sort(each[:: len(each) // _RANKED_ROWS + 1]) for each in kinds)
    if not (pairs := len(hits) * len(misses)):
        return 0.5, False
    auc = (misses.searchsorted(hits) + misses.searchsorted(hits, "right")).sum() / (2 * pairs)
    by_chance = NormalDist(0.5, math.sqrt((len(hits) + len(misses) + 1) / (12 * pairs)))
    return auc, auc < _CLEARLY_FALLING and by_chance.cdf(auc) < BEYOND_CHANCE
