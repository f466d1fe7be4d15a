"""Keeps jax.experimental.serialize_executable working after a hit.

A CPU executable that was loaded serializes without its machine code: the result loads, and fails
when it is run. The cached bytes are no substitute, since they name the publisher's device and dump
folder. So such an executable carries its program along, and serializing it compiles that.
"""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import core
from .internals import compiler, ir, mlir, xla_client
from .program import Program


@dataclass(eq=False)
class _Source:
    # Not the module itself: JAX keeps the executable for as long as the module lives.
    bytecode: bytes
    backend: Any
    devices: Any
    options: Any

    @functools.cached_property
    def fresh_executable(self) -> Any:
        core.count_uncached(core.Uncacheable("jax.serialized_after_hit"))
        module = ir.Module.parse(self.bytecode, context=mlir.make_ir_context())
        return compiler.backend_compile_and_load(
            self.backend, module, self.devices, self.options, ()
        )


# By id(), as executables take neither attributes nor weak references. Each one is the only owner of
# its source, so an item goes before its id can be used again.
_sources: "weakref.WeakValueDictionary[int, _Source]" = weakref.WeakValueDictionary()


def compile_again_when_asked(executable: Any, program: Program, options: Any) -> None:
    if program.on_cpu:
        source = _Source(program.bytecode, program.backend, program.executable_devices, options)
        executable.keep_alive(source)
        _sources[id(executable)] = source


def intercept() -> None:
    """Wraps both of the calls that serialize an executable."""
    client, loaded = xla_client.Client, xla_client.LoadedExecutable
    client.serialize_executable = _with_fresh_executables(client.serialize_executable)
    if hasattr(loaded, "serialize"):
        loaded.serialize = _with_fresh_executables(loaded.serialize)


def _with_fresh_executables(original: Callable[..., Any]) -> Callable[..., Any]:
    def serialize(*arguments: Any, **keywords: Any) -> Any:
        return original(*map(_fresh, arguments), **{k: _fresh(v) for k, v in keywords.items()})

    return serialize


def _fresh(argument: Any) -> Any:
    source = _sources.get(id(argument))
    return argument if source is None else source.fresh_executable
