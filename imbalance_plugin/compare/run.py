"""Cross-validate every candidate on the same folds, and gather the results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import sklearn  # noqa: F401 (before its modules, or two threads could each half import it)
from sklearn.base import clone

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.audit.run import audit
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.dtypes import unpacked_names
from imbalance_plugin.columns.encoding import require_finite
from imbalance_plugin.columns.roles import GroupOption, grouping, time_column
from imbalance_plugin.columns.row_weights import WeightOption, weight_column
from imbalance_plugin.columns.schema.times import time_axis
from imbalance_plugin.columns.texts import check_numbers_as_text
from imbalance_plugin.compare import importances
from imbalance_plugin.compare.candidates import OVERSAMPLERS, Candidate, list_candidates
from imbalance_plugin.compare.columns import ModelColumns
from imbalance_plugin.compare.comparison import Comparison
from imbalance_plugin.compare.latest import about_latest, order_column
from imbalance_plugin.compare.results import (
    ABOUT_DROPPED,
    Results,
    about_growth,
    about_importances,
    about_leaks,
    about_left_out,
    about_sample,
    conclusion,
    doubt,
    important_columns,
)
from imbalance_plugin.compare.rows import (
    Rows,
    class_sizes,
    group_numbers,
    positive_class,
    related_numbers,
    sample_by_class,
    usable_rows,
)
from imbalance_plugin.compare.scoring import DECISION_METRICS, METRICS, Metric, Scoring
from imbalance_plugin.compare.trials import Race, run_trial
from imbalance_plugin.errors import Caller, ImbalanceError, counted, quoted
from imbalance_plugin.estimators.containers import named_columns, without_decimals
from imbalance_plugin.estimators.fitting import weights_at
from imbalance_plugin.estimators.folding import Folding
from imbalance_plugin.estimators.sampler import label_series
from imbalance_plugin.estimators.tuned_classifier import TUNING_FOLDS, TunedClassifier
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.thresholds import ThresholdMetric
from imbalance_plugin.options import fixed_seed, one_of, whole_number
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.related.resampled import by_anything, refuse_to_split
from imbalance_plugin.split.gaps import Gap, check_gap, gap_columns
from imbalance_plugin.table.names import collected, series
from imbalance_plugin.table.table import FrameTable

_LEAKS = (
    "identifier_leak",
    "target_proxy",
    "partial_leak",
    "label_dependent_missingness",
    "duplicate_rows",
)
# With two classes, the default candidates take about half a minute on so many rows of 20 columns.
_SUGGESTED_ROWS = 50_000
# Values read, over all fits and classes. The default candidates take a minute or so for as many.
_LONG_RUN = 1.5e8
# Default oversamplers are left out if they would grow the table more than this. Two classes at most
# double, and on a long tail one fit would outlast all the others together.
_MOST_GROWTH = 5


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
    check_gap(schema, time, gap, [target])
    folding = Folding(grouping(schema, "group", group, target), time, fixed_seed(seed), gap)
    weighed_by = weight_column(schema, weight, target)
    set_aside = [*folding.columns, weighed_by]
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=set_aside
    )
    _check_options(k, metric, max_rows, n_jobs)

    whole = collected(frame)
    refuse_to_split(caller, by_anything(frame, whole, target))
    table, numbers, weights = usable_rows(whole, target, weight, caller)
    sizes = class_sizes(table, target)
    # The time at which a label became known is known no earlier than the label.
    withheld = [*folding.group, weighed_by, *(set(gap_columns(gap)) - {time})]
    columns = ModelColumns.of(table, choice, withheld, has_groups=group is not False)
    used = columns.features
    check_numbers_as_text(table, choice.guessed(used), caller)
    require_finite(named_columns(table, used))

    if group is not False and time is None:
        unused = [name for name in schema if features is not None and name not in used]
        folding = replace(folding, ignored=(*filter(None, set_aside), *unused))
    found = folding.with_related(table, target, caller)
    listed = list_candidates(
        model, candidates, columns, classes=len(sizes), seed=folding.seed, group=_entity(found)
    )
    read = list(dict.fromkeys([*used, *(name for each in listed for name in each.extra_columns)]))
    inputs = table[list(dict.fromkeys([*read, *found.columns]))]
    all_labels = without_decimals(series(table, target).to_numpy())
    tried, targets, notes = Rows(inputs, all_labels, weights), table[target], []

    is_named = positive is not None
    positive = positive_class(tried, target, list(sizes), positive)
    if weights is not None and positive is not None and not is_named:
        notes.append(f"The scores are for class {quoted(positive)}, the rarer one by weight.")
    place = None if positive is None else tried.classes.tolist().index(positive)
    if is_sampled := max_rows is not None and table.height > max_rows:
        assert max_rows is not None
        groups = group_numbers(*found.keys(table))
        drawn, restoring = sample_by_class(
            tried.codes, weights, max_rows, seed=folding.seed, groups=groups, least_groups=k
        )
        tried = Rows(inputs[drawn], all_labels[drawn], restoring, weights is None)
        sampled = dict.fromkeys(sizes, 0) | class_sizes(table[drawn], target)
        notes.append(about_sample(sizes, sampled, whole_groups=groups is not None))
        targets, sizes, numbers = targets[drawn], sampled, numbers[drawn]
    left_out = [name for name in columns.inferred.columns if name not in (*read, *set_aside)]
    if features is None and left_out:
        notes.append(about_left_out(left_out, _entity(found)))
    if time is not None and 2 < (periods := _count_times(tried.frame, time)) <= k:
        k = periods - 1
        notes.append(f"Column {time!r} has {periods} different times, which give {k} folds.")

    tuned_for: ThresholdMetric = "balanced_accuracy" if metric == "balanced_accuracy" else "f1"
    shared = used, positive, tuned_for, folding, target, columns.kinds, False
    models = {
        each: TunedClassifier(each.estimator, *shared, each.extra_columns, k) for each in listed
    }
    # A trial's inner folds keep the groups that were found in the whole table.
    inner = {"folding": replace(found, ignored=None), "folds": TUNING_FOLDS}
    on_trial = {each: clone(tuned).set_params(**inner) for each, tuned in models.items()}
    growth = len(sizes) * max(sizes.values()) / sum(sizes.values())
    if candidates is None and growth > _MOST_GROWTH:
        on_trial = {each: on_trial[each] for each in on_trial if each.remedy not in OVERSAMPLERS}
        notes.append(about_growth(OVERSAMPLERS, growth))

    all_folds = found.rows(tried.frame, label_series(target, tried.labels), k)
    folds = _scorable(all_folds, tried.labels, caller)
    # Inner folds cost three more fits. A threshold needs them only if it decides the winner, or
    # if the other folds cannot tune it because they lie in the future.
    needs_own = metric in DECISION_METRICS or time is not None or len(folds) < 2
    scoring = Scoring(tried, [test for _, test in folds], place, tuned_for)
    tunes, drops = needs_own and positive is not None, candidates is None
    race = Race(on_trial, tried, folds, scoring, metric, tunes, drops, n_jobs)
    if max_rows is None:
        _warn_if_long(race, table[read], caller)
    leaks = _leaks(table, target, [*used, *columns.derived], found)

    outcomes = race.run()
    results = Results(outcomes, folds, metric, scoring.by_guessing(metric))
    winner, advice = conclusion(results, sizes, tried.never_learned(folds))
    if results.dropped:
        notes.append(ABOUT_DROPPED)
    said, losses = [advice], pl.DataFrame(schema=importances.SCHEMA)
    if winner is not None and outcomes[winner].figures:
        losses = importances.importances(race, winner, outcomes[winner], folding.seed)
    if winner in results.paired_scores.by_candidate and winner and results.beats_guessing(winner):
        important = important_columns(losses)
        notes += [about_importances(important, metric)] if important.height else []
        said.append(doubt(outcomes[winner], important["column"].to_list()) or "")
        if order := None if time else order_column(table, columns.inferred):
            said.append(_on_latest_rows(whole[order].gather(numbers), race, results, winner) or "")
    if leaks:
        said.insert(0, about_leaks(leaks, [target, *read]))
    by_name = {(each.model, each.remedy): outcome for each, outcome in outcomes.items()}

    def predictions() -> pl.DataFrame:
        groups = None if group is False else related_numbers(tried.frame, targets, found)
        return scoring.predictions(whole[target], numbers, by_name, groups)

    def held_out(name: tuple[str, str]) -> Floats | None:
        """Return the scores that a model's own folds would give, if the comparison has them."""
        outcome = by_name.get(name)
        if is_sampled or not outcome or not outcome.figures or outcome.folds < len(all_folds):
            return None
        return scoring.held_out(outcome)

    return Comparison(
        table=results.table(),
        advice=" ".join(filter(None, said)),
        winner=None if winner is None else (winner.model, winner.remedy),
        leaks=leaks,
        metric=metric,
        _models={(each.model, each.remedy): tuned for each, tuned in models.items()},
        _training=(table, all_labels, weights),
        _about_rows=tuple(notes),
        _weight=weight,
        _predictions=predictions,
        _held_out=held_out,
        _importances=losses,
    )


