"""Every shipped strategy passes the conformance kit, and broken ones do not."""

import itertools

import numpy as np
import pytest

import imbalance_plugin as imb
from imbalance_plugin.testing import check_strategy, strategy_cases
from tests.tables import blobs, collect
from tests.test_promises import EFFECTS, quick


class FirstOfEachClass:
    def fit_resample(self, X, y):
        rows = np.unique(y, return_index=True)[1]
        return np.vstack([X, X[rows] + 0.5]), np.append(y, y[rows])


SHIPPED = [*map(quick, EFFECTS), imb.strategy("imblearn", sampler=FirstOfEachClass())]
VARIANTS = [
    ("smote", {"categorical": "vote"}),
    ("borderline_smote", {"kind": 2}),
    ("near_miss", {"version": 2}),
    ("near_miss", {"version": 3}),
    ("cluster_centroids", {"center": "nearest"}),
    ("enn", {"rule": "majority"}),
]


@pytest.mark.parametrize("case", [case for s in SHIPPED for case in strategy_cases(s)], ids=str)
def test_shipped_strategies_conform(case):
    case()


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_their_variants_conform(name, options):
    check_strategy(name, **options)


def strategy_of(edits, effect="grow", needs="all"):
    traits = {"effect": effect, "needs": needs, "edits": lambda self, task: edits(task)}
    return type("Mine", (imb.Strategy,), traits)()


def copies(pick):
    """A growing strategy that copies the row that ``pick(task, rows)`` names."""
    return strategy_of(
        lambda task: [imb.Copy([pick(task, task.rows(c))] * gain) for c, gain in task.growing()]
    )


calls = itertools.count()


@pytest.mark.parametrize(
    ("strategy", "failing"),
    [
        (copies(lambda task, rows: np.random.choice(rows)), "global_random_state"),  # noqa: NPY002
        (copies(lambda task, rows: rows[next(calls) % len(rows)]), "seed_fixes_the_result"),
        (copies(lambda task, rows: rows[4]), "tiny_classes"),
        (copies(lambda task, rows: rows[int(task.points().numbers.sum()) * 0]), "mixed_dtypes"),
        (copies(lambda task, rows: rows[np.flatnonzero(task.points().weights)[0]]), "identical"),
        (copies(lambda task, rows: task.rows(task.counts.argmin())[0]), "three_classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_kit_catches(strategy, failing):
    with pytest.raises(AssertionError, match=f"Mine-{failing}") as caught:
        check_strategy(strategy)
    assert "Mine-two_classes" not in str(caught.value)


@pytest.mark.parametrize(
    ("edits", "traits", "message"),
    [
        ([imb.Copy([12])], {}, "out of range"),
        ([imb.Copy([-1])], {}, "out of range"),
        ([imb.Copy([0.0])], {}, "must be integers"),
        ([imb.Blend([0, 1], [1], 0.5)], {}, "shape"),
        ([imb.Blend([0], [1], [np.nan])], {}, "not finite"),
        ([imb.Shift([0], [[np.inf, 0]])], {}, "not finite"),
        ([imb.Shift([0], [[0, 0, 0]])], {}, "shape"),
        ([], {}, "class 1 3 rows, where 9 were wanted"),
        (itertools.repeat(imb.Copy([0] * 5)), {}, "were wanted"),
        ([imb.Keep([0])], {"effect": "shrink"}, "were wanted"),
        ([np.arange(3)], {}, "ndarray, not Keep"),
        ([imb.Copy([0])], {"effect": "clean"}, "only keep rows"),
        ([imb.Blend([0], [1], [0.5])], {"needs": "counts"}, "Declare needs"),
        ([], {"effect": "shrink", "needs": "grown"}, "declares effect"),
    ],
)
def test_bad_edits_name_the_strategy(frame, edits, traits, message):
    strategy = strategy_of(lambda task: edits, **traits)
    with pytest.raises(imb.PluginError, match=f"'Mine'.*{message}"):
        collect(frame(blobs(9, 3)).imbalance.resample("y", strategy))


@pytest.mark.parametrize(
    ("ask", "needs"),
    [
        (lambda task: task.points(), "counts"),
        (lambda task: task.rows(0), "grown"),
        (lambda task: imb.surroundings(task, 1, 2), "grown"),
    ],
)
def test_asking_for_more_than_was_declared(ask, needs):
    with pytest.raises(imb.PluginError, match="Declare needs"):
        blobs(9, 3).imbalance.resample("y", strategy_of(ask, needs=needs))


def test_one_edit_may_be_returned_in_place_of_many():
    strategy = strategy_of(lambda task: imb.Copy(task.rows(1).repeat(2)))
    assert blobs(9, 3).imbalance.resample("y", strategy)["y"].sum() == 9
