"""Could SMOTE's new rows be real? Judge ours and imbalanced-learn's on real tables.

    python benchmarks/new_rows.py [rules] [flights] [trees] [wide]

`rules` mines simple rules from each table, with none of the package's code, and counts the new rows
that break one, and those that equal a real row. `flights` does so with rules that are written out.
`trees` asks boosted trees to tell new rows from held-out real ones of their class. `wide`
times the learning of rules in 2,000 columns.

"Rules lifted" gives every number its kind with `kinds=`, which leaves whole numbers whole and short
menus closed, and learns nothing else. The peer's SMOTE gets categories as codes, which are rounded
afterwards, and both peers get medians for nulls.
"""

import itertools
import warnings
from functools import partial

import numpy as np
import polars as pl
import public_tables
from harness import best_seconds, chosen, gaussian_table, print_machine
from imblearn.over_sampling import SMOTE, SMOTENC
from public_tables import TARGET
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import imbalance_plugin as imb

HOLDS, SHUFFLED_HOLDS, FEWEST_ROWS = 0.99, 0.8, 20
MOST_COLUMNS, MOST_NEW_ROWS, MOST_RARE_ROWS = 60, 5000, 5000
CLOCKS = ["dep_time", "sched_dep_time", "arr_time", "sched_arr_time"]


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


def flights():
    return public_tables.flights().rename({"disrupted": TARGET})


def tables():
    for name in public_tables.names():
        yield name, public_tables.load(name)
    yield "flights", flights()


def rare_label(table):
    """Return the smallest class that has enough rows to show a rule."""
    sizes = table[TARGET].value_counts().sort("count", TARGET)[:-1]
    return next((label for label, size in sizes.rows() if size >= FEWEST_ROWS), None)


def ours(table, label, size, lifted=False):
    kinds = {}
    if lifted:
        declared = {name: "continuous" for name, dtype in table.schema.items() if dtype.is_float()}
        for name, kind, reason in table.imbalance.features(TARGET).rows():
            if kind in ("whole", "continuous", "discrete"):
                whole = "whole" if "whole numbers" in reason else declared.get(name, "whole")
                kinds[name] = "discrete" if reason.startswith("It holds only") else whole
    with imb.allow(*imb.errors.REFUSALS):
        return table.imbalance.smote(TARGET, counts={label: size}, kinds=kinds, seed=0)[
            len(table) :
        ]


def peers(table, label, size, with_categories=False):
    columns = table.drop(TARGET).get_columns()
    levels = {each.name: each.unique().sort() for each in columns if not each.dtype.is_numeric()}
    matrix = np.column_stack(
        [
            levels[each.name].search_sorted(each)
            if each.name in levels
            else each.fill_null(each.median())
            for each in columns
        ]
    ).astype(float)
    places = [place for place, each in enumerate(columns) if each.name in levels]
    options = {"sampling_strategy": {True: size}, "random_state": 0}
    sampler = (
        SMOTENC(places, **options)
        if with_categories and 0 < len(places) < len(columns)
        else SMOTE(**options)
    )
    is_rare = (table[TARGET] == label).to_numpy()
    used = is_rare | (np.cumsum(~is_rare) <= 10)  # The peers do not look at the other rows.
    made = sampler.fit_resample(matrix[used], is_rare[used])[0][used.sum() :]
    return pl.DataFrame(
        {
            each.name: levels[each.name].gather(np.rint(line).astype(int))
            if each.name in levels
            else line
            for each, line in zip(columns, made.T, strict=True)
        }
    )


SAMPLERS = {
    "Ours": ours,
    "Ours, rules lifted": lambda *given: ours(*given, lifted=True),
    "SMOTE": peers,
    "SMOTE-NC": lambda *given: peers(*given, with_categories=True),
}


def as_floats(rows):
    return rows.drop(TARGET, strict=False).cast({pl.selectors.numeric(): pl.Float64})


