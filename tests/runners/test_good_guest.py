"""A build that is called from Python leaves the calling program, and its other builds, alone."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from beam_jobs.build import BuildConfig, build
from tests.support import manifest, put, tree, write_images
from transforms.errors import JobError


def pipeline_threads():
    return [thread for thread in threading.enumerate() if "run_job" in thread.name]


def test_an_interrupted_build_changes_nothing_after_it_has_raised(pets, out, gcs):
    gcs.upload(pets, "in")
    build(BuildConfig(input=pets, output=out, size=8))
    before, threads, raised = tree(out), [], threading.Event()

    def interrupt_the_listing(verb, name):
        if verb == "list" and not raised.is_set():
            threads.extend(pipeline_threads())
            if threads:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                raised.wait(30)

    gcs.fault = interrupt_the_listing
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has a job in the background ignore it
    with pytest.raises(KeyboardInterrupt):
        build(BuildConfig(input="gs://bucket/in", output=out, size=4, overwrite=True), ["--direct_num_workers=1"])
    raised.set()
    for thread in threads:
        thread.join()
    assert tree(out) == before


def test_one_builds_failure_does_not_stop_another(pets, tmp_path, gcs):
    gcs.upload(pets, "good")
    gcs.upload(pets, "bad")
    bad_is_listing, good_is_decoding, bad_has_failed = (threading.Event() for _ in range(3))

    def overlap(verb, name):
        if verb == "download" and name.startswith("good"):
            good_is_decoding.set()
            bad_has_failed.wait(30)
        elif verb == "download":
            return 403
        elif verb == "list" and name.startswith("bad") and pipeline_threads():
            bad_is_listing.set()
            good_is_decoding.wait(30)

    def run(name):
        return build(BuildConfig(input=f"gs://bucket/{name}", output=tmp_path / name, size=8))

    gcs.fault = overlap
    with ThreadPoolExecutor() as pool:
        bad = pool.submit(run, "bad")
        assert bad_is_listing.wait(30)
        good = pool.submit(run, "good")
        assert isinstance(bad.exception(), JobError)
        bad_has_failed.set()
        assert good.result().manifest["counts"]["written"] == 23


def test_a_script_needs_no_main_guard_and_runs_once(tmp_path, out):
    images = write_images(tmp_path / "in", {"a": 150, "b": 150})  # enough for the job to start a helper process
    script = f"""
from beam_jobs.build import BuildConfig, build
print("started")
build(BuildConfig(input={str(images)!r}, output={str(out)!r}, size=8), ["--direct_num_workers=2"])
"""
    done = subprocess.run([sys.executable, put(tmp_path / "script.py", script)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
    assert "leaked" not in done.stderr
    assert manifest(out)["counts"]["written"] == 300
