"""The summary of a graph, for either stage: Dynamo's graph for AOTAutograd, or Inductor's.

It is made after a miss and before the compile, which changes the graph.
"""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from .. import patches
from ..summary import Summary, hidden, summarize
from ..values import PLAIN
from . import environment, graph_state, keys, names, scope

# The types of an operator's parameters that take a value to compute with, not a size or an axis.
_VALUE_TYPES = ("Tensor", "number", "float", "Optional[number]", "Optional[float]")
# Dynamo's graph calls functions that have no such types. These take an integer to compute with.
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "div",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
)
_OPTION_MAX = 60
# Dynamo's and AOTAutograd's settings take their defaults from these, when torch is imported.
_VARIABLES = ("TORCHDYNAMO_", "TORCH_DYNAMO_", "AOT_")
_SWITCH = re.compile(r"\d{0,3}|true|false", re.IGNORECASE)


def attach(compile_fx: ModuleType) -> None:
    # If torch has no such function, graphs are still cached, without summaries.
    with contextlib.suppress(AttributeError, LookupError):
        patches.wrap(compile_fx, fx_codegen_and_compile=_compile)


def _compile(
    original: Callable[..., Any], gm: Any, example_inputs: Any, *more: Any, **keywords: Any
) -> Any:
    """Inductor calls this only if it has found no graph to load."""
    current = scope.graph.get()
    if current and current.key and current.keys:
        current.summary = summarize(_fill, gm, example_inputs, current.keys.debug_lines)
    return original(gm, example_inputs, *more, **keywords)


def of_autograd_result(gm: Any, inputs: Sequence[Any]) -> str:
    """Never raises."""
    return summarize(_fill, gm, inputs, ())


def _fill(summary: Summary, gm: Any, inputs: Sequence[Any], debug_lines: Sequence[str]) -> None:
    nodes = list(graph_state.nodes_of(gm))
    _add_source(summary, nodes)
    _add_settings(summary)
    _add_options(summary, debug_lines)
    for value in inputs:
        summary.add("argument", _describe_argument(value))
    for node in nodes:
        _add_node(summary, node)
    # Without the nodes' names, which come from the program's variables.
    numbers = {node: number for number, node in enumerate(nodes)}
    wiring = [(_operator(n), [numbers.get(each) for each in n.all_input_nodes]) for n in nodes]
    scalars = [_plain((node.args, node.kwargs)) for node in nodes]
    summary.add("wiring", hidden(f"{wiring} {scalars}"))


def _add_source(summary: Summary, nodes: list[Any]) -> None:
    if code := names.compiled_function():
        line = str(code.co_firstlineno)
        if code.co_filename.startswith(f"{sys.modules['torch'].__path__[0]}/"):
            # Unrelated models share a function such as Sequential.forward.
            line += hidden(str([_operator(node) for node in nodes if node.op != "placeholder"]))
        summary.add_source(code.co_filename, line)


def _add_settings(summary: Summary) -> None:
    """Under the names that the user knows, where torch has set them on the user's behalf."""
    changed = {name: (value, usual) for name, value, usual in environment.changed_settings()}
    if os.environ.get("TORCH_COMPILE_DEBUG", "0") != "0":
        changed.pop("torch._functorch.config.debug_partitioner", None)
    for name, dynamic in ("assume_static_by_default", True), ("automatic_dynamic_shapes", False):
        if changed.get(f"torch._dynamo.config.{name}") == (False, True):
            del changed[f"torch._dynamo.config.{name}"]
            summary.add_setting("torch.compile(dynamic)", dynamic, None)
            break
    for name, (value, usual) in changed.items():
        summary.add_setting(name, value, usual)


