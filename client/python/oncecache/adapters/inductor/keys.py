"""Keys for graphs and for AOTAutograd's results: torch's own key, and what that leaves out.

Torch's key is meant for one machine's folder. It covers neither the processor nor the C++ compiler,
though torch generates code for them, nor the ptxas that built the stored kernels.
"""

import contextlib
import functools
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from ...key import Key
from .. import machine
from ..triton import settings as triton_settings
from ..triton import toolchain

# One of the lines in which torch lists what it has hashed.
_LINE = re.compile(r"\[(?P<digest>\w*)\] (?P<item>\w+)(?:\[(?P<part>.*?)\])?: (?P<text>.*)", re.S)
_OPERATOR = re.compile(r"torch\.ops\.\w+\.(\w+)")
_FIELD_OF_ITEM = {
    "gm": "graph",
    "example_inputs": "inputs",
    "inductor_config": "config",
    "custom_operator": "custom_operators",
}

_VARIABLES = re.compile(r"TORCHINDUCTOR_|ATEN_CPU_CAPABILITY$")
# Variables about storage, worker processes and logging, which do not change the output.
_UNHASHED_VARIABLES = re.compile(r"CACHE|COMPILE_THREADS|WORKER|REDIS|_LOG")

_OWN_NAMESPACES = {"aten", "prims", "prim", "inductor", "higher_order", "mkldnn", "mkl", "onednn"}
_OWN_NAMESPACES |= {"c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd"}

_BACKEND_SETTINGS = (
    *("flash_sdp_enabled", "mem_efficient_sdp_enabled", "math_sdp_enabled", "cudnn_sdp_enabled"),
    *("overrideable_sdp_enabled", "sdp_priority_order", "math_sdp_allow_fp16_bf16_reduction"),
    *("cudnn_enabled", "mkldnn_enabled"),
)

_VERSION_TIMEOUT = 60


def for_graph(own_key: str, lines: list[str], inputs: Sequence[Any], is_backward: bool) -> Key:
    # Except for the custom operators, torch's key covers these too. They are separate fields so
    # that `oncecache explain` can say which one changed.
    parts: dict[str, list[re.Match[str]]] = {field: [] for field in _FIELD_OF_ITEM.values()}
    for line in filter(None, map(_LINE.match, lines)):
        if line["item"] in _FIELD_OF_ITEM:
            parts[_FIELD_OF_ITEM[line["item"]]].append(line)
    fields = {field: " ".join(line["digest"] for line in parts[field]) for field in parts}
    operators = [name for line in parts["graph"] for name in _OPERATOR.findall(line["text"])]
    descriptions = {
        "unit": own_key[:12],
        "graph": " ".join(dict.fromkeys(operators)),
        "inputs": " ".join(dict.fromkeys(map(_describe_input, inputs))),
        "config": _describe_config(),
        "custom_operators": " ".join(line["text"] for line in parts["custom_operators"]),
    }
    name = f"{_function_name()} backward" if is_backward else _function_name()
    return Key(
        {"unit": own_key, **fields, **_environment_fields()}, name=name, descriptions=descriptions
    )


def for_autograd(own_key: str) -> Key:
    fields = {"unit": own_key, "backends": _describe_backends(), **_environment_fields()}
    return Key(fields, name=f".autograd {_function_name()}")


def custom_operator_lines(gm: Any) -> list[str]:
    """Describes each custom operator and its result. Torch hashes only the operator's name."""
    torch = sys.modules["torch"]
    graphs = [module.graph for module in gm.modules() if isinstance(module, torch.fx.GraphModule)]
    texts = [
        f"{_describe_operator(operator)} {_describe_result(node.meta.get('val'))}"
        for graph in graphs
        for node in graph.nodes
        # An operator that mutates or has effects appears as an argument of a wrapper operator.
        for operator in filter(_is_custom_operator, (node.target, *node.args))
    ]
    return [f"[{_digest(text)}] custom_operator: {text}" for text in texts]


def describe_compiler() -> str:
    """Torch's version. Torch's own key adds a digest of all its Python source."""
    torch = sys.modules["torch"]
    return f"inductor {torch.__version__}, commit {torch.version.git_version}"


def _environment_fields() -> dict[str, str]:
    torch = sys.modules["torch"]
    variables = sorted(
        f"{name}={value!r}"
        for name, value in os.environ.items()
        if _VARIABLES.match(name) and not _UNHASHED_VARIABLES.search(name)
    )
    return {
        "compiler": f"{describe_compiler()}, build {_build()}",
        "target": machine.processor(),
        "threads": f"{torch.get_num_threads()} of {os.cpu_count()} processors",
        "cxx": _describe_cxx(),
        "environment": " ".join(variables) or "defaults",
        "triton": _describe_triton(),
    }


@functools.cache
def _build() -> str:
    # Not torch.__config__.show(), which starts CUDA.
    torch = sys.modules["torch"]
    return _digest(f"{torch._C._cxx_flags()} {torch.version.cuda} {torch.version.hip}")


def _describe_backends() -> str:
    """The settings that choose which operators attention, convolutions and the like become."""
    native = sys.modules["torch"]._C
    found = [(name, getattr(native, f"_get_{name}", None)) for name in _BACKEND_SETTINGS]
    return " ".join(f"{name}={read()}" for name, read in found if read)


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


def _describe_triton() -> str:
    if "triton.knobs" not in sys.modules or not sys.modules["torch"].cuda.is_initialized():
        return "no GPU"
    # Inductor switches to torch's own ptxas at its first compile, which a run that only hits never
    # reaches. Switch now, so that both runs make the same key.
    tasks = sys.modules.get("torch._inductor.runtime.compile_tasks")
    getattr(tasks, "_set_triton_ptxas_path", lambda: None)()
    compiler = sys.modules["triton.compiler.compiler"]
    target = compiler.driver.active.get_current_target()
    settings = triton_settings.describe(compiler.get_cache_invalidating_env_vars())
    return f"{toolchain.describe_compiler(target)}, {settings}"


def _is_custom_operator(target: Any) -> bool:
    operators = sys.modules["torch._ops"]
    if isinstance(target, operators.OpOverloadPacket):
        return target._qualified_op_name.partition("::")[0] not in _OWN_NAMESPACES
    return isinstance(target, operators.OpOverload) and target.namespace not in _OWN_NAMESPACES


def _describe_operator(operator: Any) -> str:
    """The operator and its tags, which say what layout Inductor must give its inputs."""
    tags = sorted(tag.name for tag in getattr(operator, "tags", ()))
    return " ".join([str(operator), *tags])


def _describe_result(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({' '.join(map(_describe_result, value))})"
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return f"{_describe_input(value)} by {value.stride()} on {value.device.type}"
    return _describe_input(value)


def _describe_input(value: Any) -> str:
    if not isinstance(value, sys.modules["torch"].Tensor):
        return type(value).__name__
    return f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"


def _describe_config() -> str:
    """The settings that are not at their defaults."""
    with contextlib.suppress(Exception):
        config = sys.modules["torch._inductor.config"]
        lines = config.codegen_config().replace(f"{config.__name__}.", "").splitlines()
        return " ".join(line.replace(" = ", "=") for line in lines if " = " in line) or "defaults"
    return ""


def _function_name() -> str:
    context = sys.modules["torch._guards"].TracingContext.try_get()
    traced = getattr(context, "traced_code", None)
    return str(traced[0].co_name) if traced else "graph"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
