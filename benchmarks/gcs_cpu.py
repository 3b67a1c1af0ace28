"""The GCS client's CPU time for each image: python -m benchmarks.gcs_cpu IMAGES [--copies N] [--rounds N]

It is the CPU time of a build from and to gs://, less that of the same build on a RAM disk. The server is a loopback
fake without TLS. It runs in this process, so its own time is not counted.
"""

import argparse
import os
import resource
import statistics
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.timing import build_command, measure
from tests.fake_gcs import FakeGcs

RAM_DISK = "/dev/shm" if os.path.isdir("/dev/shm") else None


def cpu_seconds(source: object, output: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measure(build_command(source, output))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(images: Path, copies: int, rounds: int) -> None:
    costs = []
    with tempfile.TemporaryDirectory(dir=RAM_DISK) as scratch, FakeGcs() as gcs:
        os.environ["STORAGE_EMULATOR_HOST"] = gcs.url
        folder = workloads.write(images, Path(scratch, "in"), copies)
        gcs.upload(folder, "in")
        count = len(gcs.objects)
        for number in range(rounds):
            local = cpu_seconds(folder, f"{scratch}/out-{number}")
            remote = cpu_seconds("gs://bucket/in", f"gs://bucket/out-{number}")
            costs.append((remote - local) / count * 1000)
            print(f"RAM disk {local:.2f} s, gs:// {remote:.2f} s: {costs[-1]:.2f} ms an image", flush=True)
    print(f"{count:,} images: a median of {statistics.median(costs):.2f} ms an image")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--copies", type=int, default=20, help="How many times each image is used.")
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
