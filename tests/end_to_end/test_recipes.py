"""Runs the commands of docs/recipes.md as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from tests import container_files
from tests.counting.test_count import write_labels
from tests.support import ROOT, labels, manifest, put, raw_pixels, records, write_images

RAW, SEMI, FLOAT, COUNT = re.findall(r"^imageshards (.*)$", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE)


@pytest.fixture
def recipe(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "photos", {"a": 10, "b": 5})

    def run(line):
        arguments = shlex.split(line)
        command(*arguments)
        return Path(arguments[arguments.index("--output") + 1])

    return run


def test_raw_split(recipe):
    out = recipe(RAW)
    assert np.load(out / "binary_freq-eval.npy")[:, 1].tolist() == [2, 1]
    assert [raw_pixels(record).shape for record in records(out)] == [(64, 64, 3)] * 12


def test_semi_supervised(recipe, tmp_path):
    for name, count in (("train", 1100), ("t10k", 20)):
        put(
            tmp_path / f"mnist/{name}-images-idx3-ubyte",
            container_files.idx_bytes(container_files.pixels(count, (5, 5), count)),
        )
        put(
            tmp_path / f"mnist/{name}-labels-idx1-ubyte",
            container_files.idx_bytes((np.arange(count) % 2).astype(np.uint8)),
        )
    out = recipe(SEMI)
    sizes = {name: split["examples"] for name, split in manifest(out)["splits"].items()}
    assert sizes == {"trainX": 50, "validation": 1000, "trainU": 50, "test": 20}
    assert list(labels(out, "trainU").values()) == [None] * 50
    assert manifest(out)["image"] == {"width": 5, "height": 5, "channels": 1, "encoding": "png"}


def test_float32(recipe):
    train = np.array([raw_pixels(record, "<f4") for record in records(recipe(FLOAT))])
    assert (train.mean(), np.ptp(train)) == pytest.approx((0, 1), abs=1e-6)


def test_count(recipe, tmp_path):
    write_labels(tmp_path / "records/a.tfrecord", [[1, 0], [1, 1], [1, 0]])
    assert np.load(recipe(COUNT) / "binary_freq.npy").tolist() == [[0, 3], [2, 1]]
