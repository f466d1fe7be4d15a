"""The adapter for TensorFlow's XLA compiles: `jit_compile`, Keras and auto-clustering.

TensorFlow compiles in C++, on threads that must not wait for the GIL. So the work is done by the C
library in client/tensorflow. This module checks that TensorFlow is a release which that library
knows, gives it the facts that never change in a process, and has it attach itself.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._library import Error, decode, encode, library
from .. import core, machine, patches, wheel_builds, xla_variables

# By tf.version.GIT_VERSION. A release goes here once tests/scenarios/tensorflow passes with it.
_KNOWN_RELEASES = {"v2.21.0-rc1-5-ga481b10260d"}
_KNOWN_MACHINE = "x86_64"
_CUDA_MAJOR = 12
_FUNCTIONS = "tensorflow.python.eager.polymorphic_function.polymorphic_function"

_Observer = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
# C keeps only their addresses.
_observers: list[object] = []


def attach(tensorflow: ModuleType) -> None:
    try:
        problem = _attach_library(tensorflow)
    except (Error, OSError, LookupError) as error:
        problem = str(error)
    if problem:
        _count_each_trace(f"TensorFlow compiles without the cache: {problem}")


def observe(observer: Callable[[str], None]) -> None:
    """For `oncecache doctor`. Before each compile, it gets any reason for not caching, or ""."""
    _observers.append(_Observer(lambda reason: observer(decode(reason))))
    _plugin().oncecache_tensorflow_observe(_observers[-1])


@functools.cache
def _plugin() -> ctypes.CDLL:
    folder = os.path.dirname(library()._name)
    return ctypes.CDLL(os.path.join(folder, "oncecache", "tensorflow.so"))


def _attach_library(tensorflow: ModuleType) -> str:
    """Returns why it could not, or nothing."""
    version, processor = tensorflow.version, os.uname().machine
    if version.GIT_VERSION not in _KNOWN_RELEASES or processor != _KNOWN_MACHINE:
        return f"it does not recognise {version.VERSION} ({version.GIT_VERSION}) on {processor}"
    folder = Path(str(tensorflow.__file__)).parent
    build = wheel_builds.describe(folder.parent, folder, "libtensorflow_*.so.2", "tensorflow*")
    target = f"cpu: {machine.processor()}"
    # The struct Facts of client/tensorflow/attach.c.
    facts: list[str | Path] = [
        folder / "libtensorflow_cc.so.2",
        f"tensorflow {version.VERSION}, {build}",
        target,
        machine.features_listed(target),
        _nvrtc(folder.parent),
        f"^({'|'.join(xla_variables.PREFIXES)})",
        f"^({xla_variables.LEFT_OUT.pattern})$",
    ]
    function = _plugin().oncecache_tensorflow_attach
    function.restype = ctypes.c_char_p
    return decode(function((ctypes.c_char_p * len(facts))(*map(encode, facts))) or b"")


def _nvrtc(site: Path) -> str:
    """cuDNN compiles some of an executable's kernels with it."""
    roots = ["/usr/local/cuda", "/opt/cuda"]
    return machine.cuda_library("nvrtc", "cuda_nvrtc", _CUDA_MAJOR, [f"{site}/nvidia"], roots) or ""


def _count_each_trace(advice: str) -> None:
    """Compiles cannot be seen from here. Many jobs import TensorFlow and never use XLA, so what is
    counted is the first trace of each `jit_compile` function, and not the import."""

    def initialize(original: Callable[..., Any], self: Any, *arguments: Any, **named: Any) -> Any:
        if getattr(self, "_jit_compile", False):
            core.count_uncached(core.Uncacheable("tensorflow.unrecognised", advice))
        return original(self, *arguments, **named)

    patches.wrap(sys.modules[_FUNCTIONS].Function, _initialize=initialize)
