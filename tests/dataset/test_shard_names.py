"""Shards have the names that TFDS works out, and a dataset is read by the names in its manifest."""

import json

import pytest
from tensorflow_datasets.core.naming import ShardedFileTemplate

from tests.support import manifest, put, shards, write_images
from transforms.dataset import manifest as manifests

FLAGS = ["--size=8", "--shard_size=10"]


@pytest.mark.parametrize("count", [1, 99_999, 100_000, 100_001, 1_000_000])
def test_names_are_those_of_tfds(count, tmp_path):
    template = ShardedFileTemplate(data_dir=tmp_path, template="{SPLIT}-{SHARD_X_OF_Y}.tfrecord", split="train")
    for number in (0, count // 2, count - 1):
        name = manifests.shard_name("train", number, count)
        assert name == template.sharded_filepath(shard_index=number, num_shards=count).name
        assert manifests.is_dataset_file(name)
        assert manifests.is_dataset_file(manifests.index_name(name))


@pytest.fixture
def build_narrow(pets, out, command, monkeypatch):
    """Builds with numbers narrower than their count, as stored sets of 100,000 shards or more may have them."""

    def build(*flags):
        with monkeypatch.context() as patch:
            patch.setattr(manifests, "shard_name", lambda split, at, count: f"{split}-{at:05d}-of-{count:06d}.tfrecord")
            command("build", "--input", pets, "--output", out, *FLAGS, *flags)

    return build


def test_narrow_names_verify_serve_as_input_and_are_replaced(build_narrow, pets, out, command, tmp_path):
    build_narrow()
    assert "train-00000-of-000003.tfrecord" in shards(out)
    command("verify", out)
    command("build", "--input", out, "--output", tmp_path / "copy", *FLAGS)
    assert manifest(tmp_path / "copy")["counts"]["written"] == 23
    command("build", "--input", pets, "--output", out, *FLAGS, "--seed=1", "--overwrite")
    assert not list(out.rglob("*-of-000003.*"))
    command("verify", out)


def test_narrow_names_serve_as_a_last_version_and_are_pruned(build_narrow, pets, out, command):
    build_narrow("--versioned")
    write_images(pets, {"cat": 1}, first=50)
    command("build", "--input", pets, "--output", out, *FLAGS, "--versioned", "--keep_versions=1")
    assert manifest(out / "v0002")["run"]["reused"] == 23
    assert not (out / "v0001").exists()
    command("verify", out)


def test_a_tfds_source_of_many_shards_is_looked_for_under_its_names(tmp_path, out, command):
    folder, count = tmp_path / "set", 100_000
    splits = [{"name": "train", "shardLengths": ["1"] * count}]
    put(folder / "dataset_info.json", json.dumps({"name": "set", "splits": splits}))
    template = ShardedFileTemplate(data_dir=folder, dataset_name="set", split="train", filetype_suffix="tfrecord")
    first = template.sharded_filepath(shard_index=0, num_shards=count).name
    assert first in command("build", "--input", folder, "--output", out, status=2)
