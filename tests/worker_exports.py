"""An export that every kind of remote worker must get right, in the manner of `worker_cases`."""

from tests.support import ROOT, shards


def an_export(run, gcs, command, tmp_path):
    """A folder of versions, exported over an older export in another format."""
    versions = ROOT / "tests/fixtures/format-1"
    gcs.upload(versions, "dataset")
    dataset, job = gcs.files("dataset"), ["export", "gs://bucket/dataset", "--output=gs://bucket/exported"]
    command(*job, "--format=dali_index")
    assert "7 examples" in run(*job, "--format=tfrecord", "--name={split}/{shard}.tfrecords", "--overwrite")
    stored = shards(versions / "v0001")
    expected = {f"{name.split('-')[0]}/{int(name.split('-')[1])}.tfrecords": data for name, data in stored.items()}
    exported = gcs.files("exported")
    assert exported.pop(".export.json")
    assert exported == expected
    assert gcs.files("dataset") == dataset
