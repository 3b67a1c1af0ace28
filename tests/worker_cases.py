"""Jobs that every kind of remote worker must get right. Each takes `run`, which runs a command on those workers."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import noise, put, saved, tree, write_images

SMALL = ["--size=8", "--shard_size=10"]


def comparable(files):
    """A dataset's files, less what differs from run to run or with the place of the input."""
    about = json.loads(files["manifest.json"])
    kept = {name: about[name] for name in ("classes", "counts", "rejected", "duplicates", "splits", "changes")}
    same = (".tfrecord", ".npy", "stats.json", "duplicates.jsonl", *about.get("extra_files", ()))
    return kept | {name: data for name, data in files.items() if name.endswith(same)}


def assert_is_local_build(gcs, command, prefix, local):
    assert comparable(gcs.files(prefix)) == comparable(tree(local))
    assert "is whole" in command("verify", f"gs://bucket/{prefix}")
    assert not [name for name in gcs.objects if "_work/" in name or "_unfinished" in name]


def write_clinic(folder, images):
    """Images of patients with a label table, a file that is cut short, and one image under two names."""
    rows = ["file,finding,patient"]
    for number in range(images):
        put(folder / f"scans/{number}.png", saved(noise(number)))
        rows.append(f"scans/{number}.png,{'abc'[number % 3]},p{number // 3}")
    put(folder / "scans/cut.png", saved(noise("cut"))[:60])
    put(folder / "scans/twin.png", saved(noise(0)))
    put(folder / "labels.csv", "\n".join([*rows, "scans/cut.png,a,p1", "scans/twin.png,a,p90", ""]))


def two_nights_of_a_table(run, gcs, command, tmp_path):
    """Rejects, duplicates, a label table, groups, and a second version that remembers a deleted image."""
    source, local = tmp_path / "clinic", tmp_path / "local"
    options = [*SMALL, "--versioned=true", "--splits=train=0.7,val=0.3", "--group_column=patient"]
    options += ["--label_columns=finding", "--max_rejected=1", "--duplicates=drop"]
    for version, images in (("v0001", 30), ("v0002", 36)):
        write_clinic(source, images)
        if version == "v0002":
            (source / "scans/7.png").unlink()
            del gcs.objects["in/scans/7.png"]
            put(source / "labels.csv", (source / "labels.csv").read_text().replace("scans/7.png,b,p2\n", ""))
        for name, data in tree(source).items():
            if gcs.files("in").get(name) != data:
                gcs.put(f"in/{name}", data)
        gcs.requests.clear()
        run(
            "build",
            "--input=gs://bucket/in",
            "--labels=gs://bucket/in/labels.csv",
            "--output=gs://bucket/out",
            *options,
        )
        read = {name for verb, name in gcs.requests if verb == "download" and name.startswith("in/scans/")}
        command("build", "--input", source, "--labels", source / "labels.csv", "--output", local, *options)
        assert_is_local_build(gcs, command, f"out/{version}", local / version)
        assert json.loads(gcs.files(f"out/{version}")["rejected.jsonl"])["key"] == "scans/cut.png"
        assert "scans/twin.png" in gcs.files(f"out/{version}")["duplicates.jsonl"].decode()
    assert read == {f"in/scans/{number}.png" for number in range(30, 36)}
    second = gcs.files("out/v0002")
    changed = {row["key"]: row["change"] for row in map(json.loads, second["changes.jsonl"].splitlines())}
    assert changed == {"scans/7.png": "removed"} | {f"scans/{number}.png": "added" for number in range(30, 36)}
    remembered = pq.read_table(pa.BufferReader(second["split_memory-00000.parquet"]))["group"].to_pylist()
    assert remembered == [None, *(f"p{number}" for number in range(10))]
    assert gcs.files("out")["LATEST"] == b"v0002\n"


def an_array_and_its_count(run, gcs, command, tmp_path):
    labels = np.arange(35) % 4
    np.savez(tmp_path / "set.npz", x_train=np.stack([noise(number) for number in range(35)]), y_train=labels)
    gcs.put("arrays/set.npz", (tmp_path / "set.npz").read_bytes())
    assert "35 examples" in run("build", "--input=gs://bucket/arrays/set.npz", "--output=gs://bucket/out", *SMALL)
    command("build", "--input", tmp_path / "set.npz", "--output", tmp_path / "local", *SMALL)
    assert_is_local_build(gcs, command, "out", tmp_path / "local")

    assert "35 records" in run("count", "--input=gs://bucket/out/*.tfrecord", "--output=gs://bucket/counted")
    assert json.loads(gcs.files("counted")["stats.json"])["total"]["frequencies"] == np.bincount(labels).tolist()


def upload_pets(gcs, tmp_path):
    pets = write_images(tmp_path / "pets", {"cat": 25, "dog": 15})
    gcs.upload(pets, "in")
    return pets
