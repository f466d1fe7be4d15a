"""Marks for tests that not every machine can run.

A skip's reason starts with "needs " only if a tool is missing, as --require-tools fails those.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

root_only = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

_TEMP_TYPE = subprocess.check_output(["stat", "-f", "-c%T", tempfile.gettempdir()], text=True)
on_disk_only = pytest.mark.skipif(
    _TEMP_TYPE.strip() in ("tmpfs", "ramfs"), reason="TMPDIR is in memory, and not on a disk"
)


def needs(*tools):
    """A mark that skips the test unless all of them are on PATH."""
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def cuda_toolkit(host):
    """Its folder, as nvcc tells it: the nvcc on PATH may be a script that stands elsewhere."""
    plan = host.run("nvcc", "--dryrun", "-E", "-x", "cu", "/dev/null").stderr
    return Path(re.search(r"_HERE_=(.*)", plan)[1]).resolve().parent
