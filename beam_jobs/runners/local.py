"""DirectRunner, on every core that this process may use.

The name is mapped to its engine, FnApiRunner: Beam's own DirectRunner would first try to download Prism.
"""

import math
import multiprocessing
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from beam_jobs.runners.watch import Watch
from beam_jobs.runners.workers import Supervisor
from transforms.core import context
from transforms.errors import InputError
from transforms.sources.base import Source

_WORTH_THREADS = 1 << 20  # bytes of images that are decoded before Beam would have set up a second worker thread
_WORTH_HELPERS = 32 << 20  # and before more processes would have started


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


class _QuickOptions(PipelineOptions):
    """Beam asks for a view, and so parses every flag again, several times for each step. A view can be kept."""

    def view_as(self, kind: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if kind not in views:
            views[kind] = super().view_as(kind)
        return views[kind]


class LocalRunner:
    """Runs a pipeline on this machine, with as many threads and helper processes as its input is worth."""

    def __init__(self, flags: list[str]) -> None:
        self._options = _QuickOptions(["--no_pipeline_type_check", *flags])
        direct, given = self._options.view_as(DirectOptions), {flag.partition("=")[0] for flag in flags}
        self._mode = direct.direct_running_mode if "--direct_running_mode" in given else None
        self._workers = direct.direct_num_workers if "--direct_num_workers" in given else None
        if self._workers is not None and self._workers < 0:
            raise InputError("--direct_num_workers must be 1 or more, or 0 for every core.")

    def run(self, construct: Callable[[beam.Pipeline], Any], source: Source | None = None, work_bytes: int = 0) -> bool:
        is_sized = bool(source or work_bytes)
        workers = self._workers or (1 if self._mode == "in_memory" or not (self._mode or is_sized) else usable_cores())
        worth_helpers = False
        if is_sized and self._mode is None and workers > 1:
            size = source.bytes_if_few() if source else work_bytes
            worth_helpers = size is None or size > _WORTH_HELPERS
            if size is not None and size < _WORTH_THREADS and not self._workers:
                workers = 1
        # Beam runs workers as threads when no mode is set, without the gRPC that its multi_threading adds.
        direct = self._options.view_as(DirectOptions)
        direct.direct_running_mode, direct.direct_num_workers = None, workers
        with context.RunContext(context.current().on_progress) as run, ExitStack() as stack:
            environment, watch = None, Watch()
            if worth_helpers and not multiprocessing.current_process().daemon:  # a daemon may have no children
                from beam_jobs.runners import helpers

                stack.enter_context(helpers.started(workers - 1, run))
            elif self._mode == "multi_processing":
                supervisor = stack.enter_context(Supervisor(run, watch.fail))
                environment = SubprocessSDKEnvironment.from_command_string(supervisor.command)
            run.run_task = partial(watch.call, run.run_task)
            pipeline = beam.Pipeline(FnApiRunner(environment), self._options)
            construct(pipeline)
            watch.run(pipeline.run)
        return True
