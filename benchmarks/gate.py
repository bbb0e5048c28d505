"""Replay real and made-up tables through the gate, night by night, healthy and broken.

    python benchmarks/gate.py [tables[=PATTERN]] [retail=PATH] [fixed] [rolling] [other[=PATTERN]]
                              [relations[=RUNS]] [evidently=PYTHON] [--broken=20] [--show]

Each night goes through ``check(target, reference=baseline)`` with no other option, and each
baseline goes through JSON. ``--broken`` is the number of nights of each table on which every
breakage is planted. ``--show`` prints each healthy night that stops, and each miss.
`gate_evidently.py` judges the same flights, under a Python that has `evidently` and `pandas<3`.
"""

import json
import re
import subprocess
import sys
import tempfile
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import gate_breakages
import gate_tables
import numpy as np
import polars as pl
from public_tables import flights

import imbalance_plugin as imb

WINDOW, LATER = 56, gate_breakages.LATER_BREAKAGES
BROKEN_NIGHTS = next((int(x[9:]) for x in sys.argv if x.startswith("--broken=")), 20)
EVENING = ["sched_dep_time", "dep_time", "hour", "time_hour", "sched_arr_time", "arr_time"]


def some(rows, share):
    return pl.Series(np.random.default_rng(rows.height).random(rows.height) < share)


def null_in(name, share):
    return lambda rows, _: rows.with_columns(pl.when(~some(rows, share)).then(name))


def changed(**columns):
    return lambda rows, _: rows.with_columns(**columns)


def without(condition):
    return lambda rows, _: rows.filter(~condition)


# Each takes tonight's rows and those of a week ago. The first finding must name one of the rest.
BREAKAGES = {
    "miles become km": (changed(distance=pl.col("distance") * 1.609), "distance"),
    "minutes become seconds": (changed(air_time=pl.col("air_time") * 60), "air_time"),
    "an airport is missing": (without(pl.col("origin") == "LGA"), "origin"),
    "a carrier with 1.5% is missing": (without(pl.col("carrier") == "VX"), "carrier"),
    "the evening is missing": (without(pl.col("hour") >= 18), "row_count", *EVENING),
    "half the rows are missing": (lambda rows, _: rows.filter(some(rows, 0.5)), "row_count"),
    "95% are missing": (lambda rows, _: rows.filter(some(rows, 0.05)), "row_count"),
    "a double load": (lambda rows, _: pl.concat([rows, rows]), "row_count"),
    "an old day again": (lambda _, old: old, "stale_rows"),
    "two columns swapped": (
        changed(air_time="distance", distance="air_time"),
        "air_time",
        "distance",
    ),
    "a column shuffled": (changed(distance=pl.col("distance").shuffle(0)), "distance"),
    "half the ids null": (null_in("tailnum", 0.5), "tailnum"),
    "a fifth of the labels null": (null_in("disrupted", 0.2), "disrupted"),
    "a time zone slip": (changed(time_hour=pl.col("time_hour") - timedelta(hours=5)), "time_hour"),
    "levels in lower case": (changed(dest=pl.col("dest").str.to_lowercase()), "dest"),
}


def stored(rows, target, **options):
    return imb.Profile.from_json(rows.imbalance.profile(target, **options).to_json())


def judged(rows, target, baseline):
    """Return whether the gate stops and whether it warns, and its report."""
    reports = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            rows.imbalance.check(target, reference=baseline, on_report=reports.append)
        except imb.CheckError:
            return True, False, reports[0]
    return False, bool(caught), reports[0]


def show(*words):
    if "--show" in sys.argv:
        print(*words, file=sys.stderr)


def replay_table(name, table):
    """Yield a record of each night, judged by a baseline of the last 56 days.

    To save time, the baseline is made anew only each week, and after a healthy night has stopped,
    which is then accepted.
    """
    is_due = True
    days = table.days()
    broken = np.linspace(WINDOW, len(days) - 2, BROKEN_NIGHTS).round()
    for at in range(WINDOW, len(days)):
        if is_due or (at - WINDOW) % 7 == 0:
            baseline = stored(pl.concat(days[at - WINDOW : at]), table.target, time=table.time)
        versions = [("healthy", days[at], ())]
        if at in broken:
            night = gate_breakages.Night(table, days[at], days[at - 7])
            versions += gate_breakages.planted(night, gate_breakages.BREAKAGES | LATER)
        for breakage, rows, causes in versions:
            stops, warns, report = judged(rows, table.target, baseline)
            is_due = stops if breakage == "healthy" else is_due
            first = report.findings[0] if stops else None
            is_named = stops and bool({first.code, first.column} & {*filter(None, causes)})
            if stops if breakage == "healthy" else not is_named:
                show(name, at, breakage, first and f"{first.code}: {first.message}")
            yield name, breakage, stops, warns, is_named


