"""Do intervals and promises hold as often as they say? Simulations in which the truth is known.

    python benchmarks/intervals.py [small] [large] [confidence] [shares] [class_scores] [jackknife]
    python benchmarks/intervals.py [groups] [more_groups] [few_groups] [inferred] [bootstrap]
    python benchmarks/intervals.py [group_confidence] [group_shares]

`small` (20 and 100 positives) and `large` (500 and 2,000) give the coverage of each 95% interval,
and in brackets its mean width over that of the central 95% of the estimates. `confidence` gives
how often a threshold keeps its promise. `shares` measures `estimate_shares`. `class_scores` gives
the coverage with a score for each of many classes, and `jackknife` that of the interval which
`compare` gives for its winner.

The others do the same for rows that come in groups: 30 positive ones, or 100 in `more_groups`.
There the width in brackets is over that of a percentile bootstrap of the groups, whose own coverage
`bootstrap` gives. `group=False` is shown beside. `few_groups` has ten groups in all, or ten
positive ones. `inferred` passes no `group=`, so the groups must be found first.
"""

import contextlib
import functools
import itertools
import re
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
from harness import chosen, print_machine
from scipy.special import expit, logit, softmax
from scipy.stats import betabinom, norm
from sklearn.metrics import average_precision_score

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


def reached(table, model, rate, **options):
    """Return the population's precision and recall at each threshold that was not refused."""
    found = []
    for rows in table.partition_by("run"):
        with contextlib.suppress(imb.ImbalanceError):
            found.append(rows.imbalance.best_threshold("y", "x", weight="w", **options))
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
        table = samples(np.random.default_rng(0), model, weights, positives, 0.1, runs)
        kept = reached(table, model, 0.1, **options)[measure]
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


