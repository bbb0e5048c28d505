"""Two strategies of one's own: an undersampler with known chances, and a generative one."""

import numpy as np
import polars as pl

import imbalance_plugin as imb
from imbalance_plugin.testing import check_strategy


class FavorOutliers(imb.Strategy):
    """Keep unusual rows up to four times as often as typical ones."""

    effect = "shrink"
    needs = "batches"

    def edits(self, task):
        for code, size in task.shrinking():
            some = task.points(np.concatenate([*task.draw(code, min(1000, task.counts[code]))]))
            liking = np.empty(task.counts.sum(), np.float32)
            for rows, points in task.batches():
                away = np.nan_to_num((points.numbers - some.center) * some.weights)
                liking[rows] = 1 + np.abs(away).max(axis=1, initial=0).clip(max=3)

            # The rows of highest priority stay, and the next one is the bar that they passed.
            rows = task.rows(code)
            priority = liking[rows] / (1 - task.rng.random(len(rows)))
            order = np.argsort(-priority)
            kept, bar = rows[order[:size]], priority[order[size]]
            yield imb.Keep(kept, weights=1 / np.minimum(1, liking[kept] / bar))


class GaussianDraws(imb.Strategy):
    """Draw numbers from one Gaussian for each class, with categories that suit them."""

    needs = "grown"

    def edits(self, task):
        for code, gain in task.growing():
            rows = task.rows(code)
            points = task.points(rows)
            real = np.where(np.isnan(points.numbers), points.center, points.numbers)
            drawn = task.rng.normal(real.mean(axis=0), real.std(axis=0), (gain, real.shape[1]))

            is_drawn = np.arange(len(real) + gain) >= len(real)
            both = np.vstack([real, drawn]) * points.weights
            nearest = imb.nearest_neighbors(both, 1, of=is_drawn, among=~is_drawn).rows
            donors = rows[nearest].repeat(len(task.categorical), axis=1)

            sources = task.rng.integers(len(rows), size=gain)
            yield imb.Shift(rows[sources], drawn - real[sources], donors)


if __name__ == "__main__":
    x = np.random.default_rng(0).lognormal(size=20_000)
    sales = pl.DataFrame({"x": x, "y": np.arange(20_000) < 2000})
    few = sales.imbalance.resample("y", FavorOutliers(), reweight=True, seed=0).filter(y=False)
    weighted = np.average(few["x"], weights=few["sample_weight"])
    print(f"Mean of all rows {x.mean():.2f}, kept {few['x'].mean():.2f}, weighted {weighted:.2f}")

    people = pl.DataFrame({"age": np.arange(600) % 60 + 20, "y": np.arange(600) < 120})
    people = people.with_columns(retired=pl.col("age") >= 65)
    made = people.imbalance.resample("y", GaussianDraws(), seed=0).slice(600)
    print("Youngest new retiree:", made.filter("retired")["age"].min())

    for strategy in (FavorOutliers(), GaussianDraws()):
        check_strategy(strategy)
