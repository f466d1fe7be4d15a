"""The libraries from PyPI that compile with NVRTC, and other versions of NVRTC itself."""

import importlib.util
import sys
from pathlib import Path

import pytest

from harness import WORKLOADS
from tools import needs

pytestmark = [pytest.mark.kernel_libraries, needs("nvcc")]


def require(module):
    """Without importing it here."""
    try:
        found = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        found = None
    if not found:
        pytest.skip(f"could not import {module}")
    return found


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("cupy", "cupy"),
        ("bindings", "cuda.bindings"),
        ("core", "cuda.core"),
        ("core_lto", "cuda.core"),
        ("numba", "numba_cuda"),
        ("torch", "torch"),
    ],
)
def test_two_workers_compile_once_and_a_third_not_at_all(nvrtc, host, name, module):
    require(module)
    host.env |= {"CUDA_HOME": nvrtc.toolkit, "LD_LIBRARY_PATH": None}
    command = sys.executable, WORKLOADS / "nvrtc_libraries.py", name
    outputs = {worker.finish().stdout for worker in [nvrtc.spawn(*command) for _ in range(2)]}
    compiled = nvrtc.counts()["compiled"]
    assert compiled > 0
    assert nvrtc.counts() == {"compiled": compiled, "loaded": compiled}
    assert outputs == {nvrtc.same({"loaded": compiled}, *command)}


def test_nvrtc_12_and_13_in_one_process_each_have_their_entries(nvrtc):
    [folder] = require("nvidia.cuda_nvrtc").submodule_search_locations
    older = nvrtc.program(library=str(Path(folder) / "lib" / "libnvrtc.so.12"))
    command = nvrtc.command(older, nvrtc.program())
    nvrtc.same({"compiled": 2}, *command)
    output = nvrtc.same({"loaded": 2}, *command)
    assert output.index("release 12.") < output.index("release 13.")
