from datetime import date

import polars as pl
import pytest
from scipy.stats import entropy

import imbalance_plugin as imb
from tests.tables import collect


def classes(*sizes):
    return pl.DataFrame({"y": [label for label, size in enumerate(sizes) for _ in range(size)]})


def summary(table):
    return collect(table.imbalance.summary("y")).row(0, named=True)


def test_distribution_is_largest_first_then_by_label(frame):
    table = pl.DataFrame({"y": ["c", "b", "a", "c", "b", None, "d", "d", "d"]})
    assert collect(frame(table).imbalance.distribution("y")).rows() == [
        ("d", 3, 3 / 8, 1.0),
        ("b", 2, 2 / 8, 1.5),
        ("c", 2, 2 / 8, 1.5),
        ("a", 1, 1 / 8, 3.0),
    ]


def test_groups_are_described_apart_and_null_is_one(frame):
    table = frame(pl.DataFrame({"g": [None, "u", "u", "u", None, "v"], "y": [1, 0, 0, 1, 1, None]}))
    assert collect(table.imbalance.distribution("y", by="g")).rows() == [
        ("u", 0, 2, 2 / 3, 1.0),
        ("u", 1, 1, 1 / 3, 2.0),
        (None, 1, 2, 1.0, 1.0),
    ]
    found = collect(table.imbalance.summary("y", by=["g"]))
    assert found.select("g", "rows", "classes", "null_labels", "imbalance_ratio").rows() == [
        ("u", 3, 2, 0, 2.0),
        ("v", 1, 0, 1, None),
        (None, 2, 1, 0, None),
    ]


@pytest.mark.parametrize(
    ("sizes", "ratio", "level"),
    [
        ((149, 100), 1.49, "balanced"),
        ((3, 2), 1.5, "mild"),
        ((50, 100, 150), 3, "mild"),
        ((196, 49), 4, "moderate"),
        ((98, 2), 49, "moderate"),
        ((99, 1), 99, "moderate"),
        ((10_000, 50), 200, "extreme"),
    ],
)
def test_level_follows_the_ratio(sizes, ratio, level):
    found = summary(classes(*sizes))
    assert (found["imbalance_ratio"], found["level"]) == (ratio, level)
    assert found["entropy"] == pytest.approx(entropy(sizes, base=len(sizes)))


@pytest.mark.parametrize(
    ("sizes", "degree"), [((288, 49, 288), 0.76), ((5, 5), 0), ((90, 5, 5), 1.85)]
)
def test_imbalance_degree(sizes, degree):
    assert summary(classes(*sizes))["imbalance_degree"] == pytest.approx(degree, abs=0.005)


def test_no_rows_and_one_class_are_reported(frame):
    empty, single = frame(classes(1).clear()), frame(classes(4))
    assert collect(empty.imbalance.distribution("y")).is_empty()
    assert list(summary(empty).values()) == [0, 0, 0, None, None, None, None, None, None]
    assert list(summary(single).values()) == [4, 1, 0, 0, 0, None, 0.0, None, None]


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series(["a", "a", "b", None], dtype=pl.Enum(["b", "unused", "a"])),
        pl.Series(["z", "z", "b", None], dtype=pl.Categorical),
        pl.Series([False, False, True, None]),
        pl.Series([1.0, 1.0, 2.0, float("nan")]),
        pl.Series([date(2024, 1, 1), date(2024, 1, 1), date(2024, 1, 2), None]),
    ],
    ids=lambda labels: str(labels.dtype.base_type()),
)
def test_every_kind_of_label(frame, labels):
    table = frame(pl.DataFrame({"y": labels}))
    found = summary(table)
    assert (found["rows"], found["classes"], found["null_labels"]) == (4, 2, 1)
    assert (found["majority"], found["minority"]) == (labels[0], labels[2])
    y = pl.col("y").imbalance
    measured = table.select(share=y.share(), minority=y.is_minority(), ratio=y.ratio())
    assert collect(measured).to_dict(as_series=False) == {
        "share": [2 / 3, 2 / 3, 1 / 3, None],
        "minority": [False, False, True, None],
        "ratio": [2.0] * 4,
    }


def test_expressions_see_the_group(frame):
    table = frame(pl.DataFrame({"g": [0, 0, 0, 1, 1, 2], "y": list("aababa")}))
    y = pl.col("y").imbalance
    windows = collect(table.select(y.share().over("g"), minority=y.is_minority().over("g")))
    assert windows["y"].to_list() == [2 / 3, 2 / 3, 1 / 3, 0.5, 0.5, 1.0]
    assert windows["minority"].to_list() == [False, False, True, False, False, False]
    grouped = table.group_by("g").agg(y.ratio(), least=y.share().min()).sort("g")
    assert collect(grouped).rows() == [(0, 2.0, 1 / 3), (1, 1.0, 0.5), (2, None, 1.0)]


@pytest.mark.parametrize("options", [{}, {"by": "</script>g"}, {"time": "</script>t"}], ids=str)
def test_text_in_a_chart_stays_text(options):
    tag = "</script>"
    table = pl.DataFrame({tag: [tag, "b"], f"{tag}g": tag, f"{tag}t": [1, 2]})
    spec = table.imbalance.plot(tag, **options).to_json()
    assert "/script>" in spec
    assert tag not in spec


def test_a_daily_chart_of_four_years_has_its_order_in_the_data():
    days = pl.date_range(date(2020, 1, 1), date(2023, 12, 31), eager=True).alias("day")
    table = days.reverse().to_frame().join(pl.DataFrame({"y": [0, 0, 1]}), how="cross")
    spec = table.imbalance.plot("y", time="day", every="1d").to_dict()
    # A list of the periods, in its place, would overflow the stack of the browser.
    assert spec["spec"]["encoding"]["x"]["sort"] == {"field": "place", "op": "min"}
    (marks,) = spec["datasets"].values() if "datasets" in spec else [spec["data"]["values"]]
    shown = pl.DataFrame(marks).filter(pl.col("class") == "1").sort("place")
    assert shown["period"].to_list() == days.cast(pl.String).to_list()


@pytest.mark.parametrize("name", ["len", "label", "group0", "*", "^a.*$"])
def test_any_column_name_works(frame, name):
    table = frame(pl.DataFrame({"ab": [0, 0, 0], name: [1, 1, 2]}))
    assert collect(table.imbalance.distribution(name, by="ab"))[name].to_list() == [1, 2]
    assert collect(table.imbalance.summary("ab", by=name))[name].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("target", "message"),
    [("count", r"rename\(\{'count'"), ("Fraud", "Did you mean 'fraud'"), ("blob", "cannot hold")],
)
def test_mistakes_raise_at_the_call(target, message):
    table = pl.LazyFrame({"count": [1], "fraud": [1], "blob": [b""]})
    with pytest.raises(imb.ImbalanceError, match=message):
        table.imbalance.distribution(target)
