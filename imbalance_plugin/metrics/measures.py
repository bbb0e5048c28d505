"""The metrics of predictions and of scores.

Those of predictions are queries over the *cells* of the confusion matrix, which count each pair of
a label and a prediction. Those of scores are in `ranking`.
"""

from __future__ import annotations

from typing import Any

import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.columns.row_weights import WeightOption
from imbalance_plugin.errors import ImbalanceError, counted, listed
from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.metrics.clusters import CLUSTER, ClusteredShare, totals_by
from imbalance_plugin.metrics.curve import scored_rows
from imbalance_plugin.metrics.one_vs_rest import against_the_rest, class_rows, combined
from imbalance_plugin.metrics.predictions import Predictions, joined, ratio, weight_unit
from imbalance_plugin.metrics.ranking import RankedScores, probability_metrics, ranking_metrics
from imbalance_plugin.metrics.score_intervals import (
    WITH_INTERVALS,
    row_influences,
    with_intervals,
)
from imbalance_plugin.options import one_of
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.stats.share_intervals import WeightSums, share_interval
from imbalance_plugin.stats.shares import BEYOND_CHANCE, at_least
from imbalance_plugin.table.exact_sums import exact_sums, subtotal, subtotal_of_squares
from imbalance_plugin.table.names import Names, aggregated, known_values, refuse_clash

_MOST_CELLS = 10_000_000  # A confusion matrix of this size takes some hundred MB.
_FEW_UNKNOWN_ROWS = 5  # A judgement: fewer unknown predictions may be slips, and no second coding.


def confusion(
    frame: Frame, target: str, prediction: str, *, weight: WeightOption, by: Names | None
) -> Frame:
    predictions: Predictions = Predictions.checked(
        frame, target, prediction=prediction, weight=weight, by=by
    )
    columns = dict.fromkeys(["actual", "predicted"], predictions.label_dtype)
    columns["count"] = predictions.count_dtype
    refuse_clash(predictions.groups.values(), columns)
    return predictions.answer(frame, _confusion, columns)


def class_report(frame: Frame, target: str, prediction: str, **options: Any) -> Frame:
    predictions: Predictions = Predictions.checked(frame, target, prediction=prediction, **options)
    columns: dict[str, Any] = dict.fromkeys([*_class_metrics(), *_class_intervals()], pl.Float64)
    columns["support"] = predictions.count_dtype
    refuse_clash([*predictions.groups.values(), target], columns)
    return predictions.answer(frame, _class_report, {target: predictions.label_dtype, **columns})


def metrics(frame: Frame, target: str, *, intervals: bool, **columns: Any) -> Frame:
    one_of("intervals", intervals, [False, True])
    predictions: Predictions = Predictions.checked(
        frame, target, intervals=intervals, takes_class_scores=True, **columns
    )
    names = []
    for name in (
        *(() if predictions.prediction is None else _prediction_metrics()),
        *(() if columns.get("score") is None else ranking_metrics() | probability_metrics()),
    ):
        has_interval = intervals and name in ("balanced_accuracy", *WITH_INTERVALS)
        names += [name, f"{name}_low", f"{name}_high"] if has_interval else [name]
    refuse_clash(predictions.groups.values(), names)
    return predictions.answer(frame, _metrics, dict.fromkeys(names, pl.Float64), names, intervals)


