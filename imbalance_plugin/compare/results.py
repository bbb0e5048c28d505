"""Gather the scores of a comparison into its table, and a few plain sentences of advice."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.compare.comparison import metric_name
from imbalance_plugin.compare.scoring import METRICS, CandidateScores, Metric
from imbalance_plugin.compare.significance import ALPHA, Difference, PairedScores, size_ratio
from imbalance_plugin.compare.trials import gains_so_far
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.metrics.directions import DIRECTIONS, Direction
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.settings import FEW_ROWS

_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["model", "remedy"], pl.String),
        **dict.fromkeys([*METRICS, "seconds"], pl.Float64),
        "folds": pl.Int64,
        "against": pl.String,
        **dict.fromkeys(["gain", "gain_low", "gain_high", "p_value"], pl.Float64),
        **dict.fromkeys(["error", "warning"], pl.String),
    }
)

# With fewer rows outside the largest class, a fold's score is too coarse for a t-test.
_LEAST_RARE_ROWS = 20
_LUMPED_BELOW = 20  # A class of this size has 4 rows in each of the default folds.
# A judgement: real outcomes are seldom predicted with an average precision and a ROC AUC this high.
_NEARLY_PERFECT = {"average_precision": 0.97, "roc_auc": 0.99}
# A column is named if it has this share of the largest importance. Only a few are named.
_LEAST_IMPORTANCE, _MOST_NAMED = 0.05, 5

ABOUT_DROPPED = (
    "A candidate was dropped once it could no longer turn out clearly better. Its scores are of "
    "the first folds alone, so judge it by its gain."
)


class Results:
    def __init__(
        self,
        outcomes: Mapping[Candidate, CandidateScores],
        folds: Sequence[tuple[Ints, Ints]],
        metric: Metric,
        by_guessing: float,
    ) -> None:
        self.by_guessing = by_guessing
        self.outcomes, self.folds, self.metric = outcomes, len(folds), metric
        sign = DIRECTIONS[metric].sign
        scored = [each for each, outcome in outcomes.items() if outcome.figures]
        self.dropped = [each for each in scored if outcomes[each].folds < len(folds)]
        by_fold = {each: sign * outcomes[each].by_fold(metric) for each in scored}
        self.paired_scores = PairedScores(
            {
                each: scores
                for each, scores in by_fold.items()
                if len(scores) == len(folds) > 1 and np.isfinite(scores).all()
            },
            size_ratio(folds),
            len(self.dropped),
        )

    def table(self) -> pl.DataFrame:
        rows = []
        for candidate, outcome in self.outcomes.items():
            row: dict[str, Any] = {
                "model": candidate.model,
                "remedy": candidate.remedy,
                "seconds": outcome.seconds,
                "folds": outcome.folds,
                "error": outcome.error,
                "warning": outcome.warning,
            }
            row |= {name: outcome.by_fold(name).mean() for name in METRICS if outcome.figures}
            if candidate in self.dropped and (
                found := gains_so_far(candidate, self.outcomes, self.metric)
            ):
                row |= {"against": found[0].model, "gain": found[1].mean()}
            if gain := self.paired_scores.gains.get(candidate):
                row |= {"against": gain.against.model, "gain": gain.mean, "p_value": gain.p_value}
                row |= {"gain_low": gain.low, "gain_high": gain.high}
            rows.append(row)
        table = pl.DataFrame(rows, schema=_SCHEMA).fill_nan(None)
        best_first = DIRECTIONS[self.metric] is Direction.MAXIMIZE
        # A dropped candidate was scored on other rows than the rest, so it cannot outrank them.
        is_complete = (pl.col("folds") == self.folds) & pl.col(self.metric).is_not_null()
        return table.sort(
            is_complete,
            self.metric,
            descending=[True, best_first],
            nulls_last=True,
            maintain_order=True,
        )

    def beats_guessing(self, candidate: Candidate) -> bool:
        lead = self.outcomes[candidate].by_fold("roc_auc") - 0.5
        return Difference.of(lead, self.paired_scores.test_over_train).interval(ALPHA)[0] > 0

    def interval(self, candidate: Candidate) -> tuple[float, float]:
        by_fold = self.outcomes[candidate].by_fold(self.metric)
        low, high = Difference.of(by_fold, self.paired_scores.test_over_train).interval(ALPHA)
        return max(low - self.outcomes[candidate].optimism(self.metric), 0), high


def conclusion(
    results: Results, sizes: Mapping[Any, int], never_learned: Sequence[Any]
) -> tuple[Candidate | None, str]:
    """Return the winner and the advice, given the sizes of the classes that were tried."""
    scored, winner = results.paired_scores.by_candidate, results.paired_scores.winner
    smallest = list(sizes.items())[-1]
    if _rare_rows(sizes) < _LEAST_RARE_ROWS or results.folds < 2:
        said = [_too_few(*smallest, results.folds), *_failed_models(results)]
        return next(iter(scored or results.outcomes)), " ".join(said)
    if winner is None:
        return None, (
            f"No candidate could be scored by {results.metric}. The table's error column says why."
        )
    said = [*_failed_models(results), *_verdict(results, winner, sizes)]
    low, high = results.interval(winner)
    said.append(
        f"The winner's {metric_name(results.metric)} lies between {low:.3f} and {high:.3f}, where "
        f"guessing gets {results.by_guessing:.3f}."
    )
    if not results.beats_guessing(winner):
        said.append("It is not clearly better than guessing: look for better features.")
    if len(sizes) > 2:
        said += _about_small_classes(sizes, never_learned, results.folds)
    if failed := len(results.outcomes) - len(scored) - len(results.dropped):
        said.append(f"{counted(failed, 'candidate')} could not be scored.")
    return winner, " ".join(said)


def _rare_rows(sizes: Mapping[Any, int]) -> int:
    """Count the rows outside the largest class."""
    return sum(sizes.values()) - max(sizes.values())


def _about_small_classes(
    sizes: Mapping[Any, int], never_learned: Sequence[Any], folds: int
) -> list[str]:
    """Say which of several classes the score tells little about, and what to do about them."""
    said = []
    if small := sum(rows < FEW_ROWS for rows in sizes.values()):
        have, them = ("has", "it") if small == 1 else ("have", "one of them")
        said.append(
            f"Of the {len(sizes)} classes, {small} {have} fewer than {FEW_ROWS} rows, so a gain "
            f"in {them} alone would not show. To see each class, run class_report on the "
            "predictions."
        )
    if never_learned:
        said.append(
            f"No fold both trains and tests on {listed(never_learned, most=4)}. Such a class has "
            "one row, or all its rows in one group or period, and it lowers the score."
        )
    *_, (_, next_rows), (label, rows) = sizes.items()
    if rows < folds and next_rows < _LUMPED_BELOW:
        said.append(
            f"To merge the smallest classes, use pl.col(target).imbalance.lump({_LUMPED_BELOW})."
        )
    elif rows < folds:  # `lump` would only rename it.
        said.append(
            f"Class {quoted(label)} has only {counted(rows)}: merge it with another, or drop it."
        )
    return said


def _failed_models(results: Results) -> list[str]:
    return [
        f"Plain {each.name} failed, and might have been best. The table's error column says why."
        for each, outcome in results.outcomes.items()
        if each.is_baseline and outcome.error
    ]


def important_columns(importances: pl.DataFrame) -> pl.DataFrame:
    """Keep the few columns that matter most."""
    loss = pl.col("importance")
    return importances.filter(loss > 0, loss >= _LEAST_IMPORTANCE * loss.max()).head(_MOST_NAMED)


def about_importances(important: pl.DataFrame, metric: Metric) -> str:
    losses = ", ".join(f"{name!r} ({loss:.3f})" for name, loss in important.rows())
    return f"The winner's {metric_name(metric)} suffers most if these are shuffled: {losses}."


def doubt(outcome: CandidateScores, columns: Sequence[str]) -> str | None:
    """Return a caution for a nearly perfect score, since the audit misses leaks in two columns."""
    if any(outcome.by_fold(name).mean() < least for name, least in _NEARLY_PERFECT.items()):
        return None
    them = f"It rests on {listed(columns)}. " if columns else ""
    return (
        f"That is nearly perfect, which often means a leak. {them}Is every column known before "
        "the outcome is?"
    )


def about_growth(skipped: Sequence[str], growth: float) -> str:
    return (
        f"Not tried: {listed(skipped)}, which would make the table {growth:.0f} times as large. "
        "Name them in candidates= to try them."
    )


def about_sample(sizes: Mapping[Any, int], sampled: Mapping[Any, int], whole_groups: bool) -> str:
    rarest = list(sizes)[-1]
    return (
        f"The scores come from a sample of {sum(sampled.values()):,} of the "
        f"{counted(sum(sizes.values()))}{', in whole groups' * whole_groups}. It holds "
        f"{sampled[rarest]:,} of the {counted(sizes[rarest])} of class {quoted(rarest)}, and "
        "weights restore the class shares. fit() uses all rows."
    )


def about_left_out(columns: Sequence[str], group: str | None) -> str:
    said = [f"{group!r} is not a feature, because it groups the folds."] * (group in columns)
    if others := [name for name in columns if name != group]:
        said.append(
            f"Not used as features: {listed(others, most=30)}. df.imbalance.features() says why, "
            "and features= chooses the columns."
        )
    return " ".join(said)


def about_leaks(leaks: Sequence[Finding], used: Collection[str]) -> str:
    """Say whether the possible leaks affect the scores."""
    if any(leak.column in used for leak in leaks):
        return "Look into the possible leaks first, since a leak can make any score too good."
    return f"The models here do not see {listed(dict.fromkeys(leak.column for leak in leaks))}."


def _too_few(label: Any, rows: int, folds: int) -> str:
    """Explain why no winner is named."""
    usable = f", and {counted(folds, 'fold')} could be scored" if folds < 2 else ""
    return (
        f"Too few rows to tell: class {quoted(label)} has {counted(rows)}{usable}. "
        "Collect more, and keep to the simplest model, with no remedy, until then."
    )


def _verdict(results: Results, winner: Candidate, sizes: Mapping[Any, int]) -> list[str]:
    """Say who wins, and why those that score higher do not."""
    paired_scores = results.paired_scores
    name = metric_name(results.metric)

    def score(candidate: Candidate) -> str:
        return f"{abs(paired_scores.mean(candidate)):.3f}"

    label, rows = list(sizes.items())[-1]
    if winner in paired_scores.gains:
        gain = paired_scores.gains[winner]
        said = [
            f"Use {winner.name}. Its {name} is {score(winner)}, which beats plain "
            f"{gain.against.name} by {gain.mean:.3f} (between {gain.low:.3f} and {gain.high:.3f})."
        ]
    elif not winner.is_baseline:
        said = [f"Use {winner.name}, whose {name} is {score(winner)}. No baseline could be fitted."]
    elif not any(each.has_remedy for each in (*paired_scores.by_candidate, *results.dropped)):
        said = [f"Use plain {winner.name}, whose {name} is {score(winner)}."]
        if not any(each.has_remedy for each in results.outcomes):
            said.append("No remedy was tried: list some in candidates=, or leave that option out.")
    else:
        opening = "Do nothing about the imbalance:"
        if _rare_rows(sizes) < FEW_ROWS:
            opening = (
                f"Too few rows to tell: class {quoted(label)} has {counted(rows)}, so only a large "
                "gain would show. Do nothing for now:"
            )
        said = [
            f"{opening} no remedy is clearly better than plain {winner.name}, whose {name} is "
            f"{score(winner)}."
        ]
    if winner.is_baseline and len(paired_scores.leaders) > 1:
        simpler = paired_scores.leaders[-2]
        is_clear = paired_scores.difference(winner, simpler).p_value < ALPHA
        said.append(
            f"Plain {winner.name} is {'clearly' if is_clear else 'probably'} better than "
            f"{simpler.name}, at {score(simpler)}."
        )
    best = max(paired_scores.by_candidate, key=paired_scores.mean)
    if score(best) != score(winner) and paired_scores.mean(best) > paired_scores.mean(winner):
        said.append(
            f"The best score, {score(best)}, is that of {best.name}, but that lead could be luck."
        )
    if harmful := [each.name for each, gain in paired_scores.gains.items() if gain.high < 0]:
        said.append(f"Clearly worse than doing nothing: {listed(harmful, most=4)}.")
    return said
