"""Seeded pairs of torch.compile programs that differ in one thing. The operators are OpInfo's.

Usage: torch_pairs.py both|second FIRST_SEED COUNT

Runs both programs of each pair, or only the second, each in a process of its own. Prints a line of
JSON for each pair: what differs, and the second program's result.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import random
import signal
import sys
import warnings

import torch
from torch._dynamo.utils import counters
from torch._inductor import config, decomposition, lowering
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

# The results of these are not determined by their inputs.
UNDEFINED = ("empty", "resize", "unpool", "as_strided", "index_put", "put", "scatter")
OPERATORS = {
    operator.full_name: operator
    for operator in op_db
    if torch.float32 in operator.dtypes
    and not any(word in operator.full_name for word in UNDEFINED)
}


class Scale(CustomGraphPass):
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
            if node.args[1] == 7:
                node.args = (node.args[0], self.factor)

    def uuid(self):
        return "never changed"


def register_decomposition(number):
    decomposition.decompositions[aten.sin.default] = lambda x: x * number
    decomposition.fast_random_decomps.cache_clear()


def register_lowering(number):
    lowering.lowerings[aten.sin.default] = lambda x: lowering.mul(x, number)


REGISTRATIONS = {
    "decomposition": register_decomposition,
    "lowering": register_lowering,
    "pass": lambda number: setattr(config, "post_grad_custom_pre_pass", Scale(number)),
    "joint pass": lambda number: setattr(config, "joint_custom_pre_pass", Scale(number)),
}

SETTINGS = {
    "default dtype": lambda: torch.set_default_dtype(torch.float64),
    "deterministic": lambda: torch.use_deterministic_algorithms(True, warn_only=True),
    "matmul precision": lambda: torch.set_float32_matmul_precision("medium"),
    "no mkldnn": lambda: torch._C._set_mkldnn_enabled(False),
    "math attention": lambda: torch.backends.cuda.enable_flash_sdp(False),
    "threads": lambda: torch.set_num_threads(2),
    "precision casts": lambda: setattr(config, "emulate_precision_casts", True),
    "fallback random": lambda: setattr(config, "fallback_random", True),
    "unsafe math": lambda: setattr(config.cpp, "enable_unsafe_math_opt_flag", True),
    "no donation": lambda: setattr(torch._functorch.config, "donated_buffer", False),
    "memory budget": lambda: setattr(torch._functorch.config, "activation_memory_budget", 0.0),
    "scalar outputs": lambda: setattr(torch._dynamo.config, "capture_scalar_outputs", True),
    "no duck shapes": lambda: setattr(torch.fx.experimental._config, "use_duck_shape", False),
}

# What can differ, and its values. A program mostly has the first.
CHOICES = {
    "sample": range(6),
    "dtype": ("float32", "float64", "bfloat16", "float16", "int64", "int32", "bool"),
    "strides": ("dense", "every other", "reversed", "offset"),
    "aliasing": ("none", "same", "view", "shifted by 1", "shifted by 2", "disjoint"),
    "autocast": (None, "bfloat16", "float16"),
    "grad": ("none", "backward", "retain", "no_grad", "inference"),
    "sizes": ("static", "dynamic", "up to 16", "up to 64", "long", "dynamic and long"),
    "setting": (None, *SETTINGS),
    "registration": (None, *((kind, number) for kind in REGISTRATIONS for number in (2, 3))),
}


@dataclasses.dataclass(frozen=True)
class Program:
    operator: str
    sample: int
    dtype: str
    strides: str
    aliasing: str
    autocast: str | None
    grad: str
    sizes: str
    setting: str | None
    registration: tuple[str, int] | None

    def arguments(self):
        torch.manual_seed(0)
        random.seed(0)
        samples = OPERATORS[self.operator].sample_inputs("cpu", getattr(torch, self.dtype))
        # The first samples are often empty, or scalars.
        samples = [sample for sample, _ in zip(samples, range(12), strict=False)][::-1]
        sample = samples[self.sample % len(samples)]
        arguments = ([sample.input, *sample.args], sample.kwargs)
        return tree_map_only(torch.Tensor, self.lay_out, arguments)

    def lay_out(self, tensor):
        if self.strides == "every other":
            tensor = torch.stack([tensor, tensor], -1)[..., 1]
        elif self.strides == "reversed":
            order = list(reversed(range(tensor.dim())))
            tensor = tensor.permute(order).contiguous().permute(order)
        elif self.strides == "offset":
            tensor = torch.stack([tensor, tensor])[1]
        wants_grad = self.grad in ("backward", "retain", "no_grad")
        return tensor.detach().requires_grad_(wants_grad and tensor.is_floating_point())

    def buffers(self):
        """One that the program overwrites, and one that it then reads."""
        length = 5000 if "long" in self.sizes else 8
        base = torch.arange(3.0 * length)
        written = base[:length]
        start = {"view": 0, "shifted by 1": 1, "shifted by 2": 2}.get(self.aliasing, length)
        read = written if self.aliasing == "same" else base[start : start + length]
        return written, read.clone() if self.aliasing == "none" else read

    def run(self, compile):
        operator = OPERATORS[self.operator].get_op()
        limit = int(self.sizes[6:]) if self.sizes.startswith("up to") else None

        def function(written, read, args, kwargs):
            if limit:
                assert read.shape[0] <= limit
            written.mul_(-1)
            return operator(*args, **kwargs), read.sin() + 7

        args, kwargs = self.arguments()
        written, read = self.buffers()
        if limit:
            torch._dynamo.mark_dynamic(read, 0, min=2, max=limit)
        modes = {"no_grad": torch.no_grad, "inference": torch.inference_mode}
        dtype = self.autocast and getattr(torch, self.autocast)
        torch.manual_seed(0)
        with (
            modes.get(self.grad, contextlib.nullcontext)(),
            torch.autocast("cpu", dtype, enabled=bool(dtype)),
        ):
            compiled = compile(function, dynamic=self.sizes.startswith("dynamic") or None)
            outputs = compiled(written, read, args, kwargs)
        tensors = [each for each in tree_leaves(outputs) if isinstance(each, torch.Tensor)]
        if losses := [each.abs().sum() for each in tensors if each.requires_grad]:
            if self.grad == "retain":
                sum(losses).backward(retain_graph=True)
            sum(losses).backward()
        inputs = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
        return outputs, written, inputs, [each.grad for each in inputs]


def make_pair(seed):
    """What differs, and two programs that both run in eager mode."""
    chance = random.Random(seed)
    varied = ["operator", *CHOICES][seed % (len(CHOICES) + 1)]
    choices = {"operator": sorted(OPERATORS), **CHOICES}
    while True:
        fields = {
            name: chance.choice(values) if chance.random() < 0.25 else values[0]
            for name, values in choices.items()
        }
        fields["operator"] = chance.choice(choices["operator"])
        pair = [Program(**fields | {varied: v}) for v in chance.sample(choices[varied], 2)]
        if in_child(runs_eagerly, pair) is True:
            return varied, *pair


def runs_eagerly(programs):
    for program in programs:
        program.run(lambda function, dynamic: function)
    return True


def describe(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    strides = value.stride() if value.layout == torch.strided else value.layout
    return f"{value.dtype} {value.shape} {strides} {value.detach().to_dense().tolist()}"


def compile_and_run(program):
    if program.setting:
        SETTINGS[program.setting]()
    if program.registration:
        REGISTRATIONS[program.registration[0]](program.registration[1])
    counters.clear()
    text = " ".join(map(describe, tree_leaves(program.run(torch.compile))))
    return hashlib.sha256(text.encode()).hexdigest(), counters["inductor"]["fxgraph_cache_hit"]


def in_child(function, argument):
    """The function's result, or the name of the exception or signal that ended it."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            result = function(argument)
        except Exception as error:
            result = type(error).__name__
        os.write(writer, json.dumps(result).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        printed = pipe.read()
    status = os.waitpid(child, 0)[1]
    return json.loads(printed) if printed else signal.Signals(os.WTERMSIG(status)).name


def main(which, first_seed, count):
    warnings.simplefilter("ignore")
    # Torch logs more than a pipe holds.
    os.dup2(os.open("pairs.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    # The first compile of a process takes far longer than the next.
    with config.patch(fx_graph_cache=False):
        torch.compile(lambda x: x.cos() @ x)(torch.ones(3, 3))
    torch._dynamo.reset()
    for seed in range(first_seed, first_seed + count):
        varied, first, second = make_pair(seed)
        if which == "both":
            in_child(compile_and_run, first)
        outcome = in_child(compile_and_run, second)
        result, hits = outcome if isinstance(outcome, list) else (outcome, 0)
        change = f"{varied}: {getattr(first, varied)} -> {getattr(second, varied)}"
        print(json.dumps([seed, change, str(second), result, hits]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
