"""Triton kernels that compile without a GPU, and differ in one thing at a time."""

import hashlib
import types

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

HOPPER = GPUTarget("cuda", 90, 32)
SIGNATURE = {"x": "*fp32", "BLOCK": "constexpr", "STEPS": "constexpr", "MODE": "constexpr"}

# Triton's own key has neither.
settings = types.ModuleType("settings")
PRECISION = None


@triton.jit
def double(value):
    return value * 2


def make_kernel(**decorator):
    """A new function each time, as in a new process: Triton hashes each only once."""

    def scale(x, BLOCK: tl.constexpr, STEPS: tl.constexpr, MODE: tl.constexpr):
        i = tl.arange(0, BLOCK)
        value = STEPS[0](tl.load(x + i)).to(PRECISION).to(tl.float32) * settings.FACTOR
        if MODE == 1:
            value += 1
        tl.store(x + i, value)

    return triton.jit(scale, **decorator)


def source(block=128, mode=1, factor=3, precision=tl.float32, step=double, **decorator):
    global PRECISION
    PRECISION, settings.FACTOR = precision, tl.constexpr(factor)
    constants = {"BLOCK": block, "STEPS": (step,), "MODE": mode}
    return ASTSource(make_kernel(**decorator), SIGNATURE, constants)


def build(target=HOPPER, options=None, **differences):
    return triton.compile(source(**differences), target=target, options=options)


def digest(kernel):
    return hashlib.sha256(kernel.kernel).hexdigest()


def edited_double():
    edited = triton.jit(double.fn)
    edited._unsafe_update_src(edited.src.replace("* 2", "* 5"))
    return edited


def with_knob(group, name, value):
    with group.scope():
        setattr(group, name, value)
        return build()


CASES = {
    "plain": build,
    "constant": lambda: build(block=256),
    "constant's type": lambda: build(mode="1"),
    "attribute of a module": lambda: build(factor=4),
    "global dtype": lambda: build(precision=tl.float16),
    "function in a tuple": lambda: build(step=edited_double()),
    "symbol": lambda: build(repr=lambda _: "renamed"),
    "option": lambda: build(options={"num_warps": 2}),
    "ptxas option": lambda: build(options={"ptx_options": "-O0"}),
    "architecture": lambda: build(target=GPUTarget("cuda", 80, 32)),
    "AMD": lambda: build(target=GPUTarget("hip", "gfx942", 64)),
    "line info": lambda: with_knob(triton.knobs.compilation, "disable_line_info", True),
    "ptxas knob": lambda: with_knob(triton.knobs.nvidia, "disable_ptxas_opt", True),
}
