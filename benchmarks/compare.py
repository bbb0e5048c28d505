"""Time `compare` with its defaults, and count how often it is fooled by pure noise.

    python benchmarks/compare.py [speed] [noise]

``noise`` takes several minutes.
"""

import time

from harness import chosen, gaussian_table, print_machine

NOISE_RUNS = 20


def speed():
    table, _, _ = gaussian_table(5000, 20, minority=0.05)
    print("| Job | Table | Seconds | Target |\n|---|---|---|---|")
    for n_jobs, target in [(None, "about 60"), (-1, "")]:
        start = time.perf_counter()
        table.imbalance.compare("y", seed=0, n_jobs=n_jobs)
        seconds = time.perf_counter() - start
        print(f"| `compare(n_jobs={n_jobs})` | 5,000 x 20 | {seconds:.0f} | {target} |", flush=True)


def noise():
    print("\n| Seed | Model | Remedy |\n|---|---|---|")
    fooled = 0
    for seed in range(NOISE_RUNS):
        table, _, _ = gaussian_table(600, 10, minority=0.1, seed=seed)
        table = table.with_columns(table["y"].shuffle(seed))
        model, remedy = table.imbalance.compare("y", seed=seed, n_jobs=-1).winner
        fooled += remedy != "none" or model == "naive_bayes"
        print(f"| {seed} | {model} | {remedy} |", flush=True)
    print(f"\nA winner over doing nothing in {fooled} of {NOISE_RUNS} runs. Target: 1 in 10.")


if __name__ == "__main__":
    print_machine("scikit-learn")
    for job in (speed, noise):
        if chosen(job.__name__):
            job()
