"""Calls a function right after a module is executed, before its importer can use the module."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], None]
Context = Callable[[], contextlib.AbstractContextManager[None]]


class _Thread(threading.local):
    is_importing = False


_callbacks: dict[str, Callback] = {}
_contexts: dict[str, Context] = {}
_thread = _Thread()


def when_imported(name: str, callback: Callback) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
        return
    _callbacks[name] = callback
    _install_finder()


def around_package(name: str, context: Context) -> None:
    """From now on, executes each module of the package in a context, unless another imports it."""
    _contexts[name] = context
    _install_finder()


def watch(spec: Any) -> None:
    """Has the callback and the context apply to a module that is found and not yet executed."""
    if spec.loader and not isinstance(spec.loader, _Loader):
        spec.loader = _Loader(spec)


def _install_finder() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _context_for(name: str) -> Context | None:
    return None if _thread.is_importing else _contexts.get(name.partition(".")[0])


@contextlib.contextmanager
def _importing(name: str) -> Iterator[None]:
    if not (context := _context_for(name)):
        yield
        return
    _thread.is_importing = True
    try:
        with context():
            yield
    finally:
        _thread.is_importing = False


class _Finder:
    """Wraps the loader that another finder gives for a watched module.

    It is never removed from sys.meta_path, because another thread may be iterating over that list.
    """

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _callbacks and not _context_for(name):
            return None
        finders: list[Any] = sys.meta_path
        # Only the later finders. An earlier one may delegate in the same way, and so recurse.
        for finder in finders[finders.index(cls) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                watch(spec)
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
        with _importing(self._spec.name):
            self._loader.exec_module(module)
            if callback := _callbacks.pop(self._spec.name, None):
                callback(module)
