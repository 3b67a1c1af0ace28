"""Nothing is lost or mixed: the gate, the claim, repeated steps and faults on a local disk."""

import errno
import os
import shutil

import pytest

from tests.support import keys, manifest, noise, put, saved, shards, tree, write_images
from transforms import check_dataset, open_output, publish
from transforms.dataset.writing import output
from transforms.dataset.writing.lock import exclusive
from transforms.errors import ImageShardsError
from transforms.packs import packing
from transforms.shards import sharding
from transforms.storage.local import Local


@pytest.fixture
def build(pets, out, command):
    return lambda *more, status=0: command(
        "build", "--input", pets, "--output", out, "--size=8", "--shard_size=10", *more, status=status
    )


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_an_unchanged_rerun_does_nothing(build, pets, out, monkeypatch):
    build()
    before = stamps(out)
    put(pets / "cat/.DS_Store", "litter")
    monkeypatch.setattr(packing, "convert", None)
    assert "Already up to date" in build()
    assert "Already up to date" in build("--overwrite")
    assert stamps(out) == before


def test_a_different_dataset_needs_overwrite(build, pets, out):
    build("--splits", "a=0.5,b=0.5")
    before, sources = tree(out), tree(pets)
    assert "differs in --splits" in build(status=2)
    os.utime(pets / "cat/0000.png", ns=(1, 10**9))
    assert "its images or labels" in build("--splits", "a=0.5,b=0.5", status=2)
    assert "None of the" in build("--overwrite", "--max_pixels=1", status=1)
    assert {name: data for name, data in tree(out).items() if "_work" not in name} == before
    build("--overwrite")
    assert set(tree(out)) == {"manifest.json", *manifest(out)["files"], *shards(out)}
    assert len(shards(out)) == 3
    assert tree(pets) == sources


def test_a_missing_shard_is_written_again(build, out):
    build()
    before = shards(out)
    (out / "train-00001-of-00003.tfrecord").unlink()
    build()
    assert shards(out) == before


@pytest.mark.parametrize(
    "name", ["notes.txt", "train-00000-of-00003.tfrecord", "manifest.json", "_work/mine.txt", "index/a"]
)
def test_other_peoples_files_are_refused(build, out, name):
    put(out / name, "{}")
    assert name in build("--overwrite", status=2)
    assert tree(out) == {name: b"{}"}


def test_an_output_inside_the_input_is_refused(pets, tmp_path, command):
    (tmp_path / "alias").symlink_to(pets)
    (pets / "cat/linked").symlink_to(write_images(tmp_path / "more", {"": 1}))
    for folder in (pets, pets / "cat/out", tmp_path / "alias/out", tmp_path / "more/out"):
        assert "inside the input" in command("build", "--input", pets, "--output", folder, status=2)


def test_an_output_that_cannot_be_made(pets, tmp_path, command):
    file = put(tmp_path / "file", "")
    for folder in (file, file / "out"):
        assert "Cannot use --output" in command("build", "--input", pets, "--output", folder, status=2)


def test_a_second_build_is_locked_out(build, out):
    with exclusive(str(out)):
        assert "Another build is writing" in build(status=1)


@pytest.mark.parametrize("ending", [".pack", "00002-of-00003.tfrecord", "stats.json", "manifest.json"])
def test_a_full_disk_is_explained_and_the_build_resumes(build, out, monkeypatch, ending):
    move = Local._move

    def full(self, source, path, if_stamp):
        if path.endswith(ending):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return move(self, source, path, if_stamp)

    with monkeypatch.context() as patch:
        patch.setattr(Local, "_move", full)
        assert "Free some space" in build(status=1)
    assert not (out / "manifest.json").exists()
    build("--shard_size", 20)  # other files than those that the failed run left
    assert set(tree(out)) == {
        "manifest.json",
        *manifest(out)["files"],
        "train-00000-of-00002.tfrecord",
        "train-00001-of-00002.tfrecord",
    }
    assert manifest(out)["run"]["reused"] == (0 if ending == ".pack" else 23)


