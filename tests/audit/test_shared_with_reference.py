"""A gate does not warn of what its reference has too."""

import polars as pl
import pytest

from tests.audit.cases import found, labelled


def severities(table, code, **options):
    return [finding.severity for finding in found(table, code, **options)]


def test_a_test_part_passes_the_gate_of_its_training_part_in_silence(given):
    train, test = labelled(a=800, b=120).sort("y"), labelled(a=200, b=30).sort("y")
    assert test.imbalance.check("y", reference=given(train)) is test  # A warning would raise.
    for code in ("too_few_minority", "sorted_by_label"):
        assert severities(test, code) == ["warning"]
        assert severities(test, code, reference=given(train)) == ["info"]


@pytest.mark.parametrize("code", ["too_few_minority", "sorted_by_label"])
def test_a_reference_without_labels_excuses_nothing(given, code):
    table = labelled(a=200, b=30).sort("y").with_columns(x=pl.int_range(pl.len()) % 2)
    assert severities(table, code, reference=given(table.drop("y"))) == ["warning"]


def test_a_class_that_has_shrunk_is_still_too_small(given):
    reference = given(labelled(a=800, b=800))
    assert severities(labelled(a=800, b=30), "too_few_minority", reference=reference) == ["warning"]
