"""Programs that are edited between two runs, in a way that torch's own key does not see.

Usage: torch_edits.py CASE before|after    prints the result, and how many graphs it compiled
"""

import collections
import functools
import os
import pathlib
import sys
from unittest import mock

import count_graphs
import torch
from torch._inductor import config, decomposition, lowering, pattern_matcher
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes import post_grad
from torch.utils import checkpoint
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
AFTER = sys.argv[2] == "after"
FACTOR = 3 if AFTER else 2


def ones(**options):
    return torch.ones(2, **options)


def gradient(function):
    x = ones(requires_grad=True)
    torch.compile(function)(x).sum().backward()
    return x.grad.tolist()


def operator(function=torch.clone):
    @torch.library.custom_op("edits::operator", mutates_args=())
    def defined(x: torch.Tensor) -> torch.Tensor:
        return function(x)

    defined.register_fake(torch.empty_like)
    defined.register_autograd(lambda context, incoming: incoming)
    return defined


def sine_of_zeros():
    return torch.compile(lambda x: x.sin() + 1)(ones() * 0).tolist()


def scale_sums(graph, factor):
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        node.args = (node.args[0], factor)


# ---- Python that tracing runs ----


class Packed(torch.Tensor):
    """A quantized weight."""

    def __new__(cls, codes):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)

    def __init__(self, codes):
        self.codes = codes

    def __repr__(self):
        return "Packed"

    def __tensor_flatten__(self):
        return ["codes"], None

    @staticmethod
    def __tensor_unflatten__(inner, metadata, size, stride):
        return Packed(inner["codes"])

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        if function is aten.detach.default:
            return Packed(args[0].codes)
        unpacked = tree_map_only(Packed, lambda packed: packed.codes.float() * FACTOR, args)
        return function(*unpacked, **(kwargs or {}))


def subclass():
    return torch.compile(torch.mul)(ones(), Packed(ones(dtype=torch.uint8))).tolist()


@torch.compiler.allow_in_graph
def opaque(x):
    return x * FACTOR


def callable_in_checkpoint():
    return gradient(lambda x: checkpoint.checkpoint(lambda y: opaque(y), x, use_reentrant=False))


def callable_in_region():
    region = torch.compiler.nested_compile_region(lambda x: opaque(x))
    return torch.compile(lambda x: region(x))(ones()).tolist()


def constant_tensor():
    constant = torch.compiler.assume_constant_result(lambda: ones() * FACTOR)
    return torch.compile(lambda x: x * constant())(ones()).tolist()


def function_that_is_traced_later():
    scaled = torch._dynamo.nonstrict_trace(lambda x: x * FACTOR)
    return torch.compile(lambda x: scaled(x))(ones()).tolist()


