"""`inspect --export` writes the stored images as files."""

import io
import shutil

import pytest
from PIL import Image

from tests.support import ROOT, tree


@pytest.fixture
def dataset(out):
    return shutil.copytree(ROOT / "tests/fixtures/format-1/v0001", out)


def test_inspect_exports_the_pixels(dataset, tmp_path, command):
    assert "7 examples" in command("inspect", dataset, "--export", tmp_path / "all")
    sources = tree(ROOT / "tests/fixtures/format-1-sources")
    exported = {
        name.split("/", 1)[1]: Image.open(io.BytesIO(data)).tobytes() for name, data in tree(tmp_path / "all").items()
    }
    assert exported == {name: Image.open(io.BytesIO(data)).tobytes() for name, data in sources.items()}
    command("inspect", dataset, "--export", tmp_path / "some", "--limit", 3)
    assert sorted(name.split("/")[0] for name in tree(tmp_path / "some")) == ["eval", "train", "train"]
    assert "new or empty" in command("inspect", dataset, "--export", tmp_path / "some", status=2)
