"""The hook for JAX, which imports each module of `jax_plugins` before it creates its backends.

This module registers no backend. It does nothing unless the process was started by `oncecache run`,
or has called oncecache.install().
"""

import os


def initialize() -> None:
    if os.environ.get("ONCECACHE_JOB") or os.environ.get("ONCECACHE_INSTALLED"):
        from oncecache.adapters import engage

        engage("jax", "before_backends")