def _count_times(frame: pl.DataFrame, time: str) -> int:
    return time_axis(FrameTable(frame), time).of(frame).n_unique()


def _on_latest_rows(
    order: pl.Series, race: Race, results: Results, winner: Candidate
) -> str | None:
    outcome = results.outcomes[winner]

    def scores_of(train: Ints, parts: list[Ints]) -> Floats:
        test = np.concatenate(parts)
        scores = run_trial(winner, race.models[winner], race.rows, train, test).scores
        if scores is None:
            return np.full(len(parts), np.nan)
        weights = weights_at(race.rows.weights, test)
        return race.scoring.of_parts(outcome, race.metric, parts, scores, weights, as_folds=True)

    return about_latest(order, race.rows, results, outcome.by_fold(race.metric), scores_of)


def _entity(folding: Folding) -> str | None:
    """Return the column whose values are the groups, if one column alone makes them."""
    if folding.related and (groups := folding.related.grouping) and groups.kind == "entity":
        return groups.column
    return folding.group[0] if len(folding.group) == 1 else None


def _check_options(k: int, metric: str, max_rows: int | None, n_jobs: int | None) -> None:
    whole_number("k", k, least=2)
    one_of("metric", metric, METRICS)
    if max_rows is not None:
        whole_number("max_rows", max_rows, least=100)
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ImbalanceError(f"n_jobs= must be a number of processes, or -1; got {n_jobs!r}.")


