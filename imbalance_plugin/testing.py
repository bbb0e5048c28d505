"""Conformance checks for resampling strategies. Every strategy that we ship passes them.

Call `check_strategy` for all at once, or get one pytest case for each check::

    @pytest.mark.parametrize("case", strategy_cases("my_strategy"), ids=str)
    def test_conformance(case):
        case()
"""

from __future__ import annotations

import pickle
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from imbalance_plugin.errors import ImbalanceWarning, allow
from imbalance_plugin.lazy import Frame
from imbalance_plugin.namespace import Imbalance
from imbalance_plugin.plugin_api.strategy import Chain, Strategy
from imbalance_plugin.plugin_api.strategy import strategy as named_strategy
from imbalance_plugin.resample.request import steps_of

__all__ = ["StrategyCase", "check_strategy", "strategy_cases"]

# The check for biased weights averages over this many seeds, which quarters the standard error.
_BIAS_SEEDS = 16
# It fails if the bias exceeds a negligible effect, in standard deviations, by this many standard
# errors. With 15 degrees of freedom, chance exceeds 4 standard errors about once in 1,000 times.
_NEGLIGIBLE_BIAS = 0.05
_BIAS_STANDARD_ERRORS = 4


def check_strategy(strategy: str | Strategy | Chain, **options: Any) -> None:
    """Run every check, and raise an `AssertionError` that lists those that fail.

    Parameters
    ----------
    strategy
        A registered name, or a strategy object.
    **options
        The options of the strategy, if it is given by name.

    Examples
    --------
    >>> check_strategy("smote", k_neighbors=3)
    """
    failures = []
    for case in strategy_cases(strategy, **options):
        try:
            case()
        except AssertionError as failure:
            failures.append(failure)
    if failures:
        raise AssertionError("\n".join(map(str, failures))) from failures[0]


def strategy_cases(strategy: str | Strategy | Chain, **options: Any) -> list[StrategyCase]:
    """Return one named, callable case for each check. It takes what `check_strategy` takes.

    Examples
    --------
    >>> first, *others = strategy_cases("random_under")
    >>> first()
    """
    name = strategy if isinstance(strategy, str) else type(strategy).__name__
    effects = {step.effect for _, step in steps_of(strategy, options)}
    if isinstance(strategy, str):
        strategy = named_strategy(strategy, **options)
    runner = _Runner(strategy, effects.pop() if len(effects) == 1 else "free")
    return [StrategyCase(f"{name}-{check.__name__[1:]}", check, runner) for check in _CHECKS]


