"""Tables whose label no feature explains, though their rows are related."""

from datetime import date, timedelta

import numpy as np
import polars as pl


def _noise(groups, each, seed, rate):
    """The rows of a group have alike features, and one label. The rows are shuffled."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.arange(groups).repeat(each))
    features = rng.normal(size=(3, groups))[:, group] + rng.normal(0, 0.05, (3, len(group)))
    label = rng.permutation(np.arange(groups) < rate * groups)[group]
    return group, pl.DataFrame({f"x{i}": each for i, each in enumerate(features)} | {"y": label})


def customers(groups=300, each=8, seed=0, rate=0.2):
    group, rows = _noise(groups, each, seed, rate)
    return rows.with_columns(customer_id=group + 1000)


def days(groups=100, each=30, seed=0, rate=0.2):
    group, rows = _noise(groups, each, seed, rate)
    return rows.with_columns(day=pl.Series([date(2024, 1, 1) + timedelta(int(n)) for n in group]))


def independent(rows=2000, seed=0, rate=0.2):
    return _noise(rows, 1, seed, rate)[1]


def loaded_twice(rows=1000, seed=0):
    return pl.concat([independent(rows, seed)] * 2)


def texts(count=1000, seed=0):
    rng = np.random.default_rng(seed)
    words = rng.integers(5000, size=(count, 9))
    rows = [" ".join(f"w{word}" for word in row) for row in words]
    return pl.DataFrame({"text": rows, "y": rng.random(count) < 0.3})


def on_both_sides(parts, columns):
    """How many rows of the second part share these values with a row of the first."""
    train, test = (part.lazy().collect() for part in parts)
    return test.join(train, on=columns, how="semi").height
