"""How often does the interval of `estimate_shares` hold the true share, and how wide is it?

Each class has normal scores. In the new rows, one class or both may have drifted by some standard
deviations. Calls that are refused as ``score_shift`` are counted apart.

    python benchmarks/shares.py [repeats]
"""

import sys
import warnings

import numpy as np
import polars as pl

import imbalance_plugin as imb

LABELLED_ROWS, LABELLED_SHARE, NEW_ROWS = 20_000, 0.05, 20_000
# The distance between the classes, the true share, and the drift of the negatives and positives.
SETTINGS = [
    (1.2, 0.02, 0, 0),
    (1.2, 0.02, 0.05, 0),
    (1.2, 0.02, 0.1, 0),
    (1.2, 0.1, -0.05, 0),
    (1.2, 0.1, 0.1, 0.1),
    (1.2, 0.5, 0, 0),
    (1.2, 0.5, 0, 0.1),
    (2.5, 0.02, 0, 0),
    (2.5, 0.02, 0.05, 0),
]


def scored(rng, rows, share, gap, drifts=(0, 0)):
    y = rng.random(rows) < share
    return pl.DataFrame({"y": y, "score": rng.normal(np.where(y, gap + drifts[1], drifts[0]))})


def main(repeats):
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    print("gap  share  drifts        refused  covered  width")
    for gap, share, *drifts in SETTINGS:
        rng, intervals = np.random.default_rng(0), []
        for _ in range(repeats):
            labelled = scored(rng, LABELLED_ROWS, LABELLED_SHARE, gap)
            new = scored(rng, NEW_ROWS, share, gap, drifts).drop("y")
            try:
                intervals.append(
                    new.imbalance.estimate_shares("y", "score", fit_on=labelled).row(0)
                )
            except imb.ImbalanceError as error:
                if error.code != "score_shift":
                    raise
        _, low, high = np.reshape(intervals, (-1, 3)).T
        covered = np.mean((low <= share) & (share <= high))
        print(
            f"{gap:<4} {share:<6} {drifts!s:<13} {1 - len(low) / repeats:<8.0%} {covered:<8.0%} "
            f"{np.mean(high - low):.3f}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
