"""Every job, on each engine."""

from tests import worker_cases
from tests.worker_cases import SMALL, upload_pets

JOB = ["build", "--input=gs://bucket/in", "--output=gs://bucket/out", *SMALL]


def test_two_nights_of_a_table(run, gcs, command, tmp_path):
    worker_cases.two_nights_of_a_table(run, gcs, command, tmp_path)


def test_an_array_and_its_count(run, gcs, command, tmp_path):
    worker_cases.an_array_and_its_count(run, gcs, command, tmp_path)


def test_a_failure_arrives_as_our_own_message(run, gcs, tmp_path):
    upload_pets(gcs, tmp_path)
    printed = run(*JOB, "--max_pixels=1", status=1)
    assert "error: None of the 40 images can be used" in printed
    assert printed.endswith("gs://bucket/out/_work/rejected.jsonl.\n")


def test_a_flag_that_the_engine_lacks_is_refused(run, gcs, tmp_path):
    upload_pets(gcs, tmp_path)
    assert "Did you mean --splits?" in run(*JOB, "--splitz", "a=1", status=2)
    assert not gcs.files("out")
