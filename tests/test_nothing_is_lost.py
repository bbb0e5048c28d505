"""A step of ours leaves its input and any earlier output whole, and lets no unchecked row pass."""

import inspect
import itertools
import os
import re

import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.table import inputs, spool
from tests.tables import blobs, source

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")

TABLE = (
    blobs(240, 60)
    .with_row_index("id")
    .with_columns(p=pl.col("x0").rank() / 301, day=pl.col("id") // 30)
)
ROW_STEPS = {
    "check": lambda rows: rows.imbalance.check("y"),
    "quarantine": lambda rows: rows.imbalance.quarantine("y")[0],
    "split": lambda rows: rows.imbalance.split("y", seed=0)[0],
    "with_split": lambda rows: rows.imbalance.with_split(
        "y", {"a": 0.5, "b": 0.5}, key="id", seed=0
    ),
    "folds": lambda rows: rows.imbalance.folds("y", 2, time="day")[1][0],
    "with_fold": lambda rows: rows.imbalance.with_fold("y", seed=0),
    "sample": lambda rows: rows.imbalance.sample("y", fraction=0.9, key="id", stable=True, seed=0),
    "chance": lambda rows: rows.imbalance.sample("y", n=150, chance="p", reweight=True, seed=0),
    "mix": lambda rows: rows.imbalance.mix("y", size="p", reweight=True, seed=0),
    "resample": lambda rows: rows.imbalance.resample("y", "tomek"),
    "oversample": lambda rows: rows.imbalance.oversample("y", seed=0),
    "undersample": lambda rows: rows.imbalance.undersample("y", balance=0.5, reweight=True, seed=0),
    "smote": lambda rows: rows.imbalance.smote("y", provenance=True, seed=0),
    "with_weights": lambda rows: rows.imbalance.with_weights("y", name="w"),
    "with_probability": lambda rows: rows.imbalance.with_probability("y", "p", fit_on=TABLE),
    "with_anomaly_score": lambda rows: rows.imbalance.with_anomaly_score("y", "robust_z"),
}
SUMMARIES = {
    "distribution": lambda rows: rows.imbalance.distribution("x0", bins=3),
    "summary": lambda rows: rows.imbalance.summary("y"),
    "features": lambda rows: rows.imbalance.features("y"),
    "differences": lambda rows: rows.imbalance.differences(TABLE),
    "confusion": lambda rows: rows.imbalance.confusion("y", "y"),
    "class_report": lambda rows: rows.imbalance.class_report("y", "y"),
    "metrics": lambda rows: rows.imbalance.metrics("y", score="p"),
    "thresholds": lambda rows: rows.imbalance.thresholds("y", "p"),
    "calibration": lambda rows: rows.imbalance.calibration("y", "p"),
    "estimate_shares": lambda rows: rows.imbalance.estimate_shares("y", "p", fit_on=TABLE),
}
AS_SECOND_FRAME = {
    "reference": lambda rows: TABLE.lazy().imbalance.check("y", reference=rows),
    "fit_on": lambda rows: TABLE.lazy().imbalance.with_probability("y", "p", fit_on=rows),
}
STEPS = ROW_STEPS | SUMMARIES | AS_SECOND_FRAME


def written(path, table=TABLE, form="parquet"):
    getattr(table, f"write_{form}")(path)
    return getattr(pl, f"scan_{form}")(path)


def drifting(table=TABLE):
    """A query that gives 200 other rows, in another order, on each read."""
    reads = itertools.count()
    return source(lambda: table.sample(200, shuffle=True, seed=next(reads)), table.schema)


def test_every_method_that_returns_a_query_is_tried():
    methods = inspect.getmembers(imb.Imbalance, inspect.isfunction)
    lazy = {name for name, each in methods if "Frame" in each.__annotations__.get("return", "")}
    assert lazy - {"slices"} == {*ROW_STEPS, *SUMMARIES} - {"chance"}  # That gives a DataFrame.


@pytest.mark.parametrize("form", ["parquet", "csv", "ipc", "ndjson"])
@pytest.mark.parametrize("name", STEPS)
def test_a_sink_onto_the_input_is_refused(tmp_path, name, form):
    file = tmp_path / "rows"
    scan, before = written(file, form=form), file.read_bytes()
    for first in (scan, ROW_STEPS["check"](scan.unique()).filter(pl.col("id") > 0)):
        with pytest.raises(pl.exceptions.InvalidOperationError, match="also reads from this file"):
            getattr(STEPS[name](first), f"sink_{form}")(file)
        assert file.read_bytes() == before


@pytest.mark.parametrize("name", [name for name in ROW_STEPS if name != "folds"])
def test_explain_names_the_step_without_reading(name):
    def unreadable():
        raise AssertionError("It was read.")

    plan = ROW_STEPS[name](source(unreadable, TABLE.schema)).explain(optimized=False)
    names = {"oversample": "random_over", "undersample": "random_under", "resample": "tomek"}
    names["chance"] = "sample"
    assert f"imbalance.{names.get(name, name)}('y'" in plan
    assert ("seed=" in plan) == (name not in ("with_weights", "with_probability"))


@pytest.mark.parametrize("name", ROW_STEPS)
@pytest.mark.parametrize("day", [0, 4, 99])
def test_a_filter_after_a_step_keeps_the_rows_that_it_would_in_memory(tmp_path, name, day):
    scan, wanted = written(tmp_path / "rows.parquet"), pl.col("day") == day
    for step in (ROW_STEPS[name], lambda rows: ROW_STEPS[name](ROW_STEPS["check"](rows))):
        assert step(scan).filter(wanted).collect().equals(step(TABLE).filter(wanted))
        assert (
            step(scan)
            .head(130)
            .filter(wanted)
            .collect()
            .equals(step(TABLE).head(130).filter(wanted))
        )


@pytest.mark.parametrize(
    "name", ["check", "with_split", "sample", "with_weights", "with_probability"]
)
def test_a_filter_reaches_the_scan(tmp_path, name):
    plan = ROW_STEPS[name](written(tmp_path / "rows.parquet")).filter(day=3).explain()
    assert re.search(r'Parquet SCAN .*\n.*\n *SELECTION: .*col\("day"\)', plan)


@pytest.mark.parametrize("name", ROW_STEPS)
def test_a_plain_scan_is_not_copied(tmp_path, monkeypatch, name):
    monkeypatch.setattr(inputs, "Spool", None)
    scan = (
        written(tmp_path / "rows.parquet")
        .filter(pl.col("id") > 2)
        .with_columns(z=pl.col("x0").abs())
    )
    assert (
        ROW_STEPS[name](ROW_STEPS["check"](pl.concat([scan.head(99), scan.slice(99)])))
        .collect()
        .height
    )


@pytest.mark.parametrize(
    "query",
    [
        lambda scan: scan.unique().head(50),
        lambda scan: scan.select(pl.all().sample(fraction=0.5)),
        lambda scan: scan.filter(pl.int_range(pl.len()).shuffle() < 50),
        lambda scan: scan.join(scan, on="id").with_row_index(),
        lambda scan: scan.group_by("day").first(),
        lambda scan: scan.sort("day").head(50),
        lambda scan: scan.with_columns(pl.col("x0").map_batches(lambda x: x, pl.Float64)),
        lambda scan: scan.map_batches(lambda rows: rows),
        lambda scan: scan.filter(pl.col("id") == pl.col("id").max_by("day").over("y")),
        lambda scan: scan.filter(pl.fold(0, lambda total, x: total + x, ["id"]) > 9),
        lambda scan: scan.with_columns(pl.col("x0").rolling_map(sum, 2)),
        lambda scan: scan.filter(pl.col("x0") > pl.col("x0").mean()),
        lambda scan: scan.with_columns(z=pl.concat_list("id").list.eval(pl.element().shuffle())),
        lambda scan: scan.with_columns(pl.col("id").alias('a"').shuffle().alias('"b')),
        lambda scan: scan.unique().imbalance.check("y"),
        lambda _: drifting(),
    ],
)
def test_a_query_that_may_vary_is_read_once_for_a_split(tmp_path, query):
    assert not inputs.FixedInput(query(written(tmp_path / "rows.parquet")), lasting=True).is_plain


def test_filters_and_simple_columns_are_known_to_be_repeatable(tmp_path):
    x, text, day = pl.col("x0"), pl.col("id").cast(pl.String), pl.col("day").cast(pl.Date)
    columns = [
        pl.when(x.is_between(0, 1) & ~x.is_nan()).then(-x).otherwise(x.abs().log1p() ** 2),
        pl.coalesce(x.round(1).clip(0, 1).fill_nan(0).fill_null(0), pl.sum_horizontal(x, 1)),
        text.str.to_lowercase().str.strip_chars().str.replace_all("a", "b").str.len_chars(),
        text.str.to_uppercase().str.slice(1).str.zfill(3).str.starts_with("1"),
        text.str.split(" ").list.first().is_in(["price (usd)", "shuffle()"]),
        text.str.to_date("%Y").dt.strftime("%Y").replace_strict({"a": 1}),
        day.dt.truncate("1mo").dt.weekday() + (day - day).dt.total_days(),
        day.cast(pl.Datetime("us")).dt.replace_time_zone("UTC").dt.epoch(),
        pl.struct(x).struct.field("x0").cast(pl.Decimal(9, 2)),
        pl.format("{} {}", x, text).cast(pl.Categorical),
    ]
    scan = written(tmp_path / "rows (1).parquet").drop_nulls().rename({"p": "p (share)"})
    for column in columns:
        assert inputs.FixedInput(scan.with_columns(z=column), lasting=True).is_plain, column


def test_a_python_function_that_drifts_gives_parts_that_do_not_overlap(tmp_path):
    seeds = itertools.count()
    shuffled = pl.fold(0, lambda _, ids: ids.shuffle(next(seeds)), ["id"], return_dtype=pl.UInt32)
    parts = written(tmp_path / "rows.parquet").filter(shuffled < 200).imbalance.split("y")
    ids = pl.concat(part.collect() for part in parts)["id"]
    assert len(ids) == ids.n_unique() == 200


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("name", ["check", "split", "oversample"])
def test_an_open_file_and_its_bytes_can_be_scanned(tmp_path, name, form):
    step, scan = ROW_STEPS[name], getattr(pl, f"scan_{form}")
    expected = step(written(file := tmp_path / "rows", form=form).collect())
    with file.open("rb") as opened:
        for rows in (scan(opened), scan(file.read_bytes())):
            assert step(rows).collect().equals(expected)
            assert ROW_STEPS["check"](step(rows)).collect().equals(expected)


@pytest.mark.parametrize("name", ROW_STEPS)
def test_no_bad_value_is_refused_after_the_sink_has_opened(tmp_path, name):
    output, is_last = tmp_path / "out.parquet", pl.row_index() == TABLE.height - 1
    faults = [(column, None) for column in ("id", "y", "day", "p")]
    faults += itertools.product(["x0", "p"], [float("inf"), float("nan"), -1.0])
    for column, value in faults:
        rows = TABLE.with_columns(pl.when(~is_last).then(column).otherwise(value))
        output.write_bytes(b"yesterday")
        try:
            ROW_STEPS[name](written(tmp_path / "rows.parquet", rows)).sink_parquet(output)
        except imb.ImbalanceError:
            assert output.read_bytes() == b"yesterday", (column, value)
        else:
            assert pl.read_parquet(output).height


def test_a_row_that_cannot_be_scored_leaves_the_earlier_output(tmp_path):
    rows = blobs(99_000, 1000).with_columns(
        x0=pl.when(pl.row_index() < 99_999).then("x0").otherwise(float("inf"))
    )
    (output := tmp_path / "out.parquet").write_bytes(b"yesterday")
    scan = written(tmp_path / "rows.parquet", rows)
    with pytest.raises(imb.ImbalanceError, match="infinite"):
        scan.imbalance.with_anomaly_score("y", "robust_z", fit_on=rows[:500]).sink_parquet(output)
    assert output.read_bytes() == b"yesterday"


@pytest.mark.parametrize("name", ROW_STEPS)
def test_an_input_that_drifts_is_read_once(name):
    first_read = TABLE.sample(200, shuffle=True, seed=0)
    assert ROW_STEPS[name](drifting()).collect().equals(ROW_STEPS[name](first_read))


@pytest.mark.parametrize("options", [{}, {"key": "row"}, {"key": "row", "stable": True}], ids=str)
@pytest.mark.parametrize("first", [lambda rows: rows, ROW_STEPS["check"]])
def test_parts_of_an_input_that_drifts_never_overlap(options, first):
    parts = first(drifting().with_row_index("row")).imbalance.split("y", seed=0, **options)
    ids = pl.concat(part.collect() for part in parts)["id"]
    assert len(ids) == ids.n_unique() == 200


@pytest.mark.parametrize("pattern", ["", "*.csv", "b.csv"])
def test_a_file_that_is_replaced_after_the_gate_read_it_is_never_published(tmp_path, pattern):
    folder, output = tmp_path / "in", tmp_path / "out.parquet"
    folder.mkdir()
    for file in (folder / "a.csv", folder / "b.csv", output):
        TABLE.write_csv(file)

    def replace_it(_):
        TABLE.filter(y=0).write_csv(folder / "b.csv")

    before = output.read_bytes()
    with pytest.raises(imb.ImbalanceError, match=r"b\.csv changed while the query ran"):
        pl.scan_csv(folder / pattern).imbalance.check("y", on_report=replace_it).sink_parquet(
            output
        )
    assert output.read_bytes() == before


@pytest.mark.parametrize("options", [{}, {"key": "id"}, {"group": "day"}], ids=str)
@pytest.mark.parametrize("first", [lambda rows: rows, ROW_STEPS["check"]])
def test_a_file_that_grows_between_two_parts_is_refused(tmp_path, options, first):
    file = tmp_path / "rows.csv"
    scan = first(written(file, TABLE.head(250), "csv"))
    train, test = scan.imbalance.split("y", seed=0, **options)
    stable = scan.imbalance.split("y", key="id", stable=True, seed=0)
    train.collect(), stable[0].collect()
    TABLE.write_csv(file)
    with pytest.raises(imb.ImbalanceError, match="has changed since this split"):
        test.collect()
    expected = TABLE.imbalance.split("y", key="id", stable=True, seed=0)[1]
    assert stable[1].collect()["id"].equals(expected["id"])


@pytest.mark.parametrize(
    "save",
    [
        lambda path: TABLE.imbalance.audit("y").to_json(path),
        lambda path: TABLE.imbalance.audit("y").to_html(path),
        lambda path: TABLE.imbalance.profile("y").to_json(path),
    ],
)
def test_a_save_that_fails_leaves_the_earlier_file(tmp_path, monkeypatch, save):
    def disk_is_full(_):
        raise OSError(28, "No space left on device")

    file, link = tmp_path / "saved", tmp_path / "link"
    file.write_text("earlier")
    file.chmod(0o640)
    link.symlink_to(file)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", disk_is_full)
        with pytest.raises(OSError, match="No space left"):
            save(link)
    assert file.read_text() == "earlier"
    assert save(link) == file.read_text("utf-8")
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["link", "saved"]


def test_the_limit_of_a_container_counts_as_the_memory(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "limit").write_text("100000000\n")
    monkeypatch.setattr(spool, "CONTAINER_LIMITS", [*tmp_path.iterdir(), tmp_path / "absent"])
    with pytest.raises(imb.ImbalanceError, match=r"this process may use 0\.1 GB"):
        TABLE.imbalance.smote("y", counts=5_000_000)
