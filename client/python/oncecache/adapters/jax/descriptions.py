"""Words for the fields of a key, from which `oncecache explain` tells what has changed.

Each is a list of items between commas, which are compared one by one. None is hashed.
"""

import collections
import re

from . import flags
from .program import Program

_TENSOR = re.compile(r"tensor<((?:[\d?]+x)*)(\w+(?:<\w+>)?)")


def describe_fields(program: Program, in_effect: list[flags.Flag]) -> dict[str, str]:
    return {
        "unit": _signature(program),
        "flags": ", ".join(f"{name}={value}" for name, value in flags.hashed(in_effect)),
    }


def _signature(program: Program) -> str:
    for function in program.computation.body.operations:
        attributes = function.attributes
        if "function_type" in attributes and attributes["sym_name"].value == "main":
            arguments, _, results = str(attributes["function_type"]).partition(" -> ")
            return ", ".join([*_shapes("argument", arguments), *_shapes("result", results)])
    return ""


def _shapes(role: str, types: str) -> list[str]:
    """A model has hundreds of arguments, and few shapes."""
    return [
        f"{role} {element}[{sizes[:-1].replace('x', ',')}]" + (f" ({count} times)" * (count > 1))
        for (sizes, element), count in collections.Counter(_TENSOR.findall(types)).items()
    ]
