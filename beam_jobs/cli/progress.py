"""Progress on standard error: a bar on a terminal, and plain periodic lines elsewhere."""

import sys
import threading
import time
from typing import Any, Self

from tqdm import tqdm

from transforms.core import context, progress
from transforms.errors import counted

_LINE_EVERY = 10.0  # seconds
_TITLES = {progress.IMAGES: "Decoding", progress.SHARDS: "Writing"}


class Display:
    """Shows the progress of the jobs that are run inside its `with` block."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unit: str | None = None
        self._bar: Any = None
        self._expected = self._done = 0
        self._started = self._shown = 0.0

    def __enter__(self) -> Self:
        self._context = context.RunContext(self._update).__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._context.__exit__(None)
        with self._lock:
            self._end_bar()

    def _end_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _update(self, unit: str, expected: int, done: int) -> None:
        with self._lock:
            now = time.monotonic()
            if unit != self._unit:
                if not expected > 0:  # a late report from the stage before
                    return
                self._begin(unit, expected, now)
            self._expected += expected
            self._done += done
            if self._bar is not None:
                self._bar.total = self._expected
                self._bar.update(done)
            elif now - self._shown >= _LINE_EVERY and self._done:
                self._shown, rate = now, self._done / (now - self._started)
                left = tqdm.format_interval((self._expected - self._done) / rate)
                self._say(f"{self._done:,} of {self._expected:,} {unit}, {rate:,.1f} a second, {left} left")

    def _begin(self, unit: str, expected: int, now: float) -> None:
        self._end_bar()
        self._unit, self._expected, self._done, self._started, self._shown = unit, 0, 0, now, now
        if sys.stderr.isatty():
            tqdm.set_lock(threading.RLock())  # its own lock is a named semaphore, which a kill would leak
            self._bar = tqdm(desc=_TITLES[unit], total=expected, unit=f" {unit}", smoothing=0.05)
        else:
            self._say(counted(expected, unit.removesuffix("s")))

    def _say(self, text: str) -> None:
        print(f"{_TITLES[self._unit or progress.IMAGES]}: {text}", file=sys.stderr, flush=True)
