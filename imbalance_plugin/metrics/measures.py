"""How good predictions and scores are, as queries over the cells and the curve."""

from __future__ import annotations

import sys
from statistics import NormalDist
from typing import Any

import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.columns import Names, quotient, refuse_clash
from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.metrics.predictions import Predictions

_Z = NormalDist().inv_cdf(0.975)
_MOST_CELLS = 10_000_000


def confusion(
    frame: Frame, target: str, prediction: str, *, weight: str | None, by: Names | None
) -> Frame:
    predictions: Predictions = Predictions.checked(
        frame, target, prediction=prediction, weight=weight, by=by
    )
    columns = dict.fromkeys(["actual", "predicted"], predictions.label_dtype)
    columns["count"] = _count_dtype(predictions)
    refuse_clash(predictions.groups.values(), columns)
    return predictions.answer(frame, _confusion, columns)


def class_report(
    frame: Frame, target: str, prediction: str, *, weight: str | None, by: Names | None
) -> Frame:
    predictions: Predictions = Predictions.checked(
        frame, target, prediction=prediction, weight=weight, by=by
    )
    columns = dict.fromkeys(_of_class(), pl.Float64) | {"support": _count_dtype(predictions)}
    refuse_clash([*predictions.groups.values(), target], columns)
    return predictions.answer(frame, _class_report, {target: predictions.label_dtype, **columns})


def metrics(frame: Frame, target: str, **columns: Any) -> Frame:
    predictions: Predictions = Predictions.checked(frame, target, **columns)
    names = [
        *(() if predictions.prediction is None else _of_predictions()),
        *(() if predictions.score is None else _of_scores()),
    ]
    refuse_clash(predictions.groups.values(), names)
    return predictions.answer(frame, _metrics, dict.fromkeys(names, pl.Float64))


def _count_dtype(predictions: Predictions) -> Any:
    return pl.get_index_type() if predictions.weight is None else pl.Float64


