"""Running on Flink, Prism or any other engine behind one of Beam's job servers."""

import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options import pipeline_options as views
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.transforms.environments import DockerEnvironment, PythonLoopbackEnvironment

from beam_jobs.runners.remote import job_paths, our_code_staged, require_remote, say
from transforms import storage
from transforms.core import context
from transforms.errors import InputError, JobError, recover
from transforms.sources.base import Source
from transforms.sources.several import roots_of

_CONTAINERS = "workers in containers"
_NO_CONTAINERS = "Use a gs:// path, or add --environment_type LOOPBACK if the engine runs on this machine."


class Portable:
    """`unknown_flags` are those that Beam's Python SDK lacks, each with its refusal if the job server does too."""

    def __init__(
        self, kind: type, options: views.PipelineOptions, config: Any, unknown_flags: Mapping[str, InputError]
    ) -> None:
        """Refuses, before anything is started, a job that could only fail."""
        self._kind, self._options, self._unknown_flags = kind, options, unknown_flags
        self._endpoint = options.view_as(views.PortableOptions).job_endpoint
        self._waits = not options.view_as(views.StandardOptions).no_wait_until_finish
        if kind is PortableRunner and not self._endpoint:
            raise InputError("PortableRunner needs the address of a job server. Add --job_endpoint localhost:8099")
        options.view_as(views.DebugOptions).add_experiment("disable_logging_submission_environment")
        options.view_as(views.DebugOptions).add_experiment("disable_prism_server_singleton")
        try:
            environment = kind().default_environment(options)
        except (ValueError, RuntimeError, KeyError) as error:
            raise InputError(f"Beam cannot start such workers: {error}. Check --environment_type.") from None
        self._in_containers = isinstance(environment, DockerEnvironment)
        self._in_this_process = isinstance(environment, PythonLoopbackEnvironment)
        if not self._waits and (self._in_this_process or not self._endpoint):
            raise InputError(
                "--no_wait_until_finish cannot apply: this command runs the job's server or workers. Leave it out."
            )
        paths = job_paths(config)
        if self._in_containers:
            require_remote(paths, _CONTAINERS, _NO_CONTAINERS)
        elif not self._in_this_process and (local := [path for _, path in paths if not storage.is_remote(path)]):
            say(f"Every worker must see the same files as this machine at {' and '.join(local)}.")

    def run(self, construct: Callable[[beam.Pipeline], Any], source: Source | None = None, work_bytes: int = 0) -> bool:
        if source and self._in_containers:
            require_remote(
                [("The TFDS_DATA_DIR folder", root) for root in roots_of(source)], _CONTAINERS, _NO_CONTAINERS
            )
        with ExitStack() as cleanup:
            if not self._in_this_process:
                cleanup.enter_context(our_code_staged(self._options))
            else:
                cleanup.enter_context(context.RunContext(context.current().on_progress))
            pipeline = beam.Pipeline(self._runner(cleanup), self._options)
            construct(pipeline)
            result = self._submit(pipeline)
            say("Submitted the job.")
            if self._waits:
                _wait(result)
        return self._waits

    def _runner(self, cleanup: ExitStack) -> Any:
        """Returns Beam's runner, made to check flags and to end any job server that it starts with `cleanup`."""
        unknown_flags = self._unknown_flags

        class Runner(self._kind):  # type: ignore[name-defined]
            def default_job_server(self, options: views.PipelineOptions) -> Any:
                server = super().default_job_server(options)
                cleanup.callback(server.stop)
                return server

            def create_job_service(self, options: views.PipelineOptions) -> Any:
                on_interrupt = signal.getsignal(signal.SIGINT)
                handle = super().create_job_service(options)
                if threading.current_thread() is threading.main_thread():
                    # Beam's handler would stop the server before it could cancel the job.
                    signal.signal(signal.SIGINT, on_interrupt)
                _refuse_unknown(unknown_flags, handle)
                return handle

        return Runner()

    def _submit(self, pipeline: beam.Pipeline) -> Any:
        try:
            return pipeline.run()
        except grpc.FutureTimeoutError:
            raise JobError(f"No job server answers at {self._endpoint}. Start it, or correct --job_endpoint.") from None
        except grpc.RpcError as error:
            raise JobError(f"The job server refused the job: {error.details()}. Its own log says more.") from None
        except (RuntimeError, ValueError, OSError) as error:
            raise JobError(
                f"Cannot start the job server: {error}\nFlink's needs Java, and --flink_job_server_jar where Beam "
                "cannot download it. Prism takes --prism_location. One that is already running takes --job_endpoint."
            ) from None


def _refuse_unknown(flags: Mapping[str, InputError], handle: Any) -> None:
    if flags:
        request = beam_job_api_pb2.DescribePipelineOptionsRequest()
        described = handle.job_service.DescribePipelineOptions(request, timeout=handle.timeout)
        for flag in sorted(set(flags) - {f"--{option.name}" for option in described.options}):
            raise flags[flag]


def _wait(result: Any) -> None:
    try:
        result.wait_until_finish()
    except KeyboardInterrupt:
        with suppress(grpc.RpcError):
            result.cancel()
        raise
    except grpc.RpcError as error:
        raise JobError(
            f"Lost sight of the job, which may still be running: {error.details()}. Once it has ended, "
            "the same command resumes it."
        ) from None
    except RuntimeError as error:
        raise recover(error) or JobError(f"{str(error).strip()}\nThe same command resumes the job.") from None
