"""Processes that decode and write for a local run's worker threads, each with a GIL of its own.

Beam's process workers would each import Beam, and add gRPC to every stage. These import only the image code, and
have started by the time that the pipeline is built. The pool is loky's because the standard library's would either
fork a process that has threads or run the user's main module again.
"""

import functools
import os
import pickle
import queue
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import DupFd
from operator import methodcaller
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor

from beam_jobs.runners import process
from transforms.core import context


class _SharedFile:
    """A nameless file that every helper inherits. It holds each task's shared value, pickled once."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `started`)
        self._places: dict[context.Task, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("detach"), (DupFd(self.file.fileno()),)  # a helper gets the descriptor

    def place_of(self, task: context.Task, shared: Any) -> tuple[int, int]:
        """Returns the offset and length of the value, which is written on the first call."""
        with self._lock:
            if task not in self._places:
                self._places[task] = self.file.tell(), self.file.write(pickle.dumps(shared))
                self.file.flush()
            return self._places[task]


@contextmanager
def started(count: int, run: context.RunContext) -> Iterator[None]:
    """Has each of the run's tasks go to whichever is free: one of `count` helpers, or this process."""
    free: queue.SimpleQueue[bool] = queue.SimpleQueue()
    for is_helper in [False] + [True] * count:
        free.put(is_helper)

    def run_task(task: context.Task, item: Any, shared: Any) -> list[Any]:
        is_helper = free.get()
        try:
            if not is_helper:
                return context.run_here(task, item, shared)
            place = shared_file.place_of(task, shared)
            return list(pool.submit(_run_task, task, item, shared_file.file.fileno(), *place).result())
        except BrokenProcessPool:
            raise process.worker_died() from None
        finally:
            free.put(is_helper)

    def relay_progress() -> None:
        for message in iter(progress_in.recv, None):
            run.on_progress(*message)

    shared_file, (progress_in, progress_out) = _SharedFile(), Pipe(duplex=False)
    with shared_file.file, progress_in, progress_out:
        arguments = os.getpid(), shared_file, progress_out
        # The variable keeps modules in the working folder from hiding those that a helper starts with.
        pool = ProcessPoolExecutor(count, initializer=_start, initargs=arguments, env={"PYTHONSAFEPATH": "1"})
        relay = threading.Thread(target=relay_progress, daemon=True)
        relay.start()
        try:
            pool.submit(int)  # the first task starts the processes
            run.run_task, run.huge_image_lock = run_task, shared_file.file
            yield
        finally:
            pool.shutdown(kill_workers=True)
            progress_out.send(None)
            relay.join()


def _start(launcher: int, descriptor: int, progress_out: Connection) -> None:
    """Prepares a new helper process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to answer

    def exit_with_launcher() -> None:
        while os.getppid() == launcher:
            time.sleep(0.05)
        os._exit(0)

    threading.Thread(target=exit_with_launcher, daemon=True).start()
    run = context.RunContext(lambda *message: progress_out.send(message)).__enter__()  # for the life of the process
    run.huge_image_lock = os.fdopen(descriptor, "r+b")
    with process.tuned():
        # While the launcher builds the pipeline there is time for all that the first tasks would import.
        import pyarrow as pa

        import transforms.packs.packing
        import transforms.shards.sharding  # noqa: F401

        pa.array([0])  # Arrow imports pandas on its first conversion


@functools.cache
def _shared_value(descriptor: int, offset: int, length: int) -> Any:
    return pickle.loads(os.pread(descriptor, length, offset))


def _run_task(task: context.Task, item: Any, descriptor: int, offset: int, length: int) -> list[Any]:
    return context.run_here(task, item, _shared_value(descriptor, offset, length))
