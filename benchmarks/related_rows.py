"""Related rows: whether scores stay honest, which groups are found, and what looking costs.

python benchmarks/related_rows.py [corpus] [inflation] [agreement] [noise] [alone] [cost]
"""

import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import related_tables
from corpus_tables import entries
from harness import chosen, print_machine
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import imbalance_plugin as imb

PART = "imb_part"
LARGEST_FIT = 6000  # Rows. A larger table is scored on its first units, to save time.


def marked(table, target, seed=0, **options):
    """Return the table with each row's fold, and what the call said of related rows."""
    with imb.allow("related_rows"), warnings.catch_warnings(record=True, action="always") as caught:
        folds = table.imbalance.with_fold(target, name=PART, seed=seed, **options)
    said = (str(each.message) for each in caught if each.message.code == "related_rows")
    return folds, " ".join(said)


def corpus_tables():
    for entry in entries():
        table = entry.load()
        # One target has the classes 0, 0.5 and 1.
        yield entry, table.with_columns(pl.col(entry.target).cast(pl.String))


def corpus():
    whole, with_unit, needless, independent = np.zeros(2), 0, [], 0
    for entry, table in corpus_tables():
        if entry.unit:
            with_unit += 1
            orders = np.arange(table.height), np.random.default_rng(0).permutation(table.height)
            for place, order in enumerate(orders):
                folds = marked(table[order], entry.target)[0][PART]
                units = entry.units(table).gather(order)
                pairs = pl.DataFrame({"unit": units, "fold": folds}).drop_nulls()
                whole[place] += pairs.n_unique() == pairs["unit"].n_unique()
        elif entry.rows_are == "independent":
            independent += 1
            if "agree in their label" in marked(table, entry.target)[1]:
                needless.append(str(entry))
    print(f"Of {with_unit} true units, {whole[0] / with_unit:.0%} stay whole [75%].")
    print(f"After a shuffle, {whole[1] / with_unit:.0%} do [65%].")
    print(f"{len(needless)} of {independent} independent tables get a group [3%]: {needless}")


def forest():
    return ExtraTreesClassifier(10, random_state=0)


def out_of_fold_auc(features, y, folds):
    """Return the mean ROC AUC of the folds that hold both classes."""
    scores = []
    for fold in np.unique(folds):
        test = folds == fold
        if 0 < y[test].mean() < 1 and 0 < y[~test].mean() < 1:
            model = forest().fit(features[~test], y[~test])
            scores.append(roc_auc_score(y[test], model.predict_proba(features[test])[:, 1]))
    return np.mean(scores)


def inflation():
    """Set our folds beside folds of the true units. Where those stay whole, nothing is inflated."""
    inflated, with_unit = [], 0
    for entry, table in corpus_tables():
        if not entry.unit:
            continue
        with_unit += 1
        ours = marked(table, entry.target)[0].with_columns(imb_unit=entry.units(table))
        ours = ours.drop_nulls([entry.target, "imb_unit"])
        if ours.n_unique(["imb_unit", PART]) == ours["imb_unit"].n_unique():
            continue
        ours = ours.filter(pl.col("imb_unit").hash().rank("min") <= LARGEST_FIT)
        honest = marked(ours.select("imb_unit", entry.target), entry.target, group="imb_unit")[0]
        others = ours.drop(entry.target, PART, "imb_unit", *entry.unit.split("+"), strict=False)
        features = others.select(pl.all().rank("dense").fill_null(0)).to_numpy()
        y = (ours[entry.target] == ours[entry.target].mode().min()).to_numpy()
        scores = [out_of_fold_auc(features, y, each[PART].to_numpy()) for each in (ours, honest)]
        if scores[0] - scores[1] >= 0.05:
            inflated.append(f"{entry} ({scores[0]:.2f} for {scores[1]:.2f})")
    print(f"ROC AUC is inflated by 0.05 in {len(inflated)} of {with_unit} tables [5%]: {inflated}")


