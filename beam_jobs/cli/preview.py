"""--preview: what a build would find. It always runs on this machine."""

from collections.abc import Iterator, Sequence

import apache_beam as beam

from beam_jobs.cli import summary
from beam_jobs.runners import choose
from beam_jobs.runners.local import LocalRunner
from transforms.config.build import BuildConfig
from transforms.core.rows import TRAIN
from transforms.errors import describe_counts
from transforms.list_images import ListImages
from transforms.open_output import SummarizeListing
from transforms.planning.listing import ListingSummary
from transforms.planning.quotas import targets
from transforms.planning.spec import DatasetSpec, specify
from transforms.sources.detect import open_source

_listing_summaries: list[ListingSummary] = []  # an in-memory worker can hand its result back through a module


def _keep(listing: ListingSummary) -> None:
    _listing_summaries.append(listing)


def preview(config: BuildConfig, beam_args: Sequence[str] = ()) -> Iterator[str]:
    choose.beam_flags(beam_args, config)
    source = open_source(config)
    runner = LocalRunner(["--direct_running_mode=multi_threading"])
    runner.run(lambda pipeline: pipeline | ListImages(source) | SummarizeListing() | beam.Map(_keep))
    return _describe(specify(_listing_summaries.pop(), config, source))


def _describe(spec: DatasetSpec) -> Iterator[str]:
    listing, classes, renamed = spec.listing, spec.classes, spec.splitting.renamed
    yield f"Found {listing.found:,} images in {spec.recipe.input}, with {len(classes):,} classes."
    if layout := spec.source.layout:
        guessed = "splits" if set(listing.examples) != {TRAIN} else "classes" if classes else "flat"
        yield f"Layout: {guessed if layout == 'auto' else layout}"
    yield from spec.source.describe()
    yield ""
    yield from summary.table([["split", "images"], *_split_sizes(spec).items()])
    columns = {
        split: [
            sum(listing.labels[own, name] for own in listing.examples if renamed.get(own, own) == split)
            for name in classes
        ]
        for split in spec.source_splits
    }
    yield from summary.class_table(classes, dict(sorted(columns.items())))
    yield ""
    if listing.rejects.count:
        yield f"Rejected already: {describe_counts(listing.rejects.reasons)}"
        yield from (f"  {summary.printable(key)}: {detail}" for key, _, detail in listing.rejects.first[:5])
    if listing.ignored:
        yield f"Ignored: {describe_counts(listing.ignored)}"
    yield "Nothing was decoded or written. Images that fail to decode will lower these figures."


def _split_sizes(spec: DatasetSpec) -> dict[str, int]:
    sizes, shares = dict(spec.source_splits), spec.splitting.shares
    if shares and sizes:
        totals = [] if spec.source.multi_label else [spec.pool[name] for name in spec.classes]
        dealt = targets([*totals, sizes[TRAIN] - sum(totals)], shares).sum(axis=0).tolist()
        sizes |= zip((share.name for share in shares), dealt, strict=True)
    return {name: sizes[name] for name in spec.splits if name in sizes}
