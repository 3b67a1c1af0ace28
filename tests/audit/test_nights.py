"""Audited builds, night after night."""

import pyarrow.parquet as pq
from PIL import Image

from tests.support import lines, manifest, put, rejected, saved, scene, split_of


def copy_of(number):
    return saved(scene(96, 72, 10 * number).resize((64, 48)), "JPEG", quality=80)


def test_copies_share_a_split_and_dropped_images_return_to_theirs(command, tmp_path, out):
    source = tmp_path / "in"
    for number in range(12):
        put(source / f"a/{number}.png", saved(scene(96, 72, 10 * number)))
    for number in range(4):
        put(source / f"a/{number}_copy.jpg", copy_of(number))
    for name in ("blank", "blank_too"):
        put(source / f"a/{name}.png", saved(Image.new("RGB", (96, 72), "grey")))
    had = {}

    def night(number, *flags):
        """What was printed, the examples' splits and the changes. No image may ever move."""
        usual = ["--size=8", "--folds=4", "--versioned", "--duplicates=drop", "--max_rejected=0", "--max_shrink=50%"]
        printed = command("build", "--input", source, "--output", out, *usual, *flags)
        folder = out / f"v{number:04d}"
        assert "is whole" in command("verify", folder)
        splits = split_of(folder)
        assert all(had.setdefault(key, split) == split for key, split in splits.items())
        changes = lines(folder / "changes.jsonl") if number > 1 else []
        return printed, splits, {line["key"]: line["change"] for line in changes}

    _, splits, _ = night(1, "--audit")
    assert all(splits[f"a/{number}.png"] == splits[f"a/{number}_copy.jpg"] for number in range(4))

    for number in range(4, 10):
        put(source / f"a/{number}_copy.jpg", copy_of(number))
        had[f"a/{number}_copy.jpg"] = had[f"a/{number}.png"]  # although no version holds it before the fourth
    _, _, changes = night(2, "--drop=near_duplicates,blank")
    assert changes == dict.fromkeys(["a/blank.png", *(f"a/{number}_copy.jpg" for number in range(4))], "removed")
    assert rejected(out / "v0002") == {"a/blank.png": "blank"}
    about = manifest(out / "v0002")
    assert (about["counts"]["duplicates_dropped"], about["run"]["decoded"], about["format_version"]) == (11, 6, 1)
    assert "up to date" in night(2, "--drop=near_duplicates,blank")[0]

    (source / "a/0.png").unlink()
    (source / "a/blank.png").unlink()
    _, _, changes = night(3, "--drop=near_duplicates")
    assert changes == {"a/0.png": "removed", "a/0_copy.jpg": "added", "a/blank_too.png": "added"}

    printed, _, changes = night(4)
    assert "leaves out --drop near_duplicates, which v0003 was built with" in printed
    assert changes == {f"a/{number}_copy.jpg": "added" for number in range(1, 10)}
    assert set(pq.read_table(out / "v0004/index")["audit_fingerprint"].to_pylist()) == {None}