def replay_tables(tables):
    records = [record for name, load in tables.items() for record in replay_table(name, load())]
    nights = pl.DataFrame(records, ["table", "breakage", "stops", "warns", "named"], orient="row")
    stops, is_healthy = pl.col("stops"), pl.col("breakage") == "healthy"
    figures = {
        "Healthy nights": is_healthy.sum(),
        "that stop": stops.filter(is_healthy).mean(),
        "that warn": pl.col("warns").filter(is_healthy).mean(),
        "Broken nights": (~is_healthy).sum(),
        "stopped": stops.filter(~is_healthy).mean(),
        "with the cause first": pl.col("named").filter(stops & ~is_healthy).mean(),
    }
    of_broken = dict(list(figures.items())[3:])
    later = nights.filter(pl.col("breakage").is_in(list(LATER)))
    nights = nights.filter(~pl.col("breakage").is_in(list(LATER)))
    print_table(pl.concat([nights, nights.with_columns(table=pl.lit("All"))]), "table", figures)
    print_table(nights.filter(~is_healthy), "breakage", of_broken)
    all_later = later.with_columns(breakage=pl.lit("All later ones"))
    print_table(pl.concat([later, all_later]), "breakage", of_broken)


def print_table(records, by, figures):
    print(f"\n| {' | '.join([by.title(), *figures])} |\n|{'---|' * (1 + len(figures))}")
    for row in records.group_by(by, maintain_order=True).agg(**figures).rows():
        print("|", " | ".join(f"{x:.1%}" if isinstance(x, float) else str(x) for x in row), "|")


def flight_nights(is_rolling):
    """Yield each night's baseline days, and its rows: healthy under None, and broken by name."""
    days = flights().sort("date", maintain_order=True).partition_by("date")
    broken = np.linspace(WINDOW, len(days) - 1, BROKEN_NIGHTS).round()
    for night in range(WINDOW, len(days)):
        past = days[night - WINDOW : night] if is_rolling else days[:WINDOW]
        versions = {None: days[night]}
        if night in broken:
            versions |= {name: do(days[night], past[-7]) for name, (do, *_) in BREAKAGES.items()}
        yield past, versions


def replay_flights(is_rolling):
    healthy, caught, baseline = [], {name: [] for name in BREAKAGES}, None
    for past, versions in flight_nights(is_rolling):
        if is_rolling or baseline is None:
            baseline = stored(pl.concat(past), "disrupted", time="date")
        for name, rows in versions.items():
            stops, warns, report = judged(rows, "disrupted", baseline)
            first = report.findings[0]
            if name is None:
                healthy.append((stops, warns))
                is_wrong = stops or warns
            else:
                is_named = stops and bool({first.code, first.column} & {*BREAKAGES[name][1:]})
                told = sum(
                    each.severity == "error" and not each.repeats for each in report.findings
                )
                caught[name].append((stops, is_named, told == 1))
                is_wrong = not is_named
            if is_wrong:
                show(rows["date"][0], name, stops, first.code, first.message)
    stops, warns = np.sum(healthy, axis=0)
    print(f"\n{'Rolling' if is_rolling else 'Fixed'} baseline. Of {len(healthy)} healthy nights,")
    print(f"{stops} stop ({stops / len(healthy):.1%}) and {warns} warn.\n")
    print("| Breakage | Stopped | Named first | With one finding |\n|---|---|---|---|")
    for name, results in {**caught, "All": np.vstack([*caught.values()])}.items():
        print(f"| {name} |", " | ".join(f"{x:.1%}" for x in np.mean(results, axis=0)), "|")


