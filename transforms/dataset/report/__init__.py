"""report.html: one file, with no script and no outside request."""

import base64
import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from transforms.dataset import manifest as manifests

MOST_CLASSES = 1000
_MOST_SPLITS = 6
_MOST_CHANGED = 20
_TEXT_LENGTH = 120
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1180px;margin:2em auto;padding:0 1em}
h1{font-size:1.5em;margin:0}h2{font-size:1.15em;margin:1.8em 0 .5em}p{margin:.4em 0}small{color:#5b6675}
table{border-collapse:collapse}th,td{padding:.25em .7em;text-align:left;border-bottom:1px solid #e3e7ed}
td{overflow-wrap:anywhere;max-width:34em}th{color:#5b6675;font-weight:600;background:#fff;position:sticky;top:0}
.n{text-align:right;font-variant-numeric:tabular-nums;white-space:nowrap;overflow-wrap:normal}
.long{max-height:44em;overflow:auto}.long td{max-width:none}.long td:nth-child(2){min-width:7em}img{display:block}
i{display:block;height:5px;background:#3572b0;border-radius:2px}u{display:block;min-width:5em;text-decoration:none}
.tiles{display:flex;flex-wrap:wrap;gap:.7em;margin:1em 0}
.tiles p{background:#f1f4f8;border-radius:6px;padding:.5em 1.1em}
.tiles b{display:block;font-size:1.4em}.warning{background:#fff4d6;border-left:4px solid #d99a00;padding:.4em .8em}
"""


@dataclass(frozen=True)
class Extras:
    """What the report shows beyond the manifest and stats.json."""

    sheets: dict[int, bytes]  # a JPEG strip for each class id, and at -1 for examples that show no class
    source_sides: dict[int, int]  # examples by the least that their source's shorter side is
    enlarged: int
    rejects: Sequence[tuple[str, str, str]]  # the first few
    duplicates: Sequence[dict[str, Any]]  # the first few sets
    together: dict[tuple[int, int], int]  # examples with both of two classes


class _Html(str):
    """Markup. Every other string is escaped."""


def _text(value: object) -> str:
    if isinstance(value, _Html):
        return value
    text = f"{value:,}" if isinstance(value, int) else str(value)
    text = text if text.isprintable() else repr(text)
    return html.escape(
        text if len(text) <= _TEXT_LENGTH else f"{text[: _TEXT_LENGTH // 2]}…{text[-_TEXT_LENGTH // 2 :]}"
    )


def _table(heading: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return f"<td{' class=n' * isinstance(value, int)}>{_text(value)}"

    lines = ("<tr>" + "".join(map(cell, row)) for row in rows)
    return "\n".join(["<table><tr>" + "".join(f"<th>{_text(name)}" for name in heading), *lines, "</table>"])


def _bar(count: int, most: int) -> _Html:
    return _Html(f'<u>{count:,}<i style="width:{100 * count / (most or 1):.0f}%"></i></u>')


def _picture(jpeg: bytes | None) -> _Html:
    return _Html(f'<img alt="examples" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">' if jpeg else "")


def _note(text: str) -> str:
    return f"<p><small>{text}</small></p>"


def render(manifest: manifests.Manifest, stats: dict[str, Any], extras: Extras) -> bytes:
    sections = [
        "<!doctype html><html lang=en><meta charset=utf-8><title>Dataset report</title>",
        '<meta name=viewport content="width=device-width"><link rel=icon href="data:,">',
        f'<meta http-equiv=Content-Security-Policy content="{_POLICY}">',
        f"<style>{_STYLE}</style>",
        *_overview(manifest),
        *_changes(manifest["changes"]),
        *_classes(stats, extras),
        *_together(manifest["classes"], extras.together),
        *_sizes(extras),
        *_rejects(manifest, extras),
        *_duplicates(manifest, extras),
    ]
    return "\n".join(sections).encode()


def _overview(manifest: manifests.Manifest) -> Iterator[str]:
    counts = manifest["counts"]
    inputs = manifest["options"]["input"]
    source = ", ".join(path.rpartition("/")[2] for path in ([inputs] if isinstance(inputs, str) else inputs))
    yield f"<h1>Dataset report</h1>{_note(f'{_text(source)}: {manifests.describe_image(manifest)}')}"
    tiles = {
        "examples": counts["written"],
        "classes": len(manifest["classes"]),
        "rejected": counts["rejected"],
        "duplicates": manifest["duplicates"]["copies"],
        "ignored files": counts["ignored"],
    }
    yield f"<div class=tiles>{''.join(f'<p><b>{count:,}</b>{name}</p>' for name, count in tiles.items())}</div>"
    yield from (f"<p class=warning>{html.escape(warning)}</p>" for warning in manifest["warnings"])
    yield "<h2>Splits</h2>"
    hidden = manifest["options"]["hide_labels"]
    splits = [(name + " (labels hidden)" * (name in hidden), split) for name, split in manifest["splits"].items()]
    yield _table(
        ["split", "examples", "shards"], ([name, split["examples"], len(split["shards"])] for name, split in splits)
    )


def _changes(changes: dict[str, Any] | None) -> Iterator[str]:
    if changes:
        yield f"<h2>Changes since {_text(changes['since'])}</h2>"
        yield _table(manifests.CHANGES, [[changes[name] for name in manifests.CHANGES]])
        moved = sorted(changes["classes"].items(), key=lambda item: -abs(item[1]["shift"]))[:_MOST_CHANGED]
        yield _note("The classes whose share of the labelled examples moved most:")
        rows = ([name, change["before"], change["after"], f"{100 * change['shift']:+.2f}"] for name, change in moved)
        yield _table(["class", "before", "after", "shift, points"], rows)


def _classes(stats: dict[str, Any], extras: Extras) -> Iterator[str]:
    names, total = stats["classes"], stats["total"]
    labelled = {name: split["frequencies"] for name, split in stats["splits"].items() if split["labelled"]}
    columns = dict(list(labelled.items())[:_MOST_SPLITS])
    most = {name: max(counts, default=0) for name, counts in columns.items()}
    rows = [
        [
            number,
            name,
            *(_bar(counts[number], most[split]) for split, counts in columns.items()),
            _Html(f"<u>{total['frequencies'][number] / (total['labelled'] or 1):.1%}</u>"),
            _picture(extras.sheets.get(number)),
        ]
        for number, name in enumerate(names[:MOST_CLASSES])
    ]
    if -1 in extras.sheets:
        rows.append(
            ["", _Html("<small>no class shown</small>"), *[""] * (len(columns) + 1), _picture(extras.sheets[-1])]
        )
    yield "<h2>Class balance</h2>"
    if len(names) > _MOST_CHANGED:
        ranked = sorted(zip(total["frequencies"], names, strict=True))
        for title, some in (("Rarest", ranked[:5]), ("Commonest", ranked[:-6:-1])):
            yield f"<p>{title}: {', '.join(f'{_text(name)} ({count:,})' for count, name in some)}</p>"
    yield f"<div class=long>{_table(['id', 'class', *columns, 'of all', 'stored images'], rows)}</div>"
    if len(names) > MOST_CLASSES or len(labelled) > _MOST_SPLITS:
        yield _note(f"The other classes and splits are in {manifests.STATS}.")


def _together(classes: list[str], together: dict[tuple[int, int], int]) -> Iterator[str]:
    ids = sorted({first for first, _ in together})

    def cell(first: int, second: int) -> _Html:
        count = together.get((first, second), 0)
        shade = f"rgb(53 114 176/{0.6 * count / together[first, first]:.2f})"
        return _Html(f'<span class=n style="padding:.2em .4em;background:{shade}">{count:,}</span>')

    if ids:
        yield "<h2>Co-occurrence</h2>"
        yield _note("Examples with both classes, for the commonest classes. The shade is the share of the row's class.")
        rows = ([first, classes[first], *(cell(first, second) for second in ids)] for first in ids)
        yield f"<div class=long>{_table(['id', 'class', *ids], rows)}</div>"


def _sizes(extras: Extras) -> Iterator[str]:
    most = max(extras.source_sides.values())
    yield "<h2>Source sizes</h2>"
    rows = ([f"{side:,} to {2 * side - 1:,}", _bar(count, most)] for side, count in sorted(extras.source_sides.items()))
    yield _table(["shorter side, pixels", "examples"], rows)
    yield _note(f"Enlarged: {extras.enlarged:,}.")


def _rejects(manifest: manifests.Manifest, extras: Extras) -> Iterator[str]:
    yield "<h2>Rejects</h2>"
    if not extras.rejects:
        yield _note("None.")
        return
    yield _table(["reason", "images"], manifest["rejected"].items())
    yield _note(f"The first few. All are in {manifests.REJECTED}.")
    yield _table(["key", "reason", "detail"], extras.rejects)


def _duplicates(manifest: manifests.Manifest, extras: Extras) -> Iterator[str]:
    found = manifest["duplicates"]
    yield "<h2>Duplicates and label conflicts</h2>"
    if not found["sets"]:
        yield _note("None.")
        return
    figures = [found["sets"], found["label_conflicts"], found["leaks"], manifest["counts"]["duplicates_dropped"]]
    yield _table(
        ["sets of identical images", "with different labels", "across the source's splits", "copies dropped"], [figures]
    )
    yield _note(f"The first few, conflicts and leaks first. All are in {manifests.DUPLICATES}.")

    def stacked(values: Iterable[str]) -> _Html:
        return _Html("<br>".join(map(_text, values)))

    rows = (
        [
            entry["copies"],
            stacked(entry["keys"]),
            stacked(", ".join(names or ["-"]) for names in entry["labels"]),
            stacked(entry["source_splits"]),
        ]
        for entry in extras.duplicates
    )
    yield _table(["copies", "keys", "labels", "source's splits"], rows)
