import math
from collections import Counter
from datetime import date

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from tests.tables import collect, every_dtype, warned

CLAIMS = pl.DataFrame(
    {"amount": [0.0] * 6 + [20.5, 1000, 1000.5, 9e9, None, math.nan], "site": ["a", "b"] * 6}
)


def test_cut_points_give_numbered_bins_in_order(frame):
    found = collect(frame(CLAIMS).imbalance.distribution("amount", bins=[-5, 0, 20.5, 1e4]))
    assert found.columns == ["amount", "lower", "upper", "count", "share", "ratio"]
    assert found.rows() == [
        (1, -5, 0, 6, 0.6, 1.0),
        (2, 0, 20.5, 1, 0.1, 6.0),
        (3, 20.5, 1e4, 2, 0.2, 3.0),
        (4, 1e4, None, 1, 0.1, 6.0),
    ]
    found = collect(frame(CLAIMS).imbalance.summary("amount", bins=[0], by="site"))
    assert found.select("site", "rows", "null_labels", "minority", "imbalance_ratio").rows() == [
        ("a", 6, 1, 1, 1.5),
        ("b", 6, 1, 1, 1.5),
    ]


@pytest.mark.parametrize("name", ["f64", "f32", "f16", "i64", "u64", "i128", "price", "day", "at"])
def test_quantile_bins_hold_what_their_limits_say(frame, name):
    table = every_dtype(400).select(name)
    query = frame(table).imbalance.distribution(name, bins=4)
    found, values = collect(query), [v for v in table[name] if v is not None and v == v]
    assert query.collect_schema() == found.schema
    assert found[name].to_list() == [0, 1, 2, 3]
    for _, lower, upper, count, share, _ in found.rows():
        inside = [(lower is None or v > lower) and (upper is None or v <= upper) for v in values]
        assert count == sum(inside)
        assert share == pytest.approx(0.25, abs=0.03)


def test_a_value_that_fills_quantiles_and_few_values_get_bins_of_their_own(frame):
    table = frame(pl.DataFrame({"v": [-2.5] + [0.0] * 90 + [i + 0.5 for i in range(9)]}))
    found = collect(table.imbalance.distribution("v", bins=5))
    assert found.select("upper", "count").rows() == [(-2.5, 1), (0, 90), (None, 9)]
    assert collect(table.imbalance.summary("v", bins=11))["classes"].item() == 11


@pytest.mark.parametrize("bins", [3, [0]])
@pytest.mark.parametrize("rows", [0, 2])
def test_bins_of_no_values(frame, bins, rows):
    table = frame(CLAIMS.tail(rows))
    assert collect(table.imbalance.distribution("amount", bins=bins)).is_empty()
    assert collect(table.imbalance.summary("amount", bins=bins)).row(0)[:3] == (rows, 0, rows)


@pytest.mark.parametrize("inner", [pl.String, pl.Categorical, pl.Enum(["law", "tax"])], ids=str)
def test_a_label_in_lists_has_a_share_of_the_rows(frame, inner):
    tags = [["tax", "law", "tax"], ["tax", None], ["tax"], [], None]
    table = frame(pl.DataFrame({"tags": tags}).cast(pl.List(inner)))
    found = collect(table.imbalance.distribution("tags"))
    assert found.rows() == [("tax", 3, 0.75, 1.0), ("law", 1, 0.25, 3.0)]
    assert found.schema["tags"] == inner
    assert collect(table.imbalance.summary("tags")).row(0)[:6] == (5, 2, 1, "tax", "law", 3.0)


def test_lists_by_group_agree_with_counting_by_hand(frame):
    rng = np.random.default_rng(0)
    rows = [(i % 3, rng.integers(6, size=rng.integers(4)).tolist()) for i in range(90)]
    table = pl.DataFrame(rows, {"first": pl.Int64, "*": pl.List(pl.Int64)}, orient="row")
    counts = Counter((group, label) for group, tags in rows for label in set(tags))
    found = collect(frame(table).imbalance.distribution("*", by="first")).rows()
    assert {row[:4] for row in found} == {(*key, n, n / 30) for key, n in counts.items()}


def test_variants_in_lists_warn(frame):
    with warned("label_variants"):
        collect(frame(pl.DataFrame({"y": [["Tax"], ["tax"]]})).imbalance.summary("y"))


@pytest.mark.parametrize("method", ["smote", "with_weights", "audit", "plot", "compare"])
def test_other_methods_say_what_takes_lists(method):
    table = pl.DataFrame({"tags": [[1], [2]], "x": [0.5, 1.5]})
    with pytest.raises(imb.ImbalanceError, match="distribution, summary and the splits take"):
        getattr(table.imbalance, method)("tags")


@pytest.mark.parametrize("name", ["f64", "price", "at", "wait", "clock"])
def test_the_advice_for_a_measurement_runs(name):
    table = every_dtype(99).select(name).fill_nan(None).drop_nulls()
    with pytest.raises(imb.ImbalanceError, match="bins=") as caught:
        table.imbalance.class_weights(name)
    code = str(caught.value).partition("for example with ")[2].removesuffix(".")
    assert set(eval(f"table{code}").imbalance.class_weights(name)) == {False, True}


@pytest.mark.parametrize(
    ("labels", "present", "absent"),
    [
        (pl.Series([0, 0, 1]), [0, "1"], 2),
        (pl.Series([0, 0, 1], dtype=pl.UInt8), [1.0], -1),
        (pl.Series([0.0, 0.0, 1.0]), [0, 1], "fraud"),
        (pl.Series([False, False, True]), ["true", 0], "maybe"),
        (pl.Series(["a", "a", "b"], dtype=pl.Enum(["a", "b"])), ["a", "b"], "c"),
        (pl.Series([date(2024, 1, day) for day in (1, 1, 2)]), ["2024-01-02"], date(2024, 1, 3)),
    ],
)
def test_ratio_is_infinite_when_a_listed_class_is_absent(frame, labels, present, absent):
    y, table = pl.col("y").imbalance, frame(pl.DataFrame({"y": labels}))
    found = collect(table.select(y.ratio(present), absent=y.ratio([*present, absent])))
    assert found.to_dicts() == [{"y": 2.0, "absent": math.inf}]


def test_ratio_with_classes_sees_the_group(frame):
    table = frame(pl.DataFrame({"g": [0, 0, 0, 1, 2], "y": [0, 0, 1, 0, None]}))
    ratio = pl.col("y").imbalance.ratio(classes=[0, 1])
    assert collect(table.group_by("g").agg(ratio).sort("g"))["y"].to_list() == [2, *[math.inf] * 2]
    assert collect(table.select(ratio.over("g")))["y"].to_list() == [2, 2, 2, *[math.inf] * 2]
