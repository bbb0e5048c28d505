"""Find a class whose values fall between the levels of a scale, as interpolation leaves them.

A count or a rating is a whole number in every real row. Most oversamplers do not round, so their
rows have fractions there. This shows even where the rows lie on no line segment, as when Weka's
SMOTE takes a separate step in each column.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.schema.accumulators import MOST_VALUES
from imbalance_plugin.settings import FEW_ROWS

# A judgement: an imputed mean, or the mean of a few raters, gives fewer distinct fractions.
_FEWEST_FRACTIONS = 20
_FEWEST_COLUMNS = 2  # A judgement: one column may have been recorded more finely for one class.
# Real rows stay on the levels, and so does a new row whose parents agree. A class that was measured
# more finely has a whole number only by chance, which is one value in ten with a single decimal.
_LEAST_ON_LEVELS = 0.2


def whole_scales(real: Floats) -> dict[int, Floats]:
    """Return the levels of each column that holds only a few whole numbers, by its position."""
    is_known = ~np.isnan(real)
    is_whole = (is_known.sum(axis=0) >= FEW_ROWS) & ~(np.floor(real) < real).any(axis=0)
    levels = {at: np.unique(real[is_known[:, at], at]) for at in np.flatnonzero(is_whole).tolist()}
    return {at: each for at, each in levels.items() if 1 < len(each) <= MOST_VALUES}


def share_between_levels(rows: Floats, scales: dict[int, Floats]) -> float:
    """Return the share of the rows that leave the levels of these scales, or 0 if too few do."""
    marks = [_between_levels(rows[:, at], levels) for at, levels in scales.items()]
    columns = sum(each.any() for each in marks)
    return float(np.any(marks, axis=0).mean()) if columns >= _FEWEST_COLUMNS else 0.0


def _between_levels(values: Floats, levels: Floats) -> Mask:
    """Mark the fractions within the scale, if interpolation is what best explains them."""
    is_fraction = np.floor(values) < values
    is_inside = is_fraction & (values > levels[0]) & (values < levels[-1])
    are_many = len(np.unique(values[is_inside])) >= _FEWEST_FRACTIONS
    fit_the_scale = 2 * is_inside.sum() > is_fraction.sum()
    have_parents = np.isin(values, levels).mean() >= _LEAST_ON_LEVELS
    return np.asarray(is_inside & (are_many and fit_the_scale and have_parents))
