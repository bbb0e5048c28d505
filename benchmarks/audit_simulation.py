"""How often the audit raises a false alarm, and how often it finds a planted fault.

    python benchmarks/audit_simulation.py [job ...]

A job is clean, trivial, grouped or dependent, one size of them such as clean:200, faults, or a
fault's name. Every table is seeded by its number, so a run can be repeated. An audit is given every
input that it can test: segments, time, expected shares, a reference and a test frame. It runs once
with the reference as a frame, and once with its profile, read back from JSON.
"""

import sys
import warnings
from datetime import date

import numpy as np
import polars as pl

import imbalance_plugin as imb

REGIONS = np.array(["north", "south", "east", "west"])
MIX = np.array([0.4, 0.3, 0.2, 0.1])

# Rows, minority share, and how many audits to run.
SIZES = [
    (200, 0.1, 300),
    (2_000, 0.1, 200),
    (10_000, 0.05, 100),
    (100_000, 0.01, 50),
    (1_000_000, 0.005, 20),
]
FAULT_ROWS, FAULT_RATE, FAULT_RUNS = 100_000, 0.005, 40

# These only state class counts, so they are never false. Twenty customers often hold no fraud.
FACTS = {"class_imbalance", "too_few_minority", "single_class", "unexpected_class"}


def table(rng, rows, rate, *, mix=MIX, shift=0.0, late=1.0, south=1.0, first_id=0):
    """Draw a year of payments. ``late`` and ``south`` multiply the rate in those rows."""
    region = rng.choice(len(REGIONS), rows, p=mix / mix.sum())
    is_late = np.arange(rows) >= 0.75 * rows
    y = rng.random(rows) < rate * np.where(is_late, late, 1) * np.where(region == 1, south, 1)
    frame = pl.DataFrame(
        {
            "id": first_id + rng.permutation(rows),
            "day": np.datetime64(date(2025, 1, 1))
            + (np.arange(rows) * 365 // rows).astype("m8[D]"),
            "region": pl.Series(REGIONS).gather(region),
            "score": rng.normal(shift, size=rows),
            "amount": rng.lognormal(3, size=rows).round(2),
            "items": rng.poisson(2, rows),
            "card": rng.random(rows) < 0.3,
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 90, rows)),
            "y": y,
        }
    )
    return frame.fill_nan(None)


