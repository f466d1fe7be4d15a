"""Adds what torch does around its compiles to `oncecache run --trace`: tracing and probing."""

from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from .. import patches, timing


def attach(convert_frame: ModuleType) -> None:
    if timing.client().is_traced():
        patches.wrap(convert_frame, _compile=_trace_frame)


def _trace_frame(original: Callable[..., Any], code: CodeType, *more: Any, **keywords: Any) -> Any:
    with timing.activity(
        "tracing", lambda: f"{getattr(code, 'co_qualname', code.co_name)} (Dynamo)"
    ):
        return original(code, *more, **keywords)


def attach_probes(cpu_vec_isa: ModuleType) -> None:
    patches.wrap(cpu_vec_isa, valid_vec_isa_list=_probe)


def _probe(original: Callable[[], Any]) -> Any:
    """A step of its own, since torch probes once in every process, whatever first needs that."""
    with timing.step("probe", str), timing.activity("probing", lambda: "vector instructions"):
        return original()
