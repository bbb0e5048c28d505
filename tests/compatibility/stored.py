"""What users can store with a release, and what each thing does.

This file also runs on each release, and makes there what that release can store:

    python tests/compatibility/stored.py files FOLDER      # The JSON files and the stable parts.
    python tests/compatibility/stored.py pickles FOLDER
    python tests/compatibility/stored.py queries FOLDER    # Pickled LazyFrames, and their input.
"""

import contextlib
import inspect
import json
import pickle
import sys
import warnings
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import imbalance_plugin as imb
from imbalance_plugin.sklearn import AnomalyClassifier, ResampledClassifier, Sampler, Splitter

NUMBERS = ["a", "b"]
ALLOWED = ("stable_decimal_id", "weights_dropped")
HAS_PROFILES = hasattr(imb, "Profile")
HAS_HISTORIES = hasattr(imb.Report, "passed")
HAS_SLICES = hasattr(imb.Imbalance, "slices")
SPLITTER_SEED = "seed" if "seed" in inspect.signature(Splitter).parameters else "random_state"


def table(seed=0):
    rng = np.random.default_rng(seed)
    rare = np.arange(240) % 4 == 0
    return pl.DataFrame(
        {
            "a": rng.normal(size=240) + 1.5 * rare,
            "b": rng.normal(size=240) - rare,
            "gappy": np.where(rng.random(240) < 0.1, np.nan, rng.normal(size=240)),
            "count": rng.poisson(3, 240),
            "shop": rng.choice(["north", "south", "east"], 240),
            "flag": rng.random(240) < 0.3,
            "day": [date(2024, 1, 1) + timedelta(days) for days in range(240)],
            "y": np.where(rare, "bad", "ok"),
        }
    )


def report():
    rows = table().with_columns(y=pl.when(pl.int_range(pl.len()) > 4).then("y"))
    return rows.imbalance.audit("y", segments="shop", time="day", expected={"bad": 0.02})


def profiles():
    """A profile with each part that the format has."""
    rng = np.random.default_rng(2)
    rows = pl.concat([table(seed) for seed in range(5)]).with_columns(
        customer=pl.int_range(pl.len()) // 4,
        email=pl.format("{}@example.com", pl.int_range(pl.len())),
        price=(pl.col("count") / 4).cast(pl.Decimal(10, 2)),
        small=pl.col("a").cast(pl.Float32),
        wait=pl.duration(seconds="count"),
        vector=pl.Series(rng.normal(size=(1200, 3))),
        nothing=None,
    )
    plain = [table(seed).imbalance.profile("y") for seed in (0, 2)]
    return {
        "plain": plain[0],
        "sum": sum(plain),
        "no target": table().imbalance.profile(features=["a", "day"]),
        "every option": rows.imbalance.profile(
            "y", segments=["shop", "flag"], group="customer", kinds={"count": "category"}
        ),
    }


def night(number):
    """A day of rows with weights, an identifier, a time of day, and two related columns."""
    place = pl.int_range(pl.len())
    return table(number).with_columns(
        day=pl.lit(datetime(2024, 1, 1) + timedelta(number)) + pl.duration(minutes=480 + place),
        order_id=1000 * number + place,
        sample_weight=1 + place % 3,
        b=pl.col("a") + pl.col("b") / 2,
    )


def history():
    """A profile with each part that version 2 of the format added."""
    rows = pl.concat(map(night, range(15)))
    return rows.imbalance.profile("y", time="day", segments=["shop", "flag"])


