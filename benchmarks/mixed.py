"""Time the public methods on a table of mixed columns, with default options.

    python benchmarks/mixed.py [peers] [methods] [real] [lazy]

The table has a unique id, a customer id, a time, six amounts in cents, four counts, five categories
of 3 to 5,000 levels, and a class of 2%. `peers` races the jobs that another library does too.
`methods` times every other method, eager and lazy, beside a plain copy of the table. `real` races
the split and SMOTE on real tables, and `lazy` times jobs on Parquet files.
"""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import corpus_tables
import numpy as np
import polars as pl
from harness import chosen, median_seconds, print_machine
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split

import imbalance_plugin as imb
from imbalance_plugin.sklearn import Sampler, Splitter

SIZES = (2_000, 50_000, 1_000_000)
REAL = [
    ("modeldata", "lending_club", "Class"),
    ("openintro", "loans_full_schema", "application_type"),
    ("ggplot2", "diamonds", "cut"),
    ("stevedata", "gss_abortion", "sex"),
]

seconds = partial(median_seconds, runs=9, budget=1.5)


def mixed_table(rows, seed=0):
    rng = np.random.default_rng(seed)
    moments = np.sort(rng.integers(0, 100 * 86_400, rows)).astype("m8[s]")
    y = rng.permutation(rows) < 0.02 * rows
    columns = {
        "id": np.arange(rows),
        "customer_id": rng.integers(rows // 8, size=rows),
        "time": np.datetime64("2024-01-01", "us") + moments,
        **{f"amount{i}": rng.lognormal(3 + 0.3 * (i + y), 1).round(2) for i in range(6)},
        **{f"count{i}": rng.poisson(1 + 3 * i, rows) for i in range(4)},
    }
    for levels in (3, 12, 60, 400, 5000):
        codes = pl.Series((levels * rng.random(rows) ** 2).astype(int))
        columns[f"category{levels}"] = "level " + codes.cast(pl.String)
    return pl.DataFrame(columns | {"y": y})


def with_scores(table):
    noise = np.random.default_rng(1).normal(size=table.height)
    return table.with_columns(score=1 / (1 + (4 - 2 * pl.col("y") - noise).exp()))


def with_guesses(table):
    return with_scores(table).with_columns(guess=pl.col("score") > 0.1)


def races(table, target="y"):
    """Yield each job's name, our call, the peer's call, and the targets at the three sizes."""
    frame = table.to_pandas()
    features, y = frame.drop(columns=target), frame[target]
    numbers = table.drop(target).select(pl.selectors.numeric() - pl.selectors.ends_with("id"))
    X, labels = numbers.fill_null(0).to_numpy(), y.to_numpy()
    peer_split = partial(train_test_split, frame, test_size=0.2, stratify=y)
    split = partial(table.imbalance.split, target)
    yield "`split`", split, peer_split, (0.15, 0.7, 3)
    yield (
        '`Sampler("smote")` on NumPy',
        lambda: Sampler("smote").fit_resample(X, labels),
        lambda: SMOTE().fit_resample(X, labels),
        (0.25, 0.8, 2),
    )
    yield "`split(group=False)`", partial(split, group=False), peer_split, (1, 3, 10)
    yield (
        "`Splitter` on pandas",
        lambda: list(Splitter().split(features, y)),
        lambda: list(StratifiedKFold(shuffle=True).split(features, y)),
        (0.07, 0.2, 0.6),
    )
    yield (
        "`undersample`",
        partial(table.imbalance.undersample, target),
        lambda: RandomUnderSampler().fit_resample(features, y),
        (2, 5, 15),
    )
    scored = with_scores(table)
    scores = scored["score"].to_numpy()
    yield (
        "`metrics(intervals=True)`",
        partial(scored.imbalance.metrics, target, score="score", intervals=True),
        lambda: (roc_auc_score(labels, scores), average_precision_score(labels, scores)),
        (0.6, 1.5, 4),
    )


def print_sizes(first):
    print(f"\n| {first} | {' | '.join(f'{rows:,} rows' for rows in SIZES)} |\n|---|---|---|---|")


def peers():
    cells = {}
    for place, rows in enumerate(SIZES):
        for name, ours, peer, targets in races(mixed_table(rows)):
            our_time = seconds(ours)
            ratio = seconds(peer) / our_time
            cell = f"{ratio:.2g} [{targets[place]:g}], {our_time * 1000:.3g} ms"
            cells.setdefault(name, []).append(cell)
    print_sizes("Times as fast as the peer [target], and our time")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


def real():
    print('\n| Table | Size | `split` | `Sampler("smote")` |\n|---|---|---|---|')
    for package, name, target in REAL:
        table = corpus_tables.read(package, name).drop_nulls(target)
        jobs = races(table, target)
        ratios = [seconds(peer) / seconds(ours) for _, ours, peer, _ in (next(jobs), next(jobs))]
        print(f"| {name} | {table.height:,} x {table.width} | {ratios[0]:.2g} | {ratios[1]:.2g} |")


def method_arguments(earlier):
    """Return the arguments of each public method that `races` does not time."""
    scores, guesses = {"target": "y", "score": "score"}, {"target": "y", "prediction": "guess"}
    gate = {"target": "y", "reference": earlier.imbalance.profile("y")}
    of_target = [
        *("distribution", "summary", "plot", "features", "class_weights", "with_weights"),
        *("with_fold", "folds", "oversample", "smote", "slices", "profile", "audit", "compare"),
    ]
    of_scores = [
        *("metrics", "thresholds", "best_threshold", "calibration"),
        *("plot_precision_recall", "plot_calibration"),
    ]
    return {
        **{name: {"target": "y"} for name in of_target},
        "with_split": {"target": "y", "sizes": {"train": 0.8, "valid": 0.1, "test": 0.1}},
        "sample": {"target": "y", "fraction": 0.1},
        "mix": {"target": "category3"},
        "resample": {"target": "y", "strategy": "rose"},
        "batches": {"target": "y", "batch_size": 1024},
        "with_anomaly_score": {"target": "y", "detector": "isolation_forest"},
        **dict.fromkeys(["check", "quarantine"], gate),
        **{name: {"reference": earlier.drop("y")} for name in ("differences", "plot_differences")},
        **dict.fromkeys(["confusion", "class_report", "plot_confusion"], guesses),
        **dict.fromkeys(of_scores, scores),
        **{name: scores | {"fit_on": earlier} for name in ("with_probability", "estimate_shares")},
    }


def finish(result):
    """Run whatever is still lazy in a result."""
    if isinstance(result, pl.LazyFrame):
        result.collect()
    elif isinstance(result, list | tuple | Iterator):
        for each in result:
            finish(each)


def methods():
    cells = {}
    for rows in SIZES:
        table, earlier = (with_guesses(mixed_table(rows, seed)) for seed in (0, 1))
        calls = {"A plain copy": lambda frame: frame.filter(pl.col("id") % 50 > 0)}
        for name, arguments in method_arguments(earlier.drop("id")).items():
            calls[f"`{name}`"] = partial(called, name, arguments)
        for name, call in calls.items():
            jobs = (lambda f=frame, c=call: finish(c(f)) for frame in (table, table.lazy()))
            times = (median_seconds(job, runs=5, budget=3) * 1000 for job in jobs)
            takes_minutes = name == "`compare`" and rows == SIZES[-1]
            cell = "Not timed" if takes_minutes else ", ".join(f"{each:,.0f}" for each in times)
            cells.setdefault(name, []).append(cell)
    print_sizes("Milliseconds, eager and lazy")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


def called(name, arguments, frame):
    return getattr(frame.imbalance, name)(**arguments)


def checks_and_samples(query, steps):
    for _ in range(steps // 2):
        query = query.imbalance.check("y", max_ratio=1000).imbalance.sample("y", fraction=0.99)
    return query


def undersamples(query, steps):
    """The hardest chain: each step reads three times, and through all the steps before it."""
    for step in range(steps):
        query = query.imbalance.undersample("y", counts=48_000 - 100 * step)
    return query


def lazy():
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.parquet")
        mixed_table(1_000_000).write_parquet(file, row_group_size=10_000)
        scan = pl.scan_parquet(file)
        both = seconds(lambda: [part.collect() for part in scan.imbalance.split("y")])
        print(f"\nBoth parts of a lazy split: {both / seconds(scan.collect):.1f} plain reads [5]")

        def stable_part():
            return scan.imbalance.split("y", key="id", stable=True, seed=0, group=False)[0]

        one_day = pl.col("time") < pl.datetime(2024, 1, 2)
        share = seconds(lambda: stable_part().filter(one_day).collect())
        share /= seconds(lambda: stable_part().collect())
        print(f"One day of 100 from a stable split: {share:.0%} of the whole [10%]")
        for chain in (checks_and_samples, undersamples):
            steps = partial(chain, scan.head(50_000))
            short, long = (seconds(lambda n=n, c=steps: c(n).collect()) for n in (4, 16))
            name = chain.__name__.replace("_", " ")
            print(f"A chain of 16 {name}: {long / short:.1f} times as long as one of 4 [5]")


if __name__ == "__main__":
    print_machine("scikit-learn", "imbalanced-learn", "pandas")
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    for job in (peers, methods, real, lazy):
        if chosen(job.__name__):
            job()
