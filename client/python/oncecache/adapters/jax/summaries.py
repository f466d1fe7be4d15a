"""The summary of a JAX program, which is read from its StableHLO text.

Printing the module and matching its distinct lines is many times faster than walking its operations
from Python. The text is printed without the contents of arrays.
"""

import collections
import re
import sys
from collections.abc import Iterator
from typing import Any

from ..summary import Summary, hidden, summarize
from .descriptions import TENSOR, shape_of
from .internals import numpy, setting
from .program import Program

_VALUE = re.compile(r"%[\w#]+(?::\d+)?")
_OPERATION = re.compile(r'\s*(?:%(?:, %)* = )?"?(?P<dialect>\w+)\.(?P<name>[\w.]+)"?(?P<rest>.*)')
_SCALAR = re.compile(r" dense<([^\[\"]+)> : tensor<(?:\d+x)*(\w+)")
# An array whose elements are all equal, such as the PRNG key of seed 0, is printed with that value.
_UNIFORM_ARRAY = re.compile(r"(?<=\.constant )dense<[^\[\"<>]+>(?= : tensor<(?:1x)*(?!1x)\d)")
_TARGET = re.compile(r'@"?([\w.$]+)')
# In this form, a quote that is never closed takes linear time and not exponential.
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_BRACKETS = re.compile(_STRING + r"|->|[\[\](){}<>]|, ")
_STRING_OR_TYPES = re.compile(_STRING + r"| : \(?(?:tensor|tuple|!)")
_ARGUMENT_ATTRIBUTE = re.compile(r'([\w.]+) = (#sdy\.sharding<.*?\]>|"[^"]*"|\w+)')
_DIALECT = re.compile(r"#\w+\.?\w*(?=<)")
_DONATION = ("tf.aliasing_output", "jax.buffer_donor")
_FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}

# The settings that change what JAX traces or how XLA compiles it, with their usual values.
_SETTINGS = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_threefry_gpu_kernel_lowering": False,
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
    "jax_softmax_custom_jvp": False,
    "jax_use_shardy_partitioner": True,
    "jax_disable_most_optimizations": False,
    "jax_optimization_level": "UNKNOWN",
    "jax_memory_fitting_level": "O2",
    "jax_exec_time_optimization_effort": 0.0,
    "jax_memory_fitting_effort": 0.0,
    "jax_compiler_enable_remat_pass": True,
    "jax_xla_profile_version": 0,
}


def of_program(program: Program) -> str:
    """Call it within JAX's compile of the program. Never raises."""
    return summarize(_fill, program)


def _fill(summary: Summary, program: Program) -> None:
    _add_source(summary)
    for name, usual in _SETTINGS.items():
        if (value := setting(name)) is not None:
            summary.add_setting(name, value, usual)
    text = program.module_for_key.operation.get_asm(large_elements_limit=1)
    text = _UNIFORM_ARRAY.sub("dense_resource<__elided__>", text)
    summary.add("wiring", hidden(text))
    for line, times in collections.Counter(_VALUE.sub("%", text).splitlines()).items():
        if line.lstrip().startswith("func.func public @main("):
            _add_signature(summary, line)
        elif (operation := _OPERATION.match(line)) and operation["dialect"] != "func":
            _add_operation(summary, operation["name"], operation["rest"], times)


def _add_source(summary: Summary) -> None:
    """JAX's own functions get none: all `jit_add`s of a job have one, and are unrelated."""
    frame: Any = sys._getframe()
    while frame and "all_args_info" not in frame.f_code.co_varnames:
        frame = frame.f_back
    arguments = frame and frame.f_locals.get("all_args_info")
    described = getattr(getattr(arguments, "debug_info", None), "func_src_info", None) or ""
    file, _, line = described.partition(" at ")[2].rpartition(":")
    if file and not file.startswith(f"{sys.modules['jax'].__path__[0]}/"):
        summary.add_source(file, line)


def _add_signature(summary: Summary, line: str) -> None:
    arguments, _, results = line.partition(") -> ")
    for kind, types in ("argument", arguments), ("result", results):
        for sizes, element in TENSOR.findall(types):
            summary.add(kind, shape_of(sizes, element), group=element)
    for name, value in _ARGUMENT_ATTRIBUTE.findall(line):
        if name in _DONATION:
            summary.add("attribute", "donate_argnums")
        elif name != "jax.result_info":
            summary.add("attribute", f"{name}={_DIALECT.sub('', value)}", group=name)


def _add_operation(summary: Summary, name: str, rest: str, times: int) -> None:
    tensors = TENSOR.findall(rest)
    if name == "constant":
        if scalar := _SCALAR.match(rest):
            summary.add_constant(_number(*scalar.groups()), times)
        elif tensors:
            summary.add("array", shape_of(*tensors[-1]), times)
        return
    if name == "return":
        return
    if name == "custom_call" and (target := _TARGET.search(rest)):
        name = target[1]
    summary.add("operator", name, times)
    if tensors:
        summary.add("tensor", shape_of(*tensors[-1]), times, group=tensors[-1][1])
    for attribute in _attributes(rest):
        summary.add("attribute", f"{name} {attribute}", times, group=name)


def _attributes(rest: str) -> Iterator[str]:
    """From ` %, %, dims = [0, 1] : (tensor<...`, it yields `dims=[0, 1]`."""
    types = (found for found in _STRING_OR_TYPES.finditer(rest) if found[0].startswith(" "))
    text = rest[: next((found.start() for found in types), None)]
    text = re.sub(r'^( @"?[\w.$]+"?)?\([^()]*\)', "", text).strip().removesuffix("({").strip()
    text = re.sub(r"^<?\{(.*)\}>?$", r"\1", text)
    depth = start = 0
    for mark in _BRACKETS.finditer(f"{text}, "):
        depth += (mark[0] in "[({<") - (mark[0] in "])}>")
        if mark[0] == ", " and depth == 0:
            if attribute := text[start : mark.start()].replace("%", "").strip():
                yield _DIALECT.sub("", attribute).replace(" = ", "=")
            start = mark.end()


def _number(literal: str, element: str) -> object:
    """The shortest number that gives this constant: 0.003, and not bfloat16's 0.00300598145."""
    if element not in _FLOATS:
        return int(literal) if literal.lstrip("-").isdigit() else _Literal(literal)
    dtype = numpy.dtype(_FLOATS[element])
    if literal.startswith("0x"):
        value = numpy.array(int(literal, 16), f"u{dtype.itemsize}").view(dtype)[()]
    else:
        value = dtype.type(float(literal))
    with numpy.errstate(all="ignore"):
        rounded = (float(f"{float(value):.{digits}g}") for digits in range(1, 18))
        return next((each for each in rounded if dtype.type(each) == value), float(value))


class _Literal(str):
    """Such as `true`, which is shown without quotes."""

    __repr__ = str.__str__
