"""A job of several inputs that every kind of remote worker must get right, in the manner of `worker_cases`."""

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import noise, saved
from tests.worker_cases import SMALL, assert_is_local_build, upload_pets


def several_inputs(run, gcs, command, tmp_path):
    """A Parquet file of three row groups, and a folder that shares a class with it."""
    pets, file = upload_pets(gcs, tmp_path).rename(tmp_path / "in"), tmp_path / "test-00000-of-00001.parquet"
    images = [{"bytes": saved(noise(f"row {number}")), "path": None} for number in range(12)]
    pq.write_table(pa.table({"image": images, "label": ["dog", "fox"] * 6}), file, row_group_size=5)
    gcs.put(f"hub/{file.name}", file.read_bytes())
    inputs = [f"--input=gs://bucket/hub/{file.name}", "--input=gs://bucket/in"]
    assert "52 examples" in run("build", *inputs, "--output=gs://bucket/out", *SMALL)
    command("build", "--input", file, "--input", pets, "--output", tmp_path / "local", *SMALL)
    assert_is_local_build(gcs, command, "out", tmp_path / "local")
