"""Batches, weights, donors, and options that share a name with ours."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.plugin_api.registry import OWN_OPTIONS
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.testing import check_strategy
from tests.plugins.test_contract import strategy_of
from tests.tables import blobs, collect, warned


def test_batches_give_every_labelled_row_in_order(frame, resize):
    resize(task_rows=16)
    table = blobs(120, 60, 5).with_columns(
        pl.col("y").replace(2, None),
        g=pl.int_range(185) % 2,
        word=pl.format("w{}", pl.int_range(185) // 20),
    )
    groups = iter(table.drop_nulls().sort("g", maintain_order=True).partition_by("g"))

    def edits(task):
        own = next(groups)
        for _ in range(2):
            rows, points = zip(*task.batches(), strict=True)
            assert max(map(len, rows)) == 16
            assert np.concatenate(rows).tolist() == list(range(own.height))
            assert np.array_equal(np.vstack([p.numbers for p in points]), own["x0", "x1"])
        codes = np.concatenate([p.categories[:, 0] for p in points])
        assert len(set(zip(codes, own["word"], strict=True))) == len(set(codes)) == 10
        chosen = task.points(np.array([70, 3, 70]))
        assert np.array_equal(chosen.numbers, own["x0", "x1"][[70, 3, 70]])
        assert np.array_equal(chosen.categories[:, 0], codes[[70, 3, 70]])
        yield imb.Keep(np.arange(own.height))

    strategy = strategy_of(edits, "free", "batches")
    with warned("null_labels"):
        assert collect(frame(table).imbalance.resample("y", strategy, by="g")).equals(table)
    assert next(groups, None) is None


def blends(task):
    for code, gain in task.growing():
        source, neighbor = task.rng.choice(task.rows(code), (2, gain))
        donors = task.rng.choice(task.rows(code), (gain, len(task.categorical)))
        yield imb.Blend(source, neighbor, task.rng.random(gain), donors)


def test_a_strategy_that_reads_batches_can_add_rows(frame):
    table = blobs(200, 60).with_columns(word=(pl.int_range(260) % 7).cast(str) + "!")
    options = {"provenance": True, "reweight": True, "seed": 0}
    result = frame(table).imbalance.resample("y", strategy_of(blends, needs="batches"), **options)
    assert collect(result).equals(table.imbalance.resample("y", strategy_of(blends), **options))


def test_the_kit_passes_donors_from_anywhere():
    check_strategy(strategy_of(blends, needs="batches"))


def test_a_shift_takes_categories_from_its_donors(frame):
    table = pl.DataFrame({"a": [*"pqr"], "x": [0.5, 1, 9], "b": [*"uvw"], "y": [0, 0, 1]})
    for columns, offsets in [(["a", "x", "b"], [[2]]), (["a", "b"], 0)]:
        strategy = strategy_of(lambda task, by=offsets: [imb.Shift([2], by, donors=[[0, 1]])])
        result = frame(table[[*columns, "y"]]).imbalance.resample("y", strategy, provenance=True)
        assert collect(result)["a", "b", "y", "imb_origin"].row(-1) == ("p", "v", 1, "synthetic")


@pytest.mark.parametrize(
    ("edits", "traits", "message"),
    [
        (lambda task: [imb.Keep([0, 1], [1, 2, 3])], ["clean"], "weights must be numbers of shape"),
        (lambda task: [imb.Keep([0, 1], [1, np.inf])], ["clean"], "weights are not finite"),
        (lambda task: [imb.Keep([0, 1], [1, 0])], ["clean"], "weights are not above 0"),
        (lambda task: [imb.Keep([0], [1])] * 2, ["clean"], "second weight"),
        (lambda task: [imb.Keep([0], [1])], ["grow"], "keeps them all"),
        (lambda task: [imb.Shift([0], 0, donors=[[0, 0]])], ["free"], r"shape \(1, 1\)"),
        (lambda task: [imb.Shift([0], 0, donors=[[12]])], ["free"], "out of range"),
        (lambda task: task.points(), ["free", "batches"], "all rows at once"),
        (lambda task: task.points([12]), ["free", "batches"], "outside 0 to 11"),
        (lambda task: [*task.batches()], ["shrink", "counts"], "Declare needs"),
    ],
)
def test_the_core_refuses(edits, traits, message):
    with pytest.raises(imb.PluginError, match=f"'Mine'.*{message}"):
        blobs(9, 3).with_columns(flag=True).imbalance.resample("y", strategy_of(edits, *traits))


def test_the_kit_catches_chances_given_as_weights():
    def edits(task):
        for code, size in task.shrinking():
            rows = task.rows(code)
            chance = 1.0 + np.nan_to_num(task.points().numbers[rows, 0]).argsort().argsort()
            chosen = task.rng.choice(len(rows), size, replace=False, p=chance / chance.sum())
            yield imb.Keep(rows[chosen], chance[chosen])

    with pytest.raises(AssertionError, match=r"^Mine-weights_are_inverse_chances[^\n]*$"):
        check_strategy(strategy_of(edits, "shrink"))


@pytest.mark.usefixtures("fresh_registry")
@pytest.mark.parametrize("hook", ["imbalance_strategies", "imbalance_detectors"])
def test_an_option_that_shadows_one_of_ours_is_refused_at_registration(hook):
    def offer(self):
        return {"shadowing": lambda kinds=5, depth=1: None}

    with warned("plugin_failed") as messages:
        imb.register(type("Plugin", (), {hook: imb.hookimpl(specname=hook)(offer)}))
    assert "'shadowing' has the option 'kinds'," in messages["plugin_failed"]
    assert imb.plugins().filter(name="Plugin")["status"].item() == "failed"


def test_the_reserved_options_are_those_of_the_methods():
    for offer, name in {"strategy": "resample", "detector": "with_anomaly_score"}.items():
        taken = inspect.signature(getattr(imb.Imbalance, name)).parameters.values()
        assert {each.name for each in taken if each.kind is each.KEYWORD_ONLY} == {
            *OWN_OPTIONS[offer]
        }


class KeepFirst(imb.Strategy):
    effect, needs, small_class = "shrink", "all", 10

    def edits(self, task):
        for code, size in task.shrinking():
            yield imb.Keep(task.rows(code)[:size])

    def edits_at_once(self, classes):
        assert len(classes.points()) == classes.counts.sum()
        ranks = np.arange(len(classes.classes)) - np.searchsorted(classes.classes, classes.classes)
        yield imb.Keep(np.flatnonzero(ranks < classes.sizes[classes.classes]))


def test_a_plugin_can_decide_on_many_small_classes_at_once(frame):
    class Spy(KeepFirst):
        def edits(self, task):
            asked.append(task)
            return super().edits(task)

    class Hasty(KeepFirst):
        edits = None

        def edits_at_once(self, classes):
            yield imb.Keep([0])

    asked = []
    table = pl.concat(blobs(5, 2, seed=shop).with_columns(shop=shop) for shop in range(120))
    table = table.sample(fraction=1, shuffle=True, seed=0)
    expected = table.filter(pl.int_range(pl.len()).over("shop", "y") < 2)
    for strategy in (KeepFirst(), Spy()):
        assert collect(frame(table).imbalance.resample("y", strategy, by="shop")).equals(expected)
    assert len(asked) == 120
    with pytest.raises(imb.PluginError, match=r"class 0 in group \(shop=0\) 1 row, where 2"):
        collect(frame(table).imbalance.resample("y", Hasty(), by="shop"))


def test_options_are_checked_where_annotations_are_text():
    @dataclass(kw_only=True)
    class Postponed(BuiltIn):
        k: int | None = None
        share: float = 0.5
        rule: Literal["all", "most"] = "all"

        def edits(self, task):
            return []

    Postponed(k=2)
    for name, value in {"k": 0, "share": -1, "rule": "any"}.items():
        with pytest.raises(imb.ImbalanceError, match=name):
            Postponed(**{name: value})
