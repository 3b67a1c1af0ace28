"""Stopping a night that leaves out an option by which the last version was divided."""

import shlex
from collections.abc import Mapping
from typing import Any

from transforms.config.build import NONE, BuildConfig
from transforms.errors import InputError

# The options that decide the splits, each with the value that says that going without it is meant.
WITHOUT = {"splits": NONE, "split_map": NONE, "group_column": NONE, "seed": "0"}


def refuse_forgotten(config: BuildConfig, version: str, options: Mapping[str, Any]) -> None:
    """Fails if the `options` of the last `version` have one that `config` does not give at all."""
    if forgotten := [name for name in WITHOUT if options.get(name) and not config.gives(name)]:
        before = " ".join(_flag(name, options[name]) for name in forgotten)
        without = " ".join(_flag(name, WITHOUT[name]) for name in forgotten)
        raise InputError(
            f"This run leaves out what the last version, {version}, was built with, so images could change split. "
            f"Nothing was changed.\n  To keep the splits, add: {before}\n  If it is meant, add: {without}"
        )


def _flag(name: str, value: object) -> str:
    text = ",".join(f"{old}={new}" for old, new in value.items()) if isinstance(value, dict) else str(value)
    return f"--{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"
