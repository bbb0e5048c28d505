"""Time `compare`, check its samples and its early drops, and count how often noise fools it.

    python benchmarks/compare.py [speed] [classes] [large] [agreement] [drops] [noise]

``speed`` takes under half a minute, and each of the others a minute or two.
"""

import time

import polars as pl
from corpus_tables import read
from harness import best_seconds, chosen, gaussian_table, print_machine
from sklearn.ensemble import HistGradientBoostingClassifier

ALL_DEFAULTS = [
    *("class_weights", "random_over", "random_under", "smote", "borderline_smote"),
    *("naive_bayes", "robust_z", "isolation_forest", "autoencoder"),
]
NOISE_RUNS = 10


def timed(table, target="y", **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = table.imbalance.compare(target, seed=0, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    call = ", ".join(f"{name}={value:_}" for name, value in options.items())
    # The CPU time of worker processes is not counted.
    shown = "" if "n_jobs" in options else f", or {cpu:.1f} CPU seconds"
    print(f"`compare({call})` on {table.height:,} x {table.width - 1}: {wall:.1f} s{shown}")
    return result, cpu


def speed():
    table, X, y = gaussian_table(12_000, 20, minority=0.05)
    table.head(500).imbalance.compare("y", k=2, candidates=["smote"])  # Imports are not timed.
    result, cpu = timed(table)
    start = time.process_time()
    for seed in range(5):
        HistGradientBoostingClassifier(random_state=seed).fit(X, y)
    print(f"That is {5 * cpu / (time.process_time() - start):.0f} fits of the default booster.")
    for name in ("logistic_regression", "gradient_boosting"):
        model, row = result.fit(name), table.head(1)
        seconds = best_seconds(lambda model=model, row=row: model.predict(row), runs=100)
        print(f"{name} scores one row in {1000 * seconds:.1f} ms.")


def classes():
    """Compare on a real long tail: 46 species of animals that were trapped in a desert."""
    animals = read("ratdat", "complete").drop("genus", "species", "taxa").drop_nulls("species_id")
    print(timed(animals.sample(28_000, seed=0), "species_id")[0])


def large():
    table, _, _ = gaussian_table(1_000_000, 20, minority=0.05)
    timed(table, max_rows=50_000)


def drops():
    """Count how often the default run names the winner of a run in which nothing is dropped."""
    same = 0
    for seed in range(NOISE_RUNS):
        table, _, _ = gaussian_table(800, 2 + seed % 8, minority=0.1, seed=seed)
        if seed % 2:  # A rare class that is merely more spread out suits the detectors.
            table = table.with_columns((pl.exclude("y") - 0.7 * pl.col("y")) * (1 + pl.col("y")))
        quick, full = (
            table.imbalance.compare("y", candidates=each, seed=seed).winner
            for each in (None, ALL_DEFAULTS)
        )
        same += quick == full
    print(f"\nThe same winner as a full run in {same} of {NOISE_RUNS} runs.")


def agreement():
    """Set the gains from a fifth of the rows beside those from all of them."""
    table, _, _ = gaussian_table(30_000, 10, minority=0.02)
    whole, sample = (
        table.imbalance.compare(
            "y", candidates=ALL_DEFAULTS, max_rows=rows, seed=0
        ).table.drop_nulls("gain")
        for rows in (None, 6000)
    )
    both = sample.join(whole, on=["model", "remedy"], suffix="_all", maintain_order="left")
    print("\n| Model | Remedy | Gain, all rows | Gain, sample |\n|---|---|---|---|")
    for row in both.iter_rows(named=True):
        of_all = "{gain_all:+.3f} ({gain_low_all:+.3f} to {gain_high_all:+.3f})".format(**row)
        of_sample = "{gain:+.3f} ({gain_low:+.3f} to {gain_high:+.3f})".format(**row)
        print(f"| {row['model']} | {row['remedy']} | {of_all} | {of_sample} |")
    inside = both.select(pl.col("gain_all").is_between("gain_low", "gain_high").sum()).item()
    print(f"\nThe sample's interval holds the gain from all rows for {inside} of {both.height}.")


def noise():
    fooled = 0
    for seed in range(NOISE_RUNS):
        table, _, _ = gaussian_table(600, 10, minority=0.1, seed=seed)
        table = table.with_columns(table["y"].shuffle(seed))
        model, remedy = table.imbalance.compare("y", seed=seed).winner
        fooled += remedy != "none" or model == "naive_bayes"
    print(f"\nOn shuffled labels, a winner over doing nothing in {fooled} of {NOISE_RUNS} runs.")


if __name__ == "__main__":
    print_machine("scikit-learn")
    for job in (speed, classes, large, agreement, drops, noise):
        if chosen(job.__name__):
            job()
