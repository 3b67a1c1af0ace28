"""CIFAR-10 and CIFAR-100, binary and pickled."""

import functools
import gzip
import os
import pickle

import numpy as np
import pytest

from tests import container_files as files
from tests.container_files import write_cifar
from tests.sources.reading import check, fails
from tests.support import put


@pytest.mark.parametrize("binary", [False, True])
def test_cifar(data, binary):
    written = write_cifar(data / "ten/cifar-10-batches", binary=binary)
    put(data / "ten/cifar-10.tar.gz", gzip.compress(b"archive"))
    assert check(data / "ten", written).classes == tuple(files.CIFAR_10)
    check(data / f"ten/cifar-10-batches/test_batch{'.bin' * binary}", {"test": written["test"]})
    assert check(data / "100", write_cifar(data / "100", 100, binary)).classes == tuple(files.FINE)
    written = write_cifar(data / "100", 100, binary, coarse=True)
    for name in ("coarse", "coarse_label"):
        assert check(data / "100", written, label_columns=name).classes == tuple(files.COARSE)
    fails(data, "several sets")
    fails(data / "ten/cifar-10.tar.gz", "no archive")
    fails(data / "ten", "--label_columns cannot apply", label_columns="coarse")
    fails(data / "100", "fine or coarse", label_columns="medium")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_pickled_again_by_python_3(data, protocol):
    check(data, write_cifar(data, dumps=functools.partial(pickle.dumps, protocol=protocol)))


def test_the_python_2_sample_is_what_numpy_reads(data):
    images = write_cifar(data, 100)["test"][0]
    batch = pickle.loads((data / "test").read_bytes(), encoding="bytes")
    assert np.array_equal(batch[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), images)


@pytest.mark.parametrize("name", ["data_batch_2", "batches.meta"])
def test_a_pickle_never_runs_code(data, name):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(data / "ran"),)

    write_cifar(data)
    put(data / name, pickle.dumps({"data": Makes()}))
    fails(data, name, "mkdir", "Nothing was run")
    assert not (data / "ran").exists()
