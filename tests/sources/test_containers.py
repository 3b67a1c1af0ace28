"""Array and TFRecord sources: every pixel and label, against independent writers."""

import functools
import gzip
import io
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests import container_files as files
from tests import support
from tests.container_files import pixels, png, write_cifar, write_idx, write_records, write_svhn
from tests.support import put
from transforms.config.build import BuildConfig
from transforms.core import rows as rowlib
from transforms.errors import ImageShardsError, InputError, JobError
from transforms.sources.containers import arrays, blobs, tfrecords
from transforms.sources.detect import open_source
from transforms.sources.folders import FolderSource


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(arrays, "PACK_ROWS", 4)
    monkeypatch.setattr(tfrecords, "PACK_ROWS", 4)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def source_of(path, **options):
    return pickle.loads(pickle.dumps(open_source(BuildConfig(input=path, output="/nowhere/out", **options))))


def packs(source):
    tables = (rowlib.found(table) for part in source.parts() for table in source.list_part(part))
    return [table for table in tables if len(table)]


def decoded(image):
    return np.atleast_3d(Image.open(io.BytesIO(image))) if isinstance(image, bytes) else image


def examples(source):
    """[(key, split, labels, pixels)]"""
    found = [
        (row["key"].decode(), row["split"], row["labels"], decoded(image))
        for table in packs(source)
        for row, image in zip(table.to_pylist(), source.read(table), strict=True)
    ]
    assert len({key for key, *_ in found}) == len(found)
    return found


def check(path, written, **options):
    source = source_of(path, **options)
    got = [(split, image.shape, image.tobytes(), labels) for _, split, labels, image in examples(source)]
    wanted = [
        (split, image.shape, image.tobytes(), [label] if isinstance(label, str) else label)
        for split, (images, labels) in written.items()
        for image, label in zip(images, labels, strict=True)
    ]
    assert sorted(got) == sorted(wanted)
    assert (source.defaults.size, source.defaults.encoding) == (None, "png")
    assert source.defaults.channels == wanted[0][1][2]
    return source


def fails(path, *words, **options):
    with pytest.raises(ImageShardsError) as caught:
        examples(source_of(path, **options))
    assert all(word in str(caught.value) for word in words), caught.value


def cut(path, count=9):
    path.write_bytes(path.read_bytes()[:-count])


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(("compress", "mark"), [(False, "-"), (True, "-"), (False, ".")])
def test_idx(data, compress, mark):
    written = write_idx(data / "MNIST/raw", compress=compress, mark=mark)
    check(data, written)
    name = f"t10k-images{mark}idx3-ubyte{'.gz' * compress}"
    assert examples(check(data / "MNIST/raw" / name, {"test": written["test"]}))[3][0] == f"{name}:3"


def test_idx_plain_and_gzip_count_once_and_a_preview_is_no_image_folder(data):
    write_idx(data, compress=True)
    put(data / "sample.png", png(pixels(1)[0]))
    check(data, write_idx(data))


def test_gzip_of_several_members(data):
    written = write_idx(data, compress=True)
    path = data / "train-images-idx3-ubyte.gz"
    plain = gzip.decompress(path.read_bytes())
    path.write_bytes(gzip.compress(plain[:7]) + gzip.compress(plain[7:]) + bytes(5))
    check(data, written)


def test_classes_name_ids_or_order_them(data):
    written = write_idx(data)
    check(data, written, classes="9,8,7,6,5,4,3,2,1,0")
    named = {split: (images, ["jihgfedcba"[int(id)] for id in ids]) for split, (images, ids) in written.items()}
    assert check(data, named, classes=list("jihgfedcba")).classes == tuple("jihgfedcba")
    fails(data, "row 2", "--classes", classes="a,b")


def test_exclude_takes_files_and_keys(data):
    images, ids = write_idx(data)["train"]
    cut(data / "t10k-images-idx3-ubyte")
    kept = [number for number in range(30) if number not in (1, 2, 4)]
    check(data, {"train": (images[kept], [ids[at] for at in kept])}, exclude=["t10k-images*", "*:[124]"])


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
    fails(data / "ten/cifar-10.tar.gz", "Unpack it")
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


@pytest.mark.parametrize(("compress", "label_type"), [(True, np.uint8), (False, np.uint8), (True, np.float64)])
def test_svhn(data, compress, label_type):
    check(data, write_svhn(data, compress=compress, label_type=label_type))


