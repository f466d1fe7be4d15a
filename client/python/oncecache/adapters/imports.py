"""Calls a function right after a module is executed, before its importer can use the module."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], None]

_callbacks: dict[str, Callback] = {}
# By the package's name and a dot.
_package_callbacks: dict[str, Callback] = {}


def when_imported(name: str, callback: Callback) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
        return
    _callbacks[name] = callback
    _install_finder()


def watch_package(name: str, callback: Callback) -> list[ModuleType]:
    """Calls back for each module of the package from now on. Returns those imported already."""
    _package_callbacks[f"{name}."] = callback
    _install_finder()
    return [module for each, module in list(sys.modules.items()) if each.startswith(f"{name}.")]


def _install_finder() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _callbacks_of_packages(name: str) -> list[Callback]:
    return [callback for prefix, callback in _package_callbacks.items() if name.startswith(prefix)]


class _Finder:
    """Wraps the loader that another finder gives for a watched module.

    It is never removed from sys.meta_path, because another thread may be iterating over that list.
    """

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _callbacks and not _callbacks_of_packages(name):
            return None
        finders: list[Any] = sys.meta_path
        # Only the later finders. An earlier one may delegate in the same way, and so recurse.
        for finder in finders[finders.index(cls) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = spec.loader and _Loader(spec)
                return spec  # type: ignore[no-any-return]
        return None


class _Loader:
    def __init__(self, spec: Any) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        # A copy that is still being made has no `_loader`, and asking for that would recurse.
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for each in _callbacks_of_packages(self._spec.name):
            each(module)
        if callback := _callbacks.pop(self._spec.name, None):
            callback(module)
