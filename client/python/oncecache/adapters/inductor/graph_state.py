"""Describes what Inductor and AOTAutograd read beside a graph, which torch's key leaves out.

Torch hashes a graph's code, and the shape of each input by itself. It hashes neither the nodes'
metadata, nor which inputs share memory, nor what is known of the symbolic sizes.
"""

import operator
import re
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from ..values import PLAIN, digest, module_of
from .values import CompilerValues, describe_tensor, is_custom_operator

# Metadata that says where a node came from. All other metadata is hashed.
_PROVENANCE = re.compile(
    r"stack|from_node|seq_nr|^desc$|original_aten|torch_fn|tensor_meta|grapharg|creation_timestamp"
    r"|^dynamo_|^ac_graph_id$|^dist_from_bw$"
)
# Operators that count from the start of a storage, and not from the start of a tensor.
_READS_OFFSETS = re.compile(r"as_strided|storage_offset|\.set_?\b|resize|_reshape_alias")
_ALIGNMENT = 16


def nodes_of(gm: Any) -> Iterator[Any]:
    """The graph's nodes, and those of the graphs nested in it."""
    for module in gm.modules():
        if isinstance(module, sys.modules["torch"].fx.GraphModule):
            yield from module.graph.nodes


def without_unread_objects(gm: Any, inputs: Sequence[Any]) -> list[Any] | None:
    """The inputs with only the type of each object that the graph merely passes on, if it has any.

    A DTensor's mesh is such an input. Torch hashes all of it, with the rank's place in it, and so
    ranks whose code is the same would not share it.
    """
    opaque = sys.modules["torch._library.fake_class_registry"].FakeScriptObject
    hashed = [
        value.script_class_name
        if isinstance(value, opaque) and all(user.op == "output" for user in node.users)
        else value
        for value, node in zip(inputs, gm.graph.find_nodes(op="placeholder"), strict=False)
    ]
    is_changed = len(hashed) == len(inputs) and not all(map(operator.is_, hashed, inputs))
    return hashed if is_changed else None


def describe_metadata(gm: Any) -> str:
    """Has the layout of each result, and annotations. Raises Undescribable."""
    values = CompilerValues()
    texts = [
        f"{name}={_describe(value, values)}"
        for node in nodes_of(gm)
        for name, value in [("node", None), *sorted(node.meta.items())]
        if not _PROVENANCE.search(name)
    ]
    return digest(" ".join([*texts, *values.globals]))


def custom_operators(gm: Any) -> list[Any]:
    # An operator that mutates or has effects appears as an argument of a wrapper operator.
    named = (each for node in nodes_of(gm) for each in (node.target, *node.args))
    return list(dict.fromkeys(filter(is_custom_operator, named)))


def describe_custom_code(gm: Any) -> str:
    """Torch hashes only an operator's name, and a kernel's source. Raises Undescribable."""
    values = CompilerValues()
    texts = [values.describe_call(each, with_fake=False) for each in custom_operators(gm)]
    for node in nodes_of(gm):
        if isinstance(node.target, FunctionType) and not values.is_library(module_of(node.target)):
            texts.append(values.describe(node.target))
        if "kernel_idx" in node.kwargs:
            table = sys.modules["torch._higher_order_ops.triton_kernel_wrap"].kernel_side_table
            texts.append(values.describe(table.get_kernel(node.kwargs["kernel_idx"])))
    return " ".join([*texts, *values.globals]) or "none"


def describe_donated_buffers() -> str:
    """The inputs of a backward graph that it may overwrite. retain_graph=True leaves none."""
    donated = sys.modules["torch._inductor.utils"].get_donated_idxs() or []
    return ", ".join(map(str, donated)) or "none"


def reads_offsets(gm: Any) -> bool:
    return any(
        n.op == "call_function" and _READS_OFFSETS.search(str(n.target)) for n in nodes_of(gm)
    )


def describe_aliasing(inputs: Sequence[Any], with_offsets: bool) -> str:
    """Which inputs share a storage, and where in it each begins."""
    first_users: dict[int, int] = {}
    texts = []
    for index, tensor in _strided_tensors(inputs):
        first = first_users.setdefault(tensor.untyped_storage()._cdata, index)
        if first != index:
            texts.append(f"{index} {'is' if tensor is inputs[first] else 'shares with'} {first}")
        if with_offsets and (offset := str(tensor.storage_offset())) != "0":
            texts.append(f"{index} begins at {offset}")
    return ", ".join(texts) or "none"


