"""A stored dataset with boxes, masks, columns and a target. Its sources lie beside it."""

import csv
import io
import json
import shlex
import shutil
import statistics
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from tests.container_files import offline_tfds
from tests.dataset.test_features import store
from tests.dataset.test_report import Page
from tests.support import ROOT, manifest, put, read_shard, records, saved, tensorflow
from transforms.dataset import manifest as manifests
from transforms.dataset import open_dataset, tfds, verify
from transforms.dataset.records import frame
from transforms.errors import InputError

FIXTURE, SOURCES = ROOT / "tests/fixtures/format-2", ROOT / "tests/fixtures/format-2-sources"
VERSION = FIXTURE / "v0001"
CLASSES = ["background", "<b>disc", "slab"]
SPLITS = {"train": 5, "test": 2}


@pytest.fixture
def dataset(out):
    return shutil.copytree(VERSION, out)


def table():
    with (SOURCES / "table.csv").open(encoding="utf-8") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def test_it_opens_whole_and_holds_what_its_sources_say(command):
    assert "is whole: 7 examples" in command("verify", FIXTURE)
    opened, coco = open_dataset(FIXTURE), json.loads((SOURCES / "boxes.json").read_text())
    assert (opened.manifest["format_version"], opened.classes, opened.splits) == (2, CLASSES, SPLITS)
    stored = {record["key"][0].decode(): record for split in SPLITS for record in records(VERSION, split)}
    for image in coco["images"]:
        name = image["file_name"]
        record, row = stored[name], table()[name]
        boxes = [entry["bbox"] for entry in coco["annotations"] if entry["image_id"] == image["id"]]
        corners = [side for x, y, width, height in boxes if width for side in (x, y, x + width, y + height)]
        in_pixels = np.reshape(record["boxes"], (-1, 2)) * (image["width"], image["height"])
        assert in_pixels.ravel().tolist() == pytest.approx(corners)
        assert np.array_equal(pixels(record["mask"][0]), pixels((SOURCES / "masks" / name).read_bytes()))
        assert (record["note"], record["visits"]) == ([row["note"].encode()], [int(row["visits"])])
        assert record["target"] == [float(row["angle"])]


@pytest.mark.parametrize("split", [*SPLITS, None])
def test_stats_equal_a_plain_count(split):
    stats = open_dataset(FIXTURE).stats(split)
    stored = [record for name in SPLITS if split in (name, None) for record in records(VERSION, name)]
    objects = Counter(label for record in stored for label in record["box_labels"])
    values = Counter(value for record in stored for value in pixels(record["mask"][0]).ravel().tolist())
    assert stats["objects"] == [objects[number] for number in range(3)]
    assert stats["pixels"] == [values[number] for number in range(3)]
    assert stats["background"] == sum(not record["boxes"] for record in stored)
    angles = [record["target"][0] for record in stored]
    plain = {"mean": statistics.mean(angles), "std": statistics.pstdev(angles), "min": min(angles), "max": max(angles)}
    assert stats["targets"]["angle"] == pytest.approx({"count": len(angles), "missing": 0, **plain})
    assert stats["columns"]["age"]["missing"] == sum(np.isnan(record["age"][0]) for record in stored)


@pytest.mark.parametrize("without", [(), ("target",), ("target", "masks")])
def test_tfds_reads_every_feature(dataset, without):
    about = manifest(dataset)
    about["options"] = {name: value for name, value in about["options"].items() if name not in without}
    for name, data in tfds.tfds_files(about).items():
        put(dataset / name, data)
    builder = offline_tfds().builder_from_directory(str(dataset))
    config = offline_tfds().ReadConfig(interleave_cycle_length=1)
    pairs = builder.as_dataset(split="train", as_supervised=True, read_config=config).as_numpy_iterator()
    examples = builder.as_dataset(split="train", read_config=config).as_numpy_iterator()
    for record, example, (_, answer) in zip(records(dataset), examples, pairs, strict=True):
        expected = {name: record[name][0] for name in ("age", "visits", "note", "target")}
        expected |= {name: record[name] for name in ("box_labels", "box_crowd", "box_difficult")}
        expected |= {"boxes": np.reshape(record["boxes"], (-1, 4)), "mask": pixels(record["mask"][0])[..., None]}
        np.testing.assert_equal({name: example[name] for name in expected}, expected)
        answers = expected["target"], expected["mask"], {"boxes": expected["boxes"], "labels": expected["box_labels"]}
        np.testing.assert_equal(answer, answers[len(without)])


