"""Made-up tables for the benchmark and the tests of slices: noise, and slices planted in it."""

import numpy as np
import polars as pl

x, y, channel, country = map(pl.col, ("x", "y", "channel", "country"))

# Each of these holds in 2% of the rows of `features`.
PLANTED = {
    "level": country == "c07",
    "tail": x > 2.054,
    "inner range": y.is_between(0.61, 0.63),
    "null": pl.col("income").is_null(),
    "level and level": (channel == "web") & (pl.col("plan") == "p3"),
    "level and range": (channel == "web") & (x > 1.2816),
    "range and range": (x > 1.0803) & (y < 0.143),
    "null and level": pl.col("age").is_null() & (channel == "web"),
    "null and range": pl.col("age").is_null() & (y > 0.8),
}


def features(rows, rng, more=0):
    """Return 12 independent columns of mixed types, and so many ``more`` numbers."""

    def levels(prefix, count, digits=1):
        return pl.Series([f"{prefix}{i:0{digits}}" for i in range(count)])[
            rng.integers(count, size=rows)
        ]

    def with_nulls(values, share):
        return pl.Series(np.where(rng.random(rows) < share, np.nan, values), nan_to_null=True)

    columns = {
        "x": rng.normal(size=rows),
        "y": rng.random(rows),
        "amount": rng.lognormal(3, 1, rows).round(2),
        "age": with_nulls(rng.integers(18, 90, rows), 0.1).cast(pl.Int64),
        "income": with_nulls(rng.lognormal(10, 0.5, rows), 0.02),
        "visits": rng.poisson(3, rows),
        "channel": pl.Series(["web", "app", "shop", "phone", "mail"])[rng.integers(5, size=rows)],
        "plan": levels("p", 10),
        "country": levels("c", 50, 2),
        "device": levels("d", 3),
        "member": rng.random(rows) < 0.3,
        "score": rng.beta(2, 5, rows),
    }
    return pl.DataFrame(columns | {f"z{i}": rng.normal(size=rows) for i in range(more)})


def planted(rows, seed, where, *, rate=0.03, lift=5, more=0):
    """Return a table in which ``bad`` is ``lift`` times as common in a slice as elsewhere."""
    rng = np.random.default_rng(seed)
    table = features(rows, rng, more)
    return table.with_columns(bad=pl.Series(rng.random(rows)) < chance(where, rate, lift))


def chance(where, rate=0.03, lift=5):
    return pl.when(where).then(rate * lift).otherwise(rate)


def noise(rows, seed, rate=0.03):
    return planted(rows, seed, pl.lit(False), rate=rate)


def related_noise(rows, seed, size=10):
    """Return patients with their own risk, and attributes that are fixed but do not bear on it."""
    rng = np.random.default_rng(seed)
    patient = np.sort(rng.integers(rows // size, size=rows))
    fixed = features(rows // size, rng).drop("x", "visits", "device")[patient]
    risk = rng.beta(0.2, 3, rows // size)[patient]
    varying = features(rows, rng).select("x", "visits", "device")
    return fixed.hstack(varying).with_columns(patient=patient, bad=rng.random(rows) < risk)


def weighted_noise(rows, seed):
    """Return noise with skewed weights, which are also three times as large on the web."""
    weights = pl.Series(np.random.default_rng([seed, 1]).lognormal(0, 1, rows))
    return noise(rows, seed).with_columns(w=weights * (1 + 2 * (channel == "web")))


def overlap(table, sql, where):
    """Return the share of the rows in either of two slices that are in both."""
    found, true = pl.sql_expr(sql).fill_null(False), where.fill_null(False)
    return table.select((found & true).sum() / (found | true).sum()).item()


def crossed_survey(rows, seed, *, keep=0.25):
    """Return a census, and a survey that lacks most young villagers and most old townspeople.

    Each column alone has the census's distribution. ``online`` is the outcome, which is highest in
    just those two slices.
    """
    rng = np.random.default_rng(seed)
    age, is_town = rng.integers(18, 82, rows), rng.random(rows) < 0.5
    is_missed = (age < 50) != is_town
    census = pl.DataFrame(
        {
            "age": age,
            "place": np.where(is_town, "town", "village"),
            "sex": np.where(rng.random(rows) < 0.5, "f", "m"),
            "income": rng.lognormal(10, 0.5, rows).round(),
            "online": rng.normal(2 * is_missed, 1),
        }
    )
    return census, census.filter(rng.random(rows) < 0.6 * np.where(is_missed, keep, 1))


def applicants(rows, seed=0):
    """Return applicants for a loan. Only those with a score above 600 got one, and a label."""
    rng = np.random.default_rng(seed)
    score = 10 * np.round(rng.normal(65, 8, rows)).astype(int)
    risk = 1 / (1 + np.exp((score - 500) / 50))
    table = features(rows, rng).select("channel", "amount")
    table = table.with_columns(score=score, default=rng.random(rows) < risk)
    return table.with_columns(pl.when(pl.col("score") > 600).then("default"))
