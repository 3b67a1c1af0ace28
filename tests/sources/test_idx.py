"""IDX files, as MNIST has them."""

import pytest

from tests.container_files import pixels, png, write_idx
from tests.sources.reading import check, cut, examples, fails
from tests.support import put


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
