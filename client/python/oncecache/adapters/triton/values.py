"""Describes the values that a kernel reads, and their code, as text that has no addresses.

Triton runs plain Python while it compiles, such as a builtin that the program defines or a method
of a constant. That code shapes the kernel as much as a @triton.jit function does.

The description is recursive. A function is described by its code, its defaults and the globals that
it reads; a class or an object by its members; and anything from a known library by its name. A
kernel that reads the environment, or a whole module that may be huge, raises Uncacheable.
"""

import ast
import collections
import dis
import enum
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..core import Uncacheable

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_MISSING = object()
_GENERATED_BY_INDUCTOR = "torch._inductor."

# Definitions of these packages and of the standard library are described only by name. Following
# them would traverse all of their state.
_LIBRARIES = ("triton", "torch", "numpy")

_READS_OF_A_NAME = ("LOAD_GLOBAL", "LOAD_DEREF")
_READS_OF_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")

Names = tuple[str, ...]


class Values:
    def __init__(self) -> None:
        # The globals that the described functions read: Triton's own definitions, and the others.
        self.builtins: list[str] = []
        self.globals: list[str] = []
        self.files: dict[str, None] = {}
        self._seen: dict[int, tuple[object, str]] = {}
        self._functions: collections.Counter[str] = collections.Counter()

    def describe(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self._seen:
            # Holding the value keeps its id from being used again.
            self._seen[id(value)] = (value, "itself")
            self._seen[id(value)] = (value, self._describe_new(value))
        return self._seen[id(value)][1]

    def _describe_new(self, value: Any) -> str:
        core = sys.modules["triton.language.core"]
        if value is os.environ or value is os.getenv:
            # The environment differs for each job, and may hold secrets that a key would show.
            raise Uncacheable("triton.reads_environment")
        if isinstance(value, sys.modules["triton.runtime.jit"].JITCallable):
            return self._numbered(self._describe_jit_function(value))
        if isinstance(value, core.constexpr):
            return self.describe(value.value)
        if isinstance(value, core.dtype):
            return str(value)
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, FunctionType):
            return self._numbered(self._describe_function(value))
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, BuiltinMethodType):
            return f"{value.__qualname__} of {self.describe(value.__self__)}"
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if _is_library_module(type(value).__module__):
            return self._describe_contents(value)
        kind = self.describe(type(value))
        return f"{self._describe_contents(value)} of {kind} {self.describe(_state(value))}"

    def _describe_contents(self, value: Any) -> str:
        if isinstance(value, Mapping):
            return self.describe(list(value.items()))
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(map(self.describe, value)))}}}"
        if isinstance(value, tuple | list | sys.modules["triton.language.core"].tuple):
            return f"({', '.join(map(self.describe, value))})"
        if hasattr(type(value), "tolist"):
            # An array prints only its ends, and only some digits.
            return f"{getattr(value, 'dtype', '')} {self.describe(value.tolist())}"
        if isinstance(value, SimpleNamespace) or repr(value) == object.__repr__(value):
            return f"{type(value).__qualname__}{self.describe(_state(value))}"
        return repr(value)

    def _describe_module(self, module: ModuleType) -> str:
        """Describes all members of a module that is used as a value, as with getattr()."""
        if _is_library_module(module.__name__):
            return module.__name__
        members = {n: v for n, v in vars(module).items() if n[:2] != "__" or n == "__getattr__"}
        if any(map(_may_be_huge, members.values())):
            raise Uncacheable("triton.reads_module")
        return f"{module.__name__}{self.describe(members)}"

    def _describe_class(self, kind: type) -> str:
        if _is_library_module(kind.__module__):
            return f"{kind.__module__}.{kind.__qualname__}"
        members = {
            name: _function_behind(member)
            for name, member in vars(kind).items()
            if name[:2] != "__" or callable(member) or name == "__aggregate_defaults__"
        }
        return f"{kind.__qualname__} {_digest(self.describe((kind.__bases__, members)))}"

    def _describe_function(self, function: FunctionType) -> str:
        # Use the module that the code is in. A decorator copies __module__ from the wrapped
        # function.
        module = function.__globals__.get("__name__", "")
        if _is_library_module(module) and _is_library_module(function.__module__):
            return f"{function.__module__}.{function.__qualname__}"
        if _is_library_module(module):
            wrapper = f"{module}.{function.__code__.co_name}"
            return f"{wrapper} around {self.describe(getattr(function, '__wrapped__', None))}"
        # The bytecode, and not the source: the file may have been edited since it was imported.
        codes = list(_nested_code(function.__code__))
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        scope = function.__globals__ | {variable: cell.cell_contents for variable, cell in cells}
        self._record_globals(sorted({names for code in codes for names in _reads(code)}), scope)
        constants = [[c for c in code.co_consts if not isinstance(c, CodeType)] for code in codes]
        text = self.describe([constants, *((c.co_code, c.co_names, c.co_varnames) for c in codes)])
        return f"{function.__qualname__} {_digest(text)}{self._describe_defaults(function)}"

    def _describe_jit_function(self, function: Any) -> str:
        text = f"{function.__name__} {function.cache_key[:32]}"
        if function.__module__.startswith("triton."):
            return text
        if not function.__module__.startswith(_GENERATED_BY_INDUCTOR):
            self.files[function.fn.__code__.co_filename] = None
        local_names = function.fn.__code__.co_varnames
        reads = [names for names in _dotted_names(function.src) if names[0] not in local_names]
        self._record_globals(reads, function.get_capture_scope())
        inlining = ", noinline" if getattr(function, "noinline", None) else ""
        return f"{text}{inlining}{self._describe_defaults(function.fn)}"

    def _describe_defaults(self, function: Any) -> str:
        defaults = [each for each in (function.__defaults__, function.__kwdefaults__) if each]
        return "".join(f", defaults {self.describe(each)}" for each in defaults)

    def _numbered(self, text: str) -> str:
        """Numbers repeats: two closures of one function have equal text, but read other values."""
        self._functions[text] += 1
        return text if self._functions[text] == 1 else f"{text} #{self._functions[text]}"

    def _record_globals(self, reads: Iterable[Names], scope: Mapping[str, Any]) -> None:
        for names in reads:
            if names[0] in scope:
                value = _follow(scope[names[0]], names[1:])
                noted = self.builtins if _is_triton_definition(value) else self.globals
                noted.append(f"{'.'.join(names)}={self.describe(value)}")


