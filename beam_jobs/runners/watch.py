"""Running a local pipeline so that it ends at once on Ctrl-C, a dead worker or any worker's failure.

Left to itself Beam hangs on the second, and reports the third only when the other workers have finished their stage.
"""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from transforms.errors import recover


class Watch:
    """Waits for a job in another thread, or for the first failure that any thread reports."""

    def __init__(self) -> None:
        self._outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def fail(self, error: BaseException) -> None:
        self._outcome.put(error)

    def call(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `work`, and makes its failure the job's."""
        try:
            return work(*arguments)
        except BaseException as error:
            self.fail(error)
            raise

    def run(self, job: Callable[[], object]) -> None:
        def run_job() -> None:
            with suppress(BaseException):  # it is in the outcome
                self.call(job)
                self._outcome.put(None)

        threading.Thread(target=run_job, daemon=True).start()
        while True:
            with suppress(queue.Empty):  # a signal that lands on another thread does not end this one's wait
                if error := self._outcome.get(timeout=0.2):
                    raise recover(error) or error from None
                return
