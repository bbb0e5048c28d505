"""Gather the outcomes of a comparison into its paired scores and its table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.compare.scoring import METRICS, Metric, Outcome
from imbalance_plugin.compare.significance import ALPHA, Difference, PairedScores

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
        outcomes: Mapping[Candidate, Outcome],
        folds: Sequence[tuple[Ints, Ints]],
        metric: Metric,
    ) -> None:
        self.outcomes, self.folds, self.metric = outcomes, len(folds), metric
        sign = -1 if metric == "brier" else 1
        self.paired_scores = PairedScores(
            {
                candidate: sign * outcome.by_fold[metric]
                for candidate, outcome in outcomes.items()
                if len(folds) > 1 and np.isfinite(outcome.by_fold[metric]).all()
            },
            sum(len(test) / len(train) for train, test in folds) / max(1, len(folds)),
        )

    def table(self) -> pl.DataFrame:
        rows = []
        for candidate, outcome in self.outcomes.items():
            row: dict[str, Any] = {
                "model": candidate.model,
                "remedy": candidate.remedy,
                "seconds": outcome.seconds,
                "error": outcome.error,
                "warning": outcome.warning,
            }
            if self.folds:
                row |= {name: by_fold.mean() for name, by_fold in outcome.by_fold.items()}
            if gain := self.paired_scores.gains.get(candidate):
                row |= {"against": gain.against.model, "gain": gain.mean, "p_value": gain.p_value}
                row |= {"gain_low": gain.low, "gain_high": gain.high}
            rows.append(row)
        table = pl.DataFrame(rows, schema=_SCHEMA).fill_nan(None)
        best_first = self.metric != "brier"
        return table.sort(self.metric, descending=best_first, nulls_last=True, maintain_order=True)

    def beats_guessing(self, candidate: Candidate) -> bool:
        lead = self.outcomes[candidate].by_fold["roc_auc"] - 0.5
        return Difference.of(lead, self.paired_scores.test_over_train).interval(ALPHA)[0] > 0
