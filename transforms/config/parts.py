"""The options of a build once they are parsed, in groups. A part of the job is given only the group that it needs."""

from dataclasses import dataclass

from transforms.core.values import Limit, Share

NEAR_DUPLICATES = "near_duplicates"
AUDIT_KINDS = (NEAR_DUPLICATES, "blank", "blurry", "dark", "bright", "tiny")


@dataclass(frozen=True)
class AuditOptions:
    drop: tuple[str, ...]  # the kinds that are left out, in the order of AUDIT_KINDS


@dataclass(frozen=True)
class SplitOptions:
    shares: tuple[Share, ...]  # how the source's `train` is divided; empty if it is not
    renamed: dict[str, str]
    hidden: tuple[str, ...]  # the splits whose labels are not written
    group_column: str | None
    drops_duplicates: bool


@dataclass(frozen=True)
class ShardOptions:
    size: int
    normalize: str | None
    stats_split: str | None


@dataclass(frozen=True)
class OutputOptions:
    folder: str
    overwrite: bool
    versioned: bool
    keep_versions: int | None


@dataclass(frozen=True)
class Limits:
    rejected: Limit
    shrink: Limit
