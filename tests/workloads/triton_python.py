"""Kernels that plain Python has a hand in. Each case changes it with N, and Triton cannot tell."""

import dataclasses
import enum
import sys
import types

import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton_cases import HOPPER, digest, double, edited_double

N = int(sys.argv[1])
settings = types.ModuleType("settings")
settings.FACTOR = tl.constexpr(3 + N)
lazy = types.ModuleType("lazy")
lazy.__getattr__ = (lambda name: getattr(THREE, name), lambda name: getattr(FOUR, name))[N]
THREE, FOUR = (types.SimpleNamespace(FACTOR=factor) for factor in (3, 4))
steps = types.ModuleType("steps")
steps.step = (double, edited_double())[N]


@triton.jit
def by_name(x, constant):
    return STEP(x)


@triton.jit
def by_module(x, constant):
    return x * getattr(settings, "FACTOR")  # noqa: B009


@tl.core.builtin
def own_builtin(x, _semantic=None):
    return tl.add(x, offset(), _semantic=_semantic)


offset = (lambda: 3.0, lambda: 4.0)[N]


@dataclasses.dataclass(frozen=True)
class WithMethod:
    factor = (lambda self: 3, lambda self: 4)[N]


@dataclasses.dataclass(frozen=True)
class Terse:
    hidden: int = dataclasses.field(repr=False)

    def factor(self):
        return self.hidden


class Mode(enum.Enum):
    FAST = 1

    def factor(self):
        return 3 + N


@dataclasses.dataclass(frozen=True)
class Holder:
    step: object


@triton.jit
def by_method(x, constant):
    return x * constant.factor()


@triton.jit
def by_attribute(x, constant):
    return x * constant.FACTOR


@triton.jit
def by_field(x, constant):
    return constant.step(x)


def build(body, step=None, constant=0):
    global STEP
    STEP = step
    # New functions each time, as in a new process: Triton hashes each only once.
    body = triton.jit(body.fn)

    @triton.jit
    def kernel(x, C: tl.constexpr):
        tl.store(x, body(tl.load(x), C))

    source = triton.compiler.ASTSource(kernel, {"x": "*fp32", "C": "constexpr"}, {"C": constant})
    return triton.compile(source, target=HOPPER)


CASES = {
    "another builtin": (by_name, (tl.sin, tl.cos)[N]),
    "a builtin of the same name": (by_name, (tl.exp, libdevice.exp)[N]),
    "a builtin of the program's": (by_name, own_builtin),
    "a whole module": (by_module,),
    "a function of a whole module": (by_field, None, steps),
    "a module's __getattr__": (by_attribute, None, lazy),
    "a method": (by_method, None, WithMethod()),
    "a field that is not printed": (by_method, None, Terse(3 + N)),
    "a method of an enum": (by_method, None, Mode.FAST),
    "a function in a field": (by_field, None, Holder((double, edited_double())[N])),
}

for name, case in CASES.items():
    print(f"{name}: {digest(build(*case))}")
