"""Extension ids, empty Arrays, and Decimal or fractional labels, in every method."""

import inspect
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression

import imbalance_plugin as imb
from imbalance_plugin.sklearn import ResampledClassifier, Sampler, Splitter
from tests.tables import blobs, collect, refused, warned

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")

ROW = pl.int_range(pl.len())
TABLE = blobs(200, 100).with_columns(
    score=1 / (1 + (-pl.col("x0")).exp()), guess=(pl.col("x0") > 0.5).cast(pl.Int64)
)
METHODS = [name for name in dir(imb.Imbalance) if not name.startswith("_")]
REQUIRED = {
    "batches": {"batch_size": 10},
    "check": {"fail_on": []},
    "compare": {"model": "logistic_regression", "candidates": ["smote"], "k": 2},
    "mix": {"n": 50},
    "resample": {"strategy": "random_under"},
    "sample": {"fraction": 0.2},
    "with_anomaly_score": {"detector": "robust_z"},
    "with_split": {"sizes": {"train": 0.7, "test": 0.3}},
}


def parameters(method):
    is_shortcut = method in ("smote", "oversample", "undersample")
    return inspect.signature(
        getattr(imb.Imbalance, "resample" if is_shortcut else method)
    ).parameters


def call(method, table, frame, **options):
    """Call a method with what it needs, and return the tables in its result."""
    needed = {"target": "y", "score": "score", "prediction": "guess", "seed": 0, "fit_on": table}
    needed |= {"reference": table} if "differences" in method else {}
    given = {name: value for name, value in needed.items() if name in parameters(method)}
    function = getattr(frame(table).imbalance, method)
    return list(tables_in(function(**given, **REQUIRED.get(method, {}), **options)))


def tables_in(result):
    if isinstance(result, pl.DataFrame | pl.LazyFrame):
        yield collect(result)
    elif isinstance(result, list | tuple):
        for part in result:
            yield from tables_in(part)
    elif isinstance(result, imb.Report):
        assert not [reason for reason in result.skipped.values() if "failed with" in reason]
        yield result.to_frame().select("code", "column")
    elif isinstance(result, imb.Comparison):
        yield result.table.select("remedy", "average_precision")
        yield pl.DataFrame({"predicted": result.fit().predict(TABLE)})


def assert_same_results(found, expected, without=()):
    assert len(found) == len(expected)
    for ours, plain in zip(found, expected, strict=True):
        ours, plain = (each.drop(without, strict=False) for each in (ours, plain))
        assert_frame_equal(ours.cast(plain.schema), plain)


def as_extension(table, name):
    return table.with_columns(pl.col(name).ext.to(pl.Extension("test.id", table.schema[name])))


ID_OPTIONS = [
    (method, option)
    for method in METHODS
    for option in ("group", "key")
    if option in parameters(method) and method != "smote"
]


