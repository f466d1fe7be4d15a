"""The fields of a key that describe the machine and the process, which torch's key leaves out.

Torch's key is meant for one machine's folder. It covers neither the processor nor the C++ compiler,
though torch generates code for them, nor the ptxas and libdevice that built the stored kernels.
"""

import contextlib
import functools
import os
import re
import subprocess
import sys
from collections.abc import Iterator

from .. import machine
from ..values import PLAIN, digest
from . import gpus, triton_setup

_VARIABLES = re.compile(r"TORCHINDUCTOR_|ATEN_CPU_CAPABILITY$|PYTORCH_\w+_LIMIT$")
# Variables about storage, worker processes and logging, which do not change the output.
_UNHASHED_VARIABLES = re.compile(r"CACHE|COMPILE_THREADS|WORKER|REDIS|_LOG")

# Torch's key has Inductor's own settings. Tracing and Inductor read these too.
_CONFIGS = (
    *("torch._dynamo.config", "torch._functorch.config", "torch.compiler.config"),
    *("torch.fx.experimental._config", "torch._inductor.config_comms"),
)
# Settings about storage, logging and recompiling, which do not change the output.
_UNHASHED_SETTINGS = re.compile(
    r"cache|recompile|job_id|pgo|verbose|repro_|suppress_errors|(^|_)(log|logging|dir|path)(_|$)"
)

# Each is read by torch._C._get_NAME().
_BACKEND_SETTINGS = (
    *("flash_sdp_enabled", "mem_efficient_sdp_enabled", "math_sdp_enabled", "cudnn_sdp_enabled"),
    *("overrideable_sdp_enabled", "fa3_sdp_enabled", "fa4_sdp_enabled", "sdp_priority_order"),
    *("math_sdp_allow_fp16_bf16_reduction", "cpu_allow_fp16_reduced_precision_reduction"),
    *("cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic", "cublas_allow_fp16_accumulation"),
    *("mkldnn_enabled", "mkldnn_deterministic", "nnpack_enabled", "qengine", "default_device"),
    *("autograd_fallback_mode", "linalg_preferred_backend", "sm_carveout_experimental"),
)
_PRECISIONS = (("cuda", "matmul"), ("cuda", "conv"), ("mkldnn", "matmul"), ("mkldnn", "conv"))

_VERSION_TIMEOUT = 60


def fields() -> dict[str, str]:
    """For code that runs only on GPUs. Any other key needs host_fields() on top."""
    variables = sorted(
        f"{name}={value!r}"
        for name, value in os.environ.items()
        if _VARIABLES.match(name) and not _UNHASHED_VARIABLES.search(name)
    )
    return {
        "compiler": f"{describe_compiler()}, build {_build()}",
        "target": f"any {os.uname().machine} processor",
        "gpu": gpus.describe_current(),
        "environment": " ".join(variables) or "defaults",
        "triton": triton_setup.describe(),
    }


def host_fields() -> dict[str, str]:
    return {
        "target": machine.processor(),
        "threads": f"{sys.modules['torch'].get_num_threads()} of {os.cpu_count()} processors",
        "cxx": _describe_cxx(),
    }


def describe_compiler() -> str:
    """Torch's version. Torch's own key adds a digest of all its Python source."""
    torch = sys.modules["torch"]
    return f"inductor {torch.__version__}, commit {torch.version.git_version}"


def describe_backends() -> str:
    """The settings that choose which operators attention, convolutions and the like become."""
    torch = sys.modules["torch"]
    found = [(name, getattr(torch._C, f"_get_{name}", None)) for name in _BACKEND_SETTINGS]
    texts = [f"{name}={read()}" for name, read in found if read]
    texts += [f"{a}.{b}={torch._C._get_fp32_precision_getter(a, b)}" for a, b in _PRECISIONS]
    einsum = torch.backends.opt_einsum
    texts.append(f"opt_einsum={einsum.is_available() and einsum.enabled and einsum.strategy}")
    return " ".join([*texts, f"default_dtype={torch.get_default_dtype()}"])


def describe_modes() -> str:
    """The context managers that tracing obeys."""
    torch = sys.modules["torch"]
    modes = {
        "inference": torch.is_inference_mode_enabled(),
        "forward_ad": torch.autograd.forward_ad._current_level,
        "view_replay": torch._C._is_view_replay_enabled(),
        "anomaly": torch.is_anomaly_enabled(),
        "autocast_cache": torch.is_autocast_cache_enabled(),
        "device": torch.get_default_device().type,
    }
    for device in ("cpu", "cuda", "xpu"):
        modes[device] = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    return " ".join(f"{name}={value}" for name, value in modes.items())


def describe_settings() -> str:
    return " ".join(
        f"{name}={value}"
        for config in filter(None, map(sys.modules.get, _CONFIGS))
        for name, value in config._get_dict(ignored_keys=_unhashed_settings(config)).items()
        if type(value) in PLAIN
    )


def changed_settings() -> Iterator[tuple[str, object, object]]:
    """The name, value and default of each hashed setting that the program has changed."""
    inductor = sys.modules["torch._inductor.config"]
    unhashed = ("_", *getattr(inductor, "_cache_config_ignore_prefix", ()))
    for config in filter(None, [inductor, *map(sys.modules.get, _CONFIGS)]):
        entries = vars(config)["_config"]
        if config is inductor:
            # _get_dict() would copy a custom pass, which the field `registrations` shows.
            ignored = [name for name in entries if name.startswith(unhashed) or "_custom_" in name]
        else:
            ignored = _unhashed_settings(config)
        for name, value in config._get_dict(ignored_keys=ignored, skip_default=True).items():
            entry = entries[name]
            # The field `environment` shows what a variable has set.
            from_variables = (entry.env_value_force, entry.env_value_default)
            is_list = type(value) in (list, dict) and " at 0x" not in repr(value)
            if is_list or (type(value) in PLAIN and value not in from_variables):
                yield f"{config.__name__}.{name}", value, entry.default


@functools.cache
def _unhashed_settings(config: object) -> list[str]:
    """Also those that hold collections, which _get_dict() would copy."""
    entries = vars(config)["_config"].items()
    return [n for n, e in entries if _UNHASHED_SETTINGS.search(n) or type(e.default) not in PLAIN]


@functools.cache
def _build() -> str:
    # Not torch.__config__.show(), which starts CUDA.
    torch = sys.modules["torch"]
    return digest(f"{torch._C._cxx_flags()} {torch.version.cuda} {torch.version.hip}")


def _describe_cxx() -> str:
    """The C++ compiler, which decides Inductor's vector instructions. A GPU job may have none."""
    with contextlib.suppress(Exception):
        return _version_of(sys.modules["torch._inductor.cpp_builder"].get_cpp_compiler())
    return "none"


@functools.cache
def _version_of(compiler: str) -> str:
    command = [compiler, "--version"]
    printed = subprocess.check_output(command, timeout=_VERSION_TIMEOUT, stderr=subprocess.DEVNULL)
    return printed.decode(errors="replace").splitlines()[0]
