"""Puts CuTe DSL's own file cache behind ours: it is read only for a compile that bypasses ours.

Its key lacks the contents of linked libraries, and a hit in it would never be published, recompiled
or verified. CuTe DSL asks it before the pipeline is known, so the question is put off until then.
"""

import functools
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import patches
from . import kept_files, modules


class _Postponed(threading.local):
    # CuTe DSL makes an MLIR context for each compile, so this tells whose question it was.
    context: Any = None
    ask: Callable[[], Any]


_postponed = _Postponed()
# Set once there is an adapter that will call load().
is_second = False


def attach(helpers: ModuleType) -> None:
    # Before 4.3 it is one function that loads every file.
    if hasattr(helpers, "read_bytecode_and_check_crc32"):
        patches.wrap(helpers, load_cache_from_path=_postpone, save_ir=kept_files.save_ir)


def load(module: Any) -> Any:
    """The compiled module that the file cache has for this one, or None."""
    if _postponed.context is not module.context:
        return None
    _postponed.context = None
    function = _postponed.ask()
    if function is None:
        return None
    # It comes in a context of its own, and operations cannot move between contexts.
    return modules.parse(modules.bytecode(function.ir_module), module.context)


def _postpone(
    original: Callable[..., Any], dsl_name: str, file: str, *more: Any, **keywords: Any
) -> Any:
    ask = functools.partial(original, dsl_name, file, *more, **keywords)
    if not is_second:
        return ask()
    _postponed.context = sys.modules["cutlass._mlir.ir"].Context.current
    _postponed.ask = ask
    return None
