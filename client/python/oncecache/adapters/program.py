"""Where the `oncecache` program is."""

import os
import shutil

# Relative to this folder: for an install prefix or a build folder, and for a wheel.
_BIN_FOLDERS = ("../../../../../bin", "../_prefix/bin")


def find() -> str | None:
    """The program that started this job, or the one that came with this package, or on PATH."""
    here = os.path.dirname(__file__)
    # Without resolving symlinks: in a build folder, the package is a link into the source tree.
    beside = [os.path.abspath(os.path.join(here, folder, "oncecache")) for folder in _BIN_FOLDERS]
    candidates = [os.environ.get("ONCECACHE_PROGRAM", ""), *beside, "oncecache"]
    return next(filter(None, map(shutil.which, filter(None, candidates))), None)
