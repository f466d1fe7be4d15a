"""Disks that misbehave: real small ones, and faults.c between a daemon and its store."""

import contextlib
import os
import subprocess

import pytest

from harness import wait_until

KIB, MIB = 1 << 10, 1 << 20


class Faults:
    """Controls faults.c. Pass `env` to the daemon.

    The host switches to the plain build, because ASan refuses to run after another preload.
    """

    def __init__(self, host, plain_build):
        host.build = plain_build
        self.file = host.folder / "fault"
        self.mark = host.folder / "fault.hit"
        self.env = {"LD_PRELOAD": plain_build.program("libfaults.so"), "FAULT_FILE": self.file}

    def order(self, text):
        self.mark.unlink(missing_ok=True)
        self.file.with_suffix(".new").write_text(text)
        self.file.with_suffix(".new").rename(self.file)

    def clear(self):
        self.file.unlink(missing_ok=True)

    def wait(self):
        wait_until(self.mark.exists, "the daemon has met the fault")


@contextlib.contextmanager
def small_disk(host, size):
    """A real file system of that size."""
    folder = host.folder / "disk"
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    if os.geteuid() != 0 or subprocess.run(command, check=False).returncode != 0:
        pytest.skip("this user may not mount a file system")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def free_space(folder):
    found = os.statvfs(folder)
    return found.f_bavail * found.f_frsize


def fill_up(folder, leave=0):
    """Returns the file that takes the rest of the disk."""
    with (folder / "ballast").open("ab") as ballast:
        os.posix_fallocate(ballast.fileno(), ballast.tell(), free_space(folder) - leave)
    return folder / "ballast"
