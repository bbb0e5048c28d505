"""Hash buckets show a change in levels that are not named, and no saved hash is one of Polars."""

import json

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.columns.privacy import buckets_of
from tests.audit.nights import gate, told


def sales(seed, rows=2000, prefix="town", tilt=0.0):
    """Return rows from 200 towns, of which the first half is ``tilt`` more common."""
    rng = np.random.default_rng(seed)
    chances = np.repeat([1 + tilt, 1 - tilt], 100) / 200
    towns = pl.Series(rng.choice(200, rows, p=chances))
    return pl.select(town=pl.format(prefix + " {}", towns), y=rng.random(rows) < 0.1, night=seed)


def saved(profile):
    assert "town 1" not in profile.to_json()
    return imb.Profile.from_json(profile.to_json())


@pytest.mark.parametrize("nightly", [False, True])
def test_the_gate_sees_other_levels_in_a_saved_history_and_accepts_them(nightly):
    def profile(rows):
        return rows.imbalance.profile("y", time="night")

    baseline = saved(profile(pl.concat(map(sales, range(1 if nightly else 20)))))
    for night in range(1, 20) if nightly else ():
        baseline = saved(baseline + profile(sales(night)))
    assert [told(gate(sales(seed).with_columns(night=20), baseline)) for seed in range(20, 25)] == [
        []
    ] * 5
    changed = sales(20, prefix="TOWN")
    assert told(gate(changed, baseline)) == [("error", "covariate_shift", "town")]
    assert told(gate(sales(21, prefix="TOWN"), saved(baseline + profile(changed)))) == []


@pytest.mark.parametrize("decimals", [0, 6])
def test_a_table_does_not_differ_from_its_saved_profile_where_heavy_values_were_rounded(decimals):
    rng = np.random.default_rng(0)
    sites = pl.DataFrame(
        {
            "site": [f"site {n}" for n in range(60)],
            "east": rng.uniform(1e3, 1e6, 60).round(decimals),
        }
    )
    table = sites[np.append(np.arange(5500) % 60, [7] * 450)]
    profile = imb.Profile.from_json(table.imbalance.profile().to_json())
    assert f"{sites['east'][7]:.{decimals}f}" not in profile.to_json()
    assert not table.imbalance.audit(reference=profile).findings
    assert table.with_columns(pl.col("east") * 2).imbalance.audit(reference=profile).findings


def test_weights_to_a_saved_profile_match_its_buckets():
    census, survey = (sales(n, 20_000, tilt=0.8 * n).select("town") for n in (0, 1))
    profile = saved(census.imbalance.profile())
    with pytest.warns(imb.ImbalanceWarning, match="hash buckets.*kinds="):
        weighted = survey.imbalance.with_weights(reference=profile)
    wanted = np.bincount(buckets_of(census["town"].to_list())) / census.height
    buckets = buckets_of(survey["town"].to_list())
    before, after = (
        np.abs(np.bincount(buckets, weights) / survey.height - wanted).sum() / 2
        for weights in (None, weighted["sample_weight"].to_numpy())
    )
    assert after < 0.01 < 0.1 < before
    with pytest.warns(imb.ImbalanceWarning, match="hash buckets"):
        assert survey.imbalance.differences(profile)["distance"].item() == pytest.approx(before)


def test_buckets_and_marks_are_the_same_in_every_release():
    assert buckets_of(["Łódź", "Nice", 7, 7.0, "7"]).tolist() == [24, 19, 22, 22, 22]
    rows = pl.select(x=pl.int_range(40) / 4, town=pl.lit("Nice"), night=1)
    marks = json.loads(rows.imbalance.profile(time="night").to_json())["history"]["marks"]
    assert marks == [[1095430225]]


def test_a_period_of_version_2_is_known_again_though_its_mark_is_not():
    def profile(seed):
        return sales(seed).with_columns(night=0).imbalance.profile("y", time="night")

    content = json.loads(profile(0).to_json()) | {"format_version": 2}
    content["history"]["marks"] = [[12345]]
    old = imb.Profile.from_json(json.dumps(content))
    with pytest.raises(imb.ImbalanceError, match="twice"):
        old + profile(0)
    assert (old + profile(1)).rows == 4000
