"""Beam's multi_processing workers. Each has a line to its launcher, for progress and news of either's death."""

import os
import shlex
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from beam_jobs.runners import process
from transforms.core import progress
from transforms.errors import JobError


class Supervisor:
    """The launcher's end."""

    def __init__(self, on_death: Callable[[BaseException], None]) -> None:
        self._on_death = on_death
        self._lines: list[socket.socket] = []

    def __enter__(self) -> Self:
        self._server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._on_death = lambda _: None
        for line in (self._server, *self._lines):
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
            line.close()

    @property
    def command(self) -> str:
        start = f"from beam_jobs.runners.workers import work; work({self._server.getsockname()[1]})"
        return f"exec {shlex.join(process.python_command(start))}"

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._lines.append(line := self._server.accept()[0])
                threading.Thread(target=self._listen, args=(line,), daemon=True).start()

    def _listen(self, line: socket.socket) -> None:
        with suppress(OSError, JobError), line.makefile() as messages:
            for message in messages:
                if message == "done\n":
                    return
                unit, expected, done = message.split()
                progress.report(unit, expected=int(expected), done=int(done))
        self._on_death(process.worker_died())


def work(port: int) -> None:
    """The worker's end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to answer
    line = socket.create_connection(("127.0.0.1", port))

    def die_with_launcher() -> None:
        with suppress(OSError):
            line.recv(1)
        os._exit(0)

    threading.Thread(target=die_with_launcher, daemon=True).start()
    progress.listeners.append(lambda *message: line.sendall("{} {} {}\n".format(*message).encode()))

    with process.tuned():
        from apache_beam.runners.worker import sdk_worker_main

    with suppress(Exception):  # then there is no "done", and the launcher reports it
        sdk_worker_main.main([])
        line.sendall(b"done\n")
    os._exit(0)
