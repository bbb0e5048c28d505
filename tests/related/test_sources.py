"""Each source finds its kind of related rows under any name, and leaves other tables alone."""

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import imbalance_plugin as imb
from benchmarks import related_tables as simulated
from imbalance_plugin.related.agreement import agreement
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.search import find_related
from imbalance_plugin.related.sources.near_duplicates import _may_jump
from imbalance_plugin.table.table import FrameTable
from tests.audit.cases import found
from tests.related.tables import customers, independent, loaded_twice, on_both_sides, texts
from tests.tables import InPieces, collect, overruled, refused, warned

ROW = pl.int_range(pl.len())


def rng(seed=0):
    return np.random.default_rng(seed)


def split(rows, **options):
    return [collect(part) for part in rows.imbalance.split("y", seed=0, **options)]


def out_of_fold_auc(rows, **options):
    """The ROC AUC of a model that looks each row up among its neighbors, in ranks."""
    rows = rows.imbalance.with_fold("y", seed=0, **options)
    X = rows.select(pl.col("^x.*$").rank()).to_numpy()
    y, folds, scores = rows["y"].to_numpy(), rows["fold"].to_numpy(), np.empty(rows.height)
    for fold in range(5):
        model = KNeighborsClassifier(3).fit(X[folds != fold], y[folds != fold])
        scores[folds == fold] = model.predict_proba(X[folds == fold])[:, 1]
    return roc_auc_score(y, scores)


@pytest.mark.parametrize("kind", [name for name in simulated.RELATED if "5 units" not in name])
def test_noise_scores_as_noise_and_the_audit_agrees(kind):
    rows = simulated.RELATED[kind](rng())
    with pytest.warns(imb.ImbalanceWarning) as caught:  # Few groups also move a part's size.
        honest, (train, test) = out_of_fold_auc(rows), split(rows)
    assert caught[0].message.code == "related_rows"
    assert "group=False" in str(caught[0].message)
    leaky = out_of_fold_auc(rows, group=False)
    assert honest < 0.62
    assert leaky > honest + 0.05
    assert not found(train, "split_contamination", test=test)
    train, test = split(rows, group=False)
    assert found(train, "split_contamination", test=test)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", simulated.INDEPENDENT)
def test_independent_rows_are_left_alone(kind, seed):
    rows = simulated.INDEPENDENT[kind](rng(seed))
    assert split(rows)[1].equals(split(rows, group=False)[1])


@pytest.mark.parametrize("form", simulated.ID_FORMS)
@pytest.mark.parametrize(("groups", "each"), [(5, 60), (40, 25), (400, 3)])
def test_a_unit_of_any_dtype_stays_whole_and_is_no_feature(frame, form, groups, each):
    rows = simulated.units(rng(), groups, each, form)
    unit = rows.columns[-1]
    with pytest.warns(imb.ImbalanceWarning) as caught:
        parts = split(frame(rows))
    assert f"group={unit!r}" in str(caught[0].message)
    assert on_both_sides(parts, unit) == 0
    assert dict(rows.imbalance.features("y").select("column", "kind").rows())[unit] == "carried"


def test_from_five_to_nine_groups_take_two_signs():
    rows = simulated.units(rng(), 7, 100, "integers").sample(fraction=1, shuffle=True, seed=0)
    assert split(rows)[1].equals(split(rows, group=False)[1])


def test_a_machine_that_fixes_which_fault_occurs_stays_whole():
    machine, features, _ = simulated.alike(rng(), 60, 100)
    y = np.where(rng(1).random(6000) < 0.3, 1 + machine % 3, 0)
    with warned("related_rows"):
        assert on_both_sides(split(simulated.frame(features, y, m=machine)), "m") == 0


def test_a_column_that_names_the_class_is_no_group():
    genus, features, _ = simulated.alike(rng(), 12, 100)
    rows = simulated.frame(features, genus * 2 + rng(1).integers(2, size=1200), genus=genus)
    assert split(rows)[1]["y"].n_unique() == 24


def test_of_nested_groups_the_outer_is_kept_only_if_its_labels_still_agree():
    pupil, features, own_label = simulated.alike(rng(), 600, 5, shuffled=False)
    school = pupil // 20
    by_pupil = simulated.frame(features, own_label, a=pupil, b=school)
    by_school = by_pupil.with_columns(y=own_label & (rng(1).random(30) < 0.5)[school])
    for rows, whole, divided in ((by_pupil, "a", "b"), (by_school, "b", None)):
        with warned("related_rows"):
            parts = split(rows)
        assert on_both_sides(parts, whole) == 0
        assert divided is None or on_both_sides(parts, divided) > 0


def test_the_rows_of_a_default_id_stand_alone():
    guest = ROW % 3 == 0
    rows = customers().with_columns(customer_id=pl.when(guest).then(0).otherwise("customer_id"))
    with warned("related_rows"):
        train, test = split(rows)
    assert (test["customer_id"] == 0).sum() == pytest.approx(160, abs=50)
    assert set(train["customer_id"]) & set(test["customer_id"]) == {0}


@pytest.mark.parametrize(
    "kind", ["5,000 units of 4", "40 units of 150", "near duplicates, 30,000 rows", "episodes"]
)
def test_a_table_that_is_larger_than_the_sample_gives_one_result_however_it_is_read(resize, kind):
    resize(related_rows=2048)
    rows = simulated.RELATED[kind](rng())
    tables = FrameTable(rows), FrameTable(rows.lazy()), InPieces(rows.iter_slices(1700))
    results = [find_related(table, RowLabels.of(table, "y")) for table in tables]
    assert len({each.described() for each in results}) == 1
    keys = [rows.select(each.keys(table)) for each, table in zip(results, tables, strict=True)]
    assert keys[0].equals(keys[1])
    assert keys[0].equals(keys[2])


