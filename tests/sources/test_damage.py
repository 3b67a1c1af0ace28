"""Files of arrays and records that are damaged, or that change while they are read."""

import functools
import os

import numpy as np
import pytest

from tests import container_files as files
from tests.container_files import write_cifar, write_idx, write_svhn
from tests.sources.reading import cut, fails, flip, packs, source_of, write_npz, write_shards
from tests.support import put
from transforms.errors import InputError, JobError


@pytest.mark.parametrize(
    ("write", "name", "damage"),
    [
        (write_idx, "train-images-idx3-ubyte", cut),
        (write_idx, "train-images-idx3-ubyte", os.unlink),
        (write_idx, "t10k-labels-idx1-ubyte", os.unlink),
        (write_idx, "t10k-labels-idx1-ubyte", lambda path: put(path, files.idx_bytes(np.zeros(9)))),
        (write_idx, "t10k-labels-idx1-ubyte", lambda path: put(path, "<html>")),
        (functools.partial(write_idx, compress=True), "train-images-idx3-ubyte.gz", cut),
        (functools.partial(write_idx, compress=True), "train-images-idx3-ubyte.gz", lambda path: flip(path, 500)),
        (write_cifar, "data_batch_3", os.unlink),
        (write_cifar, "data_batch_3", cut),
        (functools.partial(write_cifar, binary=True), "test_batch.bin", cut),
        (functools.partial(write_cifar, binary=True), "data_batch_1.bin", lambda path: cut(path, 3073)),
        (functools.partial(write_cifar, classes=100, binary=True), "train.bin", cut),
        (write_svhn, "extra_32x32.mat", cut),
        (write_svhn, "extra_32x32.mat", lambda path: flip(path, 9000)),
        (write_npz, "a.npz", cut),
        (write_npz, "a.npz", lambda path: flip(path, 90_000)),
        (write_shards, "train-00001-of-00002", cut),
        (write_shards, "train-00001-of-00002", os.unlink),
        (write_shards, "train-00001-of-00002", lambda path: flip(path, 2)),
        (write_shards, "train-00001-of-00002", lambda path: flip(path, 900)),
        (functools.partial(write_shards, compress=True), "train-00001-of-00002", cut),
    ],
)
def test_damage_is_an_error_that_names_the_file(data, write, name, damage):
    write(data)
    damage(data / name)
    fails(data, name)


@pytest.mark.parametrize("write", [write_idx, write_npz, write_shards])
def test_a_file_that_changes_after_the_listing(data, write):
    write(data)
    source = source_of(data)
    table = packs(source)[0]
    for path in data.iterdir():
        os.utime(path, (5, 5))
    with pytest.raises(JobError, match="changed"):
        list(source.read(table))


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.npz", "a.parquet", "a.tfrecord"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n")
    with pytest.raises(InputError, match="is a Git LFS pointer"):
        source_of(tmp_path / name)
