"""Sends Inductor's C++ builds through `oncecache cc`. A graph's entry has only their source."""

import os
import shlex
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._messages import describe, say_once
from .. import fresh_cache, patches, program


def attach(cpp_builder: ModuleType) -> None:
    patches.wrap(cpp_builder, _run_compile_cmd=_run)


def _run(original: Callable[..., Any], cmd_line: str, *more: Any, **keywords: Any) -> Any:
    try:
        cmd_line = _through_cache(cmd_line)
    except Exception as error:
        say_once("inductor.cpp", f"Inductor builds C++ without the cache: {describe(error)}")
    return original(cmd_line, *more, **keywords)


def _through_cache(command: str) -> str:
    words = shlex.split(command)
    # Each process preprocesses a header to see whether it has changed. That is no compile.
    if "-E" in words or _caches_are_off():
        return command
    oncecache = program.find()
    if oncecache is None:
        raise LookupError("cannot find the program `oncecache`")
    return shlex.join([oncecache, "cc", *words, *_prefix_maps(words)])


def _prefix_maps(words: list[str]) -> list[str]:
    """Flags that keep Inductor's folders out of the output, which is then valid in any folder."""
    # With -g, the user wants a debugger to find the source.
    if "-g" in words or "c++-header" in words:
        return []
    folder = sys.modules["torch._inductor.runtime.cache_dir_utils"].cache_dir()
    places = dict.fromkeys([folder, os.path.realpath(folder)], ".")
    headers = getattr(sys.modules.get("torch._inductor.codecache"), "_HEADER_DIR", None)
    if headers:
        places[headers] = os.path.basename(headers)
    return [f"-ffile-prefix-map={old}={new}" for old, new in places.items() if "=" not in old]


def _caches_are_off() -> bool:
    return sys.modules["torch._inductor.config"].force_disable_caches or fresh_cache.is_active()