def replay_evidently(python):
    """Hand it files of every tenth healthy night and every fifth broken one, since it is slow."""
    with tempfile.TemporaryDirectory() as scratch:
        names = []
        nights = list(flight_nights(is_rolling=False))
        healthy = [(None, versions.pop(None)) for _, versions in nights]
        broken = [versions for _, versions in nights if versions]
        for name, rows in [*healthy[::10], *(x for each in broken[::5] for x in each.items())]:
            rows.write_parquet(Path(scratch) / f"{len(names):04}.parquet")
            names.append(name)
        pl.concat(nights[0][0]).write_parquet(Path(scratch) / "reference")
        command = [python, Path(__file__).with_name("gate_evidently.py"), scratch]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    version, *drifted = map(json.loads, done.stdout.splitlines())
    table = pl.DataFrame(drifted).with_columns(night=pl.Series(names).fill_null("healthy"))
    print(f"\nEvidently {version}\n")
    print("| Night | Its test of the table fails | A column's test fails |\n|---|---|---|")
    nights = table.group_by("night", maintain_order=True).mean()
    for name, whole, column in [
        *nights.rows(),
        ("All broken", *table.filter(pl.col("night") != "healthy").drop("night").mean().row(0)),
    ]:
        print(f"| {name} | {whole:.1%} | {column:.1%} |")


def payments(period, rows, step=timedelta(days=1)):
    """Make up a period of payments. As in real ones, the mix and the risk change every time."""
    rng = np.random.default_rng([period, rows])
    rows = rng.poisson(rows * rng.lognormal(0, 0.05))
    mix, shops = rng.dirichlet([300, 180, 90, 24, 6]), 1 / np.arange(1, 2001)
    items = 1 + rng.poisson(rng.normal(2, 0.1), rows)
    amount = items * rng.lognormal(rng.normal(3, 0.05), 0.7, rows)
    start = datetime(2024, 1, 1) + period * step
    return pl.DataFrame(
        {
            "payment_id": period * 10**7 + np.arange(rows),
            "paid_at": np.datetime64(start)
            + (rng.beta(4, 3, rows) * step.total_seconds() * 1e6).astype("m8[us]"),
            "country": pl.Series(["FR", "DE", "PL", "ES", "MT"]).gather(rng.choice(5, rows, p=mix)),
            "shop": "shop " + pl.Series(rng.choice(2000, rows, p=shops / shops.sum())).cast(str),
            "town": "town " + pl.Series(rng.integers(60, size=rows)).cast(str),
            "items": items,
            "amount": amount.round(2),
            "age": pl.Series(rng.integers(18, 90, rows)).scatter(
                np.flatnonzero(rng.random(rows) < rng.beta(20, 180)), None
            ),
            "fraud": rng.random(rows) < rng.lognormal(-4, 0.3) * np.where(amount > 150, 3, 1),
        }
    )


def made_up(rows_of, count=WINDOW + 50):
    return [payments(period, round(rows_of(period))) for period in range(count)]


def with_late_rows(periods):
    """Hold back a twentieth of each period's rows for one to three periods."""
    rows = pl.concat(each.with_columns(arrival=at) for at, each in enumerate(periods))
    delays = np.random.default_rng(0).choice(4, rows.height, p=[0.95, 0.03, 0.01, 0.01])
    rows = rows.with_columns(pl.col("arrival") + delays).sort("arrival", maintain_order=True)
    return rows.partition_by("arrival", include_key=False)[: len(periods)]


def cut(rows, time, every, offset=timedelta(0)):
    start = (pl.col(time) - offset).dt.truncate(every).alias("extract")
    return rows.with_columns(start).sort("extract").partition_by("extract", include_key=False)


def with_a_broken_day(periods):
    broken = periods[30].head(50).with_columns(pl.col("amount") * 100, age=pl.lit(None, pl.Int64))
    return [*periods[:30], broken, *periods[31:]]


def scenarios():
    """Yield a name, the periods, how many are the baseline, its options, and a column to break."""
    of_flights = {"target": "disrupted", "time": "time_hour"}
    hours = cut(flights().filter(month=4), "time_hour", "1h")[:400]
    yield "flights by the hour", hours, 120, of_flights | {"every": "1h"}, "air_time"
    weeks = cut(flights(), "date", "1w")[1:-1]
    yield "flights by the week", weeks, 16, of_flights | {"time": "date", "every": "1w"}, "air_time"
    tenth = flights().sample(fraction=0.11, seed=0).sort("date").partition_by("date")[:200]
    yield "100 flights a day", tenth, WINDOW, of_flights | {"time": "date"}, "air_time"
    tables = {
        "100 payments a day": lambda: made_up(lambda _: 100),
        "100,000 payments a day": lambda: made_up(lambda _: 100_000, WINDOW + 25),
        "growth of 1% a day": lambda: made_up(lambda day: 1000 * 1.01**day),
        "weekends at a fifth": lambda: made_up(lambda day: 200 if day % 7 > 4 else 1000),
        "late rows": lambda: with_late_rows(made_up(lambda _: 1000)),
        "extracts from 14:00": lambda: cut(
            pl.concat(made_up(lambda _: 1000)), "paid_at", "1d", timedelta(hours=14)
        )[1:-1],
        "a broken day in the history": lambda: with_a_broken_day(made_up(lambda _: 1000)),
    }
    for name, periods in tables.items():
        yield name, periods(), WINDOW, {"target": "fraud", "time": "paid_at"}, "amount"


