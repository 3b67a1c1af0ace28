"""Running a local pipeline so that it ends at once on Ctrl-C, a dead worker or any worker's failure.

Left to itself Beam hangs on the second, and reports the third only when the other workers have finished their stage.
"""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from transforms.core import offload, progress
from transforms.errors import JobError, recover

_GRACE = 2.0  # seconds for running tasks to notice the stop


class Watch:
    def __init__(self) -> None:
        self._outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._running, self._stopped = 0, False

    def fail(self, error: BaseException) -> None:
        self._outcome.put(error)

    def run(self, job: Callable[[], object], lender: offload.Lender) -> None:
        """Runs `job` in another thread, and its offloaded tasks through `lender`."""

        def run_task(task: offload.Task, arguments: tuple[Any, ...]) -> Any:
            return self._watched(lambda: lender(task, arguments))

        def run_job() -> None:
            with suppress(BaseException):  # it is in the outcome
                self._watched(job)
                self._outcome.put(None)

        progress.listeners.append(self._raise_if_stopped)
        offload.lenders.append(run_task)
        try:
            threading.Thread(target=run_job, daemon=True).start()
            self._wait()
        finally:
            with self._changed:
                self._stopped = True
                self._changed.wait_for(lambda: not self._running, _GRACE)
            offload.lenders.remove(run_task)
            progress.listeners.remove(self._raise_if_stopped)

    def _wait(self) -> None:
        while True:
            with suppress(queue.Empty):  # a signal that lands on another thread does not end this one's wait
                if error := self._outcome.get(timeout=0.2):
                    raise recover(error) or error from None
                return

    def _raise_if_stopped(self, *_: object) -> None:
        if self._stopped:
            raise JobError("The build was stopped.")

    def _watched(self, work: Callable[[], Any]) -> Any:
        with self._changed:
            self._raise_if_stopped()
            self._running += 1
        try:
            return work()
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()
