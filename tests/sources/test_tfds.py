"""Sets that TensorFlow Datasets prepares."""

import shutil
import sys

from tests import container_files as files
from tests.sources.reading import check, fails


def test_tfds(data, monkeypatch):
    files.register_tiny_tfds()
    monkeypatch.setenv("TFDS_DATA_DIR", str(data))
    assert check("tfds:tiny_shapes", files.TINY).classes == ("zebra", "ant", "unseen")
    folder = data / "tiny_shapes/1.10.0"
    shutil.copytree(folder, data / "tiny_shapes/1.9.0", ignore=shutil.ignore_patterns("*.tfrecord*"))
    for path in ("tfds:tiny_shapes", folder, folder.parent):
        check(path, files.TINY)
    coarse = {split: (images, ["animal"] * len(images)) for split, (images, _) in files.TINY.items()}
    check(folder, coarse, label_columns="coarse")
    tags = {"zebra": ["alive", "striped"], "ant": []}
    tagged = {split: (images, [tags[name] for name in names]) for split, (images, names) in files.TINY.items()}
    assert check(folder, tagged, label_columns="tags").multi_label
    shard = next(folder.glob("*holdout*"))
    shard.write_bytes(b"")
    fails(folder, shard.name, "has 0 records")
    shard.unlink()
    fails(folder, shard.name, "missing")


def test_tfds_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    fails("tfds:mnist", "[tfds] extra")
