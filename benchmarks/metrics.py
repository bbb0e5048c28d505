"""Time the metrics on 5M rows, beside the scikit-learn calls that give the same figures.

    python benchmarks/metrics.py [predictions] [classes] [weighted] [scores] [intervals]

Each job first checks that both sides agree. `intervals` times `intervals=True` beside our own
plain call.
"""

import functools

import numpy as np
import polars as pl
from harness import chosen, median_seconds, print_header, print_machine, race
from sklearn import metrics

ROWS = 5_000_000


def outcomes(shares, seed=0):
    """Return labels, predictions of which a tenth are guesses, scores and weights."""
    rng = np.random.default_rng(seed)
    y, guesses = rng.choice(len(shares), (2, ROWS), p=shares)
    predicted = np.where(rng.random(ROWS) < 0.1, guesses, y)
    score = 1 / (1 + np.exp(3 - 2 * (y == 1) - rng.normal(size=ROWS)))
    return pl.DataFrame({"y": y, "predicted": predicted, "score": score, "w": rng.random(ROWS)})


def peer_predictions(y, predicted, weight=None):
    """Use as few calls as scikit-learn allows: one for all the figures by class."""
    options = {"sample_weight": weight}
    *by_class, support = metrics.precision_recall_fscore_support(y, predicted, **options)
    figures = {
        "accuracy": np.average(by_class[1], weights=support),
        "baseline_accuracy": support.max() / support.sum(),
        "balanced_accuracy": by_class[1].mean(),
        "g_mean": np.exp(np.log(by_class[1]).mean()),
        "mcc": metrics.matthews_corrcoef(y, predicted, **options),
    }
    for name, values in zip(["precision", "recall", "f1"], by_class, strict=True):
        figures[f"macro_{name}"] = values.mean()
        figures[f"weighted_{name}"] = np.average(values, weights=support)
    return figures


def peer_scores(y, score):
    return {
        "average_precision": metrics.average_precision_score(y, score),
        "roc_auc": metrics.roc_auc_score(y, score),
        "brier": metrics.brier_score_loss(y, score),
        "log_loss": metrics.log_loss(y, score),
    }


def measure(name, shares, options, peer, target):
    table = outcomes(shares)
    arrays = [table[column].to_numpy() for column in ["y", *options.values()]]
    ours, theirs = table.imbalance.metrics("y", **options).row(0, named=True), peer(*arrays)
    np.testing.assert_allclose([theirs[figure] for figure in ours], list(ours.values()))
    race(
        name,
        f"{ROWS:,} rows, {len(shares)} classes",
        lambda: table.imbalance.metrics("y", **options),
        lambda: peer(*arrays),
        target,
    )


def cost_of_intervals():
    table = outcomes(TWO).with_columns(part=np.arange(ROWS) % 100)
    print("\n| Options | Plain (s) | With intervals (s) | Times as long |\n|---|---|---|---|")
    for options in [
        {"prediction": "predicted"},
        {"score": "score"},
        {"score": "score", "weight": "w"},
        {"score": "score", "by": "part"},
    ]:
        call = functools.partial(table.imbalance.metrics, "y", **options)
        plain, full = (
            median_seconds(functools.partial(call, intervals=each), budget=3)
            for each in (False, True)
        )
        print(
            f"| {', '.join(options)} | {plain:.3f} | {full:.3f} | {full / plain:.1f} |", flush=True
        )


TWO, FIVE = [0.99, 0.01], [0.8, 0.1, 0.06, 0.03, 0.01]
JOBS = {
    "predictions": (TWO, {"prediction": "predicted"}, peer_predictions, 10),
    "classes": (FIVE, {"prediction": "predicted"}, peer_predictions, 10),
    "weighted": (TWO, {"prediction": "predicted", "weight": "w"}, peer_predictions, 10),
    "scores": (TWO, {"score": "score"}, peer_scores, 1),
}

if __name__ == "__main__":
    print_machine("scikit-learn")
    print_header()
    for name in filter(chosen, JOBS):
        measure(name, *JOBS[name])
    if chosen("intervals"):
        cost_of_intervals()
