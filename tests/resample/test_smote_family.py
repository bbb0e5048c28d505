import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from tests.tables import blobs, collect, sizes, warned

FAMILY = ["smote", "borderline_smote", "svm_smote"]


def made_by(table, strategy, **options):
    options = {"provenance": True, "seed": 0, "scale": False, **options}
    return table.imbalance.resample("y", strategy, **options).slice(table.height)


def by_distance(values):
    distances = cdist(values, values)
    np.fill_diagonal(distances, np.inf)
    return distances.argsort(axis=1)


def foreign_counts(table, m=10):
    y = table["y"].to_numpy()
    return (y[by_distance(table.drop("y").to_numpy())[:, :m]] != y[:, None]).sum(axis=1)


@pytest.mark.parametrize("scale", [True, False])
def test_smote_blends_exactly_the_nearest_of_the_class(scale):
    table = blobs(100, 60, columns=20).with_columns(pl.col("x0") + 1.7e9, pl.col("x1") * 5)
    rows = np.flatnonzero(table["y"])
    values = table[rows].drop("y").to_numpy() - np.eye(20)[0] * 1.7e9
    nearest = rows[by_distance(values / values.std(axis=0) if scale else values)[:, :5]]
    made = made_by(table, "smote", counts={1: 9000}, scale=scale)
    pairs = {(row, other) for row, line in zip(rows, nearest, strict=True) for other in line}
    assert set(made.select("imb_source", "imb_neighbor").rows()) == pairs
    assert np.histogram(made["imb_step"], 4, (0, 1))[0] == pytest.approx(made.height / 4, rel=0.1)


def test_borderline_grows_from_danger_and_ignores_noise():
    table = blobs(600, 60)
    foreign, minority = foreign_counts(table), table["y"].to_numpy() == 1
    assert (minority & (foreign == 10)).any()
    made = made_by(table, "borderline_smote")
    assert set(made["imb_source"]) == set(
        np.flatnonzero(minority & (foreign >= 5) & (foreign < 10))
    )
    assert (table["y"][made["imb_neighbor"]] == 1).all()


def test_borderline_2_goes_less_than_halfway_to_the_nearest_foreign_row():
    table = blobs(600, 60)
    made = made_by(table, "borderline_smote", kind=2)
    outward = made.filter(table["y"][made["imb_neighbor"]] == 0)
    order, y = by_distance(table.drop("y").to_numpy()), table["y"].to_numpy()
    assert outward.height > 30
    assert outward["imb_step"].max() < 0.5
    assert (made["y"] == 1).all()
    for source, neighbor in outward.select("imb_source", "imb_neighbor").rows():
        assert neighbor == next(row for row in order[source] if y[row] == 0)


def test_svm_smote_goes_inward_from_danger_and_outward_from_safety():
    table = blobs(900, 90, gap=1.5)
    X, y, foreign = table.drop("y").to_numpy(), table["y"].to_numpy(), foreign_counts(table)
    support = SVC(gamma=1 / X.var(axis=0).sum()).fit(X, y).support_
    made = made_by(table, "svm_smote")
    assert set(made["imb_source"]) == {row for row in support if y[row] and foreign[row] < 10}
    safe = foreign[made["imb_source"]] < 5
    assert 0 < safe.mean() < 1
    assert made["imb_step"].filter(safe).is_between(-0.5, 0).all()
    assert made["imb_step"].filter(~safe).is_between(0, 1).all()


@pytest.mark.parametrize("minority", [200, 1200])
def test_svm_smote_near_the_boundary_finds_the_seeds_of_the_full_fit(minority):
    table = blobs(4000, minority, columns=8, gap=0.7)
    near, full = (
        set(made_by(table, "svm_smote", full_fit=full)["imb_source"]) for full in (False, True)
    )
    assert len(near & full) > 0.85 * len(full)


def test_classes_far_apart_still_reach_their_size(frame):
    table = frame(blobs(2400, 200, gap=50))
    with warned("smote_fallback"):
        assert sizes(table.imbalance.resample("y", "borderline_smote")) == [2400, 2400]
    assert sizes(table.imbalance.resample("y", "svm_smote")) == [2400, 2400]


@pytest.mark.filterwarnings("ignore:No row of")
@pytest.mark.parametrize("strategy", FAMILY)
class TestSmallClasses:
    def test_fewer_neighbors_are_used(self, frame, strategy):
        table = blobs(40, 4).with_columns(pl.col("y").replace_strict({0: "ok", 1: "fraud"}))
        with pytest.warns(UserWarning, match="Class 'fraud' has 4 rows.* 3 neighbors were used"):
            assert sizes(frame(table).imbalance.resample("y", strategy)) == [40, 40]

    @pytest.mark.filterwarnings("ignore:The 1 row of class 1 grew")
    def test_a_single_row_is_copied(self, frame, strategy):
        with pytest.warns(UserWarning, match="new rows are copies|No row of|grew"):
            result = collect(frame(blobs(40, 1)).imbalance.resample("y", strategy))
        assert result.filter(y=1).n_unique() == 1
        assert sizes(result) == [40, 40]

    def test_identical_rows_are_copied(self, frame, strategy):
        table = blobs(60, 20).with_columns(pl.col("x0", "x1") * (1 - pl.col("y")))
        with pytest.warns(UserWarning, match="new rows are copies"):
            assert sizes(frame(table).imbalance.resample("y", strategy)) == [60, 60]
