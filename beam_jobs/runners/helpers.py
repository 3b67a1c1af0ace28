"""Processes that decode and write for a local run's worker threads, each with a GIL of its own.

Beam's process workers would each import Beam, and add gRPC to every stage. These import only the image code, and
have started by the time that the pipeline is built.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from beam_jobs.runners import process
from transforms.core import offload, progress
from transforms.errors import ImageShardsError
from transforms.images import budget


@contextmanager
def started(count: int) -> Iterator[offload.Lender]:
    """Gives a function that runs a task in whichever is free: one of `count` helpers, or this process."""
    free: queue.SimpleQueue[subprocess.Popen[bytes] | None] = queue.SimpleQueue()
    free.put(None)

    def run(task: offload.Task, arguments: tuple[Any, ...]) -> list[Any]:
        helper = free.get()
        try:
            return _ask(helper, task, arguments) if helper else offload.here(task, arguments)
        finally:
            free.put(helper)

    with ExitStack() as stack:
        turns = stack.enter_context(tempfile.TemporaryFile()).fileno()
        stack.enter_context(budget.shared_through(turns))
        for _ in range(count):
            command = process.python_command(f"from beam_jobs.runners.helpers import serve; serve({turns})")
            helper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[turns], start_new_session=True
            )
            stack.callback(_stop, helper)
            free.put(helper)
        yield run


def _stop(helper: subprocess.Popen[bytes]) -> None:
    helper.kill()
    with suppress(OSError), helper:  # closes its pipes and waits
        pass


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _ask(helper: subprocess.Popen[bytes], task: offload.Task, arguments: tuple[Any, ...]) -> list[Any]:
    assert helper.stdin and helper.stdout
    try:
        _send(helper.stdin, (task, arguments))
        while isinstance(answer := pickle.load(helper.stdout), tuple):
            progress.report(answer[0], expected=answer[1], done=answer[2])
    except (EOFError, OSError, ValueError, pickle.UnpicklingError):
        raise process.worker_died() from None
    if isinstance(answer, Exception):
        raise answer
    return list(answer)


def serve(turns: int) -> None:
    """The helper's end. It answers with progress (tuples), and then the results (a list) or an exception."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that no library can print into the answers
    with process.tuned():
        import transforms.shards.sharding  # noqa: F401 (ahead of the first task)
    tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # the launcher has ended

    threading.Thread(target=listen, daemon=True).start()
    progress.listeners.append(lambda *message: _send(answers, message))
    with budget.shared_through(turns), suppress(BrokenPipeError):
        while True:
            task, arguments = tasks.get()
            try:
                answer: Any = offload.here(task, arguments)
            except ImageShardsError as error:
                answer = error
            except Exception:  # noqa: BLE001 (raised in the launcher)
                answer = RuntimeError(traceback.format_exc())
            _send(answers, answer)
    os._exit(0)
