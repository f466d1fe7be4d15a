"""The product on Linux 5.10, in QEMU."""

import os
import platform

import pytest

from guest import in_guest
from guest_kernels import LINUX_5_10


@pytest.mark.smoke
@in_guest(kernel=LINUX_5_10)
def test_small_and_large_entries_go_there_and_back(host, daemon):
    assert platform.release().startswith("5.10.")
    for size in 100, 1 << 20:
        content = os.urandom(size)
        host.write("source", content)
        for command in ["cp", "source", "copy"], ["false"]:
            host.cli("exec", "--key", f"{size:064x}", "--output", "copy", "--", *command)
            assert (host.folder / "copy").read_bytes() == content
            (host.folder / "copy").unlink()
    daemon.expect(hits=2, misses=2)
