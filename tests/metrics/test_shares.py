import warnings

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from tests.tables import blobs, collect, refused, warned

LABELLED = blobs(7600, 400, gap=2)


def estimate(new, fit_on=LABELLED, **options):
    return collect(new.imbalance.estimate_shares("y", "x0", fit_on=fit_on, **options))


def test_a_worked_example():
    # A high score marks 10% of negatives and 60% of positives, so 20% of rows mean a fifth.
    labelled = pl.DataFrame({"y": np.repeat([0, 0, 1, 1], [900, 100, 40, 60])})
    labelled = labelled.with_columns(x0=np.repeat([0, 1, 0, 1], [900, 100, 40, 60]))
    new = pl.DataFrame({"x0": np.repeat([0, 1], [800, 200])})
    assert estimate(new, labelled)["share"].item() == pytest.approx(0.2)


def test_each_group_gets_its_own_share(frame):
    sizes = {"all": 4000, "few": 40, "many": 1000, "none": 0, None: 200}
    new = pl.concat(
        blobs(4000 - size, size, gap=2, seed=size + 1).select("x0", day=pl.lit(day, pl.String))
        for day, size in sizes.items()
    )
    found = estimate(frame(new), by="day")
    truth = np.array(list(sizes.values())) / 4000
    assert found["day"].to_list() == list(sizes)
    assert (
        (found["share_low"].to_numpy() <= truth) & (found["share_high"].to_numpy() >= truth)
    ).all()
    assert (found["share_high"] - found["share_low"])[1] < 0.03
    assert found.row(1)[1:] == estimate(new.filter(day="few")).row(0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*too little to tell")
@pytest.mark.parametrize("positives", [20, 200])
def test_9_the_interval_covers_the_true_share(positives):
    rng, truths, held = np.random.default_rng(0), np.array([0.02, 0.1, 0.5]), []
    for seed in range(100):
        rates = truths.repeat(1000)
        new = pl.DataFrame({"x0": rng.normal(1.5 * (rng.random(3000) < rates)), "rate": rates})
        found = estimate(new, blobs(9 * positives, positives, gap=1.5, seed=seed), by="rate")
        held += list(found.select(pl.col("rate").is_between("share_low", "share_high"))["rate"])
    assert np.mean(held) >= 0.92


def test_a_class_that_has_changed_warns_and_names_the_group():
    same = blobs(9800, 200, gap=2, seed=1).with_columns(site=pl.lit("same"))
    moved = same.with_columns(pl.col("x0") + 0.3 * (1 - pl.col("y")), site=pl.lit("moved"))
    with pytest.warns(imb.SamplingBiasWarning, match="where 'site' is 'moved' are no mix"):
        estimate(pl.concat([same, moved]), by="site")


@pytest.mark.parametrize("change", [pl.col("x0") - 1, pl.col("x0") * 100, pl.lit(0.0)])
def test_scores_of_another_model_are_refused(change):
    with refused("score_shift"):
        estimate(LABELLED.with_columns(x0=change))


@pytest.mark.parametrize("labelled", [blobs(7600, 400, gap=0.2), blobs(500, 5, gap=5)])
def test_scores_that_tell_little_warn(labelled):
    with warned("weak_scores"):
        estimate(labelled, labelled)


@pytest.mark.parametrize("score", [-pl.col("x0"), pl.lit(0.3)])
def test_a_score_that_does_not_rise_with_the_class_gives_no_share(score):
    labelled = LABELLED.with_columns(x0=score)
    with warned("weak_scores"):
        assert estimate(labelled, labelled, positive=1).row(0) == (None, 0, 1)


def test_rows_without_a_score_are_left_out(frame):
    new = pl.DataFrame({"x0": [None, np.nan, 0.0, np.inf], "day": [1, 2, 2, 2]})
    with warned("null_predictions"):
        found = estimate(frame(new), by="day")
    assert found.rows() == [(1, None, None, None), (2, *estimate(new.tail(2)).row(0))]
    assert estimate(frame(new.clear())).rows() == [(None, None, None)]
    assert estimate(frame(new.clear()), by="day").is_empty()


def test_groups_in_which_a_class_scores_differently_are_refused():
    shop = pl.int_range(pl.len()) % 2
    fair, new = LABELLED.with_columns(shop=shop), blobs(3800, 200, gap=2, seed=1)
    estimate(new.with_columns(shop=shop), fair, by="shop")
    lifted = [each.with_columns(pl.col("x0") + shop / 4, shop=shop) for each in (new, fair)]
    with refused("score_shift") as messages:
        estimate(*lifted, by="shop")
    assert "'shop'" in messages[0]


@pytest.mark.parametrize(
    ("share", "drifts"),
    [(0.02, (0.05, 0)), (0.1, (-0.05, 0)), (0.1, (0.05, 0.05)), (0.7, (0, 0.1))],
)
def test_the_interval_allows_for_a_drift_that_the_rows_cannot_rule_out(share, drifts):
    rng, held = np.random.default_rng(0), []
    for seed in range(10):
        is_positive = rng.random(20_000) < share
        new = pl.DataFrame({"x0": rng.normal(np.where(is_positive, 1.2 + drifts[1], drifts[0]))})
        labelled = blobs(19_000, 1000, gap=1.2, seed=seed)
        with imb.allow("score_shift"), warnings.catch_warnings(action="ignore"):
            _, low, high = estimate(new, labelled, group=False).row(0)
        held.append(low <= share <= high)
        assert high - low < 0.12 + share / 2
    assert sum(held) >= 8