def candidate_rules(table, rare):
    """Yield the name, the columns and the test of each rule that might hold."""
    numbers = rare.select(pl.selectors.numeric()).columns
    for name in numbers:
        value, seen_once = pl.col(name), table[name].filter(table[name].is_unique())
        yield "range", [name], value.is_between(table[name].min(), table[name].max())
        for decimals in range(5):
            yield f"{decimals} decimals", [name], (value - value.round(decimals)).abs() < 1e-9
        # A real row is always in the set, so the class keeps it only if other rows have its values.
        if max(rows[name].is_in(seen_once.implode()).mean() or 0 for rows in (table, rare)) < 0.02:
            yield "closed set", [name], value.is_in(table[name].unique().implode())
    few = [name for name in rare.columns if rare[name].n_unique() <= len(rare) / 2]
    levelled = [name for name in few if name not in numbers]
    for leaders in [*itertools.combinations(few, 1), *itertools.combinations(levelled[:8], 2)]:
        groups = rare.drop_nulls(leaders).filter(pl.len().over(leaders) > 1).group_by(leaders)
        steady = groups.agg(pl.all().drop_nulls().unique_counts().max(), rows=pl.len()).sum()
        for name in set(few) - set(leaders):
            if steady[name][0] >= HOLDS * steady["rows"][0]:
                pair, leader = pl.struct(*leaders, name), pl.struct(leaders)
                seen, known = (
                    table.select(each).to_series().unique().implode() for each in (pair, leader)
                )
                yield (
                    "follows",
                    [name, *leaders],
                    pair.is_in(seen) | ~leader.is_in(known) | pl.col(name).is_null(),
                )
    glance = {name: rare[name].head(50).to_numpy() for name in numbers}
    for one, other in itertools.permutations(numbers, 2):
        if (rare[one] == 0).sum() >= FEWEST_ROWS and not rare[other].filter(
            rare[one] == 0
        ).abs().sum():
            yield "zero together", [other, one], (pl.col(one) != 0) | (pl.col(other) == 0)
        for kind, combine in {"sum": np.add, "product": np.multiply}.items() if one < other else ():
            made = combine(glance[one], glance[other])
            for name in (n for n in numbers if (abs(glance[n] - made) < 0.006).mean() > 0.9):
                formula = (
                    pl.col(one) + pl.col(other) if kind == "sum" else pl.col(one) * pl.col(other)
                )
                yield kind, [name, one, other], (pl.col(name) - formula).abs() < 0.006


def mined_rules(table, label):
    """Keep the rules that hold in the class, and between columns, those that shuffling breaks."""
    rare = as_floats(table.filter(pl.col(TARGET) == label)).unique(maintain_order=True)
    rare = rare.sample(min(len(rare), MOST_RARE_ROWS), shuffle=True, seed=0)
    for kind, columns, rule in candidate_rules(as_floats(table), rare):
        holds = rule.fill_null(True).mean()
        shuffled = rare.with_columns(pl.col(columns[0]).shuffle(0))
        by_chance = len(columns) > 1 and shuffled.select(holds).item() > SHUFFLED_HOLDS
        if len(rare) >= FEWEST_ROWS and rare.select(holds).item() >= HOLDS and not by_chance:
            yield f"{kind} of {', '.join(columns)}", rule


def broken_share(rows, rules):
    return rows.select(~pl.all_horizontal(True, *rules).fill_null(True)).to_series().mean()


def fresh_share(rows, table):
    real = as_floats(table)
    return rows.join(real, real.columns, how="anti", nulls_equal=True).height / len(rows)


def made_by_each(table, label, names=SAMPLERS):
    rare = (table[TARGET] == label).sum()
    size = rare + min(MOST_NEW_ROWS, max(500, 3 * rare))
    return {name: as_floats(SAMPLERS[name](table, label, size)) for name in names}


def judge_by_mined_rules():
    results = []
    for name, table in tables():
        if (label := rare_label(table)) is None or table.width > MOST_COLUMNS:
            continue
        rules = dict(mined_rules(table, label))
        rare = as_floats(table.filter(pl.col(TARGET) == label))
        measurements = sum(c.dtype.is_float() and c.n_unique() > min(len(c) / 2, 500) for c in rare)
        for sampler, rows in made_by_each(table, label, ["Ours", "SMOTE", "SMOTE-NC"]).items():
            broken, fresh = broken_share(rows, rules.values()), fresh_share(rows, table)
            results.append(
                (name, sampler, len(rules), broken, fresh if measurements >= 3 else None)
            )
            if sampler == "Ours" and (broken > 0.005 or (measurements >= 3 and fresh < 0.9)):
                worst = max(rules, key=lambda each: broken_share(rows, [rules[each]]), default="")
                print(
                    f"{name}: {broken:.1%} break a rule, most of all {worst}; {fresh:.0%} are new"
                )
    frame = pl.DataFrame(results, ["table", "sampler", "rules", "broken", "fresh"], orient="row")
    own = frame.filter(sampler="Ours")
    print(f"\n{len(own)} tables, {own['rules'].sum():,} rules, {own['fresh'].count()} measured")
    print_header("Sampler", "Break a rule", "Tables over 0.5%", "Are new", "Tables under 90%")
    for (sampler,), part in frame.group_by("sampler", maintain_order=True):
        broken, fresh = part["broken"], part["fresh"]
        over, under = (broken > 0.005).sum(), (fresh < 0.9).sum()
        print_row(sampler, f"{broken.mean():.2%}", over, f"{fresh.mean():.1%}", under)


