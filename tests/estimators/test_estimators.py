import pickle
from datetime import date, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn.pipeline import make_pipeline as sampler_pipeline
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import imbalance_plugin as imb
from imbalance_plugin.sklearn import AnomalyClassifier, ResampledClassifier, Sampler
from tests.tables import blobs

TABLE = blobs(270, 30, gap=2)
X, Y = TABLE.drop("y"), TABLE["y"]
CONTAINERS = {
    "polars": lambda X, y: (X, y),
    "lazy": lambda X, y: (X.lazy(), y),
    "pandas": lambda X, y: (X.to_pandas(), y.to_pandas()),
    "arrow": lambda X, y: (X.to_arrow(), y.to_arrow()),
    "numpy": lambda X, y: (X.to_numpy(), y.to_numpy()),
}
every_container = pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)


class Recorder(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.X_, self.y_, self.weights_, self.classes_ = X, y, sample_weight, np.unique(y)
        return self


def exceptions(estimator):
    if isinstance(estimator, ResampledClassifier):
        return {"check_sample_weight_equivalence_on_dense_data": "repeated rows change the sizes"}
    return {
        "check_classifiers_train": "it predicts at a tuned threshold, not at one half",
        "check_sample_weight_equivalence_on_dense_data": "a detector takes no weights",
    }


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@parametrize_with_checks(
    [ResampledClassifier(LogisticRegression(), k_neighbors=3), AnomalyClassifier("robust_z")],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@every_container
def test_the_sampler_gives_the_rows_of_resample_as_the_kind_that_came_in(convert):
    given = convert(X, Y)
    rows, labels = Sampler("smote", balance=0.5, k_neighbors=3, random_state=1).fit_resample(*given)
    assert (type(rows), type(labels)) == tuple(map(type, given))
    expected = TABLE.imbalance.smote("y", balance=0.5, k_neighbors=3, seed=1)
    rows = rows.collect() if isinstance(rows, pl.LazyFrame) else rows
    np.testing.assert_array_equal(np.column_stack([np.asarray(rows), labels]), expected)


def test_the_sampler_keeps_pandas_dtypes():
    table = X.to_pandas().assign(
        kind=pd.Categorical([10, 30, None] * 100),
        big=pd.array([2**60 + 1, None] * 150, dtype="Int64"),
        text=["a", "b", None] * 100,
        flag=[True, False] * 150,
        day=pd.date_range("2024-01-01", periods=300, tz="UTC"),
    )
    labels = pd.Series(np.where(Y, "bad", "ok"), dtype="category", name="state")
    rows, new_labels = Sampler(random_state=0).fit_resample(table, labels)
    pd.testing.assert_frame_equal(rows.head(300), table)
    pd.testing.assert_series_equal(new_labels.head(300), labels)
    assert set(rows["kind"].dropna()) == {10, 30}
    assert len(rows) == 540


INDIA = timezone(timedelta(hours=5, minutes=30))
ODD_COLUMNS = {
    "date": [date(2024, 1, 1) + timedelta(row % 40) for row in range(300)],
    "UUID": [UUID(int=row) for row in range(300)],
    "list": [[row, 1] for row in range(300)],
    "tuple": [(row, "a") for row in range(300)],
    "dict": [{"a": row} if row % 2 else {"b": 1} for row in range(300)],
    "Decimal": [Decimal(row * 37 % 101) / 4 for row in range(300)],
    "int objects": pd.Series([row * 37 % 101 for row in range(300)], dtype=object),
    "mixed": [1, "1", "a", 2.5, None] * 60,
    "sparse": pd.arrays.SparseArray(np.maximum(X["x0"].to_numpy(), 0), fill_value=0),
    "fixed offset": pd.date_range("2024-01-01", periods=300, freq="37min", tz=INDIA),
    "period": pd.period_range("2000-01", periods=300, freq="M"),
}


@pytest.mark.parametrize("options", [{}, {"categorical": "vote"}], ids=str)
@pytest.mark.parametrize("values", ODD_COLUMNS.values(), ids=ODD_COLUMNS)
def test_the_sampler_returns_pandas_objects_unchanged(values, options):
    table = X.to_pandas().assign(odd=values)
    rows, _ = Sampler(random_state=0, **options).fit_resample(table, Y)
    assert len(rows) == 540
    assert rows["odd"].dtype == table["odd"].dtype
    assert list(map(repr, rows["odd"][:300])) == list(map(repr, table["odd"]))
    assert set(map(type, rows["odd"])) == set(map(type, table["odd"]))


@pytest.mark.parametrize("name", ["date", "Decimal", "int objects", "fixed offset"])
def test_interpolated_pandas_objects_are_those_of_the_polars_frame(name):
    table = X.to_pandas().assign(odd=ODD_COLUMNS[name])
    sampler = Sampler(random_state=0, kinds={"odd": "continuous"})
    found = sampler.fit_resample(table, Y)[0]["odd"].tolist()
    assert found != table["odd"][sampler.sample_indices_].tolist()
    cells = [each.tz_convert("UTC") if name == "fixed offset" else each for each in table["odd"]]
    assert (
        found == sampler.fit_resample(X.with_columns(odd=pl.Series(cells)), Y)[0]["odd"].to_list()
    )


@pytest.mark.parametrize("name", ["UUID", "fixed offset"])
def test_the_sampler_keeps_arrow_types(name):
    table = X.to_arrow().append_column("odd", pa.array(ODD_COLUMNS[name]))
    rows, _ = Sampler(random_state=0).fit_resample(table, Y)
    assert rows.slice(0, 300).equals(table)


@every_container
@pytest.mark.parametrize(
    "model",
    [
        ResampledClassifier(LogisticRegression(), random_state=0),
        AnomalyClassifier(trees=5, random_state=0),
    ],
)
def test_every_container_gives_the_same_model(model, convert):
    rows, labels = convert(X, Y)
    trained = pickle.loads(pickle.dumps(clone(model).fit(rows, labels)))
    np.testing.assert_allclose(trained.predict_proba(rows), clone(model).fit(X, Y).predict_proba(X))


def test_the_sampler_in_imbalanced_learns_pipeline_equals_the_classifier():
    pipeline = sampler_pipeline(Sampler("smote_enn", random_state=0), LogisticRegression())
    classifier = ResampledClassifier(LogisticRegression(), "smote_enn", random_state=0)
    ours, theirs = (clone(each).fit(X, Y).predict_proba(X) for each in (classifier, pipeline))
    np.testing.assert_allclose(ours, theirs)


def test_pure_noise_stays_near_chance_where_resampling_first_does_not():
    noise = blobs(900, 100, columns=8, gap=0)

    def auc(model, rows):
        return cross_val_score(model, rows.drop("y"), rows["y"], cv=3, scoring="roc_auc").mean()

    model = KNeighborsClassifier()
    assert auc(ResampledClassifier(model, random_state=0), noise) == pytest.approx(0.5, abs=0.07)
    assert auc(model, noise.imbalance.smote("y", seed=0)) > 0.85


@pytest.mark.parametrize("strategy", ["smote", "random_under", "smote_tomek"])
def test_weights_keep_their_proportions_within_each_class(strategy):
    rows = X.with_row_index("row_id")
    model = ResampledClassifier(Recorder(), strategy, balance=0.2, random_state=0)
    model = model.fit(rows, Y, np.arange(300) / 2).estimator_
    assert model.X_.height != 300
    sources = model.X_["row_id"].to_numpy()
    for label in (0, 1):
        factors = (model.weights_ / sources)[np.asarray(Y)[sources] == label]
        np.testing.assert_allclose(factors, factors[0])


def test_weights_reach_the_end_of_a_pipeline_that_reads_text():
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["x0"]))
    rows = X.with_columns(kind=pl.Series(["a", "b"] * 150))
    model = ResampledClassifier(make_pipeline(encoder, Recorder())).fit(rows, Y, np.full(300, 2))
    assert model.estimator_[-1].weights_.tolist() == [2] * 540


