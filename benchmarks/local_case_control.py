"""How much of a model is left when it learns from a small, weighted sample of the rows?

    python benchmarks/local_case_control.py [steps] [linear] [interactions] [real] [totals]

Boosted trees learn from all rows, from a random sample and from a local case-control sample, and
are scored on rows that they never saw. Both samples keep three negatives for each positive.
The trees are XGBoost's for `steps`, and otherwise scikit-learn's.
`totals` checks that the weights are unbiased. scale.py measures the memory.
"""

import time
import warnings

import numpy as np
import polars as pl
import public_tables
from harness import chosen, print_machine
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, log_loss
from xgboost import XGBClassifier

import imbalance_plugin  # noqa: F401 (adds .imbalance)

SEEDS = range(3)
WAYS = ["all rows", "random, prior corrected", "local_case_control"]
# The largest public tables that have a rare class, and that class.
REAL = {
    "fars": "Unknown",
    "kr-vs-k": "four",
    "sylva": "1",
    "nursery": "very_recom",
    "satimage": "4",
    "page-blocks": "5",
}


def simulated_table(rows, truth, seed):
    """Return 12 normal columns and 0.2 to 0.3% positives, whose log odds follow from them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(12, rows))
    if truth == "linear":
        log_odds = np.linspace(1, 0.3, 8) @ x[:8] - 7.5
    elif truth == "steps":
        steps = 3 * (x[0] > 1) + 2 * (x[1] < -0.5)
        log_odds = steps + 1.8 * np.abs(x[2]) + 1.4 * np.abs(x[3]) + 1.2 * x[5] - 12.75
    else:
        log_odds = x[0] + 1.1 * x[1] * x[2] + 1.5 * (x[3] > 1) * x[4] + 0.8 * np.abs(x[5]) - 8.1
    columns = {f"x{i}": column for i, column in enumerate(x)}
    return pl.DataFrame(columns).with_columns(y=rng.logistic(size=rows) < log_odds)


def trial(way, train, test, seed, xgboost):
    """Return the rows learned from, the seconds to resample and fit, and both scores."""
    start, rows, weights, odds = time.perf_counter(), train, None, 1
    if way != "all rows":
        strategy = "random_under" if way.startswith("random") else way
        rows = train.imbalance.resample("y", strategy, balance=1 / 3, reweight=True, seed=seed)
        weights = rows.drop_in_place("sample_weight").to_numpy()
        if way == "random, prior corrected":
            odds, weights = weights.max(), None
    # Where a class is this rare, the default of no penalty gives leaves with extreme values.
    model = HistGradientBoostingClassifier(
        max_iter=150, learning_rate=0.05, l2_regularization=10, early_stopping=False
    )
    if xgboost:
        model = XGBClassifier(n_estimators=120, learning_rate=0.1, max_depth=5, reg_lambda=10)
    model.set_params(random_state=seed)
    model.fit(rows.drop("y").to_numpy(), rows["y"], sample_weight=weights)
    seconds = time.perf_counter() - start
    p = model.predict_proba(test.drop("y").to_numpy())[:, 1]
    p = p / (p + odds * (1 - p))
    return rows.height, seconds, average_precision_score(test["y"], p), log_loss(test["y"], p)


def report(name, parts):
    """Print the means over some pairs of a training and a test table."""
    trials = [
        [trial(way, *pair, seed, name == "steps") for way in WAYS]
        for seed, pair in enumerate(parts)
    ]
    means = np.mean(trials, axis=0)
    for way, (rows, seconds, precision, loss) in zip(WAYS, means, strict=True):
        print(
            f"| {name} | {way} | {rows:,.0f} | {seconds:.1f} | {precision:.3f} "
            f"({precision / means[0, 2]:.0%}) | {1000 * loss:.1f} ({loss / means[0, 3]:.0%}) |",
            flush=True,
        )


def real_parts(name, rare):
    table = public_tables.load(name)
    features = table.drop(public_tables.TARGET)
    codes = features.with_columns(pl.col(pl.String).rank("dense"))
    table = codes.with_columns(y=table[public_tables.TARGET].cast(pl.String) == rare)
    return (table.imbalance.split("y", test_size=0.3, seed=seed) for seed in range(3))


def check_totals():
    table = simulated_table(300_000, "linear", 0).with_columns(amount=pl.col("x0").exp())
    ratios = []
    for seed in range(200):
        kept = table.imbalance.resample(
            "y", "local_case_control", counts=2000, reweight=True, seed=seed
        )
        assert np.isclose(kept.filter(y=False)["sample_weight"].sum(), (~table["y"]).sum())
        ratios.append(kept["amount"].dot(kept["sample_weight"]) / table["amount"].sum())
    print(
        f"\nThe weighted total of a positive column, from 1% of 300,000 rows, is on average "
        f"{np.mean(ratios):.2%} ± {np.std(ratios) / 200**0.5:.2%} of the truth over 200 seeds."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine("scikit-learn")
    print("| Table | Trained on | Rows | Seconds | Average precision | Log loss x 1,000 |")
    print("|---|---|---|---|---|---|")
    for truth in filter(chosen, ("steps", "linear", "interactions")):
        tables = (simulated_table(1_400_000, truth, seed) for seed in SEEDS)
        report(truth, ((table.head(1_000_000), table.tail(400_000)) for table in tables))
    for name, rare in REAL.items() if chosen("real") else ():
        report(name, real_parts(name, rare))
    if chosen("totals"):
        check_totals()