@dataclass(frozen=True)
class StrategyCase:
    """One check of one strategy. Calling it raises an `AssertionError` if the check fails."""

    name: str
    _check: Callable[[_Runner], None]
    _runner: _Runner

    def __call__(self) -> None:
        with warnings.catch_warnings(), allow("weights_dropped", "class_lost"):
            warnings.simplefilter("ignore", ImbalanceWarning)
            try:
                self._check(self._runner)
            except Exception as error:
                raise AssertionError(f"{self.name}: {type(error).__name__}: {error}") from error

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Runner:
    """The strategy under test. A chain whose steps differ in their effect counts as ``"free"``."""

    strategy: Strategy | Chain
    effect: str

    def run(self, table: Frame, seed: int = 0, **options: Any) -> Frame:
        return Imbalance(table).resample("y", self.strategy, seed=seed, **options)

    def run_and_verify(self, table: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """Resample, and check that the kept rows are unchanged and the class sizes are right."""
        result = self.run(table, provenance=True, **options)
        stayed = result.filter(imb_origin="original")
        assert_frame_equal(stayed[table.columns], table[stayed["imb_source"]], check_exact=True)
        if "by" not in options and self.effect in ("grow", "shrink"):
            wanted = (max if self.effect == "grow" else min)(_sizes(table))
            _expect_sizes(result, [wanted] * len(_sizes(table)))
        return result


def _table(*sizes: int, gap: float = 1.0) -> pl.DataFrame:
    """Make Gaussian classes of these sizes, whose means are ``gap`` apart in each feature."""
    rng = np.random.default_rng(0)
    classes = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    a, b = rng.normal(size=(2, len(classes))) + gap * classes
    return pl.DataFrame({"a": a, "b": b, "y": np.array(["mid", "low", "top"])[classes]})


def _sizes(table: pl.DataFrame) -> list[int]:
    return [table.filter(y=label).height for label in ("mid", "low", "top") if label in table["y"]]


def _expect_sizes(result: pl.DataFrame, wanted: list[int]) -> None:
    if _sizes(result) != wanted:
        raise AssertionError(f"the classes have {_sizes(result)} rows, and not {wanted}")


def _two_classes(runner: _Runner) -> None:
    runner.run_and_verify(_table(90, 20))


def _three_classes(runner: _Runner) -> None:
    runner.run_and_verify(_table(90, 15, 30))


def _chosen_sizes(runner: _Runner) -> None:
    table = _table(90, 15, 30)
    if runner.effect == "grow":
        _expect_sizes(runner.run(table, balance=0.5), [90, 45, 45])
        _expect_sizes(runner.run(table, counts={"mid": 97, "top": 31}), [97, 15, 31])
    elif runner.effect == "shrink":
        _expect_sizes(runner.run(table, balance=0.4), [38, 15, 30])
        _expect_sizes(runner.run(table, counts={"mid": 89, "low": 9}), [89, 9, 30])


def _mixed_dtypes_and_nulls(runner: _Runner) -> None:
    row = pl.int_range(pl.len())
    runner.run_and_verify(
        _table(90, 20).with_columns(
            gaps=pl.when(row % 4 > 0).then(pl.col("a") * 100).cast(pl.Int16),
            word=pl.when(row % 5 > 0).then(pl.format("level {}", row % 3)),
            flag=row % 2 == 0,
            constant=1.5,
            day=row.cast(pl.Date),
            tags=pl.concat_list(row),
        )
    )


def _no_impossible_values(runner: _Runner) -> None:
    """One-hot columns, counts and codes hold only valid values in the new rows."""
    row = pl.int_range(pl.len())
    table = _table(150, 40).with_columns(
        *((row % 4 == level).cast(pl.Float64).alias(f"hot{level}") for level in range(4)),
        visits=pl.when(row > 0).then((pl.col("a") * 9).round()).otherwise(float("nan")),
        plan=(row % 3).replace_strict({0: 250, 1: 750, 2: 3000}),
        zip_code=row % 30 * 97,
        vector=pl.concat_arr("a", "b"),
    )
    result = runner.run_and_verify(table)
    possible = {
        "one-hot columns": pl.sum_horizontal(pl.col("^hot.$") == 1) == 1,
        "a count": pl.col("visits") == pl.col("visits").round(),
        "a column with few distinct values": pl.col("plan").is_in(table["plan"].implode()),
        "a code": pl.col("zip_code").is_in(table["zip_code"].implode()),
    }
    for what, test in possible.items():
        if not result.select(test.all()).item():
            raise AssertionError(f"a new row holds an impossible value in {what}")


def _rules_are_kept(runner: _Runner) -> None:
    """New rows obey the constraints that hold in the input, and one that is given in ``rules=``."""
    rng, col = np.random.default_rng(0), pl.col
    route, card = rng.integers(6, size=300), rng.random(300) < 0.5
    table = _table(220, 80).with_columns(
        price=(col("a") / 2).exp().round(2),
        quantity=rng.integers(1, 40, 300),
        reading=np.where(rng.random(300) < 0.2, -999, rng.normal(20, 3, 300)),
        route=route.astype(str),
        distance=rng.uniform(100, 900, 6)[route],
        card=card,
        balance=card * rng.lognormal(5, 0.5, 300),
    )
    table = table.with_columns(total=col("price") * col("quantity"))
    asked = (col("a") - col("b")).abs() > 0.5
    table = table.with_columns(b=pl.when(asked).then("b").otherwise(col("a") + 1))
    result = runner.run_and_verify(table, rules=asked)
    assert_frame_equal(
        runner.run(table.lazy(), rules=asked).collect(), result[table.columns], check_exact=True
    )
    rules = {
        "a price has whole cents": col("price") == col("price").round(2),
        "a placeholder is not interpolated": (col("reading") == -999) | (col("reading") > 0),
        "a route has one distance": col("distance").n_unique().over("route") == 1,
        "a balance needs a card": col("card") | (col("balance") == 0),
        "a total is a product": (col("total") - col("price") * col("quantity")).abs() < 1e-6,
        "was given in rules=": asked,
    }
    for what, rule in rules.items():
        if not result.select(rule.all()).item():
            raise AssertionError(f"a new row breaks the rule that {what}")


def _weights_undo_it(runner: _Runner) -> None:
    """With ``reweight=True``, each class keeps its total weight, both eagerly and lazily."""
    table = _table(150, 60).with_columns(sample_weight=pl.col("a").exp())
    result = runner.run(table, reweight=True)
    assert_frame_equal(runner.run(table.lazy(), reweight=True).collect(), result, check_exact=True)
    before, after = (rows.group_by("y").agg(pl.sum("sample_weight")) for rows in (table, result))
    assert_frame_equal(after, before.join(after, on="y", how="semi"), check_row_order=False)


def _weights_are_inverse_chances(runner: _Runner) -> None:
    """If the rows of a class get unequal weights, their weighted means must be unbiased."""
    table = _table(600, 150)
    truth = table.filter(y="mid").select(pl.mean("a", "b")).to_numpy()
    means = []
    for seed in range(_BIAS_SEEDS):
        kept = runner.run(table, seed, reweight=True).filter(y="mid")
        if seed == 0 and kept["sample_weight"].n_unique() < 2:
            return
        means.append(np.average(kept["a", "b"].to_numpy(), 0, kept["sample_weight"].to_numpy()))
    bias = np.abs(np.mean(means, axis=0) - truth)
    if (
        bias > _NEGLIGIBLE_BIAS + _BIAS_STANDARD_ERRORS * np.std(means, axis=0) / _BIAS_SEEDS**0.5
    ).any():
        raise AssertionError(
            f"the weighted mean of a feature is {bias.max():.2f} standard deviations off; a "
            "weight should be the inverse of the row's chance to be kept"
        )


def _tiny_classes(runner: _Runner) -> None:
    runner.run_and_verify(_table(40, 3, 1))


def _identical_rows(runner: _Runner) -> None:
    runner.run_and_verify(_table(40, 12).with_columns(a=1.0, b=2.0))


def _classes_far_apart(runner: _Runner) -> None:
    runner.run_and_verify(_table(90, 20, gap=100))


def _groups(runner: _Runner) -> None:
    table = _table(90, 40).with_columns(group=pl.int_range(pl.len()) % 2)
    result = runner.run_and_verify(table, by="group")
    if runner.effect in ("grow", "shrink"):
        for part in result.partition_by("group"):
            _expect_sizes(part, _sizes(part)[:1] * 2)


def _lazy_equals_eager(runner: _Runner) -> None:
    table = _table(90, 20)
    assert_frame_equal(runner.run(table.lazy()).collect(), runner.run(table), check_exact=True)


def _seed_fixes_the_result(runner: _Runner) -> None:
    table = _table(90, 20)
    first = runner.run(table)
    runner.run(_table(30, 12), seed=1)  # Exposes state that is kept between calls.
    assert_frame_equal(runner.run(table), first, check_exact=True)


def _global_random_state_is_left_alone(runner: _Runner) -> None:
    def state() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    before = state()
    runner.run(_table(90, 20))
    if state() != before:
        raise AssertionError("it used a global random number generator; use task.rng")


_CHECKS = (
    _two_classes,
    _three_classes,
    _chosen_sizes,
    _mixed_dtypes_and_nulls,
    _no_impossible_values,
    _rules_are_kept,
    _weights_undo_it,
    _weights_are_inverse_chances,
    _tiny_classes,
    _identical_rows,
    _classes_far_apart,
    _groups,
    _lazy_equals_eager,
    _seed_fixes_the_result,
    _global_random_state_is_left_alone,
)
