"""The stage that reads the index of the newest version, and its memory of splits."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from transforms.planning.plan import Plan
from transforms.versions import last_version, memory
from transforms.wiring import Stage, singleton
from transforms.wiring.history import History, with_history


class ReadLastVersion(Stage):
    """Takes the `Plan`, and gives tables of `index.EARLIER` with a row for each image of the last version, if any.

    It also starts the `History` that later stages find with the plan.
    """

    def expand(self, plan: beam.PCollection) -> beam.PCollection:
        read = (
            plan
            | beam.FlatMap(last_version.stored_files)
            | beam.Reshuffle()
            | "Read" >> beam.FlatMap(_read, singleton(plan)).with_outputs("images", "groups", main="earlier")
        )
        with_history(plan, History(read.images, read.groups))
        return read.earlier


def _read(file: last_version.StoredFile, plan: Plan) -> Iterator[Any]:
    if file.is_memory:
        images, groups = last_version.read_memory(file, plan)
    else:
        yield (earlier := last_version.read_earlier(file, plan))
        images, groups = memory.copies_of(earlier, plan), memory.groups_of(earlier, plan)
    if len(images):
        yield TaggedOutput("images", images)
    if len(groups):
        yield TaggedOutput("groups", groups)
