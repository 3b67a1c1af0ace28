"""Parquet files that Hugging Face's `datasets` wrote, listed and read without a pipeline."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import noise, put, saved
from transforms import storage
from transforms.config.build import BuildConfig
from transforms.errors import InputError
from transforms.sources.detect import open_source

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
IMAGES = [saved(noise(number)) for number in range(3)]


def write(path, labels=(1, 0, -1), names=("zebra", "ant"), cells=None):
    import datasets

    label = datasets.ClassLabel(names=list(names))
    kinds = {"image": datasets.Image(), "label": datasets.List(label) if isinstance(labels[0], list) else label}
    columns = {"image": cells or [{"bytes": data, "path": None} for data in IMAGES], "label": list(labels)}
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(columns, datasets.Features(kinds)).to_parquet(str(path), batch_size=2)
    return path


def opened(path, **options):
    return open_source(BuildConfig(input=str(path), output="/nowhere/out", **options))


def packs(source):
    return [rows for part in source.parts() for rows in source.list_part(part)]


def examples(source):
    return [
        (row["key"].decode(), row["split"], row["labels"], data)
        for rows in packs(source)
        for row, data in zip(rows.to_pylist(), source.read(rows), strict=True)
    ]


@pytest.mark.parametrize("form", ["data/{}-00000-of-00001-9f2c.parquet", "default/{}/0000.parquet"])
def test_splits_come_from_names_and_classes_from_each_files_metadata(tmp_path, form):
    hard, train = form.format("test_hard"), form.format("train")
    write(tmp_path / train)
    write(tmp_path / hard, names=("ant", "zebra"))
    put(tmp_path / "README.md", "A card.")
    source = opened(tmp_path)
    assert (source.classes, source.defaults.size) == (("zebra", "ant"), (224, 224))
    wanted = [(hard, "test_hard", [["zebra"], ["ant"], None]), (train, "train", [["ant"], ["zebra"], None])]
    assert examples(source) == [
        (f"{name}:{row}", split, labels[row], IMAGES[row]) for name, split, labels in wanted for row in range(3)
    ]


def test_lists_of_class_labels(tmp_path):
    source = opened(write(tmp_path / "a.parquet", labels=([0, 1], [], [1])))
    assert source.multi_label
    assert [labels for _, _, labels, _ in examples(source)] == [["ant", "zebra"], [], ["ant"]]


def test_a_large_row_group_is_not_read_to_list_it_and_once_for_all_packs(tmp_path, monkeypatch):
    images = [number.to_bytes(2) * 1000 for number in range(1500)]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"photo": images, "kind": ["x"] * 1500}), path, compression="none")
    lengths, read = [], storage.read
    monkeypatch.setattr(storage, "read", lambda *args: lengths.append(args[2]) or read(*args))
    source = opened(path, label_columns="kind")
    assert len(packs(source)) == 3
    assert sum(lengths) < path.stat().st_size / 10
    assert [data for *_, data in examples(source)] == images
    assert sum(lengths) < path.stat().st_size * 1.2


def test_faults_are_named(tmp_path):
    whole = write(tmp_path / "configs/one/train-00000-of-00001.parquet").read_bytes()
    put(tmp_path / "configs/two/train-00000-of-00001.parquet", whole)
    put(tmp_path / "cut/a.parquet", whole[:-20])
    put(tmp_path / "short/train-00000-of-00002.parquet", whole)
    write(tmp_path / "paths/a.parquet", cells=[{"bytes": None, "path": "gone.png"}] * 3)
    faults = {"configs": "several configurations", "cut": "cut short", "short": "lacks", "paths": "only the path"}
    for folder, words in faults.items():
        with pytest.raises(InputError, match=words):
            examples(opened(tmp_path / folder))
    assert len(examples(opened(tmp_path / "short", exclude=["train-00001-of-00002*"]))) == 3


def test_images_beside_a_table_stay_a_folder_of_images(tmp_path):
    put(tmp_path / "a.png", IMAGES[0])
    pq.write_table(pa.table({"file_name": ["a.png"]}), tmp_path / "metadata.parquet")
    assert not opened(tmp_path).labels_itself
