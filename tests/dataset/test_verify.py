"""`verify` names whatever is wrong with a dataset."""

import hashlib
import json
import shutil

import pytest

from tests.support import ROOT, manifest, put, tree
from transforms.dataset.manifest import checksum


@pytest.fixture
def dataset(out):
    return shutil.copytree(ROOT / "tests/fixtures/format-1/v0001", out)


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_verify_names_any_damaged_file(dataset, command, damage):
    for name, data in tree(dataset).items():
        if name != "manifest.json" and (data or damage == "delete"):
            at = len(data) // 2
            put(dataset / name, data[:at] + (bytes([data[at] ^ 1]) + data[at + 1 :] if damage == "flip" else b""))
            if damage == "delete":
                (dataset / name).unlink()
            problems = command("verify", dataset, status=1).splitlines()[1:-1]
            assert len(problems) == 1 and name in problems[0]
            put(dataset / name, data)
    command("verify", dataset)


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("binary_freq-eval.npy", "binary_freq-train.npy", "differs from a count"),
        ("index/train-00000-of-00003.parquet", "index/train-00001-of-00003.parquet", "does not describe"),
        ("train-00000-of-00003.tfrecord", "train-00007-of-00009.tfrecord", "not in the manifest"),
    ],
)
def test_verify_checks_meaning_as_well_as_hashes(dataset, command, source, target, words):
    about, data = manifest(dataset), (dataset / source).read_bytes()
    about["files"].get(target, {}).update(bytes=len(data), sha256=hashlib.sha256(data).hexdigest())
    put(dataset / target, data)
    put(dataset / "manifest.json", json.dumps(about | {"checksum": checksum(about)}))
    assert f"{target} " in (printed := command("verify", dataset, status=1))
    assert words in printed


def test_verify_checks_the_manifest_itself(dataset, command):
    about = manifest(dataset)
    about["classes"].reverse()
    put(dataset / "manifest.json", json.dumps(about))
    assert "manifest.json does not have its own checksum" in command("verify", dataset, status=1)
    put(dataset / "manifest.json", json.dumps(about | {"checksum": checksum(about)}))
    assert "wrong about its classes" in command("verify", dataset, status=1)