def _confusion(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    counts, groups = cells(frame, predictions.ready(frame)), list(predictions.groups)
    classes = _classes(counts, predictions).select(*groups, "label")
    sizes = aggregated(classes, groups, {"classes": pl.len().cast(pl.Int64)}).collect()["classes"]
    if (size := int((sizes * sizes).sum())) > _MOST_CELLS:
        raise ImbalanceError(
            f"The confusion matrix would have {size:,} cells, and the limit is {_MOST_CELLS:,}. "
            "Use class_report, which has one row for each class."
        )
    actual, predicted = (classes.rename({"label": side}) for side in ("actual", "predicted"))
    keys = [*groups, "actual", "predicted"]
    return (
        joined(actual, predicted, groups)
        .join(counts, on=keys, how="left", nulls_equal=True)
        .select(*keys, pl.col("count").fill_null(0))
        .sort(keys)
    )


def _class_report(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    predictions = predictions.ready(frame)
    classes = _with_effects(_classes(cells(frame, predictions), predictions), frame, predictions)
    return classes.select(*predictions.groups, "label", **_class_metrics(), **_class_intervals())


def _metrics(
    frame: AnyFrame, predictions: Predictions, names: list[str], intervals: bool
) -> pl.LazyFrame:
    predictions, tables = predictions.ready(frame), []
    if predictions.prediction is not None:
        tables.append(_measure_predictions(frame, predictions, intervals))
    if predictions.score is not None:
        tables.append(_measure_scores(frame, predictions, intervals))
    elif predictions.class_scores:
        tables.append(_measure_class_scores(frame, predictions, intervals))
    groups = list(predictions.groups)
    table = tables[0] if len(tables) == 1 else joined(tables[0], tables[1], groups)
    return table.select(*groups, *names)


def _measure_predictions(
    frame: AnyFrame, predictions: Predictions, intervals: bool
) -> pl.LazyFrame:
    classes, figures = _classes(cells(frame, predictions), predictions), _prediction_metrics()
    if intervals:
        classes = _with_effects(classes, frame, predictions)
        classes = classes.with_columns(recall=_class_metrics()["recall"], **_class_intervals())
        # The half-widths add in quadrature, times a factor for the covariance of the recalls.
        recall, covariance_factor = pl.col("recall"), pl.col("covariance_factor").first()
        for end, sign in (("low", -1), ("high", 1)):
            squares = (pl.col(f"recall_{end}") - recall).pow(2).sum()
            half_width = (squares * covariance_factor).sqrt() / recall.count()
            figures[f"balanced_accuracy_{end}"] = (recall.mean() + sign * half_width).clip(0, 1)
    return aggregated(classes, predictions.groups, figures)


def _measure_scores(frame: AnyFrame, predictions: Predictions, intervals: bool) -> pl.LazyFrame:
    rows, groups = scored_rows(frame, predictions), list(predictions.groups)
    ranking = RankedScores.of(rows, predictions, intervals=intervals)
    table = with_intervals(ranking, predictions) if intervals else ranking.measured()
    if not groups or predictions.weight is None:
        return table
    # A ranking leaves out the rows without weight. A group of only such rows still gets its line.
    weightless = rows.lazy().filter(pl.col("weight") == 0).select(groups).unique()
    return joined(table, weightless, groups)


def _measure_class_scores(
    frame: AnyFrame, predictions: Predictions, intervals: bool
) -> pl.LazyFrame:
    all_rows, by_class, influences = class_rows(frame, predictions), [], []
    for rows in against_the_rest(all_rows):
        numbered = rows.with_row_index("position") if intervals else rows
        ranking = RankedScores.of(numbered, predictions, intervals=intervals)
        by_class.append(with_intervals(ranking, predictions) if intervals else ranking.measured())
        if intervals:
            influences.append(row_influences(ranking))
    return combined(all_rows, by_class, influences, predictions)


def _classes(counts: pl.LazyFrame, predictions: Predictions) -> pl.LazyFrame:
    """Total the cells for each label that occurs or is predicted."""
    groups, right = list(predictions.groups), pl.col("actual") == pl.col("predicted")
    total, squares = pl.col("total"), pl.col("squares")
    support, heaviest = pl.col("support"), pl.col("heaviest")

    def totals(name: str, among: pl.Expr) -> dict[str, pl.Expr]:
        return {name: total * among, f"{name}_squares": squares * among}

    of_actual = {"support": total, **totals("tp", right), **totals("fn", ~right)}
    as_actual = counts.select(*groups, "count", heaviest, label="actual", **of_actual)
    as_predicted = counts.select(
        *groups, label="predicted", predicted_total=total, **totals("fp", ~right)
    )
    return (
        pl.concat([as_actual, as_predicted], how="diagonal")
        .group_by(*groups, "label")
        .agg(pl.exclude(*groups, "label", "heaviest").sum(), heaviest.max().fill_null(0))
        .sort(*groups, "label")
        .with_columns(
            others=predictions.per_group(support.sum()) - support,
            heaviest_other=predictions.per_group(_most_of_others(heaviest)),
        )
    )


def _with_effects(classes: pl.LazyFrame, frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    """Add the design effects of clustered rows on each class's precision and recall.

    ``covariance_factor`` is the variance of the sum of the recalls, over the sum of their
    variances.
    """
    if predictions.cluster is None:
        return classes.with_columns(precision_effect=1.0, recall_effect=1.0, covariance_factor=1.0)
    groups, keys = list(predictions.groups), [*predictions.groups, "label"]
    clusters = _clustered_cells(frame, predictions)
    sums = ClusteredShare.sums("precision", "tp", "fp") | ClusteredShare.sums("recall", "tp", "fn")
    tp, fp, fn = map(WeightSums.named, ("tp", "fp", "fn"))
    classes = classes.join(
        totals_by(clusters, keys, **sums),
        on=keys,
        how="left",
        nulls_equal=True,
        maintain_order="left",
    ).with_columns(
        precision_effect=ClusteredShare.named("precision").effect(tp, fp, predictions.likeness),
        recall_effect=ClusteredShare.named("recall").effect(tp, fn, predictions.likeness),
    )
    found, missed = (each.total.sum().over(keys) for each in (tp, fn))
    influence = ratio(tp.total * missed - fn.total * found, (found + missed).pow(2))
    of_clusters = totals_by(
        clusters.with_columns(influence=influence),
        [*groups, CLUSTER],
        joint=pl.sum("influence").pow(2),
        independent=pl.col("influence").pow(2).sum(),
    )
    independent = pl.sum("independent")
    # With few informative clusters, errors may cancel out by luck, so shrink the factor toward 1.
    informative = effective_size(independent, pl.col("independent").pow(2).sum())
    covariance_factor = (
        1 + (pl.sum("joint") / independent - 1) * informative / (informative + 2)
    ).fill_nan(1)
    return joined(
        classes, aggregated(of_clusters, groups, {"covariance_factor": covariance_factor}), groups
    ).sort(keys)


def _clustered_cells(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    """Return the ``tp``, ``fp`` and ``fn`` of each label in each cluster, weighed like `cells`."""
    assert predictions.prediction is not None
    keys, sides = [*predictions.groups, CLUSTER], ["actual", "predicted"]
    predicted = known_values(predictions.schema, predictions.prediction)
    rows = predictions.rows(frame, predicted=predicted).drop_nulls(sides)
    table = exact_sums(rows, [*keys, *sides]).collect().with_columns(weight="power")
    table = table.cast(dict.fromkeys(sides, predictions.label_dtype)).sort(*keys, *sides, "power")
    total, right = subtotal() / weight_unit(table), pl.col("actual") == pl.col("predicted")
    as_actual = table.select(*keys, label="actual", tp=total * right, fn=total * ~right)
    as_predicted = table.select(*keys, label="predicted", fp=total * ~right)
    lines = pl.concat([as_actual, as_predicted], how="diagonal").lazy()
    sums = {name: pl.sum(name) for name in ("tp", "fp", "fn")}
    return totals_by(lines, [*keys, "label"], **sums)


def _most_of_others(values: pl.Expr) -> pl.Expr:
    """Return, for each value, the largest of the other values."""
    return pl.when(values < values.max()).then(values.max()).otherwise(values.top_k(2).min())


def _class_metrics() -> dict[str, pl.Expr]:
    tp, support, predicted_total, others = map(
        pl.col, ("tp", "support", "predicted_total", "others")
    )
    return {
        "precision": ratio(tp, predicted_total),
        "recall": ratio(tp, support),
        "specificity": ratio(others - (predicted_total - tp), others).clip(0, 1),
        "f1": ratio(2 * tp, support + predicted_total),
        "support": pl.col("count"),
    }


def _class_intervals() -> dict[str, pl.Expr]:
    tp, fp, fn = map(WeightSums.named, ("tp", "fp", "fn"))
    own, other = pl.col("heaviest"), pl.col("heaviest_other")
    return {
        **share_interval(
            "precision",
            tp,
            fp,
            unseen_part=own,
            unseen_rest=other,
            effect=pl.col("precision_effect"),
        ),
        **share_interval(
            "recall", tp, fn, unseen_part=own, unseen_rest=own, effect=pl.col("recall_effect")
        ),
    }


def _prediction_metrics() -> dict[str, pl.Expr]:
    tp, support, predicted_total = map(pl.col, ("tp", "support", "predicted_total"))
    total, of_class = support.sum(), _class_metrics()
    # As in scikit-learn, an undefined value counts as 0 in an average.
    parts = {name: of_class[name].fill_null(0) for name in ("precision", "recall", "f1")}
    covariance = tp.sum() * total - (support * predicted_total).sum()
    spread = (total.pow(2) - support.pow(2).sum()) * (
        predicted_total.sum().pow(2) - predicted_total.pow(2).sum()
    )
    figures = {
        "accuracy": tp.sum() / total,
        "baseline_accuracy": support.max() / total,
        "balanced_accuracy": of_class["recall"].mean(),
        **{f"macro_{name}": part.mean() for name, part in parts.items()},
        **{f"weighted_{name}": (part * support).sum() / total for name, part in parts.items()},
        "g_mean": of_class["recall"].log().mean().exp(),
        "mcc": pl.when(spread > 0).then(covariance / spread.sqrt()).otherwise(0.0),
    }
    return {name: pl.when(total > 0).then(figure) for name, figure in figures.items()}


def cells(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    """Return each pair that occurs, and its ``count``: of rows, or their total weight.

    That ``total``, the sum of the weights' ``squares``, and the ``heaviest`` weight follow in
    multiples of `weight_unit`.
    """
    name = predictions.prediction
    assert name is not None
    rows = predictions.rows(frame, predicted=known_values(predictions.schema, name))
    keys = [*predictions.groups, "actual", "predicted"]
    if predictions.weight is None:
        query = rows.group_by(keys).agg(rows=pl.len(), count=pl.len(), squares=pl.len())
        query = query.with_columns(weight=1.0, heaviest=1.0)
    else:
        query = exact_sums(rows, keys)
        query = query.with_columns(count=subtotal(), squares=subtotal_of_squares(), weight="power")
    table = predictions.complete(query.collect(), "predicted", name, pl.col("rows"))
    total = int(table["rows"].sum())
    labels.check_classes(
        predictions.target, table["actual"], table["rows"], predictions.caller, "score"
    )
    advice = "If it is a score, pass it to metrics as score=."
    labels.require_categorical(name, table["predicted"].unique(), total, advice, predictions.caller)
    table = table.cast({"actual": predictions.label_dtype, "predicted": predictions.label_dtype})
    _refuse_other_labels(table, predictions)
    unit = weight_unit(table)
    scale = pl.col("weight") / unit
    return (
        table.sort(*keys, "weight")
        .lazy()
        .with_columns(squares=pl.col("squares") * scale * scale)
        .group_by(keys, maintain_order=True)
        .agg(pl.col("count", "squares").sum(), pl.col("heaviest").max() / unit)
        .with_columns(total=pl.col("count") / unit)
    )


def _refuse_other_labels(table: pl.DataFrame, predictions: Predictions) -> None:
    """Refuse predictions that seem to name the classes in another way than the labels do."""
    target, name, caller = predictions.target, predictions.prediction, predictions.caller
    actual = table["actual"].unique().sort()
    unknown = table.join(actual.to_frame("predicted"), on="predicted", how="anti")
    if unknown.is_empty():
        return
    known, unknown_values = set(actual), unknown["predicted"].unique().sort()
    spellings = labels.variants([*actual, *unknown_values], actual.dtype)
    if alike := [each for each in spellings if not known.issuperset(each)]:
        caller.refuse(
            "label_variants",
            f"Columns {target!r} and {name!r} have labels that differ only in case, spacing or "
            f"punctuation, and each counts as its own class: {listed(alike[0])}. If they mean the "
            "same, merge them first.",
        )
        return
    rows = int(unknown["rows"].sum())
    message = (
        f"In {counted(rows)}, the prediction in {name!r} is no label of {target!r}, so it counts "
        f"as wrong. Those predictions are {listed(unknown_values)}, and the labels are "
        f"{listed(actual)}. If they stand for the same classes, map one column to the other's "
        "values with replace_strict. If you merged rare classes for training, merge the same "
        "labels here."
    )
    if _stand_in_for_a_label(unknown, table):
        caller.refuse("unknown_predictions", message)
    elif rows > int(table["rows"].sum()) / 2:
        caller.warn("unknown_predictions", message)


def _stand_in_for_a_label(unknown: pl.DataFrame, table: pl.DataFrame) -> bool:
    """Return whether unknown predictions take the place of a label that is never predicted.

    Neither is a fault on its own: a test part may lack a class, and a model may never predict one.
    So we ask whether the unknown predictions fall on that label's rows beyond chance.
    """
    sizes = dict(table.group_by("actual").agg(pl.sum("rows")).rows())
    predicted, rows, unknown_rows = (
        set(table["predicted"]),
        sum(sizes.values()),
        int(unknown["rows"].sum()),
    )
    lost = [label for label in sizes if label not in predicted]
    if not lost or len(sizes) < 2:
        return False
    if unknown_rows == rows or (len(sizes) == 2 and unknown_rows >= _FEW_UNKNOWN_ROWS):
        return True
    hits = dict(unknown.group_by("actual").agg(pl.sum("rows")).rows())
    met, drawn = [hits.get(label, 0) for label in lost], [sizes[label] for label in lost]
    return bool(at_least(met, rows, unknown_rows, drawn).min() * len(lost) < BEYOND_CHANCE)
