"""One version of a plugin folder, imported as a package that nothing else shares.

Python's own importer would cache modules by name and bytecode by modification time, and would
read files that may since have changed. Here the modules get an `__import__` that finds their
siblings among the sources that were read with them.
"""

import builtins
import codecs
import itertools
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from pyscheduler.config.errors import Location
from pyscheduler.loader.folders import Sources
from pyscheduler.loader.problems import Problem, import_problem

_serial_numbers = itertools.count(1)
# A plugin file called `random.py` must not take that module from the others.
_NEVER_SIBLINGS = sys.stdlib_module_names | {"pyscheduler"}


class PrivatePackage:
    def __init__(self, directory: Path, sources: Sources) -> None:
        self._name = f"_pyscheduler_plugins_{next(_serial_numbers)}"
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._files = {self._name: (directory / "__init__.py", b"")}
        for file, source in sources.items():
            parts = file.removesuffix(".py").replace(".", "-").split("/")
            name = ".".join([self._name, *parts]).removesuffix(".__init__")
            self._files[name] = (directory / file, source)
        self.modules: dict[str, ModuleType] = {}
        self._failures: dict[str, BaseException] = {}

    def import_all(self) -> list[Problem]:
        paths = {str(path) for path, _ in self._files.values()}
        problems = []
        for name, (path, source) in self._files.items():
            if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                problems.append((Location(str(path)), "is in UTF-16; save it as UTF-8"))
                continue
            try:
                self._module(name)
            except BaseException as error:  # none of them may end a scheduler that is reloading
                location, message = import_problem(error, paths, str(path))
                problems.append((location, self._without_own_name(message)))
        self._failures.clear()
        return problems

    def unload(self) -> None:
        """Code that is still running keeps its modules, and can still import its siblings."""
        for name in self._files:
            sys.modules.pop(name, None)

    def _without_own_name(self, message: str) -> str:
        message = re.sub(rf"'{self._name}'( \(.*\))?", "the plugin folder", message)
        return message.replace(f"{self._name}.", "")

    def _module(self, name: str) -> ModuleType:
        if name in self._failures:
            raise self._failures[name]
        if name not in self._files:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        parent, _, child = name.rpartition(".")
        package = self._module(parent) if parent else None  # which may import this module
        if name in self.modules:
            return self.modules[name]
        path, source = self._files[name]
        spec = ModuleSpec(name, None, origin=str(path), is_package=path.name == "__init__.py")
        module = self.modules[name] = sys.modules[name] = module_from_spec(spec)
        vars(module).update(__file__=str(path), __builtins__=self._builtins)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException as error:
            del self.modules[name]
            self._failures[name] = error
            raise
        if package is not None:
            setattr(package, child, module)
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,  # noqa: A002
        locals: Mapping[str, Any] | None = None,  # noqa: A002
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        importer = globals or {}
        top = name.partition(".")[0]
        sibling = f"{self._name}.{top}"
        if level:
            target = resolve_name("." * level + name, importer.get("__package__"))
        elif sibling in self._files and top not in _NEVER_SIBLINGS:
            # In `requests.py`, `import requests` means the library.
            if importer.get("__name__") == sibling and "__path__" not in importer:
                return builtins.__import__(name, globals, locals, fromlist or ())
            target = f"{self._name}.{name}"
        else:
            return builtins.__import__(name, globals, locals, fromlist or ())
        module = self._module(target)
        for item in fromlist or ():
            if f"{target}.{item}" in self._files and not hasattr(module, item):
                self._module(f"{target}.{item}")
        return module if fromlist else self._module(sibling)
