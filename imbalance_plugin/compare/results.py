"""Gather the trials of a comparison into its paired scores and its table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.compare.significance import ALPHA, Difference, PairedScores
from imbalance_plugin.compare.trials import METRICS, Metric, Trial
from imbalance_plugin.errors import counted

_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["model", "remedy"], pl.String),
        **dict.fromkeys([*METRICS, "seconds"], pl.Float64),
        "against": pl.String,
        **dict.fromkeys(["gain", "gain_low", "gain_high", "p_value"], pl.Float64),
        **dict.fromkeys(["error", "warning"], pl.String),
    }
)


class Results:
    def __init__(
        self,
        trials: Mapping[Candidate, list[Trial]],
        folds: Sequence[tuple[Ints, Ints]],
        metric: Metric,
    ) -> None:
        self._trials, self._metric = trials, metric
        sign = -1 if metric == "brier" else 1
        merits = {each: sign * self._by_fold(each, metric) for each in trials}
        self.paired_scores = PairedScores(
            {
                each: merit
                for each, merit in merits.items()
                if len(folds) > 1 and np.isfinite(merit).all()
            },
            sum(len(test) / len(train) for train, test in folds) / max(1, len(folds)),
        )

    def table(self) -> pl.DataFrame:
        rows = []
        for candidate, trials in self._trials.items():
            row: dict[str, Any] = {
                "model": candidate.model,
                "remedy": candidate.remedy,
                "seconds": sum(trial.seconds for trial in trials),
                "error": next((trial.error for trial in trials if trial.error), None),
                "warning": next((trial.warning for trial in trials if trial.warning), None),
            }
            if trials:
                row |= {name: self._by_fold(candidate, name).mean() for name in METRICS}
            if gain := self.paired_scores.gains.get(candidate):
                row |= {"against": gain.against.model, "gain": gain.mean, "p_value": gain.p_value}
                row |= {"gain_low": gain.low, "gain_high": gain.high}
            rows.append(row)
        table = pl.DataFrame(rows, schema=_SCHEMA).fill_nan(None)
        best_first = self._metric != "brier"
        return table.sort(self._metric, descending=best_first, nulls_last=True, maintain_order=True)

    def doubts(self, winner: Candidate) -> str:
        """Say if the winner may be no better than guessing, or if candidates are missing."""
        said = ""
        lead = Difference.of(
            self._by_fold(winner, "roc_auc") - 0.5, self.paired_scores.test_over_train
        )
        if lead.interval(ALPHA)[0] <= 0:
            said += (
                " Even the winner is not clearly better than guessing: look for better features."
            )
        if failed := len(self._trials) - len(self.paired_scores.merits):
            said += f" {counted(failed, 'candidate')} could not be scored."
        return said

    def _by_fold(self, candidate: Candidate, metric: str) -> Floats:
        return np.array([trial.scores.get(metric, np.nan) for trial in self._trials[candidate]])
