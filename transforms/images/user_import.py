"""Imports the user's modules from their carried source.

They become the children of a package that is made up for one build. So they hide no module of the same name, none
hides them, and neither bytecode nor an earlier build's module can stand in for them.
"""

import builtins
import importlib
import sys
import threading
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from transforms.images.user_code import ModuleFile

_importers: dict[str, "_Importer"] = {}
_lock = threading.Lock()


def import_carried(package: str, modules: Mapping[str, ModuleFile], name: str) -> ModuleType:
    """Returns the module `name`, which is run once in each process for each made-up `package`."""
    with _lock:
        if package not in _importers:
            _importers[package] = _Importer(package, modules)
            sys.meta_path.insert(0, _importers[package])
    return importlib.import_module(f"{package}.{name}")


class _Importer:
    """The finder and loader of one made-up package."""

    def __init__(self, package: str, modules: Mapping[str, ModuleFile]) -> None:
        self._package = package
        self._files = {f"{package}.{name}": file for name, file in modules.items()}
        self._files[package] = ModuleFile(package, b"", True)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=self._files[name].is_package) if name in self._files else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        file = self._files[module.__name__]
        vars(module).update(__file__=file.path, __builtins__=vars(builtins) | {"__import__": self._import})
        exec(compile(file.source, file.path, "exec", dont_inherit=True), vars(module))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """Stands behind the import statements of the user's modules, and leads them to each other."""
        top = f"{self._package}.{name.partition('.')[0]}"
        # A list comes from no statement, but from compiled code that the user's has called.
        if level or top not in self._files or isinstance(fromlist, list):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[top]