def next_year(rng, rows, rate):
    later = pl.col("day").dt.offset_by("1y")
    return table(rng, rows // 4, rate, first_id=rows).with_columns(later)


def inputs(rng, rows, rate):
    """The options of an audit of a table from the undisturbed population."""
    return {
        "segments": "region",
        "time": "day",
        "expected": {True: rate, False: 1 - rate},
        "reference": table(rng, rows, rate),
        "test": next_year(rng, rows, rate),
    }


def clean(rng, rows, rate):
    return table(rng, rows, rate), inputs(rng, rows, rate)


def trivial(rng, rows, rate):
    """Prevalence, one segment's share and rate, the late rate and a feature are all 5% off."""
    mix = MIX * [1, 1, 1.05, 1]
    frame = table(rng, rows, rate * 1.05, mix=mix, late=1.05, south=1.05)
    return frame.with_columns(pl.col("amount") * 1.05), inputs(rng, rows, rate)


def grouped(rng, rows, rate):
    """Customers have 10 rows on average, which share a label, a region and a score."""

    def customers():
        people = table(rng, rows // 10, rate).rename({"id": "customer"})
        frame = people[np.arange(people.height).repeat(rng.geometric(0.1, people.height))]
        return frame.with_columns(amount=rng.lognormal(3, size=frame.height))

    options = {"group": "customer", "reference": customers(), "test": None}
    return customers(), inputs(rng, rows, rate) | options


def one_hot(rng, rows):
    levels = {f"kind{count}": rng.integers(count, size=rows) for count in (10, 20, 30)}
    return pl.DataFrame(levels).to_dummies()


def derived(rng, rows):
    a, b = rng.integers(1, 100, (2, rows))
    return pl.DataFrame({"a": a, "b": b, "sum": a + b, "difference": a - b, "ratio": a / b})


def zero_heavy(rng, rows):
    active = rng.random(rows) < 0.7
    counts = active * rng.poisson(0.4, (3, rows))
    amounts = (counts > 0) * rng.lognormal(3, size=(3, rows)).round(2)
    return pl.DataFrame(np.vstack([counts, amounts]).T)


def correlated(rng, rows):
    answers = rng.normal(size=(rows, 1)) + rng.normal(0, 0.4, (rows, 8))
    return pl.DataFrame(answers.round().clip(-2, 2))


def nested(rng, rows):
    area = rng.integers(rows, size=rows)
    return pl.DataFrame({"area": area, "district": area // 20, "state": area // 200})


DEPENDENT_COLUMNS = {
    "one-hot": one_hot,
    "derived": derived,
    "zero-heavy": zero_heavy,
    "correlated": correlated,
    "nested": nested,
}


def dependent(rng, rows, rate):
    """The only features depend on each other, and many rows are equal by chance."""
    columns = list(DEPENDENT_COLUMNS.values())[rng.integers(len(DEPENDENT_COLUMNS))]
    both = columns(rng, 2 * rows).with_columns(y=rng.random(2 * rows) < rate)
    return both.head(rows), {"reference": both.tail(rows)}


def planted(rng, rows, rate):
    """Map each fault, named by its check's code, to a function that gives a table and options."""
    y, noise = pl.col("y"), pl.lit(pl.Series(rng.random(rows)))

    def draw(rate=rate, **changes):
        return table(rng, rows, rate, **changes)

    def with_rare_rows_again(**changes):
        frame = draw()
        again = frame.filter(y).head(round(0.03 * rows * rate))
        both = pl.concat([frame, again.with_columns(pl.col("id") + 2 * rows, **changes)])
        return both.sort("day", maintain_order=True), {}

    def overlapping():
        frame = draw()
        test = pl.concat([next_year(rng, rows, rate), frame.head(rows // 100)])
        return frame, {"test": test.drop("id"), "time": None}

    def in_cents_beside_a_wild_value():
        wild = pl.when(pl.int_range(rows) == 0).then(999_999_999).otherwise("amount")
        reference = draw().with_columns(amount=wild)
        return draw().with_columns(pl.col("amount") * 100), {"reference": reference}

    def with_other_levels():
        shop = (noise * 400).cast(pl.Int32)
        reference = draw().with_columns(shop=pl.format("old {}", shop))
        return draw().with_columns(shop=pl.format("new {}", shop)), {"reference": reference}

    hidden = pl.when(noise >= pl.when(y).then(0.2).otherwise(0.05)).then("score")
    return {
        "prevalence_mismatch": lambda: (draw(2 * rate), {"reference": None}),
        "label_drift": lambda: (draw(late=2), {}),
        "missing_class": lambda: (draw(0), {}),
        "segment_coverage": lambda: (draw(mix=MIX * [1, 1, 1, 0.7]), {}),
        "covariate_shift": lambda: (draw(shift=0.15), {}),
        "covariate_shift:units": in_cents_beside_a_wild_value,
        "covariate_shift:spread": lambda: (draw().with_columns(pl.col("score") * 2), {}),
        "covariate_shift:levels": with_other_levels,
        "schema_mismatch:dropped": lambda: (draw().drop("items"), {}),
        "schema_mismatch:text": lambda: (draw().cast({"items": pl.String}), {}),
        "segment_label_rate": lambda: (draw(south=2), {}),
        "sorted_by_label": lambda: (draw().sort(pl.col("day").dt.month(), y), {}),
        "identifier_leak": lambda: (draw().with_columns(pl.col("id") + y * 0.7 * rows), {}),
        "target_proxy": lambda: (draw().with_columns(refund=y ^ (noise < 0.005)), {}),
        "partial_leak": lambda: (draw().with_columns(refund=y & (noise < 0.2)), {}),
        "placeholder_values": lambda: (draw().with_columns(pl.col("age").fill_null(-1)), {}),
        "label_dependent_missingness": lambda: (draw().with_columns(score=hidden), {}),
        "duplicate_rows": with_rare_rows_again,
        "conflicting_labels": lambda: with_rare_rows_again(y=False),
        "split_contamination": overlapping,
    }


def audits(frame, options):
    """Return the findings with the reference as a frame, and with its stored profile."""

    def findings(**changes):
        return frame.imbalance.audit("y", ignore="minority_overlap", **options | changes).findings

    if options["reference"] is None:
        return [findings()] * 2
    same = {name: options.get(name) for name in ("segments", "group")}
    stored = options["reference"].imbalance.profile("y", **same).to_json()
    return findings(), findings(reference=imb.Profile.from_json(stored))


def false_alarms(scenario, rows, rate, seeds):
    """Return the false warnings and errors of each audit that had any: by frame, and by profile."""
    alarms = [], []
    for seed in seeds:
        both = audits(*scenario(np.random.default_rng([rows, seed]), rows, rate))
        for so_far, findings in zip(alarms, both, strict=True):
            if codes := {f.code for f in findings if f.severity != "info"} - FACTS:
                so_far.append(codes)
    return alarms


def times_found(fault, seeds, rows=FAULT_ROWS, rate=FAULT_RATE):
    """Count the audits that find a fault: with a frame, and with a profile."""
    found, code = np.zeros(2, int), fault.partition(":")[0]
    for seed in seeds:
        rng = np.random.default_rng(seed)
        frame, options = planted(rng, rows, rate)[fault]()
        both = audits(frame, inputs(rng, rows, rate) | options)
        found += [any(finding.code == code for finding in findings) for findings in both]
    return found.tolist()


def main(jobs):
    def show(*cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    print("| Table | Rows | Audits | With a frame | With a profile |\n|---|---|---|---|---|")
    for scenario in (clean, trivial, grouped, dependent):
        for rows, rate, runs in SIZES:
            if not jobs or {scenario.__name__, f"{scenario.__name__}:{rows}"} & jobs:
                results = [
                    " ".join([f"{len(alarms) / runs:.1%} warn", *sorted(set().union(*alarms))])
                    for alarms in false_alarms(scenario, rows, rate, range(runs))
                ]
                show(scenario.__name__, f"{rows:,}", runs, *results)
    for fault in planted(np.random.default_rng(0), 1, FAULT_RATE):
        if not jobs or {"faults", fault} & jobs:
            results = (f"{n / FAULT_RUNS:.1%} found" for n in times_found(fault, range(FAULT_RUNS)))
            show(f"`{fault}`", f"{FAULT_ROWS:,}", FAULT_RUNS, *results)


if __name__ == "__main__":
    warnings.simplefilter("error", imb.ImbalanceWarning)  # A check that crashed is not a quiet one.
    main(set(sys.argv[1:]))
