"""A throwaway copy of this machine, in which packages can be installed and services started."""

import sys

from harness import Host

# An overlay takes all writes but those to the test's folder. The network has only loopback.
SET_UP = """
mkdir layers
mount -t tmpfs tmpfs layers
mkdir layers/upper layers/work layers/root
root=$PWD/layers/root
mount -t overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work overlay "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
# The overlay shows only the root file system, and these may be on others.
for folder; do
    if [ "$(stat -c %d "$folder")" != "$(stat -c %d /)" ]; then
        mkdir -p "$root$folder"
        mount --bind -o ro "$folder" "$root$folder"
    fi
done
mkdir -p "$root$PWD"
mount --bind "$PWD" "$root$PWD"
ip link set lo up
cd "$root"
pivot_root . .
umount --lazy .
echo ready
# As process 1, the shell collects orphans; and when it ends, so does every process here.
cat <&0 & wait
"""


class Sandbox(Host):
    """Runs commands in the copy. It shares the host's folder, and ends when the host closes."""

    def __init__(self, host, *visible):
        env = {name: value for name, value in host.env.items() if "ONCECACHE_" not in name}
        env |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "ONCECACHE_TIMEOUT": "60s"}
        super().__init__(None, host.folder, env)
        self.children = host.children
        spaces = ["--mount", "--pid", "--net", "--ipc", "--uts", "--kill-child"]
        script = ["bash", "-ec", SET_UP, "-", sys.prefix, sys.base_prefix, *visible]
        holder = host.spawn("unshare", *spaces, *script)
        assert holder.read_line() == "ready"
        self.enter = ["nsenter", f"--target={holder.pid}", "--mount", "--net", "--ipc", "--uts"]
        self.enter += [f"--pid=/proc/{holder.pid}/ns/pid_for_children", "env", "-C", host.folder]

    def spawn(self, *command, **options):
        return super().spawn(*self.enter, *command, **options)

    def shell(self, script, **options):
        return self.run("bash", "-ec", script, **options).stdout

    def exists(self, path):
        return self.run("test", "-e", path, status=None).returncode == 0

    def start(self, *command, ready):
        """Starts a service, and reads its log up to `ready`. Gives a function that stops it."""
        service = self.spawn("sh", "-c", 'echo $$ && exec "$@"', "-", *command)
        pid = service.read_line()
        while ready not in service.read_line(service.stderr):
            pass

        def stop():
            self.shell(f"kill {pid}")
            service.finish()

        return stop
