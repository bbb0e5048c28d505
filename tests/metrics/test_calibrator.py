import pickle

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import imbalance_plugin as imb
from imbalance_plugin.metrics.calibrator import Calibrator


def draw(negatives, positives, gap=2.0, seed=0):
    """Return labels, Gaussian scores, and the true chance of each row."""
    y = np.arange(negatives + positives) < positives
    x = np.random.default_rng(seed).normal(size=len(y)) + gap * y
    return y, x, expit(gap * x - gap**2 / 2 + np.log(positives / negatives))


def fit(scores, y, weights=None, codes=()):
    heard = []
    calibrator = Calibrator.fit(scores, y, weights, lambda code, _: heard.append(code))
    assert heard == list(codes)
    return calibrator


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x,
        expit,
        lambda x: expit(9 * x),
        lambda x: np.exp(3 * x),
        lambda x: 1e9 + x,
        lambda x: 1e200 * x,
        lambda x: 1e-200 * expit(x),
        lambda x: np.where(x > 4, np.inf, np.where(x < -3, -np.inf, x)),
        lambda x: (3 * x).round().astype(int),
    ],
)
def test_any_rising_score_gives_nearly_the_true_chances(disguise):
    (y, x, _), (new_y, new_x, truth) = draw(5700, 300), draw(19_000, 1000, seed=1)
    chances = fit(disguise(x), y).probabilities(disguise(new_x))
    assert log_loss(new_y, chances) < 1.06 * log_loss(new_y, truth)
    assert chances.mean() == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize("gap", [-2, 0, 8])
@pytest.mark.parametrize("as_given", [np.asarray, expit])
def test_the_order_is_kept_whatever_the_labels_say(gap, as_given):
    for seed in range(5):
        y, x, _ = draw(990, 10, gap, seed)
        calibrator = fit(as_given(x), y)
        assert (np.diff(calibrator.probabilities(as_given(np.linspace(-4, 4, 200)))) > 0).all()
        far = calibrator.probabilities([-np.inf, -1e308, -5, 0, 0.5, 1, 7, 1e308, np.inf])
        assert (np.diff([0, *far, 1]) >= 0).all()


def test_scores_that_were_right_stay_about_as_good():
    new_y, _, truth = draw(38_000, 2000, gap=6, seed=99)
    fits = (fit(chances, y) for y, _, chances in (draw(1900, 100, 6, seed) for seed in range(6)))
    losses = [log_loss(new_y, calibrator.probabilities(truth)) for calibrator in fits]
    assert np.mean(losses) < 1.15 * log_loss(new_y, truth)


def test_weights_restore_the_true_rate_and_their_scale_does_not_count():
    (y, x, _), (_, new_x, truth) = draw(1000, 1000), draw(49_000, 1000, seed=1)
    weights = np.where(y, 1, 49)
    chances = fit(x, y, weights).probabilities(new_x)
    assert np.abs(chances - truth).mean() < 0.004
    np.testing.assert_allclose(fit(x, y, weights * 1e-200).probabilities(new_x), chances, 1e-4)


def test_rows_without_a_score_or_weight_are_unused():
    y, x, _ = draw(200, 20)
    padded = fit([*x, np.nan, 99], [*y, True, False], [1] * 221 + [0])
    np.testing.assert_array_equal(padded.probabilities(x), fit(x, y).probabilities(x))
    assert np.isnan(padded.probabilities([np.nan])).all()
    with pytest.raises(imb.ImbalanceError, match="no row to calibrate on"):
        fit(x, y, 0 * x)


@pytest.mark.parametrize("positives", [0, 1, 5])
def test_few_positives_warn_and_give_modest_chances(positives):
    x = np.linspace(5, 0, 500)
    chances = fit(x, np.arange(500) < positives, codes=["few_calibration_rows"]).probabilities(x)
    assert chances.sum() == pytest.approx(positives, abs=0.6)
    assert 0 < chances.min() < chances.max() < 0.95


@pytest.mark.parametrize("score", [0.0, 0.3, 1.0, -7.0])
def test_a_constant_score_gives_the_rate(score):
    calibrator = fit(np.full(1000, score), np.arange(1000) < 50)
    assert calibrator.probabilities([score]) == pytest.approx([0.05], abs=0.001)


def test_a_pickle_is_small_and_predicts_the_same():
    y, x, _ = draw(50_000, 500)
    calibrator = fit(x, y)
    stored = pickle.dumps(calibrator)
    assert len(stored) < 10_000
    assert (pickle.loads(stored).probabilities(x) == calibrator.probabilities(x)).all()


def test_scores_too_small_for_a_normal_float_give_finite_probabilities():
    scores = np.array([0, 1e-323, 3e-320, 1e-310, 0.2, 0.9] * 20)
    calibrator = Calibrator.fit(scores, scores > 0.5, None, warn=print)
    assert np.isfinite(calibrator.probabilities(scores)).all()
