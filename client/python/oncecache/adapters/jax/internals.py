"""The private modules of JAX that the adapter uses, all in one place.

They change from one JAX to the next, so they are untyped here and checked when they are used.
"""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..core import Uncacheable

cache_key: Any = import_module("jax._src.cache_key")
compiler: Any = import_module("jax._src.compiler")
config: Any = import_module("jax._src.config")
distributed: Any = import_module("jax._src.distributed")
ir: Any = import_module("jax._src.lib.mlir").ir
jax_core: Any = import_module("jax._src.core")
lib: Any = import_module("jax._src.lib")
mlir: Any = import_module("jax._src.interpreters.mlir")
numpy: Any = import_module("numpy")
sharding: Any = import_module("jax.sharding")
tree_util: Any = import_module("jax._src.tree_util")
xla_bridge: Any = import_module("jax._src.xla_bridge")
xla_client: Any = lib.xla_client

JAX_VERSION: str = import_module("jax").__version__


def setting(name: str, default: Any = None) -> Any:
    """The value of a JAX option, which this JAX may not have."""
    holder = config.config._value_holders.get(name)
    return default if holder is None else holder.value


def unrecognised(what: str) -> Uncacheable:
    why = f"oncecache does not recognise this part of JAX {JAX_VERSION}: {what}"
    return Uncacheable("jax.unrecognised", f"JAX compiles without the cache, because {why}")


def parameters(function: Callable[..., object]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)
