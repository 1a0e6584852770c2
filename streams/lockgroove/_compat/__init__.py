"""Keeps every released import working, by the table beside this file.

It is an import hook, so the rest of the package holds no trace of an old name. Nothing is imported
until someone asks for it.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from lockgroove._compat.table import MODULES, NAMES

_PACKAGE = "lockgroove."
_WITH_OLD_NAMES = {name.rpartition(".")[0] for name in NAMES}
_unpatched: dict[tuple[str, str], list[Any]] = {}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PACKAGE):
            return None
        old = name.removeprefix(_PACKAGE)
        if old in MODULES:
            is_package = any(one.startswith(f"{old}.") for one in MODULES)
            return ModuleSpec(name, _MovedLoader(), is_package=is_package)
        spec = PathFinder.find_spec(name, path) if old in _WITH_OLD_NAMES else None
        if spec:
            spec.loader = _OldNamesLoader(spec.loader)
        return spec


class _MovedModule(ModuleType):
    """Reads and writes go to the new module, so a test's patch of an old path still takes hold."""

    def __getattr__(self, name: str) -> Any:
        old = self.__name__.removeprefix(_PACKAGE)
        if f"{old}.{name}" in MODULES:
            return import_module(f"{self.__name__}.{name}")
        if name == "__all__":
            return [one for one in dir(self) if not one.startswith("_")]
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(*_locate(old, name))

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__name__.removeprefix(_PACKAGE)
        if name.startswith("__") or f"{old}.{name}" in MODULES:
            super().__setattr__(name, value)
        else:
            _unpatched.setdefault((old, name), []).append(getattr(*_locate(old, name)))
            setattr(*_locate(old, name), value)

    def __delattr__(self, name: str) -> None:
        """`mock` and pytest undo a patch this way, as the name is not in this module's own dict."""
        old = self.__name__.removeprefix(_PACKAGE)
        if not _unpatched.get((old, name)):
            raise AttributeError(name)
        setattr(*_locate(old, name), _unpatched[old, name].pop())

    def __dir__(self) -> list[str]:
        old = self.__name__.removeprefix(_PACKAGE)
        renamed = (one.rpartition(".") for one in NAMES)
        own = [name for module, _, name in renamed if module == old]
        return [*own, *dir(import_module(_PACKAGE + MODULES[old]))]


class _MovedLoader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _OldNamesLoader(Loader):
    """Loads a module that is still there, and gives it a `__getattr__` for the names that left."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        vars(module)["__getattr__"] = partial(_old_name, module.__name__.removeprefix(_PACKAGE))


def _old_name(module: str, name: str) -> Any:
    if f"{module}.{name}" not in NAMES:
        raise AttributeError(f"module '{_PACKAGE}{module}' has no attribute {name!r}")
    return getattr(*_locate(module, name))


def _locate(module: str, name: str) -> tuple[ModuleType, str]:
    path = NAMES.get(f"{module}.{name}") or f"{MODULES[module]}.{name}"
    new_module, _, new_name = path.rpartition(".")
    return import_module(_PACKAGE + new_module), new_name
