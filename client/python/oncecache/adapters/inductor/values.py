"""Describes what a program has registered with torch's compiler: see adapters/values.py."""

import functools
import re
import sys
from types import FunctionType, ModuleType
from typing import Any

from ..triton.values import KernelValues
from ..values import PLAIN, Values, closure_of, describe_array, is_within
from .vllm import VllmValues

_OWN_NAMESPACES = {"aten", "prims", "prim", "inductor", "higher_order", "mkldnn", "mkl", "onednn"}
_OWN_NAMESPACES |= {"c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd"}

# The packages that torch's compiler imports names from.
_DEPENDENCIES = ("functorch", "torchgen", "sympy", "mpmath", "filelock", "jinja2", "networkx")
_OPTIONAL_DEPENDENCIES = ("tqdm", "tabulate", "optree", "cutlass", "cutlass_library")

# What lowerings, decompositions and passes are written with. These read only their arguments and
# settings that are in the key.
_PURE = (
    *("torch._inductor", "torch._functorch", "torch._decomp", "torch._refs", "torch._prims"),
    *("torch._prims_common", "torch._higher_order_ops", "torch._subclasses", "torch._guards"),
    *("torch.fx", "torch._ops", "torch._tensor", "torch.functional", "torch.nn.functional"),
    *("torch.nn.parameter", "torch.utils._pytree", "torch.utils._sympy", "torch._logging"),
    *("torch.utils._ordered_set", "torch.utils._python_dispatch", "torch.utils._mode_utils"),
    *("torch._dynamo.utils", "torch.autograd.grad_mode", "torch.memory_format", "torch.layout"),
    *("torch.SymInt", "torch.SymFloat", "torch.SymBool", "torch.Tag", "torch._check", "sympy"),
    *("torch.tensor", "torch.is_tensor", "torch.sym_max", "torch.sym_min", "torch._C.TensorBase"),
    "torch._library.utils.is_builtin",
)
_HOMES_OF_OPERATORS = ("torch", "torch._C._nn", "torch._C._linalg", "torch._C._special")

# Questions that are answered in the key, by the name of the function that asks.
_QUERIES = {
    "torch.distributed.distributed_c10d": ("get_rank", "get_world_size", "is_initialized"),
    "torch.distributed": ("is_available",),
    "torch.compiler": ("is_compiling",),
    "torch.cuda": ("is_available", "get_device_capability", "get_device_name"),
}


class CompilerValues(VllmValues):
    libraries = (*Values.libraries, *_DEPENDENCIES, *_OPTIONAL_DEPENDENCIES, "oncecache")

    def describe_call(self, operator: Any, with_fake: bool) -> str:
        """A custom operator, and what decides how Inductor calls it or replaces it."""
        lowering = sys.modules["torch._inductor.lowering"]
        decompositions = sys.modules["torch._inductor.decomposition"].decompositions
        registered = [decompositions.get(operator)]
        # Inductor adds a fallback at the first call, with the constraint that the tags ask for.
        if not is_fallback(lowering.lowerings.get(operator)):
            registered.append(lowering.lowerings.get(operator))
        tag = lowering.get_layout_constraint_tag(operator, with_default=True)
        by_tag = lowering.tag_to_layout_constraint(tag)
        registered.append(lowering._maybe_layout_constraints.get(operator, by_tag) or None)
        # With any other constraint, the fake sees the strides that the graph has recorded.
        if with_fake or registered[-1] is None:
            registered.append(_fake_of(operator))
        tags = " ".join(sorted(tag.name for tag in operator.tags))
        functions = [each for each in registered if each is not None]
        text = f"{operator._schema} {tags} {self.describe_held_by_library(functions)}"
        return " ".join([text, *self.describe_implementations(operator)])

    def _is_pure(self, name: str) -> bool:
        home, _, member = name.rpartition(".")
        aten = sys.modules["torch"].ops.aten
        if home in _HOMES_OF_OPERATORS and member != "from_file" and hasattr(aten, member):
            return True
        return is_within(name, _PURE) or super()._is_pure(name)

    def _is_hashed_member(self, kind: type, name: str) -> bool:
        # A pass's uuid() often reads its source file, and what it returns is in torch's key.
        is_uuid = name == "uuid" and any(
            base.__module__ == "torch._inductor.custom_graph_pass" for base in kind.__mro__
        )
        return not is_uuid and super()._is_hashed_member(kind, name)

    def _follows_attributes(self, value: Any) -> bool:
        return type(value).__module__ != "torch._inductor.virtualized"

    def _describe_new(self, value: Any) -> str:
        torch, operators = sys.modules["torch"], sys.modules["torch._ops"]
        if isinstance(value, operators.OpOverloadPacket):
            if not is_custom_operator(value):
                return str(value)
            return self.describe([getattr(value, name) for name in value.overloads()])
        if isinstance(value, operators.OperatorBase):
            # A pass may add this operator to a graph, and then runs its fake.
            return self.describe_call(value, True) if is_custom_operator(value) else str(value)
        if isinstance(value, torch._library.custom_ops.CustomOpDef):
            return self.describe(value._opoverload)
        if isinstance(value, operators._OpNamespace) and value.name in _OWN_NAMESPACES:
            return str(value.__name__)
        if isinstance(value, torch.Tensor):
            has_values = not (value.is_meta or isinstance(value, torch._subclasses.FakeTensor))
            return f"{describe_tensor(value)} {describe_array(value) if has_values else ''}"
        if isinstance(value, torch.fx.GraphModule):
            constants = {n: v for n, v in vars(value).items() if isinstance(v, torch.Tensor)}
            return self.describe([value.code, constants, value.state_dict(), [*value.children()]])
        if isinstance(value, torch.fx.Graph | torch.fx.Node | torch.SymInt):
            return str(value)
        if is_triton_kernel(value):
            return describe_triton_kernel(value)
        if _is_state_of_the_compiler(value):
            return type(value).__name__
        if isinstance(value, sys.modules["sympy"].Basic):
            return repr(value)
        return _answer(value) or super()._describe_new(value)


