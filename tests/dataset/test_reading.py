"""Every encoding and kind of label, back through each reader."""

import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from beam_jobs.build import BuildConfig, build
from tests.container_files import offline_tfds
from tests.support import ROOT, keys, noise, put, read_shard, saved, shards, tree, write_images
from transforms.dataset import open_dataset
from transforms.errors import InputError, JobError

FIXTURE = ROOT / "tests/fixtures/format-1"


def through_every_reader(folder, split):
    """Lists of (pixels, label), and TFDS's class names."""
    from transforms import tfdata

    builder = offline_tfds().builder_from_directory(str(folder))
    by_key = {one["key"]: (one["image"], one["label"]) for one in builder.as_dataset(split=split).as_numpy_iterator()}
    readings = [
        [example[:2] for example in open_dataset(folder).examples(split)],
        list(tfdata.load(folder, split).as_numpy_iterator()),
        [by_key.pop(key.encode()) for key in keys(folder, split)],
    ]
    assert not by_key
    return readings, getattr(builder.info.features["label"], "names", None)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("encoding", ["jpeg", "png", "raw", "float32"])
def test_every_encoding_and_label(tmp_path, out, emulator, encoding, multi_label):
    images = write_images(tmp_path / "in", {"": 8}, size=(10, 6))
    cells = ["a", "b", "c", "a;c" if multi_label else "a"] * 2
    table = put(
        tmp_path / "t.csv",
        "file,label,split\n"
        + "".join(f"{n:04d},{cell},{'train' if n < 5 else 'hidden'}\n" for n, cell in enumerate(cells)),
    )
    channels = 1 if multi_label else 3
    options = {"label_separator": ";" if multi_label else None, "hide_labels": "hidden", "channels": channels}
    build(
        BuildConfig(input=images, labels=table, output=out, size="original", encoding=encoding, shard_size=2, **options)
    )
    for name, data in tree(out).items():
        emulator.blob(f"set/{name}").upload_from_string(data)

    for split in ("train", "hidden"):
        stored = [record for name in shards(out) if name.startswith(split) for record in read_shard(out / name)]
        readings, names = through_every_reader(out, split)
        readings.append([example[:2] for example in open_dataset("gs://bucket/set").examples(split)])
        assert names == (None if multi_label else ["a", "b", "c"])
        for record, *read in zip(stored, *readings, strict=True):
            key = record["key"][0].decode()
            source = Image.open(io.BytesIO(record["image"][0]) if encoding == "jpeg" else images / key)
            pixels = np.asarray(source.convert("L" if channels == 1 else "RGB")).reshape(6, 10, channels)
            cell = cells[int(key[:4])]
            label = np.array([name in cell for name in "abc"], int) if multi_label else np.array("abc".index(cell))
            for at, (got_pixels, got_label) in enumerate(read):
                # TFDS decodes JPEG with TensorFlow's default, the fast DCT.
                tolerance = 12 if encoding == "jpeg" and at == 2 else 1e-6
                assert np.abs(got_pixels - pixels / (255 if encoding == "float32" else 1)).max() <= tolerance
                assert got_pixels.dtype == (np.float32 if encoding == "float32" else np.uint8)
                assert np.array_equal(got_label, label if split == "train" else np.full_like(label, -1))


def test_varying_sizes_and_odd_class_names(tmp_path, out):
    for name, size in ((" a", (4, 5)), ("a", (6, 3)), ("b\nc", (2, 2))):
        put(tmp_path / "in" / name / "1.png", saved(noise(name, size)))
    build(BuildConfig(input=tmp_path / "in", output=out, size="original", encoding="raw"))
    assert sorted(example.image.shape for example in open_dataset(out).examples()) == [(2, 2, 3), (3, 6, 3), (5, 4, 3)]
    builder = offline_tfds().builder_from_directory(str(out))
    assert builder.info.features["label"].names == ["' a'", "a", "'b\\nc'"]
    assert sorted(len(one["image"]) for one in builder.as_dataset(split="train").as_numpy_iterator()) == [12, 54, 60]


def test_format_1_stays_readable(command):
    """This folder is what the first release wrote. Never write it again."""
    data = open_dataset(FIXTURE)
    assert (data.classes, data.splits) == (["cat", "dog"], {"train": 5, "eval": 2})
    assert data.binary_frequencies().tolist() == [[3, 4], [4, 3]]
    assert data.stats("eval")["class_weights"] == [1, 1]
    for split in data.splits:
        expected = [
            (np.asarray(Image.open(FIXTURE.parent / "format-1-sources" / key)), int(key[0] == "d"))
            for key in keys(FIXTURE / "v0001", split)
        ]
        for reading in through_every_reader(FIXTURE / "v0001", split)[0]:
            np.testing.assert_equal(reading, expected)
    assert "is whole: 7 examples" in command("verify", FIXTURE)


def test_format_1_can_be_continued(out, command):
    shutil.copytree(FIXTURE, out)
    flags = ["--size=original", "--encoding=png", "--splits=train=0.7,eval=0.3", "--shard_size=2", "--versioned"]
    assert "0 added, 0 removed" in command(
        "build", "--input", FIXTURE.parent / "format-1-sources", "--output", out, *flags
    )
    assert keys(out / "v0002", "eval") == keys(out / "v0001", "eval")


@pytest.mark.parametrize("world_size", [1, 2, 3, 7])
def test_ranks_divide_the_examples_evenly(world_size):
    parts = [
        [example.key for example in open_dataset(FIXTURE).examples("train", rank, world_size)]
        for rank in range(world_size)
    ]
    assert [key for part in parts for key in part] == keys(FIXTURE / "v0001")
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_clear_errors(out, tmp_path):
    shutil.copytree(FIXTURE / "v0001", out)
    with pytest.raises(InputError, match="'train', 'eval'"):
        open_dataset(out).examples("test")
    with pytest.raises(InputError, match="rank"):
        open_dataset(out).examples("train", 2, 2)
    shard = out / "train-00001-of-00003.tfrecord"
    data = shard.read_bytes()
    for damaged, words in ((data[:-9] + b"?" + data[-8:], "record 2 .* fails its CRC"), (b"", "wrong size")):
        put(shard, damaged)
        with pytest.raises(JobError, match=f"{shard.name}.*{words}"):
            list(open_dataset(out).examples())
    put(out / "manifest.json", json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        open_dataset(out)
    with pytest.raises(InputError, match="not a finished dataset"):
        open_dataset(tmp_path)


def test_the_numpy_reader_imports_neither_beam_nor_tensorflow():
    code = (
        "import sys; from transforms.dataset import open_dataset; list(open_dataset(sys.argv[1]).examples());"
        "print({'apache_beam', 'tensorflow', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, FIXTURE], cwd=ROOT, text=True).strip() == "set()"
