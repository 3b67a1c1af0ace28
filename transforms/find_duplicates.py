"""The stage that brings identical images together."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from transforms.core import rows as rowlib
from transforms.planning.plan import Plan
from transforms.splits import duplicates
from transforms.wiring import GroupRows, Stage, singleton


class Unique(NamedTuple):
    images: beam.PCollection  # tables of `rows.PACKED`; identical images are in the same table
    dropped: beam.PCollection  # the same, for the copies that --duplicates drop leaves out
    sets: beam.PCollection  # lists of lines for duplicates.jsonl
    links: beam.PCollection  # tuples of groups that share an image
    findings: beam.PCollection  # `duplicates.DuplicateTotals`


class FindDuplicates(Stage):
    """Takes tables of `rows.PACKED`, and gives the collections of `Unique`.

    With `earlier`, the rows of `ReadLastVersion`, it also recognises the images that were renamed.
    """

    def __init__(self, plan: beam.PCollection, earlier: beam.PCollection | None = None) -> None:
        super().__init__()
        self._plan, self._earlier = plan, earlier

    def expand(self, images: beam.PCollection) -> Unique:
        plan = singleton(self._plan)
        inputs = (images,) if self._earlier is None else (images, self._earlier | beam.Map(rowlib.usable))
        cells = inputs | GroupRows(duplicates.content_cells, plan)
        outputs = cells | "Examine" >> beam.FlatMap(_examine, plan).with_outputs(*Unique._fields[1:], main="images")
        return Unique(*(outputs[name] for name in Unique._fields))


def _examine(cell: tuple[Any, ...], plan: Plan) -> Iterator[Any]:
    rows, earlier, *_ = *cell, None
    if rows is None:
        return
    result = duplicates.examine(rows, earlier, plan)
    yield result.kept
    yield TaggedOutput("findings", result.totals)
    yield from (TaggedOutput("links", link) for link in set(result.links))
    if result.sets:
        yield TaggedOutput("sets", list(map(json.dumps, result.sets)))
    if len(result.dropped):
        yield TaggedOutput("dropped", result.dropped)