def _follow(value: Any, attributes: Names) -> Any:
    for name in attributes:
        member = getattr(value, name, _MISSING)
        # Stop at the object of a method, because the method's result depends on that object.
        is_method = isinstance(member, MethodType | BuiltinMethodType)
        if member is _MISSING or (is_method and not isinstance(value, ModuleType)):
            break
        value = member
    return value


def _is_library_module(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    # A program's module may have the name of one of Python's.
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(os.path.dirname(os.__file__))


def _may_be_huge(value: Any) -> bool:
    """True for another package, a model or a tensor, which a module may hold for other uses."""
    if isinstance(value, ModuleType):
        return not _is_library_module(value.__name__)
    is_known = _is_library_module(type(value).__module__) or isinstance(value, enum.Enum)
    return not is_known or hasattr(type(value), "tolist")


def _is_triton_definition(value: Any) -> bool:
    return isinstance(value, type | FunctionType) and str(value.__module__).startswith("triton.")


def _state(value: Any) -> dict[str, Any]:
    slots = [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if inspect.ismemberdescriptor(member)
    ]
    return {name: getattr(value, name, None) for name in slots} | {**getattr(value, "__dict__", {})}


def _function_behind(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _reads(code: CodeType) -> Iterator[Names]:
    """Like _dotted_names(), for bytecode."""
    names: Names = ()
    for instruction in dis.get_instructions(code):
        if names and instruction.opname in _READS_OF_AN_ATTRIBUTE:
            names += (instruction.argval,)
        elif instruction.opname != "EXTENDED_ARG":
            if names:
                yield names
            names = (instruction.argval,) if instruction.opname in _READS_OF_A_NAME else ()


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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
