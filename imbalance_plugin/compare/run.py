"""Cross-validate every candidate on the same folds, and gather the results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import sklearn  # noqa: F401 (before its modules, or two threads could each half import it)
from joblib import Parallel, delayed

from imbalance_plugin.anomaly.scoring import model_features
from imbalance_plugin.arrays import Ints, Labels
from imbalance_plugin.audit.run import audit
from imbalance_plugin.compare import advice
from imbalance_plugin.compare.candidates import Candidate, list_candidates
from imbalance_plugin.compare.comparison import Comparison
from imbalance_plugin.compare.results import Results
from imbalance_plugin.compare.trials import METRICS, Metric, Trial, run_trial
from imbalance_plugin.describe.distribution import label_counts
from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed
from imbalance_plugin.estimators.tuned_classifier import Folding, TunedClassifier
from imbalance_plugin.frames import labels, provenance
from imbalance_plugin.frames.columns import Names, collected, existing, grouping, series
from imbalance_plugin.frames.encoding import ModelEncoder
from imbalance_plugin.frames.features import Features, numbers_as_text_message
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.thresholds import ThresholdMetric
from imbalance_plugin.options import fixed_seed, one_of, whole_number
from imbalance_plugin.plugins import registry
from imbalance_plugin.plugins.check import Finding
from imbalance_plugin.threads import with_progress

_LEAKS = ("identifier_leak", "target_proxy", "label_dependent_missingness", "duplicate_rows")
_MOST_CLASSES = 100
# With fewer rows outside the largest class, a fold's score is too coarse for a t-test.
_LEAST_RARE_ROWS = 20


def compare(
    frame: AnyFrame,
    target: str,
    *,
    model: object,
    candidates: object,
    features: Features | None,
    group: Names | None,
    time: str | None,
    k: int,
    metric: Metric,
    seed: int | None,
    n_jobs: int | None,
) -> Comparison:
    schema, caller = frame.collect_schema(), Caller.find()
    target = labels.label_column(schema, target)
    time = None if time is None else existing(schema, "time", time)
    folding = Folding(grouping(schema, "group", group, target), time, fixed_seed(seed))
    columns = model_features(schema, features, target=target, excluded=folding.columns)
    whole_number("k", k, least=2)
    one_of("metric", metric, METRICS)
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ImbalanceError(f"n_jobs must be a number of processes, or -1; got {n_jobs!r}.")

    rows = _usable_rows(collected(frame), target, columns, caller)
    sizes = _class_sizes(rows, target)
    smallest = list(sizes.items())[-1]
    binary = len(sizes) == 2
    goal: ThresholdMetric = "balanced_accuracy" if metric == "balanced_accuracy" else "f1"
    models = {
        each: TunedClassifier(
            each.estimator, columns, smallest[0] if binary else None, goal, folding
        )
        for each in list_candidates(model, candidates, columns, binary=binary, seed=folding.seed)
    }
    leaks = _leaks(rows, target, columns, folding)

    X, y = rows[list(dict.fromkeys([*columns, *folding.columns]))], series(rows, target).to_numpy()
    folds = _scorable(folding.rows(rows, rows[target], k), y, caller)
    results = Results(_trials(models, X, y, folds, n_jobs), folds, metric)
    rare_rows = rows.height - max(sizes.values())
    winner = results.paired_scores.winner if rare_rows >= _LEAST_RARE_ROWS else None
    if winner is not None:
        said = advice.verdict(results.paired_scores, winner, metric, smallest)
        said += results.doubts(winner)
    elif rare_rows < _LEAST_RARE_ROWS or len(folds) < 2:
        said = advice.too_few(*smallest, len(folds))
        winner = next(iter(results.paired_scores.merits or models))
    else:
        said = f"No candidate could be scored by {metric}. The table's error column says why."
    if leaks:
        said = f"{advice.about_leaks(leaks, [target, *columns])} {said}"
    return Comparison(
        table=results.table(),
        advice=said,
        winner=None if winner is None else (winner.model, winner.remedy),
        leaks=leaks,
        metric=metric,
        _models={(each.model, each.remedy): model for each, model in models.items()},
        _training=(X, y),
    )


def _usable_rows(
    frame: pl.DataFrame, target: str, features: Sequence[str], caller: Caller
) -> pl.DataFrame:
    """Drop the rows with no label, and warn of or refuse what would mislead every candidate."""
    rows = frame.filter(labels.values(frame.schema, target).is_not_null())
    if unlabelled := frame.height - rows.height:
        caller.warn(
            "null_labels",
            f"Column {target!r} has no label in {counted(unlabelled)}, which the comparison "
            "leaves out.",
        )
    if provenance.ORIGIN in provenance.present(rows.schema) and (
        new := rows.select(provenance.is_new_row().sum()).item()
    ):
        raise ImbalanceError(
            f"The frame has {counted(new)} made by resampling, and testing on those makes even "
            "noise score well. Pass the original rows: compare resamples inside each fold."
        )
    labels.check_classes(target, series(rows, target), rows.height, caller.warn)
    for name in features:
        if message := numbers_as_text_message(rows, name):
            caller.warn("numbers_as_text", message)
    ModelEncoder(rows[list(features)])  # Refuses infinities once, and not once for each trial.
    return rows


def _class_sizes(rows: pl.DataFrame, target: str) -> dict[Any, int]:
    table = label_counts(rows.lazy(), target, {}).collect()
    if not 2 <= table.height <= _MOST_CLASSES:
        raise ImbalanceError(
            f"compare needs from 2 to {_MOST_CLASSES} classes, and {target!r} has "
            f"{table.height:,}: {listed(table['label']) or 'no row has a label'}."
        )
    return dict(table.select("label", "count").iter_rows())


def _leaks(
    rows: pl.DataFrame, target: str, features: Sequence[str], folding: Folding
) -> tuple[Finding, ...]:
    """Audit for leaks, apart from those that the folds already guard against."""
    report = audit(
        rows,
        target,
        features=features,
        group=folding.group or None,
        ignore=[code for code in registry.factories("check") if code not in _LEAKS],
        seed=0,
    )
    return tuple(each for each in report.findings if each.column not in folding.columns)


def _scorable(folds: list[tuple[Ints, Ints]], y: Labels, caller: Caller) -> list[tuple[Ints, Ints]]:
    kept = [fold for fold in folds if all(len(np.unique(y[part])) > 1 for part in fold)]
    if len(kept) < len(folds):
        caller.warn(
            "folds_skipped",
            f"{len(folds) - len(kept)} of {len(folds)} folds have a single class in training or in "
            "test, so they were not scored. Lower k, or collect more rows.",
        )
    return kept


def _trials(
    models: Mapping[Candidate, TunedClassifier],
    X: pl.DataFrame,
    y: Labels,
    folds: Sequence[tuple[Ints, Ints]],
    n_jobs: int | None,
) -> dict[Candidate, list[Trial]]:
    jobs = [(candidate, fold) for candidate in models for fold in folds]
    # Processes, since each trial records its own warnings, which threads would share.
    running = Parallel(n_jobs, backend="loky", return_as="generator")(
        delayed(run_trial)(models[candidate], X, y, *fold) for candidate, fold in jobs
    )
    trials: dict[Candidate, list[Trial]] = {candidate: [] for candidate in models}
    for (candidate, _), trial in zip(
        jobs, with_progress(running, "compare", len(jobs)), strict=True
    ):
        trials[candidate].append(trial)
    return trials
