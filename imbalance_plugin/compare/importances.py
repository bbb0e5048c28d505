"""Permutation importance: the held-out score that the winner loses when a column is shuffled."""

from __future__ import annotations

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.compare.rows import sample_by_class
from imbalance_plugin.compare.scoring import CandidateScores
from imbalance_plugin.compare.trials import Race, raw_scores
from imbalance_plugin.estimators.fitting import weights_at, without_our_warnings
from imbalance_plugin.estimators.tuned_classifier import TunedClassifier
from imbalance_plugin.metrics.directions import DIRECTIONS
from imbalance_plugin.options import random_stream
from imbalance_plugin.table.samples import MOST_SAMPLED_CELLS
from imbalance_plugin.threads import one_openmp_thread

SCHEMA = pl.Schema({"column": pl.String, "importance": pl.Float64})

# Folds are used until they have had this many rows outside the largest class. A loss then has a
# standard error of at most 0.05, which is enough to name the few columns that matter.
_ENOUGH_RARE_ROWS = 100
# These bound the time. Each column costs a prediction of all columns, so wide tables get few rows.
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 1500, 200, 20_000_000


def importances(race: Race, winner: Candidate, outcome: CandidateScores, seed: int) -> pl.DataFrame:
    """Return each ``column`` that the winner reads and its ``importance``, largest first."""
    names = race.models[winner].inputs(race.rows.frame).columns
    codes, losses, rare_rows = race.rows.codes, [], 0
    largest = np.bincount(codes).argmax()
    for fold in reversed(range(len(race.folds))):
        if rare_rows < _ENOUGH_RARE_ROWS and (model := race.trained(winner, fold)):
            losses.append(_losses(race, model, outcome, fold, seed))
            rare_rows += int((codes[race.folds[fold][1]] != largest).sum())
    if not losses:
        return pl.DataFrame(schema=SCHEMA)
    table = pl.DataFrame({"column": names, "importance": np.mean(losses, axis=0)}, SCHEMA)
    return table.sort("importance", descending=True, maintain_order=True)


def _losses(
    race: Race, model: TunedClassifier, outcome: CandidateScores, fold: int, seed: int
) -> Floats:
    """Return what one fold's model loses on its test rows for each shuffled column."""
    rows, test = race.rows, race.folds[fold][1]
    weights, frame = weights_at(rows.weights, test), model.inputs(rows.frame[test])
    most = int(np.clip(_MOST_VALUES // frame.width**2, _FEWEST_ROWS, _MOST_ROWS))
    # A sample favors the rare classes, so shuffled values are drawn as the whole table has them.
    rng, donors = random_stream("shuffle", seed, fold), frame
    if len(test) > most:
        drawn, weights = sample_by_class(rows.codes[test], weights, most, seed=seed)
        test, frame = test[drawn], frame[drawn]
    donors = donors[rng.permutation(donors.height)[: frame.height]]
    variants = [None, *range(frame.width)]

    def variant(place: int | None) -> pl.DataFrame:
        return frame if place is None else frame.clone().replace_column(place, donors[:, place])

    step = max(1, MOST_SAMPLED_CELLS // (frame.height * frame.width))
    with one_openmp_thread(), without_our_warnings():
        stacks = (
            pl.concat(map(variant, variants[at : at + step]))
            for at in range(0, len(variants), step)
        )
        scores = np.vstack([raw_scores(model, stack, rows) for stack in stacks])
    repeated = None if weights is None else np.tile(weights, len(variants))
    figures = race.scoring.of_parts(outcome, race.metric, [test] * len(variants), scores, repeated)
    if len(rows.classes) > 2 and race.metric in ("average_precision", "f1") and figures[0] > 0:
        # One fold overstates these, so its losses are scaled to the score of the pooled folds.
        figures = figures * outcome.by_fold(race.metric).mean() / figures[0]
    return np.asarray(DIRECTIONS[race.metric].sign * (figures[0] - figures[1:]))
