"""Programs that not every machine has."""

import shutil

import pytest


def needs(*tools):
    """A mark that skips the test unless all of them are on PATH."""
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")
