"""Give docstring examples the two imports that every user has."""

import polars as pl
import pytest

import imbalance_plugin as imb


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(pl=pl, imb=imb)
