"""The hook for JAX, which imports each module of `jax_plugins` before it creates its backends.

This module registers no backend. It does nothing unless the process was started under `oncecache
run` or `oncecache env`, or has called oncecache.install().
"""

from oncecache_hooks import enter


def initialize() -> None:
    enter("before_jax_backends")
