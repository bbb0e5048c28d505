"""Tables and small helpers that many tests use."""

import warnings
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source

import imbalance_plugin as imb
from imbalance_plugin.table.names import selected
from imbalance_plugin.table.table import FrameTable


def blobs(*sizes, columns=2, gap=1.0, seed=0):
    """Gaussian classes 0, 1, ... of these sizes, ``gap`` apart in each column, in random order."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    values = rng.normal(size=(columns, len(y))) + gap * y
    return pl.DataFrame({f"x{i}": column for i, column in enumerate(values)}).with_columns(y=y)


def every_dtype(rows, seed=0):
    """One column of each dtype, with a null in about every tenth cell."""
    rng = np.random.default_rng(seed)

    def column(make, dtype):
        values = [None if rng.random() < 0.1 else make(int(n)) for n in rng.integers(0, 100, rows)]
        return pl.Series(values, dtype=dtype)

    moment = datetime(2024, 3, 30)
    return pl.DataFrame(
        {
            "f64": column(lambda n: float("nan") if n < 5 else n / 7, pl.Float64),
            "f32": column(lambda n: n / 3, pl.Float32),
            "f16": column(lambda n: n / 4, pl.Float16),
            "i8": column(lambda n: 2 * n - 100, pl.Int8),
            "i64": column(lambda n: 2**60 + n, pl.Int64),
            "u64": column(lambda n: n * 2**57, pl.UInt64),
            "i128": column(lambda n: (n - 50) * 2**121, pl.Int128),
            "u128": column(lambda n: 2**127 + n, pl.UInt128),
            "bit": column(lambda n: n % 2, pl.UInt8),
            "flag": column(lambda n: n < 50, pl.Boolean),
            "price": column(lambda n: Decimal(n) / 4, pl.Decimal(10, 2)),
            "day": column(lambda n: date(2024, 1, 1) + timedelta(n), pl.Date),
            "at": column(lambda n: moment + timedelta(hours=n), pl.Datetime("ns", "Europe/Rome")),
            "wait": column(lambda n: timedelta(seconds=n), pl.Duration("ms")),
            "clock": column(lambda n: time(n % 24), pl.Time),
            "text": column(lambda n: f"a rather long word {n % 5}", pl.String),
            "kind": column(lambda n: "zyx"[n % 3], pl.Categorical),
            "grade": column(lambda n: "ba"[n % 2], pl.Enum(["b", "a", "unused"])),
            "tags": column(lambda n: [n] * (n % 3), pl.List(pl.Int64)),
            "pair": column(lambda n: [n, -n], pl.Array(pl.Int64, 2)),
            "record": column(lambda n: {"n": n}, pl.Struct({"n": pl.Int64})),
            "blob": column(lambda n: bytes([n]), pl.Binary),
            "nothing": column(lambda n: None, pl.Null),
        }
    )


def source(read, schema, rows=37, name=None):
    """A LazyFrame that calls ``read`` on each read, and gives its rows a few at a time."""

    def batches(columns, predicate, limit, _):
        for batch in read().slice(0, limit).iter_slices(rows):
            batch = batch if predicate is None else batch.filter(predicate)
            yield batch if columns is None else batch[columns] if columns else batch.drop("*")

    return register_io_source(batches, schema=schema, explain_name=name)


def in_batches(table):
    """Under our own name, a source counts as one that gives the same rows on each read."""
    return source(lambda: table, table.schema, name="imbalance")


def collect(frame):
    return frame.lazy().collect()


def sizes(frame, target="y"):
    """The size of each class, in the order of the labels."""
    return collect(frame)[target].drop_nulls().value_counts().sort(target)["count"].to_list()


def nearer(made):
    """The input row that each row takes its carried columns from, by its provenance."""
    is_far = pl.col("imb_step") > 0.5
    return made.select(pl.when(is_far).then("imb_neighbor").otherwise("imb_source")).to_series()


@contextmanager
def warned(*codes):
    """Expect warnings of exactly these codes. Yields their messages by code, once it ends."""
    messages = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", imb.ImbalanceWarning)
        yield messages
    for warning in caught:
        if isinstance(warning.message, imb.ImbalanceWarning):
            code = warning.message.code
            messages[code] = f"{messages.get(code, '')}{warning.message}\n"
    assert set(messages) == set(codes), messages


class InPieces(FrameTable):
    """A table that lies in these frames, as on a cluster."""

    def __init__(self, pieces):
        self._pieces = list(pieces)
        super().__init__(pl.concat(self._pieces))
        self.frame = None

    def map(self, function, *each):
        return list(map(function, self._pieces, *each))

    def map_batches(self, summarize):
        return map(summarize, self._pieces)

    def take(self, rows, columns):
        return pl.concat(self._pieces)[list(columns)][rows]

    def select(self, columns):
        return type(self)(selected(piece, columns) for piece in self._pieces)

    def with_columns(self, columns):
        return type(self)(piece.with_columns(columns) for piece in self._pieces)

    def read_once(self):
        return self


@contextmanager
def refused(code):
    """Expect the refusal with this code. Yields a list that gets its message."""
    message = []
    with pytest.raises(imb.ImbalanceError, match=f"imb.allow\\('{code}'\\)") as caught:
        yield message
    assert caught.value.code == code
    message.append(str(caught.value))


@contextmanager
def overruled(*codes, also=()):
    """Allow these refusals, and expect each of them as a warning."""
    with imb.allow(*codes), warned(*codes, *also) as messages:
        yield messages


def orders(rows=700, rare=140, seed=0):
    """A table with a rule of each kind, and three free measurements. See `broken_rules`."""
    rng, col = np.random.default_rng(seed), pl.col
    origin, dest = rng.integers(4, size=(2, rows))
    has_card = rng.random(rows) < 0.6
    return (
        blobs(rows - rare, rare, columns=3, seed=seed)
        .with_columns(
            line=rng.permutation(rows),
            ref=rng.permutation(rows) + 40_000_000,
            note=pl.Series([f"call back about order {n}" for n in rng.permutation(rows)]),
            degrees=rng.normal(20, 6, rows).round(1),
            price=rng.lognormal(3, 0.6, rows).round(2),
            limit=rng.integers(20, 900, rows) * 50,
            clock=rng.integers(5, 23, rows) * 100 + rng.integers(60, size=rows),
            area=rng.choice(rng.choice(np.arange(10_000, 99_999), 60, replace=False), rows),
            sensor=np.where(rng.random(rows) < 0.06, -999, rng.normal(50, 8, rows)),
            days=np.where(rng.random(rows) < 0.5, 999, rng.integers(1, 200, rows)),
            has_card=has_card,
            balance=has_card * rng.lognormal(6, 0.5, rows),
            qty=rng.integers(1, 60, rows),
            **{name: rng.integers(200, 1500, rows) for name in "abc"},
            origin=np.array(list("ABCD"))[origin],
            dest=np.array(list("WXYZ"))[dest],
            distance=rng.integers(100, 3000, (4, 4))[origin, dest],
        )
        .with_columns(total=(col("qty") * col("price")).round(2), floor=pl.sum_horizontal(*"abc"))
    )


def broken_rules(made, table):
    """Name the rules of `orders` that any of these rows breaks."""
    col = pl.col

    def is_real(*names):
        return pl.struct(names).is_in(table.select(pl.struct(names)).to_series().implode())

    rules = {
        "one decimal": col("degrees") == col("degrees").round(1),
        "cents": (col("price") == col("price").round(2)) & (col("total") == col("total").round(2)),
        "step": col("limit") % 50 == 0,
        "clock": is_real("clock"),
        "postal code": is_real("area"),
        "missing reading": (col("sensor") == -999) | (col("sensor") > 0),
        "never": (col("days") == 999) | (col("days") < 200),
        "zero together": col("has_card") == (col("balance") > 0),
        "product": (col("total") - col("qty") * col("price")).abs() < 0.006,
        "sum": col("floor") == pl.sum_horizontal(*"abc"),
        "route": is_real("origin", "dest", "distance"),
        "one parent": is_real("line", "ref", "note"),
    }
    return [name for name, rule in rules.items() if not made.select(rule.all()).item()]
