"""What new rows hold."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import imbalance_plugin as imb
from tests.tables import blobs, collect, every_dtype, nearer, sizes, warned


class Given(imb.Strategy):
    effect = "free"

    def __init__(self, *edits):
        self.given = edits

    def edits(self, task):
        return [imb.Keep(np.arange(len(task.classes))), *self.given]


def with_minority(**columns):
    """Repeat the columns' values over 60 minority rows, beside 600 others."""
    index = pl.int_range(660, eager=True)
    values = {name: pl.Series(v).gather(index % len(v)) for name, v in columns.items()}
    noise = np.random.default_rng(0).normal(size=660)
    return pl.DataFrame({**values, "noise": noise, "y": index < 60})


def new_rows(table, strategy="smote", **options):
    result = collect(table.imbalance.resample("y", strategy, seed=0, **options))
    return result.slice(collect(table).height)


def test_the_example_of_the_smote_paper(frame):
    table = pl.DataFrame({"a": [6.0, 4.0, 0.0], "b": [4.0, 3.0, 0.0], "y": [1, 1, 0]})
    kinds = {"a": "continuous", "b": "continuous"}
    made = new_rows(frame(table), Given(imb.Blend([0], [1], [0.2])), kinds=kinds)
    assert made.row(0) == pytest.approx((5.6, 3.8, 1))


def test_every_dtype_follows_the_formula(frame):
    table = every_dtype(90).with_columns(y=pl.int_range(90) < 30)
    kinds = dict.fromkeys(
        table.select(cs.numeric() | cs.temporal()).drop("bit").columns, "continuous"
    )
    options = {"features": cs.all(), "kinds": kinds, "provenance": True, "seed": 0}
    result = collect(frame(table).imbalance.smote("y", **options))
    made = result.slice(90)
    assert result.drop(cs.starts_with("imb_")).schema == table.schema
    source, neighbor = table[made["imb_source"]], table[made["imb_neighbor"]]
    for name, dtype in table.schema.items():
        measured = dtype.is_numeric() or dtype.is_temporal()
        columns = [
            part[name].to_physical() if measured else part[name]
            for part in (source, neighbor, made)
        ]
        for a, b, new, step in zip(*(c.to_list() for c in columns), made["imb_step"], strict=True):
            closer = b if step > 0.5 else a
            if not measured or name == "bit" or None in (a, b) or a != a or b != b:
                assert repr(new) == repr(closer)
            elif dtype.is_float():
                assert new == pytest.approx(
                    a + step * (b - a), rel=1e-3 if name != "f64" else 1e-12
                )
            else:
                assert min(a, b) <= new <= max(a, b)
                assert abs(new - a - Fraction(step) * (b - a)) <= 0.5 + abs(b - a) * 1e-15


@pytest.mark.parametrize(
    "parents",
    [
        pl.Series([110, 100], dtype=pl.UInt8),
        pl.Series([110, 100], dtype=pl.UInt32),
        pl.Series([-100, 100], dtype=pl.Int8),
        pl.Series([-(2**63), 2**63 - 1]),
        pl.Series([-1.7e308, 1.7e308]),
        pl.Series([Decimal("9" * 36 + ".99"), Decimal("-" + "9" * 36)], dtype=pl.Decimal(38, 2)),
    ],
    ids=lambda parents: str(parents.dtype),
)
def test_nothing_wraps_or_leaves_the_range(parents):
    table = pl.DataFrame({"x": parents, "y": [0, 1]})
    steps = [0, 1, -3, 4, 0.5]
    made = new_rows(table, Given(imb.Blend([0] * 5, [1] * 5, steps)))["x"].to_list()
    assert made[:4] == parents.to_list() * 2
    assert parents.min() < made[4] < parents.max()


def test_a_shift_is_rounded_clipped_and_keeps_nulls(frame):
    prices = [Decimal("1.00"), Decimal("9.00"), None]
    table = pl.DataFrame({"n": [2, 9, 0], "p": prices, "x": [None, 1.0, 0.0], "y": [0, 1, 1]})
    shift = imb.Shift([0, 2], [[-5, 0.257, 1], [1.6, 1, 0.25]])
    kinds = {"p": "continuous", "x": "continuous"}
    assert new_rows(frame(table), Given(shift), kinds=kinds).rows() == [
        (0, Decimal("1.26"), None, 0),
        (2, None, 0.25, 1),
    ]


def test_extrapolation_keeps_a_count_from_going_negative(frame):
    table = blobs(200, 20, gap=-8).with_columns(visits=(pl.col("x0") * 3 + 24).clip(0).cast(int))
    made = new_rows(frame(table), "svm_smote", provenance=True)
    assert (made["imb_step"] < 0).any()
    assert made["visits"].min() >= 0


@pytest.mark.parametrize("flags", [[True, False], [1, 0], ["on", "off"]])
@pytest.mark.parametrize("beside", ["noise", "constant"])
def test_a_half_set_flag_stays_half_set(flags, beside):
    table = with_minority(flag=flags, constant=[7.0])
    with warned(*["copied_rows"] * (beside == "constant")):
        made = new_rows(table, features=["flag", beside])
    assert (made["flag"] == flags[0]).mean() == pytest.approx(0.5, abs=0.05)


