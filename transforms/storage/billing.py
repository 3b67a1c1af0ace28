"""Records which project pays for the requests to a requester-pays bucket."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_PROJECTS: dict[str, str] = {}  # by bucket


def project_for(bucket: str) -> str | None:
    return _PROJECTS.get(bucket)


@dataclass(frozen=True)
class Billing:
    """Making one, or unpickling it, has `project` pay for this process's requests to `buckets`.

    Whatever carries paths to another process holds one, and so brings its project along.
    """

    project: str
    buckets: tuple[str, ...]

    def __post_init__(self) -> None:
        _PROJECTS.update(dict.fromkeys(self.buckets, self.project))

    def __reduce__(self) -> tuple[Any, ...]:
        return Billing, (self.project, self.buckets)


def bill(project: str | None, paths: Iterable[object]) -> Billing | None:
    """Has `project`, if there is one, pay for the buckets of the gs:// paths among these values."""
    buckets = {path.split("/")[2] for path in paths if isinstance(path, str) and path.startswith("gs://")}
    return Billing(project, tuple(sorted(buckets))) if project and buckets else None