def test_the_correlation_is_that_of_the_analysis_of_variance():
    groups = np.arange(400).repeat(6)
    y = (rng().random(2400) < rng(1).beta(2, 6, 400)[groups]).astype(int)
    means = y.reshape(400, 6).mean(axis=1)
    between, within = 6 * means.var(ddof=1), y.reshape(400, 6).var(axis=1, ddof=1).mean()
    expected = (between - within) / (between + 5 * within)
    assert agreement(groups, y).correlation == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.98, 0.02], [0.7, 0.2, 0.07, 0.03]])
def test_independent_labels_seldom_pass(shares):
    draws = rng()
    groups = draws.zipf(1.6, 1000) % 200
    labels = (draws.choice(len(shares), 1000, p=shares) for _ in range(400))
    assert np.mean([agreement(groups, y).p_value < 0.02 for y in labels]) < 0.04


@pytest.mark.parametrize("rows", [customers(), loaded_twice()], ids=["customers", "duplicates"])
def test_stable_parts_refuse_related_rows(frame, rows):
    rows, stable = rows.with_row_index("id"), {"key": "id", "stable": True}
    with refused("related_rows") as message:
        split(frame(rows), **stable)
    assert "group=" in message[0]
    assert "group=False" in message[0]
    with overruled("related_rows"):
        assert split(rows, **stable)[1].equals(split(rows, group=False, **stable)[1])


@pytest.mark.parametrize("kind", ["duplicates", "customers"])
def test_with_a_key_new_rows_move_few_old_ones(kind):
    base = independent(4000)
    rows = pl.concat([base, base.head(200)]) if kind == "duplicates" else customers(800, 5)
    rows = rows.sample(fraction=1, shuffle=True, seed=0).with_row_index("id")
    with warned("related_rows"):
        _, before = split(rows.head(-40), key="id")
        train, after = split(rows, key="id")
        _, reversed_ = split(rows.reverse(), key="id")
    assert before["id"].is_in(train["id"].implode()).mean() < 0.04
    assert set(reversed_["id"]) == set(after["id"])
    assert after.height == pytest.approx(0.2 * rows.height, rel=0.02)
    assert after["y"].mean() == pytest.approx(rows["y"].mean(), abs=0.005)


def test_a_named_group_keeps_duplicates_together_too():
    rows = loaded_twice().with_columns(shop=ROW // 4)
    with warned("related_rows"):
        parts = split(rows, group="shop")
    assert on_both_sides(parts, "shop") == on_both_sides(parts, "x0") == 0


def test_a_named_group_wins_over_duplicates_that_link_too_many():
    rows = loaded_twice().with_columns(shop=rng().integers(30, size=2000))
    with warned("related_rows") as said:
        train, test = split(rows, group="shop")
    assert "too many" in said["related_rows"]
    assert on_both_sides((train, test), "shop") == 0
    assert not found(train, "split_contamination", test=test, group="shop")


def test_more_folds_than_groups_are_refused():
    with warned("related_rows"), refused("related_rows"):
        simulated.units(rng(), 6, 100).imbalance.folds("y", 10)


def test_our_split_passes_the_audit_with_a_few_repeated_ids_or_blank_rows():
    ids = independent(4000).with_columns(order_id=pl.when(ROW < 25).then(ROW + 25).otherwise(ROW))
    blank = pl.concat([independent(1000), independent(60).select("y")], how="diagonal")
    for rows in (ids, blank):
        train, test = split(rows)
        assert not found(train, "split_contamination", test=test)


def test_test_texts_that_differ_only_in_a_line_break_contaminate():
    again = texts().head(250).with_columns(pl.col("text") + "\n")
    assert found(texts(), "split_contamination", test=pl.concat([again, texts(250, seed=1)]))


def test_rows_in_episodes_are_advised_to_split_by_time():
    report = simulated.episodes(rng()).imbalance.audit("y")
    remedies = {each.code: each.remedy for each in report.findings}
    assert "time='at'" in remedies["sorted_by_label"]
    assert "time='at'" in remedies["related_rows"]


def test_ids_give_the_same_parts_as_numbers_and_as_text():
    rows = customers()
    forms = [pl.col("customer_id").cast(each) for each in (pl.Int16, pl.Float64, pl.String)]
    forms.append(pl.col("customer_id").cast(pl.String).str.zfill(8).cast(pl.Categorical))
    with warned("related_rows"):
        tests = [split(rows.with_columns(form))[1]["x0"].to_list() for form in forms]
    assert all(each == tests[0] for each in tests)


@pytest.mark.parametrize("columns", [2, 5, 24, 200])
@pytest.mark.parametrize("noise", [0, 1e-6, 1e-3, 0.03])
def test_the_screen_for_tight_clusters_misses_no_row_with_a_jump(columns, noise):
    centers = rng().random((200, columns))
    points = centers[rng(1).integers(200, size=500)] + noise * rng(2).random((500, columns))
    distances = np.sort(cdist(points, points))[:, 1:13]
    has_jump = (distances[:, 1:] > 3 * distances[:, :-1]).any(axis=1)
    assert has_jump.any()
    assert _may_jump(points, np.arange(500), 12)[has_jump].all()


def test_the_screen_for_tight_clusters_rules_out_scattered_rows():
    assert _may_jump(rng().random((2000, 8)), np.arange(2000), 31).mean() < 0.01


def test_a_measurement_whose_name_ends_in_id_is_no_entity():
    level = rng().integers(130, size=700)
    rows = pl.DataFrame({"rancid": level / 10, "y": rng(1).random(700) < (level / 130) ** 2})
    table = FrameTable(rows)
    assert find_related(table, RowLabels.of(table, "y")) is None
