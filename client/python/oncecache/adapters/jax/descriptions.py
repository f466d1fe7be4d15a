"""Descriptions of a key's fields, from which `oncecache explain` tells what has changed.

Each is a comma-separated list, whose items `explain` compares one by one. None is hashed.
"""

import collections
import re

from .. import machine
from . import builds, flags, gpus, target
from .program import Program

TENSOR = re.compile(r"tensor<((?:[\d?]+x)*)(\w+(?:<\w+>)?)")
# Of a GPU's properties, those in which two of one model may differ.
_GPU_PROPERTY = re.compile(
    r'^  (core_count|clock_rate_ghz|device_memory_size|ecc_enabled|\w*driver_version): "?([\w.]+)',
    re.M,
)
# A description is cut at 2,000 bytes, so only both ends of the list are kept. The batch, whose
# shape changes most often, is among the first or the last arguments.
_SHAPES_AT_EACH_END = {"argument": 18, "result": 3}


def describe_fields(program: Program, in_effect: list[flags.Flag]) -> dict[str, str]:
    descriptions = {
        "unit": _signature(program),
        "target": machine.features_listed(target.describe_target(program)),
        "flags": ", ".join(f"{name}={value}" for name, value in flags.hashed(in_effect)),
    }
    if program.on_gpu:
        # A field's own text is cut at 200 bytes, and a GPU's compiler has many parts.
        descriptions["compiler"] = builds.describe_compiler(on_cpu=False)
        descriptions["jax.accelerator_config"] = _gpu_listed(program)
    return descriptions


def shape_of(sizes: str, element: str) -> str:
    """From the groups of TENSOR, such as `f32[8,16]`."""
    return f"{element}[{sizes[:-1].replace('x', ',')}]"


def _gpu_listed(program: Program) -> str:
    properties = _GPU_PROPERTY.findall(gpus.describe_properties(program.devices_in_order))
    memory = gpus.describe_memory(program.backend, program.devices_in_order)
    return ", ".join([memory, *map("=".join, properties)])


def _signature(program: Program) -> str:
    for function in program.computation.body.operations:
        attributes = function.attributes
        if "function_type" in attributes and attributes["sym_name"].value == "main":
            arguments, _, results = str(attributes["function_type"]).partition(" -> ")
            return ", ".join([*_shapes("argument", arguments), *_shapes("result", results)])
    return ""


def _shapes(role: str, types: str) -> list[str]:
    """Lists each distinct shape once: a model has hundreds of arguments, and few shapes."""
    shapes = [
        f"{role} {shape_of(sizes, element)}" + (f" ({count} times)" * (count > 1))
        for (sizes, element), count in collections.Counter(TENSOR.findall(types)).items()
    ]
    kept = _SHAPES_AT_EACH_END[role]
    return shapes[:kept] + shapes[kept:][-kept:]
