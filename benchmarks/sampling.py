"""How fast, how fair and how stable are draws by chance and by key?

    python benchmarks/sampling.py [speed] [rates] [stability] [labels]

`speed` races pandas on 5 million rows. `rates` counts how often each row is drawn over many seeds.
`stability` adds 1% more rows, or shuffles them. `labels` follows the manual's recipe for choosing
rows to label. scale.py measures the memory.
"""

import numpy as np
import polars as pl
from harness import chosen, print_header, print_machine, race

import imbalance_plugin  # noqa: F401 (adds .imbalance)

SEEDS = 1000


def speed():
    rng, rows = np.random.default_rng(0), 5_000_000
    table = pl.DataFrame({"id": np.arange(rows), "x": rng.normal(size=rows), "w": rng.random(rows)})
    peer = table.to_pandas()
    print_header()
    for n in (1000, 100_000, 1_000_000):
        race(
            f"sample(n={n:_}, chance=)",
            "5M x 3",
            lambda n=n: table.imbalance.sample(n=n, chance="w"),
            lambda n=n: peer.sample(n, weights="w"),
            1,
        )


def rates():
    """If all is fair, the errors in standard deviations have a root mean square of 1."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"id": range(500), "w": rng.lognormal(size=500), "x": rng.random(500)})
    print("\n| Rows drawn of 500 | Error of the rates | Largest | Weighted total over the truth |")
    print("|---|---|---|---|")
    for n in (10, 100, 300):
        drawn = pl.concat(
            table.imbalance.sample(n=n, chance="w", reweight=True, seed=seed).with_columns(
                seed=seed
            )
            for seed in range(SEEDS)
        )
        chances = _capped(table["w"].to_numpy(), n)
        errors = np.bincount(drawn["id"], minlength=500) / SEEDS - chances
        assert not errors[chances == 1].any()
        z = errors[chances < 1] / np.sqrt(chances * (1 - chances) / SEEDS)[chances < 1]
        totals = (
            drawn.group_by("seed").agg(pl.col("x").dot("sample_weight"))["x"] / table["x"].sum()
        )
        print(
            f"| {n} | {np.sqrt(np.mean(z**2)):.2f} | {np.abs(z).max():.1f} | "
            f"{totals.mean():.3f} ± {totals.std() / SEEDS**0.5:.3f} |",
            flush=True,
        )


def _capped(values, n):
    low, high = 0, 1 / values.min()
    for _ in range(100):
        scale = (low + high) / 2
        low, high = (scale, high) if np.minimum(1, scale * values).sum() < n else (low, scale)
    return np.minimum(1, high * values)


def stability():
    rng, rows = np.random.default_rng(0), 1_010_000
    table = pl.DataFrame(
        {"id": np.arange(rows), "y": rng.random(rows) < 0.02, "size": rng.lognormal(5, 1, rows)}
    )
    calls = {
        "undersample": lambda rows, **key: rows.undersample("y", seed=0, **key),
        "sample": lambda rows, **key: rows.sample(n=40_000, chance="size", seed=0, **key),
        "mix": lambda rows, **key: rows.mix("y", size="size", n=8e6, seed=0, **key),
    }
    print("\n| Call | `key=` | Kept rows lost to 1% more | To a shuffle |\n|---|---|---|---|")
    earlier = table.head(1_000_000)
    for name, call in calls.items():
        for key in (None, "id"):
            kept, *others = (
                set(call(each.imbalance, key=key)["id"])
                for each in (earlier, table, earlier.sample(fraction=1, shuffle=True, seed=0))
            )
            lost = " | ".join(f"{len(kept - each) / len(kept):.1%}" for each in others)
            print(f"| `{name}` | {key} | {lost} |")


def labels():
    rng = np.random.default_rng(0)
    risk = rng.beta(0.05, 5, 100_000)
    table = pl.DataFrame({"score": risk, "flagged": risk > 0.1, "y": rng.random(100_000) < risk})
    truth = table.filter("y")["flagged"].mean()
    print("\n| Chance of 2,000 labels | Error of the recall | Interval covers |\n|---|---|---|")
    for name, chance in {"Equal": None, "Root": pl.col("score").clip(0.001).sqrt()}.items():
        found = pl.concat(
            table.imbalance.sample(n=2000, chance=chance, reweight=True, seed=seed)
            .imbalance.class_report("y", "flagged")
            .filter("y")
            for seed in range(200)
        )
        error = ((found["recall"] - truth) ** 2).mean() ** 0.5
        covers = ((found["recall_low"] <= truth) & (found["recall_high"] >= truth)).mean()
        print(f"| {name} | {error:.3f} | {covers:.1%} |", flush=True)


if __name__ == "__main__":
    print_machine("pandas")
    for job in (speed, rates, stability, labels):
        if chosen(job.__name__):
            job()