def function_mode():
    from torch._inductor.compile_fx import compile_fx

    class Scale(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            return result + FACTOR if function is torch.Tensor.sin else result

    def backend(gm, inputs):
        with Scale():
            return compile_fx(gm, inputs)

    return torch.compile(lambda x: x.sin(), backend=backend)(ones() * 0).tolist()


def callable_in_backward():
    class Through(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x + 1

        @staticmethod
        def backward(context, incoming):
            return opaque(incoming)

    with torch._functorch.config.patch(autograd_cache_allow_custom_autograd_functions=True):
        return gradient(lambda x: Through.apply(x))


def callable_marked_cacheable():
    config.unsafe_marked_cacheable_functions = {"__main__.opaque": "1"}
    return torch.compile(lambda x: opaque(x))(ones()).tolist()


def custom_backward():
    through = operator()
    through.register_autograd(lambda context, incoming: incoming * FACTOR)
    return gradient(lambda x: through(x))


def composite_operator():
    torch.library.define("edits::composite", "(Tensor x) -> Tensor")
    torch.library.impl("edits::composite", "CompositeImplicitAutograd", lambda x: x * FACTOR)
    return torch.compile(lambda x: torch.ops.edits.composite(x))(ones()).tolist()


def operator_in_torchs_namespace():
    library = torch.library.Library("prims", "FRAGMENT")
    library.define("mine(Tensor x) -> Tensor")
    library.impl("mine", lambda x: x * FACTOR, "CompositeImplicitAutograd")
    return torch.compile(lambda x: torch.ops.prims.mine(x))(ones()).tolist()


def replaced_autograd_kernel():
    library = torch.library.Library("aten", "IMPL")
    library.impl("sin", lambda x: x + (FACTOR - 1), "AutogradCPU")
    return sine_of_zeros()


def python_kernel():
    aten.sin.default.py_impl(torch._C.DispatchKey.Autograd)(lambda x: x + (FACTOR - 1))
    return sine_of_zeros()


def replaced_function():
    """Dynamo keeps functional.relu as one node, and tracing that calls torch.relu."""
    torch.compile(lambda x: x + 1, backend="eager")(ones())
    torch.relu = lambda x: x * FACTOR
    return torch.compile(lambda x: torch.nn.functional.relu(x))(ones()).tolist()


def replaced_function_of_linalg():
    """Dynamo keeps torch.norm as one node, and tracing that calls torch.linalg.vector_norm."""
    torch.compile(lambda x: x + 1, backend="eager")(ones())
    torch.linalg.vector_norm = lambda x, *more, **keywords: x * FACTOR
    return torch.compile(lambda x: torch.norm(x, p=2))(ones()).tolist()


def registered_decomposition():
    decomposition.decompositions[aten.sin.default] = lambda x: x + (FACTOR - 1)
    decomposition.fast_random_decomps.cache_clear()
    return sine_of_zeros()


def passed_decomposition():
    from torch._inductor.compile_fx import compile_fx

    table = {aten.sin.default: lambda x: x + FACTOR}
    backend = functools.partial(compile_fx, decompositions=table)
    return torch.compile(lambda x: x.sin(), backend=backend)(ones() * 0).tolist()


def passed_compiler():
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    def inner(gm, *more, **keywords):
        scale_sums(gm.graph, FACTOR)
        gm.recompile()
        return compile_fx_inner(gm, *more, **keywords)

    backend = functools.partial(compile_fx, inner_compile=inner)
    return torch.compile(lambda x: x + 1, backend=backend)(ones() * 0).tolist()


# ---- Python that Inductor runs ----


def lowering_of_own_operator():
    stretch = operator()
    lowering.register_lowering(stretch._opoverload)(lambda x: lowering.mul(x, FACTOR))
    return torch.compile(lambda x: stretch(x))(ones()).tolist()


def lowering_that_is_added():
    """The first run is plain torch."""
    if not AFTER:
        return [value + 1 for value in sine_of_zeros()]
    lowering.lowerings[aten.sin.default] = lambda x: lowering.add(x, 2)
    return sine_of_zeros()


def lowering_of_torchs_that_is_moved():
    if AFTER:
        lowering.lowerings[aten.sin.default] = lowering.lowerings[aten.cos.default]
    return [value + 1 for value in sine_of_zeros()]


def pattern():
    """Only the pattern is edited, and not the handler."""
    found = pattern_matcher.CallFunction(aten.add.Tensor, pattern_matcher.Arg(), FACTOR - 1)

    @pattern_matcher.register_graph_pattern(found, pass_dict=post_grad.pass_patterns[0])
    def handler(match, x):
        scale_sums(match.graph, 3)

    return torch.compile(lambda x: x + 2)(ones() * 0).tolist()


def replacement():
    pattern_matcher.register_replacement(
        lambda x: x.sin(),
        lambda x: x + (FACTOR - 1),
        [ones()],
        pattern_matcher.fwd_only,
        post_grad.pass_patterns[0],
    )
    return sine_of_zeros()


class Pass(CustomGraphPass):
    """Its uuid has not been changed with it."""

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, graph):
        scale_sums(graph, self.factor())

    def uuid(self):
        return "1"


def custom_pass():
    config.post_grad_custom_post_pass = Pass(lambda: FACTOR)
    return sine_of_zeros()


def joint_pass():
    config.joint_custom_post_pass = Pass(lambda: FACTOR)
    return sine_of_zeros()


def replaced_method():
    from torch._inductor.codegen.cpp import CppOverrides

    CppOverrides.sin = staticmethod(lambda x: f"{x} + {FACTOR - 1}")
    return sine_of_zeros()


def lowered_sine(function):
    lowering.lowerings[aten.sin.default] = function
    return sine_of_zeros()


def default_of_a_table():
    table = collections.defaultdict(lambda: FACTOR - 1)
    return lowered_sine(lambda x: lowering.add(x, table["sin"]))


def attribute_of_a_function():
    rules = [lambda: None]
    rules[0].amount = FACTOR - 1
    return lowered_sine(lambda x: lowering.add(x, rules[0].amount))


def tensor_in_a_partial():
    amount = torch.tensor([FACTOR - 1])
    return lowered_sine(functools.partial(lambda x, by: lowering.add(x, by.tolist()[0]), by=amount))


def path_in_a_partial():
    path = pathlib.Path("amount")
    path.write_text(str(FACTOR - 1))
    return lowered_sine(functools.partial(lambda x, p: lowering.add(x, int(p.read_text())), p=path))


def partial_of_torchs():
    decomposition.decompositions[aten.sin.default] = functools.partial(torch.add, other=FACTOR - 1)
    decomposition.fast_random_decomps.cache_clear()
    return sine_of_zeros()


def module_as_decomposition():
    class Shift(torch.nn.Module):
        def forward(self, x):
            return x + (FACTOR - 1)

    decomposition.decompositions[aten.sin.default] = Shift()
    decomposition.fast_random_decomps.cache_clear()
    return sine_of_zeros()


def mocked_method():
    with mock.patch("torch._inductor.codegen.cpp.CppOverrides.sin", return_value=f"{FACTOR - 1}.f"):
        return sine_of_zeros()


def pass_that_reads_the_environment():
    os.environ["FACTOR"] = str(FACTOR)
    config.post_grad_custom_post_pass = Pass(lambda: int(os.environ["FACTOR"]))
    return sine_of_zeros()


def lowering_that_reads_a_file():
    with open("factor", "w") as file:
        file.write(str(FACTOR - 1))

    def lowered(x):
        with open("factor") as file:
            return lowering.add(x, int(file.read()))

    lowering.lowerings[aten.sin.default] = lowered
    return sine_of_zeros()


# ---- Inductor's own data ----


def constant_that_is_changed():
    """The first run computes doubles as floats, in which the small term is lost."""
    from torch._inductor.codegen import cpp_utils

    if not AFTER:
        cpp_utils.DTYPE_TO_CPP[torch.float64] = "float"
    small = 2.0**-30
    return torch.compile(lambda x: ((x.double() + small - x) / small).float() + 2)(ones()).tolist()


def table_of_functions_that_is_changed():
    from torch._inductor import ir

    if AFTER:
        ir.REDUCTION_COMBINE_FN["max"] = ir.REDUCTION_COMBINE_FN["min"]
    return torch.compile(lambda x: x.amax(1))(torch.tensor([[3.0, 4.0]] * 2)).tolist()


def entry_that_is_added_to_a_table():
    """The second run drops each sine, as torch drops a needless copy."""
    if AFTER:
        post_grad.noop_registry[aten.sin.default] = post_grad.noop_registry[aten.clone.default]
    return torch.compile(lambda x: (x + 1).sin() + 1)(ones()).tolist()


def function_of_torchs_in_place_of_another():
    from torch._inductor.codegen.cpp import CppOverrides

    if AFTER:
        CppOverrides.sin = staticmethod(CppOverrides.cos)
    return [value + 1 for value in sine_of_zeros()]


def function_of_the_api_in_place_of_another():
    """Dynamo keeps functional.relu as one node, and tracing that calls torch.relu."""
    torch.compile(lambda x: x + 1, backend="eager")(ones())
    if AFTER:
        torch.relu = torch.neg
    return torch.compile(lambda x: torch.nn.functional.relu(x))(ones() * -3).tolist()


def attribute_of_a_class():
    """It ends each statement of a kernel."""
    from torch._inductor.codegen.cpp import CppKernel

    CppKernel.suffix = f" * {FACTOR};"
    with config.patch({"cpp.simdlen": 1}):
        return torch.compile(lambda x: x.clone())(ones()).tolist()


def table_outside_inductor():
    """The first run decomposes an operator on doubles into some on floats, which lose the term."""
    if not AFTER:
        torch._prims_common._computation_dtype_map[torch.float64] = torch.float32
    small, softplus = 2.0**-30, torch.nn.functional.softplus
    compiled = torch.compile(lambda x: (softplus(x.double() + 30 + small) - 31) / small + 2)
    return compiled(ones()).tolist()


def default_of_a_function():
    torch.compile(lambda x: x + 1, backend="eager")(ones())
    torch.nn.functional.leaky_relu.__defaults__ = (float(FACTOR), False)
    return torch.compile(lambda x: -torch.nn.functional.leaky_relu(x))(-ones()).tolist()


def variable_of_a_closure():
    function = lowering.lowerings[aten.sin.default].__wrapped__
    if AFTER:
        for cell, other in zip(
            function.__closure__,
            lowering.lowerings[aten.cos.default].__wrapped__.__closure__,
            strict=True,
        ):
            cell.cell_contents = other.cell_contents
    return [value + 1 for value in sine_of_zeros()]


def field_of_an_object():
    if AFTER:
        for entry in post_grad.pass_patterns[2]["call_function", aten.add.Tensor]:
            entry.extra_check = torch.is_tensor
    return fuses_sum_into_product()


def table_that_tracing_changes():
    """The subclass is traced in every run, and so is its change."""

    def dispatch(cls, *arguments, original=Packed.__torch_dispatch__, **keywords):
        if AFTER:
            post_grad.noop_registry[aten.sin.default] = post_grad.noop_registry[aten.clone.default]
        return original(*arguments, **keywords)

    Packed.__torch_dispatch__ = classmethod(dispatch)
    return torch.compile(lambda x: (x * 0 + 2).sin() + 1)(Packed(ones())).tolist()


def python_kernel_of_another_operator():
    if AFTER:
        nearest, exact = aten.upsample_nearest1d.vec, aten._upsample_nearest_exact1d.vec
        nearest.py_kernels.update(exact.py_kernels)
        nearest._dispatch_cache.clear()
    x = torch.tensor([[[1.0, 2.0, 3.0]]])
    return torch.compile(lambda x: torch.nn.functional.interpolate(x, size=5)[0, 0, 3:])(x).tolist()


def pass_of_an_earlier_graph():
    """The pass is gone when the second graph is compiled, and its change is not."""
    from torch._inductor.codegen.cpp import CppKernel

    class Changing(Pass):
        def __call__(self, graph):
            CppKernel.suffix = f" * {self.factor};"

    with config.patch({"cpp.simdlen": 1}):
        with config.patch(post_grad_custom_post_pass=Changing(FACTOR)):
            torch.compile(lambda x: x + 1)(ones())
        return torch.compile(lambda x: x.clone())(ones()).tolist()


def fuses_sum_into_product():
    compiled, x = torch.compile(lambda x, y: x @ x + y), torch.ones(2, 2)
    compiled(x, x + 1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        compiled(x, x + 1)
    return any(event.name == "aten::addmm" for event in profile.events())


def pattern_that_is_removed():
    if AFTER:
        post_grad.pass_patterns[2]["call_function", aten.add.Tensor].clear()
    return fuses_sum_into_product()


def pass_that_is_replaced():
    post_grad.lazy_init()
    if AFTER:
        post_grad.pass_patterns[2] = pattern_matcher.PatternMatcherPass()
    return fuses_sum_into_product()


# ---- State beside the graph ----


def retained(function):
    x = torch.full((4, 4), 0.5, requires_grad=True)
    loss = torch.compile(lambda x: (function(x) @ x).sin().sum())(x)
    if AFTER:
        loss.backward(retain_graph=True)
    loss.backward()
    return round(x.grad[0, 0].item(), 3)


def retain_graph():
    return retained(lambda x: x)


def retain_graph_when_only_graphs_are_shared():
    return retained(operator())


def setting_that_changes_before_the_backward_pass():
    """Only the backward graph has a cosine."""
    x = ones(requires_grad=True)
    result = torch.compile(lambda x: x.sin())(x)
    lowering.lowerings[aten.cos.default] = lambda x: lowering.mul(x, FACTOR)
    result.sum().backward()
    return x.grad.tolist()


def overlapping_inputs():
    def drain(a, b):
        a.mul_(-1)
        return b + 0.5

    base = torch.arange(8.0)
    return torch.compile(drain)(base[0:4], base[FACTOR - 1 : FACTOR + 3]).tolist()


def inputs_that_come_to_alias():
    def bump(a, b):
        a.add_(1)
        return b + 1

    a = ones()
    return torch.compile(bump)(a, a.view(2) if AFTER else ones()).tolist()


def offset_of_an_input():
    x = (torch.arange(16.0) + FACTOR - 3)[4 * (FACTOR - 2) :][:8]
    return torch.compile(lambda x: x.as_strided((2,), (1,), 5) + 0.5)(x).tolist()


def float_that_tracing_fixes():
    """From the second call on, Dynamo passes the float as an input."""
    compiled = torch.compile(lambda x, top: torch.nn.functional.hardtanh(x, 0.0, top) * 1.0)
    return [compiled(ones() * 9, top).tolist() for top in (1.0, 2.0, float(FACTOR))][-1]


def float_that_tracing_compares():
    """Only the input differs between the runs."""
    decomposition.decompositions[aten.mul.Tensor] = lambda x, by: x + by if by > 2.5 else x - by
    decomposition.fast_random_decomps.cache_clear()
    return torch.compile(lambda x, by: x * by, dynamic=True)(ones() * 0, float(FACTOR)).tolist()


def range_of_a_size():
    def checked(x):
        assert x.shape[0] <= 16
        return x.cos()

    x = torch.zeros(8, 2)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=64 if AFTER else 16)
    compiled = torch.compile((lambda x: x.cos()) if AFTER else checked)
    return compiled(x).sum().item(), AFTER and compiled(torch.zeros(40, 2)).sum().item()


if __name__ == "__main__":
    compiles = count_graphs.watch()
    print(globals()[sys.argv[1]](), len(compiles), sep="\n")
