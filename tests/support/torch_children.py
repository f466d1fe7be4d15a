"""What the scenarios of Triton and torch.compile share: jobs, and counts of real compiles."""

import importlib.util
import itertools
from pathlib import Path

import pytest

from harness import WORKLOADS
from python_children import calling, under_run

_FOREIGN_PREFIXES = ("TRITON_", "TORCH", "MLIR_", "ATEN_")

# It notes each run, stops for as long as HOLD names a file, and then fails if FAIL is set.
_PTXAS = """#!/bin/sh
[ "$1" = --version ] && exec {real} "$@"
echo run >> {log}
while [ -e "$HOLD" ]; do sleep 0.02; done
[ -n "$FAIL" ] && echo "$FAIL" >&2 && exit 1
exec {real} "$@"
"""


def needing(*packages):
    """The marks of a file of scenarios."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    reason = f"needs {' and '.join(missing)}, which `./dev test --all` installs"
    return [pytest.mark.torch, pytest.mark.skipif(bool(missing), reason=reason)]


class Jobs:
    """Starts Python with empty folders of its own for Triton and Inductor."""

    def __init__(self, host):
        self.host, self._numbers = host, itertools.count()
        (host.folder / "tmp").mkdir()
        host.env = {k: v for k, v in host.env.items() if not k.startswith(_FOREIGN_PREFIXES)}
        host.env |= {
            "PYTHONPATH": WORKLOADS,
            "TMPDIR": host.folder / "tmp",
            "TRITON_HOME": host.folder,
            "TRITON_DEFAULT_FP_FUSION": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def spawn(self, *command, env=None, cached=True, flags=("--quiet",), folder=None):
        """`command` is a program and its arguments, or a function of the test and its own."""
        command = calling(*command) if callable(command[0]) else command
        folder = self.host.folder / (folder or f"worker{next(self._numbers)}")
        own = {"TRITON_CACHE_DIR": folder / "triton", "TORCHINDUCTOR_CACHE_DIR": folder}
        if cached:
            command = under_run(self.host, *command, flags=flags)
        return self.host.spawn(*command, env=own | (env or {}))

    def run(self, *command, status=0, **options):
        return self.spawn(*command, **options).finish(status)


class Ptxas:
    """Stands in front of Triton's ptxas."""

    def __init__(self, host):
        self._log = host.write("ptxas.log", "")
        tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
        self.scripts = []
        for name in ("ptxas", "ptxas-blackwell"):
            script = host.write(name, _PTXAS.format(real=tools / name, log=self._log))
            script.chmod(0o755)
            self.scripts.append(script)
            host.env[f"TRITON_{name.upper().replace('-', '_')}_PATH"] = script

    @property
    def runs(self):
        return len(self._log.read_text().splitlines())


def uncached(daemon):
    return daemon.stats()["uncached"]


def entries_named(daemon, prefix=""):
    """The keys of the entries whose names start so."""
    return [entry["key"] for entry in daemon.json("ls") if entry["name"].startswith(prefix)]


def spoil(daemon, key, content="not what was published"):
    daemon.cli("rm", key)
    daemon.cli("put", key, daemon.host.write("spoilt", content))
