"""`tfdata.load` against the source pixels, and the training examples."""

import functools
import io
import itertools
import json
import runpy
import subprocess
import sys
import warnings

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from beam_jobs import cli
from tests import support
from tests.support import ROOT, noise, put, saved, write_images
from transforms import tfdata
from transforms.errors import InputError

SIZE = (12, 8)
COUNTS = {"cat": 14, "dog": 10, "eel": 6}
CLASSES = [*COUNTS, "pet"]
ENCODINGS = ["jpeg", "png", "raw", "float32"]


def build(source, output, *flags):
    assert cli.main([str(part) for part in ("build", "--input", source, "--output", output, *flags)]) == 0
    return output


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Makes each dataset once: `train` in five shards, and `hidden`."""
    root = tmp_path_factory.mktemp("tfdata")
    source = write_images(root / "pets", COUNTS, SIZE)
    keys = [str(path.relative_to(source)) for path in sorted(source.glob("*/*.png"))]
    table = put(root / "labels.csv", "path,labels\n" + "".join(f"{key},{key[:3]};pet\n" for key in keys))

    @functools.cache
    def dataset(encoding, multi=False):
        flags = ["--size", "12x8", "--encoding", encoding, "--shard_size", 5]
        flags += ["--splits", "train=0.75,hidden=0.25", "--hide_labels", "hidden"]
        flags += ["--labels", table, "--label_separator", ";"] if multi else []
        flags += ["--normalize", "standard"] if encoding == "float32" else []
        return build(source, root / f"{encoding}-{multi}", *flags)

    return dataset


def arrays(dataset):
    return [np.stack(part) for part in zip(*dataset.as_numpy_iterator(), strict=True)]


def joined(dataset):
    return np.concatenate([images for images, _ in dataset.as_numpy_iterator()])


def sources(folder, split="train"):
    return np.stack([noise(key, SIZE) for key in support.keys(folder, split)])


def standard(pixels, train):
    return (pixels - train.mean((0, 1, 2))) / train.std((0, 1, 2))


@pytest.mark.parametrize("multi", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_stored_pixels_and_labels_come_in_the_stored_order(built, encoding, multi):
    folder = built(encoding, multi)
    for split in ("train", "hidden"):
        dataset = tfdata.load(folder, split)
        images, labels = arrays(dataset)
        expected = sources(folder, split)
        assert dataset.element_spec[0] == tf.TensorSpec([8, 12, 3], "float32" if encoding == "float32" else "uint8")
        assert len(dataset) == len(expected)
        if encoding == "jpeg":
            stored = [Image.open(io.BytesIO(record["image"][0])) for record in support.records(folder, split)]
            np.testing.assert_array_equal(images, np.stack(stored))
            luma = np.array([0.299, 0.587, 0.114])  # the colour of noise does not survive JPEG
            assert support.psnr(images @ luma, expected @ luma) > 35
        elif encoding == "float32":
            np.testing.assert_allclose(images, standard(expected, sources(folder)), atol=1e-5)
        else:
            np.testing.assert_array_equal(images, expected)

        ids = np.array([CLASSES.index(key[:3]) for key in support.keys(folder, split)])
        flags = np.eye(4)[ids] + np.eye(4)[3] if multi else np.eye(3)[ids]
        shown = flags if multi else ids
        np.testing.assert_array_equal(labels, shown if split == "train" else np.full_like(shown, -1))
        if encoding == "raw":
            one_hot = arrays(tfdata.load(folder, split, one_hot=True))[1]
            assert one_hot.dtype == np.float32
            np.testing.assert_array_equal(one_hot, flags * (split == "train"))


@pytest.fixture
def interleaved(monkeypatch):
    """Reads small local records as large or remote ones are read."""
    module = sys.modules["transforms.tfdata.reading"]
    monkeypatch.setattr(module, "_INTERLEAVED_RECORD_BYTES", 0)
    return module


@pytest.mark.parametrize("memory", [1, 1 << 30])
def test_order_holds_across_parallel_readers(built, interleaved, monkeypatch, memory):
    monkeypatch.setattr(interleaved, "_BUFFER_BYTES", memory)
    np.testing.assert_array_equal(joined(tfdata.load(built("raw"), batch_size=4)), sources(built("raw")))


@pytest.mark.parametrize("large", [1, 1 << 20])
def test_batches_and_their_number(built, monkeypatch, large):
    monkeypatch.setattr(sys.modules["transforms.tfdata.load"], "_LARGE_PIXELS", large)
    folder = built("png")
    expected = sources(folder)
    whole, left = divmod(len(expected), 4)
    assert left
    assert len(tfdata.load(folder, batch_size=4)) == whole + 1
    dropped = tfdata.load(folder, batch_size=4, drop_remainder=True)
    assert (len(dropped), dropped.element_spec[0].shape) == (whole, [4, 8, 12, 3])
    np.testing.assert_array_equal(joined(dropped), expected[:-left])
    endless = tfdata.load(folder, batch_size=4, repeat=True)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    np.testing.assert_array_equal(joined(endless.take(len(expected))), np.concatenate([expected] * 4))


@pytest.mark.parametrize("parallel", [False, True])
def test_a_seeded_shuffle_repeats_and_each_epoch_differs(built, parallel, request):
    if parallel:
        request.getfixturevalue("interleaved")
    folder = built("raw")
    place = {image.tobytes(): number for number, image in enumerate(sources(folder))}

    def epochs(seed):
        dataset = tfdata.load(folder, batch_size=4, shuffle=True, seed=seed)
        return [[place[image.tobytes()] for image in joined(dataset)] for _ in range(2)]

    first, second = epochs(0)
    assert first != second and sorted(first) == sorted(second) == list(range(len(place)))
    assert epochs(0) == [first, second] != epochs(1)
    assert epochs(None) != epochs(None)


@pytest.mark.parametrize("encoding", ["raw", "float32"])
def test_each_mode_normalises_once_by_the_training_split(built, encoding):
    folder = built(encoding)
    train, pixels = sources(folder), sources(folder, "hidden").astype(float)
    each = {"axis": (1, 2, 3), "keepdims": True}
    for mode, expected in {
        "none": pixels,
        "unit": pixels / 255,
        "signed": pixels / 127.5 - 1,
        "mean_range": (pixels - train.mean()) / np.ptp(train),
        "standard": standard(pixels, train),
        "per_image": (pixels - pixels.mean(**each)) / pixels.std(**each),
    }.items():
        got = joined(tfdata.load(folder, "hidden", batch_size=4, normalize=mode))
        np.testing.assert_allclose(got, expected, atol=1e-5, err_msg=mode)


@pytest.mark.parametrize(("encoding", "normalize"), [("raw", "standard"), ("float32", None), ("float32", "standard")])
def test_augmentation_comes_in_order_and_before_normalising(built, encoding, normalize):
    folder = built(encoding)
    augment = [tfdata.ColorJitter(flip=False, brightness=(40, 40), contrast=None), lambda image: image / 2]
    train = sources(folder)
    got = joined(tfdata.load(folder, batch_size=8, normalize=normalize, augment=augment))
    np.testing.assert_allclose(got, standard(np.minimum(train + 40.0, 255) / 2, train), atol=1e-5)


@pytest.mark.parametrize(
    ("augment", "repeat"),
    [
        (tfdata.ColorJitter(flip=False, contrast=None), False),
        (lambda image, seed: image + tf.random.stateless_uniform([], seed, -60, 60), False),
        (lambda image: image + tf.random.uniform([], -60, 60), True),  # TensorFlow resets its state for each iterator
    ],
    ids=["ours", "stateless", "stateful"],
)
def test_each_image_and_epoch_gets_its_own_draw_and_a_seed_fixes_them(built, augment, repeat):
    folder = built("raw")
    pixels = sources(folder)

    def epochs(seed):
        dataset = tfdata.load(folder, batch_size=4, seed=seed, repeat=repeat, augment=augment)
        passes = [dataset.take(len(pixels) // 2 + 1)] if repeat else [dataset, dataset]
        images = np.concatenate([joined(one) for one in passes])[: 2 * len(pixels)]
        return np.median(images - np.concatenate([pixels, pixels]), (1, 2, 3))

    draws = epochs(3)
    assert len(set(draws.round(3))) == 2 * len(pixels)
    np.testing.assert_array_equal(draws, epochs(3))
    assert not np.any(draws == epochs(4))


@pytest.mark.parametrize("encoding", ["raw", "png"])
def test_grey_images_of_varying_size_in_a_versioned_dataset(tmp_path, encoding):
    greys = {f"a/{side}.png": noise(side, (side, 20 - side))[..., 0] for side in (5, 9, 14)}
    for key, grey in greys.items():
        put(tmp_path / "in" / key, saved(grey))
    flags = ["--size", "original", "--channels", 1, "--encoding", encoding, "--splits", "train=3/class,none=rest"]
    folder = build(tmp_path / "in", tmp_path / "out", "--versioned", *flags)

    for key, (image, _) in zip(support.keys(folder / "v0001"), tfdata.load(folder), strict=True):
        np.testing.assert_array_equal(image, greys[key][..., None])
    with pytest.raises(InputError, match="vary in size"):
        tfdata.load(folder, batch_size=2)
    resize = [tfdata.RandomAffine(), lambda image: tf.image.resize(image, [4, 4])]
    batches = tfdata.load(folder, batch_size=2, augment=resize)
    assert [images.shape for images, _ in batches] == [(2, 4, 4, 1), (1, 4, 4, 1)]
    for options in ({}, {"shuffle": True, "repeat": True, "normalize": "standard"}):
        empty = tfdata.load(folder, "none", **options)
        assert len(empty) == 0 and list(empty) == []


def test_constants_come_from_the_stats_split(tmp_path):
    flags = ["--size", "12x8", "--encoding", "float32", "--normalize", "mean_range", "--stats_split", "other"]
    source = write_images(tmp_path / "in", {"a": 4}, SIZE)
    folder = build(source, tmp_path / "out", "--splits", "train=0.5,other=0.5", *flags)
    got = joined(tfdata.load(folder, batch_size=2, normalize="standard"))
    np.testing.assert_allclose(got, standard(sources(folder), sources(folder, "other")), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "test"}, "no split 'test'. Its splits are 'train', 'hidden'"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"normalize": True}, "normalize must be one of none, unit"),
        ({"seed": "x"}, "seed must be"),
        ({"repeat": 3}, "repeat must be True or False"),
        ({"augment": "flip"}, "augment must be a function"),
        ({"augment": tfdata.ColorJitter}, "augment must be an instance"),
    ],
)
def test_bad_arguments(built, options, message):
    with pytest.raises(InputError, match=message) as caught:
        tfdata.load(built("raw"), **options)
    assert isinstance(caught.value, ValueError)


def test_a_newer_format_is_refused(tmp_path):
    put(tmp_path / "manifest.json", json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        tfdata.load(tmp_path)


@pytest.mark.parametrize("absent", ["tensorflow", "apache_beam"])
def test_needs_tensorflow_and_not_beam(absent):
    code = f"import sys; sys.modules[{absent!r}] = None; import transforms.tfdata"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "needs TensorFlow. Install" in done.stderr if absent == "tensorflow" else done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def shades(tmp_path_factory):
    """Dark and light images, in the splits of both examples."""
    root = tmp_path_factory.mktemp("shades")
    for shade, number in itertools.product((0, 1), range(20)):
        put(root / "in" / str(shade) / f"{number}.png", saved(noise((shade, number)) // 4 + 190 * shade))
    splits = "train=5/class,trainX=3/class,validation=2/class,test=4/class,trainU=rest"
    flags = ["--size", 8, "--channels", 1, "--splits", splits, "--hide_labels", "trainU"]
    return build(root / "in", root / "out", *flags)


@pytest.mark.parametrize(
    "command",
    [
        "train_supervised.py --epochs 10",
        "train_semi_supervised.py --steps 40",
        "train_semi_supervised.py --steps 40 --labels_only",
    ],
)
def test_examples_learn_without_a_warning(shades, command, monkeypatch, capsys):
    name, *flags = command.split()
    monkeypatch.setattr(sys, "argv", [name, str(shades), *flags])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    finally:
        tf.random.set_seed(None)
    assert "test accuracy: 100.0%" in capsys.readouterr().out