@dataclass(frozen=True)
class Groups:
    """Groups of ``sizes`` rows, which share this part of their scores' ``noise``.

    A customer has one label. A day has a ``risk`` of its own, and its rows have either label.
    """

    sizes: tuple[int, int]
    noise: float
    risk: bool = False

    def samples(self, rng, model, weights, positives, rate, runs, count=None):
        """Draw as many groups as give about so many ``positives`` that hold a positive row.

        With ``count``, draw that many groups instead.

        Class weights undo a sample of a third of the negative customers, or of a day's negative
        rows. Uneven weights differ by group and by row, and span a factor of about 10.
        """
        spread = (0.5, 0.5 / rate - 0.5)  # Of a beta distribution whose mean is the rate.
        sizes = np.arange(self.sizes[0], self.sizes[1] + 1)
        holds = 1 - betabinom.pmf(0, sizes, *spread).mean() if self.risk else rate
        count = count or round(positives / holds)
        group = np.arange(count * runs).repeat(rng.choice(sizes, count * runs))

        def each(values):
            return values(size=count * runs)[group]

        chance = rng.random(len(group)) if self.risk else each(rng.random)
        y = chance < (each(functools.partial(rng.beta, *spread)) if self.risk else rate)
        own = rng.normal(size=len(y))
        x = self.noise**0.5 * each(rng.normal) + (1 - self.noise) ** 0.5 * own
        x += model.gap * (y & (each(rng.random) >= model.blind))
        w = np.where(y, 1.0, 3.0) if weights == "class" else np.ones(len(y))
        if weights == "uneven":
            w = np.exp(0.5 * each(rng.normal) + rng.normal(0, 0.3, len(y)))
        columns = {"y": y, "x": x, "s": model.score(x, rate), "p": x > norm.isf(rate), "w": w}
        rows = pl.DataFrame({**columns, "id": group, "run": group // count})
        drawn = (rng.random(len(y)) if self.risk else each(rng.random)) < 1 / 3
        return rows.filter(y | drawn) if weights == "class" else rows


GROUPS = {
    "10 alike rows": Groups((10, 10), 0.8),
    "10 unlike rows": Groups((10, 10), 0),
    "2 to 50 rows": Groups((2, 50), 0.5),
    "days": Groups((20, 60), 0.3, risk=True),
}
GROUP_RATE = 0.15
WEAK_GROUPS = [(30, 300, 1.5), (30, 300, 2), (30, 300, 4), (50, 1000, 2)]


def bootstrap(rng, rows, draws=200):
    """Return the central 95% of each figure, over draws of whole groups."""
    rows = rows.sort("s", descending=True)
    y, p, s, ids = (rows[name].to_numpy() for name in ("y", "p", "s", "id"))
    groups, ids = np.unique(ids, return_inverse=True)
    times = rng.multinomial(len(groups), np.full(len(groups), 1 / len(groups)), draws)
    w = times[:, ids] * rows["w"].to_numpy()
    hits, misses = w * y, w * ~y
    tp, fp = hits.cumsum(axis=1), misses.cumsum(axis=1)
    recall, ends = hits @ p / tp[:, -1], (tp + fp).clip(1e-12)
    figures = {
        "balanced_accuracy": (recall + misses @ ~p / fp[:, -1]) / 2,
        "average_precision": (hits * tp / ends).sum(axis=1) / tp[:, -1],
        "roc_auc": (misses * tp).sum(axis=1) / tp[:, -1] / fp[:, -1],
        "brier": w @ (y - s) ** 2 / w.sum(axis=1),
        "precision": hits @ p / (w @ p),
        "recall": recall,
    }
    return {name: np.quantile(each, [0.025, 0.975]) for name, each in figures.items()}


def figures_of(rows, **options):
    options |= {"by": "run", "weight": "w"}
    figures = rows.imbalance.metrics("y", "p", score="s", intervals=True, **options)
    report = rows.imbalance.class_report("y", "p", **options).filter("y")
    return figures.join(report, on="run").sort("run")


def bin_coverage(rows, model, **options):
    """Return how often the interval of a bin holds the true rate of the scores in it."""
    if model.blind:
        return None  # Its scores are no true probabilities.
    bins = rows.imbalance.calibration("y", "s", by="run", weight="w", **options)
    return bins.select(
        pl.col("predicted").is_between("observed_low", "observed_high").mean()
    ).item()


def in_groups(positives, runs, bootstrapped):
    print_header(
        "Positive groups", "Rows", "Model", "Weights", *FIGURES, "Bins", "Lowest with group=False"
    )
    for shape, name, weights in itertools.product(GROUPS, MODELS, WEIGHTS):
        rng, model = np.random.default_rng(positives), MODELS[name]
        rows = GROUPS[shape].samples(rng, model, weights, positives, GROUP_RATE, runs)
        table, truth = figures_of(rows, group="id"), model.truth(GROUP_RATE)
        first = rows.filter(pl.col("run") < bootstrapped)
        peer = [bootstrap(rng, each) for each in first.partition_by("run")]
        cells = []
        for figure in FIGURES:
            width = (table[f"{figure}_high"] - table[f"{figure}_low"]).head(bootstrapped).mean()
            held = coverage(table, figure, truth[figure])[0]
            cells.append(
                f"{held:.1%} ({width / np.mean([np.ptp(each[figure]) for each in peer]):.2f})"
            )
        bins, apart = bin_coverage(rows, model, group="id"), figures_of(first, group=False)
        lowest = min(coverage(apart, *each)[0] for each in truth.items())
        print_row(positives, shape, name, weights, *cells, bins and f"{bins:.1%}", f"{lowest:.0%}")


def few_groups(runs=RUNS // 2):
    print_header("Groups", "Rows", "Model", *FIGURES)
    sizes = {"10 in all": (0.4, "none", 10), "10 positive": (GROUP_RATE, "uneven", None)}
    for size, shape, name in itertools.product(sizes, GROUPS, MODELS):
        (rate, weights, count), model = sizes[size], MODELS[name]
        rows = GROUPS[shape].samples(
            np.random.default_rng(10), model, weights, 10, rate, runs, count
        )
        table = figures_of(rows, group="id")
        cells = (coverage(table, *each) for each in model.truth(rate).items())
        print_row(size, shape, name, *(f"{held:.1%} ({wide:.2f})" for held, wide in cells))


def scored(rng, model, rate, unit, *, shared_label=False, shared_noise=0.0):
    """Draw a row for each entry of ``unit``. A unit's rows may share their label or their noise."""
    units = unit.max() + 1
    y = (rng.random(units)[unit] if shared_label else rng.random(len(unit))) < rate
    x = shared_noise**0.5 * rng.normal(size=units)[unit] + model.gap * y
    x += (1 - shared_noise) ** 0.5 * rng.normal(size=len(unit))
    return pl.DataFrame({"y": y, "x": x, "s": model.score(x, rate), "p": x > norm.isf(rate)})


def inferred(runs=400, rate=0.3):
    """Give the coverage with no ``group=``, and how often and how far it widens the intervals."""
    model = Model(1.5)

    def patients(rng, count, each, **shared):
        unit = np.arange(count).repeat(each)
        return scored(rng, model, rate, unit, **shared).with_columns(patient_id=unit)

    def duplicates(rng):
        rows = scored(rng, model, rate, np.arange(200)).with_columns(z=rng.normal(size=200))
        return pl.concat([rows] * 5).sample(fraction=1, shuffle=True, seed=0)

    def days(rng):
        rows = GROUPS["days"].samples(rng, model, "none", 30, rate, 1)
        return rows.select("y", "x", "s", "p", day=(pl.col("id") + 20_000).cast(pl.Date))

    def weak_days(rng, count, each, effect):
        """Each day has its own rate, which gives the labels this design effect."""
        day, spread = np.arange(count).repeat(each), (each - 1) / (effect - 1) - 1
        rates = rng.beta(rate * spread, (1 - rate) * spread, count)[day]
        y = rng.random(len(day)) < rates
        x = model.draw(rng, y)
        columns = {"y": y, "x": x, "s": model.score(x, rate), "p": x > norm.isf(rate)}
        return pl.DataFrame(columns).with_columns(day=pl.Series(day).cast(pl.Date))

    def weak_patients(rng, count, each, effect):
        """The noise of the scores has this design effect. The patients' rows are mixed."""
        rows = patients(rng, count, each, shared_noise=(effect - 1) / (each - 1))
        return rows[rng.permutation(rows.height)]

    def with_categories(rng):
        rows = patients(rng, 30, 200)
        level = (4 * rows["x"] + rng.normal(0, 4, rows.height)).round().clip(-6, 9).cast(pl.Int8)
        day = pl.Series(rng.integers(60, size=rows.height)).cast(pl.Date)
        return rows.with_columns(grade=level.cast(pl.String), product_id=level, day=day)

    tables = {
        "10 patients": lambda rng: patients(rng, 10, 50, shared_label=True, shared_noise=0.8),
        "19 patients": lambda rng: patients(rng, 19, 50, shared_label=True, shared_noise=0.8),
        "10 patients, alike only in errors": lambda rng: patients(rng, 10, 50, shared_noise=0.8),
        "60 patients, alike only in errors": lambda rng: patients(rng, 60, 20, shared_noise=0.8),
        "Each row five times": duplicates,
        "Days": days,
        **{
            f"{count} {noun} of {each:,} rows, design effect {effect}": functools.partial(
                draw, count=count, each=each, effect=effect
            )
            for noun, draw in (("days", weak_days), ("patients", weak_patients))
            for count, each, effect in WEAK_GROUPS
        },
        "Independent rows with an id": lambda rng: patients(rng, 60, 20),
        "Independent rows with an id, a day and predictive categories": with_categories,
    }
    print_header("Rows", *FIGURES, "Lowest with group=False", "Widened", "Width over group=False")
    for name, draw in tables.items():
        rng, found, apart = np.random.default_rng(0), [], []
        for part in np.array_split(range(runs), runs // 20):
            drawn = (draw(rng).with_columns(w=1.0, run=run) for run in part)
            drawn = [rows for rows in drawn if rows["y"].n_unique() == 2]
            with warnings.catch_warnings(action="ignore"), imb.allow("falling_scores"):
                found += map(figures_of, drawn)
                apart.append(figures_of(pl.concat(drawn), group=False))
        found, apart, truth = pl.concat(found), pl.concat(apart), model.truth(rate)
        held = (f"{coverage(found, *each)[0]:.1%}" for each in truth.items())
        lowest = min(coverage(apart, *each)[0] for each in truth.items())
        widened = (found["brier_high"] > apart["brier_high"] + 1e-9).mean()
        width = np.mean([coverage(found, *e)[1] / coverage(apart, *e)[1] for e in truth.items()])
        print_row(name, *held, f"{lowest:.0%}", f"{widened:.0%}", f"{width:.2f}")


@dataclass(frozen=True)
class Classes:
    """Each class lies ``gap`` out on its own axis, and has ``fall`` times the last one's rows."""

    count: int
    fall: float
    gap: float

    @property
    def shares(self):
        sizes = self.fall ** np.arange(self.count)
        return sizes / sizes.sum()

    def draw(self, rng, rows):
        y = rng.choice(self.count, rows, p=self.shares)
        return rng.normal(size=(rows, self.count)) + self.gap * np.eye(self.count)[y], y

    def scored(self, rng, rows):
        x, y = self.draw(rng, rows)
        return pl.DataFrame({"y": y, "s": softmax(self.gap * x + np.log(self.shares), axis=1)})


MANY_CLASSES = [
    Classes(count, fall, gap)
    for count, fall in ((4, 0.5), (12, 0.75), (30, 0.93))
    for gap in (1, 2.5)
]


def class_scores(runs=RUNS // 2, rows=300):
    figures = ["average_precision", "roc_auc", "brier"]
    print_header("Classes", "Rows of the rarest", "Gap", *figures)
    for classes in MANY_CLASSES:
        rng = np.random.default_rng(0)
        truth = classes.scored(rng, 300_000).imbalance.metrics("y", score="s")
        drawn = classes.scored(rng, rows * runs).with_columns(run=np.arange(runs).repeat(rows))
        table = drawn.imbalance.metrics("y", score="s", by="run", group=False, intervals=True)
        cells = (coverage(table, name, truth[name].item()) for name in figures)
        cells = (f"{held:.1%} ({wide:.2f})" for held, wide in cells)
        print_row(classes.count, f"{rows * classes.shares[-1]:.0f}", classes.gap, *cells)


def jackknife(runs=RUNS // 20, rows=600):
    """The truth is the average precision of the fitted winner, on many new rows."""
    print_header("Classes", "Rows of the rarest", "Gap", "Coverage", "Too high", "Mean width")
    for classes in MANY_CLASSES:
        rng, found = np.random.default_rng(0), []
        new, labels = classes.draw(rng, 20_000)
        for _ in range(runs):
            x, y = classes.draw(rng, rows)
            options = {"model": "logistic_regression", "candidates": [], "group": False, "seed": 0}
            with warnings.catch_warnings(action="ignore"):
                comparison = pl.DataFrame(x).with_columns(y=y).imbalance.compare("y", **options)
                model = comparison.fit()
            ends = re.search(r"lies between (\S+) and (\S+),", comparison.advice).groups()
            scores = zip(model.classes_, model.predict_proba(pl.DataFrame(new)).T, strict=True)
            truth = np.mean([average_precision_score(labels == at, each) for at, each in scores])
            found.append((*map(float, ends), truth))
        low, high, truth = np.transpose(found)
        held, too_high = ((low <= truth) & (truth <= high)).mean(), (low > truth).mean()
        rarest = f"{rows * classes.shares[-1]:.0f}"
        print_row(
            classes.count, rarest, classes.gap, f"{held:.0%}", f"{too_high:.0%}",
            f"{np.mean(high - low):.3f}",
        )  # fmt: skip


def bootstrap_coverage(runs=200, positives=30):
    print_header("Rows", "Model", *FIGURES)
    for shape, name in itertools.product(GROUPS, ["strong", "blind spot"]):
        rng, model = np.random.default_rng(positives), MODELS[name]
        rows = GROUPS[shape].samples(rng, model, "none", positives, GROUP_RATE, runs)
        ends = [bootstrap(rng, each) for each in rows.partition_by("run")]
        held = (
            np.mean([each[figure][0] <= truth <= each[figure][1] for each in ends])
            for figure, truth in model.truth(GROUP_RATE).items()
        )
        print_row(shape, name, *(f"{share:.1%}" for share in held))


def group_confidence(runs=200, positives=30):
    print_header(
        "Rows", "Model", "Weights", "Asked, with confidence=0.95", "Refused", "Broken",
        "Broken with group=False",
    )  # fmt: skip
    goals = [
        ("strong", MODELS["strong"], "recall", 0.8),
        ("strong", MODELS["strong"], "precision", 0.6),
        ("flat", Model(0), "precision", GROUP_RATE + 0.0001),
    ]
    for shape, (name, model, measure, floor), weights in itertools.product(GROUPS, goals, WEIGHTS):
        rng = np.random.default_rng(0)
        rows = GROUPS[shape].samples(rng, model, weights, positives, GROUP_RATE, runs)
        options = {f"min_{measure}": floor, "confidence": 0.95}
        ours, apart = (
            reached(rows, model, GROUP_RATE, group=group, **options)[measure]
            for group in ("id", False)
        )
        counts = runs - len(ours), (ours < floor).sum(), (apart < floor).sum()
        print_row(
            shape, name, weights, f"{measure} {floor:.2f}", *(f"{n / runs:.1%}" for n in counts)
        )


def group_shares(runs=300, positives=30):
    """Both frames come in groups, and the new one has twice the rate."""
    print_header("Rows", "group=", "Coverage (width)", "Refused")
    model, truth = MODELS["strong"], 2 * GROUP_RATE
    for shape, group in itertools.product(GROUPS, ["id", False]):
        rng, found = np.random.default_rng(0), []
        for _ in range(runs):
            labelled = GROUPS[shape].samples(rng, model, "none", positives, GROUP_RATE, 1)
            new = GROUPS[shape].samples(rng, model, "none", 4 * positives, truth, 1).drop("y")
            with contextlib.suppress(imb.ImbalanceError), warnings.catch_warnings(action="ignore"):
                found.append(new.imbalance.estimate_shares("y", "x", fit_on=labelled, group=group))
        held, wide = coverage(pl.concat(found), "share", truth)
        print_row(shape, group, f"{held:.1%} ({wide:.2f})", f"{1 - len(found) / runs:.1%}")


JOBS = {
    "small": lambda: intervals([20, 100]),
    "large": lambda: intervals([500, 2000]),
    "confidence": confidence,
    "shares": shares,
    "class_scores": class_scores,
    "jackknife": jackknife,
    "groups": lambda: in_groups(30, RUNS // 2, bootstrapped=60),
    "more_groups": lambda: in_groups(100, RUNS // 10, bootstrapped=15),
    "few_groups": few_groups,
    "inferred": inferred,
    "bootstrap": bootstrap_coverage,
    "group_confidence": group_confidence,
    "group_shares": group_shares,
}

if __name__ == "__main__":
    print_machine("scipy")
    for name in filter(chosen, JOBS):
        JOBS[name]()
