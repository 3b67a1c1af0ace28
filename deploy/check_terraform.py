"""Validates and tests the Terraform module offline, and parses the requests that its schedule would send.

Usage: python deploy/check_terraform.py PREFIX, where PREFIX holds OpenTofu in bin/ and the provider in plugins/.
"""

import base64
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from google.cloud.dataflow_v1beta3 import LaunchFlexTemplateRequest

from beam_jobs import flex
from beam_jobs.cli import commands, flags
from transforms.config.build import BuildConfig

DEPLOY = Path(__file__).resolve().parent


def tested_bodies(prefix: Path, folder: Path) -> list[str]:
    """The schedule's body in each state that the module's tests reach. Works on a copy, to leave no lock file."""
    module = folder / "terraform"
    shutil.copytree(
        DEPLOY / "terraform", module, ignore=shutil.ignore_patterns(".terraform*", "*.tfvars", "*.tfstate*")
    )
    shutil.copy(DEPLOY / "metadata.json", folder)

    def tofu(*arguments: str) -> str:
        done = subprocess.run([prefix / "bin/tofu", *arguments], cwd=module, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"tofu {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    tofu("fmt", "-check", "-diff", "-recursive")
    # The package files the provider under Terraform's registry, and OpenTofu looks for it under its own.
    (address,) = set(re.findall(r"provider\[(\S+/hashicorp/google)\]", tofu("providers", "-no-color")))
    link = folder / "plugins" / address
    link.parent.mkdir(parents=True)
    shutil.copytree(
        next(prefix.glob("plugins/*/hashicorp/google")), link, copy_function=lambda a, b: Path(b).symlink_to(a)
    )
    tofu("init", "-backend=false", f"-plugin-dir={folder / 'plugins'}")
    tofu("validate", "-no-color")
    print(tofu("test", "-no-color"), end="")
    events = map(json.loads, tofu("test", "-json", "-verbose").splitlines())
    return [
        base64.b64decode(resource["values"]["http_target"][0]["body"]).decode()
        for event in events
        if event["type"] == "test_state"
        for resource in event["test_state"]["values"]["root_module"]["resources"]
        if resource["type"] == "google_cloud_scheduler_job"
    ]


def check_body(body: str) -> None:
    parameters = dict(LaunchFlexTemplateRequest.from_json(body).launch_parameter.parameters)
    listed = {parameter["name"] for parameter in json.loads((DEPLOY / "metadata.json").read_text())["parameters"]}
    if unlisted := parameters.keys() - listed:
        sys.exit(f"The schedule passes {sorted(unlisted)}, which metadata.json does not list.")
    arguments = flex.build_arguments([f"--{name}={value}" for name, value in parameters.items()])
    config, _ = flags.make_config(BuildConfig, commands.make_parser()[0].parse_args(["build", *arguments]), [])
    if not config.versioned:
        sys.exit("The schedule does not pass versioned=true.")


def main(prefix: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bodies = tested_bodies(Path(prefix).resolve(), Path(folder))
    if not bodies:
        sys.exit("No test of the module rendered a request.")
    for body in bodies:
        check_body(body)
    print(f"Parsed {len(bodies)} launch requests.")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
