"""Runs the command line as a container would: with namespaces, a /tmp and paths of its own."""

import subprocess

import pytest

NAMESPACES = ["unshare", "--mount", "--pid", "--net", "--ipc", "--kill-child", "--mount-proc"]

# The test's folder may be in /tmp, so it is mounted in /mnt before /tmp is replaced.
SET_UP = """
mount -t tmpfs tmpfs /mnt
mkdir /mnt/host /mnt/work$1
mount --bind . /mnt/host
mount --bind "$2" /mnt/work$1
mount -t tmpfs tmpfs /tmp
cd /mnt/work$1
uid=$1
shift 2
exec setpriv --reuid=$uid --regid=$uid --clear-groups /mnt/host/public/bin/oncecache "$@"
"""

needs_containers = pytest.mark.skipif(
    subprocess.run(["env", *NAMESPACES, "true"], check=False, capture_output=True).returncode != 0,
    reason="only root can make containers, and only where namespaces are allowed",
)


def spawn_in_container(daemon, folder, uid, *arguments):
    """It works in a mount of `folder`, and sees the test's own folder as /mnt/host."""
    host = daemon.host
    host.public_build()
    env = {"ONCECACHE_SOCKET": f"/mnt/host/{daemon.socket.name}", "TMPDIR": None}
    return host.spawn(*NAMESPACES, "sh", "-ec", SET_UP, "-", uid, folder, *arguments, env=env)
