"""Parses --columns and --target."""

import re
from collections import Counter
from collections.abc import Iterable

from transforms.core import values
from transforms.core.features import RESERVED_NAMES, Feature
from transforms.errors import InputError, some

_TYPES = {"float": "float32", "int": "int64", "text": "string", "str": "string", "string": "string"}


def parse_columns(option: str | Iterable[object]) -> tuple[Feature, ...]:
    """`age:float,caption` as features. A column is text unless a type follows its last colon."""
    columns = tuple(map(_column, values.names(option)))
    require_once("columns", [column.name for column in columns])
    return columns


def require_once(flag: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--{flag} repeats {some(repeated)}. Name each column once.")


def _column(text: str) -> Feature:
    name, colon, kind = (part.strip() for part in text.rpartition(":"))
    if not colon:
        name, kind = kind, "text"
    if not name or kind.lower() not in _TYPES:
        raise InputError(f"--columns takes NAME, NAME:float, NAME:int or NAME:text, and not {text!r}.")
    if name in RESERVED_NAMES:
        raise InputError(
            f"--columns names {name!r}, which a record or the index has already. Rename that column in the table."
        )
    if re.search(r"[/\x00-\x1f]", name):  # TFDS takes a slash for a nested feature
        raise InputError(f"--columns names {name!r}, but a feature cannot hold a slash. Rename it in the table.")
    return Feature(name, _TYPES[kind.lower()])
