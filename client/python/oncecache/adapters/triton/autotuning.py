"""Shares what @triton.autotune has measured, in the cases where Triton would keep it on disk.

These entries take no lease: a kernel that is being measured may need the other ranks to run it too,
so they must not wait.
"""

import contextlib
import json
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._library import Error
from ...entry import Draft
from ...key import Key
from .. import core, patches
from . import settings, toolchain
from .folders import as_bytes, write_unless_there


def attach(autotuner: ModuleType) -> None:
    patches.wrap(autotuner, get_cache_manager=_cache_manager)


def _cache_manager(original: Callable[[str], Any], key: str) -> Any:
    manager = original(key)
    # Errors are ignored here: the compile of each kernel logs and counts them.
    with contextlib.suppress(Exception):
        settings.check_cacheable()
        if not settings.knobs().compilation.override:
            return _Results(manager, _fields(key))
    return manager


def _fields(own_key: str) -> dict[str, str]:
    driver = sys.modules["triton.runtime.autotuner"].driver.active
    target = driver.get_current_target()
    return {
        "unit": own_key,
        "compiler": toolchain.describe_compiler(target),
        # Triton's key has only the architecture, which fast and slow models share.
        "target": f"{target.backend} {driver.get_device_interface().get_device_name()}",
        "environment": settings.describe({}),
    }


class _Results:
    def __init__(self, manager: Any, fields: dict[str, str]) -> None:
        self._manager, self._fields = manager, fields

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def get_file(self, filename: str) -> Any:
        with contextlib.suppress(Error):
            key = self._key(filename)
            if entry := core.lookup(key):
                try:
                    json.loads(content := entry.executable.tobytes())["configs_timings"]
                except (ValueError, LookupError, TypeError) as error:
                    core.reject(key, entry, error)
                else:
                    return write_unless_there(self._manager, filename, content)
        return self._manager.get_file(filename)

    def put(self, data: object, filename: str, binary: bool = True) -> Any:
        with contextlib.suppress(Error):
            core.publish(self._key(filename), Draft(as_bytes(data)))
        return self._manager.put(data, filename, binary)

    def _key(self, filename: str) -> Key:
        return Key(self._fields, name=f".autotune {filename.partition('.')[0]}")
