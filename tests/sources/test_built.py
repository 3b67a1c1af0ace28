"""A dataset that imageshards built, as the source of another."""

import json
import shutil

import numpy as np

from tests import support
from tests.container_files import pixels, write_svhn
from tests.sources.reading import check, decoded, fails
from transforms.dataset.manifest import checksum


def test_build_from_gcs_and_then_from_that_dataset(data, out, tmp_path, gcs, command):
    written = write_svhn(data)
    gcs.upload(data, "in")
    command("build", "--input=gs://bucket/in", "--output", out, "--encoding=raw", "--versioned", "--shard_size=8")
    assert check(out, written).classes == tuple("0123456789")
    check(shutil.copytree(out, tmp_path / "above/set").parent, written)
    again = tmp_path / "again"
    command("build", "--input", out, "--output", again, "--hide_labels=extra")
    check(again, {**written, "extra": (written["extra"][0], [None] * 11)})
    for record in support.records(again, "test"):
        assert np.array_equal(decoded(record["image"][0]), written["test"][0][record["label"][0]])
    about = support.manifest(again)
    about["image"]["encoding"] = "float32"
    (again / "manifest.json").write_text(json.dumps(about | {"checksum": checksum(about)}))
    fails(again, "float32")


def test_build_keeps_flags_and_reads_them_back(data, out, command):
    np.savez(data / "a.npz", images=pixels(3), labels=[[1, 0], [0, 0], [1, 1]])
    command("build", "--input", data / "a.npz", "--output", out, "--classes=z,y")
    assert support.labels(out) == {"a.npz:0": ["z"], "a.npz:1": [], "a.npz:2": ["z", "y"]}
    assert check(out, {"train": (pixels(3), [["z"], [], ["z", "y"]])}).multi_label
