"""A job with every selecting flag, which each kind of remote worker must get right."""

import json

from tests.support import put, write_images
from tests.worker_cases import SMALL, assert_is_local_build


def a_selection(run, gcs, command, tmp_path):
    source = write_images(tmp_path / "zoo", {"cat": 14, "lion": 10, "dog": 10, "eel": 2, "rat": 6})
    gcs.upload(source, "in")
    class_map = put(tmp_path / "map.txt", "lion=cat\nrat=\n")  # only the launcher reads it
    options = [*SMALL, f"--class_map={class_map}", "--min_per_class=3", "--max_per_class=20", "--limit=18", "--folds=3"]
    gcs.requests.clear()
    run("build", "--input=gs://bucket/in", "--output=gs://bucket/out", *options)
    assert len({name for verb, name in gcs.requests if verb == "download" and name.startswith("in/")}) == 18
    command("build", "--input", source, "--output", tmp_path / "local", *options)
    assert_is_local_build(gcs, command, "out", tmp_path / "local")
    about, stats = (json.loads(gcs.files("out")[name]) for name in ("manifest.json", "stats.json"))
    assert about["classes"] == ["cat", "dog"]
    assert [split["frequencies"] for split in stats["splits"].values()] == [[4, 2]] * 3
    left_out = {"class_map": 6, "min_per_class": 2, "max_per_class": 4, "limit": 12}
    assert about["ignored"] == {f"left out by --{flag}": count for flag, count in left_out.items()}
