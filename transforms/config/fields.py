"""Fields of an options class that are also flags of the command."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field, fields
from typing import Any

from transforms.core import values
from transforms.errors import InputError

BILLING_HELP = "The Google Cloud project that pays for requests to requester-pays buckets."
Pairs = str | Mapping[str, object]
Names = str | Sequence[str]


def option(text: str, default: Any = None, **kind: Any) -> Any:
    """A field that is also a flag. `kind` may hold `choices`, `whole` (least, most), `path` or `repeat`."""
    return field(default=default, metadata={"help": text, **kind})


def parse_fields(config: Any) -> None:
    """Checks each field of a frozen dataclass of `option`s against its kind, and stores its plain value."""
    for spec in fields(config):
        value, kind = getattr(config, spec.name), spec.metadata
        if value is None:
            continue
        if spec.default is False:
            value = values.boolean(spec.name, value)
        elif "whole" in kind:
            value = values.whole_number(spec.name, value, *kind["whole"])
        elif "choices" in kind:
            value = values.choice(spec.name, value, kind["choices"])
        elif "path" in kind:
            value = _path(spec.name, value)
        elif "repeat" in kind:
            value = (value,) if isinstance(value, str) else tuple(map(str, value))
        object.__setattr__(config, spec.name, value)


def apply_billing(config: Any) -> None:
    """Has `billing_project` pay for the buckets that the options name, here and wherever they are unpickled."""
    if config.billing_project:
        from transforms.storage import bill

        object.__setattr__(config, "billing_project", str(config.billing_project))  # TOML gives a number as an int
        object.__setattr__(config, "_billing", bill(config.billing_project, vars(config).values()))


def _path(flag: str, value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not text or text.rstrip("/") == "gs:":
        raise InputError(f"--{flag} is empty. Give a local path or gs://BUCKET/PATH.")
    if text.startswith("gs://"):
        return text.rstrip("/")
    if "://" in text:
        raise InputError(f"--{flag} is {text!r}, but only local paths and gs:// are supported.")
    return text if text.startswith("tfds:") else os.path.abspath(os.path.expanduser(text))
