"""Triton's knobs and variables: those that rule the cache out, and those that go into a key."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from .. import fresh_cache
from ..core import Uncacheable

# Every knob of these groups is hashed, including those that a later Triton adds.
_GROUPS = ("compilation", "language", "nvidia", "amd")

# Hashed in another way, or without effect on what is compiled.
_UNHASHED = {
    *("override", "dump_ir", "front_end_debugging"),
    *("libdevice_path", "libcuda_path", "libhip_path", "codegen_path"),
}

# Each of these prints from inside the compiler, or writes outside the dump folder.
_UNMOVABLE_DUMPS = (
    *("MLIR_ENABLE_DUMP", "MLIR_ENABLE_TIMING", "MLIR_ENABLE_DIAGNOSTICS", "USE_IR_LOC"),
    *("LLVM_IR_ENABLE_DUMP", "LLVM_ENABLE_TIMING", "NVPTX_ENABLE_DUMP", "AMDGCN_ENABLE_DUMP"),
    *("TRITON_DUMP_PTXAS_LOG", "TRITON_DUMP_MIR", "TRITON_REPRODUCER_PATH"),
    *("TRITON_ENABLE_LLVM_DEBUG", "TRITON_LLVM_DEBUG_ONLY"),
)
_PLUGINS = ("LLVM_PASS_PLUGIN_PATH", "TRITON_PLUGIN_PATHS", "TRITON_PASS_PLUGIN_PATH")


def knobs() -> Any:
    return sys.modules["triton.knobs"]


def check_cacheable() -> None:
    """Raises Uncacheable if no kernel of this process may go through the cache."""
    if knobs().cache.manager_class is not None:
        raise _uncacheable("triton.own_manager", "TRITON_CACHE_MANAGER names another cache")
    if knobs().compilation.always_compile:
        raise _uncacheable("triton.always_compile", "TRITON_ALWAYS_COMPILE is on")
    if fresh_cache.is_active():
        raise Uncacheable("triton.fresh_cache")
    for name in filter(_is_on, _UNMOVABLE_DUMPS):
        raise _uncacheable(
            "triton.unmovable_dumps", f"{name} needs each worker to compile for itself"
        )
    if _is_on("TRITON_SWAP_MIR"):
        raise Uncacheable("triton.overridden")
    instrumentation = getattr(sys.modules.get("triton._instrumentation"), "_callbacks", None)
    if knobs().runtime.add_stages_inspection_hook or instrumentation or any(map(_is_on, _PLUGINS)):
        raise Uncacheable("triton.custom_passes")


def describe(variables: Mapping[str, str]) -> str:
    """Lists `variables`, which Triton hashes, and the knobs that are set, which it may miss."""
    found = {name: str(value) for name, value in variables.items()}
    for group in (getattr(knobs(), name) for name in _GROUPS):
        for name, knob in group.knob_descriptors.items():
            # Reading a tool's knob would run the tool.
            if name in _UNHASHED or isinstance(knob, knobs().env_nvidia_tool):
                continue
            if (value := getattr(group, name)) != getattr(knob, "default", None):
                found[knob.key] = str(value)
    return " ".join(f"{name}={value!r}" for name, value in sorted(found.items())) or "defaults"


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "off")


def _uncacheable(reason: str, why: str) -> Uncacheable:
    return Uncacheable(reason, f"Triton compiles without the cache: {why}")