def test_matlab_7_3(data):
    fails(put(data / "train_32x32.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(500)), "7.3", "-v7")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_keras_npz(data, save, order):
    train, test, ids = pixels(11), pixels(5), np.arange(11) % 3 - 1
    stored = {"x_train": train, "y_train": ids[:, None].astype(">i2"), "x_test": test, "y_test": np.ones(5)}
    save(data / "set.npz", **{name: np.asarray(array, order=order) for name, array in stored.items()})
    written = {"train": (train, [None if id < 0 else str(id) for id in ids]), "test": (test, ["1"] * 5)}
    check(data, written)
    assert examples(check(data / "set.npz", written))[0][0] == "set.npz/x_train:0"


def test_npz_shapes_and_labels(data):
    path, grey, colour, names = data / "a.npz", pixels(5, (6, 5, 1)), pixels(5), list("bébab")
    np.savez(path, images=grey[..., 0], labels=names)
    assert examples(check(path, {"train": (grey, names)}))[4][0] == "a.npz:4"
    np.savez(path, images=colour.transpose(0, 3, 1, 2), labels=[1] * 5, classes=["z", "y"])
    assert check(path, {"train": (colour, ["y"] * 5)}).classes == ("z", "y")
    np.savez(path, images=colour, labels=np.asfortranarray([[1, 0], [1, 1], [0, 0], [-1, -1], [0, 1]]))
    assert check(path, {"train": (colour, [["p"], ["p", "q"], [], None, ["q"]])}, classes="p,q").multi_label
    np.savez(path, colour, np.arange(5))
    check(path, {"train": (colour, list("01234"))}, image_feature="arr_0", label_columns="arr_1")
    np.savez(path, images=np.concatenate([colour, np.zeros_like(grey)], axis=3))
    check(path, {"train": (np.zeros_like(colour) + np.uint8([255, 0, 0]), [None] * 5)}, background="red")


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"images": pixels(3) / 255}, "uint8"),
        ({"images": pixels(3, (3, 8, 3))}, "first or last"),
        ({"images": pixels(3, (784,))}, "(3, 784)"),
        ({"images": pixels(3), "labels": [0, 1]}, "2 labels"),
        ({"images": pixels(3), "labels": [0, 1, 0.5]}, "row 2"),
        ({"images": pixels(3), "labels": [[0, 2]] * 3}, "0 or 1"),
        ({"images": pixels(3), "labels": np.array([1, "a", None])}, "never loaded"),
        ({"images": pixels(3), "fine_labels": [0] * 3}, "--label_columns"),
        ({"x_train": pixels(3), "y_train": [0] * 3, "y_test": [0]}, "y_test"),
        ({"weights": pixels(3)}, "--image_feature"),
    ],
)
def test_unclear_npz(data, stored, words):
    np.savez(data / "a.npz", **stored)
    fails(data, "a.npz", words)


def write_npz(folder, save=np.savez_compressed):
    save(folder / "a.npz", images=pixels(2000), labels=np.arange(2000))


def write_shards(folder, compress=False):
    for name in ("train-00000-of-00002", "train-00001-of-00002"):
        write_records(folder / name, ({"image": png(image), "label": 1} for image in pixels(20)), compress)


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


def test_threads_unpack_a_file_once(data, monkeypatch):
    write_npz(data)
    source = source_of(data)
    tables, unpacked, pieces = packs(source), [], blobs.Blob.pieces
    blobs._spools.clear()
    monkeypatch.setattr(blobs.Blob, "pieces", lambda blob: unpacked.append(blob) or pieces(blob))
    with ThreadPoolExecutor(4) as pool:
        images = np.concatenate(list(pool.map(lambda table: list(source.read(table)), tables)))
    assert np.array_equal(images, pixels(2000))
    assert len(unpacked) == 1


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(("image", "label"), [("image/encoded", "image/class/label"), ("photo", "label")])
def test_tfrecords_under_any_name(data, compress, image, label):
    train, test = pixels(9), pixels(3)
    records = [{image: png(one), label: number - 1, "id": b"x"} for number, one in enumerate(train)]
    write_records(data / "flowers_train.dat", records, compress)
    write_records(data / "test/part", ({image: png(one)} for one in test), compress)
    put(data / "README", "words")
    put(data / "notes.odd", "words")
    written = {"train": (train, [None, *"01234567"]), "test": (test, [None] * 3)}
    check(data, written)
    assert examples(check(data / "flowers_train.dat", {"train": written["train"]}))[8][0] == "flowers_train.dat:8"


