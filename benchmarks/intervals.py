"""Do intervals and promises hold as often as they say? Simulations in which the truth is known.

    python benchmarks/intervals.py [small] [large] [confidence] [shares]

`small` (20 and 100 positives) and `large` (500 and 2,000) give the coverage of each 95% interval,
and in brackets its mean width over that of the central 95% of the estimates. `confidence` gives
how often a threshold keeps its promise. `shares` measures `estimate_shares`.
"""

import itertools
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
from harness import chosen, print_machine
from scipy.special import expit, logit
from scipy.stats import norm

import imbalance_plugin as imb

RUNS = 1000
ROWS_AT_ONCE = 1_000_000
FIGURES = ["balanced_accuracy", "average_precision", "roc_auc", "brier", "precision", "recall"]
GRID = np.linspace(-9, 12, 42_001)


@dataclass(frozen=True)
class Model:
    """Negatives are standard Gaussians. Positives lie ``gap`` higher, but for a ``blind`` share."""

    gap: float
    blind: float = 0

    def centers(self, rng, y):
        return self.gap * (y & (rng.random(len(y)) >= self.blind))

    def draw(self, rng, y):
        return rng.normal(self.centers(rng, y))

    def score(self, x, rate):
        return expit(self.gap * x - self.gap**2 / 2 + logit(rate))

    def recall(self, x):
        return (1 - self.blind) * norm.sf(x - self.gap) + self.blind * norm.sf(x)

    def precision(self, x, rate):
        found = rate * self.recall(x)
        return found / (found + (1 - rate) * norm.sf(x))

    def truth(self, rate):
        """Integrate each figure over the population, for a cut that flags ``rate`` of negatives."""
        cut, score = norm.isf(rate), self.score(GRID, rate)
        positives, negatives = -np.gradient(self.recall(GRID)), -np.gradient(norm.sf(GRID))
        return {
            "balanced_accuracy": (self.recall(cut) + 1 - rate) / 2,
            "average_precision": positives @ self.precision(GRID, rate),
            "roc_auc": positives @ norm.cdf(GRID),
            "brier": rate * positives @ (1 - score) ** 2 + (1 - rate) * negatives @ score**2,
            "precision": self.precision(cut, rate),
            "recall": self.recall(cut),
        }


MODELS = {"weak": Model(0.75), "strong": Model(2.5), "blind spot": Model(3.5, 0.15)}
WEIGHTS = ["none", "class", "uneven"]
RATES = {20: 0.02, 100: 0.05, 500: 0.1, 2000: 0.2}


def samples(rng, model, weights, positives, rate, runs):
    """Draw independent rows, of which ``positives`` are expected to be positive in each run.

    With class weights, the sample has as many negatives as positives. With uneven weights, it
    favors high scores, and further noise makes the weights span a factor of about 40.
    """
    drawn_rate = 0.5 if weights == "class" else rate
    rows = round(positives / drawn_rate)
    y = rng.random(rows * runs) < drawn_rate
    noise = rng.normal(size=len(y))
    w = np.where(y, rate / drawn_rate, (1 - rate) / (1 - drawn_rate))
    if weights == "uneven":
        noise += 0.5  # That multiplies the density by a known factor, which the weight undoes.
        w = np.exp(-0.5 * noise + rng.normal(0, 0.8, len(y)))
    x = model.centers(rng, y) + noise
    columns = {"y": y, "x": x, "s": model.score(x, rate), "p": x > norm.isf(rate), "w": w}
    return pl.DataFrame(columns).with_columns(run=np.arange(runs, dtype=np.int32).repeat(rows))


def measured(rng, model, weights, positives, rate, runs=RUNS):
    """Return each run's figures and intervals."""
    options = {"by": "run", "weight": None if weights == "none" else "w"}
    tables = []
    for part in np.array_split(range(runs), 1 + int(runs * positives / rate / ROWS_AT_ONCE)):
        rows = samples(rng, model, weights, positives, rate, len(part)).imbalance
        figures = rows.metrics("y", "p", score="s", intervals=True, **options)
        tables.append(figures.join(rows.class_report("y", "p", **options).filter("y"), on="run"))
    return pl.concat(tables)


def coverage(table, name, truth):
    """Return how often an interval holds the truth, and how wide it is beside what it must be."""
    low, high = table[f"{name}_low"], table[f"{name}_high"]
    spread = table[name].quantile(0.975, "linear") - table[name].quantile(0.025, "linear")
    return ((low <= truth) & (high >= truth)).mean(), (high - low).mean() / spread


def print_header(*names):
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def print_row(*values):
    print(f"| {' | '.join(map(str, values))} |", flush=True)


