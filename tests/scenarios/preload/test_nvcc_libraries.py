"""The libraries from PyPI that start nvcc, under `run` and with no edit."""

import importlib.util
import os
import shutil
import sys

import pytest

from cc_projects import HIT, MISS, NVCC_TEMPORARY, tally
from elf_files import machine_code
from harness import WORKLOADS
from python_children import under_run
from tools import needs

pytestmark = [pytest.mark.kernel_libraries, needs("nvcc", "ninja")]


class Worker:
    """A job with an empty home. `flags` are for `run`; with None it runs without the cache."""

    def __init__(self, host, home, library, architecture, flags=("--quiet",)):
        self.home = host.folder / home
        shutil.rmtree(self.home, ignore_errors=True)
        (self.home / "tmp").mkdir(parents=True)
        env = {
            "HOME": self.home,
            "TMPDIR": self.home / "tmp",
            "XDG_CACHE_HOME": None,
            "CCACHE_DISABLE": 1,
            "MAX_JOBS": 1,
            "PATH": f"{os.path.dirname(sys.executable)}:{host.env['PATH']}",
        }
        command = [sys.executable, WORKLOADS / "nvcc_libraries.py", library, architecture]
        if flags is not None:
            command = under_run(host, *command, flags=flags)
        self.process = host.spawn(*command, env=env, cwd=self.home)

    def finish(self):
        """All of each object that it built, and the machine code of each cubin."""
        self.process.communicate(timeout=600)
        self.stderr = self.process.finish().stderr
        built = {
            path.name: NVCC_TEMPORARY.sub(b"", path.read_bytes()) for path in self.home.rglob("*.o")
        }
        built |= {path.name: machine_code(path.read_bytes()) for path in self.home.rglob("*.cubin")}
        assert built
        return built


def require(module):
    if not importlib.util.find_spec(module):
        pytest.skip(f"could not import {module}")


@pytest.mark.parametrize(
    ("library", "module", "other"),
    [
        ("flashinfer", "flashinfer", "80"),
        pytest.param("extension", "torch", "80", marks=pytest.mark.smoke),
        ("tvm_ffi", "tvm_ffi", "80"),
        ("tilelang", "tilelang", "80"),
        ("sglang", "sglang", "80"),
        ("deepgemm", "deep_gemm", "100"),
    ],
)
def test_two_workers_compile_once_and_a_third_not_at_all(host, daemon, library, module, other):
    require(module)
    wanted = Worker(host, "plain", library, "90", None).finish()
    count = len(wanted)
    for racer in [Worker(host, home, library, "90") for home in ("a", "another")]:
        assert racer.finish() == wanted
    assert tally(daemon) == {MISS: count, HIT: count}
    assert Worker(host, "later", library, "90", ["--require-hits"]).finish() == wanted

    changed = Worker(host, "plain", library, other, None).finish()
    assert Worker(host, "a", library, other).finish() == changed != wanted
    verifier = Worker(host, "later", library, other, ["--verify"])
    assert verifier.finish() == changed
    assert f"{count} verified, 0 differed" in verifier.stderr


def test_flashinfers_generated_sources_hit_where_home_has_the_same_path(host, daemon):
    """As in containers. Its messages name the source, so another path gives other code."""
    require("flashinfer")
    wanted = Worker(host, "a", "flashinfer_generated", "90", None).finish()
    for _ in range(2):
        assert Worker(host, "a", "flashinfer_generated", "90").finish() == wanted
    assert tally(daemon) == {MISS: 1, HIT: 1}

    elsewhere = Worker(host, "b", "flashinfer_generated", "90", None).finish()
    assert Worker(host, "b", "flashinfer_generated", "90").finish() == elsewhere != wanted
    assert "file_macro: " in daemon.cli("explain").stdout
