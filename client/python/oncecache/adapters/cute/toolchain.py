"""The exact build of CuTe DSL's compiler, and the bytes of what it links into a kernel.

MLIR, libNVVM, ptxas and libdevice are all inside one extension module. A compile opens no other
file but the libraries that its pipeline names, which tests/scenarios/cute checks with strace.
"""

import functools
import hashlib
import os
import re
import sys

from .. import core
from .pipelines import Pipeline

_EXTENSIONS = "cutlass._mlir._mlir_libs."
_LAST_CHECKED_VERSION = (4, 9)
# Where MLIR looks for a toolkit, in this order, unless the pipeline names one.
_TOOLKIT_VARIABLES = ("CUDA_ROOT", "CUDA_HOME", "CUDA_PATH")
_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")


def describe_compiler(pipeline: Pipeline) -> str:
    # The early releases have no version.
    version = getattr(sys.modules["cutlass"], "__version__", "")
    words = [f"cutlass {version}".strip(), f"build {_build()}"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) > _LAST_CHECKED_VERSION:
        words.append(f"libdevice {_toolkit_libdevice(pipeline)}")
    return ", ".join(words)


def describe_libraries(pipeline: Pipeline) -> str:
    return ", ".join(map(_library, pipeline.libraries)) or "none"


@functools.cache
def _build() -> str:
    modules = [
        module for name, module in sys.modules.copy().items() if name.startswith(_EXTENSIONS)
    ]
    files = [getattr(module, "__file__", None) or "" for module in modules]
    paths = sorted({os.path.realpath(file) for file in files if file.endswith(".so")})
    digests = sorted(map(_digest, paths))
    # A file that was replaced after it was loaded is marked "(deleted)" here.
    with open("/proc/self/maps", "rb") as maps:
        mapped = maps.read()
    if not paths or not all(b" %s\n" % os.fsencode(path) in mapped for path in paths):
        advice = "CuTe DSL compiles without the cache: its files changed after it was imported"
        raise core.Uncacheable("cute.reinstalled", advice)
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:32]


def _toolkit_libdevice(pipeline: Pipeline) -> str:
    """A later release might link this one, as plain MLIR does, in place of its own."""
    toolkits = filter(None, [pipeline.toolkit, *map(os.environ.get, _TOOLKIT_VARIABLES)])
    path = os.path.join(next(toolkits, "/usr/local/cuda"), "nvvm/libdevice/libdevice.10.bc")
    return _digest(path) if os.path.isfile(path) else "none"


def _library(path: str) -> str:
    """Only bitcode is known to name no further files."""
    try:
        digest = _digest(path)
        with open(path, "rb") as library:
            if library.read(4) in _BITCODE_MAGIC:
                return f"{os.path.basename(path)} {digest}"
    except OSError:
        pass  # The compiler will say so.
    raise core.Uncacheable("cute.unknown_library")


def _digest(path: str) -> str:
    return core.client().file_digest(path).hex()[:32]
