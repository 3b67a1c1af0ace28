"""Finds the source of the user's module, and of the modules beside it that it imports, without running any of it."""

import ast
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from transforms.errors import InputError


class ModuleFile(NamedTuple):
    path: str
    source: bytes
    is_package: bool


class UserCode(NamedTuple):
    modules: dict[str, ModuleFile]  # by dotted name; empty for a library, which is imported where it is installed
    sha256: str


def find_code(module: str) -> UserCode | None:
    """Looks in the working folder, and then among what is installed. Returns None if the module is in neither."""
    if _file_of(Path.cwd(), module):
        return _gather(Path.cwd(), module)
    top = module.partition(".")[0]
    importlib.invalidate_caches()
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # such as __main__, which no other process could import
        spec = None
    if spec is None:
        return None
    for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        if top in sys.stdlib_module_names or _is_compiled(place):
            return _library(top, place)
        if _file_of(place.parent, module):
            among_libraries = place.parent.name in ("site-packages", "dist-packages")
            return _gather(place.parent, module, only=top if among_libraries else None)
    return None


def _file_of(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next(filter(os.path.isfile, (stem / "__init__.py", Path(f"{stem}.py"))), None)


def _gather(folder: Path, module: str, only: str | None = None) -> UserCode:
    """Follows import statements through `folder`, or through the package `only` in it."""
    modules: dict[str, ModuleFile] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in modules or only not in (None, name.partition(".")[0]) or not (path := _file_of(folder, name)):
            continue
        modules[name] = ModuleFile(str(path), path.read_bytes(), path.name == "__init__.py")
        waiting += [*_parents(name), *_imported_names(name, modules[name])]
    for package in {parent for name in modules for parent in _parents(name)} - set(modules):
        modules[package] = ModuleFile(str(folder.joinpath(*package.split("."), "__init__.py")), b"", True)
    return UserCode(modules, _digest({name: file.source for name, file in modules.items()}))


def _parents(module: str) -> list[str]:
    return [module[:end] for end, character in enumerate(module) if character == "."]


def _imported_names(module: str, file: ModuleFile) -> Iterator[str]:
    """Yields every name that may be a module which this one imports, inside a function too."""
    package = module if file.is_package else module.rpartition(".")[0]
    try:
        tree = ast.parse(file.source)
    except (SyntaxError, ValueError):  # importing it reports that
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _is_compiled(place: Path) -> bool:
    return any(
        path.name.endswith(tuple(EXTENSION_SUFFIXES)) for path in (place.rglob("*") if place.is_dir() else [place])
    )


_libraries_seen: dict[str, str] = {}


def _library(name: str, place: Path) -> UserCode:
    """Compiled code can be neither carried nor imported twice, so it is only hashed."""
    files = place.rglob("*.py") if place.is_dir() else filter(Path.is_file, [place])
    digest = _digest({str(path.relative_to(place.parent)): path.read_bytes() for path in files})
    if _libraries_seen.setdefault(name, digest) != digest:
        raise InputError(f"--transform uses {name}, which has changed since this process imported it. Restart Python.")
    return UserCode({}, digest)


def _digest(sources: Mapping[str, bytes]) -> str:
    return hashlib.sha256(ascii(sorted(sources.items())).encode()).hexdigest()
