"""Describes what the program has added to torch's compiler, or changed in it, for the key.

A job then shares entries only with jobs that have made the same changes.
"""

import functools
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from ..values import PLAIN, Undescribable, closure_of, digest
from .foreign_code import Found, Search
from .values import CompilerValues, is_fallback

# What tracing calls besides the compiler. Only the functions in these count.
_TRACED_API = ("torch", "torch.functional", "torch.nn.functional", "torch.utils.checkpoint")


def describe_for_graph(custom_operators: Iterable[Any]) -> str:
    """Leaves out what is registered for other custom operators. Raises Undescribable."""
    return _describe(list(Search(custom_operators).in_compiler()))


def describe_for_tracing(arguments: Iterable[Any]) -> str:
    """What only AOTAutograd runs. `arguments` are compile_fx's callbacks. Raises Undescribable."""
    torch, search = sys.modules["torch"], Search()
    found = [each for argument in arguments for each in search.in_value("compile_fx", argument)]
    for owner in (*filter(None, map(sys.modules.get, _TRACED_API)), torch.Tensor):
        functions = {n: f for n, f in vars(owner).items() if isinstance(f, FunctionType)}
        found += search.in_table(owner.__name__, functions)
    for packet in list(vars(torch.ops.aten).values()):
        for operator in list(getattr(packet, "__dict__", {}).values()):
            if isinstance(operator, torch._ops.OpOverload) and operator.py_kernels:
                found += search.in_table(str(operator), operator.py_kernels)
    _check_no_kernel_is_replaced()
    return _describe(found)


def describe_operator_table(table: dict[Any, Any]) -> str:
    """A program can also remove torch's entries from a table, or put others of torch's there."""
    lines = (
        f"{operator} {_describe_entry(function)}"
        for operator, function in list(table.items())
        # Inductor adds fallbacks as it meets the operators, and their absence says as much.
        if getattr(operator, "namespace", "") in ("aten", "prims") and not is_fallback(function)
    )
    return digest("\n".join(sorted(lines)))


@functools.cache
def _describe_entry(function: Any, depth: int = 4) -> str:
    """Its name, and the texts and functions in its closure, such as the "sin" of a lowering."""
    if not isinstance(function, FunctionType) or not depth:
        return type(function).__name__
    cells = [
        _describe_entry(cell, depth - 1) if isinstance(cell, FunctionType) else str(cell)
        for cell in closure_of(function).values()
        if isinstance(cell, (*PLAIN, FunctionType))
    ]
    return f"{function.__qualname__}:{function.__code__.co_firstlineno}({', '.join(cells)})"


def _describe(found: list[Found]) -> str:
    values, texts = CompilerValues(), []
    for place, entry in found:
        try:
            texts.append(f"{place}={values.describe_held_by_library(entry)}")
        except Undescribable as cause:
            raise Undescribable(
                cause.kind, f"the program has changed {place}, and {cause}"
            ) from None
    return " ".join([*texts, *values.globals]) or "none"


def _check_no_kernel_is_replaced() -> None:
    """A kernel of torch.library is held in C++, so only the place of its registration is known."""
    torch = sys.modules["torch"]
    for registration in list(torch.library._impls):
        if registration.startswith("aten/") and not registration.endswith("/Meta"):
            name = registration.split("/")[1]
            for line in torch._C._dispatch_dump(f"aten::{name}").splitlines():
                path = line.partition("registered at ")[2].partition(":")[0]
                is_torchs = path.startswith(f"{torch.__path__[0]}/_")
                if ":: (none)" in line and not path.endswith((".cpp", ".h")) and not is_torchs:
                    raise Undescribable("reads_unknown", f"the program has replaced aten.{name}")
