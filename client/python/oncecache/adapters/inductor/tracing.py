"""Decides whether tracing a graph of Dynamo's runs only torch's own code.

AOTAutograd calls whatever the graph names, and whatever its tensors dispatch to. Torch's key has
the names of those things, and not their code or what it reads, which for a DTensor is the rank. So
the result is shared only if each of them is on a list of what is known to be safe.
"""

import operator
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

from ..core import Uncacheable
from ..values import PLAIN, is_within, module_of
from . import graph_state
from .modules import is_torchs_class
from .values import is_custom_operator

_SAFE_MODULES = ("torch", "operator", "_operator", "math", "builtins")
# These read the rank, or call a function of the program's that the graph does not show.
_UNSAFE_MODULES = (
    *("torch.distributed", "torch._higher_order_ops.flat_apply", "torch._dynamo.external_utils"),
    *(
        "torch._higher_order_ops.invoke_leaf_function",
        "torch._dynamo._trace_wrapped_higher_order_op",
    ),
    *("torch._dynamo.graph_bytecode_inputs", "torch._higher_order_ops.torchbind"),
    *("torch._dynamo.create_parameter_op", "torch._higher_order_ops.local_map"),
)
# The higher-order operators whose bodies are all nested graphs, which are checked too.
_SAFE_HIGHER_ORDER = {
    *("tag_activation_checkpoint", "wrap_activation_checkpoint", "autograd_function_apply", "wrap"),
    *("cond", "while_loop", "scan", "associative_scan", "map_impl", "invoke_subgraph"),
    *("flex_attention", "wrap_with_autocast", "wrap_with_set_grad_enabled", "hints_wrapper"),
    *("triton_kernel_wrapper_mutation", "triton_kernel_wrapper_functional", "out_dtype"),
}
_SAFE_MODES = ("DeviceContext", "FakeTensorMode")


def check_only_torch_runs(gm: Any, inputs: Sequence[Any]) -> None:
    """Raises Uncacheable."""
    torch = sys.modules["torch"]
    modes = torch.overrides._get_current_function_mode_stack()
    modes += torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    for mode in modes:
        if not (is_torchs_class(type(mode)) and type(mode).__name__ in _SAFE_MODES):
            raise _uncacheable("mode", type(mode).__name__)
    for module in gm.modules():
        if not isinstance(module, torch.fx.GraphModule):
            raise _uncacheable("callable", f"the module {type(module).__name__}")
        if "_checkpoint_context_fn" in module.meta:
            raise _uncacheable("callable", "the context_fn of a checkpoint")
    _check_values(inputs)
    for node in graph_state.nodes_of(gm):
        if node.op == "call_function":
            _check_callable(node.target)
        elif node.op == "get_attr":
            _check_attribute(node.graph.owning_module, node.target)
        _check_values([node.meta.get("example_value"), node.args, node.kwargs])


def _check_attribute(gm: Any, name: str) -> None:
    """Parameters and buffers become inputs. Tracing reads any other value, which no key has."""
    value = operator.attrgetter(name)(gm)
    is_input = name in dict(gm.named_parameters()) or name in dict(gm.named_buffers())
    if not (is_input or isinstance(value, sys.modules["torch"].nn.Module)):
        raise _uncacheable("object", f"a constant {type(value).__name__}")


def _check_callable(target: Any) -> None:
    operators = sys.modules["torch._ops"]
    if is_custom_operator(target):
        raise _uncacheable("custom_operator", str(target))
    if isinstance(target, operators.OpOverload | operators.OpOverloadPacket):
        return
    if isinstance(target, operators.HigherOrderOperator):
        is_safe = is_torchs_class(type(target)) and target.name() in _SAFE_HIGHER_ORDER
    elif isinstance(target, FunctionType):
        is_safe = _is_safe(module_of(target)) and _is_safe(target.__module__)
    elif isinstance(target, BuiltinFunctionType | type):
        is_safe = _is_safe(target.__module__)
    else:
        is_safe = getattr(target, "__objclass__", None) is sys.modules["torch"]._C.TensorBase
    if not is_safe:
        raise _uncacheable("callable", getattr(target, "__name__", type(target).__name__))


def _check_values(value: Any) -> None:
    torch = sys.modules["torch"]
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_values(item)
    elif isinstance(value, torch.Tensor):
        fake = torch._subclasses.FakeTensor
        if type(value) not in (torch.Tensor, torch.nn.Parameter, fake):
            raise _uncacheable("tensor_subclass", type(value).__name__)
    elif callable(value):
        _check_callable(value)
    elif type(value) not in PLAIN:
        is_opaque = type(value).__name__ in ("FakeScriptObject", "ScriptObject")
        if is_opaque or not _is_safe(type(value).__module__):
            raise _uncacheable("object", getattr(value, "script_class_name", type(value).__name__))


def _is_safe(module: str | None) -> bool:
    name = module or "unknown"
    return is_within(name, _SAFE_MODULES) and not is_within(name, _UNSAFE_MODULES)


def _uncacheable(kind: str, culprit: str) -> Uncacheable:
    advice = f"graphs with {culprit} are traced in every run; their compiles are still cached"
    return Uncacheable(f"autograd.{kind}", advice)
