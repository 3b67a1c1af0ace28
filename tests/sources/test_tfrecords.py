"""TFRecord files from other writers."""

import pickle

import numpy as np
import pytest

from tests import support
from tests.container_files import pixels, png, write_records
from tests.sources.reading import check, examples, fails, source_of
from tests.support import put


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


def test_record_files_keep_their_splits_and_renumbering_is_reported(tmp_path, out, command):
    for name, label in (("trainset", 1), ("testset", 5)):
        write_records(tmp_path / f"in/{name}.tfrecord", [{"image": png(pixels(1, seed=label)[0]), "label": label}])
    arguments = "build", "--input", tmp_path / "in", "--output", out
    assert "the class 1 has the id 0" in command(*arguments)
    assert list(support.manifest(out)["splits"]) == ["train", "test"]
    np.savez(tmp_path / "in/more.npz", images=pixels(2))
    assert "both TFRecords and 'more.npz'" in command(*arguments, status=2)