def replay_periods(periods, window, options, name, *, grows):
    """Return the shares that stop: of healthy periods, and with a column changed, null and gone.

    A baseline that grows gets the profile of each period after it is judged.
    """
    target, healthy, broken = options["target"], [], []
    baseline = stored(pl.concat(periods[:window]), **options)
    for at, rows in enumerate(periods[window:]):
        stops, _, report = judged(rows, target, baseline)
        healthy.append(stops)
        if stops:
            show(at, report.findings[0].code, report.findings[0].message)
        if at % 5 == 0 and rows[name].count():
            versions = (
                rows.with_columns(pl.col(name) * 60),
                null_in(name, 1)(rows, None),
                rows.drop(name),
            )
            broken.append([judged(each, target, baseline)[0] for each in versions])
        if grows:
            baseline = imb.Profile.from_json(
                (baseline + rows.imbalance.profile(**options)).to_json()
            )
    return len(healthy), np.mean(healthy), *np.mean(broken, axis=0)


def replay_others(pattern=""):
    print("\n| Table | Baseline | Periods | Healthy stop | Other unit | All null | Dropped |")
    print("|---|---|---|---|---|---|---|")
    for name, *scenario in scenarios():
        for grows in (False, True) if re.search(pattern, name) else ():
            count, *shares = replay_periods(*scenario, grows=grows)
            cells = " | ".join(f"{share:.1%}" for share in shares)
            print(f"| {name} | {'growing' if grows else 'fixed'} | {count} | {cells} |", flush=True)


def classes(rng, rows, rate, shift=0.0):
    """Two features tell the class, and go together only through it. Two others go together."""
    y = rng.random(rows) < rate
    a, b, c, noise = rng.normal(size=(4, rows))
    kind = np.where(rng.random(rows) < np.where(y, 0.7, 0.2), "x", rng.choice(["y", "z"], rows))
    columns = {"a": a + (3 + shift) * y, "b": np.exp(b + 2 * y), "c": c, "d": c + noise}
    return pl.DataFrame({**columns, "kind": kind, "y": y})


def share_found(codes, ours, theirs, runs):
    """Audit seeded tables of (rows, rate, shift) against profiles of others."""
    found = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        baseline = stored(classes(rng, *theirs), "y")
        report = judged(classes(rng, *ours), "y", baseline)[2]
        found += any(each.code in codes for each in report.findings)
    return found / runs


def measure_relations(runs=200):
    both = {"class_shift", "dependence_shift"}
    print("\n| Change | Findings |\n|---|---|")
    for name, codes, ours, theirs in [
        (
            "half a deviation in a class of 500",
            {"class_shift"},
            (25_000, 0.02, 0.5),
            (25_000, 0.02),
        ),
        ("none, in 25,000 rows", both, (25_000, 0.02), (25_000, 0.02)),
        ("none, in 300 rows", both, (300, 0.1), (300, 0.1)),
        ("the class goes from 25% to 2%", both, (10_000, 0.02), (10_000, 0.25)),
        ("the class goes from 2% to 60%", both, (10_000, 0.6), (10_000, 0.02)),
    ]:
        print(f"| {name} | {share_found(codes, ours, theirs, int(runs)):.1%} |", flush=True)


JOBS = {
    "tables": lambda pattern="": replay_tables(
        {name: load for name, load in gate_tables.TABLES.items() if re.search(pattern, name)}
    ),
    "retail": lambda path: replay_tables({"retail": lambda: gate_tables.retail(path)}),
    "fixed": lambda: replay_flights(is_rolling=False),
    "rolling": lambda: replay_flights(is_rolling=True),
    "other": replay_others,
    "relations": measure_relations,
    "evidently": replay_evidently,
}

if __name__ == "__main__":
    jobs = [word for word in sys.argv[1:] if word[0] != "-"]
    for job in jobs or ["tables", "fixed", "rolling", "other", "relations"]:
        name, *given = job.split("=", 1)
        JOBS[name](*given)
