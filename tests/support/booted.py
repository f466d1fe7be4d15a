"""A minimal Debian in a container, with systemd as process 1 and no network."""

import contextlib
import os
import platform
import re
import shutil
import signal
import subprocess
from pathlib import Path

from harness import PATIENCE, ROOT, Host, wait_until
from wire import Wire

BASE_PACKAGES = {"systemd", "systemd-sysv", "dbus", "libpam-systemd"}

# The container's cgroups go below those of this process, and nspawn's files into a /run of its own.
BOOT = """
for cgroup in $CGROUPS; do echo $$ >"$cgroup/cgroup.procs"; done
mount -t tmpfs tmpfs /run
exec systemd-nspawn --boot --private-network --register=no --keep-unit --volatile=overlay \\
    --link-journal=no --resolv-conf=off --console=pipe --quiet "$@" systemd.mask=timers.target
"""


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def bootstrap(debs):
    """A root file system with what these packages depend on. It is made once, in build/, from the
    release that this machine runs and the mirror that its apt uses."""
    packages = set(BASE_PACKAGES)
    for deb in debs:
        depends = output_of("dpkg-deb", "--field", deb, "Depends")
        packages.update(re.findall(r"(?:^|, )([\w.+-]+)", depends))
    wanted = ",".join(sorted(packages))
    root, stamp = ROOT / "build" / "boot" / "root", ROOT / "build" / "boot" / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        stamp.unlink(missing_ok=True)
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir(parents=True)
        system = platform.freedesktop_os_release()
        release = system["VERSION_CODENAME"]
        source = [f"Release: {release}", f"Origin: {system['ID'].title()}"]
        mirrors = output_of("apt-get", "indextargets", "--format=$(REPO_URI)", *source).split()
        assert mirrors, f"apt knows no mirror of {release}; run `apt-get update`"
        # In a mount namespace, so that an interrupted run leaves no /proc mounted in build/.
        command = ["unshare", "--mount", "debootstrap", "--variant=minbase", f"--include={wanted}"]
        subprocess.run([*command, release, root, mirrors[0]], check=True)
        stamp.write_text(wanted)
    return root


def own_cgroups():
    """This process's cgroups in the hierarchies in which systemd tracks processes."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = dict(line.split(":", 2)[1:] for line in lines)
    top = Path("/sys/fs/cgroup")
    mounts = [(top, ""), (top / "unified", ""), (top / "systemd", "name=systemd")]
    return [
        Path(f"{mount}{own[name]}") for mount, name in mounts if (mount / "cgroup.procs").exists()
    ]


class Booted(Host):
    """Runs commands in the container, which shares the host's folder and keeps no other change."""

    def __init__(self, host, root):
        # A daemon on a crowded test machine is slow, not frozen.
        env = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "ONCECACHE_TIMEOUT": "60s"}
        super().__init__(host.build, host.folder, env)
        self.children = host.children
        self.cgroups = [cgroup / host.folder.name for cgroup in own_cgroups()]
        for cgroup in self.cgroups:
            cgroup.mkdir()
        self.console = host.folder / "console"
        with self.console.open("w") as console:
            self.nspawn = host.spawn(
                # If pytest is killed, the container shuts down.
                *["setpriv", "--pdeathsig=TERM", "unshare", "--mount", "sh", "-ec", BOOT, "-"],
                *[f"--directory={root}", f"--bind={host.folder}"],
                env={"CGROUPS": " ".join(map(str, self.cgroups)), "SYSTEMD_NSPAWN_LOCK": "0"},
                stdout=console,
                stderr=console,
            )
        self.init = None
        # The copy finds no library of the build's, and so uses the installed one.
        self.worker_program = shutil.copy(host.build.program("worker"), host.folder)

    def find_init(self):
        """nspawn's child is the container's systemd only once it has entered the new root."""
        assert self.nspawn.poll() is None, self.console.read_text()
        pid = self.nspawn.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{child}/root/run/systemd/private").is_socket():
                    return int(child)
        return None

    def wait_for_boot(self):
        self.init = wait_until(self.find_init, "systemd runs")
        wait_until(lambda: self.show("multi-user.target") == "active", "it has booted")

    def close(self):
        # nspawn answers SIGTERM with an orderly shutdown, which a hung unit would hold up.
        if self.init:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.init, signal.SIGKILL)
        else:
            self.nspawn.kill()
        self.nspawn.wait(PATIENCE)
        for cgroup in self.cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)

    def spawn(self, *command, uid=0, **options):
        enter = ["nsenter", "--all", f"--target={self.init}", f"--setuid={uid}", f"--setgid={uid}"]
        return super().spawn(*enter, "env", "-C", self.folder, *command, **options)

    def shell(self, script, **options):
        return self.run("bash", "-ec", script, **options).stdout

    def path(self, path):
        """A path in the container, for use from outside it."""
        return Path(f"/proc/{self.init}/root{path}")

    def install(self, path, text):
        file = self.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return file

    def worker(self, name="unit", **options):
        worker = self.spawn(self.worker_program, **options)
        worker.key = worker.ask(f"key {name}")
        return worker

    def show(self, unit, name="ActiveState"):
        return self.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()

    def stats(self):
        with Wire(self.path("/run/oncecache/socket")) as client:
            return client.stats()

    def wait_for(self, **counters):
        wait_until(lambda: counters.items() <= self.stats().items(), f"stats show {counters}")
