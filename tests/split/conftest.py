import pytest


@pytest.fixture
def streaming(streaming, resize):
    """Also make a small input take the extra passes that only a huge one needs."""
    resize(held_values=20)
