"""The collections that only a build with versions has.

The stages' inputs and outputs are public and fixed, and have no place for them. They therefore travel with the
collection of the `Plan`, which the stages share, so that stages wired by hand keep every promise too.
"""

from dataclasses import dataclass

import apache_beam as beam


@dataclass
class History:
    """`ReadLastVersion` gives the first two, and `FindDuplicates` adds the others for `Publish`."""

    images: beam.PCollection  # tables of `memory.MEMORY`
    groups: beam.PCollection  # the same, also for the groups of the last version's index
    memory_files: beam.PCollection | None = None  # each a `memory.MemoryFile` of the new version
    changed: beam.PCollection | None = None  # tables of `changes.CHANGED`


def history_of(collection: beam.PCollection) -> History | None:
    return getattr(collection, "imageshards_history", None)


def with_history(collection: beam.PCollection, history: History | None) -> beam.PCollection:
    collection.imageshards_history = history
    return collection
