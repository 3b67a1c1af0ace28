"""The export job on other runners than the local one."""

import pytest

from tests import worker_exports
from tests.runners.test_portable import SERVER
from tests.runners.test_real_workers import run_staged_graph, service  # noqa: F401
from tests.support import ROOT

JOB = ["export", "gs://bucket/dataset", "--output=gs://bucket/out", "--format=tfrecord"]


def test_real_workers(service, gcs, command, tmp_path):  # noqa: F811
    service.on_submit = lambda _: run_staged_graph(gcs)
    worker_exports.an_export(lambda *flags: command(*flags, *service.flags), gcs, command, tmp_path)


def test_a_dry_run_writes_nothing(service, gcs, command):  # noqa: F811
    gcs.upload(ROOT / "tests/fixtures/format-1", "dataset")
    assert "Nothing was submitted" in command(*JOB, *service.flags, "--dry_run=true")
    assert not gcs.files("out")


@pytest.mark.parametrize("job", [[*JOB, "--output=out"], ["export", "dataset", *JOB[2:]]])
def test_local_paths_are_refused(service, command, job):  # noqa: F811
    for runner in (service.flags, SERVER):
        assert "is on this machine" in command(*job, *runner, status=2)
