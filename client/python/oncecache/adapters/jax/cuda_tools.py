"""Finds the files of the CUDA toolkit that a compile would use, as XLA does, and identifies them.

XLA looks for ptxas and nvlink in its `xla_gpu_cuda_data_dir`, then on PATH, and then in a list of
usual places. It looks for libdevice in the same way, but not on PATH. Where versions of XLA differ
on a place, what is there is hashed and the search goes on. So the result may have a file too many,
which costs a miss, but never the wrong one. Paths are left out, as they differ between installs.
"""

import functools
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from .. import core, machine
from .internals import lib, xla_client

# XLA's own default for xla_gpu_cuda_data_dir.
_DEFAULT_DATA_DIR = "./cuda_sdk_lib"
# XLA passes over a tool that it knows to be too old or faulty. None of those is as new as this.
_ACCEPTED_VERSION = (12, 7)
_VERSION_SECONDS_MAX = 60
_TOOL_PATH = re.compile(r"/[\w./+@-]*(?:ptxas|nvlink)[\w.+-]*")
# Builds of XLA from source may link with nvJitLink, and cuDNN compiles some kernels with NVRTC.
_COMPILING_LIBRARIES = {"nvJitLink": "nvjitlink", "nvrtc": "cuda_nvrtc"}
_MOSAIC_FILES = ("RUNTIME_LIB_PATH", "NVSHMEM_BC_PATH", "NVSHMEM_SO_PATH")

_first_descriptions: dict[str, str] = {}


def plugin_folders() -> list[Path]:
    """The folders of the PJRT plugins that are installed as a part of `jax_plugins`."""
    return _folders_with_libraries(*getattr(sys.modules.get("jax_plugins"), "__path__", []))


@functools.cache
def usual_data_dir() -> str:
    """The one of all programs, except those that name another in their `compiler_options`."""
    # The options must outlive the use of their parts, which do not keep them alive.
    options = xla_client.CompileOptions()
    return str(
        lib.cuda_path or options.executable_build_options.debug_options.xla_gpu_cuda_data_dir
    )


