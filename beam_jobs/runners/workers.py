"""Beam's multi_processing workers. A socket to the launcher carries progress, and closes if either side dies."""

import os
import shlex
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from beam_jobs.runners import process
from transforms.core import context

_EXIT_WAIT = 10.0  # seconds


class Supervisor:
    """Relays the workers' progress to the run, reports a worker's death, and ends them all on leaving."""

    def __init__(self, run: context.RunContext, on_death: Callable[[BaseException], None]) -> None:
        self._run, self._on_death = run, on_death
        self._listeners: dict[socket.socket, threading.Thread] = {}

    def __enter__(self) -> Self:
        self._server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._on_death = lambda _: None
        for connection in (self._server, *self._listeners):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR if connection is self._server else socket.SHUT_WR)
        self._server.close()
        for listener in list(self._listeners.values()):
            listener.join(_EXIT_WAIT)  # it ends when its worker has exited

    @property
    def command(self) -> str:
        start = f"from beam_jobs.runners.workers import work; work({self._server.getsockname()[1]}, {self._run.id!r})"
        return f"exec {shlex.join(process.python_command(start))}"

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection = self._server.accept()[0]
                listener = threading.Thread(target=self._listen, args=(connection,), daemon=True)
                listener.start()
                self._listeners[connection] = listener

    def _listen(self, connection: socket.socket) -> None:
        with suppress(OSError), connection, connection.makefile() as messages:
            for message in messages:
                if message == "done\n":
                    return
                unit, expected, done = message.split()
                self._run.on_progress(unit, int(expected), int(done))
        self._on_death(process.worker_died())


def work(port: int, run_id: str) -> None:
    """Is the main function of a worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to answer
    connection = socket.create_connection(("127.0.0.1", port))

    def die_with_launcher() -> None:
        with suppress(OSError):
            connection.recv(1)
        os._exit(0)

    threading.Thread(target=die_with_launcher, daemon=True).start()
    run = context.RunContext(lambda *message: connection.sendall("{} {} {}\n".format(*message).encode()), run_id)

    with process.tuned():
        from apache_beam.runners.worker import sdk_worker_main

    with suppress(Exception), run:  # then there is no "done", and the launcher reports it
        sdk_worker_main.main([])
        connection.sendall(b"done\n")
    os._exit(0)
