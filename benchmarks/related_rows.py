"""Related rows: whether scores stay honest, which ties are found, and what looking costs.

python benchmarks/related_rows.py [noise] [idle] [real] [cost]
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import public_tables
from harness import chosen, gaussian_table, median_seconds, print_machine
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import imbalance_plugin as imb

FEATURES = ["x0", "x1", "x2", "x3"]
# What rows share, how many groups there are, their rows, and how many tables are drawn.
NOISE = [
    ("customer", 20, 2, 200),
    ("customer", 20, 50, 200),
    ("customer", 100, 2, 100),
    ("customer", 300, 8, 20),
    ("customer", 5000, 2, 4),
    ("customer", 5000, 50, 1),
    ("day", 365, 30, 8),
    ("copy", 1000, 2, 10),
]


def noise_table(shared, groups, each, seed):
    """The rows of a group have alike features. Their label has nothing to do with the features."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.arange(groups).repeat(each))
    values = rng.normal(size=(len(FEATURES), groups))[:, group]
    if shared != "copy":
        values += rng.normal(0, 0.05, values.shape)
    label = rng.permutation(np.arange(groups) < 0.3 * groups)[group]
    rows = pl.DataFrame(dict(zip(FEATURES, values, strict=True)) | {"y": label})
    if shared == "day":
        risk = rng.beta(0.3, 3, groups)[group]
        return rows.with_columns(day=pl.Series(group).cast(pl.Date), y=rng.random(len(risk)) < risk)
    return rows.with_columns(customer_id=group) if shared == "customer" else rows


def forest():
    return RandomForestClassifier(10, random_state=0)


def forest_auc(train, test):
    model = forest().fit(train[FEATURES], train["y"])
    return roc_auc_score(test["y"], model.predict_proba(test[FEATURES])[:, 1])


def three_scores(rows, seed):
    compared = rows.imbalance.compare(
        "y", model=forest(), candidates=[], metric="roc_auc", seed=seed
    )
    peer = train_test_split(rows, test_size=0.2, stratify=rows["y"], random_state=seed)
    ours = rows.imbalance.split("y", seed=seed)
    return forest_auc(*ours), compared.table["roc_auc"][0], forest_auc(*peer)


def noise():
    print("\n| Rows share a | Groups | Rows each | `split` | `compare` | `train_test_split` |")
    print("|---|---|---|---|---|---|")
    for *shape, tables in NOISE:
        scores = [three_scores(noise_table(*shape, seed), seed) for seed in range(tables)]
        means = [f"{mean:.2f}" for mean in np.mean(scores, axis=0)]
        print("|", " | ".join(map(str, [*shape, *means])), "|", flush=True)


def said_by_split(rows, target):
    """Return what a split with no options says of related rows, if anything."""
    allowed = imb.allow("related_rows", "resampled_rows")
    with allowed, warnings.catch_warnings(record=True, action="always") as caught:
        rows.imbalance.split(target, seed=0)
    ours = (each.message for each in caught if each.category is imb.ImbalanceWarning)
    return " ".join(str(each) for each in ours if each.code == "related_rows")


def idle(tables=1000):
    found = 0
    for seed in range(tables):
        rng = np.random.default_rng(seed)
        size = int(10 ** rng.uniform(2, 4.3))
        rows = pl.DataFrame(
            {
                "x": rng.normal(size=size),
                "user_id": rng.integers(size // rng.integers(2, 10), size=size),
                "store_id": rng.zipf(1.5, size),
                "day": pl.Series(rng.integers(rng.integers(20, 700), size=size)).cast(pl.Date),
                "y": rng.random(size) < 10 ** rng.uniform(-2, -0.3),
            }
        )
        found += bool(said_by_split(rows, "y"))
    print(f"\nWith ids and dates that say nothing: a tie in {found} of {tables:,} tables.")


def real():
    print("\nflights:", said_by_split(public_tables.flights(), "disrupted"))
    for name in public_tables.names():
        if said := said_by_split(public_tables.load(name), public_tables.TARGET):
            print(f"{name}: {said}", flush=True)


def cost():
    rng, size = np.random.default_rng(0), 5_000_000
    rows = gaussian_table(size, 10, 0.01)[0].with_columns(
        user_id=rng.integers(size // 10, size=size),
        day=pl.Series(np.arange(size) * 365 // size).cast(pl.Date),
        country=pl.Series(rng.integers(30, size=size)).cast(pl.String),
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows.write_parquet(folder / "rows.parquet")

        def write_parts(group):
            parts = pl.scan_parquet(folder / "rows.parquet").imbalance.split("y", group=group)
            for at, part in enumerate(parts):
                part.sink_parquet(folder / f"{at}.parquet")

        looking, plain = (median_seconds(lambda g=g: write_parts(g)) for g in (None, False))
    print(
        f"\nParquet to Parquet, {size:,} rows: {looking:.2f} s, and {plain:.2f} s with "
        f"group=False. That is {looking / plain:.2f} times as long, for a target of 1.25."
    )


if __name__ == "__main__":
    print_machine("scikit-learn")
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    for job in (noise, idle, real, cost):
        if chosen(job.__name__):
            job()
