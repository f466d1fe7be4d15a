"""Starts the Python jobs of the JAX, Triton and torch.compile scenarios, as cheaply as is safe.

Importing a framework costs far more than what a scenario does with it. So a job is forked from a
server that has imported it (tests/workloads/fork_server.py). It is a new process instead when the
test says `fork=False`, when its command is not plain Python, or when it sets a variable that the
framework may read while it is imported. Say `fork=False` in a test of start-up, imports or signals.

Forks of one server have the same hash seed and addresses, and would hide a key that depends on
those. So there are two servers, and the jobs of a test alternate between them.
"""

import itertools
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

from harness import WORKLOADS, Child
from python_children import calling, under_run

_FORK_SERVER = WORKLOADS / "fork_server.py"
_LAUNCHER = [sys.executable, "-I", "-S", _FORK_SERVER]

# None unsets a variable.
_PYTHON_ENV = {
    # Without bytecode, each new process would compile the adapters, and perhaps the framework.
    "PYTHONDONTWRITEBYTECODE": None,
    "PYTHONHASHSEED": None,
    # These pools spin while idle, and would not survive a fork.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Framework:
    # As fork_server.py knows it.
    name: str
    # The prefixes of its variables, and those of them that a forked job may set as it likes.
    prefixes: tuple[str, ...]
    read_late: tuple[str, ...]
    # What each job starts with.
    env: dict[str, str]

    def clean(self, env):
        """`env` without the developer's own settings for the framework, and with ours."""
        kept = {name: value for name, value in env.items() if not name.startswith(self.prefixes)}
        merged = kept | _PYTHON_ENV | self.env
        return {name: value for name, value in merged.items() if value is not None}

    def read_at_import(self, env):
        return {
            name: str(value)
            for name, value in env.items()
            if name.startswith(self.prefixes) and name not in self.read_late and value is not None
        }


class ForkServers:
    """The two servers of a framework. Each starts when it is first needed."""

    def __init__(self, framework):
        self.framework, self._running = framework, {}
        self._folder = Path(tempfile.mkdtemp(prefix="oncecache-forks-"))

    def socket(self, job_number):
        path = self._folder / f"{job_number % 2}.socket"
        if path not in self._running:
            foreign = ("ONCECACHE_", "XLA_", "PYTHONPATH")
            env = {
                k: v
                for k, v in self.framework.clean(os.environ).items()
                if not k.startswith(foreign)
            }
            env |= {"FORK_SERVER": path, "TMPDIR": self._folder, "TRITON_HOME": self._folder}
            command = [sys.executable, "-u", _FORK_SERVER, "--serve", self.framework.name]
            # torch puts its debug files in the folder where it was imported.
            server = Child(
                command, env=env, cwd=self._folder, stdin=PIPE, stdout=PIPE, start_new_session=True
            )
            self._running[path] = server
            assert server.read_line() == "ready"
        return path

    def kill_workers(self):
        for server in self._running.values():
            assert server.ask("kill") == "killed"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._running.values():
            server.finish()
        shutil.rmtree(self._folder)


class Jobs:
    """The jobs of one test. Leaving the `with` block kills the forked ones that still run."""

    def __init__(self, host, servers):
        self.host, self._servers, self._forks = host, servers, itertools.count()
        host.env = servers.framework.clean(host.env) | {"PYTHONPATH": WORKLOADS}

    def spawn(self, *command, env=None, cached=True, flags=("--quiet",), fork=True):
        """`command` is a program and its arguments, or a function of the test and its arguments.

        With `cached`, it runs under `oncecache run` with those flags.
        """
        command, env = calling(*command) if callable(command[0]) else command, env or {}
        if fork and command[0] == sys.executable:
            # The command names the job's routine, so it is the same for any server, and for none.
            command = [*_LAUNCHER, *command[2 if command[1] == "-u" else 1 :]]
            if self.can_fork(env):
                env = env | {"FORK_SERVER": self._servers.socket(next(self._forks))}
        if cached:
            command = under_run(self.host, *command, flags=flags)
        return self.host.spawn(*command, env=env)

    def run(self, *command, status=0, **options):
        return self.spawn(*command, **options).finish(status)

    def can_fork(self, env):
        """Whether a job with this environment would import the framework as the servers did."""
        framework = self._servers.framework
        return framework.read_at_import(self.host.env | env) == framework.read_at_import(
            framework.env
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._servers.kill_workers()
