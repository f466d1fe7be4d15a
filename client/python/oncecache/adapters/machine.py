"""What a compiler can see of this machine: the processor, its cores, and CUDA's libraries."""

import functools
import itertools
import os
import re
from collections.abc import Iterable

CPUINFO = "/proc/cpuinfo"

# The lines that say which instructions there are and what code is tuned for: x86, Arm, POWER and
# RISC-V. Clock rates, microcode and the like change nothing.
_MODEL_LINES = {
    *("vendor_id", "cpu family", "model", "stepping", "flags"),
    *("CPU implementer", "CPU architecture", "CPU variant", "CPU part", "Features"),
    *("cpu", "isa", "uarch"),
}
# Of a processor's hundreds of flags, those that compilers make use of: on x86, and on Arm.
_FEATURE = re.compile(r"avx|amx|apx|sse|fma|bmi|f16c|gfni|asimd|sve|sme|bf16|i8mm|fphp")


@functools.cache
def processor() -> str:
    with open(CPUINFO) as cpuinfo:
        # Only the first core is read: the kernel is slow to describe each of hundreds.
        pairs = [line.partition(":") for line in itertools.takewhile(str.strip, cpuinfo)]
    model = [f"{n.strip()}={value.strip()}" for n, _, value in pairs if n.strip() in _MODEL_LINES]
    if not model:
        raise LookupError(f"{CPUINFO} does not say what the processor is")
    return "; ".join([os.uname().machine, *model])


@functools.cache
def features_listed(described: str) -> str:
    """Shortens a text that holds processor() to a list for `oncecache explain`."""
    items: list[str] = []
    for item in described.split("; "):
        name, _, value = item.partition("=")
        items += filter(_FEATURE.search, value.split()) if name in ("flags", "Features") else [item]
    return ", ".join(items)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def cuda_library(
    name: str, wheel: str, major: int, wheels: Iterable[str], roots: Iterable[str]
) -> str | None:
    """Finds a library but does not load it, since that could change which copy the job gets.

    `wheels` are the folders of the package `nvidia`, and `roots` those of toolkits.
    """
    folders = [
        *(f"{root}/{part}/lib" for root in wheels for part in (f"cu{major}", wheel)),
        *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
        *(f"{root}/lib64" for root in roots),
        *(f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64"),
    ]
    files = (f"{folder}/lib{name}.so.{major}" for folder in folders)
    return next(filter(os.path.isfile, files), None)
