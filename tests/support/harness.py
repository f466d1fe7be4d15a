"""Real processes for the scenarios: a build's programs, a daemon, and children that are reaped."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from wire import PATIENCE, Wire

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests" / "workloads"


def wait_until(condition, what):
    """Polls until `condition` returns a true value, and returns that."""
    deadline, pause = time.monotonic() + PATIENCE, 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


def wait_until_polling(pid):
    """A barrier: the main thread is in poll(), where the library waits for a slow daemon."""
    # poll, ppoll and restart_syscall. Not wchan, which has names, but is always 0 on Linux 5.10.
    calls = {"x86_64": ("7", "271", "219"), "aarch64": ("73", "128")}[os.uname().machine]
    current = Path(f"/proc/{pid}/syscall")
    wait_until(lambda: current.read_text().split()[0] in calls, f"pid {pid} polls")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def open_files(pid):
    """What a process's descriptors refer to, but for those that it closes meanwhile."""
    files = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files.append(os.readlink(descriptor))
    return files


def let_time_pass(seconds):
    """For a test of ages or delays, which a longer sleep cannot fail. Never use it as a barrier."""
    time.sleep(seconds)


@contextlib.contextmanager
def as_user(uid, groups=()):
    """Within the block, the daemon sees new connections as that user's. For root only."""
    own_groups = os.getgroups()
    os.setgroups(groups)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setgroups(own_groups)


@dataclass(frozen=True)
class Build:
    """A CMake build folder, which is laid out like an installed prefix."""

    folder: Path

    @property
    def cli(self):
        return self.folder / "bin" / "oncecache"

    @property
    def daemon(self):
        return self.folder / "bin" / "oncecached"

    @property
    def library(self):
        return self.folder / "lib" / "liboncecache.so.0"

    @property
    def python_path(self):
        return self.folder / "lib" / "oncecache" / "python"

    def program(self, name):
        return self.folder / "tests" / name


class Child(subprocess.Popen):
    """A process that a test talks to in lines."""

    def send(self, line):
        os.write(self.stdin.fileno(), f"{line}\n".encode())

    def read_line(self, stream=None):
        # Byte by byte, so that select() and a later communicate() see all that is unread.
        descriptor, line = (stream or self.stdout).fileno(), b""
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        while not line.endswith(b"\n"):
            assert poller.poll(PATIENCE * 1000), f"no line from {self.args}"
            byte = os.read(descriptor, 1)
            assert byte, f"{self.args} ended after {line!r}: {self.communicate()}"
            line += byte
        return line[:-1].decode()

    def ask(self, line):
        self.send(line)
        return self.read_line()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def finish(self, status=0):
        """Waits for the end, checks the exit status (None: any), and returns what was printed."""
        out, err = self.communicate(timeout=PATIENCE)
        assert status in (None, self.returncode), f"{self.args}: {self.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(self.args, self.returncode, out, err)


class Host:
    """One test's working folder and environment, and every process that it starts."""

    def __init__(self, build, folder, env):
        self.build, self.folder, self.env = build, folder, env
        self.children, self.daemons = [], []

    def spawn(self, *command, env=None, **options):
        """Starts a command in a process group of its own. None in `env` unsets a variable."""
        merged = {**self.env, **(env or {})}
        if "user" in options:
            public = self.public_build()
            command = [str(word).replace(str(self.build.folder), str(public)) for word in command]
            merged["LD_LIBRARY_PATH"] = public / "lib"
        options = {
            "cwd": self.folder,
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
            **options,
        }
        child = Child(
            [str(word) for word in command],
            env={name: str(value) for name, value in merged.items() if value is not None},
            **options,
        )
        self.children.append(child)
        return child

    def public_build(self):
        """A copy of the programs for other users, who may not be able to enter the checkout."""
        build, public = self.build, self.folder / "public"
        for source in (build.cli, build.daemon, build.library, build.program("worker")):
            copy = public / source.relative_to(build.folder)
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
                copy.chmod(0o755)
        return public

    def run(self, *command, status=0, **options):
        return self.spawn(*command, **options).finish(status)

    def cli(self, *arguments, **options):
        return self.run(self.build.cli, *arguments, **options)

    def worker(self, name="unit", dumps="", **options):
        """Starts worker.c with a key of that name, which it keeps as `key`."""
        worker = self.spawn(self.build.program("worker"), **options)
        worker.key = worker.ask(f"key {name} {dumps}")
        return worker

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def start_daemon(self, *settings, name="daemon", store=None, **options):
        """Takes SECTION.KEY=VALUE settings, and flags. ONCECACHE_SOCKET names the default."""
        daemon = Daemon(self, name, settings)
        daemon.store = store or daemon.store
        self.daemons.append(daemon)
        daemon.start(**options)
        return daemon

    def close(self):
        try:
            for daemon in self.daemons:
                daemon.stop()
        finally:
            self.kill_children()

    def kill_children(self):
        for child in self.children:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        while self.children:
            with self.children.pop():
                pass


