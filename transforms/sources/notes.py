"""Remarks on how an image was listed. They travel in the `detail` of a usable row, and the listing counts them."""

from collections import Counter
from collections.abc import Iterable, Iterator

_READING, _WARNING, _BETWEEN = "reading: ", "warning: ", "\0"


def reading(line: str) -> str:
    """Makes a note that --preview prints."""
    return _READING + line


def warning(sentences: str) -> str:
    """Makes a note that the summary prints, with the number of images that carry it."""
    return _WARNING + sentences


def joined(notes: Iterable[str | None]) -> str | None:
    return _BETWEEN.join(filter(None, notes)) or None


def readings(details: Counter[str]) -> list[str]:
    return sorted(_of_kind(details, _READING))


def warnings(details: Counter[str]) -> Iterator[str]:
    for text, count in sorted(_of_kind(details, _WARNING).items()):
        yield f"For {count:,} image{'s' * (count != 1)}, {text}"


def _of_kind(details: Counter[str], kind: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for detail, count in details.items():
        counts.update({note.removeprefix(kind): count for note in detail.split(_BETWEEN) if note.startswith(kind)})
    return counts
