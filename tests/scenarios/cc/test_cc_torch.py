"""`torch.utils.cpp_extension` through `oncecache cc`, as docs/nvcc.md sets it up."""

import importlib.util
import os
import sys

import pytest

from cc_projects import HIT, MISS, Project, tally
from tools import needs

pytestmark = [
    pytest.mark.cc,
    pytest.mark.cuda,
    pytest.mark.torch,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch"),
    needs("nvcc", "g++"),
]

FILES = {
    "host.cpp": """#include <c10/util/Half.h>
extern "C" int factor();
extern "C" int answer() { return c10::Half(6.0f) * factor(); }
""",
    "device.cu": '__global__ void k(int *x) { *x = 1; }\nextern "C" int factor() { return 7; }\n',
    "load.py": """import ctypes, os
from torch.utils.cpp_extension import load
os.mkdir("build")
library = load("extension", ["host.cpp", "device.cu"], build_directory="build",
               extra_ldflags=["-L" + os.getcwd()], is_python_module=False)
print(ctypes.CDLL(library).answer())
""",
}


def test_an_extension_is_compiled_once_for_two_folders(daemon):
    cli = daemon.host.build.cli
    script = daemon.host.write("c++", f'#!/bin/sh\nexec {cli} cc g++ "$@"\n')
    script.chmod(0o755)
    env = {
        "CXX": script,
        "PYTORCH_NVCC": f"{cli} cc nvcc",
        "TORCH_CUDA_ARCH_LIST": "9.0",
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",  # for its ninja
    }
    for name, hits in (("a", 0), ("b", 2)):
        project = Project(daemon, name, FILES)
        # torch links these, and its CPU build lacks them.
        for library in ("c10_cuda", "torch_cuda"):
            (project.folder / f"lib{library}.so").write_text("/* an empty linker script */\n")
        assert project.plain(f"{sys.executable} load.py", env=env).stdout == "42\n"
        counted = tally(daemon)
        assert (counted[MISS], counted[HIT]) == (2, hits), counted
