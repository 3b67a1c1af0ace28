"""The stage that decides whether there is anything to build, and claims the output folder."""

from collections.abc import Iterator

import apache_beam as beam

from transforms.config.build import BuildConfig
from transforms.core import progress
from transforms.planning.listing import ListingSummary
from transforms.planning.plan import Plan, open_output
from transforms.sources.base import Source
from transforms.wiring import Stage, in_run


class SummarizeListing(Stage):
    """Takes tables of `rows.LISTED`, and gives one `ListingSummary` of them all."""

    def expand(self, listed: beam.PCollection) -> beam.PCollection:
        return listed | beam.Map(ListingSummary.of) | beam.CombineGlobally(ListingSummary.merged)


class OpenOutput(Stage):
    """Takes tables of `rows.LISTED`, and gives one `Plan`.

    If the output is already up to date it gives none, and every later stage then has nothing to do.
    """

    def __init__(self, config: BuildConfig, source: Source) -> None:
        super().__init__()
        self._config, self._source = config, source

    def expand(self, listed: beam.PCollection) -> beam.PCollection:
        return listed | SummarizeListing() | "Plan" >> beam.FlatMap(in_run(_gate), self._config, self._source)


def _gate(listing: ListingSummary, config: BuildConfig, source: Source) -> Iterator[Plan]:
    if plan := open_output(listing, config, source):
        progress.report(progress.IMAGES, expected=listing.found)
        yield plan
