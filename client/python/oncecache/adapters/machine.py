"""What a compiler can see of this machine: the processor, and how many of its cores it may use."""

import functools
import itertools
import os
import re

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
