"""A split with no options keeps ties and copies whole, and leaves other tables alone."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import imbalance_plugin as imb
from benchmarks import related_tables as simulated
from imbalance_plugin.related.search import find_group_column
from imbalance_plugin.sklearn import ResampledClassifier, Splitter
from imbalance_plugin.table.table import FrameTable
from tests.related.tables import customers, days, independent, loaded_twice, on_both_sides, texts
from tests.tables import InPieces, collect, overruled, refused, warned

FEATURES = ["x0", "x1", "x2"]
DAY = pl.col("day")


def split(rows, **options):
    return [collect(part) for part in rows.imbalance.split("y", seed=0, **options)]


def panel():
    person = pl.col("customer_id") * 7919 % 100_003
    rows = customers(400, 5).with_columns(n=person, born=1940 + person.hash() % 60)
    return rows.drop("customer_id")


def sorted_panel():
    rows = customers(150, 24).rename({"customer_id": "n"})
    return rows.with_columns(smokes=pl.col("n") > 1120)


RELATED = {
    "customers": (customers, ["customer_id"]),
    "days": (days, ["day"]),
    "days as text": (lambda: days().with_columns(DAY.cast(pl.String)), ["day"]),
    "days as numbers": (
        lambda: days().with_columns(date=DAY.dt.strftime("%Y%m%d").cast(int)).drop("day"),
        ["date"],
    ),
    "a bare number": (panel, ["n"]),
    "a panel that is sorted by its attribute": (sorted_panel, ["n"]),
    "loaded twice": (loaded_twice, FEATURES),
    "texts": (lambda: pl.concat([texts()] * 3), ["text"]),
}


@pytest.mark.parametrize("kind", RELATED)
def test_related_rows_stay_on_one_side(frame, kind):
    make, columns = RELATED[kind]
    rows = make()
    with warned("related_rows") as said:
        parts = split(frame(rows))
    assert on_both_sides(parts, columns) == 0
    assert sum(part.height for part in parts) == rows.height
    assert parts[1].height == pytest.approx(0.2 * rows.height, rel=0.05)
    assert "group=False" in said["related_rows"]
    assert ("time=" in said["related_rows"]) == kind.startswith("days")
    assert on_both_sides(split(rows, group=False), columns) > 0.1 * rows.height


def test_hours_count_as_their_day():
    hour = pl.duration(minutes=pl.int_range(pl.len()) % 1440)
    rows = days().with_columns(at=DAY.cast(pl.Datetime) + hour).drop("day")
    with warned("related_rows"):
        parts = split(rows)
    assert on_both_sides([each.select(pl.col("at").dt.date()) for each in parts], "at") == 0


def test_noise_scores_as_noise():
    def auc(parts):
        train, test = parts
        model = KNeighborsClassifier().fit(train[FEATURES], train["y"])
        return roc_auc_score(test["y"], model.predict_proba(test[FEATURES])[:, 1])

    rows = customers(2000, 6)
    with warned("related_rows"):
        assert auc(split(rows)) == pytest.approx(0.5, abs=0.1)
    assert auc(split(rows, group=False)) > 0.85


def near_misses(seed):
    rng = np.random.default_rng(seed)
    rows = independent(3000, seed)
    country = rng.integers(25, size=3000)
    amount = rng.integers(300, size=3000)
    return [
        rows.with_columns(
            user_id=rng.integers(400, size=3000),
            store_id=rng.integers(40, size=3000),
            day=pl.Series(rng.integers(200, size=3000)).cast(pl.Date),
        ),
        rows.with_columns(country=pl.Series(country).cast(str), y=rng.random(3000) < country / 50),
        rows.with_columns(amount=amount, band=amount // 50, y=rng.random(3000) < amount / 400),
        rows.with_columns(pl.col(FEATURES).round()),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_idle_ids_categories_amounts_and_chance_copies_change_nothing(seed):
    for rows in near_misses(seed):
        assert split(rows)[1].equals(split(rows, group=False)[1])


def test_the_tie_does_not_depend_on_order_or_pieces():
    rows = customers().with_columns(day=(pl.int_range(pl.len()) % 90).cast(pl.Date))
    tables = [
        FrameTable(rows),
        FrameTable(rows.sort("y").lazy()),
        InPieces(rows.sort("customer_id").iter_slices(333)),
    ]
    found = [find_group_column(table, "y") for table in tables]
    assert {(tie.column, tie.count, round(tie.correlation, 9)) for tie in found} == {
        ("customer_id", 300, 1)
    }


@pytest.mark.parametrize("labels_follow", ["customer_id", "row"])
def test_a_preview_of_small_groups_finds_what_whole_rows_show(labels_follow):
    rows = pl.select(row=pl.int_range(60_000)).with_columns(customer_id=pl.col("row") // 2)
    rows = rows.select("customer_id", x=pl.col("row").sin(), y=pl.col(labels_follow).hash() % 5 < 1)
    whole, previewed = (find_group_column(FrameTable(each), "y") for each in (rows, rows.lazy()))
    if labels_follow == "row":
        assert (whole, previewed) == (None, None)
    else:
        assert previewed.column == "customer_id"
        assert (previewed.count, previewed.evidence) == (whole.count, whole.evidence)


def test_rows_without_an_id_stand_alone():
    guest = pl.int_range(pl.len()) % 3 == 0
    rows = customers().with_columns(pl.when(~guest).then("customer_id"))
    with warned("related_rows"):
        parts = split(rows)
    assert on_both_sides(parts, "customer_id") == 0
    assert parts[1]["customer_id"].null_count() == pytest.approx(160, abs=50)


def test_folds_and_marks_keep_the_tie():
    rows = customers()
    with warned("related_rows"):
        folds = list(rows.imbalance.folds("y", seed=0))
        marked = rows.imbalance.with_fold("y", seed=0).imbalance.with_split(
            "y", sizes={"train": 0.8, "test": 0.2}, seed=0
        )
    assert [on_both_sides(parts, "customer_id") for parts in folds] == [0] * 5
    parts = marked.group_by("customer_id").agg(pl.n_unique("fold", "split"))
    assert parts.select(pl.max("fold", "split")).row(0) == (1, 1)


def test_a_cut_by_time_and_a_sample_do_not_look():
    rows = customers().with_row_index("id")
    assert on_both_sides(split(rows, time="id"), "customer_id") > 400
    assert rows.imbalance.sample("y", n=100, seed=0).height == 100


def test_entities_that_cross_are_refused():
    rng = np.random.default_rng(0)
    user, item = rng.integers(300, size=(2, 6000))
    risk = rng.normal(size=300)[user] + rng.normal(size=300)[item]
    rows = pl.DataFrame({"user_id": user, "item_id": item, "x": rng.random(6000), "y": risk > 1})
    with refused("related_rows") as message:
        split(rows)
    assert "group=False" in message[0]
    assert on_both_sides(split(rows, group="item_id"), "item_id") == 0
    with warned("related_rows") as said:
        split(rows, group=["user_id", "item_id"])
    assert "combination" in said["related_rows"]


def test_an_entity_inside_another_is_no_crossing():
    rows = customers().with_columns(card_id=pl.col("customer_id") * 2 + pl.int_range(pl.len()) % 2)
    with warned("related_rows"):
        assert on_both_sides(split(rows), "customer_id") == 0
    with warned("related_rows") as said:
        assert on_both_sides(split(rows, group=["customer_id", "card_id"]), "card_id") == 0
    assert "group='customer_id' alone" in said["related_rows"]


def test_a_count_that_whole_groups_cannot_meet_is_refused():
    with warned("related_rows"):
        assert split(customers(), test_size=400)[1].height == 400
    with warned("related_rows"), refused("related_rows"):
        split(customers(), test_size=403)
    with overruled("related_rows", also=["size_moved"]):
        split(customers(), test_size=403)


def test_the_splitter_looks_in_x():
    rows = loaded_twice()
    X, y, model = rows[FEATURES].to_numpy(), rows["y"].to_numpy(), KNeighborsClassifier(1)
    with warned("related_rows"):
        honest = cross_val_score(model, X, y, cv=Splitter(random_state=0), scoring="roc_auc")
    leaky = cross_val_score(
        model, X, y, cv=Splitter(random_state=0, group=False), scoring="roc_auc"
    )
    assert honest.mean() < 0.56 < 0.85 < leaky.mean()


def test_calibration_holds_out_whole_groups():
    # The rows of a customer are alike, but too loosely to be found without their groups.
    rows, new = (
        simulated.frame(features, y, customer_id=group)
        for group, features, y in (
            simulated.alike(np.random.default_rng(s), 60, 40, 0.25) for s in (0, 1)
        )
    )

    def spread(**groups):
        model = ResampledClassifier(
            KNeighborsClassifier(), "random_over", calibrate=True, random_state=0
        )
        model.fit(rows[FEATURES], rows["y"], **groups)
        return model.predict_proba(new[FEATURES])[:, 1].std()

    assert 2 * spread(groups=rows["customer_id"]) < spread()


def test_calibration_says_when_a_class_is_one_group():
    rows = customers(20, 8, rate=0.05)
    model = ResampledClassifier(LogisticRegression(), "random_over", calibrate=True, random_state=0)
    with pytest.raises(imb.ImbalanceError, match="too few groups"):
        model.fit(rows[FEATURES], rows["y"], groups=rows["customer_id"])
