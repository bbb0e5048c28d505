"""Grouped folds against scikit-learn's: their speed, and how even they are.

python benchmarks/splits.py [speed] [growth] [balance]
"""

import warnings

import numpy as np
import polars as pl
from harness import best_seconds, chosen, print_header, print_machine, race
from sklearn.model_selection import StratifiedGroupKFold


def grouped_table(rows, groups, classes=2, seed=0):
    """Groups of log-normal sizes, each with its own mix of the classes."""
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, 1.2, groups)
    sizes = 1 + rng.multinomial(rows - groups, weights / weights.sum())
    group = rng.permutation(np.arange(groups).repeat(sizes))
    y = rng.binomial(classes - 1, rng.beta(0.5, 4, groups)[group])
    return pl.DataFrame({"group": group, "y": y})


def peer_folds(table, seed=None):
    y, fold = table["y"].to_numpy(), np.empty(table.height, int)
    peer = StratifiedGroupKFold(5, shuffle=seed is not None, random_state=seed)
    for number, (_, test) in enumerate(peer.split(y, y, table["group"].to_numpy())):
        fold[test] = number
    return fold


def speed():
    table = grouped_table(1_000_000, 100_000)
    print_header()
    race(
        "folds",
        "1,000,000 rows in 100,000 groups",
        lambda: table.imbalance.folds("y", group="group"),
        lambda: peer_folds(table),
        target=10,
    )


def growth():
    print("\n| Rows | Groups | Grouped folds (s) |\n|---|---|---|")
    for rows in (1_000_000, 3_000_000, 10_000_000):
        table = grouped_table(rows, rows // 10)
        seconds = best_seconds(lambda t=table: t.imbalance.folds("y", group="group"), runs=3)
        print(f"| {rows:,} | {rows // 10:,} | {seconds:.2f} |", flush=True)


def balance(seeds=30):
    """Compare by scikit-learn's own measure: the spread of each class's share over the folds."""

    def spread(y, fold):
        shares = [np.bincount(fold[y == c], minlength=5) / (y == c).sum() for c in np.unique(y)]
        return np.std(shares, axis=1).mean()

    print("\n| Groups | Classes | Our spread | Peer's | Peer's, shuffled | Seeds we win or tie |")
    print("|---|---|---|---|---|---|")
    for groups, classes in [(10, 2), (30, 2), (100, 2), (1000, 2), (30, 4), (300, 4)]:
        found = []
        for seed in range(seeds):
            table = grouped_table(20 * groups, groups, classes, seed)
            with warnings.catch_warnings(action="ignore"):
                ours = table.imbalance.with_fold("y", group="group", seed=seed)["fold"].to_numpy()
                folds = [ours, peer_folds(table), peer_folds(table, seed)]
            found.append([spread(table["y"].to_numpy(), fold) for fold in folds])
        means = " | ".join(f"{mean:.5f}" for mean in np.mean(found, axis=0))
        wins = sum(ours <= peer + 1e-12 for ours, peer, _ in found)
        print(f"| {groups:,} | {classes} | {means} | {wins} of {seeds} |", flush=True)


if __name__ == "__main__":
    print_machine("scikit-learn")
    for job in (speed, growth, balance):
        if chosen(job.__name__):
            job()