def _confusion(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    cells, groups = predictions.cells(frame), list(predictions.groups)
    classes = _classes(cells, predictions).select(*groups, "label")
    sizes = predictions.aggregate(classes, {"classes": pl.len().cast(pl.Int64)}).collect()[
        "classes"
    ]
    if (size := int((sizes * sizes).sum())) > _MOST_CELLS:
        raise ImbalanceError(
            f"The confusion matrix would have {size:,} cells, and the limit is {_MOST_CELLS:,}. "
            "Use class_report, which has one row for each class."
        )
    actual, predicted = (classes.rename({"label": side}) for side in ("actual", "predicted"))
    keys = [*groups, "actual", "predicted"]
    return (
        _joined(actual, predicted, groups)
        .join(cells, on=keys, how="left", nulls_equal=True)
        .select(*keys, pl.col("count").fill_null(0))
        .sort(keys)
    )


def _class_report(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    classes = _classes(predictions.cells(frame), predictions)
    report = classes.select(*predictions.groups, "label", **_of_class())
    return report.cast({"support": _count_dtype(predictions)})


def _metrics(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    tables = []
    if predictions.prediction is not None:
        classes = _classes(predictions.cells(frame), predictions)
        tables.append(predictions.aggregate(classes, _of_predictions()))
    if predictions.score is not None:
        tables.append(predictions.aggregate(predictions.curve(frame), _of_scores()))
    return (
        tables[0] if len(tables) == 1 else _joined(tables[0], tables[1], list(predictions.groups))
    )


def _joined(left: pl.LazyFrame, right: pl.LazyFrame, groups: list[str]) -> pl.LazyFrame:
    if not groups:
        return left.join(right, how="cross")
    return left.join(right, on=groups, how="full", coalesce=True, nulls_equal=True)


def _classes(cells: pl.LazyFrame, predictions: Predictions) -> pl.LazyFrame:
    """Total the cells for each label that occurs or is predicted."""
    count, squares = pl.col("count").cast(pl.Float64), pl.col("squares").cast(pl.Float64)
    right = pl.col("actual") == pl.col("predicted")
    groups = list(predictions.groups)
    as_actual = cells.select(
        *groups, label="actual", tp=count * right, support=count, support_squares=squares
    )
    as_predicted = cells.select(*groups, label="predicted", called=count, called_squares=squares)
    return (
        pl.concat([as_actual, as_predicted], how="diagonal")
        .group_by(*groups, "label")
        .sum()
        .sort(*groups, "label")
        .with_columns(others=predictions.per_group(pl.col("support").sum()) - pl.col("support"))
    )


def _of_class() -> dict[str, pl.Expr]:
    tp, support, called, others = map(pl.col, ("tp", "support", "called", "others"))
    precision, recall = _ratio(tp, called), _ratio(tp, support)
    return {
        "precision": precision,
        "recall": recall,
        "specificity": _ratio(others - (called - tp), others).clip(0, 1),
        "f1": _ratio(2 * tp, support + called),
        "support": support,
        **_wilson("precision", precision, called, pl.col("called_squares")),
        **_wilson("recall", recall, support, pl.col("support_squares")),
    }


def _wilson(name: str, share: pl.Expr, total: pl.Expr, squares: pl.Expr) -> dict[str, pl.Expr]:
    """Wilson's (1927) 95% interval. Weighted rows count as Kish's effective number."""
    pull = _Z**2 * squares / total.pow(2)
    reach = (pull * share * (1 - share) + pull.pow(2) / 4).sqrt()
    return {
        f"{name}_low": ((share + pull / 2 - reach) / (1 + pull)).clip(0, share),
        f"{name}_high": ((share + pull / 2 + reach) / (1 + pull)).clip(share, 1),
    }


def _of_predictions() -> dict[str, pl.Expr]:
    tp, support, called = map(pl.col, ("tp", "support", "called"))
    total, of_class = support.sum(), _of_class()
    # As in scikit-learn, an undefined value counts as 0 in an average.
    parts = {name: of_class[name].fill_null(0) for name in ("precision", "recall", "f1")}
    covariance = tp.sum() * total - (support * called).sum()
    spread = (total.pow(2) - support.pow(2).sum()) * (called.sum().pow(2) - called.pow(2).sum())
    figures = {
        "accuracy": tp.sum() / total,
        "baseline_accuracy": support.max() / total,
        "balanced_accuracy": of_class["recall"].mean(),
        **{f"macro_{name}": part.mean() for name, part in parts.items()},
        **{f"weighted_{name}": (part * support).sum() / total for name, part in parts.items()},
        "g_mean": pl.when(parts["recall"].min() > 0)
        .then(parts["recall"].log().mean().exp())
        .otherwise(0.0),
        "mcc": pl.when(spread > 0).then(covariance / spread.sqrt()).otherwise(0.0),
    }
    return {name: pl.when(total > 0).then(figure) for name, figure in figures.items()}


def _of_scores() -> dict[str, pl.Expr]:
    score, hits, misses, tp, fp = map(pl.col, ("score", "hits", "misses", "tp", "fp"))
    total = hits.sum() + misses.sum()
    is_probability = (score.min() >= 0) & (score.max() <= 1)
    squared_error = hits * (1 - score).pow(2) + misses * score.pow(2)
    least = sys.float_info.epsilon
    surprise = -hits * score.clip(least).log() - misses * (1 - score).clip(least).log()
    return {
        "average_precision": _ratio((hits * tp / (tp + fp)).sum(), hits.sum()),
        # The share of pairs in which the positive row scores higher. A tie counts as half.
        "roc_auc": _ratio((misses * (tp - hits / 2)).sum(), hits.sum() * misses.sum()),
        "brier": pl.when(is_probability).then(squared_error.sum() / total),
        "log_loss": pl.when(is_probability).then(surprise.sum() / total),
    }


def _ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole > 0).then(quotient(part, whole))
