"""The Flex Template: its entry point, and its metadata, which `python -m beam_jobs.flex` prints."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields
from typing import Any, NoReturn

from beam_jobs import cli
from beam_jobs.cli import streams
from beam_jobs.runners.beam_compat import FlagParser
from transforms.config.build import BuildConfig
from transforms.errors import InputError

IMAGE_VARIABLE = "IMAGESHARDS_IMAGE"  # the Dockerfile stores the image's own name in it
_HELP = {
    "input": "A gs:// folder or archive of images, or a Parquet, array or TFRecord source. Several: a JSON list.",
    "output": "The gs:// folder to write the dataset into.",
    "exclude": "Globs over keys to leave out, divided by commas or as a JSON list.",
    "labels": "Another name for label_table. Prefer that one: Dataflow passes its job labels under this one.",
    "label_table": "The gs:// path of a label table. Several: a JSON list.",
    "transform": "MODULE:FUNCTION, your own step on each upright image. The module must be in the template's image.",
    "config": "The gs:// path of a TOML file of these options, and of Beam's. Parameters win.",
}


def template_metadata() -> dict[str, Any]:
    """Lists the template's parameters. Dataflow refuses any that is neither listed here nor its own."""
    texts = {spec.name: spec.metadata["help"] for spec in fields(BuildConfig)} | _HELP
    required = {spec.name for spec in fields(BuildConfig) if spec.default is MISSING}
    return {
        "name": "imageshards",
        "description": "Labelled images to exact, shuffled TFRecord shards.",
        "parameters": [
            {
                "name": name,
                "label": name.replace("_", " ").capitalize(),
                "helpText": text,
                "isOptional": name not in required,
            }
            for name, text in texts.items()
        ],
    }


def build_arguments(launched: Sequence[str], image: str = "") -> list[str]:
    """Turns the launcher's arguments into those of `build`. Workers run `image` unless the launch names one."""
    ours = {f"--{parameter['name']}" for parameter in template_metadata()["parameters"]}
    beams = FlagParser().flags()
    arguments = []
    if image and not any(flag == "--sdk_container_image" and value for flag, value in _pairs(launched)):
        arguments.append(f"--sdk_container_image={image}")
    tables: dict[str, str] = {}
    for flag, value in _pairs(launched):
        if flag not in ours and flag not in beams:
            # The service has already refused the user's typos, so this one is the launcher's own.
            print(f"imageshards: ignoring {flag}, which neither this job nor Beam knows.", file=sys.stderr)
        elif value is None:
            arguments.append(flag)
        elif not value:
            continue
        elif flag == "--exclude":
            arguments += [f"--exclude={glob}" for glob in _globs(value)]
        elif flag == "--input":
            arguments += [f"{flag}={path}" for path in _json_list(value) or [value]]
        elif flag == "--labels" and (labels := _job_labels(value)) is not None:
            arguments += [f"--label={label}" for label in labels]
        elif flag in ("--labels", "--label_table"):
            tables[flag] = value
        elif flag not in ours and beams[flag].nargs == 0 and value.lower() in ("true", "false"):
            switch = flag if value.lower() == "true" else f"--no_{flag[2:]}"
            arguments += [switch] if switch in beams else []
        else:
            arguments.append(f"{flag}={value}")
    if len(set(tables.values())) > 1:
        raise InputError(
            f"The parameter label_table is {tables['--label_table']!r}, but labels is {tables['--labels']!r}. "
            "Both name the label table. Leave out labels."
        )
    named = (table for value in set(tables.values()) for table in _json_list(value) or [value])
    return [*arguments, *(f"--labels={table}" for table in named)]


def _pairs(launched: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Yields (flag, value) for `--flag=value`, `--flag value` and a bare `--flag`."""
    waiting = list(launched)
    while waiting:
        flag, equals, value = waiting.pop(0).partition("=")
        if equals:
            yield flag, value
        else:
            yield flag, waiting.pop(0) if waiting and not waiting[0].startswith("--") else None


def _json_list(value: str) -> list[str] | None:
    with suppress(ValueError):
        listed = json.loads(value)
        if isinstance(listed, list) and all(isinstance(item, str) for item in listed):  # [12] is a glob
            return listed
    return None


def _globs(value: str) -> list[str]:
    listed = _json_list(value)
    return [glob.strip() for glob in value.split(",") if glob.strip()] if listed is None else listed


def _job_labels(value: str) -> list[str] | None:
    """Returns Beam's --labels as key=value, or None if this is our --labels, the path of a table."""
    with suppress(ValueError):
        if isinstance(labels := json.loads(value), dict):
            return [f"{key}={text}" for key, text in labels.items()]
        if isinstance(labels, list):
            return [str(label) for label in labels]
    return value.split(",") if "=" in value and "/" not in value else None


def main() -> NoReturn:
    streams.never_fail()
    try:
        sys.argv[1:] = build_arguments(sys.argv[1:], os.environ.get(IMAGE_VARIABLE, ""))
    except InputError as error:
        print(f"imageshards: error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    cli.run("build")


if __name__ == "__main__":
    print(json.dumps(template_metadata(), indent=2))
