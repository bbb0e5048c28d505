"""Resample within 10,000 small groups, beside a plain Polars window that undersamples them.

python benchmarks/groups.py [strategy ...]
"""

import numpy as np
import polars as pl
from harness import chosen, gaussian_table, median_seconds, print_machine

ROWS, GROUPS = 500_000, 10_000


def by_window(table):
    place = pl.int_range(pl.len()).shuffle().over("group", "y")
    smallest = pl.min_horizontal(pl.sum("y"), pl.len() - pl.sum("y")).over("group")
    return table.filter(place < smallest)


if __name__ == "__main__":
    print_machine()
    groups = np.random.default_rng(1).integers(GROUPS, size=ROWS)
    table = gaussian_table(ROWS, 10, 0.1)[0].with_columns(group=groups)
    window = median_seconds(lambda: by_window(table))
    print(f"{ROWS:,} x 10, 10% in {GROUPS:,} groups\n")
    print(f"| Job | Seconds | Times the window |\n|---|---|---|\n| window | {window:.2f} | 1 |")
    for name in filter(chosen, ["random_under", "random_over", "smote"]):
        seconds = median_seconds(lambda name=name: table.imbalance.resample("y", name, by="group"))
        print(f"| `{name}` | {seconds:.2f} | {seconds / window:.1f} |", flush=True)
