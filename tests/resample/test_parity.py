"""Against imbalanced-learn, on tie-free numbers without scaling."""

import numpy as np
import polars as pl
import pytest
from imblearn import over_sampling as over
from imblearn import under_sampling as under
from imblearn.combine import SMOTEENN
from sklearn.neighbors import NearestNeighbors

import imbalance_plugin as imb
from tests.tables import blobs, collect, sizes

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")

TABLES = {
    "two classes": blobs(1500, 90, columns=5, gap=0.6),
    "minority first": blobs(200, 700, columns=3, seed=1),
    "three classes": blobs(300, 60, 900, columns=4, gap=1.5, seed=2),
    "overlapping four": blobs(200, 150, 40, 120, columns=2, gap=0.5, seed=3),
}
EXACT = [
    ("tomek", {}, under.TomekLinks()),
    ("enn", {}, under.EditedNearestNeighbours()),
    (
        "enn",
        {"k_neighbors": 4, "rule": "majority"},
        under.EditedNearestNeighbours(n_neighbors=4, kind_sel="mode"),
    ),
    ("repeated_enn", {}, under.RepeatedEditedNearestNeighbours()),
    ("all_knn", {}, under.AllKNN()),
    ("neighborhood_cleaning", {}, under.NeighbourhoodCleaningRule()),
    ("near_miss", {}, under.NearMiss()),
    ("near_miss", {"version": 2}, under.NearMiss(version=2)),
]


def arrays(table):
    return table.drop("y").to_numpy(), table["y"].to_numpy()


def ours(table, name, **options):
    return table.imbalance.resample("y", name, scale=False, provenance=True, seed=0, **options)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(("name", "options", "peer"), EXACT, ids=[case[0] for case in EXACT])
def test_the_same_rows_stay(table, name, options, peer):
    peer.fit_resample(*arrays(table))
    assert len(peer.sample_indices_) < table.height
    assert ours(table, name, **options)["imb_source"].to_list() == sorted(peer.sample_indices_)


def test_near_miss_3_agrees_while_its_shortlist_is_long_enough():
    table, peer = TABLES["two classes"], under.NearMiss(version=3)
    peer.fit_resample(*arrays(table))
    assert ours(table, "near_miss", version=3)["imb_source"].to_list() == sorted(
        peer.sample_indices_
    )


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(
    ("name", "cleaner"),
    [("smote_tomek", under.TomekLinks), ("smote_enn", under.EditedNearestNeighbours)],
)
def test_a_chain_cleans_every_class_and_sees_the_new_rows(table, name, cleaner):
    grown, peer = ours(table, "smote", balance=0.7), cleaner(sampling_strategy="all")
    peer.fit_resample(*arrays(grown[table.columns]))
    assert ours(table, name, balance=0.7).equals(grown[np.sort(peer.sample_indices_)])


def test_adasyn_has_the_weights_of_the_paper():
    table = TABLES["two classes"]
    X, y = arrays(table)
    hardness = (y[NearestNeighbors().fit(X).kneighbors(return_distance=False)] == 0).sum(1) * y
    made = ours(table, "adasyn").slice(table.height)
    times = np.bincount(made["imb_source"], minlength=table.height)
    assert np.abs(times - made.height * hardness / hardness.sum()).max() < 1


class TestBridge:
    TABLE = (
        blobs(200, 40, 25)
        .with_row_index("row_id")
        .with_columns(
            flag=pl.col("x0") > 1, word=pl.format("w{}", "row_id"), y=pl.format("class {}", "y")
        )
    )

    def peer(self, sampler):
        numeric = self.TABLE.select("x0", "x1", pl.col("flag").cast(float))
        return sampler.fit_resample(numeric.to_numpy(), self.TABLE["y"].to_numpy().astype(str))

    @pytest.mark.parametrize(
        "sampler",
        [
            over.SMOTE(random_state=0, sampling_strategy={"class 1": 77}),
            over.RandomOverSampler(random_state=0),
            under.TomekLinks(),
            under.ClusterCentroids(random_state=0),
            SMOTEENN(random_state=0),
        ],
        ids=lambda sampler: type(sampler).__name__,
    )
    def test_gives_the_samplers_rows_in_our_schema(self, frame, sampler):
        X, y = self.peer(sampler)
        result = collect(frame(self.TABLE).imbalance.resample("y", "imblearn", sampler=sampler))
        assert result.schema == self.TABLE.schema
        assert result.sort("x0")["y"].to_list() == y[X[:, 0].argsort()].tolist()
        assert result.sort("x0")[["x0", "x1"]].to_numpy() == pytest.approx(X[X[:, 0].argsort(), :2])

    def test_a_new_row_carries_the_columns_of_the_nearest_of_its_class(self):
        result = ours(self.TABLE, "imblearn", sampler=over.SMOTE(), features=["x0", "x1"])
        made, rows = (
            result.filter(imb_origin="synthetic", y="class 2"),
            self.TABLE.filter(y="class 2"),
        )
        nearest = NearestNeighbors(n_neighbors=1).fit(rows[["x0", "x1"]].to_numpy())
        expected = rows["word"][nearest.kneighbors(made[["x0", "x1"]].to_numpy())[1].ravel()]
        assert made["word"].equals(expected)

    def test_equal_rows_are_all_kept(self):
        table = pl.concat([blobs(30, 10)] * 2).with_row_index("row_id")
        result = table.imbalance.resample("y", "imblearn", sampler=over.SMOTE())
        assert result.head(80).equals(table)
        assert sizes(result) == [60, 60]

    def test_our_seed_fixes_an_unseeded_sampler_without_changing_it(self):
        sampler = over.SMOTE()
        first, second = (ours(self.TABLE, "imblearn", sampler=sampler) for _ in range(2))
        assert first.equals(second)
        assert sampler.random_state is None

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({}, "missing.*sampler"),
            ({"sampler": over.SMOTE}, "fit_resample"),
            ({"sampler": over.SMOTE(), "balance": 0.5}, "decides the class sizes"),
            ({"sampler": over.SMOTE(), "features": "word"}, "only numeric"),
        ],
    )
    def test_mistakes(self, options, message):
        with pytest.raises(imb.ImbalanceError, match=message):
            self.TABLE.imbalance.resample("y", "imblearn", **options)
