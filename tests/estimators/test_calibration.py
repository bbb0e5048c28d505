"""``ResampledClassifier(calibrate=True)`` on the inputs that are hard for a calibrator."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from imbalance_plugin.sklearn import ResampledClassifier
from tests.tables import blobs, warned


def arrays(*sizes, **options):
    table = blobs(*sizes, **options)
    return table.drop("y").to_numpy(), table["y"].to_numpy()


def plain_and_calibrated(model, train, X):
    return (
        clone(model).set_params(calibrate=c).fit(*train).predict_proba(X) for c in (False, True)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_the_ranking_never_reverses():
    X, y = arrays(2000, 200, columns=5, gap=0.4, seed=99)
    for seed in range(12):
        model = ResampledClassifier(LogisticRegression(), random_state=seed)
        train = arrays(990, 10, columns=5, gap=0.4, seed=seed)
        before, after = (roc_auc_score(y, p[:, 1]) for p in plain_and_calibrated(model, train, X))
        assert after == pytest.approx(before)


def test_probabilities_that_are_right_already_are_not_made_clearly_worse():
    X, y = arrays(95_000, 5000, columns=1, gap=6, seed=1)
    model = ResampledClassifier(GaussianNB(), random_state=0)
    chances = plain_and_calibrated(model, arrays(1900, 100, columns=1, gap=6), X)
    before, after = (log_loss(y, each) for each in chances)
    assert after < 1.2 * before


@pytest.mark.parametrize("calibrate", [True, "isotonic"])
@pytest.mark.parametrize(
    ("inner", "options"),
    [
        (LogisticRegression(), {"counts": {"faulty": 200}}),
        (LogisticRegression(), {"strategy": "random_under", "counts": {"sound": 440}}),
        (LogisticRegression(), {"strategy": "random_under", "counts": 55}),
        (LogisticRegression(class_weight={"faulty": 3, "sound": 1}), {}),
        (LinearSVC(), {}),
    ],
)
def test_options_that_name_labels_or_sizes_work(inner, options, calibrate):
    X, y = arrays(450, 50)
    model = ResampledClassifier(inner, calibrate=calibrate, random_state=0, **options)
    model.fit(X, np.where(y, "faulty", "sound"))
    assert model.classes_.tolist() == ["faulty", "sound"]
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(0.1, abs=0.015)


def test_each_of_several_classes_gets_its_share_back():
    X, y = arrays(800, 150, 50)
    model = ResampledClassifier(LogisticRegression(), calibrate=True, random_state=0).fit(X, y)
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(chances.mean(axis=0), [0.8, 0.15, 0.05], rtol=0.05)
    assert (model.predict(X) == chances.argmax(axis=1)).all()


def test_weights_say_what_the_shares_are():
    X, y = arrays(500, 100)
    weights = np.where(y, 1, 9.8)  # One row in fifty is positive.
    model = ResampledClassifier(LogisticRegression(), calibrate=True, random_state=0)
    chances = model.fit(X, y, weights).predict_proba(X)[:, 1]
    assert np.average(chances, weights=weights) == pytest.approx(0.02, abs=0.004)


def test_too_few_rows_warn():
    with warned("few_calibration_rows"):
        ResampledClassifier(LogisticRegression(), "random_over", calibrate=True).fit(*arrays(60, 4))