def describe_tools(data_dir: str) -> str:
    """Raises Uncacheable if the tools have changed, as XLA may still be using the earlier ones."""
    if not any("cuda" in folder.name for folder in plugin_folders()) and not _runtime_major():
        return ""
    try:
        described = ", ".join(
            [*_programs("ptxas", data_dir), *_programs("nvlink", data_dir), *_libdevices(data_dir)]
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _unknown_tools(f"a CUDA tool cannot be identified: {error}") from error
    if _first_descriptions.setdefault(data_dir, described) != described:
        raise _unknown_tools("ptxas, nvlink or libdevice has changed while this process ran")
    return described


def describe_libraries() -> list[str]:
    major, described = _runtime_major(), []
    for name, wheel in _COMPILING_LIBRARIES.items() if major else ():
        wheels = getattr(sys.modules.get("nvidia"), "__path__", [])
        if file := machine.cuda_library(name, wheel, major, wheels, _usual_roots()):
            described.append(f"{name} {_digest(file)}")
    return described


def describe_mosaic() -> str:
    """What a Mosaic GPU kernel is compiled with. Mosaic does not read xla_gpu_cuda_data_dir."""
    data_dirs = _DEFAULT_DATA_DIR, os.environ.get("MOSAIC_GPU_CUDA_ROOT", _DEFAULT_DATA_DIR)
    paths = {name: os.environ.get(f"MOSAIC_GPU_{name}", "") for name in _MOSAIC_FILES}
    files = [f"{name} {_digest(path)}" for name, path in paths.items() if os.path.isfile(path)]
    return ", ".join([*dict.fromkeys(map(describe_tools, data_dirs)), *files])


@functools.cache
def _folders_with_libraries(*roots: str) -> list[Path]:
    return sorted({file.parent for root in roots for file in Path(root).glob("*/*.so")})


@functools.cache
def _runtime_major() -> int:
    versions = getattr(lib, "cuda_versions", None)
    return int(versions.cuda_runtime_build_version()) // 1000 if versions else 0


def _usual_roots() -> list[str]:
    # Beside a plugin: NVIDIA's wheels, a toolkit that is bundled, and the prefix of conda.
    beside = (f"../../nvidia/cu{_runtime_major()}", "../../nvidia/cuda_nvcc", "cuda")
    beside_plugins = [
        f"{folder}/{path}"
        for folder in plugin_folders()
        for path in (*beside, "../../../..", "../../../../..")
    ]
    return ["/usr/local/cuda", "/opt/cuda", *beside_plugins]


def _possible_roots() -> list[str]:
    """The places that only some versions of XLA search: Bazel's runfiles, and CUDA_HOME."""
    runfiles = [f"{sys.argv[0]}.runfiles" if sys.argv else "", os.environ.get("RUNFILES_DIR")]
    roots = [root for folder in runfiles if folder for root in Path(folder).glob("*cuda_nv*")]
    return [*map(str, sorted(roots)), *filter(None, [os.environ.get("CUDA_HOME")])]


def _search(
    first: Iterable[str], suffix: str, identify: Callable[[str], tuple[str, bool]]
) -> list[str]:
    """Describes each candidate, up to the first that XLA is sure to take."""
    candidates = [
        *((path, True) for path in first),
        *((f"{root}/{suffix}", False) for root in _possible_roots()),
        *((f"{root}/{suffix}", True) for root in [*_usual_roots(), "."]),
    ]
    found = []
    for path, is_searched in candidates:
        if os.path.isfile(path):
            description, is_accepted = identify(path)
            found.append(description)
            if is_searched and is_accepted:
                break
    return list(dict.fromkeys(filter(None, found)))


def _programs(name: str, data_dir: str) -> list[str]:
    first = [os.path.join(folder, name) for folder in (f"{data_dir}/bin", *os.get_exec_path())]
    return _search(first, f"bin/{name}", _identify_program)


def _libdevices(data_dir: str) -> list[str]:
    suffix = "nvvm/libdevice/libdevice.10.bc"
    first = [f"{data_dir}/{suffix}"]
    return _search(first, suffix, lambda path: (f"libdevice {_digest(path)}", True))


def _identify_program(path: str) -> tuple[str, bool]:
    """The program may be a script that runs the real one, so it is asked for its version too."""
    output = _version_output(path, _state(path))
    if not (version := re.search(rb"\bV((\d+)\.(\d+)\.\d+)\b", output)):
        return "", False  # XLA passes over it.
    files = [path]
    for file in files:
        files += [each for each in _named_programs(file, _state(file)) if each not in files]
    build = hashlib.sha256(" ".join(map(_digest, files)).encode() + output).hexdigest()[:32]
    is_accepted = (int(version[2]), int(version[3])) >= _ACCEPTED_VERSION
    return f"{os.path.basename(path)} {version[1].decode()} {build}", is_accepted


@functools.cache
def _version_output(path: str, _as_of: tuple[int, ...]) -> bytes:
    if not os.access(path, os.X_OK):
        return b""
    command = [os.path.abspath(path), "--version"]
    return subprocess.run(
        command, input=b"", capture_output=True, timeout=_VERSION_SECONDS_MAX, check=False
    ).stdout


@functools.cache
def _named_programs(path: str, _as_of: tuple[int, ...]) -> list[str]:
    """If the file is a script, each ptxas and nvlink whose whole path it has."""
    with open(path, "rb") as stream:
        text = os.fsdecode(stream.read(1 << 16))
    named = dict.fromkeys(_TOOL_PATH.findall(text) if text.startswith("#!") else [])
    return [each for each in named if os.path.isfile(each) and os.access(each, os.X_OK)]


def _state(path: str) -> tuple[int, ...]:
    found = os.stat(path)
    return found.st_ino, found.st_size, found.st_ctime_ns


def _digest(path: str) -> str:
    return _digest_as_of(path, _state(path))


@functools.cache
def _digest_as_of(path: str, _as_of: tuple[int, ...]) -> str:
    return core.client().file_digest(path).hex()[:32]


def _unknown_tools(why: str) -> core.Uncacheable:
    return core.Uncacheable("jax.cuda_tools", f"JAX compiles without the cache: {why}")
