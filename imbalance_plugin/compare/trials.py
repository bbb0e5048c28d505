"""Train the candidates fold by fold, and stop those that can no longer win."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.compare.rows import Rows
from imbalance_plugin.compare.scoring import CandidateScores, Metric, Scoring, Trial
from imbalance_plugin.compare.significance import ALPHA, best_possible_p_value, size_ratio
from imbalance_plugin.errors import ImbalanceError, allow
from imbalance_plugin.estimators.fitting import class_scores, weights_at
from imbalance_plugin.estimators.tuned_classifier import TunedClassifier
from imbalance_plugin.metrics.directions import DIRECTIONS
from imbalance_plugin.threads import one_openmp_thread, with_progress

# `compare` has judged the labels and the features itself.
_ALREADY_JUDGED = ("label_variants", "placeholder_labels", "numeric_target", "numbers_as_text")
_UNWEIGHTED = (
    "This model takes no sample_weight, so it was fitted to the sample as it is, in which the rare "
    "classes are more common than in the table."
)


def run_trial(
    candidate: Candidate,
    model: TunedClassifier,
    rows: Rows,
    train: Ints,
    test: Ints,
    *,
    tunes: bool = False,
    keeps_model: bool = False,
) -> Trial:
    """Fit a clone, and score the test rows. If it ``tunes``, inner folds give its threshold."""
    start = time.perf_counter()
    # One thread: n_jobs sets the parallelism, and small fits lose more to threads than they gain.
    with (
        warnings.catch_warnings(record=True) as caught,
        one_openmp_thread(),
        allow(*_ALREADY_JUDGED),
    ):
        warnings.simplefilter("always")
        unweighted = rows.weights_optional and not candidate.takes_weights
        weights = None if unweighted else weights_at(rows.weights, train)
        try:
            training = rows.frame[train], rows.labels[train], weights
            trained = clone(model).train(*training)
            if tunes:
                trained.tune(*training)
            scores = raw_scores(trained, rows.frame[test], rows)
        except Exception as error:
            return Trial(time.perf_counter() - start, error=f"{type(error).__name__}: {error}")
    fresh = (w.message for w in caught if getattr(w.message, "code", "") not in _ALREADY_JUDGED)
    warning = _UNWEIGHTED if unweighted else str(next(fresh, "")).strip().partition("\n")[0]
    seconds, kept = time.perf_counter() - start, trained if keeps_model else None
    return Trial(seconds, scores, trained.threshold_, kept, warning=warning or None)


def raw_scores(trained: TunedClassifier, frame: pl.DataFrame, rows: Rows) -> Floats:
    """Return a model's own score for each of the classes of ``rows``."""
    scores = class_scores(trained.estimator_, trained.inputs(frame), rows.classes)
    if not np.isfinite(scores).all():
        raise ImbalanceError("The model gave a score that is NaN or infinite.")
    return scores


@dataclass
class Race:
    """Cross-validates candidates on the same folds.

    If it ``drops``, a candidate stops once no scores on the remaining folds could make it clearly
    better than its baseline. Baselines always run in full.
    """

    models: Mapping[Candidate, TunedClassifier]
    rows: Rows
    folds: Sequence[tuple[Ints, Ints]]
    scoring: Scoring
    metric: Metric
    tunes: bool
    drops: bool
    n_jobs: int | None

    def run(self) -> dict[Candidate, CandidateScores]:
        self._trials: dict[Candidate, list[Trial]] = {each: [] for each in self.models}
        self._outcomes = {each: self.scoring.outcome([]) for each in self.models}
        for _ in with_progress(self._steps(), "compare", len(self.models) * len(self.folds)):
            pass
        return self._outcomes

    def trained(self, candidate: Candidate, fold: int) -> TunedClassifier | None:
        """Return a candidate's model of one fold. Only those of the baselines were kept."""
        model, parts = self.models[candidate], self.folds[fold]
        kept = self._trials[candidate][fold].model
        return kept or run_trial(candidate, model, self.rows, *parts, keeps_model=True).model

    def _steps(self) -> Iterator[None]:
        """Yield once for each candidate and fold, whether it is run or dropped."""
        count = len(self.folds)
        rivals = [each for each in self.models if self.drops and not each.is_baseline]
        yield from self._advance([each for each in self.models if each not in rivals], count)
        running = rivals
        for done in range(1, count + 1):
            yield from self._advance(running, done)
            if done < count:
                hopeful = self._hopeful(running, dropped=len(rivals) - len(running))
                yield from [None] * (len(running) - len(hopeful)) * (count - done)
                running = hopeful

    def _advance(self, candidates: Sequence[Candidate], folds: int) -> Iterator[None]:
        """Run these candidates up to the given number of folds, and score them."""
        jobs = [(each, at) for each in candidates for at in range(len(self._trials[each]), folds)]
        # Processes, since each trial records its own warnings, which threads would share.
        trials = Parallel(self.n_jobs, backend="loky", return_as="generator")(
            delayed(run_trial)(
                each,
                self.models[each],
                self.rows,
                *self.folds[at],
                tunes=self.tunes,
                keeps_model=each.is_baseline,
            )
            for each, at in jobs
        )
        for (each, at), trial in zip(jobs, trials, strict=True):
            self._trials[each].append(trial)
            if at == folds - 1:
                self._outcomes[each] = self.scoring.outcome(self._trials[each])
            yield

    def _hopeful(self, running: Sequence[Candidate], dropped: int) -> list[Candidate]:
        """Return the candidates that could still turn out clearly better than their baseline."""
        outcomes, ratio = self._outcomes, size_ratio(self.folds)
        p_values = {}
        for each in (each for each in running if not outcomes[each].error):
            found = gains_so_far(each, outcomes, self.metric)
            p_values[each] = best_possible_p_value(found[1], len(self.folds), ratio) if found else 0
        # A dropped candidate counts as a failed test in Holm's procedure, which raises the bar.
        hopeful = list(p_values)
        while True:
            level = ALPHA / (1 + dropped + len(running) - len(hopeful))
            if all(p_values[each] < level for each in hopeful):
                return hopeful
            hopeful = [each for each in hopeful if p_values[each] < level]


def gains_so_far(
    candidate: Candidate, outcomes: Mapping[Candidate, CandidateScores], metric: Metric
) -> tuple[Candidate, Floats] | None:
    """Return a candidate's baseline, if one was scored, and its gain on each fold that it ran."""
    sign, own = DIRECTIONS[metric].sign, outcomes[candidate]
    means = {
        each: sign * outcome.by_fold(metric).mean()
        for each, outcome in outcomes.items()
        if each.is_baseline and not outcome.error
    }
    if not means:
        return None
    baseline = candidate.baseline_among(means)
    return baseline, sign * (own.by_fold(metric) - outcomes[baseline].by_fold(metric, own.folds))
