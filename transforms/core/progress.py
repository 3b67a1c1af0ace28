"""How stages tell a launcher on the same machine what they have done. Elsewhere nobody listens."""

from collections.abc import Callable

IMAGES, SHARDS = "images", "shards"

# Each is called with (unit, more to do, more done), and may raise to stop the job.
listeners: list[Callable[[str, int, int], None]] = []


def report(unit: str, *, expected: int = 0, done: int = 0) -> None:
    for listener in tuple(listeners):
        listener(unit, expected, done)
