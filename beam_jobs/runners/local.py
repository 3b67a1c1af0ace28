"""DirectRunner, on every core that this process may use.

The name is mapped to its engine, FnApiRunner: Beam's own DirectRunner would first try to download Prism.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import MethodType
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import core
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from beam_jobs.runners import helpers
from beam_jobs.runners.watch import Watch
from beam_jobs.runners.workers import Supervisor
from transforms.core import offload
from transforms.errors import InputError
from transforms.sources.base import Source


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


@contextmanager
def _signatures_remembered() -> Iterator[None]:
    """Beam inspects every method of a DoFn each time that it meets one: 14,000 times in a build."""
    inspect = core.get_function_args_defaults
    known: dict[Any, Any] = {}

    def remembered(function: Any) -> Any:
        if not isinstance(function, MethodType):
            return inspect(function)
        if function.__func__ not in known:
            known[function.__func__] = inspect(function)
        return tuple(map(list, known[function.__func__]))

    core.get_function_args_defaults = remembered
    try:
        yield
    finally:
        core.get_function_args_defaults = inspect


class LocalRunner:
    def __init__(self, flags: list[str]) -> None:
        self._options = _QuickOptions(["--no_pipeline_type_check", *flags])
        direct, given = self._options.view_as(DirectOptions), {flag.partition("=")[0] for flag in flags}
        self._mode = direct.direct_running_mode if "--direct_running_mode" in given else None
        self._workers = direct.direct_num_workers if "--direct_num_workers" in given else None
        if self._workers is not None and self._workers < 0:
            raise InputError("--direct_num_workers must be 1 or more, or 0 for every core.")

    def run(self, construct: Callable[[beam.Pipeline], Any], source: Source | None = None) -> bool:
        workers = self._workers or (1 if self._mode == "in_memory" or not (self._mode or source) else usable_cores())
        # Beam runs workers as threads when no mode is set, without the gRPC that its multi_threading adds.
        direct = self._options.view_as(DirectOptions)
        direct.direct_running_mode, direct.direct_num_workers = None, workers
        with ExitStack() as stack, _signatures_remembered():
            environment, watch = None, Watch()
            lender: offload.Lender = offload.here
            if self._mode is None and workers > 1 and source and source.is_worth_helpers():
                lender = stack.enter_context(helpers.started(workers - 1))
            elif self._mode == "multi_processing":
                supervisor = stack.enter_context(Supervisor(watch.fail))
                environment = SubprocessSDKEnvironment.from_command_string(supervisor.command)
            pipeline = beam.Pipeline(FnApiRunner(environment), self._options)
            construct(pipeline)
            watch.run(pipeline.run, lender)
        return True
