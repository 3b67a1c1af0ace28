"""The stage that reads the index of the newest version."""

import apache_beam as beam

from transforms.versions import last_version
from transforms.wiring import Stage, singleton


class ReadLastVersion(Stage):
    """Takes the `Plan`, and gives tables of `index.EARLIER` with a row for each image of the last version, if any."""

    def expand(self, plan: beam.PCollection) -> beam.PCollection:
        return (
            plan
            | beam.FlatMap(last_version.index_files)
            | beam.Reshuffle()
            | beam.Map(last_version.read_earlier, singleton(plan))
        )
