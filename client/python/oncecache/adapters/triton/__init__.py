"""The Triton adapter: surrounds triton.compile, and shares the autotuner's results.

A cache manager alone would not do. It is not told when a compile fails, so a lease taken there
would never end; and it sees only Triton's own key, which leaves too much out.
"""

import sys
from types import ModuleType

from . import autotuning, kernels


def attach(compiler: ModuleType) -> None:
    # The backend that was only a way in: see oncecache_hooks.
    sys.modules["triton.backends"].backends.pop("oncecache", None)
    kernels.attach(compiler)
    autotuning.attach(sys.modules["triton.runtime.autotuner"])
