"""Turns the ids, flags or text that an array or a record holds into class names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from transforms.errors import InputError, some

Form = Literal["one", "flags", "list"]  # an id or a name; a 0 or 1 for each class; any number of ids or names


def class_name(value: str | bytes) -> str:
    text = value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else value
    return unicodedata.normalize("NFC", text.strip())


def class_names(values: Iterable[str | bytes], path: str) -> tuple[str, ...]:
    names = tuple(filter(None, map(class_name, values)))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} gives several classes the name {some(repeated)}. Name each class once.")
    return names


class BadLabel(Exception):
    """A label cannot be read. The text completes a sentence that starts with the row's place."""


@dataclass(frozen=True)
class LabelReader:
    """Reads the stored labels of one source."""

    form: Form = "one"
    names: tuple[str, ...] = ()  # by id; without them an id is its own name
    asked: bool = False  # the names are those of --classes

    @classmethod
    def of(cls, own: tuple[str, ...], asked: tuple[str, ...], form: Form = "one", flags: int = 0) -> Self:
        """--classes names the ids of a source that has no names, unless it only lists those ids."""
        if own:
            return cls(form, own)
        if not all(re.fullmatch("[0-9]+", name) for name in asked):
            return cls(form, asked, asked=True)
        return cls(form, tuple(map(str, range(flags))) if form == "flags" else ())

    def read(self, values: Sequence[Any]) -> list[str] | None:
        """Returns one row's class names, or None if it is unlabelled. Raises `BadLabel`."""
        if values and all(value == -1 for value in values):
            return None
        if self.form == "list":
            return sorted(set(filter(None, map(self._name, values))))
        if self.form == "one":
            if len(values) > 1:
                raise BadLabel(f"has {len(values)} labels, where others have one. Give every image one label")
            return [name] if values and (name := self._name(values[0])) else None
        if len(values) != len(self.names):
            raise BadLabel(f"has {len(values)} flags for {len(self.names)} classes. {self._remedy}")
        if not set(values) <= {0, 1}:
            raise BadLabel(f"has the label {some(values, 10)}, but several values must be flags of 0 or 1. Correct it")
        return [name for name, flag in zip(self.names, values, strict=True) if flag]

    def _name(self, value: Any) -> str:
        if isinstance(value, str | bytes):
            return class_name(value)
        if not float(value).is_integer() or value < 0:
            raise BadLabel(f"has the label {value}, which is no class id. Use ids from 0, and -1 for no label")
        if self.names and value >= len(self.names):
            raise BadLabel(f"has the label {value}, but only {len(self.names)} classes are named. {self._remedy}")
        return self.names[int(value)] if self.names else str(int(value))

    @property
    def _remedy(self) -> str:
        return "Give --classes a name for each id, from 0" if self.asked else "Correct the labels or the class names"
