"""Whole builds with masks, as TensorFlow and TFDS read them."""

import json

import numpy as np

from beam_jobs.build import BuildConfig, build
from tests.support import labels, manifest, noise, put, records, rejected, saved, tensorflow, tree


def read_masks(folder):
    decode = tensorflow().io.decode_png
    return {record["key"][0].decode(): decode(record["mask"][0]).numpy() for record in records(folder)}


def assert_holds(folder, masks):
    stored = read_masks(folder)
    assert {key: mask.tolist() for key, mask in stored.items()} == {
        key: mask[..., None].tolist() for key, mask in masks.items()
    }
    present = [sum(number in mask for mask in masks.values()) for number in range(len(manifest(folder)["classes"]))]
    assert np.load(folder / "binary_freq.npy").tolist() == [[len(masks) - count, count] for count in present]


def test_mask_files_reach_the_records_and_a_changed_one_the_next_version(tmp_path, out):
    import tensorflow_datasets as tfds

    root, masks = tmp_path / "set", {}
    for number in range(9):
        put(root / f"images/{number}.png", saved(noise(number, (8, 6))))
        masks[f"{number}.png"] = np.uint8([0, 1 + number % 2 * 2, 255])[noise(-number, (8, 6))[..., 0] % 3]
        put(root / f"masks/{number}_mask.png", saved(masks[f"{number}.png"]))
    mended = {key: masks.pop(key) for key in ("7.png", "8.png")}
    put(root / "masks/7_mask.png", b"broken")
    put(root / "masks/8_mask.png", saved(np.ones((5, 5), np.uint8)))
    config = BuildConfig(
        input=root / "images", masks=root / "masks", output=out, size="8x6", versioned=True, max_rejected=2
    )
    build(config)
    assert manifest(out / "v0001")["classes"] == ["0", "1", "2", "3"]
    assert rejected(out / "v0001") == {"7.png": "bad_mask", "8.png": "size_mismatch"}
    assert_holds(out / "v0001", masks)
    for example in tfds.as_numpy(tfds.builder_from_directory(out / "v0001").as_dataset(split="train")):
        assert np.array_equal(example["mask"][..., 0], masks[example["key"].decode()])

    mended["0.png"] = np.full((6, 8), 5, np.uint8)
    for key, mask in mended.items():
        put(root / "masks" / key.replace(".", "_mask."), saved(mask))
    build(config)
    assert_holds(out / "v0002", masks | mended)
    assert not [name for name in tree(out) if name.startswith("_work")]


def test_coco_shapes_are_painted_over_the_background(tmp_path, out):
    for name in "ab":
        put(tmp_path / f"set/{name}.png", saved(noise(name, (4, 2))))
    coco = {
        "images": [{"id": at, "file_name": f"{name}.png", "width": 4, "height": 2} for at, name in enumerate("ab")],
        "categories": [{"id": 7, "name": "zebra"}, {"id": 9, "name": "ant"}],
        "annotations": [
            {"id": 1, "image_id": 0, "category_id": 9, "segmentation": [[0, 0, 3, 0, 3, 2, 0, 2]]},
            {"id": 2, "image_id": 0, "category_id": 7, "segmentation": {"size": [2, 4], "counts": [1, 2, 5]}},
        ],
    }
    masks = put(tmp_path / "set/coco.json", json.dumps(coco))
    build(BuildConfig(input=tmp_path / "set", masks=masks, output=out, size=4, resize="pad"))
    padding = [255] * 4
    a, b = [padding, [2, 1, 2, 0], [1, 2, 2, 0], padding], [padding, [0] * 4, [0] * 4, padding]
    assert_holds(out, {"a.png": np.array(a), "b.png": np.array(b)})
    assert labels(out) == {"a.png": ["background", "zebra", "ant"], "b.png": ["background"]}


def test_a_value_without_a_name_stops_the_command(tmp_path, out, command):
    put(tmp_path / "set/a.png", saved(noise("a", (2, 1))))
    put(tmp_path / "set/a_seg.png", saved(np.uint8([[0, 128]])))
    folders = ["--input", tmp_path / "set", "--masks", tmp_path / "set", "--output", out]
    printed = command("build", *folders, "--mask_values", "0=background,255=cell", status=2)
    assert "does not name: 128. One such mask is 'a_seg.png'" in printed
