"""The stage that runs a Keras model over a finished dataset, and stores its features."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference.base import ModelHandler, RunInference

from transforms.dataset.stored import require_whole
from transforms.embedding import shards
from transforms.embedding.model import Model
from transforms.embedding.plan import Request, claim_output, look_at_output, source_files
from transforms.embedding.publishing import publish
from transforms.embedding.shards import Finished, Task
from transforms.wiring import Stage, in_run


class EmbedImages(Stage):
    """Starts a pipeline, and gives the folder of the features that it has published, unless they were up to date.

    Only the names of shards move between workers. `length` is the number of features of each image.
    With `replaces`, the whole dataset is checked first, so that damage to it cannot cost the earlier features.
    """

    def __init__(self, request: Request, length: int, replaces: bool) -> None:
        super().__init__()
        self._request, self._length, self._replaces = request, length, replaces

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        start = begin | beam.Impulse()
        if self._replaces:
            start = (
                start
                | "ListFiles" >> beam.FlatMap(lambda _, request: source_files(request), self._request)
                | "DealFiles" >> beam.Reshuffle()
                | beam.MapTuple(require_whole)
                | beam.combiners.Count.Globally()
            )
        opened = start | beam.FlatMap(in_run(_open_output), self._request, self._length)
        finished = (
            opened
            | "ListShards" >> beam.FlatMapTuple(shards.tasks)
            | beam.Reshuffle()
            | RunInference(_ShardHandler(self._request))
        )
        return opened | beam.Keys() | beam.Map(in_run(publish), beam.pvalue.AsIter(finished))


def _open_output(_: object, request: Request, length: int) -> Iterator[tuple[Any, Any]]:
    """Yields the plan with the manifest that it replaces, or nothing if the output is up to date."""
    before, is_up_to_date = look_at_output(request)
    if not is_up_to_date:
        yield claim_output(request, length, before), before


class _ShardHandler(ModelHandler):
    """Has Beam load the model once in each process. An element is a whole shard, which is streamed in batches.

    Beam's own batches follow the clock, so they would not give the same bytes twice.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(min_batch_size=1, max_batch_size=1)
        self._request, self._embed_shard = request, in_run(shards.embed_shard)

    def load_model(self) -> Model:
        return Model(self._request.model)

    def run_inference(self, batch: Sequence[Task], model: Model, inference_args: Any = None) -> list[Finished]:
        return [finished for task in batch for finished in self._embed_shard(task, model)]