def intervals(sizes):
    print_header("Positives", "Model", "Weights", *FIGURES)
    for positives, name, weights in itertools.product(sizes, MODELS, WEIGHTS):
        model, rate = MODELS[name], 0.02 if weights == "class" else RATES[positives]
        table = measured(np.random.default_rng(positives), model, weights, positives, rate)
        cells = (coverage(table, *each) for each in model.truth(rate).items())
        print_row(positives, name, weights, *(f"{held:.1%} ({wide:.2f})" for held, wide in cells))


def promise(rng, model, weights, positives, runs, **options):
    """Return the population's precision and recall at each threshold that was not refused."""
    rate, found = 0.1, []
    for rows in samples(rng, model, weights, positives, rate, runs).partition_by("run"):
        try:
            found.append(rows.imbalance.best_threshold("y", "x", weight="w", **options))
        except imb.ImbalanceError:
            continue
    return {
        "precision": model.precision(np.array(found), rate),
        "recall": model.recall(np.array(found)),
    }


def confidence(runs=300):
    """A refusal breaks no promise. The flat model's precision is just short at every threshold."""
    print_header(
        "Positives",
        "Model",
        "Weights",
        "Asked, with confidence=0.9",
        "Refused",
        "Broken",
        "Reached",
    )
    goals = [
        ("strong", MODELS["strong"], "recall", 0.8),
        ("strong", MODELS["strong"], "precision", 0.6),
        ("weak", MODELS["weak"], "precision", 0.15),
        ("flat", Model(0), "precision", 0.1001),
    ]
    for positives, (name, model, measure, floor), weights in itertools.product(
        [40, 400], goals, WEIGHTS
    ):
        options = {f"min_{measure}": floor, "confidence": 0.9}
        reached = promise(np.random.default_rng(0), model, weights, positives, runs, **options)
        kept = reached[measure]
        rates = (f"{count / runs:.1%}" for count in (runs - len(kept), (kept < floor).sum()))
        middle = f"{np.median(kept):.2f}" if len(kept) else ""
        print_row(positives, name, weights, f"{measure} {floor:.2f}", *rates, middle)


def estimated(rng, model, positives, rate, new_rates, new_rows, drift=0):
    """Return `estimate_shares`, and the mean calibrated score, for each new rate."""
    y = np.arange(round(positives / rate)) < positives
    labelled = pl.DataFrame({"y": y, "x": model.draw(rng, y)})
    rates = np.repeat(new_rates, new_rows)
    y = rng.random(len(rates)) < rates
    new = pl.DataFrame({"rate": rates, "x": model.draw(rng, y) + drift * ~y})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = new.imbalance.estimate_shares("y", "x", fit_on=labelled, by="rate")
    # The peer has the true probabilities at the old rate, which no calibration can better.
    averaged = model.score(new["x"].to_numpy(), rate).reshape(len(new_rates), -1).mean(axis=1)
    codes = {each.message.code for each in caught}
    return table.with_columns(
        averaged=averaged, **{code: code in codes for code in ("score_shift", "weak_scores")}
    )


def shares(runs=RUNS // 2, rate=0.05, new_rows=20_000):
    print_header(
        "Positives", "ROC AUC", "Drift", "True share", "Error", "Of averaging", "Ratio",
        "Coverage (width)", "score_shift", "weak_scores",
    )  # fmt: skip
    cases = [(400, 0.8, 0), (400, 0.95, 0), (20, 0.8, 0), (20, 0.95, 0), (400, 0.8, 0.2)]
    for positives, auc, drift in cases:
        rng, model = np.random.default_rng(0), Model(norm.ppf(auc) * 2**0.5)
        settings = model, positives, rate, [rate / 5, rate, rate * 5], new_rows, drift
        table = pl.concat(estimated(rng, *settings) for _ in range(runs))
        for (truth,), part in table.group_by("rate", maintain_order=True):
            ours, peer = ((part[name] - truth).abs().mean() for name in ("share", "averaged"))
            held, wide = coverage(part, "share", truth)
            print_row(
                positives, auc, drift, f"{truth:.0%}", f"{ours:.4f}", f"{peer:.4f}",
                f"{ours / peer:.2f}", f"{held:.1%} ({wide:.2f})",
                *(f"{part[code].mean():.1%}" for code in ("score_shift", "weak_scores")),
            )  # fmt: skip


JOBS = {
    "small": lambda: intervals([20, 100]),
    "large": lambda: intervals([500, 2000]),
    "confidence": confidence,
    "shares": shares,
}

if __name__ == "__main__":
    print_machine("scipy")
    for name in filter(chosen, JOBS):
        JOBS[name]()
