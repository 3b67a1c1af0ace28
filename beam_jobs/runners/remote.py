"""What every runner with remote workers needs: paths that they can reach, and our code."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields
from typing import Any

from apache_beam.options import pipeline_options as views

from beam_jobs.runners.staging import write_wheel
from transforms import storage
from transforms.config.fields import paths
from transforms.errors import InputError
from transforms.sources.prepare_tfds import PREFIX as TFDS

_NEEDED_MODULES: ContextVar[tuple[str, ...]] = ContextVar("needed_modules", default=())


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def job_paths(config: Any) -> list[tuple[str, str]]:
    """Returns each path that the workers will open, after its flag."""
    names = [spec.name for spec in fields(config) if "path" in spec.metadata]
    given = [(f"--{name}", path) for name in names for path in paths(getattr(config, name))]
    return [(flag, path) for flag, path in given if not path.startswith(TFDS)]


def require_remote(given: Iterable[tuple[str, str]], workers: str, remedy: str = "Use a gs:// path.") -> None:
    for flag, path in given:
        if not storage.is_remote(path):
            raise InputError(f"{flag} {path} is on this machine, where {workers} cannot reach it. {remedy}")


@contextmanager
def workers_need(*modules: str) -> Iterator[None]:
    """A job that is submitted inside this block has its workers install these modules, in the launcher's versions."""
    token = _NEEDED_MODULES.set(modules)
    try:
        yield
    finally:
        _NEEDED_MODULES.reset(token)


@contextmanager
def our_code_staged(options: views.PipelineOptions) -> Iterator[None]:
    """A job that is submitted inside this block takes a wheel of the running code to its workers."""
    setup = options.view_as(views.SetupOptions)
    setup.save_main_session = False  # the graph refers to our package alone
    options.view_as(views.DebugOptions).add_experiment("disable_logging_submission_environment")
    with tempfile.TemporaryDirectory() as folder:
        setup.extra_packages = [*(setup.extra_packages or []), write_wheel(folder, _NEEDED_MODULES.get())]
        yield
