"""Starts TensorFlow jobs, each in a new process with an empty home and no network."""

import importlib.util
import itertools
import os
import subprocess
import sys

import pytest

from gpu_jobs import GpuJob
from harness import WORKLOADS
from python_children import calling, under_run
from tools import needs

_SPEC = importlib.util.find_spec("tensorflow")
PACKAGE = _SPEC and _SPEC.submodule_search_locations[0]
MARKS = [
    pytest.mark.tensorflow,
    pytest.mark.skipif(not _SPEC, reason="needs tensorflow"),
    needs("unshare"),
]

# TensorFlow's file system for Google's cloud may ask a metadata address.
NO_NETWORK = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
_ENV = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONDONTWRITEBYTECODE": None}

STEP = [sys.executable, "-u", WORKLOADS / "tensorflow_step.py"]


class TensorFlowJobs:
    def __init__(self, host, env):
        if subprocess.run([*NO_NETWORK, "true"], check=False).returncode != 0:
            pytest.skip("this user cannot make a network namespace")
        self.host, self._numbers = host, itertools.count()
        kept = {k: v for k, v in host.env.items() if not k.startswith(("TF_", "KERAS_"))}
        host.env = kept | _ENV | env

    def spawn(self, *command, env=None, cached=True, flags=("--quiet",)):
        """`command` is a program and its arguments, or a function of the test and its arguments.

        With `cached`, it runs under `oncecache run` with those flags. The result of finish() has
        `launches`, as in gpu_jobs.py.
        """
        home = self.host.folder / f"home{next(self._numbers)}"
        home.mkdir()
        log = self.host.write(f"{home.name}.launches", "")
        command = [*NO_NETWORK, *(calling(*command) if callable(command[0]) else command)]
        if cached:
            command = under_run(self.host, *command, flags=flags)
        env = {"HOME": home, "NULLGPU_LOG": log} | (env or {})
        return GpuJob(self.host.spawn(*command, env=env), log)

    def run(self, *command, status=0, **options):
        return self.spawn(*command, **options).finish(status)

    def hold(self, key):
        """A process that holds the lease of a key, and gives it up when it is finished."""
        holder = self.host.spawn(
            *calling(_hold, key), env={"PYTHONPATH": self.host.build.python_path}
        )
        assert holder.read_line() == "None"
        return holder


def _hold(key):
    import sys

    import oncecache

    with oncecache.Client().fetch(oncecache.Key.from_hex(key)) as lease:
        print(lease.pass_reason)
        sys.stdin.read()
