"""Which spellings count as one label, in the audit and in every other method."""

import polars as pl
import pytest

import imbalance_plugin as imb
from tests.audit.cases import found


@pytest.mark.parametrize("labels", [(">9K", ">9K."), ("yes", "'Yes'"), ("no;", ' "no." ')])
@pytest.mark.parametrize("target", ["y", "^y.*$"])
def test_stray_punctuation_makes_a_variant_and_the_remedy_merges_it(labels, target):
    table = pl.DataFrame({target: [*labels, "other"] * 60, "yy": "a"})
    [finding] = [f for f in table.imbalance.audit(target).findings if f.code == "label_variants"]
    with (
        imb.allow("label_variants"),
        pytest.warns(imb.ImbalanceWarning, match="punctuation") as caught,
    ):
        table.imbalance.class_weights(target)
    for advice in (finding.remedy, str(caught[0].message)):
        merged = table.select(eval(advice[advice.index("pl.") : -1]))
        assert merged.columns == [target]
        assert merged.unique().height == 2


@pytest.mark.parametrize(
    "labels", [("A+", "A-"), ("<=9K", ">9K"), ("1.5", "15"), (".5", "5"), (".", ","), ("5'", '5"')]
)
def test_marks_with_a_meaning_keep_labels_apart(labels):
    assert not found(pl.DataFrame({"y": labels * 60}), "label_variants")


@pytest.mark.parametrize("theirs", [["N", "Y"], [0, 1]])
def test_a_test_frame_that_spells_its_labels_another_way(theirs):
    table = pl.DataFrame({"y": ["no", "yes"] * 60})
    [finding] = found(table, "unexpected_class", test=pl.DataFrame({"y": [*theirs, None]}).lazy())
    assert (finding.evidence["labels"], finding.evidence["source"]) == (theirs, "test")
    assert not found(table, "unexpected_class", test=table.head(1).cast(pl.Categorical))
