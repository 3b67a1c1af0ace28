"""report.html, and the names in it that a user chose."""

import base64
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from tests.support import noise, put, saved, tree, write_images

HOSTILE = '<img src=x onerror="alert(1)">'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data.strip()}" * bool(data.strip())

    def sheets(self):
        return [
            Image.open(io.BytesIO(base64.b64decode(link.partition(",")[2])))
            for link in self.links
            if "jpeg" in link[:20]
        ]


def test_hostile_names_stay_text_and_inside_the_export(tmp_path, out, command):
    images, names = tmp_path / "in", ["..", "../../up", "/root", HOSTILE, "x" * 300]
    for number in range(5):
        put(images / f"{number}/same.png", saved(np.full((8, 8, 3), 50 * number, np.uint8)))
    put(images / f"{HOSTILE}.png", "")
    shutil.copy(images / "3/same.png", images / "<script>.png")
    rows = [(f"{number}/same.png", [name]) for number, name in enumerate(names)]
    rows += [("<script>.png", ["..", HOSTILE]), (f"{HOSTILE}.png", [".."])]
    table = put(tmp_path / "t.jsonl", "\n".join(json.dumps({"path": path, "labels": labels}) for path, labels in rows))
    flags = ["--size=8", "--encoding=float32", "--normalize=standard", "--max_rejected=1"]
    command("build", "--input", images, "--labels", table, "--output", out, *flags)

    before = set(tree(tmp_path))
    command("inspect", out, "--export", tmp_path / "deep/export")
    new = set(tree(tmp_path)) - before
    assert all(name.startswith("deep/export/train/") and name.count("/") == 4 for name in new)
    assert sorted(Image.open(tmp_path / name).getpixel((0, 0))[0] for name in new) == [0, 50, 100, 150, 150, 200]

    page = Page(out / "report.html")
    assert all(link.startswith("data:") for link in page.links)
    assert "script" not in page.tags
    assert all(words in page.text for words in (f"{HOSTILE}.png empty", "<script>.png", "Co-occurrence", "8 to 15 6"))
    assert "0 .. 2 0 0 1 0" in page.text  # its examples, and the one that it shares
    assert [sheet.getpixel((40, 40))[0] for sheet in page.sheets()[1:]] == pytest.approx([50, 100, 150, 200], abs=2)


def test_the_report_of_a_version_with_1000_classes(tmp_path, out, command):
    images = tmp_path / "in"
    for number in range(2000):
        put(
            images / f"a class with a fairly long name, number {number // 2}/{number}.bmp",
            saved(noise(number, (48, 48)), "BMP"),
        )
    flags = ["build", "--input", images, "--output", out, "--size=48", "--encoding=raw", "--versioned"]
    command(*flags, "--splits=train=0.5,eval=0.5")
    write_images(images, {"a class with a fairly long name, number 7": 3})
    command(*flags, "--splits=train=0.5,eval=0.5")
    page = Page(out / "v0002/report.html")
    assert (out / "v0002/report.html").stat().st_size < 5_000_000
    assert len(page.sheets()) == 1000
    assert "Changes since v0001 added removed relabelled renamed edited 3 0 0 0 0" in page.text
    assert "number 7 2 5 +0.15" in page.text