@pytest.mark.parametrize("calibrate", [True, "isotonic"])
def test_calibration_restores_the_share_of_the_rare_class(calibrate):
    train, test = blobs(1900, 100), blobs(1900, 100, seed=1).drop("y")
    model = ResampledClassifier(LogisticRegression(), random_state=0)
    shares = [
        model.set_params(calibrate=choice).fit(train.drop("y"), train["y"]).predict_proba(test)
        for choice in (False, calibrate)
    ]
    assert shares[0][:, 1].mean() > 0.25
    assert shares[1][:, 1].mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("strategy", ["smote", imb.strategy("smote")], ids=["name", "object"])
@pytest.mark.parametrize("option", ["k_neighbors", "strategy__k_neighbors"])
def test_a_search_tunes_the_strategys_options(strategy, option):
    model = ResampledClassifier(LogisticRegression(), strategy, random_state=0)
    grid = {option: [1, 9], "estimator__C": [0.5]}
    search = GridSearchCV(model, grid, cv=2, scoring="neg_log_loss").fit(X, Y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    best = {"k_neighbors": search.best_params_[option], "random_state": 0}
    direct = ResampledClassifier(LogisticRegression(C=0.5), **best).fit(X, Y)
    np.testing.assert_allclose(search.predict_proba(X), direct.predict_proba(X))


@pytest.mark.parametrize("rare", ["a", "z"])
def test_the_anomaly_classifier_calls_the_rare_class_however_it_sorts(rare):
    table = blobs(270, 30, gap=5)
    rows, labels = table.drop("y"), np.where(table["y"], rare, "m")
    model = AnomalyClassifier("robust_z").fit(rows, labels)
    assert model.normal_class_ == "m"
    assert model.score(rows, labels) > 0.98
    assert cross_val_score(model, rows, labels, cv=2, scoring="roc_auc").min() > 0.98


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (Sampler(k_neighbours=3), Y, "Did you mean 'k_neighbors'"),
        (Sampler(), pa.array([None, 0, 1] * 100), "no label in 100 rows"),
        (ResampledClassifier(Recorder(), calibrate=True), [1] + [0] * 299, "calibrate=False"),
        (AnomalyClassifier(), [0, 1, 2] * 100, "3 classes"),
    ],
)
def test_mistakes_are_explained(model, labels, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        model.fit(X, labels)
