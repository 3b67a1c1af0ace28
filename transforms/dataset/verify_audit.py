"""Checking the manifest's counts of an audit against audit.jsonl."""

import json
from collections import Counter
from collections.abc import Iterator

from transforms import storage
from transforms.dataset import manifest as manifests
from transforms.dataset.manifest import Manifest
from transforms.dataset.stored import checked_chunks


def check_audit(folder: str, manifest: Manifest) -> Iterator[str]:
    if "audit" not in manifest:
        return
    path = storage.join(folder, manifests.AUDIT)
    counted: Counter[tuple[str, str]] = Counter()
    for line in _lines(checked_chunks(path, manifests.side_files(manifest)[manifests.AUDIT])):
        finding = json.loads(line)
        figures = {"sets": 1, "images": len(finding["keys"]), "dropped": len(finding["dropped"])}
        figures |= {"leaks": finding.get("leak", 0), "label_conflicts": finding.get("label_conflict", 0)}
        counted.update({(finding["kind"], name): int(count) for name, count in figures.items()})
    for kind, stated in manifests.audit_counts(manifest).items():
        if any(counted[kind, name] != count for name, count in stated.items()):
            yield f"{path} differs from the manifest in its counts of {kind}."


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole
