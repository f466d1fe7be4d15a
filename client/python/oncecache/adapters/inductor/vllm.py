"""What is known of vLLM's code inside the compiler, so that its passes can be put into a key.

They are described as any other program's are: by their bytecode, and the values that they read
(adapters/values.py). That alone would refuse them all, because their classes also have members that
set the passes up, time them and log them. This file lists those members. Whatever is not listed is
still followed, so what a new vLLM reads is in the key, or else the graph is not shared.

The lists were checked against vLLM 0.36. This file never imports vLLM.
"""

import re
import sys
from types import FunctionType
from typing import Any

from .. import bytecode
from ..values import Undescribable, Values, digest, is_within, module_of

_PASSES = "vllm.compilation.passes"

# The functions that cannot change a graph. Only their own bytecode is described.
_WITHOUT_EFFECT = re.compile(
    # These run before the compile. What they leave in the objects is described.
    r"vllm\.compilation\.passes\..*Pass(Manager)?\.(__init__|configure|register)"
    r"|vllm\.ir\.op\.IrOp\w*\.(__init__|register_impl)"
    # What these return is in torch's key.
    r"|vllm\.compilation\.passes\.inductor_pass\.InductorPass\.hash_(source|dict)"
    r"|vllm\.ir\.op\.IrOpImpl\.uuid"
    # These time and log. The last turns on the pattern matcher's log.
    r"|vllm\.compilation\.passes\.vllm_inductor_pass\.\w+\."
    r"(begin|end_and_log|dump_patterns|_replace_op_overloads|log_match_summary)"
    r"|vllm\.logging_utils\.\w+\.tensors_str_no_data|vllm\.utils\.system_utils\.set_env_var"
    # It stops the compile of a graph that the process has compiled already.
    r"|vllm\.compilation\.backends\.CompilerManager\.compile\.<locals>\.autograd_cache_key"
)
# Attributes that only say what has happened, or that a pass resets before it reads them.
_TIMERS = {"_start_time", "_end_time"}
_RECORDS = _TIMERS | {
    *("dump_prefix", "match_table", "matched_count", "nodes_to_remove", "selected_impls"),
    *("functionalized_ops", "_registration_stack", "_OP_OVERLOAD_PATTERN"),
}
# Pydantic classes that passes hold, and their methods that may run in a compile. Pydantic's own
# members run when an object is made.
_SETTINGS = {
    "vllm.config.utils.Range": {"is_single_size", "__contains__", "__eq__", "__str__", "__repr__"},
    "vllm.config.compilation.PassConfig": set(),
}
# The methods of `current_platform` that take no argument, and whose answer never changes.
_PLATFORM_QUERIES = {
    *("is_cpu", "is_cuda", "is_cuda_alike", "is_rocm", "is_xpu", "is_out_of_tree"),
    *("fp8_dtype", "is_fp8_fnuz"),
}


class VllmValues(Values):
    def __init__(self) -> None:
        super().__init__()
        # The functions that are being described. The last is the one that reads a value.
        self._readers: list[FunctionType] = []

    def describe_implementations(self, operator: Any) -> list[str]:
        """For an operator of vLLM's IR, the code that a pass may replace it with."""
        found = _ir_operators().get(operator._opname) if operator.namespace == "vllm_ir" else None
        return [self.describe(found)] if found else []

    def _describe_function(self, function: FunctionType) -> str:
        if _is_without_effect(function):
            return f"{function.__qualname__} {digest(function.__code__.co_code.hex())}"
        self._readers.append(function)
        try:
            return super()._describe_function(function)
        finally:
            self._readers.pop()

    def _is_hashed_member(self, kind: type, name: str) -> bool:
        if (methods := _SETTINGS.get(_name_of(kind))) is not None:
            return name in methods
        if _is_vllms(kind) and (name in _RECORDS or vars(kind)[name] is _ir_operators()):
            return False
        return super()._is_hashed_member(kind, name)

    def _follow(self, value: Any, attributes: bytecode.Names) -> Any:
        if attributes and _derives_from(type(value), "vllm.platforms.interface.Platform"):
            return _ask_platform(value, attributes[0])
        if attributes and attributes[0] in _RECORDS and _is_vllms(value):
            return value
        value = super()._follow(value, attributes)
        reader = self._readers[-1] if self._readers else None
        if reader is None or not is_within(module_of(reader) or "", (_PASSES,)):
            return value
        if reader.__name__ == "get_ir_op" and value is _ir_operators():
            # It looks up the operator of a node, which describe_implementations() has.
            return "the operators of vLLM's IR"
        if isinstance(value, sys.modules["torch._ops"]._OpNamespace):
            return _operators_asked_for(reader, value)
        return value

    def _describe_new(self, value: Any) -> str:
        kind = type(value)
        if _derives_from(kind, "vllm.ir.op.IrOp"):
            # Of its implementations, only those that it can dispatch to.
            state = vars(value) | {"impls": value.impls["native"]}
            return self._describe_state(kind, state, "_py_signature", "_input_generator")
        if _derives_from(kind, f"{_PASSES}.ir.lowering_pass.VllmIRLoweringPass"):
            # Its patterns name all the operators of the IR, and not only those of the graph.
            entries = [each for some in value.patterns.patterns.values() for each in some]
            state = vars(value) | {"patterns": [(e.handler, e.extra_check) for e in entries]}
            return self._describe_state(kind, state, "ops")
        if _derives_from(kind, f"{_PASSES}.inductor_pass.InductorPass", "vllm.ir.op.IrOpImpl"):
            return self._describe_state(kind, vars(value))
        return super()._describe_new(value)

    def _describe_state(self, kind: type, state: dict[str, Any], *unread: str) -> str:
        # A program's own pass may mean something else by these names, but for vLLM's timers.
        skipped = {*unread, *(_RECORDS if _is_vllms(kind) else _TIMERS)}
        state = {name: each for name, each in state.items() if name not in skipped}
        with self._holder(is_program=True):
            # The version is for what has no bytecode, such as the shape functions in vLLM's C++.
            return self.describe([sys.modules["vllm"].__version__, kind, state])


def _is_without_effect(function: FunctionType) -> bool:
    # A wrapper takes the name of the function inside it, and may be a plugin's.
    is_vllms = is_within(module_of(function) or "", ("vllm",))
    return is_vllms and bool(_WITHOUT_EFFECT.fullmatch(_name_of(function)))


def _ask_platform(platform: Any, name: str) -> Any:
    member = getattr(platform, name)
    if not callable(member):
        return member
    if name not in _PLATFORM_QUERIES:
        raise Undescribable("reads_unknown", f"it uses vLLM's current_platform.{name}")
    return member()


def _operators_asked_for(function: FunctionType, namespace: Any) -> Any:
    """The answers to `hasattr(torch.ops.vllm, "name")`. An operator that it uses is a read too."""
    codes = list(bytecode.nested_code(function.__code__))
    if any("getattr" in code.co_names for code in codes):
        return namespace
    names = {each for code in codes for each in code.co_consts if isinstance(each, str)}
    return sorted(name for name in names if name.isidentifier() and hasattr(namespace, name))


def _ir_operators() -> Any:
    module = sys.modules.get("vllm.ir.op")
    return module.IrOp.registry if module else {}


def _is_vllms(kind: Any) -> bool:
    return isinstance(kind, type) and _name_of(kind).startswith("vllm.")


def _derives_from(kind: type, *names: str) -> bool:
    return "vllm" in sys.modules and any(_name_of(base) in names for base in kind.__mro__)


def _name_of(definition: type | FunctionType) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"
