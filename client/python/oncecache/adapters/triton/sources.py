"""What is compiled: a @triton.jit function with all that it reads, or a file of IR.

Triton's own hash has the text of the function and of those that it calls. It misses a global that
is not a constexpr (a dtype), any attribute of a module or class, and a function inside a tuple. It
also takes 1 and "1" for the same constant.
"""

import ast
import enum
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..core import StepAside

_PLAIN = (type(None), bool, int, float, complex, str, bytes, enum.Enum)
_MISSING = object()
_PART_OF_BUILD = ("triton", "builtins")
_GENERATED_BY_INDUCTOR = "torch._inductor."


class _Specialization(NamedTuple):
    constants: dict[str, Any]
    signature: dict[str, Any]


class IrFile:
    is_gluon = False

    def __init__(self, path: str) -> None:
        self.name, self.text = Path(path).name, Path(path).read_text()

    def hash(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def fields(self, debug: bool) -> dict[str, str]:
        return {"unit": f"{Path(self.name).suffix} {self.hash()}"}


class Function:
    def __init__(self, source: Any) -> None:
        self._source = source
        self.name = str(source.name)
        self.is_gluon = bool(source.language.name == "GLUON")

    def hash(self) -> str:
        return str(self._source.hash())

    def fields(self, debug: bool) -> dict[str, str]:
        source, function, values = self._source, self._source.fn, _Values()
        constants = {
            ".".join([function.arg_names[path[0]], *map(str, path[1:])]): value
            for path, value in source.constants.items()
        }
        return {
            "unit": f"{values.describe(function)} as {self._symbol()}, {source.language.name}",
            "signature": " ".join(f"{name}:{kind}" for name, kind in source.signature.items()),
            "constants": " ".join(
                f"{n}={values.describe(constants[n])}" for n in sorted(constants)
            ),
            "attributes": str(source.attrs),
            "globals": " ".join(values.globals),
            # A failed assertion prints them. Inductor's differ by rank and folder, and say nothing.
            "locations": " ".join(values.files) if debug else "",
            "triton.source": self.hash(),
        }

    def _symbol(self) -> str:
        """The kernel's name in its binary, which `@triton.jit(repr=...)` chooses."""
        function = self._source.fn
        leaves = {path[0]: v for path, v in self._source.constants.items() if len(path) == 1}
        constants = {function.arg_names[index]: value for index, value in leaves.items()}
        name = function.repr(_Specialization(constants, self._source.signature))
        return str(name).rpartition(".")[2]


class _Values:
    """Describes values without their addresses, and notes what the functions among them read."""

    def __init__(self) -> None:
        self.globals: list[str] = []
        self.files: dict[str, None] = {}
        self._seen: dict[int, tuple[object, str]] = {}

    def describe(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._seen:
            # Holding the value keeps its id from being used again.
            self._seen[id(value)] = (value, "itself")
            self._seen[id(value)] = (value, self._describe_new(value))
        return self._seen[id(value)][1]

    def _describe_new(self, value: Any) -> str:
        core = sys.modules["triton.language.core"]
        if isinstance(value, sys.modules["triton.runtime.jit"].JITCallable):
            return self._describe_function(value)
        if isinstance(value, core.constexpr):
            return self.describe(value.value)
        if isinstance(value, core.dtype):
            return str(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType):
            return self._describe_definition(value)
        if value is os.environ:
            # It differs for each job, and is not for whoever else may read the key.
            raise StepAside("triton.reads_environment")
        if isinstance(value, Mapping):
            return self.describe(list(value.items()))
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(map(self.describe, value)))}}}"
        if isinstance(value, tuple | list | core.tuple):
            return f"({', '.join(map(self.describe, value))})"
        if repr(value) == object.__repr__(value):
            return f"{type(value).__qualname__}{self.describe(getattr(value, '__dict__', {}))}"
        return repr(value)

    def _describe_definition(self, value: Any) -> str:
        if not isinstance(value, type) or value.__module__.partition(".")[0] in _PART_OF_BUILD:
            return str(value.__qualname__)
        members = {name: getattr(value, name, None) for name in dir(value) if name[:2] != "__"}
        data = {name: each for name, each in members.items() if not inspect.isroutine(each)}
        return f"{value.__qualname__}{self.describe(data)}"

    def _describe_function(self, function: Any) -> str:
        text = f"{function.__name__} {function.cache_key[:32]}"
        if function.__module__.startswith("triton."):
            return text
        if not function.__module__.startswith(_GENERATED_BY_INDUCTOR):
            self.files[function.fn.__code__.co_filename] = None
        scope = function.get_capture_scope()
        local_names = function.fn.__code__.co_varnames
        for names in _dotted_names(function.src):
            if names[0] in scope and names[0] not in local_names:
                self._note_global(names, scope[names[0]])
        defaults = function.fn.__defaults__
        return f"{text}, defaults {self.describe(defaults)}" if defaults else text

    def _note_global(self, names: tuple[str, ...], value: Any) -> None:
        for name in names[1:]:
            member = getattr(value, name, _MISSING)
            # What a method gives depends on its object.
            if member is _MISSING or isinstance(member, MethodType | BuiltinMethodType):
                break
            value = member
        if not _is_tritons_definition(value):
            self.globals.append(f"{'.'.join(names)}={self.describe(value)}")


def _is_tritons_definition(value: Any) -> bool:
    return isinstance(value, type | FunctionType) and value.__module__.startswith("triton.")


@functools.lru_cache(maxsize=1024)
def _dotted_names(source: str) -> list[tuple[str, ...]]:
    """Each `a.b.c` that a function reads, without the `a.b` and `a` inside it."""
    nodes = list(ast.walk(ast.parse(source)))
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    return sorted({names for node in nodes if node not in inner and (names := _names(node))})


def _names(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (names := _names(node.value)):
        return (*names, node.attr)
    return ()
