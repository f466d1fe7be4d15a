"""Where the `oncecache` program is."""

import os
import shutil

# From this folder: in an installed prefix or a build folder, and in a wheel.
_BIN_FOLDERS = ("../../../../../bin", "../_prefix/bin")


def find() -> str | None:
    """The one that started this job, or else the one that came with this package."""
    here = os.path.dirname(__file__)
    # By name, not through links: in a build folder, the package is a link into the source tree.
    beside = [os.path.abspath(os.path.join(here, folder, "oncecache")) for folder in _BIN_FOLDERS]
    candidates = [os.environ.get("ONCECACHE_PROGRAM", ""), *beside, "oncecache"]
    return next(filter(None, map(shutil.which, filter(None, candidates))), None)
