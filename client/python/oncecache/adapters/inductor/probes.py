"""Times Inductor's search for the vector instructions that the compiler and the processor have.

The wrapper is set while torch imports the module. If it were set later, builtin_data.py would take
it for a change by the program, and the keys would depend on the order of imports.
"""

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import patches, timing


def attach(cpu_vec_isa: ModuleType) -> None:
    with contextlib.suppress(LookupError, AttributeError):
        patches.wrap(cpu_vec_isa, valid_vec_isa_list=_probe)


def _probe(original: Callable[[], Any]) -> Any:
    """A step of its own, since torch probes once in every process, whatever first needs that."""
    with timing.step("probe", str), timing.activity("probing", lambda: "vector instructions"):
        return original()
