"""Warnings of requests that are probably not meant, and the failures that --preview foresees."""

import shutil
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_jobs import cli
from tests.support import manifest, put, tree
from transforms.core import values
from transforms.planning import warnings


@pytest.fixture
def preview(command, pets):
    return lambda *flags, status=0: command("build", "--preview", "--input", pets, *flags, status=status)


def table(pets, row):
    keys = sorted(tree(pets))
    lines = [f"{key},{key[:3]},{row(number)}\n" for number, key in enumerate(keys)]
    return [
        "--labels",
        put(pets.parent / "t.csv", "path,label,patient,split\n" + "".join(lines)),
        "--group_column=patient",
    ]


def test_a_flag_given_twice(preview, tmp_path):
    printed = preview("--size", 9, "--size=8", "--direct-num-workers=2", "--direct_num_workers", 1)
    assert "--size is given more than once. Its last value, '8', is used and not '9'." in printed
    assert "--direct_num_workers is given more than once" in printed
    config = put(tmp_path / "c.toml", "size = 7\ndirect_num_workers = 2")
    same = ["--config", config, "--size=8", "--size", 8, "--overwrite", "--overwrite=true", "--direct_num_workers=1"]
    assert "Warning" not in preview(
        *same, "--exclude=eel", "--exclude=cat/0000.png", "--experiments=a", "--experiments=b"
    )


def test_a_build_and_its_preview_warn_alike(preview, command, pets, out):
    flags = [*table(pets, lambda number: f"p{number % 2},train"), "--splits=trian=0.9,val=0.1", "--size=8"]
    flags += ["--exclude=eel/0000.png", "--exclude=eel/*0.png", "--exclude=eal", "--exclude=*.gif"]
    for printed in (preview(*flags), command("build", "--input", pets, "--output", out, *flags)):
        assert "--exclude matched no file with 'eal', '*.gif'." in printed
        assert "The split 'trian' may be a slip for 'train'." in printed
        assert "far from its share" in printed
    assert len([text for text in manifest(out)["warnings"] if "far from" in text or "'eal'" in text]) == 2
    again = command("build", "--input", pets, "--output", out, *flags, "--exclude=dgo")
    assert "Already up to date" in again and "'dgo'" in again


def test_globs_over_a_container(command, tmp_path):
    images, labels = np.zeros((4, 8, 8), np.uint8), np.arange(4) % 2
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("deep/a.npz", "b.npz"):
        np.savez(tmp_path / "in" / name, x_train=images, y_train=labels, x_test=images, y_test=labels)
    globs = ["b.npz", "*x_test", "*:3", "c.npz", "*:9"]
    printed = command("build", "--preview", "--input", tmp_path / "in", *(f"--exclude={glob}" for glob in globs))
    assert "Found 3 images" in printed and "matched no file with 'c.npz', '*:9'." in printed


def test_near_misses():
    slips = {"trian": "train", "Train": "train", "tset": "test", "vall": "val", "valdation": "validation"}
    assert {name: warnings.usual_name_near(name) for name in slips} == slips
    assert not any(map(warnings.usual_name_near, ["train", "eval", "test2", "val_1", "cal", "a", "holdout", "test_a"]))


def test_large_shards_are_named_with_a_size_that_fits(preview):
    flags = ["--size=4096", "--encoding=float32"]
    assert 9 * 4096**2 * 12 < 2e9 < 10 * 4096**2 * 12
    printed = preview(*flags)
    assert "will pass 2 GB" in printed and "4.6 GB" in printed and "--shard_size 9 " in printed
    assert "2 GB" not in preview(*flags, "--shard_size=9") + preview("--size=1024", "--encoding=float32")


def test_large_shards_are_named_before_decoding(pets, out, monkeypatch, capsys):
    monkeypatch.setattr(warnings, "LARGE_SHARD", 10_000)
    assert cli.main(["build", f"--input={pets}", f"--output={out}", "--size=8", "--encoding=raw"]) == 0
    progress = capsys.readouterr().err
    assert progress.index("--shard_size 8 ") < progress.index("Decoding")


@given(st.lists(st.integers(1, 30), min_size=1, max_size=7))
def test_a_preview_warns_of_a_share_just_when_every_dealing_would(groups):
    shares, total = values.shares("train=rest,val=0.2"), sum(groups)
    sizes = {sum(some) for count in range(len(groups) + 1) for some in combinations(groups, count)}
    always = all(list(warnings.uneven_splits(shares, {"train": total - val, "val": val})) for val in sizes)
    assert bool(list(warnings.unreachable_shares(shares, groups, total))) == always


def test_a_preview_fails_on_rejects_and_divided_groups(preview, pets):
    flags = table(pets, lambda number: f"p{number // 2},{'train' if number else 'test'}")
    assert "The group 'p0' lies in the source's splits 'test', 'train'" in preview(*flags, status=2)
    preview(*flags, "--split_map=test=train")
    shutil.rmtree(pets / "eel")
    assert "3 of 23 images are rejected" in preview(*flags, "--split_map=test=train", status=1)


def test_a_preview_fails_on_an_output_that_would_be_refused(preview, command, pets, out, tmp_path):
    notes = put(tmp_path / "theirs/notes.txt", "mine")
    assert "files that no build made" in preview("--output", notes.parent, status=2)
    assert "Cannot use --output" in preview("--output", notes / "below", status=2)
    preview("--output", out)
    assert not out.exists()
    command("build", "--input", pets, "--output", out, "--size=8")
    preview("--output", out, "--size=8")
    assert "differs in --size" in preview("--output", out, status=2)
    preview("--output", out, "--overwrite")


def test_a_preview_fails_where_a_night_would(preview, command, pets, out):
    night, splits = ["--output", out, "--versioned", "--size=8"], "--splits=train=0.8,val=0.2"
    command("build", "--input", pets, *night, splits)
    before = tree(out)
    assert "would change the id" in preview(*night, splits, "--classes=dog,cat,eel", status=2)
    assert "--splits" in preview(*night, status=2)
    assert "--max_shrink" in preview(*night, splits, "--exclude=eel", status=1)
    preview(*night, splits, "--exclude=eel", "--max_shrink=3")
    assert tree(out) == before
