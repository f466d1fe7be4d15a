"""Describes a kernel's functions and the values that they read: see adapters/values.py.

Triton runs plain Python while it compiles, such as a constexpr function, a builtin that the program
defines or a method of a constant.
"""

import ast
import functools
import sys
from types import FunctionType
from typing import Any

from ..bytecode import Names
from ..values import Values, is_within

_GENERATED_BY_INDUCTOR = "torch._inductor."

# The rest of Triton can ask the driver, the knobs or the disk.
_PURE = (
    *("triton.language", "triton.experimental.gluon", "triton.tools.mxfp", "triton.runtime.jit"),
    *("triton.backends.compiler.GPUTarget", "triton._utils", "triton.cdiv"),
    *("triton.next_power_of_2", "triton._C.libtriton.ir", "triton._C.libtriton.gluon_ir"),
)
_ASKS_THE_DEVICE = "triton.language.target_info"


class KernelValues(Values):
    def __init__(self) -> None:
        super().__init__()
        # The globals that are Triton's own definitions. `globals` has the others.
        self.builtins: list[str] = []
        self.files: dict[str, None] = {}

    def _is_pure(self, name: str) -> bool:
        if is_within(name, (_ASKS_THE_DEVICE,)):
            return False
        return is_within(name, _PURE) or super()._is_pure(name)

    def _record(self, text: str, value: Any) -> None:
        is_own = isinstance(value, type | FunctionType) and is_within(value.__module__, ("triton",))
        (self.builtins if is_own else self.globals).append(text)

    def _describe_new(self, value: Any) -> str:
        core = sys.modules["triton.language.core"]
        if isinstance(value, sys.modules["triton.runtime.jit"].JITCallable):
            with self._holder(is_program=True):
                return self._numbered(self._describe_jit_function(value))
        if isinstance(value, core.constexpr):
            return self.describe(value.value)
        if isinstance(value, core.dtype):
            return str(value)
        if isinstance(value, core.tuple):
            return self.describe(list(value))
        return super()._describe_new(value)

    def _describe_jit_function(self, function: Any) -> str:
        is_python = isinstance(function, sys.modules["triton.runtime.jit"].ConstexprFunction)
        if is_python and not function.__module__.startswith("triton."):
            return self.describe(function.fn)
        text = f"{function.__name__} {function.cache_key[:32]}"
        if function.__module__ == _ASKS_THE_DEVICE:
            # The current device need not be the one that is compiled for.
            return f"{text} on {sys.modules[function.__module__].current_target()}"
        if function.__module__.startswith("triton."):
            return text
        if not function.__module__.startswith(_GENERATED_BY_INDUCTOR):
            self.files[function.fn.__code__.co_filename] = None
        local_names = function.fn.__code__.co_varnames
        reads = [names for names in _dotted_names(function.src) if names[0] not in local_names]
        self._record_globals(reads, function.get_capture_scope())
        inlining = ", noinline" if getattr(function, "noinline", None) else ""
        return f"{text}{inlining}{self._describe_defaults(function.fn)}"


@functools.lru_cache(maxsize=1024)
def _dotted_names(source: str) -> list[Names]:
    """Each `a.b.c` that a function reads, without the `a.b` and `a` inside it."""
    nodes = list(ast.walk(ast.parse(source)))
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    return sorted({names for node in nodes if node not in inner and (names := _names(node))})


def _names(node: ast.AST) -> Names:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (names := _names(node.value)):
        return (*names, node.attr)
    return ()
