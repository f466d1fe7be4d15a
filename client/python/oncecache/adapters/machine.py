"""What a compiler can see of this machine: the processor, and how many of its cores it may use."""

import functools
import itertools
import os

CPUINFO = "/proc/cpuinfo"

# The lines that say which instructions there are and what code is tuned for: x86, Arm, POWER and
# RISC-V. Clock rates, microcode and the like change nothing.
_MODEL_LINES = {
    *("vendor_id", "cpu family", "model", "stepping", "flags"),
    *("CPU implementer", "CPU architecture", "CPU variant", "CPU part", "Features"),
    *("cpu", "isa", "uarch"),
}


@functools.cache
def processor() -> str:
    with open(CPUINFO) as cpuinfo:
        # Only the first core is read: the kernel is slow to describe each of hundreds.
        pairs = [line.partition(":") for line in itertools.takewhile(str.strip, cpuinfo)]
    model = [f"{n.strip()}={value.strip()}" for n, _, value in pairs if n.strip() in _MODEL_LINES]
    if not model:
        raise LookupError(f"{CPUINFO} does not say what the processor is")
    return "; ".join([os.uname().machine, *model])


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))