def agreement():
    others = [code for code in imb.checks()["name"] if code != "split_contamination"]
    failed = []
    for entry, table in corpus_tables():
        train, test = table.imbalance.split(entry.target, seed=0)
        report = train.imbalance.audit(entry.target, test=test, ignore=others)
        failed += [f"{entry}: {each.message}" for each in report.findings]
    print(
        f"audit(test=) finds fault with our own split {len(failed)} times [0].", *failed, sep="\n"
    )


def three_scores(rows, seed, with_compare):
    features = rows.select("^x.*$").columns

    def auc(train, test):
        model = forest().fit(train[features], train["y"])
        return roc_auc_score(test["y"], model.predict_proba(test[features])[:, 1])

    peer = train_test_split(rows, test_size=0.2, stratify=rows["y"], random_state=seed)
    ours = rows.imbalance.split("y", seed=seed)
    compared = np.nan
    if with_compare:
        options = {"model": forest(), "candidates": [], "metric": "roc_auc", "seed": seed}
        compared = rows.imbalance.compare("y", **options).table["roc_auc"][0]
    return auc(*ours) if ours[1]["y"].n_unique() == 2 else np.nan, compared, auc(*peer)


def noise():
    """Tables of few groups give noisy scores, so more of them are drawn."""
    print("\n| Rows are related by | Tables | `split` | `compare` | `train_test_split` |")
    print("|---|---|---|---|---|")
    for name, make in related_tables.RELATED.items():
        if name.startswith("5 units"):  # A test part of one unit has one class, and no ROC AUC.
            make, name = (lambda rng: related_tables.units(rng, 9, 100)), "9 units of 100 rows"
        rows = make(np.random.default_rng(0)).height
        count = 120 if rows <= 1200 else 60 if rows <= 6000 else 8 if rows <= 12_000 else 3
        scores = [
            three_scores(make(np.random.default_rng(seed)), seed, seed < count / 2)
            for seed in range(count)
        ]
        errors = np.nanstd(scores, axis=0) / np.sqrt(np.isfinite(scores).sum(axis=0))
        cells = zip(np.nanmean(scores, axis=0), errors, strict=True)
        means = " | ".join(f"{mean:.2f} ± {error:.2f}" for mean, error in cells)
        print(f"| {name} | {count} | {means} |", flush=True)


def alone(count=40):
    print(f"\n| Independent rows with | Grouped, of {count} |\n|---|---|")
    for name, make in related_tables.INDEPENDENT.items():
        tables = (make(np.random.default_rng(seed)) for seed in range(count))
        print(f"| {name} | {sum(bool(marked(rows, 'y')[1]) for rows in tables)} |", flush=True)


def cost(files=20, rows=1_000_000):
    """Split 20 million rows from Parquet to Parquet, each run in a process of its own."""
    job = (
        "import sys, time, warnings, polars as pl, imbalance_plugin;"
        "warnings.simplefilter('ignore');"
        "start = time.perf_counter(); group = None if sys.argv[2] == 'None' else False;"
        "parts = pl.scan_parquet(f'{sys.argv[1]}/in*').imbalance.split('y', group=group);"
        "[part.sink_parquet(f'{sys.argv[1]}/out{at}') for at, part in enumerate(parts)];"
        "print(f'{time.perf_counter() - start:.1f} s', end='')"
    )
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            rng = np.random.default_rng(number)
            related_tables.frame(
                rng.lognormal(3, 1, (rows, 4)).round(2),
                rng.random(rows) < 0.02,
                user=rng.integers(files * rows // 10, size=rows),
                at=related_tables.START + (number * rows + np.arange(rows)).astype("m8[s]"),
                country=pl.Series(rng.integers(30, size=rows)).cast(pl.String),
            ).write_parquet(Path(folder, f"in{number:02}.parquet"))
        for group in (
            "False",
            "None",
        ):  # The peak is over all runs so far, so the smaller is first.
            print(f"group={group}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", job, folder, group], check=True)
            print(f", {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    print_machine("scikit-learn")
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    for job in (corpus, inflation, agreement, noise, alone, cost):
        if chosen(job.__name__):
            job()
