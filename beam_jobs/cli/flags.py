"""Flags, made from the fields of an options class, and the --config file."""

import argparse
import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from typing import Any, NoReturn

from transforms.errors import InputError, some


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def add_options(parser: argparse.ArgumentParser, config_class: type, skip: Sequence[str] = ()) -> None:
    """Adds a flag for each field, and --config, under the headings of the class's SECTIONS if it has any."""
    specs = [spec for spec in fields(config_class) if spec.name not in skip]
    waiting = {spec.name: {"help": spec.metadata["help"].replace("%", "%%"), **_kind(spec)} for spec in specs}
    waiting["config"] = {"help": "A TOML file of these options, and of Beam's. Flags win.", "metavar": "PATH"}
    for title, names in getattr(config_class, "SECTIONS", {}).items():
        section = parser.add_argument_group(title)
        for name in names.split():
            section.add_argument(f"--{name}", **waiting.pop(name))
    for name, settings in waiting.items():
        parser.add_argument(f"--{name}", **settings)
    positional = [action.metavar for action in parser._actions if not action.option_strings]
    required = [f"--{spec.name} {_kind(spec)['metavar']}" for spec in specs if spec.default is MISSING]
    parser.usage = " ".join(["%(prog)s", *map(str, positional), *required, "[options]"])


def _kind(spec: Field[Any]) -> dict[str, Any]:
    """Tells argparse what a field's flag takes."""
    kind = spec.metadata
    if spec.default is False:  # a template passes every parameter with a value
        return {"nargs": "?", "const": True, "metavar": "true|false"}
    if "repeat" in kind:
        return {"action": "append", "metavar": "PATH" if "path" in kind else "GLOB"}
    if "choices" in kind:
        return {"metavar": "|".join(map(str, kind["choices"]))}
    return {"metavar": "PATH" if "path" in kind else "N" if "whole" in kind else "TEXT"}


def with_underscores(arguments: Sequence[str], parser_flags: set[str]) -> list[str]:
    """Our flags may be spelt with hyphens. Their values may start with a dash and a digit, as in -1=0."""
    result: list[str] = []
    for argument in arguments:
        name, equals, value = argument.partition("=")
        flag = "--" + name[2:].replace("-", "_")
        if name.startswith("--") and flag in parser_flags:
            result.append(flag + equals + value)
        elif result and result[-1] in parser_flags and argument[:1] == "-" and argument[1:2].isdigit():
            result[-1] += f"={argument}"
        else:
            result.append(argument)
    return result


def repeats(arguments: Sequence[str], actions: Mapping[str, argparse.Action]) -> Iterator[str]:
    """Yields a warning for each of these flags that keeps only its last value, and was given different ones."""
    given: dict[str, list[tuple[str, str]]] = {}  # by destination, which the spellings of one flag share
    for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        name, equals, value = argument.partition("=")
        action = actions.get(name) or actions.get(name[:2] + name[2:].replace("-", "_"))
        if isinstance(action, argparse._StoreAction | argparse._StoreConstAction):
            if not equals:
                value = str(action.const) if action.nargs == 0 or following.startswith("--") else following
            given.setdefault(action.dest, []).append((name, value.lower() if action.const is not None else value))
    for uses in given.values():
        flag, last = uses[-1]
        if others := dict.fromkeys(value for _, value in uses if value != last):
            yield f"{flag} is given more than once. Its last value, {last!r}, is used and not {some(others)}."


def make_config(
    config_class: type, given: argparse.Namespace, beam_args: list[str], **defaults: Any
) -> tuple[Any, list[str]]:
    """Returns the options and Beam's flags. The command line wins over the --config file, and that over `defaults`."""
    names = [spec.name for spec in fields(config_class)]
    stored = _read_config(given.config, given.billing_project) if given.config else {}
    flags = {name: value for name in names if (value := getattr(given, name, None)) is not None}
    chosen = defaults | {name: stored.pop(name) for name in names if name in stored} | flags
    for spec in fields(config_class):
        if spec.default is MISSING and spec.name not in chosen:
            raise InputError(f"--{spec.name} is required. {spec.metadata['help']}")
    from_file = [
        f"--{name}" if item is True else f"--{name}={json.dumps(item, default=str) if isinstance(item, dict) else item}"
        for name, value in stored.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not False
    ]
    return config_class(**chosen), [*from_file, *beam_args]


def _read_config(path: str, billing_project: str | None) -> dict[str, Any]:
    from transforms import storage

    storage.bill(billing_project, [path])
    if not storage.stat(path):
        raise InputError(f"--config {path} is not a file. Give the path of a TOML file.")
    try:
        stored = tomllib.loads(storage.read(path).decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f'--config {path} is not valid TOML: {error}. Write lines such as size = "224".') from None
    return {name.replace("-", "_"): value for name, value in stored.items()}
