"""Where a stage's heavy function runs: in its worker's own thread, unless a local launcher lends processes."""

from collections.abc import Callable, Iterable
from typing import Any

Task = Callable[..., Iterable[Any]]  # a module-level function, in a module that does not import Beam
Lender = Callable[[Task, tuple[Any, ...]], list[Any]]

lenders: list[Lender] = []


def here(task: Task, arguments: tuple[Any, ...]) -> list[Any]:
    return list(task(*arguments))


def run(task: Task, *arguments: Any) -> list[Any]:
    return (lenders[-1] if lenders else here)(task, arguments)
