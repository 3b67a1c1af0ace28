"""Fixtures for the tests of sources."""

import pytest

from transforms.sources.containers import arrays, tfrecords


@pytest.fixture
def small_packs(monkeypatch):
    monkeypatch.setattr(arrays, "PACK_ROWS", 4)
    monkeypatch.setattr(tfrecords, "PACK_ROWS", 4)


@pytest.fixture
def data(tmp_path, small_packs):
    """An empty input folder. Packs are small, so that a few images fill several."""
    (tmp_path / "data").mkdir()
    return tmp_path / "data"
