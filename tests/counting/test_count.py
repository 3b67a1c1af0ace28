"""`count`, on records that TensorFlow wrote."""

import json

import numpy as np
import pytest

from tests.container_files import write_records
from tests.support import put, tree
from transforms.counting import record_labels
from transforms.storage import globs


def write_labels(path, labels, compress=False, feature="label"):
    examples = [{"pixels": b"anything"} | ({} if label is None else {feature: label}) for label in labels]
    return write_records(path, examples, compress)


@pytest.fixture
def count(tmp_path, out, command):
    def run(*flags, status=0):
        printed = command("count", "--input", tmp_path / "in/*", "--output", out, *flags, status=status)
        return printed if status else np.load(out / "binary_freq.npy").tolist()

    return run


def test_flags_equal_a_plain_count(tmp_path, out, count, monkeypatch):
    monkeypatch.setattr(record_labels, "_BATCH", 100)
    flags = (np.random.default_rng(0).random((1031, 7)) < np.linspace(0, 0.9, 7)).astype(int)
    write_labels(tmp_path / "in/a", flags[:530].tolist())
    write_labels(tmp_path / "in/b.dat", [*flags[530:].astype(float).tolist(), [-1] * 7], compress=True)
    write_labels(tmp_path / "in/0-empty", [])
    assert count() == np.stack([1031 - flags.sum(0), flags.sum(0)], axis=1).tolist()
    total = json.loads((out / "stats.json").read_text())["total"]
    assert (total["examples"], total["labelled"]) == (1032, 1031)
    assert total["positive_weights"] == pytest.approx([1, *((1031 - flags.sum(0)[1:]) / flags.sum(0)[1:])])


@pytest.mark.parametrize(
    ("labels", "flags", "expected"),
    [
        ([[0], [2], [2], [-1]], [], [[2, 1], [3, 0], [1, 2]]),
        ([[0], [1], [1]], ["--classes", "a,b,c"], [[2, 1], [1, 2], [3, 0]]),
        ([[0], [1], [1]], ["--label_format", "flags"], [[1, 2]]),
        ([[0, 1], [1, 1, 2], []], ["--label_format", "ids", "--classes", "4"], [[2, 1], [1, 2], [2, 1], [3, 0]]),
    ],
)
def test_label_formats(tmp_path, count, labels, flags, expected):
    write_labels(tmp_path / "in/a", labels, feature="y")
    assert count("--label_feature", "y", *flags) == expected


@pytest.mark.parametrize(
    ("label", "words"),
    [
        (None, "has no feature 'label'"),
        ([1, 0], "length 2, where 3"),
        ([0, 5, 1], "--label_format ids"),
        ([0, -1, 1], "not all 0 or 1"),
    ],
)
def test_a_bad_label_is_located(tmp_path, out, count, label, words):
    write_labels(tmp_path / "in/a", [[0, 1, 1]])
    write_labels(tmp_path / "in/b", [[0, 1, 1], [0, 0, 1], label])
    printed = count(status=1)
    assert "in/b: record 3 " in printed
    assert words in printed
    assert not out.exists()


@pytest.mark.parametrize(("compress", "cut"), [(False, False), (False, True), (True, True)])
def test_a_corrupt_record_is_located(tmp_path, count, compress, cut):
    path = write_labels(tmp_path / "in/a", [[1]] * 5, compress)
    data = path.read_bytes()
    put(path, data[:-10] if cut else data[:-10] + b"?" + data[-9:])
    assert f"in/a: record {'' if compress else 5}" in count(status=1)


def test_no_match_is_unusable_input(count, out):
    assert "matches no file" in count(status=2)
    assert not out.exists()


def test_our_own_dataset_on_gcs(pets, gcs, out, command):
    command("build", "--input", pets, "--output", "gs://bucket/set", "--size=8", "--shard_size=10")
    for pattern in ("gs://bucket/set", "gs://bucket/s?t/train-*"):
        command("count", "--input", pattern, "--output", out)
        assert tree(out)["binary_freq.npy"] == gcs.files("set")["binary_freq.npy"]
    assert "no count wrote" in command("count", "--input", "gs://bucket/set", "--output", "gs://bucket/set", status=2)


def test_globs(tmp_path):
    for name in ("a1", "a[1]", ".a", "d/a2", "d/e/a3", "d/b"):
        put(tmp_path / name, "")
    found = {
        pattern: [path[len(str(tmp_path)) + 1 :] for path in globs.expand(f"{tmp_path}/{pattern}")]
        for pattern in ("*", "a[1]", "*/a*", "**/a?", "d/**")
    }
    assert found == {
        "*": ["a1", "a[1]"],
        "a[1]": ["a[1]"],
        "*/a*": ["d/a2"],
        "**/a?": ["a1", "d/a2", "d/e/a3"],
        "d/**": ["d/a2", "d/b", "d/e/a3"],
    }
