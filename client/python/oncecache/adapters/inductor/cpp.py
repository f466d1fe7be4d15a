"""Sends Inductor's C++ builds through `oncecache cc`. A graph's entry has only their source."""

import shlex
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._messages import say_once
from .. import patches, program


def attach(cpp_builder: ModuleType) -> None:
    patches.wrap(cpp_builder, _run_compile_cmd=_run)


def _run(original: Callable[..., Any], cmd_line: str, *more: Any, **keywords: Any) -> Any:
    return original(_through_cache(cmd_line), *more, **keywords)


def _through_cache(command: str) -> str:
    words = shlex.split(command)
    # Each process preprocesses a header to see whether it has changed. That is no compile.
    if "-E" in words or _caches_are_off():
        return command
    oncecache = program.find()
    if oncecache is None:
        say_once("no program", "Inductor builds C++ without the cache: cannot find `oncecache`")
        return command
    return shlex.join([oncecache, "cc", *words])


def _caches_are_off() -> bool:
    return bool(getattr(sys.modules["torch._inductor.config"], "force_disable_caches", False))
