"""Identifies the exact build of the compiler. Builds from source can share a version number.

The compiler is the shared libraries of jaxlib and its plugins, so the key has their SHA-256.
"""

import functools
import re
import sys
from pathlib import Path

from .. import wheel_builds
from . import cuda_tools
from .internals import JAX_VERSION, lib

_CUDA_LIBRARIES = ("cuda_driver", "cuda_runtime", "cublas", "cudnn")
# Beside its PJRT plugin, a GPU has a package of kernels and their compilers, such as Mosaic's.
# Importing JAX imports it.
_KERNEL_PACKAGE = re.compile(r"jax_(cuda|rocm)\d+_plugin")


def describe_compiler(*, on_cpu: bool) -> str:
    """Raises Uncacheable if, on a GPU, the CUDA tools cannot be identified."""
    if on_cpu:
        return _jaxlib()
    tools = cuda_tools.describe_tools(cuda_tools.usual_data_dir())
    return ", ".join(filter(None, [_jaxlib(), *_gpu_libraries(), tools]))


@functools.cache
def _jaxlib() -> str:
    jaxlib = Path(sys.modules["jaxlib"].__path__[0])
    return f"jax {JAX_VERSION}, jaxlib {lib.version_str}, {_package(jaxlib.parent, jaxlib)}"


@functools.cache
def _gpu_libraries() -> list[str]:
    versions = getattr(lib, "cuda_versions", None)
    getters = {name: getattr(versions, f"{name}_get_version", None) for name in _CUDA_LIBRARIES}
    names = sorted(filter(_KERNEL_PACKAGE.fullmatch, list(sys.modules)))
    kernels = [Path(sys.modules[name].__path__[0]) for name in names]
    return [
        *(f"{name} {getter()}" for name, getter in getters.items() if getter),
        *(_package(folder.parent.parent, folder) for folder in cuda_tools.plugin_folders()),
        *(_package(folder.parent, folder) for folder in kernels),
        *cuda_tools.describe_libraries(),
    ]


def _package(site: Path, folder: Path) -> str:
    return wheel_builds.describe(site, folder, "*.so", "jax*")
