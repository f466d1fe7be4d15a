"""The hook for PyTorch and Triton, which load their entry points while they are imported.

It is outside the `oncecache` package, so that it costs nothing unless the cache is turned on, and
so that a Python that is too old for that package can still import its framework.
"""

import os
import sys


def enter() -> None:
    """May be called any number of times. An exception here would fail `import torch`."""
    if os.environ.get("ONCECACHE_JOB") or os.environ.get("ONCECACHE_INSTALLED"):
        try:
            from oncecache.adapters import watch_imports

            watch_imports()
        except Exception as error:
            sys.stderr.write(f"oncecache: this Python runs without the cache: {error}\n")
