"""Shares the best configuration that Inductor has measured for each Triton kernel.

These entries take no lease: the measuring happens when the kernel first runs, long after the
lookup.
"""

import contextlib
import json
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._library import Error
from ...entry import Draft, Entry
from ...key import Key
from .. import core, fresh_cache, patches
from . import environment

_SUFFIX = ".best_config"


def attach(autotune_cache: ModuleType) -> None:
    # Torch 2.11 has the first of these.
    backend = getattr(autotune_cache, "_LocalAutotuneCacheBackend", None)
    backend = backend or sys.modules["torch._inductor.remote_cache"].LocalCacheBackend
    # Torch pickles backends into graphs, which must load without this package. So its own backend
    # is patched, and none is added.
    patches.wrap(backend, _get=_get, _put=_put)


def _get(original: Callable[..., Any], self: Any, key: str) -> Any:
    our_key = _key(key)
    if our_key is None:
        return original(self, key)
    if entry := core.lookup(our_key):
        if _parsed(entry.executable.tobytes()):
            return entry.executable.tobytes()
        core.reject(our_key, entry, ValueError("it is not a configuration"))
    return _in_folder(original, self, key)


def _put(original: Callable[..., Any], self: Any, key: str, data: bytes) -> Any:
    our_key = _key(key)
    if our_key is None:
        return original(self, key, data)
    entry = core.lookup(our_key)
    superseded = entry.id if entry and _supersedes(data, entry) else None
    core.publish(our_key, Draft(data, replaces=superseded))
    return _in_folder(original, self, key, data)


def _in_folder(original: Callable[..., Any], *arguments: Any) -> Any:
    """Ignores OSError: a loaded graph names its publisher's folder, which may be another user's."""
    with contextlib.suppress(OSError):
        return original(*arguments)
    return None


def _key(path: str) -> Key | None:
    """The file's name is a digest of torch and of the kernel's source, which names the GPU."""
    name = os.path.basename(path)
    if name.endswith(_SUFFIX) and not fresh_cache.is_active():
        compiler = environment.describe_compiler()
        fields = {"unit": name, "compiler": compiler, "target": "as in the source"}
        with contextlib.suppress(Error):
            return Key(fields, name=f".autotune {name[:12]}")
    return None


def _supersedes(data: bytes, entry: Entry) -> bool:
    """Whether `data` should replace the entry. If not, the first stays, so all ranks use it."""
    new, old = _parsed(data), _parsed(entry.executable.tobytes())
    refined = new.get("found_by_coordesc") and not old.get("found_by_coordesc")
    return bool(refined or new.get("configs_hash") != old.get("configs_hash"))


def _parsed(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(data), dict):
            return parsed
    return {}
