"""Programs that not every machine has."""

import re
import shutil
from pathlib import Path

import pytest


def needs(*tools):
    """A mark that skips the test unless all of them are on PATH."""
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def cuda_toolkit(host):
    """Its folder, as nvcc tells it: the nvcc on PATH may be a script that stands elsewhere."""
    plan = host.run("nvcc", "--dryrun", "-E", "-x", "cu", "/dev/null").stderr
    return Path(re.search(r"_HERE_=(.*)", plan)[1]).resolve().parent
