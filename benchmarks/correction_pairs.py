"""How much bias do weights remove where selection depends on a pair of columns?

    python benchmarks/correction_pairs.py

Each column of the sample is distributed as in the population, or nearly so. The bias is the error
in the mean of an outcome that the weights never see, averaged over 5 draws. A profile holds no
rows, so weights to it match single columns only.
"""

import warnings

import numpy as np
import polars as pl
from slice_tables import features

import imbalance_plugin as imb

DRAWS, ROWS = 5, 20_000
x, y, channel = map(pl.col, ("x", "y", "channel"))

# The term that raises the outcome, and lowers the log odds of being drawn.
SELECTIONS = {
    "a number by a flag": ((x > 0) != pl.col("member")) * 1.5,
    "two categories": (channel.is_in(["web", "app"]) != (pl.col("device") == "d0")) * 1.5,
    "one pair of levels": ((channel == "web") & (pl.col("device") == "d0")) * 2.0,
    "a slope that differs by a flag": (y - 0.5) * (pl.col("member") - 0.3) * 5,
    "the product of two numbers": x * (y - 0.5) * 2,
}


def errors(term, seed):
    """Return the error without weights, with those to a profile and to a frame, and their cost."""
    rng = np.random.default_rng(seed)
    population = features(ROWS, rng)
    effect = population.select(term).to_series().to_numpy()
    outcome = effect + rng.normal(size=ROWS) / 2
    drawn = rng.random(ROWS) < 1 / (1 + np.exp(0.5 + effect))
    sample, references = population.filter(drawn), (population.imbalance.profile(), population)
    weights = [sample.imbalance.with_weights(reference=x)["sample_weight"] for x in references]
    means = [np.average(outcome[drawn], weights=each) for each in (None, *weights)]
    return *(np.array(means) - outcome.mean()), (weights[1] ** 2).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    print("| Selection by | Bias removed, with a profile | With a frame | Design effect |")
    print("|---|---|---|---|")
    for name, term in SELECTIONS.items():
        plain, *weighted, cost = np.mean([errors(term, seed) for seed in range(DRAWS)], axis=0)
        removed = " | ".join(f"{1 - abs(each / plain):.0%}" for each in weighted)
        print(f"| {name} | {removed} | {cost:.2f} |", flush=True)
