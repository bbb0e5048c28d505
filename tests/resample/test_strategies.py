"""What each strategy is for, by a worked example or a property."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import gaussian_kde

import imbalance_plugin as imb
from tests.tables import blobs, collect, overruled, sizes, warned


def run(table, name, **options):
    return table.imbalance.resample(
        "y", name, **{"scale": False, "provenance": True, "seed": 0, **options}
    )


def new_rows(table, name, **options):
    return run(table, name, **options).filter(pl.col("imb_origin") != "original")


def line(majority, minority):
    x = np.concatenate([majority, minority]).astype(float)
    return pl.DataFrame({"x": x, "y": [0] * len(majority) + [1] * len(minority)})


def test_two_identical_rows_with_opposite_labels_are_a_link(frame):
    assert collect(run(frame(line([0, 5, 9], [5, 20])), "tomek"))["x"].to_list() == [0, 9, 5, 20]


@pytest.mark.parametrize("name", ["tomek", "enn", "condensed_nn", "one_sided_selection"])
def test_cleaners_spare_all_the_classes_that_tie_for_smallest(name):
    after = sizes(run(blobs(300, 60, 60, gap=0.7), name))
    assert after[0] < 300
    assert after[1:] == [60, 60]


def test_a_vanished_class_is_named(frame):
    with overruled("class_lost") as messages:
        assert len(sizes(run(frame(blobs(500, 12, 10, gap=0.1)), "enn"))) == 2
    assert "class 1" in messages["class_lost"]


def test_a_cleaner_takes_no_sizes():
    with pytest.raises(imb.ImbalanceError, match="neither balance= nor counts="):
        run(blobs(9, 3).lazy(), "enn", balance=0.5)


def test_enn_on_ties_follows_row_order():
    rng = np.random.default_rng(0)
    X, y = rng.integers(9, size=(900, 2)), (rng.random(900) < 0.1).astype(int)
    distances = cdist(X, X) + np.diag(np.full(900, np.inf))
    agrees = (y[distances.argsort(axis=1, kind="stable")[:, :3]] == y[:, None]).all(axis=1)
    kept = run(pl.DataFrame(X).with_columns(y=y), "enn")["imb_source"]
    assert kept.to_list() == np.flatnonzero(agrees | (y == 1)).tolist()


def test_the_condensed_rows_classify_every_row():
    table = blobs(1500, 100, gap=1.5)
    kept = run(table, "condensed_nn")
    nearest = cdist(table[["x0", "x1"]].to_numpy(), kept[["x0", "x1"]].to_numpy()).argmin(axis=1)
    assert kept["y"][nearest].equals(table["y"])
    assert kept.height < 500


def test_one_sided_selection_drops_the_interior_and_the_links():
    table = line([*np.linspace(0, 1, 200), 99.9, 90], [100, *range(103, 163)])
    assert run(table, "one_sided_selection").filter(y=0)["x"].sort().to_list()[1:] == [90]


@pytest.mark.filterwarnings("ignore:No row of")
@pytest.mark.parametrize("name", ["adasyn", "kmeans_smote"])
@pytest.mark.parametrize("before", [(100, 95), (300, 30)])
def test_weighted_growth_is_exact(frame, name, before):
    assert sizes(run(frame(blobs(*before)), name)) == [before[0]] * 2


def test_adasyn_falls_back_where_no_row_is_hard():
    with warned("smote_fallback"):
        assert sizes(run(blobs(200, 20, gap=50), "adasyn")) == [200, 200]


def test_kmeans_smote_skips_noise_and_favors_the_sparse_cluster():
    unit = np.linspace(0, 1, 20)
    table = line(np.linspace(0, 1, 342), [0.4, 0.6, *(100 + unit), *(200 + 2 * unit)])
    made = new_rows(table, "kmeans_smote", n_clusters=3)["x"]
    assert Counter(made // 100) == {1: 100, 2: 200}


def test_prowsyn_weighs_each_level_down_and_stays_inside_it():
    table = line(-np.arange(1, 8), [1, 2, 11, 12, 21, 22])
    with warned("steep_growth", "copied_rows"):  # No whole number lies between 1 and 2.
        made = new_rows(table, "prowsyn", k_neighbors=2, counts={1: 10_006})["x"]
    weights = np.exp(-np.arange(3))
    assert np.bincount((made // 10).cast(int)) == pytest.approx(
        1e4 * weights / weights.sum(), abs=2
    )
    assert (made % 10).is_between(1, 2).all()


def test_rose_adds_noise_of_silvermans_bandwidth():
    table = blobs(900, 60).with_columns(pl.col("x1") * 50)
    made = new_rows(table, "rose", shrinkage=0.3, counts={1: 20_000})[["x0", "x1", "imb_source"]]
    noise = (made[:, :2] - table[made["imb_source"], :2]).to_numpy()
    own = table.filter(y=1)[:, :2].to_numpy()
    bandwidth = gaussian_kde(own.T, "silverman").factor * own.std(axis=0)
    assert noise.std(axis=0) == pytest.approx(0.3 * bandwidth, rel=0.02)


def test_mgs_has_the_mean_and_covariance_of_the_neighborhood():
    table = blobs(50, 60).with_columns(
        x0=pl.col("x0") * (9 - 8 * pl.col("y")),
        x1=pl.col("x0") + pl.col("x1") * (30 - 29 * pl.col("y")),
    )
    own = table.filter(y=1)[["x0", "x1"]].to_numpy()
    made = new_rows(table, "mgs", k_neighbors=59, counts={1: 40_000})[["x0", "x1"]].to_numpy()
    assert made.mean(axis=0) == pytest.approx(own.mean(axis=0), abs=0.03)
    assert np.cov(made.T) == pytest.approx(np.cov(own.T, bias=True), rel=0.05)


def test_the_vote_is_the_commonest_level_among_the_neighbors():
    table = blobs(400, 60).with_columns(c=np.random.default_rng(0).choice(list("ab"), 460))
    made = new_rows(table, "smote", categorical="vote", counts={1: 6000})
    for _, rows in made.group_by("imb_source"):
        voters = table["c"][rows["imb_neighbor"].unique()]
        assert set(rows["c"]) == set(voters.mode())


def test_centroids_are_the_means_of_their_clusters():
    groups = [[0, 1, 5], [100, 104], [200, 201, 202, 205]]
    table = line([x for group in groups for x in group], [50, 51, 52]).with_row_index("row_id")
    with warned():
        assert sorted(new_rows(table, "cluster_centroids")[["x", "row_id"]].rows()) == [
            (2, 1),
            (102, 3),
            (202, 7),
        ]
        kept = run(table, "cluster_centroids", center="nearest").filter(y=0)
    assert kept["x"].to_list() == [1, 100, 202]


def test_instance_hardness_drops_the_rows_among_the_other_class():
    table = line([*np.linspace(0, 1, 80), *np.linspace(5.05, 5.95, 10)], np.linspace(5, 6, 60))
    assert run(table, "instance_hardness", folds=2).filter(y=0)["x"].max() <= 1


def test_a_chain_gives_each_warning_once_and_adds_no_columns(frame):
    table = blobs(90, 30, 4).with_columns(pl.col("y").replace(2, None))
    with pytest.warns(imb.ImbalanceWarning, match="is null") as caught:
        result = collect(frame(table).imbalance.resample("y", "smote_tomek"))
    assert len(caught) == 1
    assert result.schema == table.schema


class TestBatches:
    TABLE = blobs(100, 7, 20).with_row_index("row").with_columns(kind=pl.lit("k", pl.Categorical))

    def test_one_pass_over_the_largest_class(self, frame):
        reader = frame(self.TABLE).imbalance.batches("y", 10, seed=0)
        batches = [pl.DataFrame(batch) for batch in reader]
        assert [sorted(sizes(batch)) for batch in batches] == [[3, 3, 4]] * 30
        rows = pl.concat(batches)
        assert rows.equals(self.TABLE[rows["row"]])
        times = {y: set(part["row"].unique_counts()) for (y,), part in rows.group_by("y")}
        assert times == {0: {1}, 1: {14, 15}, 2: {5}}

    def test_a_seed_fixes_them_and_their_rows_are_shuffled(self):
        first, again, other = (
            self.TABLE.imbalance.batches("y", 30, n_batches=4000, seed=seed).read_all()
            for seed in (0, 0, 1)
        )
        assert first.num_rows == 120_000
        assert first == again != other
        assert len(set(first["y"].to_numpy()[::30])) == 3

    def test_null_labels_are_left_out(self):
        table = self.TABLE.with_columns(pl.col("y").replace(2, None))
        with warned("null_labels"):
            assert table.imbalance.batches("y", 8).read_all()["y"].null_count == 0

    def test_a_batch_must_hold_every_class(self):
        with pytest.raises(imb.ImbalanceError, match="3 classes"):
            self.TABLE.imbalance.batches("y", 2)
