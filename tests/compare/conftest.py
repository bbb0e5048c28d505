import pytest
from sklearn.compose import ColumnTransformer

from tests.compare.helpers import Spy


@pytest.fixture
def spy():
    Spy.calls.clear()
    return Spy(ColumnTransformer([]))
