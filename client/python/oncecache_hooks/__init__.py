"""Loads the adapters: for the plugins of JAX, PyTorch and Triton, and for startup/sitecustomize.py.

It is outside the `oncecache` package, so that it costs nothing unless the cache is turned on, and
so that a Python that is too old for that package can still import its framework.
"""

import sys
import time

from . import switches, worker_log


def enter(step: str = "watch_imports") -> None:
    """May be called any number of times. An exception here would fail `import torch`."""
    if switches.adapters_are_wanted():
        try:
            began_ns = time.monotonic_ns()
            from oncecache import adapters

            adapters.timing.add_overhead(time.monotonic_ns() - began_ns)
            getattr(adapters, step)()
        except Exception as error:
            if worker_log.write("failed", "python", str(error)):
                sys.stderr.write(f"oncecache: this Python runs without the cache: {error}\n")


def enter_before(spec: object) -> None:
    """For a module that has been found, which is too early for the adapters' finder to see it."""
    enter()
    imports = sys.modules.get("oncecache.adapters.imports")
    # The package may be of an older release, from the job's own environment.
    if hasattr(imports, "watch"):
        vars(imports)["watch"](spec)
