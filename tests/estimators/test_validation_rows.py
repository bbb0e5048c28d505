"""No model inside `ResampledClassifier` validates on resampled rows."""

import pytest
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from imbalance_plugin.sklearn import ResampledClassifier
from tests.tables import blobs, refused

TABLE = blobs(950, 50, gap=0.5)
X, Y = TABLE.drop("y"), TABLE["y"]
SEARCH = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 30]}, cv=2)


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (SEARCH, "GridSearchCV(ResampledClassifier("),
        (make_pipeline(TargetEncoder(), LogisticRegression()), "make_pipeline(step, Resampled"),
        (GradientBoostingClassifier(n_iter_no_change=5), "Turn early stopping off"),
    ],
)
def test_a_model_that_would_is_refused_with_the_way_to_nest_it(model, remedy):
    with refused("resampled_rows") as message:
        ResampledClassifier(model, "random_over").fit(X, Y)
    assert remedy in message[0]


def test_rows_that_were_only_thinned_may_be_validated_on():
    assert ResampledClassifier(SEARCH, "random_under").fit(X, Y).estimator_.best_params_


def test_boosting_stops_early_on_untouched_rows():
    booster = HistGradientBoostingClassifier(early_stopping=True, max_iter=150, random_state=0)
    model = ResampledClassifier(booster, "random_over", random_state=0).fit(X, Y)
    assert model.estimator_.n_iter_ < 40


def test_oversampling_does_not_turn_automatic_stopping_on():
    table = blobs(5500, 50)
    model = ResampledClassifier(HistGradientBoostingClassifier(max_iter=2), "random_over")
    assert not model.fit(table.drop("y"), table["y"]).estimator_.do_early_stopping_