class Daemon:
    def __init__(self, host, name, settings):
        self.host, self.settings = host, settings
        self.socket = host.folder / f"{name}.socket"
        self.store = host.folder / f"{name}.store"
        self.log = host.folder / f"{name}.log"
        self.env = {"ONCECACHE_SOCKET": self.socket}
        self.process = None

    def start(self, before=(), build=None, **options):
        """`before` is a wrapper command, which must exec the daemon."""
        program = (build or self.host.build).daemon
        command = [*before, program, "--socket", self.socket, "--store", self.store]
        command += [word if word[0] == "-" else f"--set={word}" for word in self.settings]
        with self.log.open("w") as log:
            self.process = self.host.spawn(*command, stderr=log, **options)
        wait_until(
            lambda: "listening on" in self.log.read_text() or self.process.poll() is not None,
            "the daemon listens",
        )
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        """Stops it cleanly, and fails if it had crashed."""
        if self.process is not None:
            process, self.process = self.process, None
            process.send_signal(signal.SIGCONT)
            process.terminate()
            assert process.wait(PATIENCE) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def restart(self):
        self.stop()
        self.start()

    def warnings(self):
        """Leaves out stalls, which a busy machine can cause at any time."""
        lines = self.log.read_text().splitlines()
        return [line for line in lines if "warning" in line and "stalled for" not in line]

    def json(self, *arguments):
        return json.loads(self.host.cli(*arguments, "--json", env=self.env).stdout)

    def cli(self, *arguments, **options):
        return self.host.cli(*arguments, env=self.env, **options)

    def files(self):
        """The names in the store's folder, without the counters' `history-*` files."""
        return {path.name for path in self.store.iterdir() if not path.match("history-*")}

    def disk_use(self):
        total = 0
        for path in self.store.iterdir():
            # The daemon may rename a temporary file meanwhile.
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def stats(self):
        """The counters, over a connection that closes at once: an open one would count against
        `limits.connections` and put off an idle exit. For all figures, use json("stats")."""
        namespace = self.host.env.get("ONCECACHE_NAMESPACE") or ""
        with Wire(self.socket, namespace=namespace) as client:
            return client.stats()

    def queue(self, count, name="unit", dumps="", **options):
        """Starts workers that wait for a leased key, in this order."""
        waiters = []
        already_waiting = self.stats()["waiting"]
        for _ in range(count):
            waiters.append(self.host.worker(name, dumps, **options))
            waiters[-1].send("fetch")
            self.wait_for(waiting=already_waiting + len(waiters))
        return waiters

    def holder(self, name="unit", dumps="", **options):
        """Starts a worker that holds the key's lease."""
        worker = self.host.worker(name, dumps, **options)
        assert worker.ask("fetch") == "lease"
        return worker

    def expect(self, **counters):
        """Checks the counters now. For what happens in the background, use wait_for()."""
        stats = self.stats()
        assert {name: stats[name] for name in counters} == counters, stats

    def wait_for_log(self, text):
        """A barrier on the log, which a thread of the daemon writes a moment after the event."""
        wait_until(lambda: text in self.log.read_text(), f"the log says {text!r}")

    def wait_for(self, **counters):
        """A barrier on the daemon's counters, such as wait_for(waiting=7)."""
        wait_until(lambda: counters.items() <= self.stats().items(), f"stats show {counters}")
