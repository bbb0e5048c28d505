"""Score the winner on the latest rows, since folds that mix all times hide drift."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy import stats

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.schema.inference import InferredSchema
from imbalance_plugin.compare.comparison import metric_name
from imbalance_plugin.compare.results import Results
from imbalance_plugin.compare.rows import Rows
from imbalance_plugin.metrics.directions import DIRECTIONS
from imbalance_plugin.table.names import series

# As many rows are tested as in a default fold. They are cut into parts to get a standard error.
_LATEST, _PARTS = 0.2, 5
_FEWEST_ROWS = 20  # Of each class on each side, so that every part has a few.
# These are judgements. A drop is reported if it costs this share of the lead over guessing, and is
# significant at this level.
_LOST_SHARE, _ALPHA = 0.25, 0.01


def order_column(table: pl.DataFrame, inferred: InferredSchema) -> str | None:
    """Return the first full column of dates, or else of rising ids, if there is one."""
    full = {name: series(table, name) for name in inferred.of_kind("carried")}
    full = {name: values for name, values in full.items() if not values.has_nulls()}
    dates = (n for n in full if inferred[n].is_time or full[n].dtype in (pl.Date, pl.Datetime))
    counters = (
        name
        for name, values in full.items()
        if values.dtype.is_integer()
        and inferred[name].identifies
        and values.n_unique() == len(values)
    )
    return next(dates, None) or next(counters, None)


def about_latest(
    order: pl.Series,
    rows: Rows,
    results: Results,
    by_fold: Floats,
    scores_of: Callable[[Ints, list[Ints]], Floats],
) -> str | None:
    """Return a note if the winner loses much of its lead over guessing on the latest rows.

    ``scores_of`` trains it on some rows, and gives its score on each of some parts of the others.
    """
    ranks = order.alias("").rank("min").to_numpy()
    is_late = ranks > (1 - _LATEST) * len(ranks)
    classes = rows.codes
    sizes = [
        np.bincount(classes[side], minlength=len(rows.classes)) for side in (is_late, ~is_late)
    ]
    if np.min(sizes) < _FEWEST_ROWS:
        return None
    late = np.flatnonzero(is_late)
    late = late[np.argsort(classes[late], kind="stable")]
    scores = scores_of(np.flatnonzero(~is_late), [late[part::_PARTS] for part in range(_PARTS)])
    sign = DIRECTIONS[results.metric].sign
    lost, lead = (sign * (by_fold.mean() - each) for each in (scores.mean(), results.by_guessing))
    error = np.sqrt(scores.var(ddof=1) / _PARTS + by_fold.var(ddof=1) / len(by_fold))
    if not lost > max(_LOST_SHARE * lead, stats.t.isf(_ALPHA, _PARTS) * error) or lead <= 0:
        return None
    return (
        f"Trained on the earlier rows by {order.name!r} and tested on the latest fifth, its "
        f"{metric_name(results.metric)} is only {scores.mean():.3f}. If it will score later rows, "
        f"expect that, and compare with time={order.name!r}"
        f"{'' if order.dtype.is_numeric() or order.dtype.is_temporal() else ' as a Date'}."
    )
