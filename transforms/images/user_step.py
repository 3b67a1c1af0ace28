"""The function that --transform names: loading it, and describing its errors."""

import importlib
import linecache
import os
import re
import shlex
import traceback
import uuid
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from transforms.errors import InputError
from transforms.images.user_code import ModuleFile, find_code
from transforms.images.user_import import import_carried

_NAME = re.compile(r"[\w-]+(\.[\w-]+)*:\w+(\.\w+)*")
_is_loading = ContextVar("is_loading", default=False)


@dataclass(frozen=True)
class UserStep:
    """A function together with its source, so that a worker needs no file of the user's."""

    name: str  # MODULE:FUNCTION
    sha256: str
    modules: dict[str, ModuleFile] = field(repr=False, compare=False)
    package: str = field(repr=False, compare=False)  # what the modules are imported under

    def recorded(self) -> dict[str, str]:
        return {"name": self.name, "sha256": self.sha256}

    def function(self) -> Any:
        module_name, _, function_name = self.name.partition(":")
        try:
            if self.modules:
                module = import_carried(self.package, self.modules, module_name)
            else:
                module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:  # noqa: BLE001 (the user's code may raise anything)
            remedy = "Install what it needs, on any remote workers too" if isinstance(error, ImportError) else "Mend it"
            raise InputError(f"--transform {self.name} cannot be imported: {self.describe(error)}\n{remedy}.") from None
        try:
            function = attrgetter(function_name)(module)
        except AttributeError:
            function = None
        if not callable(function):
            place = getattr(module, "__file__", module_name)
            raise InputError(f"--transform {self.name}: {place} has no function {function_name}. Correct the name.")
        return function

    def describe(self, error: BaseException) -> str:
        """Returns the error, and under it the user's own lines that led to it, the innermost first."""
        sources = {file.path: file.source.splitlines() for file in self.modules.values()}
        places = []
        library = None if self.modules else re.split("[.:]", self.name)[0]
        for frame, number in traceback.walk_tb(error.__traceback__):
            path = frame.f_code.co_filename
            places.append((path, number))
            if frame.f_globals.get("__name__", "").partition(".")[0] == library:
                sources[path] = [line.encode() for line in linecache.getlines(path)]
        message = str(error)
        if isinstance(error, SyntaxError) and error.filename in sources:
            places.append((error.filename, error.lineno or 1))
            message = error.msg
        lines = [f"{type(error).__name__}: {message}".removesuffix(": ").replace(f"{self.package}.", "")]
        for path, number in list(dict.fromkeys(place for place in reversed(places) if place[0] in sources))[:5]:
            text = b"".join(sources[path][number - 1 : number]).decode("utf-8-sig", "replace").strip()
            lines.append(f"  {path}, line {number}: {text}")
        return "\n".join(lines)


def load_step(name: str) -> UserStep:
    """Reads the function's source as it is now, and imports it once to see that it can be."""
    if _is_loading.get():
        raise InputError("It starts a build when it is imported. Put that under `if __name__ == '__main__':`.")
    module, _, function = name.partition(":")
    if not _NAME.fullmatch(name):
        raise InputError(
            f"--transform must be MODULE:FUNCTION, and not {name!r}. For the function clean in the file "
            "steps/scans.py under the working folder, that is steps.scans:clean."
        )
    try:
        code = find_code(module)
    except OSError as error:
        raise InputError(f"--transform {name} cannot be read: {error}. Check the file's permissions.") from None
    if code is None:
        remedy = "Run the command in the folder that holds it, or install it."
        if module.endswith(".py"):
            remedy = f"Leave out .py: --transform {shlex.quote(module.removesuffix('.py') + ':' + function)}"
        raise InputError(f"--transform {name}: there is no module {module} in {os.getcwd()}, or installed. {remedy}")
    step = UserStep(name, code.sha256, code.modules, f"_transform_{uuid.uuid4().hex}")
    token = _is_loading.set(True)
    try:
        step.function()
    finally:
        _is_loading.reset(token)
    return step