def long_history():
    """A profile with a time zone, groups that it found itself, and more days than it keeps."""
    rng = np.random.default_rng(4)
    customers = rng.integers(0, 400, 122 * 20)
    rows = pl.DataFrame(
        {"customer_id": customers, "a": rng.normal(size=len(customers)), "y": customers % 4 == 0}
    )
    day = pl.lit(datetime(2024, 1, 1, 12)) + pl.duration(days=pl.int_range(pl.len()) // 20)
    rows = rows.with_columns(day=day.dt.replace_time_zone("Europe/Paris"))
    return rows.imbalance.profile("y", time="day")


def reports():
    """Reports with each part that 0.3.0 added: histories, repeated findings and test rows."""
    broken = night(15).with_columns(pl.col("count") * 100, order_id=None, b=None).head(150)
    rows = table()
    return {
        "of a gate": broken.imbalance.audit("y", reference=history()),
        "with no target": broken.drop("y").imbalance.audit(reference=night(3).drop("y")),
        "of a split": rows.head(180).imbalance.audit("y", test=rows.tail(90)),
    }


def guarded_night(number):
    """A night with the columns that version 3 of the format began to guard."""
    rng = np.random.default_rng(100 + number)
    return night(number).with_columns(
        town=pl.format("town {}", pl.Series(rng.integers(0, 300, 240))),
        device=pl.struct(system=pl.Series(rng.choice(["ios", "web"], 240))),
        items=pl.int_ranges(1 + pl.col("count")),
    )


def restated_history():
    """A profile with each part that version 3 added. Its first day is gone, and one was rerun."""

    def profile(rows):
        return rows.imbalance.profile("y", time="day", kinds={"shop": "category"})

    whole = profile(pl.concat(map(guarded_night, range(16))))
    return whole.update(profile(guarded_night(7).head(230))).without([date(2024, 1, 1)])


def forecast():
    """A profile whose periods lay ahead of the clock when it was made."""
    rows = pl.concat(map(night, range(2)))
    return rows.with_columns(pl.col("day").dt.offset_by("200y")).imbalance.profile("y", time="day")


def report_with_slices():
    """A report with each part that 0.4.0 added: slices, weighted shares and broken rules."""
    rows = pl.concat(map(night, range(4)))
    return rows.imbalance.audit("y", rules={"few": pl.col("count") < 9})


def keys():
    """A key of each dtype that a stable split takes."""
    whole = pl.Series(range(0, 120, 2))
    text = pl.Series([f"cüstomer-{'x' * (i % 11)}{i}" for i in range(60)])
    moments = pl.Series([datetime(2024, 1, 1) + timedelta(hours=7 * i) for i in range(60)])
    spans = moments - datetime(2024, 1, 3)
    integers = [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128]
    integers += [pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128]
    return {
        **{str(dtype): whole.cast(dtype) for dtype in integers},
        "negative": -whole,
        "past Int64": pl.Series([2**63 + i for i in range(60)], dtype=pl.UInt64),
        "past UInt64": pl.Series([2**70 + i for i in range(60)], dtype=pl.Int128),
        "String": text,
        "Categorical": text.cast(pl.Categorical),
        "Enum": text.cast(pl.Enum(text.reverse())),
        "Binary": text.cast(pl.Binary),
        "whole Decimal": whole.cast(pl.Decimal(38, 0)),
        "Decimal": pl.Series([Decimal(i) / 4 for i in range(60)], dtype=pl.Decimal(10, 2)),
        "Date": pl.Series([date(2024, 1, 1) + timedelta(i) for i in range(60)]),
        "Time": pl.Series([time(i // 6, i) for i in range(60)]),
        "zoned Datetime": moments.dt.replace_time_zone("Asia/Tokyo"),
        **{f"Datetime {unit}": moments.cast(pl.Datetime(unit)) for unit in ("ms", "us", "ns")},
        **{f"Duration {unit}": spans.cast(pl.Duration(unit)) for unit in ("ms", "us", "ns")},
    }


def stable_parts():
    """Spell the part of each row as one character, for each kind of id and each method."""
    place = pl.int_range(pl.len())
    ids = {name: ("key", [key.alias("id")]) for name, key in keys().items()}
    ids |= {
        "two columns": ("key", [(place // 2).alias("id"), (place % 2 == 0).alias("even")]),
        "group": ("group", [(place // 3).alias("id")]),
        "float group": ("group", [(place // 2 / 2).alias("id")]),
    }
    parts = {}
    for name, (option, columns) in ids.items():
        rows = pl.DataFrame({"y": [0, 1] * 30}).with_columns(columns)
        options = {option: rows.columns[1:], "stable": True, "seed": 7}
        methods = rows.with_row_index("row").imbalance
        named = methods.with_split("y", {"train": 0.5, "valid": 0.2, "hold": 0.3}, **options)
        parts[name] = {
            "split": _marks(methods.split("y", test_size=0.3, **options)[1]),
            "sample": _marks(methods.sample("y", fraction=0.4, **options)),
            "with_split": "".join(part[0] for part in named["split"]),
            "with_fold": "".join(map(str, methods.with_fold("y", 3, **options)["fold"])),
        }
    return parts


def _marks(part):
    chosen = set(part["row"])
    return "".join("x" if row in chosen else "." for row in range(60))


def objects():
    rows = table()
    numbers, mixed, y = rows[NUMBERS], rows.drop("y", "day"), rows["y"]
    candidates = ["smote", "class_weights", "naive_bayes", "robust_z"]
    comparison = rows.imbalance.compare("y", candidates=candidates, k=3, seed=0)
    by_time = rows.imbalance.compare(
        "y", model="logistic_regression", candidates=["random_under"], time="day", k=2, seed=0
    )
    try:
        rows.imbalance.check("y", max_ratio=2, fail_on="warning")
    except imb.CheckError as error:
        failure = error
    names = imb.strategies().filter(pl.col("plugin") != "imblearn_bridge")["name"]
    return {
        **(objects_of_0_2() if HAS_PROFILES else {}),
        **(objects_of_0_3() if HAS_HISTORIES else {}),
        "Sampler": Sampler("smote", k_neighbors=3, random_state=0).fit(numbers, y),
        "Splitter": Splitter(3, time="day"),
        "shuffled Splitter": Splitter(3, **{SPLITTER_SEED: 0}),
        **{
            f"ResampledClassifier {calibrate}": ResampledClassifier(
                LogisticRegression(), calibrate=calibrate, k_neighbors=3, random_state=0
            ).fit(numbers, y)
            for calibrate in (False, True, "isotonic")
        },
        **{
            f"AnomalyClassifier {name}": AnomalyClassifier(name, random_state=0).fit(mixed, y)
            for name in ("robust_z", "isolation_forest", "autoencoder")
        },
        "Comparison": comparison,
        "Comparison by time": by_time,
        **{
            f"model {model} {remedy}": comparison.fit(model, remedy)
            for model, remedy in sorted(comparison.table.select("model", "remedy").rows())
        },
        "Report": report(),
        "CheckError": failure,
        **{f"strategy {name}": imb.strategy(name) for name in names},
        "strategy with options": imb.strategy("smote", k_neighbors=2),
        "strategy Chain": imb.Chain(imb.strategy("smote"), imb.strategy("tomek")),
    }


def objects_of_0_2():
    rows = table().with_columns(w=1 + pl.col("count"), shift=pl.int_range(pl.len()) // 3)
    numbers, y = rows[NUMBERS], rows["y"]
    candidates = ["smote+weights", "local_case_control", "isolation_forest"]
    comparison = rows.imbalance.compare(
        "y", candidates=candidates, weight="w", group="shift", max_rows=200, k=3, seed=0
    )
    seed = {"random_state" if HAS_HISTORIES else "seed": 0}
    only_in_0_2 = [
        ("sigmoid", y, {"calibrate": "sigmoid", "seed": 0}),
        ("None", y, {"calibrate": None, "seed": 0}),
    ]
    three = rows.select(pl.when("flag").then(pl.lit("odd")).otherwise("y")).to_series()
    return {
        **{f"Profile {name}": profile for name, profile in profiles().items()},
        "Comparison with weights": comparison,
        **{
            f"model calibrated {model} {remedy}": comparison.fit(model, remedy, calibrate=True)
            for model, remedy in sorted(comparison.table.select("model", "remedy").rows())
        },
        **{
            f"ResampledClassifier {name}": ResampledClassifier(LogisticRegression(), **options).fit(
                numbers, labels
            )
            for name, labels, options in [
                ("with weights", y, {"reweight": True, "random_state": 0}),
                ("of three classes", three, {"calibrate": True, "random_state": 0}),
                *([] if HAS_HISTORIES else only_in_0_2),
            ]
        },
        "Sampler with seed": Sampler("random_over", **seed).fit(numbers, y),
        "AnomalyClassifier with kinds": AnomalyClassifier(
            "robust_z", kinds={"count": "category"}, **seed
        ).fit(table().drop("y", "day"), y),
        "Report against a profile": table(1)
        .with_columns(pl.col("a") + 2)
        .imbalance.audit("y", reference=profiles()["plain"]),
    }


def objects_of_0_3():
    rng = np.random.default_rng(3)
    rows = table().with_columns(shift=pl.int_range(pl.len()) // 3)
    many = pl.concat(map(table, range(5))).with_columns(
        shop=pl.Series(rng.integers(0, 60, 1200)).cast(pl.String) + " Market Street",
        sample_weight=1 + pl.int_range(pl.len()) % 3,
    )
    comparison = many.imbalance.compare("y", candidates=["smote"], positive="ok", k=2, seed=0)
    numbers, y = rows[NUMBERS], rows["y"]
    visits = pl.concat([table().head(60)] * 4).with_columns(
        customer_id=pl.int_range(240) % 60, b=pl.col("b") + pl.int_range(240) // 120
    )
    grouped = visits.imbalance.compare("y", candidates=[], k=2, seed=0)
    with imb.allow("label_variants"):
        allowing = Splitter(3, random_state=1)
    return {
        "Profile with a history": history(),
        **{f"Report {name}": made for name, made in reports().items()},
        "Comparison with many levels": comparison,
        "model winner with many levels": comparison.fit(),
        "Comparison with related rows": grouped,
        "model with related rows": grouped.fit(),
        "Splitter with random_state": allowing,
        "Splitter by group": Splitter(3, group="shift", random_state=0),
        "Splitter with stable parts": Splitter(3, group="shift", stable=True, random_state=5),
        "Sampler with rules": Sampler("smote", rules=[pl.col("a") > -9], random_state=0).fit(
            numbers, y
        ),
    }


def queries(file):
    """Return a function for each kind of lazy step, which builds it on a scan of the file."""
    rows = pl.scan_parquet(file)
    step, known = rows.imbalance, rows.collect()
    other = table(1).select(*NUMBERS, "shop")
    profile = imb.Profile.from_json(file.with_name("profile.json"))
    shares = {"shop": {"north": 0.5, "south": 0.25, "east": 0.25}}
    scores = {"target": "y", "score": "score", "positive": "bad"}
    return {
        "split": lambda: step.split("y", seed=0)[1],
        "split in memory": lambda: known.lazy().imbalance.split("y", seed=0)[0],
        "stable split": lambda: step.split("y", key="day", stable=True, seed=0)[1],
        "split by groups": lambda: step.split("y", group="count", seed=0)[1],
        "split of bins": lambda: step.split("a", bins=[0.0], seed=0)[1],
        "folds by time": lambda: step.folds("y", time="day", gap="2d", seed=0)[1][0],
        "with_fold": lambda: step.with_fold("y", seed=0),
        "with_split": lambda: step.with_split("y", {"train": 0.7, "test": 0.3}, seed=0),
        "sample": lambda: step.sample("y", fraction=0.5, seed=0),
        "sample by chance": lambda: step.sample(n=20, chance="score", reweight=True, seed=0),
        "mix": lambda: step.mix("shop", seed=0),
        "oversample": lambda: step.oversample("y", by="shop", provenance=True, seed=0),
        "undersample": lambda: step.undersample("y", reweight=True, key="day", seed=0),
        "smote": lambda: step.smote("y", features=NUMBERS, rules=[pl.col("a") < 9], seed=0),
        "smote_tomek": lambda: step.resample("y", "smote_tomek", features=NUMBERS, seed=0),
        "resample of bins": lambda: step.oversample("a", bins=[1.0], seed=0),
        "class weights": lambda: step.with_weights("y"),
        "margins": lambda: step.with_weights(margins=shares),
        "weights to a frame": lambda: step.with_weights(reference=other),
        "weights to a profile": lambda: step.with_weights(reference=profile, features=NUMBERS),
        "differences": lambda: step.differences(other),
        "check": lambda: step.check("y", max_ratio=10),
        "check with every input": lambda: step.check(
            "y",
            reference=profile,
            expected={"bad": 0.25, "ok": 0.75},
            segments="shop",
            ignore="covariate_shift",
            group=False,
        ),
        "check against a frame": lambda: step.check("y", reference=table(1)),
        "failed check": lambda: step.check("y", max_ratio=2),
        "chain": lambda: step.check("y").imbalance.undersample("y", seed=0).filter("flag"),
        "distribution": lambda: step.distribution("y", by="shop"),
        "distribution of bins": lambda: step.distribution("a", bins=3),
        "summary": lambda: step.summary("y"),
        "features": lambda: step.features("y"),
        "metrics": lambda: step.metrics(**scores, prediction="guess", intervals=True),
        "metrics by groups": lambda: step.metrics(
            **scores, by="shop", group="count", intervals=True
        ),
        "confusion": lambda: step.confusion("y", "guess"),
        "class_report": lambda: step.class_report("y", "guess"),
        "thresholds": lambda: step.thresholds(**scores),
        "calibration": lambda: step.calibration(**scores),
        "with_probability": lambda: step.with_probability(**scores, fit_on=known),
        "estimate_shares": lambda: step.estimate_shares(**scores, fit_on=known),
        "with_anomaly_score": lambda: step.with_anomaly_score(
            "y", "isolation_forest", features=NUMBERS, seed=0
        ),
    }


def behavior(name, thing, holds_rows=False):
    """Use a stored object, and return what came of it as plain values.

    Only a Comparison of 0.1.0 or 0.2.0 ``holds_rows``. A later one is given them to fit on.
    """
    rows = table(seed=1).with_columns(shift=pl.int_range(pl.len()) // 3)
    if name.endswith("related rows"):
        rows = rows.with_columns(customer_id="shift")
    kind = name.removeprefix("shuffled ").split()[0]
    if kind == "Profile":
        distances = rows.drop("shift").imbalance.differences(thing)
        return {"rows": thing.rows, "distances": dict(distances["column", "distance"].rows())}
    if kind == "strategy":
        return {"rows": rows[[*NUMBERS, "y"]].imbalance.resample("y", thing, seed=0).rows()}
    if kind == "Sampler":
        kept = thing.sample_indices_.tolist()
        return {"kept": kept, "rows": thing.fit_resample(rows[NUMBERS], rows["y"])[0].rows()}
    if kind == "Splitter":
        return {"tests": [test.tolist() for _, test in thing.split(rows, rows["y"])]}
    if kind == "CheckError":
        return {"message": str(thing), **behavior("Report", thing.report)}
    if kind == "Report":
        assert thing.findings[0].code in thing.to_html()
        assert thing.findings[0].code in repr(thing)
        return {"json": json.loads(thing.to_json()), "findings": thing.to_frame().to_dicts()}
    if kind == "Comparison":
        assert thing.winner[0] in repr(thing)
        assert thing.plot().to_dict()
        weights = {"w": 1 + pl.col("count"), "sample_weight": 1}
        training = table().with_columns(shift=rows["shift"], customer_id=rows["shift"], **weights)
        given = {} if holds_rows else {"rows": training}
        for candidate in thing.table.select("model", "remedy").rows():
            assert len(thing.fit(*candidate, **given).predict(rows)) == rows.height
        raw = {"calibrate": False} if "calibrate" in inspect.signature(thing.fit).parameters else {}
        plain = thing.fit("logistic_regression", "none", **raw, **given)
        return {
            "table": thing.table.to_dict(as_series=False),
            "conclusion": [thing.advice, thing.winner, thing.metric, len(thing.leaks)],
            "refitted": plain.predict_proba(rows).round(6).tolist(),
        }
    mixed = rows.drop("y", "day", "shift")
    X = {"ResampledClassifier": rows[NUMBERS], "model": rows}.get(kind, mixed)
    assert type(thing).__name__ in repr(thing)
    assert len(clone(thing).fit(X, rows["y"]).predict(X)) == rows.height
    return {
        "classes": thing.classes_.tolist(),
        "threshold": getattr(thing, "threshold_", None),
        **({"profile": behavior("Profile", thing.profile_)} if hasattr(thing, "profile_") else {}),
        "predictions": thing.predict(X).tolist(),
        "probabilities": thing.predict_proba(X).round(10).tolist(),
    }


def as_stored(thing):
    """Saving withholds rare values, so what counts is how an object behaves once it is loaded."""
    return pickle.loads(pickle.dumps(thing))


def save_files(folder):
    report().to_json(folder / "report.json")
    (folder / "stable_parts.json").write_text(json.dumps(stable_parts(), indent=1) + "\n")
    if HAS_PROFILES:
        made = profiles()
        for name, profile in made.items():
            profile.to_json(folder / f"profile_{name.replace(' ', '_')}.json")
        used = {name: behavior("Profile", as_stored(profile)) for name, profile in made.items()}
        (folder / "profiles_in_use.json").write_text(json.dumps(used, indent=1) + "\n")
    if HAS_HISTORIES:
        history().to_json(folder / "profile_history_with_levels.json")
        long_history().to_json(folder / "profile_long_history.json")
        for name, made in reports().items():
            made.to_json(folder / f"report_{name.replace(' ', '_')}.json")
    if HAS_SLICES:
        restated_history().to_json(folder / "profile_restated_history.json")
        forecast().to_json(folder / "profile_forecast.json")
        report_with_slices().to_json(folder / "report_with_slices.json")


def save_pickles(folder):
    saved = {
        name: (pickle.dumps(thing), behavior(name, as_stored(thing), not HAS_HISTORIES))
        for name, thing in objects().items()
    }
    (folder / "pickles.pickle").write_bytes(pickle.dumps((imb.__file__, saved)))


def save_queries(folder):
    score = 1 / (1 + (1 - pl.col("a")).exp())
    guess = pl.when(score > 0.5).then(pl.lit("bad")).otherwise(pl.lit("ok"))
    table().with_columns(score=score, guess=guess).write_parquet(folder / "rows.parquet")
    table(1).imbalance.profile("y").to_json(folder / "profile.json")
    saved = {name: pickle.dumps(make()) for name, make in queries(folder / "rows.parquet").items()}
    train, test = pl.scan_parquet(folder / "rows.parquet").imbalance.split("y", seed=0)
    train.collect()
    saved_after_a_read = pickle.dumps(test)
    (folder / "queries.pickle").write_bytes(
        pickle.dumps((imb.__file__, (saved, saved_after_a_read)))
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    with imb.allow(*ALLOWED) if hasattr(imb, "allow") else contextlib.nullcontext():
        save = {"files": save_files, "pickles": save_pickles, "queries": save_queries}[sys.argv[1]]
        save(Path(sys.argv[2]))
