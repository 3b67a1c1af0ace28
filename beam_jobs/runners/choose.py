"""From Beam's flags to something that runs a pipeline."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, Protocol

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners import create_runner
from apache_beam.runners.portability.portable_runner import PortableRunner

from beam_jobs.runners.beam_compat import FlagParser
from beam_jobs.runners.local import LocalRunner
from transforms.errors import ImageShardsError, InputError, recover
from transforms.sources.base import Source

Construct = Callable[[beam.Pipeline], Any]
_CLOUD_ONLY = {
    "--region",
    "--template_location",
    "--num_workers",
    "--max_num_workers",
    "--machine_type",
    "--service_account_email",
}


class Runner(Protocol):
    def run(self, construct: Construct, source: Source | None = None, work_bytes: int = 0) -> bool:
        """Returns whether the job has been seen to finish.

        `source` is a hint at the kind of work. A job without one may give `work_bytes`: the size of the images that
        would take as long to decode.
        """


def beam_flags(arguments: Sequence[str], config: Any) -> list[str]:
    """Returns the flags with underscores. Beam would ignore a mistyped one, or take it for an abbreviation."""
    flags, unknown = _split_flags(arguments, config)
    for refusal in unknown.values():
        raise refusal
    return flags


def _split_flags(arguments: Sequence[str], config: Any) -> tuple[list[str], dict[str, InputError]]:
    """Returns the flags with underscores, and a refusal for each one that Beam's Python SDK does not know."""
    parser = FlagParser()
    known, flags, unknown = set(parser.flags()), [], {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if name.startswith("--") and name not in known:
            name = "--" + name[2:].replace("-", "_")
            if name not in known and name not in unknown:
                ours = [f"--{spec.name}" for spec in fields(config)]
                close = difflib.get_close_matches(name, ours, 1) or difflib.get_close_matches(name, known, 1, 0.8)
                hint = f"Did you mean {close[0]}?" if close else "See --help."
                unknown[name] = InputError(f"Unknown flag {name}. {hint}")
                parser.add_argument(name, nargs="?")
        flags.append(name + equals + value)
    parser.parse_args(flags)
    return flags, unknown


class _OtherRunner:
    """Any runner that Beam knows, with Beam's own behaviour."""

    def __init__(self, runner: Any, options: PipelineOptions) -> None:
        self._runner, self._options = runner, options

    def run(self, construct: Construct, source: Source | None = None, work_bytes: int = 0) -> bool:
        try:
            with beam.Pipeline(self._runner, self._options) as pipeline:
                construct(pipeline)
        except (RuntimeError, ImageShardsError) as error:
            raise recover(error) or error from None
        return True


def choose_runner(arguments: Sequence[str], config: Any) -> Runner:
    """Checks Beam's flags, and whatever else the runner needs, before any work is done."""
    flags, unknown = _split_flags(arguments, config)
    options = PipelineOptions(flags)
    name = options.view_as(StandardOptions).runner or "DirectRunner"
    kind = name.lower().removesuffix("runner")
    runner = None if kind in ("direct", "fnapi", "dataflow") else _create(name)
    if isinstance(runner, PortableRunner):
        from beam_jobs.runners.portable import Portable

        return Portable(type(runner), options, config, unknown)  # its job server may know more flags
    for refusal in unknown.values():
        raise refusal
    if runner:
        return _OtherRunner(runner, options)
    if kind == "dataflow":
        from beam_jobs.runners.dataflow import Dataflow

        return Dataflow(options, config)
    if cloud := sorted(_CLOUD_ONLY & {flag.partition("=")[0] for flag in flags}):
        raise InputError(f"{cloud[0]} cannot apply on this machine. Add --runner DataflowRunner, or leave it out.")
    return LocalRunner(flags)


def _create(name: str) -> Any:
    try:
        return create_runner(name)
    except (ValueError, ImportError, AttributeError):
        raise InputError(
            f"--runner {name} is not known or not installed. "
            "Use DirectRunner, DataflowRunner, FlinkRunner or PortableRunner."
        ) from None
