"""Input that is no table of numbers, fit parameters, routing, and imbalanced-learn's checks."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from imblearn.utils import estimator_checks
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import imbalance_plugin as imb
from imbalance_plugin.sklearn import AnomalyClassifier, ResampledClassifier, Sampler
from tests.tables import blobs, overruled

Y = np.array([0] * 30 + [1] * 10)
NUMBERS = np.arange(80.0).reshape(40, 2)
TEXTS = [f"{'cheap pills' if label else 'see you'} {row}" for row, label in enumerate(Y)]
MIXED = [row if row % 2 else str(row) for row in range(40)]
UNREADABLE = {
    "csr matrix": (sparse.csr_matrix(NUMBERS), "TruncatedSVD"),
    "coo array": (sparse.coo_array(NUMBERS), "TruncatedSVD"),
    "sparse pandas": (pd.DataFrame(NUMBERS, dtype=pd.SparseDtype(float, 0)), "Column 0 is sparse"),
    "texts": (TEXTS, "turn free text into numbers"),
    "pandas texts": (pd.Series(TEXTS, name="body"), "turn free text into numbers"),
    "polars texts": (pl.Series("body", TEXTS), "turn free text into numbers"),
    "array of texts": (np.array(TEXTS)[:, None], "Pass a Polars or pandas frame"),
    "dicts": ([{"n": row} for row in range(40)], "other objects"),
    "mixed column": (
        pd.DataFrame({"a": MIXED, "b": range(40)}),
        "Column 'a' holds numbers as text",
    ),
}
every_unreadable = pytest.mark.parametrize(("X", "advice"), UNREADABLE.values(), ids=UNREADABLE)


class Recorder(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None, eval_set=None):
        self.X_, self.y_, self.weights_, self.eval_set_ = X, y, sample_weight, eval_set
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


def cells(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=object)


@every_unreadable
@pytest.mark.parametrize(("strategy", "size"), [("random_over", 30), ("random_under", 10)])
def test_counting_strategies_give_rows_back_as_they_came(X, advice, strategy, size):
    sampler = Sampler(strategy, random_state=0)
    rows, labels = sampler.fit_resample(X, Y)
    assert type(rows) is type(X)
    assert np.bincount(labels).tolist() == [size, size]
    assert cells(rows).tolist() == cells(X)[sampler.sample_indices_].tolist()
    assert labels.tolist() == Y[sampler.sample_indices_].tolist()
    if isinstance(X, pd.DataFrame):
        assert rows.dtypes.equals(X.dtypes)


@every_unreadable
@pytest.mark.parametrize(
    "model", [Sampler("smote"), ResampledClassifier(Recorder(), "tomek"), AnomalyClassifier()]
)
def test_what_needs_features_says_what_to_do(X, advice, model):
    with pytest.raises(imb.ImbalanceError, match=advice):
        model.fit(X, Y)


@pytest.mark.parametrize("calibrate", [False, True])
def test_a_text_pipeline_learns_from_a_list_of_texts(calibrate):
    inner = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model = ResampledClassifier(inner, "random_over", calibrate=calibrate).fit(TEXTS, Y)
    assert model.predict(["cheap pills", "see you"]).tolist() == [1, 0]


def test_a_counting_strategy_still_reads_by_and_the_parts_of_a_split():
    X = pd.DataFrame({"a": MIXED, "shop": [0] * 25 + [1] * 5 + [0, 1] * 5, "split": [0, 1] * 20})
    with overruled("resampled_across_parts"):
        rows, labels = Sampler("random_over", by="shop").fit_resample(X, Y)
    assert pd.crosstab(rows["shop"], labels).to_numpy().tolist() == [[25, 25], [5, 5]]


@pytest.mark.parametrize("strategy", ["smote", "random_under", "local_case_control", "smote_enn"])
@pytest.mark.parametrize("weighted", [False, True])
def test_reweight_hands_the_model_each_classs_weight(strategy, weighted):
    table = blobs(270, 60, gap=2).with_row_index("sample_weight")
    X, y = table.drop("y"), table["y"].to_numpy()
    weights = np.linspace(1, 5, 330) if weighted else None
    model = ResampledClassifier(Recorder(), strategy, reweight=True, random_state=0)
    seen = model.fit(X, y, weights).estimator_
    assert len(seen.y_) != 330
    np.testing.assert_allclose(np.bincount(seen.y_, seen.weights_), np.bincount(y, weights))
    # A column of X that has the name of our weights is still just a column.
    assert seen.X_.schema == X.schema
    assert (y[seen.X_["sample_weight"]] == seen.y_).all()


def test_reweight_works_on_rows_that_are_not_read_and_a_sampler_refuses_it():
    model = ResampledClassifier(Recorder(), "random_under", reweight=True).fit(TEXTS, Y)
    assert model.estimator_.weights_.tolist() == [3] * 10 + [1] * 10
    with pytest.raises(imb.ImbalanceError, match="Use ResampledClassifier"):
        Sampler("random_under", reweight=True).fit_resample(NUMBERS, Y)


@pytest.mark.filterwarnings("ignore:.*exactly the features of a real row")
def test_kinds_reach_the_strategy():
    X = pl.DataFrame({"store": NUMBERS[:, 0] ** 2 + 0.5})
    free, fixed = (
        set(ResampledClassifier(Recorder(), kinds=kinds).fit(X, Y).estimator_.X_["store"])
        for kinds in (None, {"store": "category"})
    )
    assert free > fixed == set(X["store"])


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.filterwarnings("ignore:.*exactly the features of a real row")
def test_fit_parameters_arrive_untouched(routing, calibrate):
    eval_set = [(NUMBERS, Y)]
    with sklearn.config_context(enable_metadata_routing=routing):
        model = ResampledClassifier(Recorder(), calibrate=calibrate)
        assert model.fit(NUMBERS, Y, eval_set=eval_set).estimator_.eval_set_ is eval_set


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("requested", [False, True])
def test_routing_gives_the_model_that_weights_give_without_it(calibrate, requested):
    table = blobs(160, 40)
    X, y, weights = table.drop("y"), table["y"], np.linspace(0.1, 3, 200)

    def chances(last, **weights):
        inner = make_pipeline(StandardScaler(), last)
        model = ResampledClassifier(inner, calibrate=calibrate, random_state=0)
        return model.fit(X, y, **weights).predict_proba(X)

    expected = chances(LogisticRegression(), sample_weight=weights)
    assert not np.allclose(expected, chances(LogisticRegression()))
    with sklearn.config_context(enable_metadata_routing=True):
        last = LogisticRegression().set_fit_request(sample_weight=requested or None)
        np.testing.assert_allclose(chances(last, sample_weight=weights), expected)


def test_outer_tools_route_weights_and_requested_parameters_through():
    with sklearn.config_context(enable_metadata_routing=True):
        inner = Recorder().set_fit_request(eval_set=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        result = cross_validate(
            make_pipeline(scaler, ResampledClassifier(inner, "random_over")),
            NUMBERS,
            Y,
            cv=2,
            scoring=lambda *_: 0,
            params={"sample_weight": Y + 1.0, "eval_set": "held out"},
            return_estimator=True,
        )
    seen = result["estimator"][0][-1].estimator_
    assert (seen.weights_.tolist(), seen.eval_set_) == ([1.25] * len(seen.y_), "held out")


def test_a_step_that_requests_weights_gets_them():
    weights = np.where(np.isin(np.arange(len(Y)), [0, 30]), 1, 1e-12)
    with sklearn.config_context(enable_metadata_routing=True):
        inner = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), Recorder())
        model = ResampledClassifier(inner, "random_over").fit(NUMBERS, Y, sample_weight=weights)
    rows = NUMBERS[[0, 30]]
    np.testing.assert_allclose(model.estimator_[0].mean_, rows.mean(axis=0), atol=1e-6)


SAMPLER_CHECKS = sorted(
    name for name in vars(estimator_checks) if name.startswith(("check_sampler", "check_target"))
)
# docs/migrating.md gives the reasons.
NEVER_PASS = ["check_samplers_fit", "check_samplers_list", "check_samplers_sample_indices"]
NEED_COUNTING = ["check_samplers_sparse", "check_samplers_pandas_sparse", "check_samplers_string"]


@pytest.mark.filterwarnings("ignore:A column-vector y", "ignore:.*its new rows are copies")
@pytest.mark.parametrize("strategy", ["random_under", "smote"])
@pytest.mark.parametrize("check", SAMPLER_CHECKS)
def test_imbalanced_learns_checks(request, strategy, check):
    if check in NEVER_PASS or (strategy == "smote" and check in NEED_COUNTING):
        request.applymarker(pytest.mark.xfail(strict=True))
    getattr(estimator_checks, check)("Sampler", Sampler(strategy, random_state=0))
