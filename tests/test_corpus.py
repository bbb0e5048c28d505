"""A short run of benchmarks/corpus.py: default calls work on real tables."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "name",
    [
        "AER/Fatalities",  # A panel.
        "causaldata/gov_transfers",  # A target of 0, 0.5 and 1.
        "modeldata/penguins",  # Three classes, and missing values.
        "openintro/blizzard_salary",  # Free text, and a class of one row.
        "openintro/smoking",  # Columns that are blank in one class.
        "Stat2Data/Marathon",  # Dates and durations as text.
    ],
)
def test_no_default_call_fails_or_refuses(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    corpus = importlib.import_module("corpus")
    [entry] = [each for each in corpus.entries() if str(each) == name]
    outcome = corpus.run(entry)
    assert outcome.raw_errors == []
    assert outcome.refusals == []