@pytest.mark.parametrize(("method", "option"), ID_OPTIONS)
def test_an_extension_id_acts_like_the_values_it_wraps(frame, method, option):
    ids = (ROW // 3 if option == "group" else ROW).cast(pl.String).cast(pl.Binary)
    plain = TABLE.with_columns(id=ids)
    found = call(method, as_extension(plain, "id"), frame, **{option: "id"})
    assert_same_results(found, call(method, plain, frame, **{option: "id"}), without="id")


@pytest.mark.parametrize("method", ["summary", "confusion", "metrics"])
def test_results_can_be_given_by_an_extension_column(frame, method):
    plain = TABLE.with_columns(id=(ROW % 2).cast(pl.String).cast(pl.Binary))
    found = call(method, as_extension(plain, "id"), frame, by="id")
    assert_same_results(found, call(method, plain, frame, by="id"), without="id")


@pytest.mark.parametrize(
    ("ids", "options"),
    [(ROW / 2, {"key": "id"}), (pl.struct(n=ROW), {"group": "id", "stable": True, "seed": 0})],
)
def test_an_extension_does_not_hide_an_unfit_id(ids, options):
    with pytest.raises(imb.ImbalanceError, match="cannot serve as an id"):
        as_extension(TABLE.with_columns(id=ids), "id").imbalance.split("y", **options)


EMPTY = pl.Series("empty", [[]] * TABLE.height, pl.Array(pl.Float32, 0))


@pytest.mark.parametrize("method", [name for name in METHODS if name != "features"])
def test_an_array_of_width_zero_changes_nothing(frame, method):
    found = call(method, TABLE.with_columns(EMPTY), frame)
    assert_same_results(found, call(method, TABLE, frame), without="empty")


def test_an_array_of_width_zero_survives_a_query_too_large_for_memory(resize):
    resize(spool_bytes=0)
    query = TABLE.with_columns(EMPTY).lazy().unique("x0")
    train, test = pl.collect_all(query.imbalance.split("y", seed=0))
    assert pl.concat([train, test]).sort("x0").equals(query.collect().sort("x0"))


@pytest.mark.parametrize("method", METHODS)
def test_decimal_labels_act_like_integers(frame, method):
    decimals = TABLE.with_columns(pl.col("y", "guess").cast(pl.Decimal(5, 2)))
    assert_same_results(call(method, decimals, frame), call(method, TABLE, frame))


@pytest.mark.parametrize("label", [1, "1", Decimal(1)])
def test_an_option_names_a_decimal_label(label):
    decimals = TABLE.cast({"y": pl.Decimal(5, 2)})
    assert decimals.imbalance.oversample("y", counts={label: 150})["y"].sum() == 150
    report = decimals.imbalance.audit("y", expected={label: 0.01})
    assert report.sampling_bias == "differs"


def test_the_estimators_take_decimal_labels():
    X, y = TABLE["x0", "x1"], TABLE["y"].cast(pl.Decimal(5, 2))
    assert Sampler().fit_resample(X, y)[1].dtype == y.dtype
    model = ResampledClassifier(LogisticRegression(), random_state=0)
    np.testing.assert_array_equal(model.fit(X, y).predict(X), model.fit(X, TABLE["y"]).predict(X))
    tests = [next(Splitter(random_state=0).split(X, each))[1] for each in (y, TABLE["y"])]
    np.testing.assert_array_equal(*tests)


HALVES = TABLE.with_columns(y=(ROW % 6 // 2).clip(0, ROW % 5) / 2)
UNEVEN = HALVES.with_columns(pl.col("y").replace(0.5, 0.3))  # As if a mean had filled the gaps.
# These count the values or report on them, whatever they are.
TAKE_ANY_TARGET = ("audit", "check", "differences", "features", "plot_differences")
TAKE_ANY_TARGET += ("distribution", "summary", "quarantine")


@pytest.mark.parametrize("method", [name for name in METHODS if name not in TAKE_ANY_TARGET])
def test_a_few_fractional_labels_are_refused_with_a_code(frame, method):
    with refused("numeric_target"):
        call(method, UNEVEN, frame)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Decimal(3, 1)])
def test_compare_takes_half_steps_as_classes(dtype):
    rows = HALVES.select(pl.col("y").cast(dtype), x=pl.col("y") * 9 + (ROW * 0.77).sin())
    result = rows.imbalance.compare(
        "y", model="logistic_regression", candidates=["smote"], k=2, group=False, seed=0
    )
    assert result.table["error"].is_null().all()
    assert result.predictions["prediction"].dtype == dtype
    model = result.fit(remedy="smote", rows=rows)
    assert model.predict(rows).tolist() == HALVES["y"].to_list()


@pytest.mark.parametrize("method", [name for name in METHODS if name != "compare"])
def test_a_scale_in_half_steps_is_like_one_in_whole_steps(method):
    def outcome(table):
        try:
            return [each.shape for each in call(method, table, lambda rows: rows)]
        except imb.ImbalanceError as error:  # Some methods need two classes, or positive=.
            return error.code

    assert outcome(HALVES) == outcome(HALVES.with_columns((pl.col("y") * 2).cast(pl.Int64)))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Decimal(3, 1)])
def test_allowed_fractional_labels_are_classes(frame, dtype):
    rows = frame(UNEVEN.cast({"y": dtype}))
    with imb.allow("numeric_target"), warned("numeric_target"):
        grown = collect(rows.imbalance.oversample("y"))
    assert grown["y"].unique_counts().to_list() == [HALVES["y"].unique_counts().max()] * 3


def test_a_target_of_mostly_distinct_values_cannot_be_allowed():
    with imb.allow("numeric_target"), pytest.raises(imb.ImbalanceError, match="a measurement"):
        TABLE.imbalance.oversample("x0")
