"""Cross-validate every candidate on the same folds, and gather the results."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import sklearn  # noqa: F401 (before its modules, or two threads could each half import it)
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from imbalance_plugin.anomaly.scoring import read_features, require_features
from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.audit.run import audit
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.dtypes import unpacked_names
from imbalance_plugin.columns.encoding import require_finite
from imbalance_plugin.columns.roles import GroupOption, grouping, time_column
from imbalance_plugin.columns.row_weights import WeightOption, weight_column
from imbalance_plugin.columns.texts import check_numbers_as_text
from imbalance_plugin.compare.candidates import Candidate, list_candidates
from imbalance_plugin.compare.comparison import Comparison
from imbalance_plugin.compare.latest import about_latest, order_column
from imbalance_plugin.compare.results import (
    Results,
    about_leaks,
    about_left_out,
    about_sample,
    conclusion,
)
from imbalance_plugin.compare.rows import (
    Rows,
    class_numbers,
    class_sizes,
    positive_class,
    related_numbers,
    sample_rows,
    usable_rows,
)
from imbalance_plugin.compare.trials import METRICS, CandidateScores, Metric, Scoring, run_trial
from imbalance_plugin.errors import Caller, ImbalanceError, counted, quoted
from imbalance_plugin.estimators.tuned_classifier import TUNING_FOLDS, Folding, TunedClassifier
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.thresholds import ThresholdMetric
from imbalance_plugin.options import fixed_seed, one_of, whole_number
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.related.keeping import groups_to_keep
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.resampled import by_anything, refuse_to_split
from imbalance_plugin.split.request import Gap
from imbalance_plugin.table.names import collected, series
from imbalance_plugin.table.table import FrameTable
from imbalance_plugin.threads import with_progress

_LEAKS = (
    "identifier_leak",
    "target_proxy",
    "partial_leak",
    "label_dependent_missingness",
    "duplicate_rows",
)
_SUGGESTED_ROWS = 50_000
# Values read, over all fits. The default candidates take some minutes for as many.
_LONG_RUN = 3e8


def compare(
    frame: AnyFrame,
    target: str,
    *,
    model: object,
    candidates: object,
    features: Features | None,
    kinds: Kinds | None,
    positive: Any,
    weight: WeightOption,
    group: GroupOption,
    time: str | None,
    gap: Gap | None,
    k: int,
    metric: Metric,
    max_rows: int | None,
    seed: int | None,
    n_jobs: int | None,
) -> Comparison:
    schema, caller = frame.collect_schema(), Caller.find()
    target = labels.label_column(schema, target)
    time = time_column(schema, time, target)
    folding = Folding(grouping(schema, "group", group, target), time, fixed_seed(seed), gap)
    set_aside = [*folding.columns, weight_column(schema, weight, target)]
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=set_aside
    )
    require_features(choice.candidates)
    _check_options(k, metric, max_rows, n_jobs)

    whole = collected(frame)
    refuse_to_split(caller, by_anything(frame, whole, target))
    table, numbers, weights = usable_rows(whole, target, weight, caller)
    sizes = class_sizes(table, target)
    inferred = read_features(table, choice)
    used = inferred.features
    check_numbers_as_text(table, choice.guessed(used), caller)
    require_finite(table[list(used)])

    if group is not False and time is None:
        unused = [name for name in schema if features is not None and name not in used]
        rows, but = FrameTable(table), [*filter(None, set_aside), *unused]
        related = groups_to_keep(rows, RowLabels.of(rows, target), folding.group, caller, but)
        folding = replace(folding, related=related)

    is_named, positive = (
        positive is not None,
        positive_class(table, target, list(sizes), weights, positive),
    )
    tuned_for: ThresholdMetric = "balanced_accuracy" if metric == "balanced_accuracy" else "f1"
    kinds = {name: inferred[name].kind for name in used}
    models = {
        each: TunedClassifier(
            each.estimator, used, positive, tuned_for, folding, target, kinds, calibrate=False
        )
        for each in list_candidates(
            model,
            candidates,
            kinds,
            binary=len(sizes) == 2,
            seed=folding.seed,
            group=_entity(folding),
        )
    }
    inputs = table[list(dict.fromkeys([*used, *folding.columns]))]
    all_rows = tried = Rows(inputs, series(table, target).to_numpy(), weights)
    targets, notes = table[target], []
    if weights is not None and positive is not None and not is_named:
        notes.append(f"The scores are for class {quoted(positive)}, the rarer one by weight.")
    if max_rows is not None and table.height > max_rows:
        classes = class_numbers(table, target, list(sizes))
        keys, grouped_by = folding.keys(table)
        drawn, restoring = sample_rows(
            keys,
            classes,
            weights,
            group=grouped_by,
            max_rows=max_rows,
            least_groups=k,
            seed=folding.seed,
        )
        tried = Rows(inputs[drawn], all_rows.labels[drawn], restoring, weights is None)
        sampled = dict(
            zip(sizes, np.bincount(classes[drawn], minlength=len(sizes)).tolist(), strict=True)
        )
        notes.append(about_sample(sizes, sampled, whole_groups=bool(grouped_by)))
        targets, sizes, numbers = targets[drawn], sampled, numbers[drawn]
    left_out = [name for name in inferred.columns if name not in (*used, *set_aside, target)]
    if features is None and left_out:
        notes.append(about_left_out(left_out))

    folds = _scorable(folding.rows(tried.frame, targets, k), tried.labels, caller)
    # Inner folds cost three more fits. A threshold needs them only if it decides the winner, or
    # if the other folds cannot tune it because they lie in the future.
    tunes_inside = metric in ("f1", "balanced_accuracy") or time is not None or len(folds) < 2
    fits = len(models) * len(folds) * (1 + TUNING_FOLDS * (tunes_inside and positive is not None))
    if max_rows is None:
        _warn_if_long(table[list(used)], fits, caller)
    leaks = _leaks(table, target, used, folding)

    place = None if positive is None else tried.classes.tolist().index(positive)
    scoring = Scoring(tried, [test for _, test in folds], place, tuned_for)
    on_trial = {
        each: tuned if tunes_inside else clone(tuned).set_params(positive=None)
        for each, tuned in models.items()
    }
    outcomes = _outcomes(on_trial, tried, folds, scoring, n_jobs)
    results = Results(outcomes, folds, metric, scoring.by_guessing(metric))
    winner, said = conclusion(results, sizes)
    order = None if time else order_column(table, inferred)
    if winner and order and len(folds) > 1 and results.beats_guessing(winner):

        def scores_of(train: Ints, tests: list[Ints]) -> Floats:
            trial = run_trial(
                on_trial[winner], winner.takes_weights, tried, train, np.hstack(tests)
            )
            return Scoring(tried, tests, place, tuned_for).of_parts(trial).by_fold[metric]

        moments = whole[order].gather(numbers)
        drop = about_latest(moments, tried, results, outcomes[winner].by_fold[metric], scores_of)
        said = f"{said} {drop}" if drop else said
    if leaks:
        said = f"{about_leaks(leaks, [target, *used])} {said}"
    by_name = {(each.model, each.remedy): outcome for each, outcome in outcomes.items()}

    def predictions() -> pl.DataFrame:
        groups = None if group is False else related_numbers(tried.frame, targets, folding)
        return scoring.predictions(whole[target], numbers, by_name, groups)

    return Comparison(
        table=results.table(),
        advice=said,
        winner=None if winner is None else (winner.model, winner.remedy),
        leaks=leaks,
        metric=metric,
        _models={(each.model, each.remedy): tuned for each, tuned in models.items()},
        _training=(all_rows.frame, all_rows.labels, all_rows.weights),
        _about_rows=tuple(notes),
        _weight=weight,
        _predictions=predictions,
    )


def _entity(folding: Folding) -> str | None:
    """Return the column whose values are the groups, if one column alone makes them."""
    if folding.related and (tie := folding.related.grouping) and tie.kind == "entity":
        return tie.column
    return folding.group[0] if len(folding.group) == 1 else None


def _check_options(k: int, metric: str, max_rows: int | None, n_jobs: int | None) -> None:
    whole_number("k", k, least=2)
    one_of("metric", metric, METRICS)
    if max_rows is not None:
        whole_number("max_rows", max_rows, least=100)
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ImbalanceError(f"n_jobs= must be a number of processes, or -1; got {n_jobs!r}.")


def _warn_if_long(features: pl.DataFrame, fits: int, caller: Caller) -> None:
    width = sum(len(unpacked_names(*column)) for column in features.schema.items())
    if features.height > _SUGGESTED_ROWS and features.height * width * fits > _LONG_RUN:
        caller.warn(
            "long_comparison",
            f"This comparison fits {counted(fits, 'model')} to {counted(features.height)}, which "
            f"can take many minutes or more. Pass max_rows={_SUGGESTED_ROWS:_} to compare on a "
            "sample; fit() then still uses all rows. Fewer candidates= or n_jobs=-1 help too.",
        )


def _leaks(
    rows: pl.DataFrame, target: str, features: Sequence[str], folding: Folding
) -> tuple[Finding, ...]:
    """Audit for leaks, apart from those that the folds already guard against."""
    report = audit(
        rows,
        target,
        features=features,
        group=folding.group or None,
        time=folding.time,
        weight=False,
        ignore=[code for code in registry.factories("check") if code not in _LEAKS],
        seed=0,
    )
    shown = (each for each in report.findings if not each.repeats)
    tie, copies = (
        (folding.related.grouping, folding.related.duplicates) if folding.related else (None, None)
    )
    guarded = {*folding.named, *([tie.column] if tie else [])}
    return tuple(
        each
        for each in shown
        if each.column not in guarded and not (copies and each.code == "duplicate_rows")
    )


def _scorable(folds: list[tuple[Ints, Ints]], y: Labels, caller: Caller) -> list[tuple[Ints, Ints]]:
    kept = [fold for fold in folds if all(len(np.unique(y[part])) > 1 for part in fold)]
    if len(kept) < len(folds):
        caller.warn(
            "folds_skipped",
            f"{len(folds) - len(kept)} of {len(folds)} folds have a single class in training or in "
            "test, so they were not scored. Lower k=, or collect more rows.",
        )
    return kept


def _outcomes(
    models: Mapping[Candidate, TunedClassifier],
    rows: Rows,
    folds: Sequence[tuple[Ints, Ints]],
    scoring: Scoring,
    n_jobs: int | None,
) -> dict[Candidate, CandidateScores]:
    # Processes, since each trial records its own warnings, which threads would share.
    running = Parallel(n_jobs, backend="loky", return_as="generator")(
        delayed(run_trial)(model, candidate.takes_weights, rows, *fold)
        for candidate, model in models.items()
        for fold in folds
    )
    trials = with_progress(running, "compare", len(models) * len(folds))
    outcomes = {
        each: scoring.outcome(list(itertools.islice(trials, len(folds)))) for each in models
    }
    next(trials, None)  # Lets the bar and the pool close.
    return outcomes
