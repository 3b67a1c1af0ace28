"""Jobs on archives that every kind of remote worker must get right, in the manner of `worker_cases`."""

import shutil
from pathlib import Path

from tests.support import write_images
from tests.worker_cases import SMALL, assert_is_local_build, write_clinic


def archives(run, gcs, command, tmp_path):
    """A zip with a table inside it, and a compressed tar, which the workers read from the work folder."""
    clinic, options = tmp_path / "clinic", [*SMALL, "--label_columns=finding", "--max_rejected=1"]
    write_clinic(clinic, 30)
    gcs.put("clinic.zip", Path(shutil.make_archive(clinic, "zip", tmp_path, "clinic")).read_bytes())
    inside = ["--input=gs://bucket/clinic.zip", "--labels=gs://bucket/clinic.zip/clinic/labels.csv"]
    run("build", *inside, "--output=gs://bucket/zip", *options)
    command("build", "--input", clinic, "--labels", clinic / "labels.csv", "--output", tmp_path / "zip", *options)
    assert_is_local_build(gcs, command, "zip", tmp_path / "zip")

    pets = write_images(tmp_path / "pets", {"cat": 25, "dog": 15})
    gcs.put("pets.tar.gz", Path(shutil.make_archive(pets, "gztar", tmp_path, "pets")).read_bytes())
    gcs.requests.clear()
    run("build", "--input=gs://bucket/pets.tar.gz", "--output=gs://bucket/tar", *SMALL)
    assert [name for _, name in gcs.requests if name.startswith("tar/_work/") and name.endswith(".tar")]
    command("build", "--input", pets, "--output", tmp_path / "tar", *SMALL)
    assert_is_local_build(gcs, command, "tar", tmp_path / "tar")