def before_step(monkeypatch, module, name, action):
    """Runs `action` once, just before a step's first call."""
    step, waiting = getattr(module, name), [action]

    def wrapped(*arguments):
        if waiting:
            waiting.pop()()
        return step(*arguments)

    monkeypatch.setattr(module, name, wrapped)


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_bytes(saved(noise("new")))])
def test_a_source_that_changes_is_never_a_reject(build, pets, out, monkeypatch, change):
    before_step(monkeypatch, packing, "_fill", lambda: change(pets / "dog/0003.png"))
    assert "dog/0003.png changed or vanished" in build("--max_rejected=100%", status=1)
    build()
    assert len(keys(out)) == len(tree(pets))


@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_pack_never_reaches_a_shard(build, out, tmp_path, monkeypatch, cut):
    build()
    clean = shards(out)
    shutil.rmtree(out)

    def damage():
        pack = next(out.glob("_work/*.pack"))
        data = pack.read_bytes()
        pack.write_bytes(data[:300] if cut else data[:300] + b"?" + data[301:])

    before_step(monkeypatch, output, "clear", damage)
    assert "same command again" in build(status=1)
    build()
    assert shards(out) == clean


def test_a_runner_that_repeats_rows_publishes_nothing(build, out, monkeypatch):
    pack = packing.pack
    monkeypatch.setattr(packing, "pack", lambda *arguments: [*pack(*arguments), *pack(*arguments)])
    assert "lost or repeated" in build(status=1)
    assert not (out / "manifest.json").exists()


CALLS = []
STEPS = [
    (open_output, "_gate"),
    (packing, "pack"),
    (check_dataset, "_check"),
    (sharding, "write_shards"),
    (publish, "publish"),
]
ORIGINALS = {name: getattr(module, name) for module, name in STEPS}


def run_step(name, arguments):
    result = ORIGINALS[name](*arguments)
    return result if isinstance(result, str) else list(result)


def run_twice(name, arguments):
    CALLS.append((name, arguments))
    run_step(name, arguments)
    return run_step(name, arguments)


def repeat_every_step(monkeypatch):
    CALLS.clear()
    for module, name in STEPS:

        def step(*arguments, name=name):
            return run_twice(
                name, [list(each) if type(each).__name__.endswith("Iterable") else each for each in arguments]
            )

        step.__name__ = name
        monkeypatch.setattr(module, name, step)


@pytest.mark.parametrize("mode", ["--overwrite", "--versioned"])
@pytest.mark.parametrize("remote", [False, True])
def test_every_step_twice_and_again_after_publishing(pets, out, tmp_path, command, gcs, monkeypatch, mode, remote):
    flags = ["--input", pets, "--size=8", "--shard_size=10", mode]
    target = "gs://bucket/out" if remote else out

    def stored():
        return gcs.files("out") if remote else tree(out)

    for folder in (tmp_path / "clean", target):
        command("build", *flags, "--output", folder, "--exclude=eel")
    command("build", *flags, "--output", tmp_path / "clean")
    with monkeypatch.context() as patch:
        repeat_every_step(patch)
        command("build", *flags, "--output", target)
    published = stored()
    assert {name for name, _ in CALLS} == set(ORIGINALS)
    assert {n: d for n, d in published.items() if n.endswith(("tfrecord", "npy"))} == {
        n: d for n, d in tree(tmp_path / "clean").items() if n.endswith(("tfrecord", "npy"))
    }

    for name, arguments in [*CALLS, *reversed(CALLS)]:
        run_step(name, arguments)
        assert stored() == published, name

    # Later still, when another dataset has taken its place.
    command("build", *flags, "--output", target, "--seed=1")
    replaced = stored()
    for name, arguments in CALLS:
        if name != "_gate":  # which, run again, is simply a new build
            try:
                run_step(name, arguments)
            except ImageShardsError as error:
                assert "Another build" in str(error)
            assert stored() == replaced, name
