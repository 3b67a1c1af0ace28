"""`make test-torch` runs these tests in an environment of their own, without the conftest.py above this folder."""

import os
import subprocess

import pytest

from tests.fake_gcs import FakeGcs
from tests.support import COMMAND, ROOT, write_images

os.environ.update(NO_GCE_CHECK="true", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("sources"), {"train/cat": 13, "train/dog": 11, "test/cat": 2})


@pytest.fixture(scope="session")
def built(sources, tmp_path_factory):
    output = tmp_path_factory.mktemp("built") / "pets"
    flags = ["--input", sources, "--output", output, "--size=original", "--encoding=png", "--shard_size=5"]
    subprocess.run([*COMMAND, "build", *flags], cwd=ROOT, check=True)
    return output


@pytest.fixture
def gcs(monkeypatch):
    with FakeGcs() as fake:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", fake.url)
        yield fake
