"""Shares the best configuration that Inductor has measured for each Triton kernel.

Torch keeps it in a file that is named after the kernel's source, which has the GPU's index and not
its model. Our key has the model and not the index. It is made when a graph defines the kernel,
where both the source and the GPU are known. A compile worker cannot ask for the GPU, so it gets the
entry through torch's file.

These entries take no lease: the measuring happens when the kernel first runs, long after the
lookup.
"""

import contextlib
import dataclasses
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._messages import describe, say_once
from ...entry import Draft, Entry
from ...key import Key
from .. import core, fresh_cache, patches
from ..values import digest
from . import environment, gpus

_GPU_INDEX = re.compile(r"(DeviceProperties\(type='(?:cuda|hip)', index=)(\d+|None)")


@dataclasses.dataclass(frozen=True)
class _Kernel:
    key: Key
    # Torch's file, in this process's folder. A loaded graph names the one in its publisher's.
    path: Path

    def fetch(self) -> bytes | None:
        """Also makes torch's file hold the entry, or at least not that of another GPU model."""
        if entry := core.lookup(self.key):
            if _parsed(content := entry.executable.tobytes()):
                self.write(content)
                return content
            core.reject(self.key, entry, ValueError("it is not a configuration"))
        with contextlib.suppress(OSError):
            if self._key_file.read_text() != self.key.hex:
                self.path.unlink()
        return None

    def write(self, content: bytes) -> None:
        write_atomic = sys.modules["torch._inductor.codecache"].write_atomic
        with contextlib.suppress(OSError):
            write_atomic(str(self._key_file), self.key.hex, make_dirs=True)
            write_atomic(str(self.path), content)

    @property
    def _key_file(self) -> Path:
        """Says for which of our keys torch's file was last written."""
        return self.path.with_suffix(".oncecache")


# By the name of torch's file.
_kernels: dict[str, _Kernel] = {}


def attach(async_compile: ModuleType) -> None:
    try:
        # Torch 2.11 has the first of these.
        backend = getattr(_autotune_cache(), "_LocalAutotuneCacheBackend", None)
        backend = backend or sys.modules["torch._inductor.remote_cache"].LocalCacheBackend
        # Torch pickles backends into graphs, which must load without this package. So its own
        # backend is patched, and none is added.
        patches.wrap(backend, _get=_get, _put=_put)
        patches.wrap(async_compile.AsyncCompile, triton=_define)
    except Exception as error:
        _say_not_shared(error)


def move_to_own_folder(autotuner: Any) -> None:
    """Makes a kernel from an entry keep its best configuration in this process's folder.

    For a kernel that goes into an artifact. A process without the adapter may load that, and would
    fail if it could not write to the publisher's folder.
    """
    if not autotuner.filename:
        return
    get_path = sys.modules["torch._inductor.codecache"].get_path
    _, folder, autotuner.filename = get_path(Path(autotuner.filename).stem, "py")
    cache = getattr(autotuner.save_cache_hook, "__self__", None)
    if cache and cache.local_cache:
        backend, path = cache.local_cache
        cache.local_cache = backend, os.path.join(folder, os.path.basename(path))


def _define(
    original: Callable[..., Any],
    self: Any,
    kernel_name: str,
    source_code: str,
    *more: Any,
    **keywords: Any,
) -> Any:
    try:
        if (kernel := _register(kernel_name, source_code)) and _may_go_to_worker(source_code):
            kernel.fetch()
    except Exception as error:
        _say_not_shared(error)
    return original(self, kernel_name, source_code, *more, **keywords)


def _register(name: str, source: str) -> _Kernel | None:
    found = _GPU_INDEX.search(source)
    config = sys.modules["torch._inductor.config"]
    if not found or config.force_disable_caches or not config.autotune_local_cache:
        return None
    _, source_path = sys.modules["torch._inductor.codecache"].PyCodeCache.write(source)
    path = _torchs_file(source_path)
    if fresh_cache.is_active():
        _kernels.pop(path.name, None)
        return None
    fields = {
        # Torch's name for the file adds the digest of torch's own code, and `cache_key_tag`.
        "unit": _torchs_file(digest(_GPU_INDEX.sub(r"\1", source))).stem,
        "compiler": environment.describe_compiler(),
        "target": gpus.describe_kind(None if found[2] == "None" else int(found[2])),
    }
    kernel = _kernels[path.name] = _Kernel(Key(fields, name=f".autotune {name}"), path)
    return kernel


def _torchs_file(source_path: str) -> Path:
    cache = _autotune_cache().AutotuneCache.create({}, source_path, "")
    return Path(cache.local_cache[1])


def _may_go_to_worker(source: str) -> bool:
    """Otherwise the lookup waits until torch asks, as it does not for a kernel with no choices."""
    async_compile = sys.modules["torch._inductor.async_compile"]
    is_loaded = async_compile.CompiledTritonKernels.get(source) is not None
    return async_compile.get_compile_threads() > 1 and not is_loaded


def _get(original: Callable[..., Any], self: Any, key: str) -> Any:
    if kernel := _kernels.get(os.path.basename(key)):
        return kernel.fetch() or original(self, str(kernel.path))
    return original(self, key)


def _put(original: Callable[..., Any], self: Any, key: str, data: bytes) -> Any:
    kernel = _kernels.get(os.path.basename(key))
    if kernel is None:
        return original(self, key, data)
    entry = core.lookup(kernel.key)
    superseded = entry.id if entry and _supersedes(data, entry) else None
    core.publish(kernel.key, Draft(data, replaces=superseded))
    kernel.write(data)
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


def _autotune_cache() -> Any:
    return sys.modules["torch._inductor.runtime.autotune_cache"]


def _say_not_shared(error: Exception) -> None:
    say_once("inductor.autotuning", f"Inductor's autotuning is not shared: {describe(error)}")