def _add_options(summary: Summary, debug_lines: Sequence[str]) -> None:
    """What else torch hashes. It is shown only if nothing else explains a miss."""
    torch = sys.modules["torch"]
    options: dict[str, object] = {}
    for name, text in os.environ.items():
        # Not all with these prefixes are torch's, and one may hold a secret.
        if name.startswith(_VARIABLES) and _SWITCH.fullmatch(text):
            options[name] = text
        elif name.startswith(_VARIABLES):
            summary.add("option", f"{name} {hidden(text)}")
    for name, (text, digest) in keys.other_items_in(debug_lines).items():
        if len(text) <= _OPTION_MAX and text.isprintable() and " at 0x" not in text:
            options[name] = text
        else:
            summary.add("option", f"{name} {hidden(digest)}")
    if not debug_lines:
        options["grad_enabled"] = torch.is_grad_enabled()
        options["deterministic_algorithms"] = torch.are_deterministic_algorithms_enabled()
        options["cache_key_tag"] = torch.compiler.config.cache_key_tag
    for name, value in options.items():
        summary.add("option", f"{name}={'empty' if value == '' else value}")


def _add_node(summary: Summary, node: Any) -> None:
    torch = sys.modules["torch"]
    result = node.meta.get("val", node.meta.get("example_value"))
    if node.op == "get_attr" and isinstance(result, torch.Tensor):
        summary.add("array", keys.describe_input(result))
    if not node.op.startswith("call_"):
        return
    name = _operator(node)
    if name != "getitem":
        summary.add("operator", name)
    if isinstance(result, torch.Tensor):
        summary.add("tensor", keys.describe_input(result), group=_plain(result.dtype))
    parameters = getattr(getattr(node.target, "_schema", None), "arguments", [])
    types = {each.name: str(each.type) for each in parameters}
    positional = [*types, *[""] * len(node.args)]
    for parameter, value in [*zip(positional, node.args, strict=False), *node.kwargs.items()]:
        if parameter in types:
            is_value = types[parameter] in _VALUE_TYPES
        else:
            is_value = type(value) is not int or name.strip("_").removeprefix("i") in _ARITHMETIC
        if type(value) in (int, float, complex) and is_value:
            summary.add_constant(value)
        elif not isinstance(value, torch.fx.Node) and (text := _plain(value)).strip("[_, ]"):
            label = f"{name} {parameter}=" if parameter else f"{name} "
            summary.add("attribute", label + text, group=name)


def _operator(node: Any) -> str:
    """Such as `addmm` for aten.addmm.default. An operator that is not torch's has its namespace."""
    if not node.op.startswith("call_"):
        return str(node.op)
    if packet := getattr(node.target, "_qualified_op_name", None):
        return str(packet).removeprefix("aten::").removeprefix("prims::")
    if schema := getattr(node.target, "_schema", None):
        return str(schema.name).removeprefix("aten::").removeprefix("prims::")
    if isinstance(node.target, str):
        return node.target
    return str(getattr(node.target, "__name__", type(node.target).__name__))


def _plain(value: Any) -> str:
    """An argument of an operator, with `_` for each node and tensor in it."""
    torch = sys.modules["torch"]
    if isinstance(value, dict):
        return _plain(list(value.items()))
    if isinstance(value, slice):
        return ":".join(
            "" if n is None else _plain(n) for n in (value.start, value.stop, value.step)
        )
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_plain, value))}]"
    if isinstance(value, (*PLAIN, torch.dtype, torch.device, torch.memory_format, torch.layout)):
        return str(value).removeprefix("torch.")
    return "_"


def _describe_argument(value: Any) -> str:
    torch, text = sys.modules["torch"], keys.describe_input(value)
    if not isinstance(value, torch.Tensor):
        return text
    # Comparing symbolic sizes would add guards, so is_contiguous() is only asked of plain ones.
    is_static = value.layout == torch.strided and not value._has_symbolic_sizes_strides
    if is_static and not value.is_nested and not value.is_contiguous():
        text += f" with strides {list(value.stride())}"
    return f"{text} requiring grad" if value.requires_grad else text
