"""Put the outcome of a comparison into a few plain sentences."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.compare.significance import PairedScores
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.frames.labels import FEW_ROWS
from imbalance_plugin.plugins.check import Finding

_METRIC_NAMES = {"roc_auc": "ROC AUC", "f1": "F1", "brier": "Brier score"}


def about_leaks(leaks: Sequence[Finding], used: Collection[str]) -> str:
    """Say whether the leaks reach the scores."""
    if any(leak.column in used for leak in leaks):
        return "Look into the leaks first, since they can make any score too good."
    return f"The models here do not see {listed(dict.fromkeys(leak.column for leak in leaks))}."


def too_few(label: Any, rows: int, folds: int) -> str:
    """Explain why no winner is named."""
    usable = f", and {counted(folds, 'fold')} could be scored" if folds < 2 else ""
    return (
        f"Too few rows to tell: class {quoted(label)} has {counted(rows)}{usable}. "
        "Collect more, and keep to the simplest model, with no remedy, until then."
    )


def verdict(
    paired_scores: PairedScores, winner: Candidate, metric: str, smallest: tuple[Any, int]
) -> str:
    """Say who wins, and why those that score higher do not."""
    name = _METRIC_NAMES.get(metric, metric.replace("_", " "))

    def score(candidate: Candidate) -> str:
        return f"{abs(paired_scores.mean(candidate)):.3f}"

    label, rows = smallest
    if winner in paired_scores.gains:
        gain = paired_scores.gains[winner]
        said = [
            f"Use {winner.name}. Its {name} is {score(winner)}, which beats plain "
            f"{gain.against.name} by {gain.mean:.3f} (between {gain.low:.3f} and {gain.high:.3f})."
        ]
    elif not winner.is_baseline:
        said = [f"Use {winner.name}, whose {name} is {score(winner)}. No baseline could be fitted."]
    else:
        opening = "Do nothing about the imbalance:"
        if rows < FEW_ROWS:
            opening = (
                f"Too few rows to tell: class {quoted(label)} has {counted(rows)}, so only a large "
                "gain would show. Do nothing for now:"
            )
        said = [
            f"{opening} no remedy is clearly better than plain {winner.name}, whose {name} is "
            f"{score(winner)}."
        ]
        if len(paired_scores.leaders) > 1:
            simpler = paired_scores.leaders[-2]
            said.append(f"That model is clearly better than {simpler.name}, at {score(simpler)}.")
    best = max(paired_scores.merits, key=paired_scores.mean)
    if score(best) != score(winner) and paired_scores.mean(best) > paired_scores.mean(winner):
        said.append(
            f"The best score, {score(best)}, is that of {best.name}, but that lead could be luck."
        )
    if harmful := [each.name for each, gain in paired_scores.gains.items() if gain.high < 0]:
        said.append(f"Clearly worse than doing nothing: {listed(harmful, most=4)}.")
    return " ".join(said)
