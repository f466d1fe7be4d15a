"""Describes what the program has added to torch's compiler, or changed in it, for the key.

A job then shares entries only with jobs that have made the same changes.
"""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from ..values import Undescribable, digest
from .foreign_code import Found, Search
from .modules import TRACED_API, operators_with_python_kernels
from .values import (
    CompilerValues,
    describe_torchs_function,
    is_fallback,
    python_registrations_by_program,
)


@dataclasses.dataclass
class _History:
    """The program's code that earlier compiles have run. What it did to torch may outlast it."""

    digests: set[str] = dataclasses.field(default_factory=set)
    undescribable: Undescribable | None = None


_history = _History()


def describe_for_graph(custom_operators: Iterable[Any]) -> str:
    """Leaves out what is registered for other custom operators. Raises Undescribable."""
    search = Search(custom_operators)
    try:
        text = _describe(list(search.in_compiler()))
    except Undescribable as cause:
        _history.undescribable = Undescribable(cause.kind, f"for an earlier graph, {cause}")
        raise
    if earlier := _history.undescribable:
        raise Undescribable(earlier.kind, str(earlier))
    if text:
        _history.digests.add(digest(text))
    gone = [f"earlier={each}" for each in sorted(_history.digests - {digest(text)})]
    return " ".join(filter(None, [text, _describe(search.for_custom_operators), *gone])) or "none"


def note_unkeyed_compile() -> None:
    """A compile that gets no key must enter the history all the same."""
    with contextlib.suppress(Exception):
        describe_for_graph(())


def describe_for_tracing(arguments: Iterable[Any]) -> str:
    """What only AOTAutograd runs. `arguments` are compile_fx's callbacks. Raises Undescribable."""
    torch, search = sys.modules["torch"], Search()
    found = [each for argument in arguments for each in search.in_value("compile_fx", argument)]
    for owner in (*filter(None, map(sys.modules.get, TRACED_API)), torch.Tensor):
        functions = {
            n: f for n, f in vars(owner).items() if callable(f) and not isinstance(f, type)
        }
        found += search.in_table(owner.__name__, functions)
        found += [(n, f) for n, f in functions.items() if isinstance(f, functools.partial)]
    for operator in operators_with_python_kernels():
        found += search.in_table(str(operator), operator.py_kernels)
    _check_no_kernel_is_replaced()
    return _describe(found) or "none"


def describe_operator_table(table: dict[Any, Any]) -> str:
    """A program can also remove torch's entries from a table, or put others of torch's there."""
    lines = (
        f"{operator} {_describe_entry(function)}"
        for operator, function in list(table.items())
        # Inductor adds fallbacks as it meets the operators, and their absence says as much.
        if getattr(operator, "namespace", "") in ("aten", "prims") and not is_fallback(function)
    )
    return digest("\n".join(sorted(lines)))


def _describe_entry(entry: Any) -> str:
    if isinstance(entry, FunctionType):
        return describe_torchs_function(entry)
    return CompilerValues().describe_held_by_library(entry)


def _describe(found: list[Found]) -> str:
    values, texts = CompilerValues(), []
    for place, entry in found:
        try:
            texts.append(f"{place}={values.describe_held_by_library(entry)}")
        except Undescribable as cause:
            raise Undescribable(
                cause.kind, f"the program has changed {place}, and {cause}"
            ) from None
    return " ".join([*texts, *values.globals])


def _check_no_kernel_is_replaced() -> None:
    for registration in list(sys.modules["torch"].library._impls):
        if registration.startswith("aten/") and not registration.endswith("/Meta"):
            name = registration.split("/")[1]
            if python_registrations_by_program(f"aten::{name}"):
                raise Undescribable("reads_unknown", f"the program has replaced aten.{name}")