def judge_flights():
    table, col = flights(), pl.col

    def is_real(*names):
        return pl.struct(names).is_in(
            as_floats(table).select(pl.struct(names)).to_series().implode()
        )

    def minutes(name):
        return col(name) // 100 * 60 + col(name) % 100

    rules = {
        "The route has this distance": is_real("origin", "dest", "distance"),
        "Clock times have under 60 minutes": pl.all_horizontal(col(CLOCKS) % 100 < 60),
        "`hour` and `minute` give the schedule": col("hour") * 100 + col("minute")
        == col("sched_dep_time"),
        "`month` and `day` give the date": is_real("date", "month", "day"),
        "`time_hour` lies in that hour of that date": is_real("time_hour", "date", "hour"),
        "The carrier flies this plane": is_real("carrier", "tailnum"),
        "The delay is the time past the schedule": (
            minutes("dep_time") - minutes("sched_dep_time") - col("dep_delay")
        )
        % 1440
        == 0,
    }
    made = made_by_each(table, True)
    print_header("New flights that break", *made)
    for name, tests in [*((name, [rule]) for name, rule in rules.items()), ("Any", rules.values())]:
        print_row(name, *(f"{broken_share(rows, tests):.1%}" for rows in made.values()))
    print_row("Equal no real row", *(f"{fresh_share(rows, table):.1%}" for rows in made.values()))


def told_apart(real, made):
    """Return the ROC AUC with which boosted trees tell the two apart, in unseen rows."""
    rows = pl.concat([real, made.sample(len(real), seed=0)])
    numbers = rows.select(pl.selectors.numeric()).to_numpy()
    others = rows.select(pl.exclude(pl.Float64).rank("dense")).to_numpy().reshape(len(rows), -1)
    X, y = np.column_stack([numbers, others]), np.arange(len(rows)) >= len(real)
    scores, halves = np.empty(len(y)), np.random.default_rng(0).random(len(y)) < 0.5
    for half in (halves, ~halves):
        model = HistGradientBoostingClassifier(max_iter=50, min_samples_leaf=5, random_state=0)
        scores[half] = model.fit(X[~half], y[~half]).predict_proba(X[half])[:, 1]
    return roc_auc_score(y, scores)


def judge_by_trees():
    results = {}
    print_header("ROC AUC, ideally 0.5", *SAMPLERS)
    for name, table in tables():
        label = table[TARGET].value_counts().sort("count", TARGET)[TARGET][0]
        is_rare = (table[TARGET] == label).to_numpy()
        if is_rare.sum() >= 200 and table.width <= MOST_COLUMNS:
            held_out = is_rare & (np.random.default_rng(0).random(len(table)) < 0.5)
            real = as_floats(table.filter(held_out)).sample(min(held_out.sum(), 2000), seed=0)
            made = made_by_each(table.filter(~held_out), label)
            results[name] = [told_apart(real, rows) for rows in made.values()]
            print_row(name, *(f"{score:.2f}" for score in results[name]))
    means = np.mean(list(results.values()), axis=0)
    print_row(f"Mean of {len(results)}", *(f"{score:.2f}" for score in means))


def time_a_wide_table():
    """Give a third of the columns cents, a third counts and a third a few levels, and add a sum."""
    _, X, y = gaussian_table(5000, 2000, 0.1)
    forms = [X.round(2), (X * X * 9).astype(int), (X > 0).astype(int) + 2 * (X > 1)]
    frame = pl.DataFrame({f"x{n}": forms[n % 3][:, n] for n in range(2000)})
    frame = frame.with_columns(y=y, total=pl.col("x1") + pl.col("x4"))
    with_rules, without = (
        best_seconds(partial(frame.imbalance.smote, "y", kinds=kinds), runs=2)
        for kinds in (None, dict.fromkeys(frame.drop("y").columns, "continuous"))
    )
    print(f"\nSMOTE on 5,000 x 2,000 takes {with_rules:.1f} s, and {without:.1f} s with no rules")


if __name__ == "__main__":
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    print_machine("scikit-learn", "imbalanced-learn")
    jobs = {"rules": judge_by_mined_rules, "flights": judge_flights, "trees": judge_by_trees}
    jobs["wide"] = time_a_wide_table
    for job, run in jobs.items():
        if chosen(job):
            run()
