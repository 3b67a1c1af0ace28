"""Gets the pack for some rows: the one that an earlier attempt finished, or else a newly filled one."""

import hashlib
from collections.abc import Iterator

import pyarrow as pa

from transforms import storage
from transforms.core import progress
from transforms.core import rows as rowlib
from transforms.dataset.writing.claim import WORK
from transforms.images.measures import measures_for
from transforms.packs import pack_files
from transforms.packs.cutting import SHUFFLED, needs_decoding
from transforms.packs.filling import fill
from transforms.planning.plan import Plan


def pack(rows: pa.Table, plan: Plan) -> Iterator[pa.Table]:
    """Yields the rows with their `rows.DECODED` columns filled, from a finished pack or by decoding into a new one."""
    undecoded = needs_decoding(rows)
    if not undecoded.all():
        progress.report(progress.IMAGES, expected=-int((~undecoded).sum()))
        yield rows.filter(~undecoded)
        rows = rows.filter(undecoded)
    if not len(rows):
        return
    # A shard then finds its images side by side. The digest covers the order, so a pack in another is never reused.
    rows = rows.sort_by(SHUFFLED)
    name = f"{WORK}/{_digest(rows, plan)}.pack"
    path = storage.join(plan.claim.root, name)
    with plan.claim.attempt():
        footer = pack_files.read_footer(path)
        reused = footer is not None
        if reused:
            progress.report(progress.IMAGES, expected=-len(rows))
        while footer is None:
            plan.claim.check()
            with storage.draft(plan.claim.work) as draft:
                footer = fill(draft, plan.source.read(rows), plan.pixels, measures_for(plan.recipe))
                plan.claim.check()
                # Not synced to disk: every byte has a CRC, and a lost pack is decoded again.
                if not storage.commit(draft, path, storage.ABSENT, durable=False):
                    footer = pack_files.read_footer(path)  # another attempt won, and its bytes are the ones that count
        decoded = dict(zip(footer.column_names, footer.columns, strict=True))
        yield rowlib.with_columns(rows, **{**decoded, "file": name}, reused=reused)


def _digest(rows: pa.Table, plan: Plan) -> str:
    """Names a pack after all that decides its bytes, so that a stale one is never found."""
    digest = hashlib.sha256(ascii((plan.source.root, plan.recipe)).encode())
    digest.update(b"\0".join(rows["key"].to_pylist()))
    for name in ("size", "stamp"):
        digest.update(rowlib.array(rows[name].fill_null(0)).tobytes())
    return digest.hexdigest()[:32]
