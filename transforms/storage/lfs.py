"""Recognises the small text file that a clone holds in place of a large one until Git LFS fetches it."""

from collections.abc import Callable

from transforms.errors import InputError

START = b"version https://git-lfs"
POINTER = "a Git LFS pointer, and not the file itself. Run `git lfs install && git lfs pull` in its clone"


def pointer_error(path: str, read: Callable[[int, int], bytes]) -> InputError | None:
    """Returns the error that says so if the file is a pointer. `read` takes a start and a length."""
    return InputError(f"{path} is {POINTER}.") if read(0, len(START)) == START else None
