"""Simulated tables whose rows are related, and others that only look so.

In the first kind, no feature explains the label `y`, so an honest ROC AUC is 0.5. The features are
the columns whose name starts with `x`.
"""

import uuid

import numpy as np
import polars as pl
from sklearn.datasets import make_blobs, make_moons

START = np.datetime64("2024-01-01", "us")


def frame(features, y, **others):
    return pl.DataFrame({f"x{i}": each for i, each in enumerate(features.T)} | {"y": y} | others)


def alike(rng, groups, each, noise=0.3, columns=4, shuffled=True):
    """Return each row's group, its features near the group's center, and the group's label."""
    group = np.arange(groups).repeat(each)
    group = rng.permutation(group) if shuffled else group
    features = rng.normal(size=(groups, columns))[group] + rng.normal(
        0, noise, (len(group), columns)
    )
    return group, features, rng.permutation(np.arange(groups) < 0.4 * groups)[group]


ID_FORMS = {
    "integers": lambda ids: pl.Series(ids),
    "floats": lambda ids: pl.Series(ids, dtype=pl.Float64),
    "text": lambda ids: "p" + pl.Series(ids).cast(pl.String),
    "Categorical": lambda ids: pl.Series(ids).cast(pl.String).cast(pl.Categorical),
    "Binary": lambda ids: pl.Series([uuid.UUID(int=int(each)).bytes for each in ids]),
    "Struct": lambda ids: pl.DataFrame({"a": ids // 7, "b": ids % 7}).to_struct(),
}


def units(rng, groups, each, form=None):
    """Units under a random name. Fewer than ten are sorted, which is their second sign."""
    group, features, y = alike(rng, groups, each, columns=8, shuffled=groups >= 10)
    name = "".join(rng.choice(list("bcfghjkqvwz"), 6))
    stored = ID_FORMS[form or rng.choice(list(ID_FORMS))]
    return frame(features, y, **{name: stored(rng.permutation(10 * groups)[group])})


def panel_with_gaps(rng):
    group, features, y = alike(rng, 150, 50, noise=1, columns=16, shuffled=False)
    rows = frame(features, y, country=group, year=np.tile(np.arange(1970, 2020), 150))
    return rows.sample(fraction=0.9, shuffle=True, seed=int(rng.integers(2**32)))


def file_names(rng):
    group, features, y = alike(rng, 60, 20)
    return frame(features, y, file=[f"patient{g}_slice{i}.png" for i, g in enumerate(group)])


def respelled_ids(rng):
    group, features, y = alike(rng, 60, 20)
    return frame(features, y, who=[f"P{g} " if i % 2 else f"p{g}" for i, g in enumerate(group)])


def near_duplicates(rng, groups=300, columns=5):
    return frame(*alike(rng, groups, 6, noise=0.02, columns=columns)[1:])


def sites(rng):
    """Two coordinates with a little error, beside two measurements that say nothing."""
    _, places, y = alike(rng, 100, 30, noise=0.002, columns=2)
    return frame(np.hstack([places, rng.normal(size=(len(y), 2))]), y)


def people_without_id(rng):
    group, _, y = alike(rng, 300, 10)
    attributes = rng.integers([18, 150, 20], [80, 200, 200], (300, 3))[group]
    return frame(np.hstack([attributes, rng.normal(size=(len(y), 2))]), y)


def episodes(rng):
    """Two weeks by the minute, in episodes of half an hour."""
    _, features, y = alike(rng, 672, 30, shuffled=False)
    return frame(features, y, at=START + np.arange(len(y)).astype("m8[m]"))


def moving_windows(rng, days=3000, window=50):
    """Moving averages of the past, and whether one of the future is positive."""
    steps = rng.normal(size=(days + 2 * window, 5)).cumsum(axis=0)
    means = (steps[window:] - steps[:-window]) / window
    day = START + np.arange(days).astype("m8[D]")
    return frame(means[:days, :4], means[window : window + days, 0] > 0, day=day)


def storms(rng):
    group, features, _ = alike(rng, 365, 30, noise=0.05)
    y = rng.random(len(group)) < rng.beta(0.3, 3, 365)[group]
    return frame(features, y, day=pl.Series(group + 19_000).cast(pl.Date))


def loaded_twice(rng):
    return frame(*alike(rng, 1000, 2, noise=0)[1:])


RELATED = {
    "5 units of 200 rows": lambda rng: units(rng, 5, 200),
    "12 units of 100": lambda rng: units(rng, 12, 100),
    "40 units of 150": lambda rng: units(rng, 40, 150),
    "200 units of 30": lambda rng: units(rng, 200, 30),
    "5,000 units of 4": lambda rng: units(rng, 5000, 4),
    "a panel with gaps": panel_with_gaps,
    "file names": file_names,
    "ids in two spellings": respelled_ids,
    "near duplicates in 2 columns": lambda rng: near_duplicates(rng, columns=2),
    "near duplicates in 5 columns": near_duplicates,
    "near duplicates in 20 columns": lambda rng: near_duplicates(rng, columns=20),
    "near duplicates, 30,000 rows": lambda rng: near_duplicates(rng, 5000),
    "sites on a map": sites,
    "people without an id": people_without_id,
    "episodes": episodes,
    "moving windows": moving_windows,
    "days with storms": storms,
    "a double load": loaded_twice,
}


def blobs(rng):
    centers = int(rng.integers(3, 30))
    features, blob = make_blobs(3000, 6, centers=centers, random_state=rng.integers(2**31))
    return frame(features, blob % 2 == 0)


def moons(rng):
    return frame(*make_moons(3000, noise=0.1, random_state=rng.integers(2**31)))


def trend_and_season(rng, each=1):
    day = np.arange(1500).repeat(each)
    smooth = np.column_stack([day / 750 - 1, np.sin(day * 2 * np.pi / 365)])
    features = np.hstack(
        [smooth + rng.normal(0, 0.05, smooth.shape), rng.normal(size=smooth.shape)]
    )
    y = rng.random(len(day)) < 1 / (1 + np.exp(1 - 2 * smooth.sum(axis=1)))
    return frame(features, y, day=START + day.astype("m8[D]"))


def categories(rng):
    title, country = rng.integers(120, size=4000), rng.integers(30, size=4000)
    y = rng.random(4000) < (rng.random(120)[title] + rng.random(30)[country]) / 3
    return frame(rng.normal(size=(4000, 3)), y, job=[f"job {t}" for t in title], country_id=country)


def sorted_by_amount(rng):
    age = np.sort(rng.integers(18, 90, 4000))
    features = np.column_stack([age, age**2, age // 10, rng.normal(size=4000)])
    return frame(features, rng.random(4000) < age / 100)


def sorted_by_region(rng):
    region = np.arange(7).repeat(500)
    return frame(rng.normal(size=(3500, 3)), rng.random(3500) < rng.random(7)[region], r=region)


def idle_ids(rng):
    size = int(10 ** rng.uniform(2.5, 4.3))
    return frame(
        rng.normal(size=(size, 2)),
        rng.random(size) < 10 ** rng.uniform(-2, -0.3),
        user_id=rng.integers(size // rng.integers(2, 10), size=size),
        store_id=rng.zipf(1.5, size),
        day=pl.Series(rng.integers(rng.integers(20, 700), size=size)).cast(pl.Date),
    )


INDEPENDENT = {
    "blobs": blobs,
    "moons": moons,
    "a trend and a season": trend_and_season,
    "a trend and a season, 10 rows a day": lambda rng: trend_and_season(rng, 10),
    "job titles and countries": categories,
    "sorted by an amount": sorted_by_amount,
    "sorted by seven regions": sorted_by_region,
    "ids and dates that say nothing": idle_ids,
}