def test_tfrecord_features(data):
    path, left, right = data / "a.tfrecord", pixels(2), pixels(2, (4, 4, 1))
    pairs = zip(left, right, strict=True)
    write_records(path, ({"left": png(a), "right": png(b), "label": "é".encode(), "on": [0, 1]} for a, b in pairs))
    fails(path, "'left', 'right'", "--image_feature")
    fails(path, "--label_columns nothing", image_feature="left", label_columns="nothing")
    check(path, {"train": (left, ["é"] * 2)}, image_feature="left")
    assert check(path, {"train": (right, ["1"] * 2)}, image_feature="right", label_columns="on").multi_label
    write_records(path, ({"image_raw": one.tobytes(), "height": 6, "width": 5, "depth": 3} for one in left))
    check(path, {"train": (left, [None] * 2)})
    write_records(path, [{"image_raw": left.tobytes()}])
    fails(path, "neither encoded images")
    write_records(path, [{"image": png(left[0]), "label": 1}, {"image": png(left[0])}])
    fails(path, "record 2", "lacks 'label'")
    write_records(path, [{"image": png(right[0])}] * 20 + [{"image": png(left[0])}])
    fails(path, "record 21", "--channels")
    assert len(examples(source_of(path, channels=3))) == 21


def test_the_source_does_not_grow_with_its_files(data):
    content = write_records(data / "0.tfrecord", [{"image": png(pixels(1)[0])}]).read_bytes()
    size = len(pickle.dumps(source_of(data)))
    for number in range(1500):
        put(data / f"{number}.tfrecord", content)
    source = source_of(data)
    assert (len(pickle.dumps(source)), len(list(source.parts()))) == (size, 1500)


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


def test_strays_leave_a_folder_of_images_what_it_is(pets, data):
    support.write_images(data, {"": 2})
    for folder in (pets, data):
        write_npz(folder)
        write_shards(folder)
        put(folder / "manifest.json", "{}")
        assert isinstance(source_of(folder), FolderSource)
    with pytest.raises(InputError, match="without --labels"):
        source_of(pets, label_columns="coarse")
    with pytest.raises(InputError, match="--image_feature cannot apply"):
        source_of(pets, image_feature="image")


def test_a_remote_folder_of_images_costs_one_more_listing(pets, gcs):
    write_npz(pets)
    gcs.upload(pets, "in")
    assert isinstance(source_of("gs://bucket/in"), FolderSource)
    assert [verb for verb, _ in gcs.requests if verb != "bucket"] == ["list", "list"]  # that one is the client's own


def test_options_that_cannot_apply(data, tmp_path):
    write_idx(data)
    fails(data, "--layout cannot apply", layout="flat")
    fails(data, "--labels cannot apply", labels=put(tmp_path / "labels.csv", "path,label\n"))
    fails(data, "--image_feature cannot apply", image_feature="image")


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
    about = again / "manifest.json"
    about.write_text(about.read_text().replace('"png"', '"float32"'))
    fails(again, "float32")


def test_build_keeps_flags_and_reads_them_back(data, out, command):
    np.savez(data / "a.npz", images=pixels(3), labels=[[1, 0], [0, 0], [1, 1]])
    command("build", "--input", data / "a.npz", "--output", out, "--classes=z,y")
    assert support.labels(out) == {"a.npz:0": ["z"], "a.npz:1": [], "a.npz:2": ["z", "y"]}
    assert check(out, {"train": (pixels(3), [["z"], [], ["z", "y"]])}).multi_label


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x_holdout": pixels(2)}, "'x_holdout', which would not be read"),
        ({"x_test": pixels(2), "test_classes": [0, 1]}, "'test_classes'"),
    ],
)
def test_no_array_is_passed_over_in_silence(tmp_path, out, command, arrays, words):
    np.savez(tmp_path / "set.npz", x_train=pixels(2), y_train=[0, 1], **arrays)
    assert words in command("build", "--input", tmp_path / "set.npz", "--output", out, status=2)


def test_record_files_keep_their_splits_and_renumbering_is_reported(tmp_path, out, command):
    for name, label in (("trainset", 1), ("testset", 5)):
        write_records(tmp_path / f"in/{name}.tfrecord", [{"image": png(pixels(1, seed=label)[0]), "label": label}])
    arguments = "build", "--input", tmp_path / "in", "--output", out
    assert "the class 1 has the id 0" in command(*arguments)
    assert list(support.manifest(out)["splits"]) == ["train", "test"]
    np.savez(tmp_path / "in/more.npz", images=pixels(2))
    assert "both TFRecords and 'more.npz'" in command(*arguments, status=2)
