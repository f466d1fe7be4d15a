"""nvrtc_libraries.py [--launch] NAME...: compiles a kernel with each library that uses NVRTC.

It prints a digest of what each compiled, for sm_90 and with no GPU. With --launch it compiles for
the first GPU instead, runs the kernels, and checks their numbers. CuPy keeps a cache of its own, so
give each such run an empty CUPY_CACHE_DIR.
"""

import hashlib
import os
import sys
import warnings

warnings.simplefilter("ignore")
INCLUDE = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
SOURCE = """#include <cuda_fp16.h>
template <class T> __global__ void twice(T *x) { x[threadIdx.x] = x[threadIdx.x] + x[threadIdx.x]; }
extern "C" __global__ void halve(float *x) { x[threadIdx.x] *= __half2float(__float2half(0.5f)); }
"""
DEVICE_FUNCTION = (
    'extern "C" __device__ int triple(float *out, float x) { *out = 3 * x; return 0; }'
)
NUMBERS = [float(number) for number in range(32)]


def check(values, factor):
    assert [float(value) for value in values] == [factor * number for number in NUMBERS], values


def cupy():
    from cupy.cuda import compiler

    # It would ask for a device.
    compiler._get_arch_for_options_for_nvrtc = lambda arch: (f"-arch=sm_{arch}", "cubin")
    code, names = compiler.compile_using_nvrtc(
        SOURCE, (f"-I{INCLUDE}",), "90", name_expressions=["twice<__half>"]
    )
    return code + repr(names).encode()


def cupy_launch():
    import cupy

    x = cupy.array(NUMBERS, cupy.float32)
    check((x * 3 + x).get(), 4)
    assert float(x.sum()) == sum(NUMBERS)
    module = cupy.RawModule(code=SOURCE, name_expressions=["twice<float>"])
    module.get_function("twice<float>")((1,), (32,), (x,))
    check(x.get(), 2)


def bindings():
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"k.cu", 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, b"twice<float>")
    options = [b"-arch=sm_90", f"-I{INCLUDE}".encode()]
    assert nvrtc.nvrtcCompileProgram(program, len(options), options)[0] == 0
    code = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, code)
    return code + nvrtc.nvrtcGetLoweredName(program, b"twice<float>")[1]


def core_compile(arch):
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(arch=f"sm_{arch}", include_path=INCLUDE)
    return Program(SOURCE, "c++", options).compile("cubin", name_expressions=["twice<float>"])


def core_link(arch):
    from cuda.core import Linker, LinkerOptions, Program, ProgramOptions

    settings = {"arch": f"sm_{arch}", "link_time_optimization": True}
    ir = Program(SOURCE, "c++", ProgramOptions(include_path=INCLUDE, **settings)).compile("ltoir")
    return Linker(ir, options=LinkerOptions(**settings)).link("cubin")


def core():
    made = core_compile("90")
    return bytes(made.code) + repr(made.symbol_mapping).encode()


def core_lto():
    return bytes(core_link("90").code)


def core_launch():
    import torch
    from cuda.core import Device, LaunchConfig, launch

    x = torch.tensor(NUMBERS, device="cuda")
    torch.cuda.synchronize()
    device = Device(0)
    device.set_current()
    stream, arch = device.create_stream(), "".join(map(str, device.compute_capability))
    for code, name, factor in (
        (core_compile(arch), "twice<float>", 2),
        (core_link(arch), "halve", 1),
    ):
        launch(stream, LaunchConfig(grid=1, block=32), code.get_kernel(name), x.data_ptr())
        stream.sync()
        check(x.tolist(), factor)


def numba():
    """What numba-cuda calls for a linked .cu file."""
    from numba.cuda.cudadrv import nvrtc

    return bytes(nvrtc.compile(DEVICE_FUNCTION, "k.cu", (9, 0), ltoir=True)[0].code)


def numba_launch():
    import numpy

    # numba-cuda 0.30 looks for this name, which NumPy 2.5 has dropped.
    vars(numpy).setdefault("row_stack", numpy.vstack)
    from numba import cuda

    triple = cuda.declare_device("triple", "float32(float32)")

    @cuda.jit(link=[cuda.CUSource(DEVICE_FUNCTION, name="triple.cu")])
    def kernel(x):
        x[cuda.grid(1)] = triple(x[cuda.grid(1)])

    x = cuda.to_device(numpy.array(NUMBERS, numpy.float32))
    kernel[1, 32](x)
    check(x.copy_to_host(), 3)


def torch():
    from torch.cuda._utils import _nvrtc_compile

    made = _nvrtc_compile(SOURCE, "halve", compute_capability="90", cuda_include_dirs=[INCLUDE])
    return repr(made).encode()


def torch_launch():
    import torch
    from torch.cuda import jiterator

    x = torch.tensor(NUMBERS, device="cuda")
    # This one is compiled from C++, through a library that is linked with NVRTC.
    check(
        jiterator._create_jit_fn("template <class T> T five(T x) { return 5 * x; }")(x).tolist(), 5
    )
    kernel = torch.cuda._compile_kernel(SOURCE, "halve", cuda_include_dirs=[INCLUDE])
    kernel(grid=(1, 1, 1), block=(32, 1, 1), args=[x])
    check(x.tolist(), 0.5)


for name in sys.argv[1:]:
    if "--launch" not in sys.argv:
        print(name, hashlib.sha256(globals()[name]()).hexdigest(), flush=True)
    elif name != "--launch":
        globals()[f"{name}_launch"]()
        print(name, "gave the right numbers", flush=True)
