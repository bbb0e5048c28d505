"""The statistics behind `compare`, on made-up scores."""

import numpy as np
import pytest
from scipy import stats

from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.compare.significance import Difference, PairedScores, best_possible_p_value

PLAIN = Candidate("model", "none", None)
WOBBLE = np.array([-2, -1, 0, 1, 2]) / 100


def paired_scores(*gains):
    remedies = {Candidate("model", f"remedy {i}", None): 0.5 + gain for i, gain in enumerate(gains)}
    return PairedScores({PLAIN: np.full(5, 0.5), **remedies}, test_over_train=0.25)


def corrected_p_value(differences):
    # With five folds, the variance grows by (1/5 + 1/4) / (1/5), which is 1.5 squared.
    return 2 * stats.t.sf(abs(stats.ttest_1samp(differences, 0).statistic) / 1.5, 4)


def test_one_interval_is_the_paired_t_interval_widened_for_overlap():
    (gain,) = paired_scores(0.03 + WOBBLE).gains.values()
    plain = stats.ttest_1samp(0.03 + WOBBLE, 0).confidence_interval()
    assert gain.high - gain.low == pytest.approx(1.5 * (plain.high - plain.low))
    assert gain.p_value == pytest.approx(corrected_p_value(0.03 + WOBBLE))


def test_p_values_follow_holm():
    differences = [mean + WOBBLE for mean in (0.1, 0.031, 0.03)]
    first, second, _ = map(corrected_p_value, differences)
    ours = [gain.p_value for gain in paired_scores(*differences).gains.values()]
    assert ours == pytest.approx([3 * first, 2 * second, 2 * second])


def test_an_interval_leaves_out_zero_just_when_the_test_finds_a_difference():
    rng = np.random.default_rng(0)
    gains = [
        gain
        for _ in range(20)
        for gain in paired_scores(
            *rng.normal(rng.normal(0, 0.04, (6, 1)), 0.01, (6, 5))
        ).gains.values()
    ]
    found = [gain.p_value < 0.05 for gain in gains]
    assert 0 < sum(found) < len(found)
    assert found == [gain.low > 0 or gain.high < 0 for gain in gains]


@pytest.mark.parametrize(
    ("gains", "winner"),
    [
        ([0 * WOBBLE], "none"),
        ([0.01 + WOBBLE], "none"),
        ([0.2 + WOBBLE, 0.21 - WOBBLE], "remedy 0"),
        ([0.1 + WOBBLE, 0.4 - WOBBLE], "remedy 1"),
    ],
)
def test_the_simplest_wins_unless_it_is_really_beaten(gains, winner):
    assert paired_scores(*gains).winner.remedy == winner


@pytest.mark.parametrize("first", [(0.02, 0.05), (0.03, -0.01), (-0.02, -0.03), (0.1, 0.2, 0.1)])
def test_no_later_folds_beat_the_best_possible_p_value(first):
    rng = np.random.default_rng(0)
    later = rng.uniform(0, 1, (500, 1)) ** 2 * rng.uniform(0.95, 1, (500, 5 - len(first)))
    found = [Difference.of(np.append(first, each), 0.25) for each in later]
    least = min(each.p_value for each in found if each.mean > 0)
    assert least / 1.2 < best_possible_p_value(np.array(first), 5, 0.25) <= least
