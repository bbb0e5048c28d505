"""Time `compare` with its defaults, check its samples, and count how often noise fools it.

    python benchmarks/compare.py [speed] [large] [agreement] [noise]

``speed`` takes under half a minute, and each of the others a minute or two.
"""

import time

import polars as pl
from harness import chosen, gaussian_table, print_machine

NOISE_RUNS = 20


def timed(table, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    table.imbalance.compare("y", seed=0, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    call = ", ".join(f"{name}={value:_}" for name, value in options.items())
    # The CPU time of worker processes is not counted.
    shown = "" if "n_jobs" in options else f"{cpu:.1f}"
    print(f"| `compare({call})` | {table.height:,} x 20 | {wall:.1f} | {shown} |", flush=True)


def speed():
    print("| Job | Table | Seconds | CPU seconds |\n|---|---|---|---|")
    table, _, _ = gaussian_table(5000, 20, minority=0.05)
    timed(table)
    timed(table, n_jobs=-1)


def large():
    table, _, _ = gaussian_table(1_000_000, 20, minority=0.05)
    timed(table, max_rows=50_000)


def agreement():
    """Set the gains from a fifth of the rows beside those from all of them."""
    table, _, _ = gaussian_table(30_000, 10, minority=0.02)
    whole, sample = (
        table.imbalance.compare("y", max_rows=rows, seed=0).table.drop_nulls("gain")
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
    for job in (speed, large, agreement, noise):
        if chosen(job.__name__):
            job()