def describe_views(inputs: Sequence[Any]) -> str:
    """What autograd knows of each input. AOTAutograd rebuilds overlapping views from their base."""
    return " ".join(
        f"{index}:{'leaf' if tensor.is_leaf else 'inner'}"
        + (f" of {_describe_base(tensor._base)}" if tensor._base is not None else "")
        for index, tensor in _strided_tensors(inputs)
    )


def describe_sizes(inputs: Sequence[Any]) -> str:
    """What is known of the symbolic sizes so far.

    A stored graph relies on that, and loading it adds it to the guards. For a backward graph that
    is too late, and a guard of another program's may contradict this one's.
    """
    shapes = sys.modules["torch._inductor.codecache"].FxGraphCache._get_shape_env()
    if shapes is None or not shapes.var_to_range:
        return "static"
    facts = {f"{r.lower} <= {symbol} <= {r.upper}" for symbol, r in shapes.var_to_range.items()}
    facts |= {f"{symbol} = {value}" for symbol, value in shapes.replacements.items()}
    facts |= {str(guard.expr) for guard in shapes.guards}
    facts |= {str(each.expr) for some in shapes.deferred_runtime_asserts.values() for each in some}
    facts |= _sizes_without_guards(inputs)
    # `oncecache explain` splits the text at each comma that a space follows.
    return ", ".join(sorted(fact.replace(", ", ",") for fact in facts))


def guards_on_floats() -> set[str]:
    """Torch stores the guards on sizes with a result, but not these."""
    shapes = sys.modules["torch._inductor.codecache"].FxGraphCache._get_shape_env()
    guards = (guard.expr for guard in (shapes.guards if shapes else ()))
    return {str(each) for each in guards if not all(s.is_integer for s in each.free_symbols)}


def describe_examples(inputs: Sequence[Any]) -> str:
    """The actual sizes and offsets. They are not in the key, as they only steer optimizations."""
    torch = sys.modules["torch"]
    numbers = [each for each in inputs if isinstance(each, torch.SymInt)]
    numbers += [tensor.storage_offset() for _, tensor in _strided_tensors(inputs)]
    return digest(str([each if isinstance(each, int) else each.node.hint for each in numbers]))


def _sizes_without_guards(inputs: Sequence[Any]) -> set[str]:
    """The example of each size that depends on a symbol which is not an input itself.

    Torch stores only the guards on symbols that are. Dynamo makes each one an input, but a graph
    that a backend has cut out of Dynamo's, for standalone_compile(), may lack some.
    """
    symbolic = sys.modules["torch"].SymInt
    numbers = [each for each in inputs if isinstance(each, symbolic)]
    guarded = {each.node.expr for each in numbers}
    for _, tensor in _strided_tensors(inputs):
        if not tensor.is_nested:
            numbers += [*tensor.shape, *tensor.stride(), tensor.storage_offset()]
    nodes = (each.node for each in numbers if isinstance(each, symbolic))
    return {
        f"{node.expr} is {node.hint} here"
        for node in nodes
        if node.hint is not None and not node.expr.free_symbols <= guarded
    }


def _strided_tensors(inputs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    torch = sys.modules["torch"]
    for index, value in enumerate(inputs):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            yield index, value


def _describe_base(base: Any) -> str:
    return f"{describe_tensor(base)}, requires_grad={base.requires_grad}"


def _describe(value: Any, values: CompilerValues) -> str:
    torch = sys.modules["torch"]
    if isinstance(value, (*PLAIN, torch.SymInt, torch.SymFloat, torch.SymBool)):
        return repr(value)
    if isinstance(value, torch.Tensor):
        # Inductor asserts that a result is aligned if the example was.
        offset = value.storage_offset() if value.layout == torch.strided else 0
        start = offset * value.element_size() % _ALIGNMENT if isinstance(offset, int) else offset
        return f"{describe_tensor(value)}+{start}"
    if isinstance(value, list | tuple):
        return f"({', '.join(_describe(item, values) for item in value)})"
    if isinstance(value, dict):
        return _describe(list(value.items()), values)
    if isinstance(value, torch.fx.Node):
        return str(value.name)
    if isinstance(
        value, torch.fx.GraphModule | torch._library.fake_class_registry.FakeScriptObject
    ):
        # Torch's key has these.
        return type(value).__name__
    return values.describe_held_by_library(value)
