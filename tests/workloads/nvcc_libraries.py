"""nvcc_libraries.py NAME ARCHITECTURE: a library builds a small kernel with nvcc, with no GPU.

Each keeps what it builds under HOME.
"""

import importlib.util
import os
import subprocess
import sys
import types
import uuid
from pathlib import Path
from unittest import mock

NAME, ARCHITECTURE = sys.argv[1:]
CAPABILITY = int(ARCHITECTURE[:-1]), int(ARCHITECTURE[-1])
KERNEL = "__global__ void bump(int *x) { x[threadIdx.x]++; }\n"

for library in "FLASHINFER", "TORCH", "TVM_FFI":
    os.environ[f"{library}_CUDA_ARCH_LIST"] = "{}.{}".format(*CAPABILITY)
os.environ["FLASHINFER_NO_DOWNLOAD"] = "1"


def package_folder(name):
    return Path(importlib.util.find_spec(name).submodule_search_locations[0])


def flashinfer():
    """Its sources are in the package."""
    from flashinfer.jit.quantization import gen_quantization_module

    gen_quantization_module().build(verbose=False)


def flashinfer_generated():
    """Its source is written under HOME, as those of attention are."""
    from flashinfer.jit.activation import gen_act_and_mul_module

    gen_act_and_mul_module("silu").build(verbose=False)


def extension():
    from torch.utils.cpp_extension import load_inline

    host_code = 'extern "C" int one() { return 1; }'
    load_inline("bump", host_code, KERNEL, is_python_module=False, no_implicit_headers=True)


def tvm_ffi():
    from tvm_ffi import cpp

    cpp.build_inline("bump", cuda_sources=KERNEL + "void go() {}", functions=["go"], backend="cuda")


def tilelang():
    import tilelang
    from tilelang import language

    @language.prim_func
    def bump(x: language.Tensor((128,), "float32")):
        with language.Kernel(1, threads=128):
            for i in language.Parallel(128):
                x[i] = x[i] + 1

    tilelang.compile(bump, target={"kind": "cuda", "arch": f"sm_{ARCHITECTURE}"})


def sglang():
    """Its real loader of kernels, without the rest of the server."""
    import torch

    top = package_folder("sglang")
    for name in "sglang", "sglang.kernels", "sglang.srt", "sglang.srt.utils":
        folder = top.joinpath(*name.split(".")[1:])
        module = sys.modules[name] = types.ModuleType(name)
        module.__path__ = [str(folder)]
        module.__spec__ = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    torch.cuda.get_device_capability = lambda *_: CAPABILITY
    others = {f"is_{kind}.return_value": False for kind in ("hip", "musa", "ppu", "npu", "xpu")}
    sys.modules["sglang.srt.utils.device"] = mock.Mock(**others)
    sys.modules["sglang.kernels.arch"] = mock.Mock(current_arch=lambda: mock.Mock(cuda=None))
    from sglang.kernels.jit.utils import load_jit

    wrappers = [("add_constant", "add_constant<1>")]
    load_jit("add", "1", cuda_files=["elementwise/add_constant.cuh"], cuda_wrappers=wrappers)


def deepgemm():
    """DeepGEMM needs a GPU to get this far, so this is its command line, with its real headers."""
    top = Path.home() / ".deep_gemm/tmp"
    folder = top / uuid.uuid4().hex
    folder.mkdir(parents=True)
    (folder / "kernel.cu").write_text(
        "#include <deep_gemm/impls/smxx_layout.cuh>\n"
        "static void use() { auto p = (void *)&deep_gemm::transpose_fp32<512, 64, 32, 32>; }\n"
    )
    subprocess.run(
        f"cd {top} && nvcc {folder}/kernel.cu -cubin -o {folder}/kernel.cubin -std=c++20 "
        "--diag-suppress=39,161,174,177,186,940 --ptxas-options=--register-usage-level=10 "
        f"-I{package_folder('deep_gemm')}/include --gpu-architecture=sm_{ARCHITECTURE}a "
        "--compiler-options=-fPIC,-O3,-fconcepts,-Wno-deprecated-declarations,-Wno-abi "
        "-O3 --expt-relaxed-constexpr --expt-extended-lambda",
        shell=True,
        check=True,
    )


globals()[NAME]()
