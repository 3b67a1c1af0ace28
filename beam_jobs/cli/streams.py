"""Makes the command's process independent of how it was started: of who reads its output, and of its locale."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TextIO

from beam_jobs.runners import process


class _LossyFile(io.FileIO):
    """Drops what cannot be written. A reader that has left, or a log that is full, is no fault of the job."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def never_fail() -> None:
    """Replaces standard output and error with streams on which no write fails."""
    # A closed stream's number would go to the next file that is opened, and messages into that file.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _lossy(1, sys.stdout), _lossy(2, sys.stderr)


def _lossy(descriptor: int, old: TextIO | None) -> TextIO:
    file = io.BufferedWriter(_LossyFile(descriptor, "w", closefd=False))
    return io.TextIOWrapper(file, old.encoding if old else "utf-8", "backslashreplace", line_buffering=True)


def leave_ascii_locale(arguments: Sequence[str]) -> None:
    """Starts the command again in Python's UTF-8 mode, if flags and file names could otherwise only be ASCII."""
    if sys.getfilesystemencoding() == "ascii":
        command = process.python_command("from beam_jobs.cli import run; run()")
        os.execve(sys.executable, [*command, *arguments], {**os.environ, "PYTHONUTF8": "1"})