def _warn_if_long(race: Race, features: pl.DataFrame, caller: Caller) -> None:
    least = 1 if race.drops else len(race.folds)
    fits = sum(len(race.folds) if each.is_baseline else least for each in race.models)
    fits *= 1 + TUNING_FOLDS * race.tunes
    # With more than two classes, a model has a part for each.
    classes = len(race.rows.classes)
    parts = classes if classes > 2 else 1
    width = sum(len(unpacked_names(*column)) for column in features.schema.items())
    # A tenth of the rows is the least to suggest, or the rare classes would crowd out the rest.
    suggested = _SUGGESTED_ROWS // min(parts, 10)
    if features.height > suggested and features.height * width * fits * parts > _LONG_RUN:
        caller.warn(
            "long_comparison",
            f"This comparison fits at least {counted(fits, 'model')} to "
            f"{counted(features.height)} of {classes} classes, which can take minutes or more. "
            f"Pass max_rows={suggested:_} to compare on a sample; fit() then still uses all rows. "
            "Fewer candidates= or n_jobs=-1 help too.",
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
    shown = (each for each in report.findings if each.severity != "info" and not each.repeats)
    related = folding.related
    groups, duplicates = (related.grouping, related.duplicates) if related else (None, None)
    # A date that groups the folds is still learned from, so it can still leak.
    guarded = {*folding.named, *([groups.column] if groups and not groups.is_time else [])}
    return tuple(
        each
        for each in shown
        if each.column not in guarded and not (duplicates and each.code == "duplicate_rows")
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
