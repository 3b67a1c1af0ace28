"""Deciding whether there is anything to build, where it goes, and which earlier version it follows."""

from collections import Counter
from dataclasses import dataclass

from transforms.config.build import BuildConfig
from transforms.core import values
from transforms.core.totals import Rejects
from transforms.dataset.manifest import STATS, Manifest
from transforms.dataset.writing import output
from transforms.dataset.writing.claim import Claim
from transforms.errors import InputError, JobError, describe_counts, some
from transforms.planning.listing import ListingSummary
from transforms.planning.spec import DatasetSpec, specify
from transforms.sources.base import Source


@dataclass(frozen=True)
class LastVersion:
    """The newest finished version, and what the next one can take from it."""

    name: str
    examples: int
    has_our_pixels: bool  # its shards can stand in for packs
    pins_splits: bool  # it was divided by the same options, so its images keep their splits


@dataclass(frozen=True)
class Plan(DatasetSpec):
    """A build that has claimed its output. Every later stage takes it as a side input."""

    claim: Claim
    replaces: str | None  # the run id of the dataset that --overwrite replaces
    last: LastVersion | None


def open_output(listing: ListingSummary, config: BuildConfig, source: Source) -> Plan | None:
    """Claims the output, or returns None if it already holds this very dataset."""
    found = output.look(config.output, config.versioned)
    manifest = found.manifest
    spec = specify(listing, config, source, tuple(manifest["classes"]) if manifest and config.versioned else ())
    same = manifest is not None and manifest["fingerprint"] == spec.fingerprint()
    if manifest and same and not found.damaged:
        require_few_rejects(spec.limits.rejected, manifest["counts"]["found"], Rejects(Counter(manifest["rejected"])))
        output.finish(Claim(config.output, found.last_version, manifest["run"]["id"]), config.keep_versions)
        return None
    found.refuse_foreign(config.output)
    if manifest and not (same or config.overwrite or config.versioned):
        before = manifest["options"]
        changed = [f"--{name}" for name, value in spec.options.items() if before.get(name) != value]
        raise InputError(
            f"--output {config.output} holds a finished dataset that differs in "
            f"{', '.join(changed) or 'its images or labels'}. Add --overwrite to replace it, or use another folder."
        )
    require_few_rejects(spec.limits.rejected, listing.found, listing.rejects)
    published = manifest["run"]["id"] if manifest else None
    if published and config.versioned:  # in case the last night was killed after its manifest
        output.finish(Claim(config.output, found.last_version, published), None)
    return Plan(
        **vars(spec),
        claim=Claim.take(config.output, found.version, spec.fingerprint(), published),
        replaces=None if config.versioned else published,
        last=_last_version(spec, found, manifest) if manifest and config.versioned else None,
    )


def _last_version(spec: DatasetSpec, found: output.Output, manifest: Manifest) -> LastVersion:
    options = spec.options

    def unchanged(*names: str) -> bool:
        return all(manifest["options"].get(name) == options[name] for name in names)

    if needed := [name for name in found.damaged if name.startswith("index/") or name == STATS]:
        raise InputError(
            f"The last version, {found.last_version}, has lost {some(needed)}. Restore from a copy, or delete that "
            "version's folder to go on from the one before."
        )
    shares = values.shares(manifest["options"]["splits"]) if manifest["options"]["splits"] else ()
    same_shares = bool(shares) and set(shares) == set(spec.splitting.shares)
    reusable = not found.damaged and options["encoding"] != "float32" and spec.source.can_reuse_pixels
    return LastVersion(
        found.last_version,
        manifest["counts"]["written"],
        has_our_pixels=reusable and spec.recipe.made(manifest["options"]),
        pins_splits=same_shares and unchanged("split_map", "group_column", "seed"),
    )


def require_few_rejects(limit: values.Limit, found: int, rejects: Rejects) -> None:
    if rejects.count == found:
        verdict, remedy = f"None of the {found:,} images can be used", "Mend the input."
    elif limit.passed_by(rejects.count, found):
        verdict = f"{rejects.count:,} of {found:,} images are rejected, more than --max_rejected {limit}"
        remedy = "Mend or --exclude them, or raise --max_rejected."
    else:
        return
    first = "".join(f"  {key}: {detail}\n" for key, _, detail in rejects.first[:10])
    raise JobError(f"{verdict} ({describe_counts(rejects.reasons)}).\n{first}{remedy}")
