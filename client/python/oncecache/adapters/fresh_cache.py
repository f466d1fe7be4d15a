"""Knows when the program is inside torch's fresh_cache(), which asks for real compiles.

Programs import that function by name, so it cannot be wrapped. It does clear each registered cache
on entry and on exit, and this module registers as one. Inductor's compile workers are other
processes, so they learn of it from a file in the temporary folder.
"""

import contextlib
import os
import sys
from types import ModuleType

_MARKER = ".oncecache-fresh"

_depth = 0


def attach(utils: ModuleType) -> None:
    utils.clear_on_fresh_cache(sys.modules[__name__])


def cache_clear() -> None:
    """Called by clear_caches(), which programs call too."""
    global _depth
    caller = sys._getframe(1).f_back
    if caller and caller.f_code.co_name == "fresh_cache":
        has_made_folder = "inductor_cache_dir" in caller.f_locals
        _depth = max(_depth - 1, 0) if has_made_folder else _depth + 1


def is_active() -> bool:
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if not folder:
        return False
    marker = os.path.join(folder, _MARKER)
    if _depth:
        with contextlib.suppress(OSError):
            os.mknod(marker)
    return bool(_depth) or os.path.exists(marker)
