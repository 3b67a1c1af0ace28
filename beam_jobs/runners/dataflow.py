"""Submitting to Dataflow, and waiting for the job."""

import hashlib
import re
import time
from collections.abc import Callable
from typing import Any

import apache_beam as beam
import google.auth
from apache_beam.options import pipeline_options as views
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.runners.runner import PipelineState
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError

from beam_jobs.runners import beam_compat
from beam_jobs.runners.remote import job_paths, our_code_staged, require_remote, say
from transforms import storage
from transforms.errors import InputError, JobError, recover
from transforms.sources.base import Source
from transforms.sources.several import roots_of
from transforms.storage.gcs import LOG_IN

_REQUIRED = {"project": "PROJECT_ID", "region": "us-central1", "temp_location": "gs://BUCKET/temp"}
_LONGEST_PAUSE = 15.0  # seconds between looks at the job
_MESSAGE_PAUSES = (0, 2, 5, 10)  # a failed job's messages may lag behind its state


def default_job_name(output: str) -> str:
    """Gives one name to each output, so that Dataflow refuses to run two jobs into it at once."""
    words = re.sub(r"[^a-z0-9]+", "-", output.removeprefix("gs://").lower())[-40:].strip("-")
    return f"imageshards-{words}-{hashlib.sha256(output.encode()).hexdigest()[:6]}"


class Dataflow:
    def __init__(self, options: views.PipelineOptions, config: Any) -> None:
        """Refuses, before anything is paid for, a job that could only fail."""
        self._options, self._cloud = options, options.view_as(views.GoogleCloudOptions)
        cloud = self._cloud
        cloud.temp_location = cloud.temp_location or cloud.staging_location
        if missing := [f"--{name} {sample}" for name, sample in _REQUIRED.items() if not getattr(cloud, name)]:
            raise InputError(f"DataflowRunner needs more options. Add {' '.join(missing)}")
        cloud.staging_location = cloud.staging_location or storage.join(cloud.temp_location, "staging")
        cloud.job_name = cloud.job_name or default_job_name(config.output)
        folders = {"--temp_location": cloud.temp_location, "--staging_location": cloud.staging_location}
        require_remote([*job_paths(config), *folders.items()], "Dataflow")
        if not cloud.no_auth:
            try:
                google.auth.default()
            except GoogleAuthError:
                raise InputError(f"No Google credentials were found. {LOG_IN}") from None
        try:
            for folder in {cloud.temp_location, cloud.staging_location, config.output}:
                storage.children(folder.rstrip("/"), 1)
        except JobError as error:
            raise InputError(str(error)) from None

    def run(self, construct: Callable[[beam.Pipeline], Any], source: Source | None = None, work_bytes: int = 0) -> bool:
        cloud, options = self._cloud, self._options
        if source:
            require_remote([("The TFDS_DATA_DIR folder", root) for root in roots_of(source)], "Dataflow")
        result = self._submit(construct)
        if options.view_as(views.TestOptions).dry_run:
            say("The options are valid and the graph is built. Nothing was submitted.")
        elif cloud.template_location:
            say(f"The template is at {cloud.template_location}")
        else:
            link = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{result.job_id()}?project={cloud.project}"
            say(f"Submitted {cloud.job_name}: {link}")
            if not options.view_as(views.StandardOptions).no_wait_until_finish:
                _wait(result, link)
                return True
        return False

    def _submit(self, construct: Callable[[beam.Pipeline], Any]) -> Any:
        with our_code_staged(self._options):
            try:
                pipeline = beam.Pipeline(DataflowRunner(), self._options)
            except ValueError as error:
                raise InputError(" ".join(str(error).split())) from None
            construct(pipeline)
            try:
                return pipeline.run()
            except (beam_compat.job_exists_error(), exceptions.Conflict):
                raise JobError(
                    f"The job {self._cloud.job_name} is already running. Let it finish or cancel it, then submit again."
                ) from None
            except (exceptions.GoogleAPIError, GoogleAuthError, OSError) as error:
                raise JobError(
                    f"Cannot submit the job: {error}. Check that the Dataflow API is enabled, and that your account "
                    "has roles/dataflow.developer, may act as the worker account and may write to --temp_location."
                ) from None


def _wait(result: Any, link: str) -> None:
    """Waits for the job to end. Beam's own wait logs every message and hides the job's error among them."""
    state, pause = None, 0.25
    try:
        while not PipelineState.is_terminal(now := result.state):
            if now != state:
                say(f"The job is {(state := now).lower()}.")
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        if now == PipelineState.FAILED:
            errors = _error_messages(result)
            raise next(filter(None, map(recover, errors)), None) or JobError(
                f"The Dataflow job failed: {errors[-1] if errors else 'it left no message'}\nSee {link}"
            )
    except (exceptions.GoogleAPIError, GoogleAuthError, OSError) as error:
        raise JobError(f"Lost sight of the job, which may still be running: {error}. See {link}") from None
    except KeyboardInterrupt:
        say(f"\nThe job goes on without this command. Follow or cancel it at {link}")
        raise
    if now != PipelineState.DONE:
        raise JobError(f"The Dataflow job ended as {now.lower()}. The same command resumes it.")


def _error_messages(result: Any) -> list[str]:
    """Returns the job's error messages. Those with a traceback come last."""
    errors: list[str] = []
    for pause in _MESSAGE_PAUSES:
        time.sleep(pause)
        token = None
        while token != "":
            page, token = beam_compat.dataflow_errors(result, token)
            errors += page
        if errors:
            break
    return sorted(errors, key=lambda text: "Traceback" in text)
