"""Kernels from nvcc and NVRTC give the right numbers after a hit. Only a real GPU can show that."""

import re
import shutil
import sys

import pytest

from gpu_jobs import is_installed
from harness import WORKLOADS

pytestmark = [pytest.mark.gpu, pytest.mark.torch]


def run_cold_and_warm(gpu_jobs, module, *command):
    """Each run has an empty home. The workloads check their own numbers."""
    if not gpu_jobs.real:
        pytest.skip("the null GPU computes nothing")
    if not is_installed(module):
        pytest.skip(f"this Python has no {module}")
    gpu_jobs.host.start_daemon()
    home = gpu_jobs.host.folder / "home"

    def run(**options):
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        env = {"HOME": home, "XDG_CACHE_HOME": None, "FLASHINFER_NO_DOWNLOAD": 1}
        return gpu_jobs.run(sys.executable, *command, env=env, **options)

    plain, cold, warm = run(cached=False), run(flags=()), run(flags=["--require-hits"])
    assert plain.stdout == cold.stdout == warm.stdout
    compiled = int(re.search(r"oncecache: (\d+) compiled", cold.stderr)[1])
    assert 0 < compiled <= int(re.search(r"oncecache: 0 compiled, (\d+) loaded", warm.stderr)[1])


@pytest.mark.parametrize(
    ("name", "module"),
    [("extension", "torch"), ("deepgemm", "deep_gemm"), ("flashinfer", "flashinfer")],
)
def test_a_kernel_from_nvcc(gpu_jobs, name, module):
    if not (shutil.which("nvcc") and shutil.which("ninja")):
        pytest.skip("this host has no nvcc or no ninja")
    run_cold_and_warm(gpu_jobs, module, WORKLOADS / "nvcc_gpu_steps.py", name)


@pytest.mark.parametrize(
    ("name", "module"),
    [("cupy", "cupy"), ("core", "cuda.core"), ("numba", "numba_cuda"), ("torch", "torch")],
)
def test_a_kernel_from_nvrtc(gpu_jobs, name, module):
    run_cold_and_warm(gpu_jobs, module, WORKLOADS / "nvrtc_libraries.py", "--launch", name)
