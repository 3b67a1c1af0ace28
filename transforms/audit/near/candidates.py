"""Finds the few pictures that each picture is worth comparing with, at a fixed cost for each."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.audit.near import sketches, tables
from transforms.core import rows as rowlib
from transforms.images.fingerprint import BLANK

WINDOW = 256  # a sketch meets at least this many on either side of it in each order
_BUCKET_ROWS = 8192  # the most that a bucket holds on average
_BATCH = 1024
_MOST_ALIKE, _LOWEST = 3, 1  # how many candidates of either kind a picture keeps
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two buckets get one id


def pictures_of(images: pa.Table) -> Iterator[pa.Table]:
    """Gives a row of `PICTURES` for each content hash whose image is not blank."""
    images = images.select(["hash", "fingerprint"])
    images = images.filter(pc.not_equal(images["fingerprint"], BLANK))
    if len(images):
        images = images.take(np.unique(rowlib.content_hashes(images).view("V16").ravel(), return_index=True)[1])
        ids = rowlib.hashes(images["fingerprint"].to_pylist())
        hashes = pa.ListArray.from_arrays(np.arange(len(images) + 1), images["hash"].combine_chunks())
        yield rowlib.table(tables.PICTURES, len(ids), id=ids, fingerprint=images["fingerprint"], hashes=hashes)


def merge_equal(pictures: pa.Table) -> Iterator[pa.Table]:
    """Makes one row of the pictures that have the same fingerprint."""
    pictures = pictures.sort_by([("id", "ascending"), ("fingerprint", "ascending")])
    words = tables.matrix(pictures["fingerprint"]).view(np.uint64)
    starts = np.flatnonzero(np.r_[True, (words[1:] != words[:-1]).any(axis=1)])
    hashes = pa.ListArray.from_arrays(np.r_[starts, len(pictures)], pictures["hashes"].combine_chunks().flatten())
    yield rowlib.with_columns(pictures.take(starts), hashes=hashes)


def entries(pictures: pa.Table, count: int) -> Iterator[pa.Table]:
    """Enters each picture in one bucket of each order. `count` is about how many images the dataset has."""
    digits = min(-(-(max(count - 1, 0) // _BUCKET_ROWS).bit_length() // sketches.DIGIT_BITS), sketches.DIGITS)
    for start in range(0, len(pictures), _BATCH):
        batch = pictures.slice(start, _BATCH)
        sketched = sketches.sketch(tables.pixels(batch))
        keys = sketches.sort_keys(sketched)
        prefixes = keys >> sketches.DIGIT_BITS * (sketches.DIGITS - digits)
        buckets = prefixes * sketches.ORDERS + np.arange(sketches.ORDERS)
        yield rowlib.table(
            tables.ENTRIES,
            keys.size,
            id=buckets.ravel().astype(np.uint64) * _SCATTER,
            key=keys.ravel(),
            picture=rowlib.array(batch["id"]).repeat(sketches.ORDERS),
            sketch=tables.column(sketched.repeat(sketches.ORDERS, axis=0)),
        )


def propose(entered: pa.Table, window: int = WINDOW) -> Iterator[pa.Table]:
    """Sorts each bucket by key, and gives `CANDIDATES` from among each picture's neighbours in it."""
    buckets, keys, ids = tables.arrays(entered, "id", "key", "picture")
    sketched = tables.matrix(entered["sketch"]).view(np.int8)
    order = np.lexsort((ids, keys, buckets))
    found = []
    for bucket in np.split(order, tables.starts(buckets[order])[1:]):
        for start, end in pairwise([*range(0, len(bucket), window), len(bucket)]):
            near = bucket[max(start - window, 0) : end + window]
            near = near[np.argsort(ids[near], kind="stable")]
            own = bucket[start:end]
            found.append(_choose(ids[own], sketched[own], ids[near], sketched[near]))
    asking, others, likeness = map(np.concatenate, zip(*found, strict=True))
    yield _fewest(rowlib.table(tables.CANDIDATES, len(asking), id=asking, other=others, likeness=likeness))


def _choose(
    ids: np.ndarray, sketched: np.ndarray, near_ids: np.ndarray, near_sketched: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Picks for each picture the two most alike neighbours, and the very alike one that has the lowest id.

    The last is the same one for a whole crowd of copies, which the others would leave in many small clumps.
    """
    likeness = sketches.likeness(sketched.astype(np.float32), near_sketched.astype(np.float32))
    likeness[np.arange(len(ids)), np.searchsorted(near_ids, ids)] = 0
    hopeful = np.flatnonzero(likeness.max(axis=1) >= sketches.ALIKE)
    likeness, rows = likeness[hopeful], np.arange(len(hopeful))
    picks, values = [], []
    for by_id in (True, False, False):
        is_alike = likeness >= sketches.VERY_ALIKE if by_id else likeness
        picks.append(is_alike.argmax(axis=1))
        values.append(likeness[rows, picks[-1]])
        likeness[rows, picks[-1]] = 0
    kept = np.concatenate(values) >= sketches.ALIKE
    return np.tile(ids[hopeful], 3)[kept], near_ids[np.concatenate(picks)][kept], np.concatenate(values)[kept]


def _fewest(candidates: pa.Table) -> pa.Table:
    """Keeps each picture's most alike candidates, and its very alike ones of the lowest ids."""
    ids, others, likeness = tables.arrays(candidates, "id", "other", "likeness")
    by_id = np.lexsort((others, ids))
    by_id = by_id[tables.starts(ids[by_id], others[by_id])]
    by_likeness = by_id[np.lexsort((-likeness[by_id], ids[by_id]))]
    by_id = by_id[likeness[by_id] >= sketches.VERY_ALIKE]
    most_alike = by_likeness[tables.ranks(ids[by_likeness]) < _MOST_ALIKE]
    return candidates.take(np.union1d(most_alike, by_id[tables.ranks(ids[by_id]) < _LOWEST]))


def ask(pictures: pa.Table | None, candidates: pa.Table | None) -> Iterator[pa.Table]:
    """Sends each picture's fingerprint to its candidates, as `QUESTIONS`."""
    if pictures and candidates:
        ids, others = tables.arrays(_fewest(candidates), "id", "other")
        fingerprints = pictures["fingerprint"].take(tables.find(pictures, ids))
        yield rowlib.table(tables.QUESTIONS, len(ids), id=others, other=ids, fingerprint=fingerprints)