is_library = functools.cache(CompilerValues().is_library)


def is_foreign_type(kind: type) -> bool:
    return not is_library(kind.__module__)


def is_custom_operator(target: Any) -> bool:
    operators = sys.modules["torch._ops"]
    if isinstance(target, operators.OpOverloadPacket):
        return _is_custom(target._qualified_op_name)
    return isinstance(target, operators.OpOverload) and _is_custom(target.name())


def python_registrations_by_program(operator: str) -> list[str]:
    """A kernel of torch.library is held in C++, so only the place of its registration is known."""
    torch = sys.modules["torch"]
    places = re.findall(r"registered at (\S[^:]*):\d", torch._C._dispatch_dump(operator))
    # torch/library.py registers on behalf of the program, and torch's own modules are private.
    own = f"{torch.__path__[0]}/_"
    return [
        each for each in places if not each.endswith((".cpp", ".h")) and not each.startswith(own)
    ]


@functools.cache
def _is_custom(name: str) -> bool:
    torch = sys.modules["torch"]
    if name.partition("::")[0] not in _OWN_NAMESPACES:
        return True
    # A program can define an operator in a namespace of torch's.
    if definition := torch._library.custom_ops.OPDEFS.get(name):
        return not is_within(definition._init_fn.__module__, ("torch",))
    return name in torch.library._defs and bool(python_registrations_by_program(name))


def is_fallback(lowering: Any) -> bool:
    """Whether the lowering only calls the operator."""
    return bool(getattr(lowering, "_is_fallback_handler", False))


@functools.cache
def describe_torchs_function(function: FunctionType, depth: int = 4) -> str:
    """Its name, and the texts and functions in its closure, such as the "sin" of a lowering."""
    kinds = (*PLAIN, FunctionType, sys.modules["torch._ops"].OperatorBase)
    cells = [
        describe_torchs_function(cell, depth - 1) if isinstance(cell, FunctionType) else str(cell)
        for cell in closure_of(function).values()
        if depth and isinstance(cell, kinds)
    ]
    return f"{function.__qualname__}:{function.__code__.co_firstlineno}({', '.join(cells)})"


def describe_tensor(tensor: Any) -> str:
    """All but its values, its offset and its device's index."""
    is_strided = tensor.layout == sys.modules["torch"].strided and not tensor.is_nested
    layout = tensor.stride() if is_strided else tensor.layout
    return f"{tensor.dtype}{tuple(tensor.shape)} by {layout} on {tensor.device.type}"


def is_triton_kernel(value: Any) -> bool:
    jit = sys.modules.get("triton.runtime.jit")
    return jit is not None and isinstance(value, jit.KernelInterface)


def describe_triton_kernel(kernel: Any) -> str:
    """A kernel of the program's. A graph's entry has its binary, so it needs the kernel's key."""
    values, texts = KernelValues(), []
    while not isinstance(kernel, sys.modules["triton.runtime.jit"].JITFunction):
        configs = [config.all_kwargs() for config in getattr(kernel, "configs", ())]
        rest = [
            getattr(kernel, name, None) for name in ("restore_value", "reset_to_zero", "values")
        ]
        texts.append(values.describe([configs, *rest]))
        kernel = kernel.fn
    texts.append(values.describe(kernel))
    return " ".join([*texts, *values.globals, *values.builtins])


def _fake_of(operator: Any) -> Any:
    library = sys.modules["torch._library"]
    if definition := library.custom_ops.OPDEFS.get(operator.name()):
        return definition._abstract_fn
    kernel = library.simple_registry.singleton.find(operator.name()).fake_impl.kernel
    return kernel and kernel.func


def _is_state_of_the_compiler(value: Any) -> bool:
    """True for what changes from compile to compile, or is described in another field."""
    if isinstance(value, ModuleType):
        return isinstance(value, sys.modules["torch.utils._config_module"].ConfigModule)
    patterns = sys.modules["torch._inductor.pattern_matcher"].PatternMatcherPass
    return (
        type(value).__module__ in ("torch._inductor.virtualized", "torch.utils._config_module")
        or type(value).__qualname__ in ("_SpecificPatternCache", "ShapeEnv", "FakeTensorMode")
        or value is sys.modules["torch._dynamo.utils"].counters
        or value is sys.modules["torch._inductor.lowering"].lowerings
        or value is sys.modules["torch._inductor.decomposition"].decompositions
        or (isinstance(value, patterns) and _is_torchs_pass(value))
    )


def _is_torchs_pass(patterns: Any) -> bool:
    modules = (
        sys.modules.get(f"torch._inductor.fx_passes.{n}") for n in ("post_grad", "joint_graph")
    )
    return any(patterns in getattr(module, "pass_patterns", ()) for module in modules)


def _answer(function: Any) -> str | None:
    for module, names in _QUERIES.items():
        for name in names:
            query: Any = getattr(sys.modules.get(module), name, None)
            if query and query is function:
                try:
                    return f"{name}() = {query()}"
                except Exception:
                    # There is no group or no device, so the program cannot ask either.
                    return f"{name}() fails"
    return None
