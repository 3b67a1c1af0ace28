"""The public functions and transforms, through the examples that the docs show."""

import functools
import runpy

import pytest

from tests.support import ROOT, keys, put, saved, scene
from transforms.count_classes import BinaryFrequencyFn


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.strip()

    return run


def test_from_python(example, pets, out):
    assert example("from_python.py", pets, out) == "{'train': 18, 'eval': 5}"


def test_own_pipeline(example, pets, out):
    put(pets / "cat/draft.png", saved(scene(8, 8)))
    assert example("own_pipeline.py", pets, out) == str(out)
    assert len(keys(out)) == 23


def test_single_stages(example, pets):
    put(pets / "cat/broken.png", "no")
    assert example("single_stages.py", pets) == "[[11.0, 12.0], [15.0, 8.0], [20.0, 3.0]]"


def test_frequencies_in_three_merge_orders():
    batches = [[["a"], ["a", "b"]], [None, []], [["b"], ["c"], ["b"]], [None], [[]]]
    fn = BinaryFrequencyFn()
    parts = [fn.add_input(fn.create_accumulator(), batch) for batch in batches]
    for counts in (
        functools.reduce(fn.add_input, batches, fn.create_accumulator()),
        fn.merge_accumulators(reversed(parts)),
        fn.merge_accumulators([fn.merge_accumulators(parts[2:]), fn.merge_accumulators(parts[:2])]),
    ):
        assert fn.extract_output(counts).binary_frequencies("abcd").tolist() == [[5, 2], [4, 3], [6, 1], [7, 0]]
