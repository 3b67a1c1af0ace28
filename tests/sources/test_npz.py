"""NumPy's .npz archives."""

import numpy as np
import pytest

from tests.container_files import pixels
from tests.sources.reading import check, examples, fails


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
