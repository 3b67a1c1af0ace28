"""TFRecords in each compression that TensorFlow writes, and the files that may lie beside them."""

import bz2
import zlib

import numpy as np
import pytest

from tests.container_files import pixels, png, write_records
from tests.sources.reading import check, cut, fails, flip
from tests.support import manifest, put, tensorflow
from transforms.dataset import records
from transforms.errors import JobError

IMAGES = pixels(9)
WRITTEN = {"train": (IMAGES, list("012345678"))}


def write(path, numbers, compress=False):
    return write_records(path, ({"image": png(IMAGES[number]), "label": number} for number in numbers), compress)


@pytest.mark.parametrize(
    "names",
    [
        ("a.tfrecord", "b.tfrecord.gz", "c.tfrecord.zlib"),
        ("a.tfrecord", "b.tfrecord", "c.tfrecord"),
        ("a", "b.dat", "c.odd"),
        ("a.tfrecord", "b.tfrecord.zip", "c.tfrecord.txt"),
        ("x-0-of-3.tfrecord", "x-1-of-3.tfrecord.gz", "x-2-of-3.tfrecord.zlib"),
    ],
)
def test_the_three_compressions_mix_under_any_names(data, names):
    for name, first, compress in zip(names, (0, 3, 6), ("", "GZIP", "ZLIB"), strict=True):
        write(data / name, range(first, first + 3), compress)
    write(data / "empty.tfrecord", [], "ZLIB")
    put(data / "notes", "x^2 starts as zlib does")
    check(data, WRITTEN)
    check(data / names[2], {"train": (IMAGES[6:], list("678"))})


def test_a_gap_among_compressed_shards_is_named(data):
    write(data / "x-0-of-2.tfrecord.zlib", range(3), "ZLIB")
    fails(data, "x-1-of-2.tfrecord.zlib is missing")


@pytest.mark.parametrize("options", [{}, {"compression_level": 0}, {"window_bits": 9}, {"flush_mode": 2}])
def test_zlib_gives_the_records_that_tensorflow_was_given(tmp_path, options):
    tf, path = tensorflow(), tmp_path / "records"
    given = [b"", bytes(3 << 20), np.random.default_rng(0).bytes(200_000), b"last"]
    with tf.io.TFRecordWriter(str(path), tf.io.TFRecordOptions("ZLIB", **options)) as writer:
        for record in given:
            writer.write(record)
    assert list(records.read_file(str(path))) == given
    assert list(records.read_file(str(put(path, path.read_bytes() * 2)))) == given * 2


@pytest.mark.parametrize("damage", [cut, lambda path: flip(path, -2), lambda path: put(path, path.read_bytes() + b"?")])
@pytest.mark.parametrize("name", ["b.tfrecord.zlib", "b.odd"])
def test_a_damaged_zlib_file_is_named(data, damage, name):
    write(data / "a.tfrecord", range(3))
    damage(write(data / name, range(3, 9), "ZLIB"))
    fails(data, name)
    with pytest.raises(JobError, match=name):
        list(records.read_file(str(data / name)))


def test_another_compression_stops_the_job_until_it_is_undone(data):
    write(data / "a.tfrecord", range(3))
    plain = write(data / "b.tfrecord", range(3, 9))
    packed = put(data / "b.tfrecord.bz2", bz2.compress(plain.read_bytes()))
    check(data, WRITTEN)
    plain.unlink()
    fails(data, packed.name, "Decompress it")
    check(data, {"train": (IMAGES[:3], list("012"))}, exclude=[packed.name])


def test_build_and_count_read_zlib_and_a_build_names_what_it_cannot_read(data, out, tmp_path, command):
    write(data / "a.tfrecord.gz", range(3), "GZIP")
    write(data / "b.tfrecord.zlib", range(3, 9), "ZLIB")
    command("count", "--input", data, "--output", tmp_path / "count")
    assert np.load(tmp_path / "count/binary_freq.npy").tolist() == [[8, 1]] * 9

    flip(write(data / "c.dat", range(3)), 9)
    put(data / "d.tfrecord.zip", zlib.compress(b"something else"))
    put(data / "a.tfrecord.md5", "0123abcd  a.tfrecord\n")
    assert "TFRecords: 'c.dat', 'd.tfrecord.zip'." in command("build", "--input", data, "--output", out)
    assert manifest(out)["counts"]["written"] == 9
