import pytest

from imbalance_plugin.frames import scan


@pytest.fixture
def streaming(streaming, monkeypatch):
    """Also make a small input take the extra passes that only a huge one needs."""
    monkeypatch.setattr(scan, "HELD_VALUES", 20)
