"""Compiles a small CuTe DSL kernel, and launches it on the null GPU. Each test job runs a copy.

Its argument is a JSON object of settings. It prints "compiling" for each run of the real pipeline,
and at the end a line of JSON with digests of what was made.
"""

import hashlib
import json
import sys
from pathlib import Path

import cutlass
from cuda.bindings import runtime
from cutlass import cute
from cutlass._mlir import passmanager

settings = json.loads(sys.argv[1])
FACTOR = settings.get("factor", 3)
BLOCKS = settings.get("blocks", 2)
PTX = settings.get("ptx")
LIBRARY = settings.get("library")


class WatchedPassManager:
    real = passmanager.PassManager

    @classmethod
    def parse(cls, pipeline):
        if "cute-to-nvvm" in pipeline:
            print("compiling", file=sys.__stdout__, flush=True)
            if settings.get("pause"):
                sys.stdin.readline()
        return cls.real.parse(pipeline)


def linked(value):
    if not LIBRARY:
        return value
    from cutlass.base_dsl.ffi import BitCode

    types = {"params_types": [cutlass.Int32], "return_type": cutlass.Int32}
    return cute.ffi(name="linked", source=BitCode(LIBRARY), **types)(value)


def assemble():
    if PTX:
        from cutlass._mlir.dialects import llvm

        llvm.inline_asm(None, [], PTX, "", has_side_effects=True)


@cute.kernel
def kernel(limit: cutlass.Int32):
    thread, _, _ = cute.arch.thread_idx()
    cute.testing.assert_(thread < limit, "too many threads")
    assemble()
    cute.printf("{} {}", linked(thread * FACTOR), cute.math.sin(cutlass.Float32(limit)))


@cute.jit
def scale(limit: cutlass.Int32):
    cute.printf("host {}", limit * FACTOR)
    kernel(limit).launch(grid=(BLOCKS, 1, 1), block=(32, 1, 1))


def digest(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def main():
    passmanager.PassManager = WatchedPassManager
    # The bindings have a static copy of cudart, which the null GPU cannot serve.
    runtime.cudaGetDeviceCount = lambda: (runtime.cudaError_t.cudaSuccess, 1)
    made = {}
    if settings.get("direct"):
        scale(cutlass.Int32(40))
    else:
        function = cute.compile(scale, cutlass.Int32(1), options=settings.get("options", ""))
        made["module"] = digest(function.ir_module.operation.get_asm())
        if function.__ptx__:
            made |= {"ptx": digest(function.__ptx__), "cubin": digest(function.__cubin__ or "")}
        if settings.get("export"):
            folder = Path(__file__).parent
            is_ffi = "tvm-ffi" in settings.get("options", "")
            function.export_to_c(str(folder / "scale.o" if is_ffi else folder), "scale")
            made["object"] = digest((folder / "scale.o").read_bytes())
        if settings.get("launch", True):
            function(40)
    print("made", json.dumps(made), flush=True)


main()
