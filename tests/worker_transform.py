"""A job with --transform, whose modules the workers cannot import."""

import json
from contextlib import chdir

from tests.support import noise, put
from tests.worker_cases import SMALL, assert_is_local_build, upload_pets

STEP = """
from shades import negative

def invert(image):
    return None if image[0, 0].tolist() == {corner} else negative(image)
"""


def a_transform(run, gcs, command, tmp_path):
    pets, folder = upload_pets(gcs, tmp_path), tmp_path / "own"
    put(folder / "own_step.py", STEP.format(corner=noise("cat/0003.png")[0, 0].tolist()))
    put(folder / "shades.py", "def negative(image):\n    return 255 - image\n")
    options = [*SMALL, "--encoding=raw", "--transform=own_step:invert"]
    with chdir(folder):
        command("build", "--input", pets, "--output", tmp_path / "local", *options)
        run("build", "--input=gs://bucket/in", "--output=gs://bucket/out", *options)
    assert_is_local_build(gcs, command, "out", tmp_path / "local")
    built = gcs.files("out")
    reject = json.loads(built["rejected.jsonl"])
    assert (reject["key"], reject["reason"]) == ("cat/0003.png", "filtered")
    stored = b"".join(data for name, data in built.items() if name.endswith(".tfrecord"))
    assert (255 - noise("dog/0001.png")).tobytes() in stored