def test_no_impossible_combination_appears():
    table = with_minority(
        city=["Lyon", "Graz", "Nice"],
        country=["FR", "AT", "FR"],
        a=[1, 0, 0],
        b=[0, 1, 0],
        c=[0, 0, 1],
    )
    made = new_rows(table, k_neighbors=40)
    assert set(made.drop("noise", "y").rows()) == set(table.drop("noise", "y").rows())


def test_only_categorical_columns(frame):
    table = with_minority(a=list("abcdefg"), b=list("vwxyz")).drop("noise")
    with warned("copied_rows"):
        assert sizes(frame(table).imbalance.smote("y")) == [600, 600]


@pytest.mark.filterwarnings("ignore:.*exactly the features of a real row")
def test_identifiers_and_dates_are_carried_unless_named():
    table = every_dtype(90)[["day"]].with_columns(
        x=pl.int_range(90) * 0.7, y=pl.int_range(90) < 30, paid=pl.int_range(90) ** 2 * 100
    )
    table = table.with_columns(
        **dict.fromkeys(["ID", "user_id", "userId"], pl.col("paid").shuffle(0))
    )
    made = new_rows(table, provenance=True)
    real = table[nearer(made)]
    assert [name for name in table.columns if not made[name].equals(real[name])] == ["x", "paid"]
    assert not new_rows(table[["ID", "y"]], features="ID")["ID"].is_in(table["ID"].implode()).all()


def test_python_objects_are_carried():
    things = [object() for _ in range(60)]
    table = blobs(40, 20).with_columns(thing=pl.Series(things, dtype=pl.Object))
    made = new_rows(table, provenance=True)
    assert made["thing"].to_list() == [things[row] for row in nearer(made)]


def test_a_wide_column_does_not_hide_a_gap_in_a_narrow_one():
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=1000) + rng.normal(0, 0.01, 1000)
    table = pl.DataFrame(
        {"side": side, "pay": rng.normal(0, 1e4, 1000), "y": np.arange(1000) < 200}
    )
    assert not new_rows(table)["side"].is_between(0.1, 0.9).any()
    assert new_rows(table, scale=False)["side"].is_between(0.1, 0.9).mean() > 0.2


def test_infinity_is_an_error_only_where_it_is_searched(frame):
    def infinite(label):
        rows = (pl.col("y") == label) & (pl.int_range(pl.len()).over("y") < 3)
        return frame(blobs(99, 20).with_columns(x1=pl.when(rows).then(-np.inf).otherwise("x1")))

    with pytest.raises(imb.ImbalanceError, match="'x1' is infinite in 3 rows"):
        new_rows(infinite(1))
    assert new_rows(infinite(0))["x1"].is_finite().all()


def test_numbers_as_text_are_named(frame):
    table = with_minority(age=["31", " 40", "?", "", "52.5"], word=["a", "b", "1"])
    with warned("numbers_as_text") as messages:
        new_rows(frame(table))
    assert "'age'" in messages["numbers_as_text"]
    assert "'word'" not in messages["numbers_as_text"]
    with warned("numbers_as_text"):
        new_rows(frame(table), "local_case_control", reweight=True)
    new_rows(frame(table), kinds={"age": "category"})


def test_provenance_stays_true_through_later_steps(frame):
    table = blobs(60, 10)
    first = frame(table).imbalance.smote("y", counts={1: 20}, provenance=True, seed=0)
    second = first.imbalance.undersample("y", counts={0: 50}).imbalance.oversample("y", counts=40)
    result = collect(second.imbalance.smote("y", seed=0))
    assert set(result["imb_origin"]) == {"original", "duplicate", "synthetic"}
    real = result.filter(pl.col("imb_origin") != "synthetic")
    assert real[table.columns].equals(table[real["imb_source"]])
    blends = result.drop_nulls("imb_step")
    a, b = (table["x0"][blends[parent]] for parent in ("imb_source", "imb_neighbor"))
    assert blends["x0"].to_numpy() == pytest.approx((a + blends["imb_step"] * (b - a)).to_numpy())


def test_a_step_backwards_is_clipped_to_the_range_of_all_rows(frame):
    class Backwards(imb.Strategy):
        effect, needs = "grow", "grown"

        def edits(self, task):
            first, second = task.rows(1)
            yield imb.Blend([first], [second], [-1.0])

    table = pl.DataFrame({"x": [*np.linspace(4, 9, 200), 5, 8], "y": [0] * 200 + [1, 1]})
    result = collect(frame(table).imbalance.resample("y", Backwards(), counts={1: 3}))
    assert result["x"][-1] == 4


def test_equal_groups_get_different_draws():
    table = pl.concat(blobs(100, 60).with_columns(g=group) for group in range(2))
    first, second = table.imbalance.undersample("y", by="g", seed=0).partition_by("g")
    assert first["x0"].to_list() != second["x0"].to_list()