@pytest.mark.parametrize("field", ["objects", "background", "pixels", "targets", "columns"])
def test_verify_counts_the_stats_again(dataset, field):
    stats = json.loads((dataset / "stats.json").read_text())
    stats["splits"]["train"][field] = stats["splits"]["test"][field]
    store(dataset, manifest(dataset), "stats.json", json.dumps(stats).encode())
    (problem,) = verify.find_problems(open_dataset(dataset))
    assert f"differs in `{field}` from a count of the records of train" in problem


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("label", lambda flags: [1 - flag for flag in flags], "has a label that differs"),
        ("boxes", lambda sides: [side + 1 for side in sides], "has a box that is empty or leaves"),
        ("box_crowd", lambda flags: [*flags, 0], "does not have one class and two flags"),
        ("mask", lambda masks: [saved(pixels(masks[0]).T)], "has a mask that is not one channel of its image's size"),
        ("mask", lambda masks: [saved(pixels(masks[0]) | 8)], "has a label that differs"),
        ("mask", lambda masks: [masks[0][:45]], "has a mask that is not a PNG"),
    ],
)
def test_verify_finds_annotations_that_do_not_fit(dataset, name, change, words):
    tf, shard, framed = tensorflow(), "test-00000-of-00001.tfrecord", []
    for record in tf.compat.v1.io.tf_record_iterator(str(dataset / shard)):
        example = tf.train.Example.FromString(record)
        feature = example.features.feature[name]
        values = getattr(feature, feature.WhichOneof("kind")).value
        values[:] = change(values)
        framed += frame(example.SerializeToString())
    store(dataset, manifest(dataset), shard, b"".join(framed))
    (problem,) = verify.find_problems(open_dataset(dataset))
    assert f"{shard}: record 1 {words}" in problem


@pytest.mark.parametrize("options", [{"target": "angle"}, {"target": ["angle", "speed"]}, {"columns": {"x": "int64"}}])
def test_options_that_disagree_with_the_features_are_refused(out, options):
    about = manifest(VERSION)
    about["options"] |= options
    put(out / "manifest.json", json.dumps(about | {"checksum": manifests.checksum(about)}))
    with pytest.raises(InputError, match="is damaged"):
        open_dataset(out)


def test_as_an_input_it_is_refused_and_its_export_builds_the_same(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refusal = command("build", "--input", FIXTURE, "--output=lossy", status=2)
    export, build = (shlex.split(line)[1:] for line in refusal.partition("its export: ")[2].split("&&"))
    command(*export)
    summary = command(*build, "--encoding=png")
    assert "boxes and masks of 3 classes, 1 target" in summary and "1 background image" in summary

    def by_image(folder, split):
        stored = (record for path in folder.glob(f"{split}-*.tfrecord") for record in read_shard(path))
        return {
            pixels(record["image"][0]).tobytes(): record | {"key": 0, "image": 0, "mask": pixels(record["mask"][0])}
            for record in stored
        }

    for split in SPLITS:
        np.testing.assert_equal(by_image(tmp_path / "rebuilt", split), by_image(VERSION, split))
        assert open_dataset("rebuilt").stats(split) == open_dataset(FIXTURE).stats(split) | {"empty_boxes": 0}
    page = Page(tmp_path / "rebuilt/report.html")
    assert all(link.startswith("data:") for link in page.links) and "script" not in page.tags
    assert all(words in page.text for words in ("<b>disc (crowd)", "note <script>", "Box sizes", "angle 7 0"))
    assert len(page.sheets()) == 7 + len(CLASSES)
