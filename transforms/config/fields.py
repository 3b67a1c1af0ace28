"""Fields of an options class that are also flags of the command."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, field, fields
from typing import Any, get_args, get_origin

from transforms.core import values
from transforms.errors import InputError

BILLING_HELP = "The Google Cloud project that pays for requests to requester-pays buckets."
DATASET_HELP = "A dataset, or a folder of versions; local or gs://."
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
            given = value if "repeat" in kind and _is_list(value) else [value]
            value = _paths(spec.name, [_path(spec.name, _text(spec.name, item)) for item in given])
        elif "repeat" in kind:
            value = tuple(_text(spec.name, item) for item in (value if _is_list(value) else [value]))
        else:
            value = _as_annotated(spec, value)
        object.__setattr__(config, spec.name, value)


def paths(value: Names | None) -> tuple[str, ...]:
    """Returns every path in a field that may hold none, one or several."""
    return (value,) if isinstance(value, str) else tuple(value or ())


def _paths(flag: str, given: list[str]) -> str | tuple[str, ...]:
    distinct = tuple(dict.fromkeys(given))
    if not distinct:
        raise InputError(f"--{flag} is an empty list. Give a local path or gs://BUCKET/PATH.")
    return distinct[0] if len(distinct) == 1 else distinct


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _text(flag: str, value: Any) -> str:
    """Returns a single value, such as a number or a date of TOML's, as it would be typed after the flag."""
    if isinstance(value, bool | Mapping) or _is_list(value):
        raise InputError(f"--{flag} cannot take {value!r}. Give the flag's text, in quotes.")
    text = os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)
    if "\0" in text:
        raise InputError(f"--{flag} cannot take {text!r}. Leave out the null character.")
    return text


def _as_annotated(spec: Field[Any], value: Any) -> Any:
    """Keeps a value of a type that the field's annotation names. Any other becomes the flag's text, or is refused."""
    types = {get_origin(kind) or kind for kind in get_args(spec.type)}
    if isinstance(value, Mapping) and Mapping in types:
        return {name: "" if item is None else _text(spec.name, item) for name, item in value.items()}
    if _is_list(value) and Mapping in types:
        return ",".join(_text(spec.name, item) for item in value)
    if _is_list(value) and types & {Sequence, tuple}:
        items = [item if type(item) is int and tuple in types else _text(spec.name, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value if type(value) is int and int in types else _text(spec.name, value)


def apply_billing(config: Any) -> None:
    """Has `billing_project` pay for the buckets that the options name, here and wherever they are unpickled."""
    if config.billing_project:
        from transforms.storage import bill

        named = [item for value in vars(config).values() for item in (value if _is_list(value) else [value])]
        object.__setattr__(config, "_billing", bill(config.billing_project, named))


def _path(flag: str, text: str) -> str:
    if not text or text.rstrip("/") == "gs:":
        raise InputError(f"--{flag} is empty. Give a local path or gs://BUCKET/PATH.")
    if text.startswith("gs://"):
        return text.rstrip("/")
    if "://" in text:
        raise InputError(f"--{flag} is {text!r}, but only local paths and gs:// are supported.")
    return text if text.startswith("tfds:") else os.path.abspath(os.path.expanduser(text))
