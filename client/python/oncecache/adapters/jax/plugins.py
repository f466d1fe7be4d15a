"""TPU and other PJRT plugins, which are cached under `oncecache run --pjrt-plugins`.

A plugin brings its own compiler. So the key has the plugin's library, the options and flags that
its client was created with, and its devices. JAX keeps no record of the first two, so the calls
that load a plugin and create its client are wrapped. The user has to opt in, because a plugin may
also depend on files or variables that only its makers know of.

A plugin may call its platform "cpu" or "gpu", so `backend.platform` does not tell it from JAX's own
backends. The name that it was registered under does.
"""

import contextlib
import ctypes
import hashlib
import os
import re
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from oncecache_hooks import switches

from ..._messages import describe
from .. import core
from . import flags, probe
from .internals import lib, xla_bridge

_GPU_PLUGINS = {"cuda", "rocm"}
# These options say where in the job a process is. The key has the devices in their place.
_PER_RANK_OPTIONS = {"node_id", "partition_index", "slice_index", "visible_devices"}
_VARIABLES = ("TPU_MEGACORE", "NEURON_CC_FLAGS")
_DEVICE_ATTRIBUTES = ("id", "process_index", "device_kind", "coords", "core_on_chip", "slice_index")


@dataclass
class _Client:
    """What a plugin's client was created from."""

    name: str
    api: Any
    options: dict[str, Any]
    # A plugin reads its variables when it starts, and does not see later changes.
    environment: dict[str, str]
    # Why it cannot load an executable: empty if it can, and None until that has been tried.
    load_error: str | None = None
    topology: str = ""

    @cached_property
    def build(self) -> str:
        return " ".join(sorted(core.client().file_digest(f).hex() for f in _libraries(self.api)))


_apis: dict[str, Any] = {}
_clients: "weakref.WeakKeyDictionary[Any, _Client]" = weakref.WeakKeyDictionary()


def is_opted_in() -> bool:
    return switches.is_on("ONCECACHE_PJRT_PLUGINS")


def watch() -> None:
    for name, wrap in ("load_pjrt_plugin", _noting_api), ("get_c_api_client", _noting_client):
        if original := getattr(lib._jax, name, None):
            setattr(lib._jax, name, wrap(original))


def name_of(backend: Any) -> str:
    """The plugin's name, or "" for jaxlib's CPU backend and for the CUDA and ROCm plugins."""
    if client := _clients.get(backend):
        return "" if client.name in _GPU_PLUGINS else client.name
    names = [name for name, each in xla_bridge._backends.items() if each is backend]
    name: str = names[0] if names else backend.platform
    return "" if name in {"cpu", "gpu", *_GPU_PLUGINS} else name


def check_cacheable(backend: Any, devices: Iterable[Any]) -> None:
    prefix = f"programs for the PJRT plugin {name_of(backend)} are not cached"
    if not is_opted_in():
        advice = f"{prefix}; `oncecache run --pjrt-plugins` caches them"
        raise core.Uncacheable("jax.other_platform", advice)
    client = _clients.get(backend)
    if client is None or client.api is None:
        advice = f"{prefix}: it was started before oncecache could see its library and options"
        raise core.Uncacheable("jax.other_platform", advice)
    if client.name == "tpu" and backend.devices()[0] not in devices:
        # libtpu 0.0.30 halts the core if such a program was loaded, even on the same chips.
        raise core.Uncacheable("jax.device_subset")
    if client.load_error is None:
        client.load_error = _try_to_load(backend)
    if client.load_error:
        advice = f"{prefix}: it cannot save and load an executable ({client.load_error})"
        raise core.Uncacheable("jax.cannot_serialize", advice)


def fields(backend: Any, devices: Iterable[Any]) -> dict[str, str]:
    client = _clients[backend]
    options = {n: v for n, v in client.options.items() if n not in _PER_RANK_OPTIONS}
    variables = {n: v for n, v in client.environment.items() if n in _VARIABLES}
    client.topology = client.topology or _digest_devices(backend.devices())
    return {
        "plugin": f"{client.name} build {client.build}",
        "plugin_options": ", ".join(f"{n}={v!r}" for n, v in sorted((options | variables).items())),
        "plugin_flags": _describe_flags(client.environment.get("LIBTPU_INIT_ARGS", "")),
        # Even one device is named: a plugin may build the device's position into its code.
        "plugin_devices": f"{_digest_devices(devices)} of {client.topology}",
    }


def _noting_api(load: Callable[..., Any]) -> Callable[..., Any]:
    def load_pjrt_plugin(platform_name: str, *arguments: Any, **keywords: Any) -> Any:
        api = _apis[platform_name] = load(platform_name, *arguments, **keywords)
        return api

    return load_pjrt_plugin


def _noting_client(create: Callable[..., Any]) -> Callable[..., Any]:
    def get_c_api_client(*arguments: Any, **keywords: Any) -> Any:
        environment = dict(os.environ)
        backend = create(*arguments, **keywords)
        # A client that is not noted is not cached.
        with contextlib.suppress(Exception):
            name, options, *_ = arguments
            # JAX may have loaded the plugin before it called the adapter.
            api = _apis.get(name) or getattr(xla_bridge._backend_factories.get(name), "c_api", None)
            _clients[backend] = _Client(name, api, dict(options), environment)
        return backend

    return get_c_api_client


def _try_to_load(backend: Any) -> str:
    """One try for each process, and not an entry for each program that the next job rejects."""
    devices, options = probe.devices_and_options(backend)
    try:
        blob = backend.serialize_executable(
            backend.compile_and_load(probe.MODULE, devices, options)
        )
        backend.deserialize_executable(blob, devices, options)
    except Exception as error:
        return describe(error)
    return ""


def _libraries(api: Any) -> set[Path]:
    """The files that hold the functions of a PJRT_Api. A plugin that wraps another has two."""
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    start = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(api, b"pjrt_c_api")
    # The structure begins with its size, and is nearly all pointers to functions.
    size = ctypes.c_size_t.from_address(start).value
    words = list((ctypes.c_size_t * (size // ctypes.sizeof(ctypes.c_size_t))).from_address(start))
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    files = {
        Path(path)
        for low, high, path in re.findall(r"^(\w+)-(\w+) ..x. \S+ \S+ \S+ +(/.*)", maps, re.M)
        if any(map(range(int(low, 16), int(high, 16)).__contains__, words))
    }
    # The kernel appends "(deleted)" to the name of a file that has been replaced.
    if not files or not all(file.exists() for file in files):
        advice = "programs for a PJRT plugin are not cached: its library was replaced or removed"
        raise core.Uncacheable("jax.other_platform", advice)
    return files


def _describe_flags(text: str) -> str:
    words = text.split()
    parsed = [(name, value) for name, _, value in (w.lstrip("-").partition("=") for w in words)]
    for name, _ in parsed:
        if re.search(r"dump_(.+_)?to$", name):
            advice = f"JAX compiles without the cache: LIBTPU_INIT_ARGS has --{name}"
            raise core.Uncacheable("jax.unmovable_dumps", advice)
    flag_files = [("flag_file", value) for name, value in parsed if name == "flagfile"]
    # A flag file, `--name value` and `--noname` all tie a word to others of a different name.
    can_sort = not flag_files and all("=" in word for word in words)
    described = flags.describe(parsed) if can_sort else " ".join(words)
    return f"{described} {flags.describe_files(parsed + flag_files)}".strip()


def _digest_devices(devices: Iterable[Any]) -> str:
    described = [[getattr(device, name, None) for name in _DEVICE_ATTRIBUTES] for device in devices]
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:32]
