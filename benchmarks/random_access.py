"""Compares a shuffled epoch through `indexed` with reading the same JPEGs as loose files, as `ImageFolder` does.

python benchmarks/random_access.py DATASET

The stored JPEGs are first copied to loose files in a temporary folder. Both sides start from nothing in each round, end
with a writable array, and are timed by the CPU time of one process, with the files in the page cache.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from transforms.dataset import Dataset, open_dataset
from transforms.dataset.reader import stored_examples


def write_loose_files(data: Dataset, split: str, folder: Path) -> list[str]:
    paths = [str(folder / f"{number}.jpg") for number in range(data.splits[split])]
    for path, stored in zip(paths, stored_examples(data, split), strict=True):
        Path(path).write_bytes(stored["image"])
    return paths


def read_loose_files(paths: Sequence[str], order: Sequence[int], mode: str) -> None:
    for number in order:
        with open(paths[number], "rb") as file:
            np.array(Image.open(file).convert(mode))


def read_indexed(data: Dataset, split: str, order: Sequence[int]) -> None:
    items = data.indexed(split, ("image", "label"))
    for number in order:
        items[number]


def cpu_seconds(epoch: Callable[[], None]) -> float:
    started = time.process_time()
    epoch()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--split", default="train")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    data = open_dataset(args.dataset)
    if data.manifest["image"]["encoding"] != "jpeg":
        parser.error("Build the dataset with --encoding jpeg.")
    mode = "L" if data.manifest["image"]["channels"] == 1 else "RGB"
    order = np.random.default_rng(0).permutation(data.splits[args.split]).tolist()
    with tempfile.TemporaryDirectory() as folder:
        paths = write_loose_files(data, args.split, Path(folder))
        epochs = {
            "indexed": lambda: read_indexed(data, args.split, order),
            "loose files": lambda: read_loose_files(paths, order, mode),
        }
        rounds = [{name: cpu_seconds(epoch) for name, epoch in epochs.items()} for _ in range(1 + args.rounds)]
    speeds = {
        name: len(order) / statistics.median(times[name] for times in rounds[1:]) for name in epochs
    }  # 0 warms up
    for name, speed in speeds.items():
        print(f"{name:15}{speed:10,.0f} images a CPU second")
    print(f"ratio: {speeds['indexed'] / speeds['loose files']:.2f}")


if __name__ == "__main__":
    main()
