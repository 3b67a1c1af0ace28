"""What the summary warns of: things that are allowed, but probably not meant."""

from collections.abc import Iterator

from transforms.core.totals import ClassCounts
from transforms.dataset import manifest as manifests
from transforms.errors import counted, some
from transforms.shards.checks import CheckedDataset
from transforms.sources.files import EXCLUDED


def dataset_warnings(checked: CheckedDataset) -> Iterator[str]:
    plan, duplicates = checked.plan, checked.duplicates
    enlarged = checked.example_totals.enlarged
    present = ClassCounts.merged(checked.counts.values()).present
    listed = plan.listing.classes()
    if lost := [name for name in plan.classes if not present[name] and name in listed]:
        yield f"Every image of the class {some(lost)} was rejected or dropped."
    if empty := [name for name in plan.classes if not present[name] and name not in listed]:
        yield f"The class {some(empty)} has no image."
    moved = [(name, at) for at, name in enumerate(plan.classes) if name != str(at)]
    if moved and not plan.options["classes"] and all(name.isdecimal() for name in plan.classes):
        yield f"The classes are numbers, but not their own ids: the class {moved[0][0]} has the id {moved[0][1]}."
    if not plan.classes:
        yield "No image has a label, so every label is -1."
    if len(plan.classes) == 1 and not plan.source.multi_label:
        yield f"There is only one class, {plan.classes[0]!r}. Should --input be that folder, or --layout be flat?"
    if enlarged * 2 > checked.written:
        yield f"Most images ({enlarged:,} of {checked.written:,}) were enlarged. Try a smaller --size."
    if bare := [split for split in plan.splits if not checked.examples(split)]:
        yield f"The split {some(bare)} has no example."
    for split, count in sorted(plan.listing.unlabelled.items()):
        if 0 < count < plan.listing.examples[split]:
            yield f"{count:,} images of the source's split {split!r} have no label, and are written with -1."
    if (column := plan.splitting.group_column) and plan.listing.ungrouped:
        yield f"{plan.listing.ungrouped:,} images have a blank {column!r}, and are dealt one by one."
    if plan.options["exclude"] and plan.source.lists_excluded and not plan.listing.ignored[EXCLUDED]:
        yield "--exclude matched no file. Its globs are over paths relative to --input."
    if plan.last and plan.splitting.shares and not plan.last.pins_splits:
        yield f"The splits were dealt afresh, because their options differ from those of {plan.last.name}."
    see = f"see {manifests.DUPLICATES}"
    if duplicates.label_conflicts:
        yield f"Identical images carry different labels in {counted(duplicates.label_conflicts, 'case')}: {see}."
    if duplicates.leaks:
        verb = "lay" if duplicates.dropped else "leak"
        yield f"Identical images {verb} across the source's splits in {counted(duplicates.leaks, 'case')}: {see}."
    if checked.example_totals.divided:
        yield (
            f"{checked.example_totals.divided:,} examples keep their split from the last version, although their "
            "group or an identical image is in another. To divide afresh, build into a new folder."
        )
