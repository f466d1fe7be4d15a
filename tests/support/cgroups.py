"""Cgroups for one test: of v2 in the guest, and of v1 on a machine that has that."""

import contextlib
import errno
import os
import re
from pathlib import Path

import pytest

from guest import INSIDE
from harness import wait_until


class Cgroup:
    def __init__(self, folder, limit=None):
        self.folder, self.children = folder, []
        folder.mkdir()
        self.is_v2 = (folder / "cgroup.controllers").exists()
        if limit:
            self.set_limit(limit)

    def set_limit(self, limit):
        (self.folder / ("memory.max" if self.is_v2 else "memory.limit_in_bytes")).write_text(limit)

    def child(self, name, limit=None):
        if self.is_v2:
            (self.folder / "cgroup.subtree_control").write_text("+memory")
        self.children.append(Cgroup(self.folder / name, limit))
        return self.children[-1]

    def enter(self):
        """For `preexec_fn`."""
        (self.folder / "cgroup.procs").write_text(str(os.getpid()))

    def _rows(self, name):
        return {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", self.read(name))}

    def read(self, name):
        return (self.folder / name).read_text()

    def shared_bytes(self):
        """What is charged to it for memfds."""
        return self._rows("memory.stat")["shmem" if self.is_v2 else "total_shmem"]

    def heap_bytes(self):
        return self._rows("memory.stat")["anon" if self.is_v2 else "total_rss"]

    def kills(self):
        return self._rows("memory.events" if self.is_v2 else "memory.oom_control")["oom_kill"]

    def remove(self):
        for child in self.children:
            child.remove()
        for pid in self.read("cgroup.procs").split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), 9)
        wait_until(self._remove_if_empty, "the cgroup is empty")

    def _remove_if_empty(self):
        # cgroup.procs no longer lists a process whose last threads are still exiting.
        try:
            self.folder.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        return not self.folder.exists()


@contextlib.contextmanager
def cgroup_for(host):
    """A cgroup with no limit, to make others in. Whatever is left in them at the end is killed."""
    own = re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())
    parent = Path("/sys/fs/cgroup" if INSIDE or not own else f"/sys/fs/cgroup/memory{own[1]}")
    if not (INSIDE or (own and os.access(parent, os.W_OK))):
        pytest.skip("this user may not make a v1 memory cgroup; the suite `guest` tests v2")
    top = Cgroup(parent / host.folder.name)
    try:
        yield top
        for daemon in host.daemons:
            daemon.stop()
    finally:
        top.remove()
